// Where the nodes and the edges go.

/** @import { Edge } from "../types" */
/** @typedef {{ x: number, y: number, isTurn?: boolean }} Spot */
/** @typedef {{ width: number, height: number }} Size */
/** @typedef {Size & { card: Size, nodes: Map<string, Spot>, edges: (Edge & { path: string, label: Spot })[] }} Layout */
/** @typedef {ReturnType<typeof place>} Ribbon */

import { Fold } from "./fold.js";
import { Graph, layout } from "./vendor/dagre.esm.js";

/** The least scale at which a node's name can be read. */
export const READABLE = 0.55;
/** A flow reads best from left to right, so it turns downwards only if that is this much larger. */
const DOWNWARD_GAIN = 1.1;
/** It reads better straight than folded, so each fold must make it this much larger. */
const FOLD_GAIN = 1.05;
/** A flow with no more rows of nodes than this is never folded. */
const SHORTEST_BAND = 5;

/**
 * @param {string[]} names
 * @param {Edge[]} edges
 * @param {Size} card The size of every node.
 * @param {Size} room
 */
export function arrange(names, edges, card, room) {
  const fit = (/** @type {Size} */ size) =>
    Math.min(1, room.width / size.width, room.height / size.height);
  const ribbons = [true, false].map((isAcross) => place(names, edges, card, isAcross));
  const mayFold = ribbons.every(({ size }) => fit(size) < READABLE);
  const choices = ribbons.flatMap((ribbon) => {
    const { size, ranks, isAcross } = ribbon;
    const mostBands = mayFold ? Math.ceil(ranks.length / SHORTEST_BAND) : 1;
    return Array.from({ length: mostBands }, (_, folds) => {
      const fold = new Fold(size, ranks, Math.ceil(ranks.length / (folds + 1)), isAcross);
      const score = fit(fold.size) / (isAcross ? 1 : DOWNWARD_GAIN) / FOLD_GAIN ** folds;
      return { ribbon, fold, score };
    });
  });
  const { ribbon, fold } = choices.reduce((best, next) => (next.score > best.score ? next : best));
  return draw(ribbon, fold, card);
}

/**
 * Lays the flow out in one direction.
 * @param {string[]} names
 * @param {Edge[]} edges
 * @param {Size} card
 * @param {boolean} isAcross
 */
function place(names, edges, card, isAcross) {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({
    rankdir: isAcross ? "LR" : "TB",
    nodesep: 26,
    edgesep: 14,
    ranksep: 30,
    marginx: 24,
    marginy: 24,
  });
  // Nodes go by number, since the library keeps them in objects, where `constructor` is no name.
  const id = (/** @type {string} */ name) => `n${names.indexOf(name)}`;
  for (const name of names) graph.setNode(id(name), { ...card });
  edges.forEach(({ from, to, relationship }, index) => {
    const named = relationship === "success" ? 0 : 7 * relationship.length;
    const label = { width: Math.max(52, named), height: named ? 32 : 18, labelpos: "c" };
    graph.setEdge(id(from), id(to), label, `e${index}`);
  });
  layout(graph);

  const { width = 0, height = 0 } = graph.graph();
  /** @type {Map<string, Spot>} */
  const nodes = new Map(names.map((name) => [name, graph.node(id(name))]));
  const routed = edges.map((edge, index) => {
    /** @type {Spot & { points: Spot[] }} */
    const { points, x, y } = graph.edge(id(edge.from), id(edge.to), `e${index}`);
    return { edge, points, label: { x, y } };
  });
  const ranks = [...new Set([...nodes.values()].map(({ x, y }) => (isAcross ? x : y)))];
  return { size: { width, height }, nodes, routed, ranks: ranks.sort((a, b) => a - b), isAcross };
}

/**
 * @param {Ribbon} ribbon
 * @param {Fold} fold
 * @param {Size} card
 * @returns {Layout}
 */
function draw({ nodes: straight, routed, isAcross }, fold, card) {
  const nodes = new Map([...straight].map(([name, spot]) => [name, fold.place(spot)]));
  const edges = routed.map(({ edge, points, label: straightLabel }) => {
    const label = fold.place(straightLabel);
    const [from, to] = [edge.from, edge.to].map((name) => nodes.get(name) ?? label);
    const between = points.slice(1, -1).map((point) => fold.place(point));
    const path =
      from === to ? loop(from, label, card, isAcross) : route(from, between, to, card, isAcross);
    return { ...edge, label, path };
  });
  return { ...fold.size, card, nodes, edges };
}

/**
 * A curve through the library's points, which leaves and enters its nodes square to their sides.
 * @param {Spot} from
 * @param {Spot[]} between
 * @param {Spot} to
 * @param {Size} card
 * @param {boolean} isAcross
 */
function route(from, between, to, card, isAcross) {
  const [along, aside] = /** @type {("x" | "y")[]} */ (isAcross ? ["x", "y"] : ["y", "x"]);
  const [depth, breadth] = isAcross ? [card.width, card.height] : [card.height, card.width];
  /** @type {(node: Spot, toward: Spot) => Spot} */
  const port = (node, toward) => {
    const lean = Math.max(
      -0.3 * breadth,
      Math.min(0.3 * breadth, (toward[aside] - node[aside]) / 4),
    );
    const side = (Math.sign(toward[along] - node[along]) * depth) / 2;
    return { ...node, [along]: node[along] + side, [aside]: node[aside] + lean };
  };
  const stops = [port(from, between[0] ?? to), ...between, port(to, between.at(-1) ?? from)];
  const curves = stops.slice(1).map((end, index) => {
    const start = stops[index];
    if (start.isTurn || end.isTurn) {
      const corner = end.isTurn
        ? { ...start, [along]: end[along] }
        : { ...end, [along]: start[along] };
      return `Q${corner.x},${corner.y} ${end.x},${end.y}`;
    }
    const middle = (start[along] + end[along]) / 2;
    const handles = [{ ...start, [along]: middle }, { ...end, [along]: middle }, end];
    return `C${handles.map(({ x, y }) => `${x},${y}`).join(" ")}`;
  });
  return `M${stops[0].x},${stops[0].y}${curves.join("")}`;
}

/**
 * From a node's side, out to its label and back. The library places only the label well.
 * @param {Spot} node
 * @param {Spot} label
 * @param {Size} card
 * @param {boolean} isAcross
 */
function loop({ x, y }, label, card, isAcross) {
  const side = isAcross
    ? y + (Math.sign(label.y - y) * card.height) / 2
    : x + (Math.sign(label.x - x) * card.width) / 2;
  return isAcross
    ? `M${x + 56},${side}Q${x + 56},${label.y} ${x},${label.y}T${x - 56},${side}`
    : `M${side},${y + 28}Q${label.x},${y + 28} ${label.x},${y}T${side},${y - 28}`;
}
