// What processor.js exports, and the configured processor that comes of it.

import type { FlowRecord } from "./record.ts";
import { checkReturned, type Session } from "./session.ts";

/** What each type of property is in the configuration. A duration is milliseconds, and a size is bytes. */
interface PropertyTypes {
  string: string;
  integer: number;
  number: number;
  boolean: boolean;
  duration: number;
  size: number;
  list: string[];
  map: Record<string, string>;
  json: unknown;
}

export interface Property {
  type?: keyof PropertyTypes;
  description?: string;
  required?: boolean;
  /** As a flow would write it: "1h" for a duration. */
  default?: unknown;
  secret?: boolean;
  choices?: readonly string[];
}

/** The node's `with`, by name. The host checks a flow against it. */
export type Properties = Record<string, Property>;

type ValueOf<P> = P extends { choices: readonly (infer Choice)[] }
  ? Choice
  : P extends { type: infer Type extends keyof PropertyTypes }
    ? PropertyTypes[Type]
    : string;

/** The configuration that properties declared `as const satisfies Properties` give. */
export type ConfigOf<P extends Properties> = {
  [Name in keyof P]: ValueOf<P[Name]> | (P[Name] extends { required: true } | { default: unknown } ? never : undefined);
};

/** The groups in which a processor wants its records, unless the flow file has a `batch` of its own. */
export interface Batch {
  records?: number;
  bytes?: number;
  waitMs?: number;
  by?: string;
}

/** Each of these may be exported, or returned by `configure(config)`, whose answer wins. */
export interface Setup<Config = unknown> {
  /** Makes the record's outputs: none drops it, several split it. It may be async. */
  process?(record: FlowRecord, config: Config): unknown;
  /** Called for each tick of the node's `every`. */
  tick?(tick: FlowRecord, config: Config): unknown;
  /** Gets the whole session, in place of `process` and `tick`, and settles or fails what it claims. */
  trigger?(session: Session, config: Config): unknown;
  /** Called for each timer that is due, in order of time and key. It implies `eventTime`, and may be async. */
  onTimer?(tick: FlowRecord, key: Uint8Array, time: number, config: Config): unknown;
  /** Only "success" by default. */
  relationships?: readonly string[];
  stateful?: boolean;
  everyMs?: number;
  batch?: Batch;
  /** Whether `process` sees tombstones. Otherwise they go to `success` unchanged. */
  tombstones?: boolean;
  /** Whether the result depends on equal keys meeting, so that a flow with several lanes must give `partition-by`. */
  partitioned?: boolean;
  /** Whether every record needs an event time. It implies `stateful`. */
  eventTime?: boolean;
  /** How far the outputs' times can be behind the node's mark. Later nodes get the mark less this. */
  markLagMs?: number;
  /** The tables that it reads. A flow whose `allow.tables` lacks one is refused. */
  tables?: readonly string[];
  /** How many `from` entries the node must have. */
  inputs?: number;
}

export interface ProcessorModule extends Setup {
  name?: string;
  version?: string;
  description?: string;
  properties?: Properties;
  configure?(config: unknown): Setup | undefined | Promise<Setup | undefined>;
}

export class Node {
  readonly relationships: Record<string, number> = Object.create(null);
  private readonly names: string[];
  private readonly setup: Setup;
  private readonly config: unknown;
  private readonly eventTime: boolean;

  constructor(setup: Setup, config: unknown) {
    if (!setup.process && !setup.tick && !setup.trigger) {
      throw new TypeError("the processor exports no function named `process`, `tick` or `trigger`");
    }
    const names = new Set(setup.relationships ?? ["success"]);
    if (!setup.trigger && !setup.tombstones) names.add("success");
    this.names = [...names];
    for (const [index, name] of this.names.entries()) this.relationships[name] = index;
    this.setup = setup;
    this.config = config;
    this.eventTime = Boolean(setup.eventTime || setup.onTimer);
  }

  settings(): object {
    const { stateful, everyMs, batch, partitioned, markLagMs, tables, inputs } = this.setup;
    return {
      relationships: this.names,
      stateful: this.eventTime || stateful,
      every: everyMs,
      batch: batch && { records: batch.records, bytes: batch.bytes, wait: batch.waitMs, by: batch.by },
      partitioned,
      "event-time": this.eventTime || undefined,
      "mark-lag": markLagMs,
      tables,
      inputs,
    };
  }

  onTrigger(session: Session): unknown {
    if (!this.eventTime) return this.work(session);
    return session.runInEventTime(() => this.work(session), this.setup.onTimer && this.callOnTimer.bind(this));
  }

  private callOnTimer(tick: FlowRecord, key: Uint8Array, time: number): unknown {
    const result = this.setup.onTimer?.(tick, key, time, this.config);
    return result instanceof Promise ? result.then(checkReturned) : checkReturned(result);
  }

  private work(session: Session): unknown {
    const { process, trigger } = this.setup;
    if (trigger) return trigger(session, this.config);
    const allPlain = session.columns.fetchContents().marks.length === 0;
    return session.forEach(process && allPlain ? process : this.dispatch.bind(this), this.config);
  }

  private dispatch(record: FlowRecord, config: unknown): unknown {
    const { process, tick, tombstones } = this.setup;
    if (record.isTick) return tick?.(record, config);
    if (record.isTombstone && !tombstones) return record.transfer();
    if (!process) throw new TypeError("the processor got a record, but exports no `process`");
    return process(record, config);
  }
}
