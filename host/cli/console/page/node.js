// The side panel of one node.

/** @import { FlowNode, Incident, NodeDetail } from "../types" */
/** @import { Live } from "./live.js" */

import { get, nodePath, post } from "./api.js";
import { diffSection } from "./diff.js";
import { facts, h, section, table } from "./dom.js";
import { bytes, clock, count, duration, rate, records, shortDigest, unmargined } from "./format.js";
import { keyedSections } from "./keyed.js";
import { failingTone, queued } from "./live.js";
import { lanes } from "./overview.js";
import { recordRow, traceLink } from "./record.js";
import { cause } from "./refused.js";
import { keepOpenRows } from "./rows.js";
import { Sample } from "./sample.js";
import { act, link } from "./shell.js";

/** @typedef {NodeDetail["queued"][number] & { key: string, isGone?: boolean }} QueueRow */
/** @typedef {Incident & { key: string, startsOpen: boolean }} ErrorRow */

/** @type {Pick<NodeDetail, "reloads" | "diff"> & { queued: QueueRow[], errors: ErrorRow[] }} */
const NOTHING = { queued: [], errors: [], reloads: [], diff: null };

/** @type {Record<string, string>} */
const OUTCOMES = {
  requeued: "its records stay queued",
  waited: "the node waits it out, and no record is charged an attempt",
  narrowing: "the batch is searched for the record at fault",
  penalized: "penalized, to be tried again",
  held: "held, to be tried again",
  failed: "sent to failure",
  "tick-dropped": "the tick was dropped",
};

export class NodePanel {
  #sample = new Sample();
  #details = { of: "", ...NOTHING };

  /** @param {FlowNode} [node] */
  async refresh(node) {
    this.#sample.watch(node?.name);
    if (!node) return;
    /** @type {NodeDetail} */
    const details = await get(nodePath(node.name));
    const shown = this.#details.of === node.name ? this.#details : NOTHING;
    /** @type {QueueRow[]} */
    const present = details.queued.map((row) => ({ ...row, key: `queued ${row.id}` }));
    const queued = keepOpenRows(
      shown.queued.map((row) => ({ ...row, isGone: true })),
      present,
    );
    const latest = details.errors.map((error, index) => ({
      ...error,
      key: `${error.kind} ${error.message}`,
      // Only the first backtrace opens by itself, since an open row never leaves the list.
      startsOpen: shown.errors.length + index === 0 && error.message.includes("\n"),
    }));
    const errors = keepOpenRows(shown.errors, latest);
    this.#details = { of: node.name, ...details, queued, errors };
  }

  /**
   * @param {Live} flow
   * @param {FlowNode} node
   */
  draw(flow, node) {
    const details = this.#details.of === node.name ? this.#details : NOTHING;
    const counters = Object.entries(node.counters).map(([name, value]) => [name, count(value)]);
    return h(
      "div",
      { key: `node ${node.name}` },
      heading(flow, node),
      details.diff && diffSection(details.diff),
      node.table && tableRows(node.table),
      traffic(flow, node),
      keyedSections(node),
      details.errors.length > 0 && section("Recent errors", details.errors.map(incident)),
      this.#sample.draw(node),
      node.role !== "source" && queue(node, details.queued),
      lanes(flow.status.lanes.filter((lane) => lane.node === node.name)),
      node.role !== "source" && sessions(node),
      counters.length > 0 && section("Counters", table(["Name", "Count"], counters)),
      node.plugin &&
        section(
          "Plugin",
          facts([
            ["name", `${node.kind} ${node.plugin.version}`],
            ["digest", h("code", {}, node.plugin.digest)],
          ]),
        ),
      section(
        "Reloads",
        details.reloads.length > 0
          ? details.reloads.map(reload)
          : h("p.muted", {}, "Unchanged since the start."),
      ),
    );
  }
}

/**
 * @param {Live} flow
 * @param {FlowNode} node
 */
function heading(flow, node) {
  const { state, text, tone } = flow.condition(node);
  const verb = state === "paused" ? "resume" : "pause";
  // The second click of a double click would find the opposite button.
  const steer = (/** @type {MouseEvent} */ { detail: clicks }) =>
    clicks <= 1 && act(() => post(`${nodePath(node.name)}/${verb}`).then(() => undefined));
  const until =
    node.condition.until && h("span.muted", {}, ` (until ${clock(node.condition.until)})`);
  const traits = [
    node.role,
    node.kind !== node.role && node.kind,
    node.plugin && shortDigest(node.plugin.digest),
    node.sensitive && "sensitive",
  ];
  return h(
    "section.heading",
    {},
    h("div", {}, h("h2", {}, node.name), h("p.muted", {}, traits.filter(Boolean).join(" · "))),
    h("button", { onclick: steer }, verb === "pause" ? "Pause" : "Resume"),
    h("a.close", { href: link({}), "aria-label": "Close" }, "×"),
    h("p.state", { "data-tone": tone }, h("i.dot"), h("span", {}, text, until)),
    node.failing && h("p.concern", { "data-tone": failingTone(node.failing) }, node.failing.text),
    node.probation_until &&
      h("p.muted", {}, `Its new version is on probation until ${clock(node.probation_until)}.`),
    node.rolled_back &&
      h(
        "p.concern",
        { "data-tone": "warn" },
        `At ${clock(node.rolled_back.since)} it was ${node.rolled_back.text}.`,
      ),
    flow.status.refused
      .filter(({ nodes }) => nodes.includes(node.name))
      .map((edit) =>
        h(
          "p.concern",
          { "data-tone": "warn" },
          h("strong", {}, "It does not run what the file says."),
          cause(edit),
        ),
      ),
  );
}

