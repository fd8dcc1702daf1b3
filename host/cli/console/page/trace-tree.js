// The outline of a trace, as a tree.

/** @import { Trace, TraceEvent } from "../types" */

import { h } from "./dom.js";
import { clock, count, duration, shortDigest } from "./format.js";
import { traceLink } from "./record.js";
import { relationshipTag } from "./sample.js";
import { link } from "./shell.js";

/** Words and a tone for each way in which a branch ends. @type {Record<string, [string, string]>} */
export const ENDS = {
  written: ["written", "good"],
  dropped: ["dropped", "quiet"],
  "in-state": ["taken into state", "good"],
  "failure-store": ["kept as a failure", "bad"],
  "left-failure-store": ["replayed or dropped since", "quiet"],
  "durable-queue": ["waits on disk", "warn"],
  crossed: ["on its way, or on another host", "quiet"],
  merged: ["merged with another branch", "quiet"],
  unfinished: ["not finished", "warn"],
};

/**
 * One for each time that the record was read.
 * @param {Trace} trace
 */
export function trees({ outline, endings }) {
  /** @type {Map<number | undefined, TraceEvent[]>} */
  const following = new Map();
  for (const event of outline) {
    if (!following.get(event.after)?.push(event)) following.set(event.after, [event]);
  }

  /**
   * Events that follow one another stand in a column, and only a branch indents.
   * @param {TraceEvent} first
   * @returns {Element}
   */
  function branch(first) {
    const steps = [];
    let next = [first];
    for (; next.length === 1; next = following.get(next[0].event) ?? []) {
      const { retries_before: retries, endings: reached = [] } = next[0];
      steps.push(
        retries && h("li.step.muted", { "data-tone": "quiet" }, `${count(retries)} more retries`),
        step(next[0], reached.map((nth) => endings[nth].text).join("; ")),
      );
    }
    return h("ol.branch", {}, steps, next.length > 0 && h("li.fork", {}, next.map(branch)));
  }

  return (following.get(undefined) ?? []).map((root) => h("div.card.tree", {}, branch(root)));
}

/**
 * @param {TraceEvent} event
 * @param {string} afterMerge Where it ended, if it was merged into another branch.
 */
function step(event, afterMerge) {
  const { node, types, time, uri, relationship, piece, children, alike, error, end } = event;
  const [ending, tone] = end
    ? (ENDS[end] ?? [end, "quiet"])
    : [undefined, error ? "bad" : "accent"];
  const isReading = event.after === undefined && uri !== undefined;
  const notes = [
    !isReading && uri,
    children && `piece ${count(piece ?? 0)} of ${count(children)}`,
    event.parents && `of ${count(event.parents)} records`,
    event.attempts && `attempt ${event.attempts}`,
    event.penalty_ms && `penalty ${duration(event.penalty_ms / 1000)}`,
    event.plugin && `plugin ${shortDigest(event.plugin)}`,
  ];
  return h(
    "li.step",
    { "data-tone": tone },
    h(
      "div.labels",
      {},
      h("a", { href: link({ node }) }, h("strong", {}, node)),
      h("span", {}, types.join(", ").toLowerCase().replaceAll("_", " ")),
      isReading && traceLink({ origin: uri, flowfile: event.flowfile }),
      relationship !== undefined && relationship !== "success" && relationshipTag(relationship),
      ending && h("span.tag", {}, ending),
      afterMerge && h("span", {}, `then ${afterMerge}`),
      h("span.muted", {}, notes.filter(Boolean).join(" · ")),
      alike && h("span.tag", { "data-tone": "accent" }, `and ${count(alike)} more like it`),
      time && h("time", {}, clock(time, true)),
    ),
    error &&
      h("p.toned", { "data-tone": "bad", title: error.message }, `${error.kind}: ${error.gist}`),
  );
}
