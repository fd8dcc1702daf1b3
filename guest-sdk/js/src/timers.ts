// Timers in event time. They are kept in the state, in the form that every SDK shares.

import * as events from "headrace:processor/events@0.1.0";
import { type Data, toBytes } from "./columns.ts";
import type { FlowRecord } from "./record.ts";
import type { Session } from "./session.ts";
import { CLOSING_END, CURSOR, SCAN_START, type State, TIMER } from "./state.ts";

export type OnTimer = (tick: FlowRecord, key: Uint8Array, time: number) => unknown;

/** Stands for a time that does not exist, and is lower than any that does. */
export const NO_TIME = -(2 ** 63);
const SIGN = 1n << 63n;
/** Where a timer's key starts, after the prefix and the time. */
const KEY_START = 10;
/** With these bytes for its key, a timer is as long as a state key can be, and sorts last of those with its time. */
const LAST_KEY = new Uint8Array(4096 - KEY_START).fill(0xff);
const EMPTY = new Uint8Array(0);
/** A tick stops after this many timers, so that a great many are committed in pieces. */
const MOST_TIMERS = 10_000;
/** Most ticks fire few timers, so the pages start small. */
const FIRST_PAGE = 16;
const LARGEST_PAGE = 512;

const view = (bytes: Uint8Array) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
const timeOf = (timer: Uint8Array) => Number(view(timer).getBigUint64(TIMER.length) - SIGN);

function encode(time: bigint, key: Uint8Array): Uint8Array {
  const timer = new Uint8Array(KEY_START + key.length);
  timer.set(TIMER);
  view(timer).setBigUint64(TIMER.length, time + SIGN);
  timer.set(key, KEY_START);
  return timer;
}

/** The key after which a scan finds the timers from `time` on. */
function justBefore(time: number): Uint8Array {
  return time === NO_TIME ? TIMER : encode(BigInt(time) - 1n, LAST_KEY);
}

function compare(a: Uint8Array, b: Uint8Array): number {
  for (let at = 0, end = Math.min(a.length, b.length); at < end; at++) {
    if (a[at] !== b[at]) return a[at] - b[at];
  }
  return a.length - b.length;
}

/** Rounds up, so that a timer never fires early. */
function wholeTime(time: number): number {
  if (typeof time === "number" && Number.isSafeInteger(Math.ceil(time))) return Math.ceil(time);
  throw new RangeError(`a timer's time is a number of milliseconds since 1970, not ${String(time)}`);
}

/** The timers in order. Every timer up to `horizon` is in `timers`, and the later ones are only in the state. */
class Queue {
  private readonly state: State;
  /** The earliest is last. */
  private timers: Uint8Array[] = [];
  private horizon: Uint8Array;
  private page = FIRST_PAGE;

  constructor(state: State, start: number) {
    this.state = state;
    this.horizon = justBefore(start);
  }

  first(): Uint8Array | undefined {
    if (this.timers.length === 0) {
      this.timers = this.state.scanKeys(TIMER, this.horizon, this.page).reverse();
      this.horizon = this.timers[0] ?? this.horizon;
      this.page = Math.min(2 * this.page, LARGEST_PAGE);
    }
    return this.timers.at(-1);
  }

  removeFirst(): void {
    this.timers.pop();
  }

  update(timer: Uint8Array, exists: boolean): void {
    if (compare(timer, this.horizon) > 0) return;
    const { timers } = this;
    let at = 0;
    for (let end = timers.length; at < end; ) {
      const middle = (at + end) >> 1;
      if (compare(timers[middle], timer) > 0) at = middle + 1;
      else end = middle;
    }
    const known = at < timers.length && compare(timers[at], timer) === 0;
    if (exists && !known) timers.splice(at, 0, timer);
    if (!exists && known) timers.splice(at, 1);
  }
}

/** How far the lane's timers have fired. A time that is not stored is `NO_TIME`. */
interface Progress {
  /** The highest time that has fired. */
  cursor: number;
  /** No timer is earlier than this. */
  scanStart: number;
  /** The time at which closing stops, while that takes several ticks. */
  closingEnd: number;
}

