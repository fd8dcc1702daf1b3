// What a session has done that the host has not been told yet.

import * as host from "headrace:processor/session@0.1.0";
import * as state from "headrace:processor/state@0.1.0";
import { Bytes, type Data, type Entries, endsOf, PIECE, pack, packPairs, toBytes } from "./columns.ts";
import { Output } from "./output.ts";
import type { FlowRecord } from "./record.ts";

/** What the host charges for each output, edit, state write and event, besides its bytes. */
const OVERHEAD = 64;
const AN_OUTPUT = Output.prototype;

// One session runs at a time, and the engine reaches a module's variables far sooner than an object's. So what every
// record touches is here.
let current: Pending | undefined;
let relationships: Record<string, number | undefined>;
let successIsFirst = false;
/** What the host will have charged against the output limit, handed over or not. */
export let charged = 0;
/** Handing over at this charge keeps a wide split's memory flat. */
let flushAt = 0;
let handedOver = 0;

// The outputs not yet handed over. That happens after a piece has been charged, and none is longer than a piece, so
// they fit.
const buffer = new Uint8Array(2 * PIECE);
const [parents, routes, ends] = [0, 1, 2].map(() => new Uint32Array(PIECE / OVERHEAD + 1));
let rows = 0;
let used = 0;
let routed = false;

type Write = { input: number; key: Uint8Array; value: Uint8Array | null; ttlMs: bigint };

export class Pending {
  // By output number, for the few that have them.
  readonly merges = new Map<number, number[]>();
  readonly marks = new Map<number, number>();
  readonly keys = new Map<number, Uint8Array | null>();
  readonly timestamps = new Map<number, bigint>();
  readonly headers = new Map<number, Entries>();
  readonly attributes = new Map<number, Entries>();

  readonly writes: Write[] = [];
  readonly counts = new Map<string, bigint>();
  /** The inputs from `runStart` up to `runEnd` are settled, as well as these. */
  private readonly settled: number[] = [];
  private runStart = 0;
  runEnd = 0;
  /** While a timer fires, the outputs from `stampFrom` on get this timestamp unless they are given one. */
  private stamp: bigint | undefined;
  private stampFrom = 0;

  constructor(known: Record<string, number | undefined>) {
    current = this;
    relationships = known;
    successIsFirst = known.success === 0;
    flushAt = PIECE;
    charged = handedOver = 0;
    clearOutputs();
  }

  end(): void {
    current = undefined;
  }

  /** Adds an output and returns its number. */
  add(parent: number, to: string, content?: Uint8Array, length = content?.length ?? 0): number {
    if (charged > flushAt || this !== current) this.flushOutputs();
    const route = relationships[to];
    if (route !== 0) {
      routes[rows] = route ?? unknown(to);
      routed = true;
    }
    if (content !== undefined) buffer.set(content, used);
    charged += OVERHEAD + length;
    used += length;
    parents[rows] = parent;
    ends[rows] = used;
    return handedOver + rows++;
  }

  charge(...parts: (ArrayLike<unknown> | null)[]): void {
    charged += parts.reduce((total: number, part) => total + (part?.length ?? 0), OVERHEAD);
  }

  settle(row: number): void {
    if (row !== this.runEnd) {
      for (let earlier = this.runStart; earlier < this.runEnd; earlier++) this.settled.push(earlier);
      this.runStart = row;
    }
    this.runEnd = row + 1;
  }

  /** Sets the default timestamp of the outputs from now on, after applying the last one to those so far. */
  stampOutputs(timestamp: bigint | undefined): void {
    const emitted = handedOver + rows;
    for (let number = this.stampFrom; this.stamp !== undefined && number < emitted; number++) {
      if (!this.timestamps.has(number)) this.timestamps.set(number, this.stamp);
      charged += OVERHEAD + 8;
    }
    this.stamp = timestamp;
    this.stampFrom = emitted;
  }

