// A live sample of what a node sends: a slow tap, open only while it can be seen.

/** @import { FlowNode, Tapped } from "../types" */

import { follow, nodePath } from "./api.js";
import { h, section } from "./dom.js";
import { clock } from "./format.js";
import { recordRow } from "./record.js";
import { keepOpenRows } from "./rows.js";
import { redraw } from "./shell.js";

/** Records a second. */
const RATE = 2;
const KEPT = 6;

export class Sample {
  /** The latest first. @type {{ key: string, record: Tapped }[]} */
  #taken = [];
  #lastId = 0;
  /** @type {string | undefined} */
  #node;
  /** Empty for all. */
  #relationship = "";
  /** @type {AbortController | undefined} */
  #tap;

  /**
   * Follows this node, or none. A tap that has broken off is opened again.
   * @param {string} [node]
   */
  watch(node, relationship = node === this.#node ? this.#relationship : "") {
    if (node !== this.#node || relationship !== this.#relationship) {
      this.#tap?.abort();
      [this.#node, this.#relationship, this.#taken, this.#tap] = [
        node,
        relationship,
        [],
        undefined,
      ];
    }
    if (!node || this.#tap) return;
    const tap = (this.#tap = new AbortController());
    const ended = () => {
      if (this.#tap === tap) this.#tap = undefined;
    };
    const query = { rate: RATE, relationship: relationship || undefined };
    follow(`${nodePath(node)}/tap`, query, tap.signal, this.#take).then(ended, ended);
  }

  /** @param {FlowNode} node */
  draw(node) {
    const choose = (/** @type {Event} */ { target }) => {
      this.watch(node.name, /** @type {HTMLSelectElement} */ (target).value);
      redraw();
    };
    const options = Object.keys(node.sent).map((name) => h("option", {}, name));
    const rows = this.#taken.map(({ key, record }) =>
      recordRow(
        key,
        record,
        relationshipTag(record.relationship),
        record.origin,
        h("time", {}, clock(record.time)),
      ),
    );
    return section(
      "Live sample",
      h(
        "select",
        { "aria-label": "Relationship", onchange: choose },
        h("option", { value: "" }, "all relationships"),
        options,
      ),
      h(
        "div",
        { id: "sample" },
        rows.length > 0 ? rows : h("p.muted", {}, "Waiting for the next record…"),
      ),
    );
  }

  /** @param {Tapped} record */
  #take = (record) => {
    const next = [{ key: `sample ${++this.#lastId}`, record }, ...this.#taken];
    this.#taken = keepOpenRows(this.#taken, next).slice(0, KEPT);
  };
}

/** @param {string} name */
export function relationshipTag(name) {
  return h("span.tag", { "data-tone": name === "failure" ? "bad" : "accent" }, name);
}
