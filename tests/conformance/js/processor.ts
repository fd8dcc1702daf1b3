// The conformance plugin in TypeScript. The cases one folder up say what each action does.

import {
  type ConfigOf,
  type FlowRecord,
  InvalidError,
  log,
  type Properties,
  request,
  type Session,
  type Setup,
  TransientError,
} from "headrace";
import { snakeCase } from "scule";

export const name = "conformance";
export const relationships = ["success", "other"];
export const properties = {
  action: { required: true, description: "What to do." },
  text: { default: "plain" },
  count: { type: "integer", default: 2 },
  wait: { type: "duration", default: "5s" },
  "max-size": { type: "size", default: "1KiB" },
  ratio: { type: "number", default: 0.5 },
  flag: { type: "boolean", default: false },
  colour: { choices: ["red", "green"], default: "red" },
  words: { type: "list", default: ["a"] },
} as const satisfies Properties;

type Config = ConfigOf<typeof properties>;

const started = { time: Date.now(), id: crypto.randomUUID(), random: Math.random() };
let seen = 0;
const done = new Set<string>();
const firstTime = (word: string) => !done.has(word) && Boolean(done.add(word));

const actions: Record<string, Setup<Config>["process"]> = {
  transform: (record, config) => record.emit(config.text + record.text),
  copy: (record) => record.emit(record.content),
  clear: (record) => record.transfer().setKey(null).setHeaders([]).setTimestamp(null),
  tombstones: (record) => record.emit(record.isTombstone ? "was null" : null),
  package: (record) => record.emit(snakeCase(record.text)),

  route(record) {
    if (record.text !== "drop") record.transfer(record.text === "other" ? "other" : "success");
  },

  split(record) {
    for (const [index, part] of record.text.split(",").entries()) {
      record.emit(part).setAttribute("fragment.index", String(index));
    }
  },

  attributes(record) {
    const output = record.transfer().setAttribute("out", record.attribute("in") ?? "missing");
    output.setAttribute("gone", null).setAttribute("listed", record.attributes.in ?? "missing");
    output.setAttribute("came-by", record.cameBy);
  },

  swap(record) {
    const output = record.emit(record.key).setKey(record.content);
    output.setHeaders([...record.headers.reverse(), ["added", null]]);
    output.setTimestamp(record.timestamp === null ? 7 : record.timestamp + 1);
  },

  properties(record, { text, count, wait, "max-size": size, ratio, flag, colour, words }) {
    const values = [text, count, wait, size, ratio, Number(flag), colour];
    record.emit(values.join(" ")).setAttribute("words", JSON.stringify(words));
  },

  async obey(record, config) {
    const { text: word, session } = record;
    const output = record.transfer();
    session.state.put(record, word, "seen");
    if (word === "invalid") throw new InvalidError("refusé");
    if (word === "transient" && record.attempts < config.count) throw new TransientError("not yet");
    if (word === "slow" && record.attempts === 0) throw new TransientError("later", { penaltyMs: config.wait });
    if (word === "trap") throw new Error("trap on purpose");
    if (word === "penalize") output.penalize(config.wait);
    if (word === "yield") session.yieldFor(config.wait, "resting");
    if (word === "postpone" && firstTime(word)) session.postpone(config.wait, "postponed");
    if (word === "sleep") await new Promise((resolve) => setTimeout(resolve, 100));
  },

  state(record, config) {
    const { state } = record.session;
    const [command, key, value] = record.text.split(" ");
    if (command === "put") state.put(record, key, value);
    if (command === "lend") state.put(record, key, value, { ttlMs: config.wait });
    if (command === "delete") state.delete(record, key);
    if (command === "get") record.emit(state.get(key));
    if (command === "scan") for (const [found, value] of state.scan(key)) record.emit(value).setKey(found);
    if (command === "fill") for (let n = 0; n < config.count; n++) state.put(record, key + n, "");
    if (command === "count") record.emit(String([...state.scan(key)].length));
  },

  grow(record, config) {
    const writer = record.writer();
    for (let n = 0; n < config.count; n++) writer.write(record.content);
    writer.finish();
  },

  rewrite(record) {
    record.emitJson(record.json());
  },

  started(record) {
    record.emitJson(started);
  },

  async word(record) {
    record.emit((await import(`./words/${record.text}.json`)).default.word);
  },

  evaluate(record) {
    record.emit(String(new Function(`return ${record.text}`)()));
  },

  measure(record) {
    let commas = 0;
    for (const chunk of record.chunks()) commas += new TextDecoder().decode(chunk).split(",").length - 1;
    record.emit(`${record.size} ${commas}`);
  },

  talk(record) {
    console.log("printed", record.text);
    log.warn(`logged ${record.text}`);
    record.session.count("bytes", record.size);
    record.reportSend("test://sent", { forced: true });
    record.reportReceive("test://received");
    record.transfer();
  },

  churn(record, config) {
    const output = record.emit(record.content);
    if (++seen % 1000 === 0) {
      const { session } = record;
      output.setKey(record.key).setHeaders(record.headers).setAttribute("a", record.attribute("filename"));
      session.state.put(record, "last", session.state.get("last") ?? record.content);
      session.count("batches");
    }
    if (seen === config.count) record.emit(String(seen), "other");
  },

  events(record) {
    const { session } = record;
    const eventTime = record.hasEventTime ? record.eventTime : null;
    const values = [
      record.partitionValue && decoder.decode(record.partitionValue),
      eventTime,
      record.mark,
      session.nodeMark,
      record.cameFrom,
    ];
    record.emit([...values, ...session.inputs].map((value) => value ?? "-").join(" ")).setKey(record.origin);
  },

  lookup(record) {
    record.emit(record.session.table("prices").get(record.content));
  },

  async fetch(record, config) {
    const response = await request(config.text + record.text, config.flag ? { body: "é".repeat(5000) } : {});
    record.emit(response.throwForStatus().text);
  },
};

