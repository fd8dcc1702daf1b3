// Rows of failures, each of which can be opened, replayed and dropped.
//
// The list follows the store, but never takes a row from under the operator: one that is open or
// pointed at keeps its place on the screen, and one that was replayed stays until the pointer leaves.

/** @import { Failure } from "../types" */

import { Refusal, get, post } from "./api.js";
import { byId, h } from "./dom.js";
import { clock, count, records, unmargined } from "./format.js";
import { preview, recordBody, traceLink } from "./record.js";
import { act, redraw } from "./shell.js";

/** A row says what became of its record for at least this long. */
const LINGER_MS = 2000;

const UNREADABLE =
  "Its source could not read this, so it cannot be replayed. Correct it in a file for the source to read, and drop it here.";

/** @typedef {"replay" | "drop"} Verb */

export class FailureList {
  /** The latest first. @type {Failure[]} */
  #rows = [];
  /** The ids that the host listed last. @type {Set<number>} */
  #listed = new Set();
  /** @type {Set<number>} */
  #open = new Set();
  /** What stands in place of a row's buttons. @type {Map<number, { text: string, until: number }>} */
  #fates = new Map();
  #isChanging = false;
  #changed;

  /** @param {() => void} changed Is called when the store has been changed from here. */
  constructor(changed) {
    this.#changed = changed;
    addEventListener("hashchange", () => {
      [this.#rows, this.#open, this.#fates] = [[], new Set(), new Map()];
    });
  }

  /** @param {Failure[]} failures */
  show(failures) {
    this.#listed = new Set(failures.map(({ id }) => id));
    const kept = this.#rows.filter(({ id }) => !this.#listed.has(id) && this.#isHeld(id));
    this.#rows = [...failures, ...kept].sort((a, b) => b.id - a.id);
    for (const { id } of kept.filter(({ id }) => !this.#fates.has(id))) {
      get(`failures/${id}`).catch((error) => {
        const isGone = error instanceof Refusal && error.status === 404;
        if (isGone && !this.#fates.has(id)) this.#setFate(id, "Gone");
      });
    }
  }

  draw() {
    this.#rows = this.#rows.filter(({ id }) => this.#listed.has(id) || this.#isHeld(id));
    holdStill();
    return this.#rows.map(this.#row);
  }

  /**
   * A button that replays or drops many failures, once the operator has confirmed their number.
   * @param {Verb} verb
   * @param {number} number
   * @param {object} selection
   */
  bulkButton(verb, number, selection) {
    const name = verb === "replay" ? "Replay" : "Drop";
    const onclick = () => {
      const question =
        verb === "replay"
          ? `Replay ${records(number)}? They come after records that were read later.`
          : `Drop ${records(number)} for good? The failure store may hold the only copy.`;
      if (confirm(question)) this.#changeMany(verb, selection);
    };
    return h(
      verb === "replay" ? "button.primary" : "button.danger",
      { onclick, disabled: number === 0 || this.#isChanging },
      `${name} ${count(number)}`,
    );
  }

  /** @param {number} id */
  #isHeld(id) {
    const fate = this.#fates.get(id);
    const pointedAt = fate ? ".failures:hover" : `[data-key="failure ${id}"] button:hover`;
    const lingers = fate !== undefined && fate.until > performance.now();
    return this.#open.has(id) || lingers || document.querySelector(pointedAt) !== null;
  }

  /** @param {Failure} failure */
  #row = (failure) => {
    const { id, time, node, kind, gist, unreadable, record } = failure;
    const fate = this.#fates.get(id);
    const ontoggle = (/** @type {ToggleEvent} */ { newState }) => {
      this.#open[newState === "open" ? "add" : "delete"](id);
      redraw();
    };
    const replay = (/** @type {MouseEvent} */ { detail: clicks }) => {
      if (clicks <= 1) this.#changeOne("replay", id);
    };
    return h(
      fate ? "details.failure.gone" : "details.failure",
      { key: `failure ${id}`, ontoggle },
      h(
        "summary",
        {},
        h("time.muted", { title: `Failure ${id}` }, clock(time)),
        h("span.where", {}, h("strong", {}, node), h("span.tag", { "data-tone": "bad" }, kind)),
        h("span.origin", {}, traceLink(record)),
        h("span.cause", {}, gist),
        preview(record),
        h(
          "button",
          {
            onclick: replay,
            disabled: Boolean(fate) || unreadable,
            title: unreadable && UNREADABLE,
          },
          fate?.text ?? "Replay",
        ),
      ),
      this.#open.has(id) && this.#body(failure),
    );
  };

  /** @param {Failure} failure */
  #body({ id, message, unreadable, record }) {
    const drop = () => {
      if (confirm(`Drop failure ${id} for good?`)) this.#changeOne("drop", id);
    };
    return h(
      "div.halves",
      {},
      h(
        "div.error",
        {},
        h("h3", {}, `Error of failure ${id}`),
        h("pre", {}, unmargined(message ?? "")),
        unreadable && h("p.muted", {}, UNREADABLE),
        h("button.danger", { onclick: drop, disabled: this.#fates.has(id) }, "Drop"),
      ),
      h("div", {}, h("h3", {}, "Record"), recordBody(record)),
    );
  }

  /**
   * @param {Verb} verb
   * @param {number} id
   */
  #changeOne(verb, id) {
    if (this.#fates.has(id)) return;
    this.#setFate(id, "…");
    act(async () => {
      const { number, text } = await this.#change(verb, { ids: [id] }).catch((error) => {
        this.#fates.delete(id);
        throw error;
      });
      this.#setFate(id, number === 0 ? "Gone" : verb === "replay" ? "Replayed" : "Dropped");
      return text;
    });
  }

  /**
   * @param {Verb} verb
   * @param {object} selection
   */
  async #changeMany(verb, selection) {
    this.#isChanging = true;
    redraw();
    await act(async () => (await this.#change(verb, selection)).text);
    this.#isChanging = false;
  }

  /**
   * @param {Verb} verb
   * @param {object} selection
   */
  async #change(verb, selection) {
    /** @type {{ replayed?: number, unreadable?: number, dropped?: number }} */
    const result = await post(`failures/${verb}`, selection).finally(this.#changed);
    const number = result.replayed ?? result.dropped ?? 0;
    const left = result.unreadable
      ? ` Left ${count(result.unreadable)} that a source could not read.`
      : "";
    return {
      number,
      text: `${verb === "replay" ? "Replayed" : "Dropped"} ${records(number)}.${left}`,
    };
  }

  /**
   * @param {number} id
   * @param {string} text
   */
  #setFate(id, text) {
    this.#fates.set(id, { text, until: performance.now() + LINGER_MS });
    redraw();
  }
}

/** Scrolls after this drawing, so that the row in use is where it was before. */
function holdStill() {
  const isInSight = (/** @type {Element} */ row) => {
    const { top, bottom } = row.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const row =
    document.querySelector(".failure:has(button:hover)") ??
    [...document.querySelectorAll(".failure[open]")].find(isInSight);
  if (!row) return;
  const before = row.getBoundingClientRect().top;
  queueMicrotask(() => {
    const moved = row.isConnected ? row.getBoundingClientRect().top - before : 0;
    if (Math.abs(moved) >= 1) byId("page").scrollBy(0, moved);
  });
}
