// The side panel, when no node is selected.

/** @import { Lane } from "../types" */
/** @import { Live } from "./live.js" */

import { h, section, table } from "./dom.js";
import { count, duration, rate, short } from "./format.js";
import { queued } from "./live.js";
import { link } from "./shell.js";

const LANES = 24;

/** @param {Live} flow */
export function overview(flow) {
  const nodes = flow.nodes.map((node) => ({
    node,
    ...flow.condition(node),
    href: link({ node: node.name }),
  }));
  const troubled = nodes.filter(({ tone }) => tone !== "good" && tone !== "quiet");
  const concerns = troubled.map(({ node, text, tone, href }) =>
    h(
      "a.concern",
      { key: node.name, href, "data-tone": tone },
      h("strong", {}, node.name),
      h("span", {}, text),
    ),
  );
  const rows = nodes.map(({ node, tone, href }) => [
    h("a.named", { href, "data-tone": tone }, h("i.dot"), node.name),
    rate(flow.rate(node.name)),
    short(queued(node)),
    h(
      node.sent.failure.records > 0 ? "span.toned" : "span",
      { "data-tone": "bad" },
      short(node.sent.failure.records),
    ),
  ]);
  return h(
    "div",
    { key: "overview" },
    section(
      "Needs attention",
      concerns.length > 0 ? concerns : h("p.muted", {}, "Nothing: every node is running or idle."),
    ),
    section("Nodes", table(["Node", "In", "Queued", "Failed"], rows)),
    lanes(flow.status.lanes),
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
