// The flow as a graph.

/** @import { Edge, FlowNode } from "../types" */
/** @import { Layout, Spot } from "./layout.js" */
/** @import { Live } from "./live.js" */

import { byId, h, patch } from "./dom.js";
import { rate, short } from "./format.js";
import { NODE, arrange } from "./layout.js";
import { queued } from "./live.js";
import { link } from "./shell.js";
import { Viewport } from "./viewport.js";

/** With more `failure` edges into one node than this, they would bury the rest. */
const CROWD = 3;

export class Graph {
  #viewport = new Viewport();
  /** What `#layout` was made from. */
  #shape = "";
  /** @type {Layout | undefined} */
  #layout;
  /** @type {string | undefined} */
  #selected;

  /**
   * @param {Live} flow
   * @param {string} [selected]
   */
  draw(flow, selected) {
    const names = flow.nodes.map((node) => node.name);
    const edges = worthDrawing(flow).filter(
      (edge) => names.includes(edge.from) && names.includes(edge.to),
    );
    const shape = JSON.stringify([names, edges]);
    if (!this.#layout || shape !== this.#shape) {
      [this.#shape, this.#layout] = [shape, arrange(names, edges, this.#viewport.room)];
      this.#viewport.resize(this.#layout);
    }
    const layout = this.#layout;
    const spot = (/** @type {string} */ name) => layout.nodes.get(name) ?? { x: 0, y: 0 };
    if (selected && selected !== this.#selected) this.#viewport.reveal(spot(selected));
    this.#selected = selected;

    const lines = layout.edges.map((edge) => line(flow, edge));
    patch(
      byId("graph"),
      h("svg", { width: layout.width, height: layout.height }, arrowheads(), lines),
      flow.nodes.map((node) => card(flow, node, spot(node.name), node.name === selected)),
    );
  }
}

/**
 * Into a node that gathers everyone's failures, only the edges that have been used. Each node
 * shows its own count of failures in any case.
 * @param {Live} flow
 */
function worthDrawing(flow) {
  const isUnusedInCrowd = (/** @type {Edge} */ { from, relationship, to }) =>
    relationship === "failure" &&
    gathersFailures(flow, to) &&
    flow.node(from)?.sent.failure.records === 0;
  return flow.status.edges.filter((edge) => !isUnusedInCrowd(edge));
}

/**
 * @param {Live} flow
 * @param {string} name
 */
function gathersFailures({ status }, name) {
  return (
    status.edges.filter((edge) => edge.to === name && edge.relationship === "failure").length >
    CROWD
  );
}

function arrowheads() {
  const shape = {
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 9,
    markerHeight: 9,
    markerUnits: "userSpaceOnUse",
  };
  const marker = (/** @type {string} */ id) =>
    h("marker", { id, orient: "auto", ...shape }, h("path", { d: "M0,0.5L8,4L0,7.5z" }));
  return h("defs", {}, ["arrow-still", "arrow-moving", "arrow-failing"].map(marker));
}

/**
 * @param {Live} flow
 * @param {Layout["edges"][number]} edge
 */
function line(flow, { from, to, relationship, path, label }) {
  const speed = flow.rate(from, relationship);
  const isNamed = relationship !== "success";
  const motion = speed === 0 ? "still" : relationship === "failure" ? "failing" : "moving";
  return h(
    `g.edge.${motion}`,
    { key: `${from}.${relationship}>${to}`, "data-failure": relationship === "failure" },
    h("path.bed", { d: path, "marker-end": `url(#arrow-${motion})` }),
    h("path.current", { d: path }),
    isNamed && h("text.relationship", { x: label.x, y: label.y - 8 }, relationship),
    h("text.rate", { x: label.x, y: label.y + (isNamed ? 8 : 0) }, rate(speed)),
  );
}

/**
 * @param {Live} flow
 * @param {FlowNode} node
 * @param {Spot} spot
 * @param {boolean} isSelected
 */
function card(flow, node, { x, y }, isSelected) {
  const { text, tone } = flow.condition(node);
  const failed = node.sent.failure.records;
  const { width, height } = NODE;
  return h(
    "a.node",
    {
      key: node.name,
      href: link(isSelected ? {} : { node: node.name }),
      title: `${node.name}: ${text}`,
      draggable: "false",
      "aria-current": isSelected,
      "data-tone": tone,
      "data-role": node.role,
      style: `left: ${x - width / 2}px; top: ${y - height / 2}px; width: ${width}px; height: ${height}px`,
    },
    h(
      "span.title",
      {},
      h("strong", { style: `--letters: ${node.name.length}` }, node.name),
      h("span.kind", {}, node.kind),
    ),
    h("span.condition", {}, h("i.dot"), h("span", {}, text)),
    node.role === "source"
      ? h("span.load", {}, `${short(node.received.records)} read`)
      : h("span.load", {}, fill(node), h("span", {}, `${short(queued(node))} queued`)),
    failed > 0
      ? h("span.tag", { "data-tone": "bad" }, `${short(failed)} failed`)
      : gathersFailures(flow, node.name) &&
          h("span.tag", { "data-tone": "quiet" }, "gets failures"),
  );
}

/** @param {FlowNode} node */
function fill({ queue }) {
  const percent = Math.round(queue.fill * 100);
  return h(
    "span.fill",
    { role: "meter", "aria-label": "Queue", "aria-valuenow": percent, "data-full": percent >= 90 },
    h("i", { style: `width: ${percent}%` }),
  );
}
