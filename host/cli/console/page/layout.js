// Where the nodes and the edges go.

/** @import { Edge } from "../types" */
/** @typedef {{ x: number, y: number }} Spot */
/** @typedef {{ width: number, height: number }} Size */
/** @typedef {Size & { nodes: Map<string, Spot>, edges: (Edge & { path: string, label: Spot })[] }} Layout */

import { Graph, layout } from "./vendor/dagre.esm.js";

export const NODE = { width: 184, height: 78 };
/** A flow reads best from left to right, so it turns downwards only if that is this much larger. */
const DOWNWARD_GAIN = 1.1;

/**
 * @param {string[]} names
 * @param {Edge[]} edges
 * @param {Size} room
 */
export function arrange(names, edges, room) {
  const [across, down] = [true, false].map((isAcross) => place(names, edges, isAcross));
  const fit = (/** @type {Size} */ size) =>
    Math.min(1, room.width / size.width, room.height / size.height);
  return fit(down) > fit(across) * DOWNWARD_GAIN ? down : across;
}

/**
 * @param {string[]} names
 * @param {Edge[]} edges
 * @param {boolean} isAcross
 * @returns {Layout}
 */
function place(names, edges, isAcross) {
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
  for (const name of names) graph.setNode(id(name), { ...NODE });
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
    const { points, x, y } = graph.edge(id(edge.from), id(edge.to), `e${index}`);
    const [from, to] = [edge.from, edge.to].map((name) => graph.node(id(name)));
    const label = { x, y };
    const path = from === to ? loop(from, label, isAcross) : route(from, points, to, isAcross);
    return { ...edge, label, path };
  });
  return { width, height, nodes, edges: routed };
}

/**
 * A curve through the library's points, which leaves and enters its nodes square to their sides.
 * @param {Spot} from
 * @param {Spot[]} points
 * @param {Spot} to
 * @param {boolean} isAcross
 */
function route(from, points, to, isAcross) {
  const [along, aside] = /** @type {("x" | "y")[]} */ (isAcross ? ["x", "y"] : ["y", "x"]);
  const [depth, breadth] = isAcross ? [NODE.width, NODE.height] : [NODE.height, NODE.width];
  const between = points.slice(1, -1);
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
    const middle = (stops[index][along] + end[along]) / 2;
    const handles = [{ ...stops[index], [along]: middle }, { ...end, [along]: middle }, end];
    return `C${handles.map(({ x, y }) => `${x},${y}`).join(" ")}`;
  });
  return `M${stops[0].x},${stops[0].y}${curves.join("")}`;
}

/**
 * From a node's side, out to its label and back. The library places only the label well.
 * @param {Spot} node
 * @param {Spot} label
 * @param {boolean} isAcross
 */
function loop({ x, y }, label, isAcross) {
  const [bottom, right] = [y + NODE.height / 2, x + NODE.width / 2];
  return isAcross
    ? `M${x + 56},${bottom}Q${x + 56},${label.y} ${x},${label.y}T${x - 56},${bottom}`
    : `M${right},${y + 28}Q${label.x},${y + 28} ${label.x},${y}T${right},${y - 28}`;
}
