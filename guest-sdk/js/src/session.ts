// One trigger's batch, and all that can be done with it.

import * as events from "headrace:processor/events@0.1.0";
import * as host from "headrace:processor/session@0.1.0";
import type { Trigger } from "headrace:processor/types@0.1.0";
import { CLOSING_TICK, type Data, MARK_TICK, millis } from "./columns.ts";
import { ProcessorError } from "./errors.ts";
import { Output, Writer } from "./output.ts";
import { charged, Pending } from "./pending.ts";
import { FlowRecord, Inputs } from "./record.ts";
import { State } from "./state.ts";
import { Table } from "./table.ts";
import { type OnTimer, Timers } from "./timers.ts";

/** The most records between two looks at the clock. It bounds the harm when slow records follow quick ones. */
const LONGEST_STRIDE = 64;
/** A tick stops after this many bytes, so that a great many timers are committed in pieces. */
const MOST_TIMER_BYTES = 4 << 20;
const A_RECORD = FlowRecord.prototype;

/** Throws if a function has returned its output, which would otherwise be dropped in silence. */
export function checkReturned(result: unknown): void {
  if (result != null && !(result instanceof Output)) {
    throw new TypeError(`a returned ${typeof result} goes nowhere: call record.emit(...)`);
  }
}

/** A batch of records from one lane. Nothing done to it is seen outside until the trigger returns. */
export class Session {
  /** @internal */
  static running: Session | undefined;

  readonly lane: string;
  /** How many records are offered. */
  offered: number;
  /** The host's time when the trigger began, in milliseconds since 1970. State expires by this clock. */
  readonly nowMs: number;
  /** False for a node with `order: any`. */
  readonly keepsKeyOrder: boolean;
  /** This lane's state, for a processor that is `stateful`. */
  readonly state: State;

  /** @internal */
  readonly columns = new Inputs();
  /** @internal */
  readonly pending: Pending;
  private readonly timeLimitMs: number;
  private readonly outputAllowed: number;
  private claimed = 0;
  private announced = 0;
  /** Records below this may be claimed without a look at the clock. */
  private granted = 1;
  private lastLook = { claimed: 0, ms: 0 };
  private stopped = false;
  /** @internal */
  rolledBack = false;
  /** @internal */
  timers: Timers | undefined;

  constructor(trigger: Trigger, relationships: Record<string, number>) {
    this.lane = trigger.lane;
    this.offered = trigger.count;
    this.nowMs = Number(trigger.nowMs);
    this.keepsKeyOrder = trigger.order !== "any";
    this.pending = new Pending(relationships);
    this.state = new State(this.pending);
    this.timeLimitMs = Number(trigger.timeLimitMs);
    this.outputAllowed = Number(trigger.outputLimit) / 2;
  }

  /**
   * Claims the records one at a time, ticks and tombstones included. Each must be settled or failed.
   *
   * It ends early at half the time or output limit, after a yield, and after an error that later
   * records must wait for. The rest stay queued.
   */
  *[Symbol.iterator](): Generator<FlowRecord, void> {
    while (this.mayClaim()) yield new FlowRecord(this, this.claimed++);
  }

  /** Claims every record, whatever the limits: for a `batch` that must be merged whole. */
  allRecords(): FlowRecord[] {
    return Array.from({ length: this.offered - this.claimed }, () => new FlowRecord(this, this.claimed++));
  }

  /**
   * Calls `work` on each record in turn and settles it, or fails it with the typed error that is thrown.
   * `work` may be async, so await the result.
   */
  forEach(work: (record: FlowRecord) => unknown): Promise<void>;
  forEach<C>(work: (record: FlowRecord, config: C) => unknown, config: C): Promise<void>;
  async forEach(work: (record: FlowRecord, config: unknown) => unknown, config?: unknown): Promise<void> {
    const { pending, outputAllowed } = this;
    for (;;) {
      // A call is slow in this engine, and most claims need none.
      const row = this.claimed;
      if ((row >= this.granted || charged >= outputAllowed) && !this.mayClaim()) return;
      this.claimed = row + 1;
      const record = { __proto__: A_RECORD, session: this, row } as unknown as FlowRecord;
      try {
        let result = work(record, config);
        if (result !== undefined) {
          if (result instanceof Promise) result = await result;
          if (!(result instanceof Output)) checkReturned(result);
        }
        if (pending.runEnd === row) pending.runEnd = row + 1;
        else pending.settle(row);
      } catch (error) {
        if (!(error instanceof ProcessorError)) throw error;
        if (!this.rolledBack) record.fail(error);
      }
    }
  }

  /**
   * Makes one output of several records, which must then all be settled or all fail.
   * It inherits what they share, and the latest timestamp.
   */
  merge(parents: readonly FlowRecord[], content: Data, to = "success"): Output {
    return this.mergeWriter(parents, to).write(content).finish();
  }

