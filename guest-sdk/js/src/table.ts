import * as host from "headrace:processor/tables@0.1.0";
import { adopt, type Data, pack, toBytes, valueAt } from "./columns.ts";

/**
 * The latest record for each key, as it is now. The node's `allow.tables` must name the table.
 *
 * A key that the table's filter gave is text: a string as it is, and anything else as compact JSON.
 */
export class Table {
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  /** The content of the key's record, or null if it has none. */
  get(key: Data): Uint8Array | null {
    return this.getMany([key])[0];
  }

  /** The contents for many keys, in one call to the host. */
  getMany(keys: readonly Data[]): (Uint8Array | null)[] {
    const contents = adopt(host.get(this.name, pack(keys.map(toBytes))));
    return keys.map((_, row) => valueAt(contents, row));
  }
}
