import * as host from "headrace:processor/state@0.1.0";
import { adopt, bytesAt, copy, type Data, millis, pack, toBytes, valueAt } from "./columns.ts";
import type { Pending } from "./pending.ts";
import type { FlowRecord } from "./record.ts";

const PAGE = 512;

/**
 * This node's ordered map of byte keys, in the session's lane. Reads see all earlier writes.
 *
 * Each write is made on behalf of a record. It is discarded if that record fails, and stored when
 * the record has finished downstream. A key has at most 4 KiB and a value at most 1 MiB.
 */
export class State {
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
      for (let row = 0; row < keys.ends.length; row++) yield [bytesAt(keys, row), bytesAt(values, row)];
    }
  }

  /** Writes a value, which expires `ttlMs` after the session's `nowMs`. */
  put(record: FlowRecord, key: Data, value: Data, { ttlMs }: { ttlMs?: number } = {}): void {
    this.write(record, copy(key), copy(value), ttlMs === undefined ? 0n : millis(ttlMs) || 1n);
  }

  delete(record: FlowRecord, key: Data): void {
    this.write(record, copy(key), null, 0n);
  }

  private write(record: FlowRecord, key: Uint8Array, value: Uint8Array | null, ttlMs: bigint): void {
    this.pending.charge(key, value);
    this.pending.writes.push({ input: record.row, key, value, ttlMs });
  }
}
