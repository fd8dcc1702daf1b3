// The flow as a graph.

/** @import { Edge, FlowNode } from "../types" */
/** @import { Layout, Size, Spot } from "./layout.js" */
/** @import { Live } from "./live.js" */

import { byId, h, patch } from "./dom.js";
import { rate, short } from "./format.js";
import { arrange } from "./layout.js";
import { failedCount, queued } from "./live.js";
import { link } from "./shell.js";
import { Viewport } from "./viewport.js";

/** With more `failure` edges into one node than this, they would bury the rest. */
const CROWD = 3;
/** Stands for the relationship of an edge from a table to its reader. */
const ROWS = "rows";

/** Of a node's card, in pixels, as flow.css draws it. A long name widens it, and then takes more lines. */
const CARD = { width: 184, widest: 260, height: 78, padding: 28, line: 20 };
/** The size of a name, and the most that it grows to when the graph is zoomed out. */
const [NAME_PX, FAR_NAME_PX] = [14, 22];
/** The graph is laid out again when its frame's width has changed by about this much. */
const WIDTH_STEP = 200;

const ruler = new OffscreenCanvas(1, 1).getContext("2d");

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
    const edges = [...worthDrawing(flow), ...tableReads(flow)].filter(
      (edge) => names.includes(edge.from) && names.includes(edge.to),
    );
    const { room } = this.#viewport;
    const shape = JSON.stringify([names, edges, Math.round(room.width / WIDTH_STEP)]);
    if (!this.#layout || shape !== this.#shape) {
      [this.#shape, this.#layout] = [shape, arrange(names, edges, cardSize(names), room)];
      this.#viewport.resize(this.#layout, this.#layout.nodes.get(names[0]));
      this.#selected = undefined;
    }
    const layout = this.#layout;
    const spot = (/** @type {string} */ name) => layout.nodes.get(name) ?? { x: 0, y: 0 };
    if (selected !== this.#selected) {
      this.#viewport.keepInView(selected ? { ...spot(selected), ...layout.card } : undefined);
    }
    this.#selected = selected;

    const lines = layout.edges.map((edge) => line(flow, edge));
    patch(
      byId("graph"),
      h("svg", { width: layout.width, height: layout.height }, arrowheads(), lines),
      flow.nodes.map((node) =>
        card(flow, node, { ...spot(node.name), ...layout.card }, node.name === selected),
      ),
    );
  }
}

/**
 * A size in which each of the names fits whole, since two may differ in any one letter.
 * @param {string[]} names
 */
function cardSize(names) {
  const longest = Math.max(...names.map(nameWidth));
  const width = Math.max(CARD.width, Math.min(CARD.widest, Math.ceil(longest) + CARD.padding));
  // A line may end up to a letter short.
  const fits = longest <= width - CARD.padding;
  const lines = fits ? 1 : Math.ceil(longest / (width - CARD.padding - NAME_PX));
  return { width, height: CARD.height + (lines - 1) * CARD.line };
}

/** @param {string} name */
function nameWidth(name) {
  if (!ruler) return name.length * NAME_PX;
  ruler.font = `600 ${NAME_PX}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(name).width;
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

/**
 * An edge from each table to each of its readers. No records go along it.
 * @param {Live} flow
 * @returns {Edge[]}
 */
function tableReads({ nodes }) {
  return nodes.flatMap(({ name, reads_tables: tables }) =>
    tables.map((table) => ({ from: table, relationship: ROWS, to: name })),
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
  const isRead = relationship === ROWS && flow.node(from)?.role === "table";
  const motion = speed === 0 ? "still" : relationship === "failure" ? "failing" : "moving";
  return h(
    `g.edge.${motion}`,
    { key: `${from}.${relationship}>${to}`, "data-failure": relationship === "failure" },
    h("path.bed", { d: path, "marker-end": `url(#arrow-${motion})` }),
    h("path.current", { d: path }),
    isNamed && h("text.relationship", { x: label.x, y: label.y - 8 }, relationship),
    !isRead && h("text.rate", { x: label.x, y: label.y + (isNamed ? 8 : 0) }, rate(speed)),
  );
}

/**
 * @param {Live} flow
 * @param {FlowNode} node
 * @param {Spot & Size} box
 * @param {boolean} isSelected
 */
function card(flow, node, { x, y, width, height }, isSelected) {
  const { text, tone } = flow.summary(node);
  const failed = failedCount(node);
  const filling = (NAME_PX * (width - CARD.padding - 4)) / nameWidth(node.name);
  const farSize = Math.max(NAME_PX, Math.min(FAR_NAME_PX, Math.floor(filling)));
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
      h("strong", { style: `--far-size: ${farSize}px` }, node.name),
      h("span.kind", {}, node.kind),
    ),
    h("span.condition", {}, h("i.dot"), h("span", {}, text)),
    h("span.load", {}, load(node)),
    h(
      "span.tags",
      {},
      node.outdated &&
        h("span.tag", { "data-tone": "warn" }, node.rolled_back ? "rolled back" : "outdated"),
      node.probation_until && h("span.tag", { "data-tone": "quiet" }, "on probation"),
      node.in_diff && h("span.tag", { "data-tone": "quiet" }, "diff"),
      node.held_by && h("span.tag", { "data-tone": "warn" }, "held up"),
      node.dropped > 0 && h("span.tag", { "data-tone": "quiet" }, `${short(node.dropped)} dropped`),
      failed > 0
        ? h("span.tag", { "data-tone": "bad" }, `${short(failed)} failed`)
        : gathersFailures(flow, node.name) &&
            h("span.tag", { "data-tone": "quiet" }, "gets failures"),
    ),
  );
}

/** @param {FlowNode} node */
function load(node) {
  if (node.role === "source") return `${short(node.received.records)} read`;
  if (node.table) return `${short(node.table.rows)} ${node.table.rows === 1 ? "row" : "rows"}`;
  return [fill(node), h("span", {}, `${short(queued(node))} queued`)];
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