function merge(session: Session) {
  const records = session.allRecords();
  session.merge(records, records.map((record) => record.text).join("+"));
  for (const record of records) record.settle();
}

function checkpoint(session: Session, config: Config) {
  for (const record of session) {
    const word = record.text;
    record.transfer();
    record.settle();
    if (word === "commit") session.commit();
    if (word === "rollback" && firstTime(word)) session.rollback();
    if (word === "penalized" && firstTime(word)) session.rollback({ penaltyMs: config.wait });
    if (word === "error") throw new InvalidError("the whole trigger");
  }
}

function tick(record: FlowRecord) {
  record.emit(`${record.isLastTick ? "last" : "tick"} ${record.session.nowMs}`);
}

const decoder = new TextDecoder();

function command(record: FlowRecord, text: string, now: number) {
  const { state } = record.session;
  const [word, argument, ...rest] = text.split(" ");
  const [time, key] = [Number(argument), rest.join(" ")];
  if (word === "set" || word === "refuse") record.setTimer(key, time);
  if (word === "cancel") record.cancelTimer(key, time);
  if (word === "fill") for (let n = 0; n < Number(key); n++) record.setTimer(`#${n}`, time);
  if (word === "refuse") throw new InvalidError("refused");
  if (word === "repeat") record.setTimer("repeat", now + 10);
  if (word === "flaky" && firstTime(word)) throw new TransientError("not yet");
  if (word === "stamp") record.emit("stamped").setTimestamp(7);
  if (word === "mark") record.emit(`mark ${record.mark ?? "-"}`);
  if (word === "closing") record.emit(record.isClosingTick ? "closing" : "open");
  if (word === "put") state.put(record, Uint8Array.of(0xff, argument.charCodeAt(0)), "");
  if (word === "count") record.emit(`count ${[...state.scan()].length}`);
}

function timers(record: FlowRecord) {
  command(record, record.text, record.eventTime);
}

async function runTimer(tick: FlowRecord, key: Uint8Array, time: number) {
  const text = decoder.decode(key);
  tick.session.count("fired");
  if (text.startsWith("#")) return;
  await Promise.resolve();
  tick.emit(`${time}: ${text}`);
  command(tick, text, time);
}

function tally(record: FlowRecord) {
  const end = (Math.floor(record.eventTime / 60_000) + 1) * 60_000;
  if (record.mark !== null && end <= record.mark) {
    record.transfer("late");
    return;
  }
  const { state } = record.session;
  const key = Uint8Array.of(...new TextEncoder().encode(`${end} `), ...(record.partitionValue ?? []));
  const before = state.get(key);
  state.put(record, key, String(before ? Number(new TextDecoder().decode(before)) + 1 : 1));
  record.setTimer(key, end);
}

function report(tick: FlowRecord, key: Uint8Array) {
  const { state } = tick.session;
  tick.emit(state.get(key)).setKey(key);
  state.delete(tick, key);
}

function lookUpAll(session: Session) {
  const records = session.allRecords();
  const prices = session.table("prices").getMany(records.map((record) => record.content));
  for (const [index, record] of records.entries()) {
    record.emit(prices[index] ?? "unknown");
    record.settle();
  }
}

export function process(record: FlowRecord) {
  record.transfer();
}

export function configure({ action, count, wait }: Config): Setup<Config> {
  if (count < 0) throw new InvalidError("count must not be negative");
  if (action === "merge") return { trigger: merge, batch: { records: count, waitMs: wait } };
  if (action === "checkpoint") return { trigger: checkpoint };
  if (action === "lookup-all") return { trigger: lookUpAll, tables: ["prices"] };
  if (action === "declares") {
    return { process: actions.events, partitioned: true, eventTime: true, inputs: count, markLagMs: wait };
  }
  if (action === "timers") return { process: timers, tick, onTimer: runTimer };
  if (action === "session-timers") return { trigger: (session) => session.forEach(timers), onTimer: runTimer };
  if (action === "tally") {
    return { process: tally, onTimer: report, partitioned: true, relationships: ["success", "late"] };
  }
  if (action === "ticks") return { tick, everyMs: wait };
  if (action === "only-other") return { process: actions.route, relationships: ["other"] };
  const stateful = ["obey", "state", "churn"].includes(action);
  return { process: actions[action], stateful, tombstones: action === "tombstones" };
}
