import * as host from "headrace:processor/state@0.1.0";
import { adopt, bytesAt, copy, type Data, millis, pack, toBytes, valueAt } from "./columns.ts";
import type { Pending } from "./pending.ts";
import type { FlowRecord } from "./record.ts";

const PAGE = 512;

// In a processor with event time, the keys that start with these bytes belong to the timers.
const RESERVED = Array.from("tcse", (letter) => Uint8Array.of(0xff, letter.charCodeAt(0)));
export const [TIMER, CURSOR, SCAN_START, CLOSING_END] = RESERVED;
/** This is later than any time that a timer can be set for. */
const PAST_TIMERS = Uint8Array.of(...TIMER, 0xff);

const startsWith = (key: Uint8Array, prefix: Uint8Array) => key[0] === prefix[0] && key[1] === prefix[1];

/**
 * This node's ordered map of byte keys, in the session's lane. Reads see all earlier writes.
 *
 * Each write is made on behalf of a record. It is discarded if that record fails, and stored when
 * the record has finished downstream. A key has at most 4 KiB and a value at most 1 MiB.
 */
export class State {
  /** @internal */
  hasTimers = false;
  private readonly pending: Pending;

  constructor(pending: Pending) {
    this.pending = pending;
  }

  get(key: Data): Uint8Array | null {
    return this.getMany([key])[0];
  }

  /** The values of many keys, in one call to the host. */
  getMany(keys: readonly Data[]): (Uint8Array | null)[] {
    this.pending.flushWrites();
    const values = adopt(host.get(pack(keys.map(toBytes))));
    return keys.map((_, row) => valueAt(values, row));
  }

  /** The keys that start with `prefix`, in order, with their values. They are fetched a page at a time. */
  *scan(prefix: Data = ""): Generator<[key: Uint8Array, value: Uint8Array], void> {
    for (let after: Uint8Array | undefined; ; ) {
      this.pending.flushWrites();
      const page = host.scan(toBytes(prefix), after, PAGE);
      const [keys, values] = [adopt(page.keys), adopt(page.values)];
      if (keys.ends.length === 0) return;
      after = copy(bytesAt(keys, keys.ends.length - 1));
      if (this.hasTimers && startsWith(after, TIMER) && after[2] < 0xff) after = PAST_TIMERS;
      for (let row = 0; row < keys.ends.length; row++) {
        const key = bytesAt(keys, row);
        if (!this.isReserved(key)) yield [key, bytesAt(values, row)];
      }
    }
  }

  /** Writes a value, which expires `ttlMs` after the session's `nowMs`. */
  put(record: FlowRecord, key: Data, value: Data, { ttlMs }: { ttlMs?: number } = {}): void {
    this.write(record, this.ownKey(key), copy(value), ttlMs === undefined ? 0n : millis(ttlMs) || 1n);
  }

  delete(record: FlowRecord, key: Data): void {
    this.write(record, this.ownKey(key), null, 0n);
  }

  private isReserved(key: Uint8Array): boolean {
    return this.hasTimers && key[0] === 0xff && RESERVED.some((prefix) => startsWith(key, prefix));
  }

  private ownKey(data: Data): Uint8Array {
    const key = copy(data);
    if (!this.isReserved(key)) return key;
    throw new RangeError("a state key that starts with 0xff and then t, c, s or e belongs to the timers");
  }

  /** @internal */
  scanKeys(prefix: Uint8Array, after: Uint8Array, limit: number): Uint8Array[] {
    this.pending.flushWrites();
    const keys = adopt(host.scan(prefix, after, limit).keys);
    return Array.from(keys.ends, (_, row) => bytesAt(keys, row));
  }

  /** @internal */
  write(record: FlowRecord, key: Uint8Array, value: Uint8Array | null, ttlMs: bigint): void {
    this.pending.charge(key, value);
    this.pending.writes.push({ input: record.row, key, value, ttlMs });
  }
}