/** The lane's timers during one trigger. */
export class Timers {
  readonly onTimer: OnTimer | undefined;
  private readonly session: Session;
  private readonly state: State;
  private fetched: Progress | undefined;
  /** There is a queue only while a tick fires timers. */
  private queue: Queue | undefined;

  constructor(session: Session, onTimer: OnTimer | undefined) {
    this.onTimer = onTimer;
    this.session = session;
    this.state = session.state;
  }

  get progress(): Progress {
    if (!this.fetched) {
      const [cursor, scanStart, closingEnd] = this.read(CURSOR, SCAN_START, CLOSING_END);
      this.fetched = { cursor, scanStart, closingEnd };
    }
    return this.fetched;
  }

  set(record: FlowRecord, key: Data, at: number): void {
    const time = wholeTime(at);
    this.write(record, key, time, EMPTY);
    if (this.queue) return;
    // `progress` is left as it is, because these writes are discarded if the record fails.
    const { scanStart, closingEnd } = this.progress;
    if (time < scanStart && time < this.read(SCAN_START)[0]) this.store(record, SCAN_START, time);
    // Input has come since closing began, so the next closing must find its end anew.
    if (closingEnd !== NO_TIME) this.store(record, CLOSING_END, NO_TIME);
  }

  cancel(record: FlowRecord, key: Data, at: number): void {
    this.write(record, key, wholeTime(at), null);
  }

  /** Fires the timers that are due at a mark tick, or as many of them as fit in this trigger. */
  async fire(tick: FlowRecord): Promise<void> {
    // Records before the tick in this session may have changed what is stored.
    this.fetched = undefined;
    const { progress, session } = this;
    const closing = tick.isClosingTick;
    let end = closing ? progress.closingEnd : NO_TIME;
    let limit = Math.max(tick.time, progress.cursor, end);
    const queue = new Queue(this.state, progress.scanStart);
    this.queue = queue;
    let [fired, unfinished] = [0, false];
    let timer = queue.first();
    for (; timer; timer = queue.first()) {
      const time = timeOf(timer);
      if (time > limit) {
        if (!closing || end !== NO_TIME) break;
        // The end is found only now, so that it does not depend on which mark ticks the host skipped.
        end = limit = this.latestFrom(time);
      }
      unfinished = fired >= MOST_TIMERS || (fired > 0 && session.isOutOfTimerBudget());
      if (unfinished) break;

      queue.removeFirst();
      this.state.write(tick, timer, null, 0n);
      progress.cursor = Math.max(progress.cursor, time);
      session.pending.stampOutputs(BigInt(time) - 1n);
      const waiting = this.onTimer?.(tick, timer.slice(KEY_START), time);
      if (waiting) await waiting;
      session.pending.stampOutputs(undefined);
      if (session.rolledBack) return;
      fired++;
    }

    if (fired > 0) {
      this.store(tick, CURSOR, progress.cursor);
      this.store(tick, SCAN_START, timer ? Math.min(timeOf(timer), progress.cursor) : progress.cursor);
    }
    if (closing) this.store(tick, CLOSING_END, unfinished ? end : NO_TIME);
    if (unfinished) events.tickAgain(tick.row);
  }

  /** The time of the last timer, given that there is one at `earliest`. State cannot be scanned backwards. */
  private latestFrom(earliest: number): number {
    let [low, high] = [earliest, Number.MAX_SAFE_INTEGER];
    while (low < high) {
      const middle = low + Math.ceil((high - low) / 2);
      const [found] = this.state.scanKeys(TIMER, justBefore(middle), 1);
      if (found) low = timeOf(found);
      else high = middle - 1;
    }
    return low;
  }

  private write(record: FlowRecord, key: Data, time: number, value: Uint8Array | null): void {
    const timer = encode(BigInt(time), toBytes(key));
    this.state.write(record, timer, value, 0n);
    this.queue?.update(timer, value !== null);
  }

  private read(...keys: Uint8Array[]): number[] {
    return this.state.getMany(keys).map((value) => (value ? Number(view(value).getBigInt64(0)) : NO_TIME));
  }

  private store(record: FlowRecord, key: Uint8Array, time: number): void {
    const value = new Uint8Array(8);
    view(value).setBigInt64(0, BigInt(time));
    this.state.write(record, key, time === NO_TIME ? null : value, 0n);
  }
}
