// One input of a session: reading it, making outputs of it, and finishing with it.

import * as host from "headrace:processor/session@0.1.0";
import * as streams from "headrace:processor/streams@0.1.0";
import type { Column, Pairs } from "headrace:processor/types@0.1.0";
import {
  adopt,
  adoptPairs,
  Bytes,
  bytesAt,
  type Data,
  entriesAt,
  LARGE,
  LAST_TICK,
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
    const column = this.session.inputs.fetchContents();
    if (column.marks.length === 0) {
      [plainSession, plainBuffer] = [this.session, column.data.buffer];
      plainBounds = new Uint32Array(column.ends.length + 1);
      plainBounds.set(column.ends, 1);
    }
    if (this.mark !== LARGE) return bytesAt(column, this.row);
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
    if (this.mark !== LARGE) return yield this.content;
    for (let offset = 0, size = this.size; offset < size; ) {
      const chunk = new Uint8Array(streams.read(this.row, BigInt(offset), PIECE));
      offset += chunk.length;
      yield chunk;
    }
  }

  /** The content's length in bytes. */
  get size(): number {
    return this.mark === LARGE ? Number(streams.size(this.row)) : this.content.length;
  }

  private get mark(): number | undefined {
    return this.session.inputs.fetchContents().marks[this.row];
  }

  /** Whether the content is null, which is not the same as empty. */
  get isTombstone(): boolean {
    return this.mark === NULL;
  }

  get isTick(): boolean {
    return this.mark === TICK || this.mark === LAST_TICK;
  }

  /** Whether this is the tick that follows the end of the lane's input. */
  get isLastTick(): boolean {
    return this.mark === LAST_TICK;
  }

  get key(): Uint8Array | null {
    this.session.inputs.keys ??= adopt(host.keys());
    return valueAt(this.session.inputs.keys, this.row);
  }

  /** Milliseconds since 1970. */
  get timestamp(): number | null {
    this.session.inputs.timestamps ??= host.timestamps();
    const timestamp = Number(this.session.inputs.timestamps[this.row]);
    return timestamp === -1 ? null : timestamp;
  }

  /** In order. Names may repeat. */
  get headers(): [name: string, value: Uint8Array | null][] {
    this.session.inputs.headers ??= adoptPairs(host.headers());
    return entriesAt(this.session.inputs.headers, this.row);
  }

  /** The value of the last header of this name. */
  header(name: string): Uint8Array | null {
    return new Map(this.headers).get(name) ?? null;
  }

  /** A copy of every attribute. `attribute` costs less. */
  get attributes(): Record<string, string> {
    this.session.inputs.attributes ??= adoptPairs(host.attributes());
    const entries = entriesAt(this.session.inputs.attributes, this.row);
    return Object.fromEntries(entries.map(([name, value]) => [name, value ? toText(value) : ""]));
  }

  attribute(name: string): string | null {
    const { named } = this.session.inputs;
    const column = named.get(name) ?? adopt(host.attribute(name));
    named.set(name, column);
    const value = valueAt(column, this.row);
    return value && toText(value);
  }

  /** How often this node has tried the record before: 0 the first time. */
  get attempts(): number {
    this.session.inputs.attempts ??= host.attempts();
    return this.session.inputs.attempts[this.row];
  }

  /** The relationship by which the record came. */
  get cameBy(): string {
    this.session.inputs.cameBy ??= adopt(host.cameBy());
    return toText(bytesAt(this.session.inputs.cameBy, this.row));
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
