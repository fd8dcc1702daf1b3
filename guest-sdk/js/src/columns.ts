// JavaScript values to and from the shapes in which a batch crosses the boundary.

import type { Column, Pairs } from "headrace:processor/types@0.1.0";

/** Bytes, or text that is written as UTF-8. */
export type Data = Uint8Array | string;
export type Entries = [name: Uint8Array, value: Uint8Array | null][];

export const NULL = 1;
export const LARGE = 2;
export const TICK = 3;
export const LAST_TICK = 4;
export const PARENTS_CONTENT = 5;
export const MARK_TICK = 6;
export const CLOSING_TICK = 7;

/** How much crosses the boundary at a time. Content no longer than this travels in the batch's column. */
export const PIECE = 1 << 20;

/** The engine is slow to find a global. */
export const Bytes = Uint8Array;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export function toBytes(data: Data): Uint8Array {
  if (typeof data === "string") return encoder.encode(data);
  if (data instanceof Uint8Array) return data;
  throw new TypeError(`expected a string or a Uint8Array, not ${data === null ? "null" : typeof data}`);
}

/** Bytes that the author cannot change before they are handed over. */
export function copy(data: Data): Uint8Array {
  return data instanceof Uint8Array ? new Uint8Array(data) : toBytes(data);
}

export function nullableCopy(data: Data | null): Uint8Array | null {
  return data === null ? null : copy(data);
}

export function toText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/** Rounds up, because to the host a time of 0 can mean "never". */
export function millis(ms: number | undefined): bigint | undefined {
  return ms === undefined ? undefined : BigInt(Math.max(0, Math.ceil(ms)));
}

// The bindings live in another realm. What they return is not an instance of our Uint8Array, and is slow to index.

export function adopt({ data, ends, marks }: Column): Column {
  return { data: new Uint8Array(data), ends: new Uint32Array(ends), marks: new Uint8Array(marks) };
}

export function adoptPairs({ ends, names, values }: Pairs): Pairs {
  return { ends: new Uint32Array(ends), names: adopt(names), values: adopt(values) };
}

export function bytesAt(column: Column, row: number): Uint8Array {
  return column.data.subarray(row === 0 ? 0 : column.ends[row - 1], column.ends[row]);
}

export function valueAt(column: Column, row: number): Uint8Array | null {
  return column.marks[row] ? null : bytesAt(column, row);
}

export function entriesAt(pairs: Pairs, row: number): [string, Uint8Array | null][] {
  const start = row === 0 ? 0 : pairs.ends[row - 1];
  return Array.from({ length: pairs.ends[row] - start }, (_, offset) => [
    toText(bytesAt(pairs.names, start + offset)),
    valueAt(pairs.values, start + offset),
  ]);
}

export function endsOf(rows: (ArrayLike<unknown> | null)[]): Uint32Array {
  const ends = new Uint32Array(rows.length);
  for (let row = 0, end = 0; row < rows.length; row++) {
    end += rows[row]?.length ?? 0;
    ends[row] = end;
  }
  return ends;
}

export function pack(values: (Uint8Array | null)[]): Column {
  const ends = endsOf(values);
  const column = { data: new Uint8Array(ends[ends.length - 1] ?? 0), ends, marks: new Uint8Array(values.length) };
  for (let row = 0; row < values.length; row++) {
    const value = values[row];
    if (value === null) column.marks[row] = NULL;
    else column.data.set(value, ends[row] - value.length);
  }
  return column;
}

export function packPairs(rows: Entries[]): Pairs {
  const all = rows.flat();
  return { ends: endsOf(rows), names: pack(all.map(([name]) => name)), values: pack(all.map(([, value]) => value)) };
}
