// One input of a session: reading it, making outputs of it, and finishing with it.

import * as events from "headrace:processor/events@0.1.0";
import * as host from "headrace:processor/session@0.1.0";
import * as streams from "headrace:processor/streams@0.1.0";
import type { Column, Pairs } from "headrace:processor/types@0.1.0";
import {
  adopt,
  adoptPairs,
  Bytes,
  bytesAt,
  CLOSING_TICK,
  type Data,
  entriesAt,
  LARGE,
  LAST_TICK,
  MARK_TICK,
  NULL,
  PARENTS_CONTENT,
  PIECE,
  TICK,
  toText,
  valueAt,
} from "./columns.ts";
import { InvalidError, messageOf, type ProcessorError, toWire } from "./errors.ts";
import { parseJson, stringifyJson } from "./json.ts";
import { Output, Writer } from "./output.ts";
import { emit } from "./pending.ts";
import type { Session } from "./session.ts";
import { NO_TIME } from "./timers.ts";

// The contents of the latest session whose records are all plain bytes.
let plainSession: Session | undefined;
let plainBuffer: ArrayBufferLike;
let plainBounds: Uint32Array;

const strictDecoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** The columns of a trigger's inputs. Each is fetched when it is first needed. */
export class Inputs {
  contents?: Column;
  keys?: Column;
  timestamps?: BigInt64Array;
  headers?: Pairs;
  attributes?: Pairs;
  attempts?: Uint32Array;
  cameBy?: Column;
  cameFrom?: Column;
  origins?: Column;
  partitionValues?: Column;
  times?: BigInt64Array;
  eventMarks?: BigInt64Array;
  readonly named = new Map<string, Column>();

  fetchContents(): Column {
    this.contents ??= adopt(host.contents());
    return this.contents;
  }
}

/**
 * A claimed flowfile. It lives on in its outputs: with one it has been transferred or transformed,
 * with several cloned or split, and with none removed. They inherit all but its content.
 */
export class FlowRecord {
  // `Session` makes one for each record as a literal, which takes the engine half as long as `new`.
  declare readonly session: Session;
  /** @internal */
  declare readonly row: number;

  constructor(session: Session, row: number) {
    this.session = session;
    this.row = row;
  }

  /** The whole content: empty for a tombstone or a tick. `chunks` reads what may not fit in memory. */
  get content(): Uint8Array {
    if (this.session !== plainSession) return this.anyContent();
    const row = this.row;
    const start = plainBounds[row];
    return new Bytes(plainBuffer, start, plainBounds[row + 1] - start);
  }

  private anyContent(): Uint8Array {
    const column = this.session.columns.fetchContents();
    if (column.marks.length === 0) {
      [plainSession, plainBuffer] = [this.session, column.data.buffer];
      plainBounds = new Uint32Array(column.ends.length + 1);
      plainBounds.set(column.ends, 1);
    }
    if (this.kind !== LARGE) return bytesAt(column, this.row);
    const content = new Uint8Array(this.size);
    let offset = 0;
    for (const chunk of this.chunks()) {
      content.set(chunk, offset);
      offset += chunk.length;
    }
    return content;
  }

  /** The content as text. Throws `InvalidError` if it is not UTF-8. */
  get text(): string {
    const content = this.content;
    try {
      return strictDecoder.decode(content);
    } catch (cause) {
      if (!(cause instanceof TypeError)) throw cause;
      throw new InvalidError("the record is not UTF-8 text", { cause });
    }
  }

  /** The content read as JSON, in which an integer beyond 2^53 is a bigint. Throws `InvalidError` if it is not JSON. */
  json<T = unknown>(): T {
    try {
      const text = this.text;
      return parseJson(text[0] === "\ufeff" ? text.slice(1) : text);
    } catch (cause) {
      if (!(cause instanceof SyntaxError)) throw cause;
      throw new InvalidError(`the record is not JSON: ${messageOf(cause)}`, { cause });
    }
  }

  /** The content a piece at a time, in constant memory. */
  *chunks(): Generator<Uint8Array, void> {
    if (this.kind !== LARGE) return yield this.content;
    for (let offset = 0, size = this.size; offset < size; ) {
      const chunk = new Uint8Array(streams.read(this.row, BigInt(offset), PIECE));
      offset += chunk.length;
      yield chunk;
    }
  }

  /** The content's length in bytes. */
  get size(): number {
    return this.kind === LARGE ? Number(streams.size(this.row)) : this.content.length;
  }

  private get kind(): number | undefined {
    return this.session.columns.fetchContents().marks[this.row];
  }

  /** Whether the content is null, which is not the same as empty. */
  get isTombstone(): boolean {
    return this.kind === NULL;
  }

  get isTick(): boolean {
    const { kind } = this;
    return kind === TICK || kind === LAST_TICK || kind === MARK_TICK || kind === CLOSING_TICK;
  }

  /** Whether this is the tick that follows the end of the lane's input. */
  get isLastTick(): boolean {
    return this.kind === LAST_TICK;
  }

  /** Whether `onTimer` was given this tick because all input has ended. */
  get isClosingTick(): boolean {
    return this.kind === CLOSING_TICK;
  }

  get key(): Uint8Array | null {
    this.session.columns.keys ??= adopt(host.keys());
    return valueAt(this.session.columns.keys, this.row);
  }

  /** Milliseconds since 1970. */
  get timestamp(): number | null {
    this.session.columns.timestamps ??= host.timestamps();
    const timestamp = Number(this.session.columns.timestamps[this.row]);
    return timestamp === -1 ? null : timestamp;
  }

