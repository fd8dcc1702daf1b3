// A question that may cost the host a search through its data directory, and its latest answer.

import { explain } from "./api.js";
import { redraw } from "./shell.js";

const SHORTEST_REST_MS = 500;
/** A question rests so many times as long as its answer took, to leave the host to its flow. */
const REST_FACTOR = 5;

/** @template T */
export class Question {
  /** @type {T | undefined} */
  answer;
  /** Why there is no answer. @type {string | undefined} */
  refusal;
  /** Stands for the request that is under way. @type {object | undefined} */
  #request;
  #restsUntil = 0;
  /** How things stood when it was last asked. @type {unknown} */
  #version;
  /** @type {() => Promise<T>} */
  #ask;
  /** @type {(answer: T) => void} */
  #answered;

  /**
   * An answer is about what the address says, so it is forgotten when that changes.
   * @param {() => Promise<T>} ask
   * @param {(answer: T) => void} answered
   */
  constructor(ask, answered = () => {}) {
    [this.#ask, this.#answered] = [ask, answered];
    addEventListener("hashchange", () => {
      [this.answer, this.refusal] = [undefined, undefined];
      this.outdate();
    });
  }

  /** Has the next refresh ask at once, and ignores an answer that is still on its way. */
  outdate() {
    [this.#request, this.#restsUntil, this.#version] = [undefined, 0, undefined];
  }

  /**
   * Asks again if it has rested. The page does not wait for the answer.
   * @param {unknown} version The answer is taken to hold for as long as this stays the same.
   */
  async refresh(version = {}) {
    if (this.#request || version === this.#version || performance.now() < this.#restsUntil) return;
    const [request, began] = [(this.#request = {}), performance.now()];
    const outcome = await this.#ask().then(
      (answer) => ({ answer, refusal: undefined }),
      (error) => ({ answer: undefined, refusal: explain(error) }),
    );
    if (request !== this.#request) return;
    const now = performance.now();
    this.#restsUntil = now + Math.max(SHORTEST_REST_MS, REST_FACTOR * (now - began));
    [this.#request, this.#version] = [undefined, outcome.answer && version];
    [this.answer, this.refusal] = [outcome.answer, outcome.refusal];
    if (outcome.answer) this.#answered(outcome.answer);
    redraw();
  }
}
