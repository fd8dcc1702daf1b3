// The failure store, the latest first, with replay.

/** @import { Failure, Failures } from "../types" */
/** @import { Live } from "./live.js" */

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { clock, count, headline, records, unmargined } from "./format.js";
import { recordBody, traceLink } from "./record.js";
import { act, link, place } from "./shell.js";

/** As many as the API gives at once. */
const PAGE = 50;
/** Counting a large store is work for the host, so a store that keeps growing is not read each second. */
const REST_MS = 5000;

export class FailuresPage {
  /** @type {Failures} */
  #listing = { counts: [], failures: [] };
  /** What was asked for last, how the store stood then, and when that was. */
  #read = { hash: "", store: "", at: 0 };

  /** @param {Live} flow */
  async refresh({ status }) {
    const arrivals = status.nodes.find((node) => node.role === "failure-store")?.received;
    const store = JSON.stringify([status.failure_store, arrivals]);
    // The list holds still while one of its records is being read.
    const mayMove =
      Date.now() > this.#read.at + REST_MS && !document.querySelector(".failure[open]");
    const { hash } = location;
    if (hash === this.#read.hash && !(mayMove && store !== this.#read.store)) return;
    this.#listing = await get("failures", {
      node: place().get("node"),
      before: place().get("before"),
    });
    this.#read = { hash, store, at: Date.now() };
  }

  draw() {
    const { counts, failures } = this.#listing;
    const chosen = place().get("node");
    const total = (/** @type {string | null} */ node) =>
      counts
        .filter((entry) => !node || entry.node === node)
        .reduce((sum, entry) => sum + entry.records, 0);
    const filters = [null, ...new Set(counts.map((entry) => entry.node))].map((node) =>
      h(
        "a.chip",
        { href: link({ view: "failures", node }), "aria-current": node === chosen },
        node ?? "All nodes",
        h("b", {}, count(total(node))),
      ),
    );
    const replayAll = () => {
      const which = chosen ? `the failures of ${chosen}` : "failures";
      const question = `Replay all ${which}? They come after records that were read later.`;
      if (confirm(question)) this.#replay(chosen ? { node: chosen } : { all: true });
    };
    const page = (/** @type {number | undefined} */ before) =>
      link({ view: "failures", node: chosen, before });
    return h(
      "div.sheet",
      { key: "failures" },
      h("h2", {}, "Failure store"),
      h(
        "p.muted",
        {},
        "Records that failed where no node reads the failure. A replay sends them back into the node that failed them.",
      ),
      h(
        "div.toolbar",
        {},
        filters,
        h("button.primary", { onclick: replayAll, disabled: total(chosen) === 0 }, "Replay all"),
      ),
      h(
        "div.card",
        {},
        failures.length > 0 ? failures.map(this.#row) : h("p.empty", {}, "No failed records here."),
      ),
      h(
        "div.toolbar",
        {},
        place().has("before") && h("a.chip", { href: page(undefined) }, "Latest"),
        failures.length === PAGE && h("a.chip", { href: page(failures.at(-1)?.id) }, "Older"),
      ),
    );
  }

  /** @param {Failure} failure */
  #row = ({ id, time, node, kind, message, record }) =>
    h(
      "details.failure",
      { key: `failure ${id}` },
      h(
        "summary",
        {},
        h("time.muted", { title: `Failure ${id}` }, clock(time)),
        h("strong", {}, node),
        h("span", {}, h("span.tag", { "data-tone": "bad" }, kind)),
        h("span", {}, record.origin && traceLink(record.origin)),
        h("span", {}, headline(message ?? "")),
        h("button", { onclick: () => this.#replay({ ids: [id] }) }, "Replay"),
      ),
      h(
        "div.halves",
        {},
        h("div", {}, h("h3", {}, "Error"), h("pre", {}, unmargined(message ?? ""))),
        h("div", {}, h("h3", {}, "Record"), recordBody(record)),
      ),
    );

  /** @param {object} chosen */
  #replay(chosen) {
    act(async () => {
      /** @type {{ replayed: number }} */
      const { replayed } = await post("failures/replay", chosen);
      this.#read.hash = "";
      return `Replayed ${records(replayed)}.`;
    });
  }
}