  /** In order. Names may repeat. */
  get headers(): [name: string, value: Uint8Array | null][] {
    this.session.columns.headers ??= adoptPairs(host.headers());
    return entriesAt(this.session.columns.headers, this.row);
  }

  /** The value of the last header of this name. */
  header(name: string): Uint8Array | null {
    return new Map(this.headers).get(name) ?? null;
  }

  /** A copy of every attribute. `attribute` costs less. */
  get attributes(): Record<string, string> {
    this.session.columns.attributes ??= adoptPairs(host.attributes());
    const entries = entriesAt(this.session.columns.attributes, this.row);
    return Object.fromEntries(entries.map(([name, value]) => [name, value ? toText(value) : ""]));
  }

  attribute(name: string): string | null {
    const { named } = this.session.columns;
    const column = named.get(name) ?? adopt(host.attribute(name));
    named.set(name, column);
    const value = valueAt(column, this.row);
    return value && toText(value);
  }

  /** How often this node has tried the record before: 0 the first time. */
  get attempts(): number {
    this.session.columns.attempts ??= host.attempts();
    return this.session.columns.attempts[this.row];
  }

  /** The relationship by which the record came. */
  get cameBy(): string {
    this.session.columns.cameBy ??= adopt(host.cameBy());
    return toText(bytesAt(this.session.columns.cameBy, this.row));
  }

  /** The entry of `session.inputs` by which the record came, in a node with `partition-by` or `event-time`. */
  get cameFrom(): string | null {
    this.session.columns.cameFrom ??= adopt(events.cameFrom());
    const entry = valueAt(this.session.columns.cameFrom, this.row);
    return entry && toText(entry);
  }

  /** Bytes that sort as the records' places in their sources do, for breaking ties. Empty if it has no place. */
  get origin(): Uint8Array {
    this.session.columns.origins ??= adopt(events.origins());
    return bytesAt(this.session.columns.origins, this.row);
  }

  /** What the node's `partition-by` filter gave: a string's bytes, and anything else as JSON. */
  get partitionValue(): Uint8Array | null {
    this.session.columns.partitionValues ??= adopt(events.partitionValues());
    return valueAt(this.session.columns.partitionValues, this.row);
  }

  /** Whether the node has `event-time`, and this is not a tick of its `every`. */
  get hasEventTime(): boolean {
    return this.time !== NO_TIME;
  }

  /** Milliseconds since 1970. In a processor that does not declare `eventTime`, ask `hasEventTime` first. */
  get eventTime(): number {
    const { time } = this;
    if (time !== NO_TIME) return time;
    throw new TypeError("the record has no event time: export `eventTime = true`, or ask `hasEventTime` first");
  }

  /** @internal */
  get time(): number {
    this.session.columns.times ??= events.times();
    return Number(this.session.columns.times[this.row]);
  }

  /** How far event time had advanced when the record came. Timers up to this time may have fired already. */
  get mark(): number | null {
    const { columns, timers } = this.session;
    columns.eventMarks ??= events.marks();
    // After an earlier run has closed, timers have fired beyond the host's marks.
    const mark = Math.max(Number(columns.eventMarks[this.row]), timers?.progress.cursor ?? NO_TIME);
    return mark === NO_TIME ? null : mark;
  }

  /** Has `onTimer` called once for this key and time, when the node's mark reaches the time. */
  setTimer(key: Data, time: number): void {
    this.session.requireTimers().set(this, key, time);
  }

  /** Removes the timer with this key and time, if there is one. */
  cancelTimer(key: Data, time: number): void {
    this.session.requireTimers().cancel(this, key, time);
  }

  /** Makes an output with new content. Null is a tombstone. */
  declare emit: (content: Data | null, to?: string) => Output;

  /** @internal */
  emitAny(content: Uint8Array | null, to = "success"): Output {
    if (content === null) return this.emitMark(NULL, to);
    const length = content.length;
    if (length > PIECE) return this.writer(to).write(content).finish();
    const { pending } = this.session;
    return new Output(pending, pending.add(this.row, to, content, length));
  }

  /** Makes an output of `value` as compact JSON. */
  emitJson(value: unknown, to?: string): Output {
    return this.emit(stringifyJson(value), to);
  }

  /** Makes an output with the same content, which is not copied. Call it again for a clone. */
  transfer(to = "success"): Output {
    return this.emitMark(PARENTS_CONTENT, to);
  }

  private emitMark(mark: number, to: string): Output {
    const { pending } = this.session;
    const number = pending.add(this.row, to);
    pending.marks.set(number, mark);
    return new Output(pending, number);
  }

  /** Starts an output of any size. */
  writer(to = "success"): Writer {
    return new Writer(this.session.pending, [this.row], to);
  }

  /** Records in provenance that the record was sent to `uri`. A `forced` event is kept even if the record fails. */
  reportSend(uri: string, { forced = false } = {}): void {
    this.session.pending.charge(uri);
    host.report(this.row, "SEND", uri, forced);
  }

  /** Records in provenance that data for the record came from `uri`. */
  reportReceive(uri: string): void {
    this.session.pending.charge(uri);
    host.report(this.row, "RECEIVE", uri, false);
  }

  /** Finishes with a record that was claimed by iterating over the session. With no outputs, it is removed. */
  settle(): void {
    this.session.pending.settle(this.row);
  }

  /** Fails the record in place of settling it, and discards its outputs and state writes. */
  fail(error: ProcessorError): void {
    this.session.flush();
    if (host.fail(this.row, toWire(error))) this.session.stop();
  }
}

FlowRecord.prototype.emit = emit;
