// The section of the side panel for a `headrace diff` that is running.

/** @import { Diff, DiffExample } from "../types" */

import { facts, h, section, table } from "./dom.js";
import { count, records, shortDigest } from "./format.js";

/** The command's report has the others. */
const SHOWN_GROUPS = 20;

/** @param {Diff} diff */
export function diffSection(diff) {
  const { candidate, compared, skipped, cpu_ratio: ratio } = diff;
  const share = (/** @type {number} */ value) =>
    compared > 0 ? `${((100 * value) / compared).toFixed(1)}%` : "–";
  const outcomes = /** @type {const} */ (["same", "different", "failed"]);
  const differences = diff.differences.map((group) => {
    const { relationship, candidate_relationship: other, path, example } = group;
    const title = other === null ? `${relationship} ${path}` : `${relationship} → ${other}`;
    return row("warn", title, group.records, example);
  });
  const failures = diff.failures.map(({ kind, message, example, records: size }) =>
    row("bad", `${kind}: ${message}`, size, example && { ...example, candidate: message }),
  );
  return section(
    "Diff",
    facts([
      ["candidate", `${candidate.name} ${candidate.version} (${shortDigest(candidate.digest)})`],
      diff.with.length > 0 && ["with another", diff.with.join(", ")],
      ratio !== null && ["CPU", `${ratio.toFixed(2)} times the running version's`],
      skipped > 0 && ["skipped", records(skipped)],
    ]),
    table(
      ["", "Records", "Share"],
      outcomes.map((name) => [name, count(diff[name]), share(diff[name])]),
    ),
    failures.slice(0, SHOWN_GROUPS),
    differences.slice(0, SHOWN_GROUPS),
    diff.notes.map((note) => h("p.muted", {}, note)),
  );
}

/**
 * @param {"warn" | "bad"} tone
 * @param {string} title
 * @param {number} size
 * @param {DiffExample | null} example
 */
function row(tone, title, size, example) {
  const value = (/** @type {string | null} */ text) =>
    text === null ? h("span.muted", {}, "absent") : h("code", {}, text);
  const tag = h("span.tag", { "data-tone": tone }, tone === "bad" ? "failed" : "different");
  return h(
    "details.row",
    { key: title },
    h("summary", {}, h("span.labels", {}, tag, records(size)), h("span.preview", {}, title)),
    h(
      "div.record",
      {},
      example
        ? facts([
            example.origin !== null && ["record", example.origin],
            ["input", value(example.input)],
            ["running", value(example.running)],
            ["candidate", value(example.candidate)],
          ])
        : h("p.muted", {}, "These records are sensitive, so there is no example."),
    ),
  );
}
