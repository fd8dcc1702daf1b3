// The side panel of one node.

/** @import { FlowNode, Incident, NodeDetail } from "../types" */
/** @import { Live } from "./live.js" */

import { get, nodePath, post } from "./api.js";
import { facts, h, section, table } from "./dom.js";
import {
  bytes,
  clock,
  count,
  duration,
  headline,
  rate,
  records,
  shortDigest,
  unmargined,
} from "./format.js";
import { queued } from "./live.js";
import { lanes } from "./overview.js";
import { recordRow, traceLink } from "./record.js";
import { Sample } from "./sample.js";
import { act, link } from "./shell.js";

/** @type {NodeDetail} */
const NOTHING = { queued: [], errors: [], reloads: [] };

/** @type {Record<string, string>} */
const OUTCOMES = {
  requeued: "its records stay queued",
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
    if (node)
      this.#details = {
        of: node.name,
        .../** @type {NodeDetail} */ (await get(nodePath(node.name))),
      };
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
      traffic(flow, node),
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
  const steer = () => act(() => post(`${nodePath(node.name)}/${verb}`).then(() => undefined));
  const until =
    node.condition.until && h("span.muted", {}, ` (until ${clock(node.condition.until)})`);
  const traits = [
    node.role,
    node.kind,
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
  );
}

/**
 * @param {Live} flow
 * @param {FlowNode} node
 */
function traffic(flow, { name, received, sent }) {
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
    isStored(own)
      ? h("a", { href: link({ view: "failures", node: name }) }, `→ ${own}`)
      : `→ ${own}`,
    rate(flow.rate(name, own)),
    count(sent[own].records),
    bytes(sent[own].bytes),
  ]);
  const input = ["in", rate(flow.rate(name)), count(received.records), bytes(received.bytes)];
  return section("Traffic", table(["", "Rate", "Records", "Content"], [input, ...rows]));
}

/**
 * @param {Incident} error
 * @param {number} index
 */
function incident({ kind, message, times, time, origin, outcome, attempts }, index) {
  const labels = [
    h("span.tag", { "data-tone": "bad" }, kind),
    times > 1 && `${count(times)} times`,
    h("time", {}, clock(time)),
  ];
  return h(
    "details.row",
    { key: `${kind} ${message}`, open: index === 0 && message.includes("\n") },
    h("summary", {}, h("span.labels", {}, labels), h("span.preview", {}, headline(message))),
    h(
      "div.record",
      {},
      h("pre.backtrace", {}, unmargined(message)),
      facts([
        origin !== null && ["record", traceLink(origin)],
        attempts !== null && ["attempt", Math.max(1, attempts)],
        ["outcome", OUTCOMES[outcome] ?? outcome],
      ]),
    ),
  );
}

/**
 * @param {FlowNode} node
 * @param {NodeDetail["queued"]} first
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
  const rows = first.map(({ record, arrived, attempts, penalized_until: until }, index) =>
    recordRow(
      `${record.origin} ${arrived} ${index}`,
      record,
      until && h("span.tag", { "data-tone": "warn" }, `penalized until ${clock(until)}`),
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
      heldBack > 0 && ["held back", `${count(heldBack)}, behind a penalized record with their key`],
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
function reload({ time, change, error }) {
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
  );
}
