// One record, as text.

/** @import { Shown } from "../types" */
/** @import { Child } from "./dom.js" */

import { facts, h } from "./dom.js";
import { bytes } from "./format.js";
import { link } from "./shell.js";

const PREVIEW = 200;

/**
 * A row that opens to show all of the record.
 * @param {string} key
 * @param {Shown} record
 * @param {Child[]} labels
 */
export function recordRow(key, record, ...labels) {
  return h(
    "details.row",
    { key },
    h(
      "summary",
      {},
      h("span.labels", {}, ...labels),
      h("code.preview", {}, content(record).slice(0, PREVIEW)),
    ),
    recordBody(record),
  );
}

/** @param {Shown} record */
export function recordBody(record) {
  /** @type {[string, Child][]} */
  const headers = (record.headers ?? []).map(([name, value]) => [
    `header ${name}`,
    value ?? "(null)",
  ]);
  // A failure shows its error by itself, above the record.
  const attributes = Object.entries(record.attributes ?? {}).filter(
    ([name]) => name !== "error.message",
  );
  return h(
    "div.record",
    {},
    h("pre", {}, content(record), record.truncated && "…"),
    facts([
      record.origin !== null && ["origin", traceLink(record.origin)],
      ["size", bytes(record.size)],
      typeof record.key === "string" && ["key", record.key],
      typeof record.timestamp === "number" && ["timestamp", record.timestamp],
      ...headers,
      ...attributes,
    ]),
  );
}

/** @param {string} origin */
export function traceLink(origin) {
  return h(
    "a",
    { href: link({ view: "trace", record: origin }), title: "Trace this record" },
    origin,
  );
}

/** @param {Shown} record */
function content(record) {
  return record.hidden ? "(hidden: sensitive)" : (record.content ?? "(tombstone)");
}
