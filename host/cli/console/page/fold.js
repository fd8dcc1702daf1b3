// Folding a long, thin layout to and fro like a ribbon, so that it fills its frame.

/** @import { Size, Spot } from "./layout.js" */

/** How far beyond the end of a band its edges turn: at least, and for each pixel of their radius. */
const [TURN, TURN_PER_RADIUS] = [8, 0.1];

export class Fold {
  /** Where each band but the first begins, along the ribbon. @type {number[]} */
  #cuts = [];
  #breadth;
  #isAcross;
  /** The first band's start, and the length of a whole band. */
  #start;
  #length;
  #ribbon;

  /**
   * @param {Size} ribbon The layout's size before it is folded.
   * @param {number[]} ranks Where its rows of nodes lie along it, in order.
   * @param {number} ranksPerBand
   * @param {boolean} isAcross
   */
  constructor(ribbon, ranks, ranksPerBand, isAcross) {
    for (let rank = ranksPerBand; rank < ranks.length; rank += ranksPerBand) {
      this.#cuts.push((ranks[rank - 1] + ranks[rank]) / 2);
    }
    this.#ribbon = ribbon;
    this.#isAcross = isAcross;
    this.#breadth = isAcross ? ribbon.height : ribbon.width;
    // Bands differ in length, since labels do. So they reach as far as their ends wander.
    const ends = [...this.#cuts, isAcross ? ribbon.width : ribbon.height];
    const reached = [0, ...ends.map((end) => this.#fold(end, 0).along)];
    const margin = this.#cuts.length > 0 ? 3 * TURN + TURN_PER_RADIUS * this.#breadth : 0;
    this.#start = Math.min(...reached) - (this.#cuts.length > 1 ? margin : 0);
    this.#length = Math.max(...reached) + margin - this.#start;
  }

  /** @returns {Size} */
  get size() {
    if (this.#cuts.length === 0) return this.#ribbon;
    const { x, y } = this.#spot(this.#length, this.#breadth * (this.#cuts.length + 1));
    return { width: x, height: y };
  }

  /**
   * Where a spot of the ribbon comes to lie. One on a cut becomes the tip of a turn.
   * @param {Spot} spot
   * @returns {Spot}
   */
  place({ x, y }) {
    const { along, aside, isTurn } = this.#isAcross ? this.#fold(x, y) : this.#fold(y, x);
    return { ...this.#spot(along - this.#start, aside), isTurn };
  }

  /**
   * @param {number} along
   * @param {number} aside
   */
  #fold(along, aside) {
    let [band, from, folded] = [0, 0, 0];
    for (; along > this.#cuts[band] + 1; band++) {
      folded += (-1) ** band * (this.#cuts[band] - from);
      from = this.#cuts[band];
    }
    const direction = (-1) ** band;
    folded += direction * (along - from);
    // Every other band is mirrored, so that the edges which turn together do not cross.
    const toNextBand = direction > 0 ? this.#breadth - aside : aside;
    const isTurn = along >= this.#cuts[band] - 1;
    return {
      along: isTurn ? folded + direction * (TURN + TURN_PER_RADIUS * toNextBand) : folded,
      aside: (band + 1) * this.#breadth - (isTurn ? 0 : toNextBand),
      isTurn,
    };
  }

  /** @type {(along: number, aside: number) => Spot} */
  #spot = (along, aside) => (this.#isAcross ? { x: along, y: aside } : { x: aside, y: along });
}
