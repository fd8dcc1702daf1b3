// Panning and zooming the graph. It stays fitted to its frame until the operator moves it.

/** @import { Size, Spot } from "./layout.js" */

import { byId } from "./dom.js";

const [SMALLEST, LARGEST, LARGEST_FIT] = [0.15, 2, 1.1];
/** Below this, nodes give up their details for a name that can still be read. */
const FAR = 0.72;
const ZOOM_STEP = 1.25;

export class Viewport {
  #frame = byId("canvas");
  #content = byId("graph");
  #size = { width: 1, height: 1 };
  #view = { x: 0, y: 0, scale: 1 };
  #isFitted = true;

  constructor() {
    const frame = this.#frame;
    new ResizeObserver(() => this.#isFitted && this.#fit()).observe(frame);
    byId("zoom-fit").onclick = () => this.#fit();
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
      if (frame.hasPointerCapture(pointerId)) this.#move(x + movementX, y + movementY, scale);
    };
  }

  get room() {
    return { width: this.#frame.clientWidth, height: this.#frame.clientHeight };
  }

  /** @param {Size} size */
  resize(size) {
    this.#size = size;
    if (this.#isFitted) this.#fit();
  }

  /**
   * Brings a spot of the graph to the middle, if it is out of sight.
   * @param {Spot} spot
   */
  reveal(spot) {
    const [{ x, y, scale }, { width, height }] = [this.#view, this.room];
    const [left, top] = [x + spot.x * scale, y + spot.y * scale];
    if (left < 0 || top < 0 || left > width || top > height) {
      this.#move(x + width / 2 - left, y + height / 2 - top, scale);
    }
  }

  #fit() {
    const [{ width, height }, size] = [this.room, this.#size];
    const scale = Math.max(
      SMALLEST,
      Math.min(LARGEST_FIT, width / size.width, height / size.height),
    );
    this.#move((width - size.width * scale) / 2, (height - size.height * scale) / 2, scale);
    this.#isFitted = true;
  }

  /** @param {number} factor */
  #zoom(factor, around = { x: this.room.width / 2, y: this.room.height / 2 }) {
    const { x, y, scale } = this.#view;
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
    this.#isFitted = false;
    this.#content.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    this.#content.classList.toggle("far", scale < FAR);
  };
}
