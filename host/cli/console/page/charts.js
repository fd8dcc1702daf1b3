// The small charts above the graph.

/** @import { Point } from "../types" */
/** @import { Live } from "./live.js" */
/** @typedef {{ field: Exclude<keyof Point, "at" | "time">, label: string, colour: string }} Series */
/** @typedef {{ title: string, format: (value: number) => string, empty: string, series: Series[] }} Chart */

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { clock, duration, rate, short } from "./format.js";

const [SHORTEST_MS, LONGEST_MS] = [60_000, 600_000];
/** The host makes a point each second, so it was not running between two that are this far apart. */
const GAP_MS = 3000;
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
      { field: "dropped", label: "dropped", colour: "muted" },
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
  /** When the run began that the points are of. */
  #run = "";
  /** When the last point came, by the page's own clock. */
  #receivedAt = 0;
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

  /** @param {Live} flow */
  async refresh({ status }) {
    if (status.started !== this.#run) [this.#run, this.#points] = [status.started, []];
    /** @type {Point[]} */
    const fresh = await get("history", { after: this.#points.at(-1)?.at });
    if (fresh.length > 0) this.#receivedAt = performance.now();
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
    // Time goes on while no points come, and the charts show that as a gap.
    const silence = performance.now() - this.#receivedAt;
    const last = this.#points.at(-1)?.at ?? 0;
    const end = silence > GAP_MS ? last + silence : last;
    const points = this.#points.filter((point) => point.at >= end - LONGEST_MS);
    patch(
      this.#element,
      shown.map((chart) => figure(chart, points, end, this.#pointer)),
    );
  }
}

/**
 * @param {Chart} chart
 * @param {Point[]} points
 * @param {number} end The time at the right edge.
 * @param {number} [pointer]
 */
function figure({ title, format, empty, series }, points, end, pointer) {
  const span = Math.max(SHORTEST_MS, end - (points[0]?.at ?? end));
  const x = (/** @type {Point} */ point) => WIDTH * (1 - (end - point.at) / span);
  const time = end - (1 - (pointer ?? 1)) * span;
  const current = points.findLast((point) => point.at <= time && time - point.at < GAP_MS);
  const pointed = pointer === undefined ? undefined : current;
  const values = series
    .flatMap(({ field }) => points.map((point) => point[field]))
    .filter((value) => value !== null);
  const peak = Math.max(0, ...values);

  const lines = series.map(({ field, colour }) => {
    const y = (/** @type {Point} */ point) => HEIGHT * (1 - (point[field] ?? 0) / (peak || 1));
    const paths = stretches(points, field).map((stretch) => {
      const spots = stretch.map((point) => `${x(point).toFixed(1)},${y(point).toFixed(1)}`);
      const line = `M${spots.join("L")}`;
      // A point that stands alone is drawn as a thick step of no length.
      return {
        line,
        dot: spots.length === 1 ? `${line}h0` : "",
        area: `${line}V${HEIGHT}H${x(stretch[0]).toFixed(1)}z`,
      };
    });
    return h(
      "g",
      { style: `color: var(--${colour})`, "data-series": field },
      h("path.area", { d: paths.map(({ area }) => area).join("") }),
      h("path.line", { d: paths.map(({ line }) => line).join("") }),
      h("path.alone", { d: paths.map(({ dot }) => dot).join("") }),
    );
  });
  const legend = series.map(({ field, label, colour }) => {
    const value = current?.[field] ?? null;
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
      values.length > 0 && h("span.muted", {}, pointed ? clock(pointed.time) : scale),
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

/**
 * The points that have a value, in stretches that have no gap. No line leads from one to the next,
 * since it would show values that nobody measured.
 * @param {Point[]} points
 * @param {Series["field"]} field
 */
function stretches(points, field) {
  /** @type {Point[][]} */
  const all = [];
  for (const point of points.filter((point) => point[field] !== null)) {
    const last = all.at(-1);
    if (last && point.at - last[last.length - 1].at < GAP_MS) last.push(point);
    else all.push([point]);
  }
  return all;
}
