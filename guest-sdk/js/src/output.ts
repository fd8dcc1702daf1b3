// The flowfiles that a session makes.

import * as host from "headrace:processor/session@0.1.0";
import * as streams from "headrace:processor/streams@0.1.0";
import { type Data, type Entries, millis, nullableCopy, PIECE, pack, toBytes } from "./columns.ts";
import type { Pending } from "./pending.ts";

/** A new flowfile. Its methods change what it has inherited, and can be chained. */
export class Output {
  // `emit` makes one for each output as a literal, which takes the engine half as long as `new`.
  declare private readonly pending: Pending;
  declare private readonly number: number;

  constructor(pending: Pending, number: number) {
    this.pending = pending;
    this.number = number;
  }

  /** Replaces the key. Null removes it. */
  setKey(key: Data | null): this {
    const value = nullableCopy(key);
    this.pending.charge(value);
    this.pending.keys.set(this.number, value);
    return this;
  }

  /** Replaces the timestamp, in milliseconds since 1970. Null removes it. */
  setTimestamp(timestamp: number | null): this {
    this.pending.charge({ length: 8 });
    this.pending.timestamps.set(this.number, BigInt(Math.floor(timestamp ?? -1)));
    return this;
  }

  /** Replaces all the headers. Names may repeat and values may be null. */
  setHeaders(headers: Iterable<readonly [string, Data | null]> | Record<string, Data | null>): this {
    const pairs = Symbol.iterator in headers ? headers : Object.entries(headers);
    const entries: Entries = Array.from(pairs, ([name, value]) => [toBytes(name), nullableCopy(value)]);
    this.pending.charge(...entries.flat());
    this.pending.headers.set(this.number, entries);
    return this;
  }

  /** Sets one attribute and keeps the others. Null removes it. */
  setAttribute(name: string, value: string | null): this {
    const entry: Entries[number] = [toBytes(name), nullableCopy(value)];
    const entries = this.pending.attributes.get(this.number) ?? [];
    entries.push(entry);
    this.pending.charge(...entry);
    this.pending.attributes.set(this.number, entries);
    return this;
  }

  /** The output arrives penalized in the next queue, by default for the node's `penalty`. */
  penalize(penaltyMs?: number): this {
    this.pending.charge();
    this.pending.flushOutputs();
    host.penalize(Uint32Array.of(this.number), millis(penaltyMs));
    return this;
  }
}

/** The content of a new output, of any size. There is no output until `finish` is called. */
export class Writer {
  private readonly pending: Pending;
  private readonly parents: number[];
  private readonly to: string;
  private parts: Uint8Array[] = [];
  private length = 0;
  /** The host's number for the content, once that has outgrown one piece. */
  private content: number | undefined;
  private output: Output | undefined;

  constructor(pending: Pending, parents: number[], to: string) {
    if (parents.length === 0) throw new RangeError("an output needs at least one parent");
    this.pending = pending;
    this.parents = parents;
    this.to = to;
  }

  write(data: Data): this {
    if (this.output) throw new Error("this writer has finished");
    const bytes = toBytes(data);
    for (let start = 0; start < bytes.length; start += PIECE) {
      const part = new Uint8Array(bytes.subarray(start, start + PIECE));
      if (this.length + part.length > PIECE) this.spill();
      this.parts.push(part);
      this.length += part.length;
    }
    return this;
  }

  finish(): Output {
    if (this.output) return this.output;
    const small = this.content === undefined;
    const number = this.pending.add(this.parents[0], this.to, small ? pack(this.parts).data : undefined);
    if (this.parents.length > 1) this.pending.merges.set(number, this.parents);
    if (!small) {
      this.pending.flushOutputs();
      streams.attach(this.spill(), number);
    }
    this.output = new Output(this.pending, number);
    return this.output;
  }

  private spill(): number {
    this.content ??= streams.create();
    streams.append(this.content, pack(this.parts).data);
    [this.parts, this.length] = [[], 0];
    return this.content;
  }
}
