// One record, as text.

/** @import { Shown } from "../types" */
/** @import { Child } from "./dom.js" */

import { hexDigits, hexDump, splitAtUnseen } from "./bytes.js";
import { facts, h } from "./dom.js";
import { bytes } from "./format.js";
import { link, place, redraw } from "./shell.js";

const PREVIEW = 200;
/** A longer origin loses its start, since its end tells it from others. */
const MAX_ORIGIN = 60;
/** Text in more parts than this is binary, and is not worth an element for each escape. */
const MAX_MARKED = 400;

/** The flowfiles that the operator has switched to hexadecimal. @type {Set<string>} */
const shownInHex = new Set();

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
    h("summary", {}, h("span.labels", {}, ...labels), preview(record)),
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
  const { flowfile, key, content: text } = record;
  const isHex = shownInHex.has(flowfile);
  const switchView = () => {
    if (!shownInHex.delete(flowfile)) shownInHex.add(flowfile);
    redraw();
  };
  const size = [
    bytes(record.size),
    record.truncated && ", of which the start is shown",
    !record.hidden &&
      h("button.switch", { onclick: switchView, "aria-pressed": String(isHex) }, "Hex"),
  ];
  return h(
    "div.record",
    {},
    isHex && text
      ? inHex(text, record.content_hex)
      : h("pre", {}, marked(content(record)), record.truncated && "…"),
    facts([
      ["origin", traceLink(record)],
      ["size", size],
      typeof key === "string" && ["key", isHex ? hexDigits(key, record.key_hex) : marked(key)],
      typeof record.timestamp === "number" && ["timestamp", record.timestamp],
      ...headers,
      ...attributes,
    ]),
  );
}

/**
 * The start of the content, on one line.
 * @param {Shown} record
 */
export const preview = (record) => h("code.preview", {}, marked(content(record).slice(0, PREVIEW)));

/**
 * Leads to exactly this record, which its origin may not: two files can have one name, the pieces
 * of a split share their origin, and a merge has none.
 * @param {{ origin: string | null, flowfile?: string | null }} record
 */
export function traceLink({ origin, flowfile }) {
  const href = link({ view: "trace", ...(flowfile ? { flowfile } : { record: origin }) });
  const name = origin ?? "trace";
  const shown = name.length > MAX_ORIGIN ? `…${name.slice(-MAX_ORIGIN)}` : name;
  // A line may break after a folder, which keeps the number in one piece.
  const parts = shown.split(/(?<=\/)/).map((part) => [part, h("wbr")]);
  return h("a", { href, title: `Trace ${origin ?? "this record"}` }, parts);
}

/** @param {Shown} record */
function content(record) {
  return record.hidden ? "(hidden: sensitive)" : (record.content ?? "(tombstone)");
}

/**
 * Sets escapes off, so that they are not taken for a backslash that the record has.
 * @param {string} text
 */
function marked(text) {
  const parts = splitAtUnseen(text);
  if (parts.length > MAX_MARKED) return text;
  return parts.map((part, index) => (index % 2 === 0 ? part : h("span.escape", {}, part)));
}

/**
 * @param {string} text
 * @param {string} [hex]
 */
function inHex(text, hex) {
  const isNarrow = innerWidth < 1200 || !place().has("view") || place().get("view") === "flow";
  return h("pre.hex", {}, hexDump(text, hex, isNarrow ? 8 : 16));
}
