// The sections of the side panel for a node with `partition-by` or `event-time`.

/** @import { FlowNode } from "../types" */

import { facts, h, section } from "./dom.js";
import { count, duration } from "./format.js";
import { traceLink } from "./record.js";
import { link } from "./shell.js";

/** @param {FlowNode} node */
export function keyedSections({ held_by: holder, mark, crossing }) {
  return [holder && heldUp(holder), mark && eventTime(mark), crossing && crossingLanes(crossing)];
}

/** @param {NonNullable<FlowNode["held_by"]>} holder */
function heldUp(holder) {
  return section(
    "Held up",
    facts([
      ["lane", holder.lane],
      ["by the record", traceLink(holder)],
      ["which waits in", h("a", { href: link({ node: holder.node }) }, holder.node)],
    ]),
  );
}

/**
 * The mark is in UTC, as the times of windows are.
 * @param {NonNullable<FlowNode["mark"]>} mark
 */
function eventTime({ time, waits_for: lane }) {
  return section(
    "Event time",
    facts([["mark", time ?? "none yet"], lane !== null && ["waits for the lane", lane]]),
  );
}

/** @param {NonNullable<FlowNode["crossing"]>} crossing */
function crossingLanes({ lanes, lag, unfinished, oldest_seconds: oldest }) {
  const messages = (/** @type {number} */ value) =>
    `${count(value)} message${value === 1 ? "" : "s"}`;
  return section(
    "Crossing",
    facts([
      ["lanes on this host", count(lanes)],
      lag !== null && ["lag", messages(lag)],
      ["unfinished", messages(unfinished)],
      oldest !== null && ["oldest", duration(oldest)],
    ]),
  );
}
