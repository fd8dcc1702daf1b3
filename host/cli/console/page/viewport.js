// Panning and zooming the graph. It stays fitted to its frame until the operator moves it.

/** @import { Size, Spot } from "./layout.js" */

import { byId } from "./dom.js";
import { READABLE } from "./layout.js";

const [SMALLEST, LARGEST, LARGEST_FIT] = [0.15, 2, 1.1];
/** Below this, nodes give up their details for a name that can still be read. */
const FAR = 0.72;
const ZOOM_STEP = 1.25;

export class Viewport {
  #frame = byId("canvas");
  #content = byId("graph");
  #size = { width: 1, height: 1 };
  #view = { x: 0, y: 0, scale: 1 };
  #start = { x: 0, y: 0 };
  /** @type {(Spot & Size) | undefined} */
  #chosen;
  /** The operator has panned or zoomed since the last fit. */
  #isMoved = false;
  /** The graph opens large enough to be read, and "Fit" shows all of it whatever its size. */
  #smallestFit = READABLE;

  constructor() {
    const frame = this.#frame;
    new ResizeObserver(() => this.#adjust()).observe(frame);
    byId("zoom-fit").onclick = () => {
      [this.#isMoved, this.#smallestFit] = [false, SMALLEST];
      this.#fit(SMALLEST);
    };
    byId("zoom-in").onclick = () => this.#zoom(ZOOM_STEP);
    byId("zoom-out").onclick = () => this.#zoom(1 / ZOOM_STEP);
    frame.onwheel = (event) => {
      event.preventDefault();
      const { left, top } = frame.getBoundingClientRect();
      this.#zoom(Math.exp(-event.deltaY / 500), {
        x: event.clientX - left,
        y: event.clientY - top,
      });
    };
    frame.onpointerdown = ({ target, pointerId }) => {
      if (target instanceof Element && !target.closest("a, button"))
        frame.setPointerCapture(pointerId);
    };
    frame.onpointermove = ({ pointerId, movementX, movementY }) => {
      const { x, y, scale } = this.#view;
      if (!frame.hasPointerCapture(pointerId)) return;
      this.#isMoved = true;
      this.#move(x + movementX, y + movementY, scale);
    };
  }

  get room() {
    return { width: this.#frame.clientWidth, height: this.#frame.clientHeight };
  }

  /**
   * @param {Size} size
   * @param {Spot} start What is shown first of a graph that is too large to be read as a whole.
   */
  resize(size, start = { x: 0, y: 0 }) {
    [this.#size, this.#start] = [size, start];
    this.#adjust();
  }

  /**
   * Brings a box of the graph into sight at a scale that can be read, now and whenever the frame
   * changes its size. The box's spot is its middle.
   * @param {Spot & Size} [box]
   */
  keepInView(box) {
    this.#chosen = box;
    if (box) this.#reveal(box);
  }

  #adjust() {
    if (this.room.width === 0) return;
    if (!this.#isMoved) this.#fit(this.#smallestFit);
    if (this.#chosen) this.#reveal(this.#chosen);
  }

  /** @param {Spot & Size} box */
  #reveal(box) {
    const [{ x, y, scale }, { width, height }] = [this.#view, this.room];
    const isInSight =
      Math.abs(x + box.x * scale - width / 2) <= (width - box.width * scale) / 2 &&
      Math.abs(y + box.y * scale - height / 2) <= (height - box.height * scale) / 2;
    if (isInSight && scale >= READABLE) return;
    const larger = Math.max(scale, FAR);
    this.#move(width / 2 - box.x * larger, height / 2 - box.y * larger, larger);
  }

  /** @param {number} smallest */
  #fit(smallest) {
    const [{ width, height }, size] = [this.room, this.#size];
    const scale = Math.max(
      smallest,
      Math.min(LARGEST_FIT, width / size.width, height / size.height),
    );
    /** @type {(room: number, length: number, start: number) => number} */
    const offset = (room, length, start) => {
      const spare = room - length * scale;
      return spare >= 0 ? spare / 2 : Math.max(spare, Math.min(0, room / 2 - start * scale));
    };
    const { x, y } = this.#start;
    this.#move(offset(width, size.width, x), offset(height, size.height, y), scale);
  }

  /** @param {number} factor */
  #zoom(factor, around = { x: this.room.width / 2, y: this.room.height / 2 }) {
    const { x, y, scale } = this.#view;
    this.#isMoved = true;
    const change = Math.max(SMALLEST, Math.min(LARGEST, scale * factor)) / scale;
    this.#move(
      around.x - (around.x - x) * change,
      around.y - (around.y - y) * change,
      scale * change,
    );
  }

  /** @type {(x: number, y: number, scale: number) => void} */
  #move = (x, y, scale) => {
    this.#view = { x, y, scale };
    this.#content.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    this.#content.classList.toggle("far", scale < FAR);
  };
}
