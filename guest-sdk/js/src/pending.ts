// What a session has done that the host has not been told yet.

import * as host from "headrace:processor/session@0.1.0";
import * as state from "headrace:processor/state@0.1.0";
import { type Entries, endsOf, PIECE, pack, packPairs } from "./columns.ts";

/** What the host charges for each output, edit, state write and event, besides its bytes. */
const OVERHEAD = 64;

// The outputs' contents. They are handed over after a piece, and none is longer than a piece, so they fit.
const buffer = new Uint8Array(2 * PIECE);

type Write = { input: number; key: Uint8Array; value: Uint8Array | null; ttlMs: bigint };

export class Pending {
  private readonly relationships: Record<string, number | undefined>;
  // For each output not yet handed over: its first parent, its relationship, and its end in `buffer`.
  private parents: number[] = [];
  private routes: number[] = [];
  private ends: number[] = [];
  private used = 0;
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
  // Both count the whole trigger, handed over or not.
  private emitted = 0;
  charged = 0;
  /** Handing over at this charge keeps a wide split's memory flat. It is -1 once the trigger has ended. */
  flushAt = PIECE;

  constructor(relationships: Record<string, number | undefined>) {
    this.relationships = relationships;
  }

  /** Adds an output and returns its number. */
  add(parent: number, to: string, content?: Uint8Array): number {
    const route = this.relationships[to];
    if (route === undefined) {
      const known = Object.keys(this.relationships).join(", ");
      throw new RangeError(`"${to}" is not one of this processor's relationships: ${known}`);
    }
    if (this.charged > this.flushAt) this.flushOutputs();
    let length = 0;
    if (content !== undefined) {
      buffer.set(content, this.used);
      length = content.length;
    }
    const row = this.parents.length;
    this.used += length;
    this.charged += OVERHEAD + length;
    this.parents[row] = parent;
    this.routes[row] = route;
    this.ends[row] = this.used;
    return this.emitted++;
  }

  charge(...parts: (ArrayLike<unknown> | null)[]): void {
    this.charged += parts.reduce((total: number, part) => total + (part?.length ?? 0), OVERHEAD);
  }

  /** Hands over the outputs, and then the edits that name them. */
  flushOutputs(): void {
    if (this.flushAt < 0) throw new Error("a record was used after its trigger had ended: is an `await` missing?");
    this.flushAt = this.charged + PIECE;
    if (this.parents.length > 0) this.emit();
    drain(this.keys, (outputs, keys) => host.setKeys(outputs, pack(keys)));
    drain(this.timestamps, (outputs, timestamps) => host.setTimestamps(outputs, new BigInt64Array(timestamps)));
    drain(this.headers, (outputs, rows) => host.setHeaders(outputs, packPairs(rows)));
    drain(this.attributes, (outputs, rows) => host.setAttributes(outputs, packPairs(rows)));
  }

  // The bindings copy a typed array at once, but check a plain one element by element.
  private emit(): void {
    const first = this.emitted - this.parents.length;
    const groups = this.merges.size > 0 ? this.parents.map((one, row) => this.merges.get(first + row) ?? [one]) : null;
    const marks = new Uint8Array(this.marks.size > 0 ? this.parents.length : 0);
    this.marks.forEach((mark, number) => {
      marks[number - first] = mark;
    });
    host.emit({
      parents: new Uint32Array(groups?.flat() ?? this.parents),
      parentEnds: endsOf(groups ?? []),
      relationships: new Uint32Array(this.routes),
      contents: { data: buffer.subarray(0, this.used), ends: new Uint32Array(this.ends), marks },
    });
    [this.parents, this.routes, this.ends, this.used] = [[], [], [], 0];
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
