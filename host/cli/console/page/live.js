// The flow as it was last seen, and how fast its counts are rising.

/** @import { FlowNode, Status } from "../types" */

/** Rates are over this many readings, so that a flow of few batches does not flicker. */
const READINGS = 4;
/** A reading that is older than this, as after an outage, says nothing about the present rate. */
const OLDEST_SECONDS = 10;

/** @type {Record<string, string>} */
const TONES = {
  running: "good",
  loading: "good",
  idle: "quiet",
  paused: "paused",
  "backing-off": "bad",
  "tick-failed": "bad",
  broken: "bad",
};

export class Live {
  /**
   * @param {Status} status
   * @param {Live} [before]
   */
  constructor(status, before) {
    const recent = (before?.readings ?? []).filter(
      ({ started, uptime_seconds: uptime }) =>
        started === status.started && status.uptime_seconds - uptime < OLDEST_SECONDS,
    );
    /** @type {Status} */
    this.status = status;
    /** @type {Status[]} */
    this.readings = [...recent, status].slice(-READINGS);
  }

  /** @param {string | null} name */
  node(name) {
    return this.status.nodes.find((node) => node.name === name);
  }

  /** The failure store is worth a place among the nodes only when it cannot keep up. */
  get nodes() {
    const isStuck = (/** @type {FlowNode} */ node) => !isOrdinary(node.condition.state);
    return this.status.nodes.filter((node) => node.role !== "failure-store" || isStuck(node));
  }

  /** The nodes that read or make records, which are those that "Pause sources" pauses. */
  get sources() {
    const { nodes, edges } = this.status;
    return nodes.filter(({ name }) => !edges.some((edge) => edge.to === name));
  }

  /**
   * Records a second that a node receives, or that it sends to a relationship.
   * @param {string} name
   * @param {string} [relationship]
   */
  rate(name, relationship) {
    return this.rateOf(
      name,
      (node) => (relationship ? node.sent[relationship] : node.received)?.records,
    );
  }

  /**
   * How fast one of a node's counts rises.
   * @param {string} name
   * @param {(node: FlowNode) => number | undefined} count
   */
  rateOf(name, count) {
    const [then, now] = [this.readings[0], this.status].map(({ nodes }) => {
      const node = nodes.find((node) => node.name === name);
      return (node && count(node)) ?? 0;
    });
    const seconds = this.status.uptime_seconds - this.readings[0].uptime_seconds;
    return now > then ? (now - then) / seconds : 0;
  }

  /**
   * A quick node is nearly always found between two sessions, and is not idle for that.
   * @param {FlowNode} node
   */
  condition({ name, condition }) {
    const isBusy = condition.state === "idle" && this.rate(name) > 0;
    const { state, text } = isBusy ? { state: "running", text: "running" } : condition;
    return { state, text, tone: TONES[state] ?? "warn" };
  }

  /**
   * The node in a word or two. That its records fail matters more than that it runs.
   * @param {FlowNode} node
   */
  summary(node) {
    const { state, text, tone } = this.condition(node);
    if (!node.failing || !isOrdinary(state)) return { text, tone };
    const worse = failingTone(node.failing);
    return { text: worse === "bad" ? "failing" : `${text}, with errors`, tone: worse };
  }
}

/** @param {FlowNode} node */
export const failedCount = (node) => node.sent.failure.records + node.failed_ticks;

/** @param {string} state */
export const isOrdinary = (state) => state === "idle" || state === "running";

/** @param {NonNullable<FlowNode["failing"]>} failing */
export const failingTone = ({ passed }) => (passed === 0 ? "bad" : "warn");

/**
 * A durable queue's records stay on disk while they are in memory too.
 * @param {FlowNode} node
 */
export const queued = ({ queue }) => Math.max(queue.records, queue.stored);