  /** Hands over the outputs, and then the edits that name them. */
  flushOutputs(): void {
    if (this !== current) throw new Error("a record was used after its trigger had ended: is an `await` missing?");
    this.stampOutputs(this.stamp);
    flushAt = charged + PIECE;
    if (rows > 0) this.emit();
    drain(this.keys, (outputs, keys) => host.setKeys(outputs, pack(keys)));
    drain(this.timestamps, (outputs, timestamps) => host.setTimestamps(outputs, new BigInt64Array(timestamps)));
    drain(this.headers, (outputs, rows) => host.setHeaders(outputs, packPairs(rows)));
    drain(this.attributes, (outputs, rows) => host.setAttributes(outputs, packPairs(rows)));
  }

  private emit(): void {
    const [first, own] = [handedOver, parents.subarray(0, rows)];
    const groups = this.merges.size > 0 ? Array.from(own, (one, row) => this.merges.get(first + row) ?? [one]) : null;
    const marks = new Uint8Array(this.marks.size > 0 ? rows : 0);
    this.marks.forEach((mark, number) => {
      marks[number - first] = mark;
    });
    host.emit({
      parents: groups ? new Uint32Array(groups.flat()) : own,
      parentEnds: endsOf(groups ?? []),
      relationships: routes.subarray(0, routed ? rows : 0),
      contents: { data: buffer.subarray(0, used), ends: ends.subarray(0, rows), marks },
    });
    handedOver += rows;
    clearOutputs();
    this.merges.clear();
    this.marks.clear();
  }

  flushWrites(): void {
    const writes = this.writes.splice(0);
    if (writes.length === 0) return;
    state.put(
      Uint32Array.from(writes, (write) => write.input),
      pack(writes.map((write) => write.key)),
      pack(writes.map((write) => write.value)),
      BigUint64Array.from(writes, (write) => write.ttlMs),
    );
  }

  flush(): void {
    this.flushOutputs();
    this.flushWrites();
    if (this.settled.length > 0) host.settle(new Uint32Array(this.settled.splice(0)));
    if (this.runEnd > this.runStart) host.settle(range(this.runStart, this.runEnd));
    this.runStart = this.runEnd;
    for (const [name, amount] of this.counts) host.addCount(name, amount);
    this.counts.clear();
  }
}

/** `FlowRecord.emit`. It is here so that most outputs are added with no further call. */
export function emit(this: FlowRecord, content: Data | null, to?: string): Output {
  if (content === null) return this.emitAny(content, to);
  // Quicker than `instanceof`, which `toBytes` goes on to try.
  const bytes = content?.constructor === Bytes ? (content as Uint8Array) : toBytes(content);
  const length = bytes.length;
  const pending = this.session.pending;
  if (to !== undefined || !successIsFirst || charged + length > flushAt || pending !== current) {
    return this.emitAny(bytes, to);
  }
  buffer.set(bytes, used);
  used += length;
  charged += OVERHEAD + length;
  parents[rows] = this.row;
  ends[rows] = used;
  return { __proto__: AN_OUTPUT, pending, number: handedOver + rows++ } as unknown as Output;
}

function clearOutputs(): void {
  if (routed) routes.fill(0, 0, rows);
  routed = false;
  rows = used = 0;
}

function unknown(to: string): never {
  const known = Object.keys(relationships).join(", ");
  throw new RangeError(`"${to}" is not one of this processor's relationships: ${known}`);
}

let numbers = new Uint32Array(0);

function range(start: number, end: number): Uint32Array {
  if (numbers.length < end) numbers = new Uint32Array(2 * end).map((_, index) => index);
  return numbers.subarray(start, end);
}

function drain<T>(edits: Map<number, T>, send: (outputs: Uint32Array, values: T[]) => void): void {
  if (edits.size === 0) return;
  send(Uint32Array.from(edits.keys()), [...edits.values()]);
  edits.clear();
}
