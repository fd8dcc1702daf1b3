// A record's provenance: where everything ended, its failures, and the way there.

/** @import { Ending, Trace } from "../types" */

import { get } from "./api.js";
import { byId, h, section } from "./dom.js";
import { FailureList } from "./failure-list.js";
import { count, records } from "./format.js";
import { Question } from "./question.js";
import { traceLink } from "./record.js";
import { link, place } from "./shell.js";
import { ENDS, trees } from "./trace-tree.js";

/** So many of the records in a merge are named before the operator asks for more. */
const FIRST_READINGS = 12;

export class TracePage {
  #failures = new FailureList(() => this.#trace.outdate());
  /** @type {Question<Trace>} */
  #trace = new Question(
    () => get("trace", { ...subject(), piece: place().get("piece") }),
    ({ failures }) => this.#failures.show(failures),
  );

  /** A record may go on at any time, as when it is replayed, so its trace is kept up to date. */
  refresh() {
    if (hasSubject()) this.#trace.refresh();
  }

  draw() {
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      const record = /** @type {HTMLInputElement} */ (byId("record")).value;
      location.hash = link({ view: "trace", record });
      this.#trace.outdate();
    };
    const { answer, refusal } = this.#trace;
    const { record, flowfile } = subject();
    const instead = refusal ? `Nothing to show: ${refusal}.` : "Searching…";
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
          id: "record",
          key: `input ${record} ${flowfile}`,
          value: record,
          required: true,
          "aria-label": "Record",
          placeholder: "orders/3@1042 for Kafka, or orders.csv:17 for a file",
        }),
        h("button.primary", {}, "Trace"),
      ),
      answer
        ? h(
            "div.trace",
            { key: "found" },
            scope(answer),
            endings(answer),
            this.#kept(answer),
            way(answer),
          )
        : hasSubject() && h("div.card", {}, h("p.empty", {}, instead)),
    );
  }

  /** @param {Trace} trace */
  #kept({ failures, failure_ids: ids }) {
    const rows = this.#failures.draw();
    const shown =
      ids.length > failures.length
        ? `These are the latest ${failures.length} of ${count(ids.length)}.`
        : "";
    return (
      rows.length > 0 &&
      section(
        "In the failure store",
        h("div.card.failures", {}, rows),
        ids.length > 1 &&
          h(
            "div.toolbar",
            {},
            h("span.muted", {}, shown),
            h("span.actions", {}, this.#failures.bulkButton("replay", ids.length, { ids })),
          ),
      )
    );
  }
}

const subject = () => ({ record: place().get("record"), flowfile: place().get("flowfile") });

const hasSubject = () => Object.values(subject()).some(Boolean);

/**
 * Says so if the trace is of less than one reading of a record, or of more.
 * @param {Trace} trace
 */
function scope({ outline, partial, merged_from: readings, merged_from_total: all }) {
  const roots = outline.filter((event) => event.after === undefined);
  const whole = link({ view: "trace", flowfile: roots[0].flowfile });
  const links = readings.map((reading) => traceLink(reading));
  const more = [
    links.slice(FIRST_READINGS),
    all > links.length && h("span.muted", {}, `and ${count(all - links.length)} more`),
  ].flat();
  return [
    roots.length > 1 &&
      h("p", {}, `${count(roots.length)} readings have this origin. Each has a tree of its own.`),
    partial &&
      h(
        "p",
        {},
        "Branches that do not lead to this record are left out. ",
        h("a", { href: whole }, `Trace all that came of ${roots[0].uri ?? "its first event"}`),
      ),
    all > 0 &&
      section(
        `A merge of what came from ${records(all)}`,
        h("div.labels", {}, links.slice(0, FIRST_READINGS)),
        all > FIRST_READINGS &&
          h("details", {}, h("summary.more", {}, "The others"), h("div.labels", {}, more)),
      ),
  ];
}

/** @param {Trace} trace */
function endings({ endings }) {
  const row = (/** @type {Ending} */ { end, failed_in: failed, records: number, pieces, text }) =>
    h(
      "li",
      { "data-tone": failed && end === "written" ? "warn" : (ENDS[end]?.[1] ?? "quiet") },
      h("i.dot"),
      h(
        "span",
        {},
        h("b", {}, records(number)),
        pieces > number && `, merged from ${count(pieces)} pieces,`,
        ` ${text}`,
      ),
    );
  return section("Where it ended", h("ul.card.endings", {}, endings.map(row)));
}

/** @param {Trace} trace */
function way(trace) {
  const { outline, total } = trace;
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const piece = /** @type {HTMLInputElement} */ (byId("piece")).value;
    location.hash = link({ view: "trace", ...subject(), piece });
  };
  const folded = outline.filter((event) => event.alike);
  const pieces = Math.max(0, ...folded.map((event) => event.children ?? 0));
  const input = { id: "piece", type: "number", min: 1, max: pieces, required: true };
  return section(
    "What happened",
    trees(trace),
    outline.length < total &&
      h(
        "form.toolbar",
        { key: "unfold", onsubmit: submit },
        h(
          "span.muted",
          {},
          `These are ${count(outline.length)} of ${count(total)} events. `,
          h("code", {}, "headrace trace --all"),
          " prints them all.",
        ),
        pieces > 0 &&
          h(
            "span.actions",
            {},
            h("input", { ...input, value: place().get("piece"), "aria-label": "Piece" }),
            h("button", {}, "Show piece"),
          ),
      ),
  );
}
