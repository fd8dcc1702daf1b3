// The side panel, when no node is selected.

/** @import { FlowNode, Lane } from "../types" */
/** @import { Live } from "./live.js" */

import { h, section, table } from "./dom.js";
import { count, duration, rate, short } from "./format.js";
import { failedCount, isOrdinary, queued } from "./live.js";
import { link } from "./shell.js";

const LANES = 24;

/** @param {Live} flow */
export function overview(flow) {
  const concerns = flow.nodes.map((node) => concern(flow, node)).filter(Boolean);
  const rows = flow.nodes.map((node) => [
    h(
      "a.named",
      { href: link({ node: node.name }), "data-tone": flow.summary(node).tone },
      h("i.dot"),
      node.name,
    ),
    rate(flow.rate(node.name)),
    short(queued(node)),
    short(node.dropped),
    h(
      failedCount(node) > 0 ? "span.toned" : "span",
      { "data-tone": "bad" },
      short(failedCount(node)),
    ),
  ]);
  const { refused, storage_fault: storage } = flow.status;
  const isAllWell = concerns.length === 0 && refused.length === 0 && !storage;
  /** @type {(title: string, text: string, tone: string) => Element} */
  const ofFlow = (title, text, tone) =>
    h("p.concern", { "data-tone": tone }, h("strong", {}, title), h("span", {}, text));
  return h(
    "div",
    { key: "overview" },
    section(
      "Needs attention",
      storage && ofFlow("The data directory", storage, "bad"),
      refused
        .filter(({ nodes }) => !nodes.some((name) => flow.node(name)))
        .map(({ text }) => ofFlow("The flow file", text, "warn")),
      concerns,
      isAllWell &&
        h("p.muted", {}, "Nothing: every node is running or idle, with no recent errors."),
    ),
    section("Nodes", table(["Node", "In", "Queued", "Dropped", "Failed"], rows)),
    lanes(flow.status.lanes),
  );
}

/**
 * All that is wrong with a node, if anything is.
 * @param {Live} flow
 * @param {FlowNode} node
 */
function concern(flow, node) {
  const { state, text } = flow.condition(node);
  const lines = [
    !isOrdinary(state) && text,
    node.failing?.text,
    node.rolled_back?.text,
    node.outdated && "does not run what the file says",
  ].filter(Boolean);
  const tone = isOrdinary(state) && !node.failing ? "warn" : flow.summary(node).tone;
  return (
    lines.length > 0 &&
    h(
      "a.concern",
      { key: node.name, href: link({ node: node.name }), "data-tone": tone },
      h("strong", {}, node.name),
      lines.map((line) => h("span", {}, line)),
    )
  );
}

/**
 * Those that are furthest behind.
 * @param {Lane[]} all
 */
export function lanes(all) {
  const sorted = all.toSorted(
    (a, b) => (b.lag ?? 0) - (a.lag ?? 0) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
  const rows = sorted
    .slice(0, LANES)
    .map((lane) => [
      lane.entry === "source" ? lane.name : `${lane.name} (${lane.entry})`,
      lane.lag === null ? "–" : count(lane.lag),
      count(lane.unfinished),
      lane.oldest_seconds === null ? "–" : duration(lane.oldest_seconds),
    ]);
  const rest = all.length > LANES && h("p.muted", {}, `and ${all.length - LANES} more`);
  return (
    all.length > 0 && section("Lanes", table(["Lane", "Lag", "In flight", "Oldest"], rows), rest)
  );
}
