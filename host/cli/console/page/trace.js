// A record's provenance, as a tree.

/** @import { Trace, TraceEvent } from "../types" */

import { explain, get } from "./api.js";
import { byId, h } from "./dom.js";
import { clock, count, duration, headline, shortDigest } from "./format.js";
import { relationshipTag } from "./sample.js";
import { link, place, redraw } from "./shell.js";

/** Words and a tone for each way in which a branch ends. @type {Record<string, [string, string]>} */
const ENDS = {
  written: ["written", "good"],
  dropped: ["dropped", "quiet"],
  "failure-store": ["kept as a failure", "bad"],
  "durable-queue": ["waits on disk", "warn"],
  merged: ["merged with another branch", "quiet"],
  unfinished: ["not finished", "warn"],
};

export class TracePage {
  /** @type {string | null} */
  #record = null;
  /** A trace, or words in its place. @type {Trace | string} */
  #found = "";

  /** A trace is searched for when it is asked for, and not each second. */
  refresh(again = false) {
    const record = place().get("record");
    if (record === this.#record && !again) return;
    [this.#record, this.#found] = [record, record ? "Searching…" : ""];
    if (!record) return;
    /** @type {Promise<Trace>} */
    const search = get("trace", { record });
    search
      .catch((error) => `Nothing to show: ${explain(error)}.`)
      .then((found) => {
        if (record === this.#record) this.#found = found;
        redraw();
      });
  }

  draw() {
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      location.hash = link({
        view: "trace",
        record: /** @type {HTMLInputElement} */ (byId("record")).value,
      });
      this.refresh(true);
    };
    const input = {
      id: "record",
      key: `input ${this.#record}`,
      value: this.#record,
      required: true,
    };
    const found = this.#found;
    return h(
      "div.sheet",
      { key: "trace" },
      h("h2", {}, "Trace a record"),
      h(
        "p.muted",
        {},
        "All that happened to one record and its descendants, from the flow's provenance.",
      ),
      h(
        "form.toolbar",
        { onsubmit: submit },
        h("input", {
          ...input,
          "aria-label": "Record",
          placeholder: "orders/3@1042 for Kafka, or orders.csv:17 for a file",
        }),
        h("button.primary", {}, "Trace"),
      ),
      typeof found === "string"
        ? found && h("div.card", {}, h("p.empty", {}, found))
        : trees(found),
    );
  }
}

/**
 * One for each time that the record was read.
 * @param {Trace} trace
 */
function trees({ events, total }) {
  /** @type {Map<number | undefined, TraceEvent[]>} */
  const following = new Map();
  for (const event of events)
    following.set(event.after, [...(following.get(event.after) ?? []), event]);

  /**
   * Events that follow one another stand in a column, and only a branch indents.
   * @param {TraceEvent} first
   * @returns {Element}
   */
  function branch(first) {
    const steps = [];
    let next = [first];
    for (; next.length === 1; next = following.get(next[0].event) ?? []) steps.push(step(next[0]));
    return h("ol.branch", {}, steps, next.length > 0 && h("li.fork", {}, next.map(branch)));
  }

  const cut =
    total > events.length &&
    `The first ${count(events.length)} of ${count(total)} events. headrace trace prints them all.`;
  return [
    ...(following.get(undefined) ?? []).map((root) => h("div.card.tree", {}, branch(root))),
    cut && h("p.muted", {}, cut),
  ];
}

/** @param {TraceEvent} event */
function step({
  node,
  types,
  time,
  plugin,
  uri,
  relationship,
  children,
  parents,
  error,
  attempts,
  penalty_ms: penalty,
  end,
}) {
  const [ending, tone] = end
    ? (ENDS[end] ?? [end, "quiet"])
    : [undefined, error ? "bad" : "accent"];
  const notes = [
    uri,
    children && `one of ${count(children)}`,
    parents && `of ${count(parents)} records`,
    attempts && `attempt ${attempts}`,
    penalty && `penalty ${duration(penalty / 1000)}`,
    plugin && `plugin ${shortDigest(plugin)}`,
  ];
  return h(
    "li.step",
    { "data-tone": tone },
    h(
      "div.labels",
      {},
      h("a", { href: link({ node }) }, h("strong", {}, node)),
      h("span", {}, types.join(", ").toLowerCase().replaceAll("_", " ")),
      relationship !== undefined && relationship !== "success" && relationshipTag(relationship),
      ending && h("span.tag", {}, ending),
      h("span.muted", {}, notes.filter(Boolean).join(" · ")),
      time && h("time", {}, clock(time, true)),
    ),
    error &&
      h(
        "p.toned",
        { "data-tone": "bad", title: error.message },
        `${error.kind}: ${headline(error.message)}`,
      ),
  );
}
