// What a session has done that the host has not been told yet.

import * as host from "headrace:processor/session@0.1.0";
import * as state from "headrace:processor/state@0.1.0";
import { type Entries, endsOf, PIECE, pack, packPairs } from "./columns.ts";

/** What the host charges for each output, edit, state write and event, besides its bytes. */
const OVERHEAD = 64;

// The outputs not yet handed over. That happens after a piece has been charged, and none is longer than a piece, so
// they fit. One session runs at a time, and the engine reaches a module's variables far sooner than an object's.
const buffer = new Uint8Array(2 * PIECE);
const [parents, routes, ends] = [0, 1, 2].map(() => new Uint32Array(PIECE / OVERHEAD + 1));
let rows = 0;
let used = 0;

type Write = { input: number; key: Uint8Array; value: Uint8Array | null; ttlMs: bigint };

export class Pending {
  private readonly relationships: Record<string, number | undefined>;
  // By output number, for the few that have them.
  readonly merges = new Map<number, number[]>();
  readonly marks = new Map<number, number>();
  readonly keys = new Map<number, Uint8Array | null>();
  readonly timestamps = new Map<number, bigint>();
  readonly headers = new Map<number, Entries>();
  readonly attributes = new Map<number, Entries>();

  readonly writes: Write[] = [];
  readonly settled: number[] = [];
  readonly counts = new Map<string, bigint>();
  private handedOver = 0;
  /** What the host will have charged against the output limit, handed over or not. */
  charged = 0;
  /** Handing over at this charge keeps a wide split's memory flat. It is -1 once the trigger has ended. */
  flushAt = PIECE;

  constructor(relationships: Record<string, number | undefined>) {
    this.relationships = relationships;
    rows = used = 0;
  }

  /** Adds an output and returns its number. */
  add(parent: number, to: string, content?: Uint8Array, length = content?.length ?? 0): number {
    const route = this.relationships[to];
    if (route === undefined) {
      const known = Object.keys(this.relationships).join(", ");
      throw new RangeError(`"${to}" is not one of this processor's relationships: ${known}`);
    }
    const charged = this.charged;
    if (charged > this.flushAt) this.flushOutputs();
    if (content !== undefined) buffer.set(content, used);
    used += length;
    this.charged = charged + OVERHEAD + length;
    parents[rows] = parent;
    routes[rows] = route;
    ends[rows] = used;
    return this.handedOver + rows++;
  }

  charge(...parts: (ArrayLike<unknown> | null)[]): void {
    this.charged += parts.reduce((total: number, part) => total + (part?.length ?? 0), OVERHEAD);
  }

  /** Hands over the outputs, and then the edits that name them. */
  flushOutputs(): void {
    if (this.flushAt < 0) throw new Error("a record was used after its trigger had ended: is an `await` missing?");
    this.flushAt = this.charged + PIECE;
    if (rows > 0) this.emit();
    drain(this.keys, (outputs, keys) => host.setKeys(outputs, pack(keys)));
    drain(this.timestamps, (outputs, timestamps) => host.setTimestamps(outputs, new BigInt64Array(timestamps)));
    drain(this.headers, (outputs, rows) => host.setHeaders(outputs, packPairs(rows)));
    drain(this.attributes, (outputs, rows) => host.setAttributes(outputs, packPairs(rows)));
  }

  private emit(): void {
    const [first, own] = [this.handedOver, parents.subarray(0, rows)];
    const groups = this.merges.size > 0 ? Array.from(own, (one, row) => this.merges.get(first + row) ?? [one]) : null;
    const marks = new Uint8Array(this.marks.size > 0 ? rows : 0);
    this.marks.forEach((mark, number) => {
      marks[number - first] = mark;
    });
    host.emit({
      parents: groups ? new Uint32Array(groups.flat()) : own,
      parentEnds: endsOf(groups ?? []),
      relationships: routes.subarray(0, rows),
      contents: { data: buffer.subarray(0, used), ends: ends.subarray(0, rows), marks },
    });
    this.handedOver += rows;
    rows = used = 0;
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
    if (this.settled.length > 0) host.settle(new Uint32Array(this.settled));
    this.settled.length = 0;
    for (const [name, amount] of this.counts) host.addCount(name, amount);
    this.counts.clear();
  }
}

function drain<T>(edits: Map<number, T>, send: (outputs: Uint32Array, values: T[]) => void): void {
  if (edits.size === 0) return;
  send(Uint32Array.from(edits.keys()), [...edits.values()]);
  edits.clear();
}
