// The flow as it was last seen, and how fast its counts are rising.

/** @import { FlowNode, Status } from "../types" */

/** Rates are over this many readings, so that a flow of few batches does not flicker. */
const READINGS = 4;

/** @type {Record<string, string>} */
const TONES = {
  running: "good",
  idle: "quiet",
  paused: "paused",
  "backing-off": "bad",
  broken: "bad",
};

export class Live {
  /**
   * @param {Status} status
   * @param {Live} [before]
   */
  constructor(status, before) {
    const sameRun = before && before.status.uptime_seconds < status.uptime_seconds;
    /** @type {Status} */
    this.status = status;
    /** @type {Status[]} */
    this.readings = [...(sameRun ? before.readings : []), status].slice(-READINGS);
  }

  /** @param {string | null} name */
  node(name) {
    return this.status.nodes.find((node) => node.name === name);
  }

  /** The failure store is worth a place among the nodes only when it cannot keep up. */
  get nodes() {
    const isStuck = (/** @type {FlowNode} */ node) =>
      !["idle", "running"].includes(node.condition.state);
    return this.status.nodes.filter((node) => node.role !== "failure-store" || isStuck(node));
  }

  /**
   * Records a second that a node receives, or that it sends to a relationship.
   * @param {string} name
   * @param {string} [relationship]
   */
  rate(name, relationship) {
    const [then, now] = [this.readings[0], this.status].map(({ nodes }) => {
      const node = nodes.find((node) => node.name === name);
      return (relationship ? node?.sent[relationship] : node?.received)?.records ?? 0;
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
}

/**
 * A durable queue's records stay on disk while they are in memory too.
 * @param {FlowNode} node
 */
export const queued = ({ queue }) => Math.max(queue.records, queue.stored);
