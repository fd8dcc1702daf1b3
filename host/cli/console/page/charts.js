// The small charts above the graph.

/** @import { Point } from "../types" */
/** @import { Live } from "./live.js" */
/** @typedef {{ field: Exclude<keyof Point, "at">, label: string, colour: string }} Series */
/** @typedef {{ title: string, format: (value: number) => string, empty: string, series: Series[] }} Chart */

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { clock, duration, rate, short } from "./format.js";

const [SHORTEST_MS, LONGEST_MS] = [60_000, 600_000];
/** Of the drawing, which is stretched to fit. */
const [WIDTH, HEIGHT] = [600, 100];

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Throughput",
    format: rate,
    empty: "Measuring…",
    series: [
      { field: "read", label: "read", colour: "accent" },
      { field: "written", label: "written", colour: "good" },
      { field: "failed", label: "failed", colour: "bad" },
    ],
  },
  {
    title: "Latency",
    format: duration,
    empty: "No record has finished lately",
    series: [
      { field: "p50", label: "median", colour: "accent" },
      { field: "p99", label: "p99", colour: "paused" },
    ],
  },
  {
    title: "Kafka lag",
    format: short,
    empty: "No partition has reported its lag",
    series: [{ field: "lag", label: "records", colour: "warn" }],
  },
];

export class Charts {
  /** @type {Point[]} */
  #points = [];
  /** How far across a chart the pointer is, from 0 to 1. @type {number | undefined} */
  #pointer;
  /** @type {Live | undefined} */
  #flow;
  #element;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.#element = element;
    element.onpointermove = element.onpointerleave = ({ target, clientX }) => {
      const box =
        target instanceof Element ? target.closest(".plot")?.getBoundingClientRect() : undefined;
      this.#pointer = box && (clientX - box.left) / box.width;
      if (this.#flow) this.draw(this.#flow);
    };
  }

  async refresh() {
    /** @type {Point[]} */
    const fresh = await get("history", { after: this.#points.at(-1)?.at });
    const oldest = (fresh.at(-1)?.at ?? 0) - LONGEST_MS;
    this.#points = [...this.#points, ...fresh].filter((point) => point.at >= oldest);
  }

  /** @param {Live} flow */
  draw(flow) {
    this.#flow = flow;
    const readsKafka = flow.status.nodes.some(
      (node) => node.role === "source" && node.kind === "kafka",
    );
    const shown = CHARTS.filter(({ series }) => readsKafka || series[0].field !== "lag");
    patch(
      this.#element,
      shown.map((chart) => figure(chart, this.#points, this.#pointer)),
    );
  }
}

/**
 * @param {Chart} chart
 * @param {Point[]} points
 * @param {number} [pointer]
 */
function figure({ title, format, empty, series }, points, pointer) {
  const end = points.at(-1)?.at ?? 0;
  const span = Math.max(SHORTEST_MS, end - (points[0]?.at ?? 0));
  const x = (/** @type {Point} */ point) => WIDTH * (1 - (end - point.at) / span);
  const pointed =
    pointer === undefined ? undefined : points.find((point) => x(point) >= pointer * WIDTH);
  const values = series
    .flatMap(({ field }) => points.map((point) => point[field]))
    .filter((value) => value !== null);
  const peak = Math.max(0, ...values);

  const lines = series.map(({ field, colour }) => {
    const known = points.filter((point) => point[field] !== null);
    const y = (/** @type {Point} */ point) => HEIGHT * (1 - (point[field] ?? 0) / (peak || 1));
    const d = `M${known.map((point) => `${x(point).toFixed(1)},${y(point).toFixed(1)}`).join("L")}`;
    if (known.length === 0) return undefined;
    const area = `${d}V${HEIGHT}H${x(known[0])}z`;
    return h(
      "g",
      { style: `color: var(--${colour})` },
      h("path.area", { d: area }),
      h("path.line", { d }),
    );
  });
  const legend = series.map(({ field, label, colour }) => {
    const value = (pointed ?? points.at(-1))?.[field] ?? null;
    return h(
      "span",
      { style: `--tone: var(--${colour})` },
      h("i.dot"),
      h("b", {}, value === null ? "–" : format(value)),
      label,
    );
  });
  const cursor = pointed && h("line", { x1: x(pointed), x2: x(pointed), y1: 0, y2: HEIGHT });
  const scale = `peak ${format(peak)} in ${Math.round(span / 60_000)} min`;
  return h(
    "figure",
    { key: title, "aria-label": title },
    h(
      "figcaption",
      {},
      h("h3", {}, title),
      values.length > 0 && h("span.muted", {}, pointed ? clock(pointed.at) : scale),
    ),
    h("div.legend", {}, legend),
    values.length === 0
      ? h("p.plot.muted", {}, empty)
      : h(
          "svg.plot",
          { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
          lines.reverse(),
          cursor,
        ),
  );
}
