// The failure store: a filter, the causes of what it selects, and those failures, the latest first.

/** @import { Causes, Failures } from "../types" */
/** @import { Query } from "./api.js" */
/** @import { Live } from "./live.js" */

import { get } from "./api.js";
import { h } from "./dom.js";
import { FailureList } from "./failure-list.js";
import { count, records } from "./format.js";
import { Question } from "./question.js";
import { link, place, redraw } from "./shell.js";

/** As many as the API gives at once. */
const PAGE = 50;
/** So many causes are shown before the operator asks for more. */
const FIRST_CAUSES = 5;
/** The parts of the filter, which have the same names in the address and in the API. */
const FILTER = ["text", "origin", "node", "kind", "since", "until", "cause"];

export class FailuresPage {
  #list = new FailureList(() => {
    this.#listing.outdate();
    this.#causes.outdate();
  });
  /** @type {Question<Failures>} */
  #listing = new Question(
    () => get("failures", { ...query(), before: place().get("before") }),
    ({ counts, failures }) => {
      this.#counts = counts;
      this.#list.show(failures);
    },
  );
  /** @type {Question<Causes>} */
  #causes = new Question(() => get("failures/causes", query()));
  /** Of the whole store, so they outlast a change of the filter. @type {Failures["counts"]} */
  #counts = [];
  #showsAllCauses = false;
  #hasSensitive = false;

  constructor() {
    // What was typed gives way to what the address says.
    addEventListener("hashchange", () => document.forms.namedItem("filter")?.reset());
  }

  /** @param {Live} flow */
  refresh({ status }) {
    const arrivals = status.nodes.find((node) => node.role === "failure-store")?.received;
    // A time such as "1h" moves, so what it selects changes even while the store does not.
    const minute =
      (place().has("since") || place().has("until")) && Math.floor(Date.now() / 60_000);
    const version = JSON.stringify([status.failure_store, arrivals, minute]);
    this.#hasSensitive = status.nodes.some((node) => node.sensitive);
    this.#listing.refresh(version);
    this.#causes.refresh(version);
  }

  draw() {
    const { answer, refusal } = this.#listing;
    const [rows, last] = [this.#list.draw(), answer?.failures[PAGE - 1]];
    const nothing = isFiltered() ? "No failure matches." : "No failed records here.";
    const instead = refusal ? `Nothing to show: ${refusal}.` : answer ? nothing : "Searching…";
    return h(
      "div.sheet",
      { key: "failures" },
      h("h2", {}, "Failure store"),
      h(
        "p.muted",
        {},
        "Records that failed where no node reads the failure. A replay sends them back into the node that failed them.",
      ),
      this.#form(),
      !refusal && this.#selected(),
      h(
        "div.card.failures",
        { key: "list" },
        rows.length > 0 && !refusal ? rows : h("p.empty", {}, instead),
      ),
      h(
        "div.toolbar",
        { key: "pages" },
        place().has("before") && h("a.chip", { href: address({}) }, "Latest"),
        last && h("a.chip", { href: address({ before: last.id }) }, "Older"),
      ),
    );
  }

  #form() {
    const search = (/** @type {Event} */ event) => {
      event.preventDefault();
      const form = /** @type {HTMLFormElement} */ (document.forms.namedItem("filter"));
      const fields = [...new FormData(form)].map(([name, value]) => [
        name,
        String(value).trim() || null,
      ]);
      location.hash = address(Object.fromEntries(fields));
    };
    /** @type {(title: string, name: string, placeholder: string) => Element} */
    const input = (title, name, placeholder) =>
      h(
        name === "text" || name === "origin" ? "label.wide" : "label",
        {},
        title,
        h("input", { name, placeholder, value: place().get(name) }),
      );
    /** @type {(title: string, name: "node" | "kind") => Element} */
    const select = (title, name) => {
      const chosen = place().get(name) ?? "";
      const values = new Set(["", ...this.#counts.map((entry) => entry[name]).sort(), chosen]);
      const option = (/** @type {string} */ value) =>
        h("option", { key: `option ${value}`, value, selected: value === chosen }, value || "any");
      const attributes = { name, "aria-label": title, onchange: search };
      return h("label", {}, title, h("select", attributes, [...values].map(option)));
    };
    return h(
      "form.filter",
      { key: "filter", name: "filter", onsubmit: search },
      input("Text", "text", "in the error or the record"),
      input("Origin", "origin", "orders/3, a.csv:17"),
      select("Node", "node"),
      select("Kind", "kind"),
      input("Since", "since", "2h, or 14:30"),
      input("Until", "until", "2025-06-01 14:30"),
      h("button", {}, "Search"),
    );
  }

  /** How many failures the filter selects, what can be done with them, and their causes. */
  #selected() {
    const { answer, refusal } = this.#causes;
    const total = this.#counts.reduce((sum, entry) => sum + entry.records, 0);
    const { records: number = 0, unreadable = 0, selection = {} } = answer ?? {};
    const counted = isFiltered()
      ? `${count(number)} of ${records(Math.max(number, total))}`
      : records(number);
    const notes = [
      unreadable > 0 && `A replay leaves ${records(unreadable)} that a source could not read.`,
      this.#hasSensitive && place().has("text") && "What sensitive records hide is not searched.",
    ];
    return h(
      "section.selected",
      { key: "selected", "aria-label": "Selected failures" },
      h(
        "div.toolbar",
        {},
        h("strong", {}, refusal ? `Not counted: ${refusal}.` : answer ? counted : "Counting…"),
        place().has("cause") && h("a.chip", { href: address({ cause: null }) }, "All causes"),
        isFiltered() && h("a.chip", { href: link({ view: "failures" }) }, "Clear filter"),
        h(
          "span.actions",
          { key: "actions" },
          this.#list.bulkButton("replay", number - unreadable, selection),
          this.#list.bulkButton("drop", number, selection),
        ),
      ),
      notes.map((note) => note && h("p.muted", {}, note)),
      answer && number > 0 && this.#causeList(answer),
    );
  }

  /** @param {Causes} answer */
  #causeList({ causes, records: all }) {
    const shown = this.#showsAllCauses ? causes : causes.slice(0, FIRST_CAUSES);
    const others = all - shown.reduce((sum, cause) => sum + cause.records, 0);
    const more = () => {
      this.#showsAllCauses = true;
      redraw();
    };
    const rows = shown.map(({ cause, node, kind, message, records: number }) =>
      h(
        "a.cause-row",
        { key: cause, href: address({ cause }), title: "Select only these" },
        h("b", {}, count(number)),
        h("span.where", {}, h("strong", {}, node), h("span.tag", { "data-tone": "bad" }, kind)),
        h("span.cause", {}, message),
      ),
    );
    return h(
      "div.card.causes",
      { key: "causes" },
      rows,
      others > 0 &&
        h(
          "p.muted",
          {},
          `${records(others)} with other causes`,
          shown.length < causes.length && h("button", { onclick: more }, "More causes"),
        ),
    );
  }
}

const filter = () => Object.fromEntries(FILTER.map((name) => [name, place().get(name) || null]));

const isFiltered = () => Object.values(filter()).some(Boolean);

/**
 * The address of the latest failures that match this filter, with some changes.
 * @param {Query} changes
 */
const address = (changes) => link({ view: "failures", ...filter(), ...changes });

/** @returns {Query} */
function query() {
  const { since, until, ...rest } = filter();
  return { ...rest, since: since && inUtc(since), until: until && inUtc(until) };
}

/**
 * The console shows local times, so that is how it reads them. The host reads anything else.
 * @param {string} text
 */
function inUtc(text) {
  const [, day, time] = text.match(/^(\d{4}-\d\d-\d\d)?[ T]?(\d\d?:\d\d(?::\d\d)?)?$/) ?? [];
  if (!day && !time) return text;
  const date = day ? new Date(`${day}T00:00`) : new Date();
  const [hours, minutes, seconds = 0] = (time ?? "0:00").split(":").map(Number);
  date.setHours(hours, minutes, seconds, 0);
  const isValid = !Number.isNaN(date.getTime()) && hours < 24 && minutes < 60 && seconds < 60;
  return isValid ? date.toISOString() : text;
}