  /** Like `merge`, for content of any size. */
  mergeWriter(parents: readonly FlowRecord[], to = "success"): Writer {
    const rows = parents.map((parent) => parent.row);
    return new Writer(this.pending, rows, to);
  }

  /** Adds to a counter when the session commits. */
  count(name: string, amount = 1): void {
    if (amount < 0) throw new RangeError("a counter cannot go down");
    this.pending.counts.set(name, (this.pending.counts.get(name) ?? 0n) + BigInt(amount));
  }

  /** A checkpoint: what is settled or failed so far takes effect even if the trigger later traps or rolls back. */
  commit(): void {
    this.flush();
    host.commit();
  }

  /**
   * Discards all since the last checkpoint, and queues the records again with no attempt counted.
   * They are penalized if either option is given. Otherwise the node yields.
   */
  rollback({ penalize = false, penaltyMs }: { penalize?: boolean; penaltyMs?: number } = {}): void {
    this.announceClaims();
    this.stop();
    this.rolledBack = true;
    host.rollback(penalize || penaltyMs !== undefined, millis(penaltyMs));
  }

  /** Claims no more, and rests the node after this trigger, by default for its `yield`. */
  yieldFor(restMs?: number, reason = ""): void {
    this.stop();
    host.yieldFor(millis(restMs), reason);
  }

  /**
   * For trouble that is no record's fault, such as a server that is down: keeps what is settled,
   * queues the other records again with no attempt counted, and yields.
   */
  postpone(restMs?: number, reason = ""): void {
    this.commit();
    this.rollback();
    this.yieldFor(restMs, reason);
  }

  /** How long until the trigger reaches its time limit and traps. */
  get timeLeftMs(): number {
    return Math.max(0, this.timeLimitMs - Number(host.elapsedMs()));
  }

  /** The node's `from` entries, in the order written. */
  get inputs(): string[] {
    return Array.from(events.inputs());
  }

  /** The node's mark at this lane's last finished mark tick. There is none just after the lane has opened. */
  get nodeMark(): number | null {
    const mark = events.nodeMark();
    return mark === undefined ? null : Number(mark);
  }

  /** One of the tables in the node's `allow.tables`. */
  table(name: string): Table {
    return new Table(name);
  }

  /** @internal */
  requireTimers(): Timers {
    if (!this.timers?.onTimer) throw new TypeError("a processor that uses timers must export `onTimer`");
    return this.timers;
  }

  /**
   * Whether the trigger should leave the remaining timers to another.
   * @internal
   */
  isOutOfTimerBudget(): boolean {
    const full = charged >= Math.min(this.outputAllowed, MOST_TIMER_BYTES);
    return this.stopped || full || Number(host.elapsedMs()) >= this.timeLimitMs / 2;
  }

  /**
   * Offers `work` the inputs before the first mark tick, and then fires its timers. Later inputs stay queued.
   * @internal
   */
  async runInEventTime(work: () => unknown, onTimer: OnTimer | undefined): Promise<void> {
    this.timers = new Timers(this, onTimer);
    this.state.hasTimers = true;
    const row = this.columns.fetchContents().marks.findIndex((mark) => mark === MARK_TICK || mark === CLOSING_TICK);
    if (row >= 0) this.offered = row;
    if (this.offered > 0) await work();
    if (this.claimed !== row || (row > 0 && this.isOutOfTimerBudget())) return;
    const tick = new FlowRecord(this, this.claimed++);
    try {
      await this.timers.fire(tick);
      tick.settle();
    } catch (error) {
      if (!(error instanceof ProcessorError)) throw error;
      if (!this.rolledBack) tick.fail(error);
    }
  }

  private mayClaim(): boolean {
    if (charged >= this.outputAllowed && this.claimed > 0) return false;
    return this.claimed < this.granted || this.grant();
  }

  /** Allows as many more records as would, at the recent pace, take a quarter of the remaining time. */
  private grant(): boolean {
    if (this.stopped || this.claimed >= this.offered) return false;
    const ms = Number(host.elapsedMs());
    const left = this.timeLimitMs / 2 - ms;
    if (left <= 0) return false;
    const records = this.claimed - this.lastLook.claimed;
    const fitting = Math.floor((left * records) / (4 * (ms - this.lastLook.ms + 1)));
    this.lastLook = { claimed: this.claimed, ms };
    this.granted = Math.min(this.claimed + Math.max(1, Math.min(fitting, 2 * records, LONGEST_STRIDE)), this.offered);
    return true;
  }

  /** @internal */
  stop(): void {
    this.stopped = true;
    this.granted = 0;
  }

  private announceClaims(): void {
    if (this.announced < this.claimed) host.claim(this.claimed);
    this.announced = this.claimed;
  }

  /** @internal */
  flush(): void {
    this.announceClaims();
    this.pending.flush();
  }

  /** @internal */
  async run(work: (session: Session) => unknown): Promise<void> {
    Session.running = this;
    try {
      await work(this);
      if (!this.rolledBack) this.flush();
    } finally {
      Session.running = undefined;
      this.pending.end();
    }
  }
}