/**
 * @param {Live} flow
 * @param {FlowNode} node
 */
function traffic(flow, { name, received, sent, removed, dead_letters: deadLetters }) {
  const relationships = Object.keys(sent)
    .filter((own) => own !== "failure")
    .concat("failure");
  const isStored = (/** @type {string} */ own) =>
    flow.status.edges.some(
      (edge) =>
        edge.from === name &&
        edge.relationship === own &&
        flow.node(edge.to)?.role === "failure-store",
    );
  const rows = relationships.map((own) => [
    [
      isStored(own)
        ? h("a", { href: link({ view: "failures", node: name }) }, `→ ${own}`)
        : `→ ${own}`,
      droppedTag(sent[own].dropped, sent[own].records),
    ],
    rate(flow.rate(name, own)),
    count(sent[own].records),
    bytes(sent[own].bytes),
  ]);
  const input = ["in", rate(flow.rate(name)), count(received.records), bytes(received.bytes)];
  if (removed > 0) {
    const speed = flow.rateOf(name, (node) => node.removed);
    rows.push([["no output", droppedTag(removed, removed)], rate(speed), count(removed), "–"]);
  }
  return section(
    "Traffic",
    table(["", "Rate", "Records", "Content"], [input, ...rows]),
    deadLetters > 0 &&
      h(
        "p.muted",
        {},
        `Dead letters among the written: ${count(deadLetters)}. The chart counts them as failed.`,
      ),
  );
}

/**
 * @param {number} dropped
 * @param {number} all
 */
function droppedTag(dropped, all) {
  const text = dropped === all ? "dropped" : `${count(dropped)} dropped`;
  return dropped > 0 && h("span.tag", { "data-tone": "quiet" }, text);
}

/** @param {NonNullable<FlowNode["table"]>} status */
function tableRows({ rows, loaded, loading_rows: loading, failed }) {
  return section(
    "Table",
    facts([
      ["rows", loaded ? count(rows) : `${count(rows)} so far, and its readers wait`],
      loaded && loading !== null && ["new rows", `${count(loading)} so far`],
      failed > 0 && ["failed", `${count(failed)}, so some rows may be old or missing`],
    ]),
  );
}

/** @param {ErrorRow} error */
function incident(error) {
  const { kind, message, gist, times, time, origin, flowfile, outcome, attempts } = error;
  const labels = [
    h("span.tag", { "data-tone": "bad" }, kind),
    times > 1 && `${count(times)} times`,
    h("time", {}, clock(time)),
  ];
  return h(
    "details.row",
    { key: error.key, open: error.startsOpen },
    h("summary", {}, h("span.labels", {}, labels), h("span.preview", {}, gist)),
    h(
      "div.record",
      {},
      h("pre.backtrace", {}, unmargined(message)),
      facts([
        (origin ?? flowfile) !== null && ["record", traceLink({ origin, flowfile })],
        attempts !== null && ["attempt", Math.max(1, attempts)],
        ["outcome", OUTCOMES[outcome] ?? outcome],
      ]),
    ),
  );
}

/**
 * @param {FlowNode} node
 * @param {QueueRow[]} first
 */
function queue(node, first) {
  const {
    bytes: size,
    fill,
    penalized,
    held_back: heldBack,
    stored,
    durable,
    oldest_seconds: oldest,
  } = node.queue;
  const earlier =
    node.mark || node.crossing ? "an earlier record" : "a penalized record with their key";
  const rows = first.map(({ key, record, attempts, penalized_until: until, isGone }) =>
    recordRow(
      key,
      record,
      isGone && h("span.tag", { "data-tone": "quiet" }, "no longer at the front of the queue"),
      until && !isGone && h("span.tag", { "data-tone": "warn" }, `penalized until ${clock(until)}`),
      attempts > 0 && h("span", {}, attempts === 1 ? "1 attempt" : `${attempts} attempts`),
      h("span", {}, record.origin),
    ),
  );
  return section(
    "Queue",
    facts([
      [
        "waiting",
        `${records(queued(node))}, ${bytes(size)} in memory, ${Math.round(fill * 100)}% full`,
      ],
      penalized > 0 && ["penalized", count(penalized)],
      heldBack > 0 && ["held back", `${count(heldBack)}, behind ${earlier}`],
      (durable || stored > 0) && ["on disk", count(stored)],
      oldest !== null && ["oldest", duration(oldest)],
    ]),
    rows,
  );
}

/** @param {FlowNode} node */
function sessions(node) {
  const mean = node.sessions > 0 ? `, ${duration(node.busy_seconds / node.sessions)} each` : "";
  return section(
    "Sessions",
    facts([
      ["triggers", count(node.sessions) + mean],
      ["rollbacks", count(node.rollbacks)],
      ["penalties", count(node.penalties)],
      node.plugin !== null && ["traps", count(node.traps)],
      node.plugin !== null && ["memory", bytes(node.memory_bytes)],
    ]),
  );
}

/** @param {NodeDetail["reloads"][number]} reload */
function reload({ time, change, error, help }) {
  const outcome = h(
    "span.tag",
    { "data-tone": error ? "bad" : "good" },
    error ? "refused" : "applied",
  );
  return h(
    "div.row.plain",
    {},
    h("span.labels", {}, outcome, h("time", {}, clock(time))),
    h("p", {}, error ?? change),
    help && h("p.muted", {}, `Help: ${help}`),
  );
}
