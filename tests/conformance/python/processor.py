"""The conformance plugin in Python. The cases one folder up say what each action does."""

import logging
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import inflection
from headrace import Batch, InvalidError, Record, Session, Setup, Size, TransientError, http, processor


@dataclass
class Config:
    action: Annotated[str, "What to do."]
    text: str = "plain"
    count: int = 2
    wait: timedelta = timedelta(seconds=5)
    max_size: Size = 1024
    ratio: float = 0.5
    flag: bool = False
    colour: Literal["red", "green"] = "red"
    words: list[str] = field(default_factory=lambda: ["a"])

    def __post_init__(self):
        if self.count < 0:
            raise ValueError("count must not be negative")


seen = 0
done = set()


def first_time(word):
    return word not in done and not done.add(word)


def transform(record, config):
    record.emit(config.text + record.text)


def copy(record):
    record.emit(record.content)


def route(record):
    if record.text != "drop":
        record.transfer("other" if record.text == "other" else "success")


def split(record):
    for index, part in enumerate(record.content.split(b",")):
        record.emit(part).set_attribute("fragment.index", str(index))


def attributes(record):
    output = record.transfer().set_attribute("out", record.attribute("in") or "missing").set_attribute("gone", None)
    output.set_attribute("listed", record.attributes.get("in", "missing")).set_attribute("came-by", record.came_by)


def swap(record):
    output = record.emit(record.key).set_key(record.content)
    output.set_headers([*reversed(record.headers), ("added", None)])
    output.set_timestamp(7 if record.timestamp is None else record.timestamp + 1)


def clear(record):
    record.transfer().set_key(None).set_headers([]).set_timestamp(None)


def tombstones(record):
    record.emit("was null" if record.is_tombstone else None)


def properties(record, config):
    wait_ms = config.wait // timedelta(milliseconds=1)
    values = [config.text, config.count, wait_ms, config.max_size, config.ratio, int(config.flag), config.colour]
    record.emit(" ".join(map(str, values))).set_attribute("words", '["' + '","'.join(config.words) + '"]')


def obey(record, config):
    word, session = record.text, record.session
    output = record.transfer()
    session.state.put(record, word, "seen")
    if word == "invalid":
        raise InvalidError("refusé")
    if word == "transient" and record.attempts < config.count:
        raise TransientError("not yet")
    if word == "slow" and record.attempts == 0:
        raise TransientError("later", penalty=config.wait)
    if word == "trap":
        raise RuntimeError("trap on purpose")
    if word == "penalize":
        output.penalize(config.wait)
    if word == "yield":
        session.yield_for(config.wait, "resting")
    if word == "postpone" and first_time(word):
        session.postpone(config.wait, "postponed")
    if word == "sleep":
        time.sleep(0.1)


def merge(session: Session):
    records = session.all_records()
    session.merge(records, b"+".join(record.content for record in records))
    for record in records:
        record.settle()


def checkpoint(session: Session, config):
    for record in session:
        word = record.text
        record.transfer()
        record.settle()
        if word == "commit":
            session.commit()
        elif word == "rollback" and first_time(word):
            session.rollback()
        elif word == "penalized" and first_time(word):
            session.rollback(penalty=config.wait)
        elif word == "error":
            raise InvalidError("the whole trigger")


def state(record, config):
    state = record.session.state
    match record.text.split(" "):
        case ["put", key, value]:
            state.put(record, key, value)
        case ["lend", key, value]:
            state.put(record, key, value, ttl=config.wait)
        case ["delete", key]:
            state.delete(record, key)
        case ["get", key]:
            record.emit(state.get(key))
        case ["scan", prefix]:
            for key, value in state.scan(prefix):
                record.emit(value).set_key(key)
        case ["fill", prefix]:
            for number in range(config.count):
                state.put(record, f"{prefix}{number}", "")
        case ["count", prefix]:
            record.emit(str(sum(1 for _ in state.scan(prefix))))


def tick(record):
    record.emit(f"{'last' if record.is_last_tick else 'tick'} {record.session.now_ms}")


def grow(record, config):
    with record.writer() as writer:
        for _ in range(config.count):
            writer.write(record.content)


def rewrite(record):
    record.emit_json(record.json())


def measure(record):
    reader, commas = record.reader(), 0
    while piece := reader.read(100_000):
        commas += piece.count(b",")
    record.emit(f"{record.size} {commas}")


def talk(record):
    print("printed", record.text)
    logging.warning("logged %s", record.text)
    record.session.count("bytes", record.size)
    record.report_send("test://sent", forced=True)
    record.report_receive("test://received")
    record.transfer()


def churn(record, config):
    global seen
    seen += 1
    output = record.emit(record.content)
    if seen % 1000 == 0:
        session = record.session
        output.set_key(record.key).set_headers(record.headers).set_attribute("a", record.attribute("filename"))
        session.state.put(record, "last", session.state.get("last") or record.content)
        session.count("batches")
    if seen == config.count:
        record.emit(str(seen), "other")


def fetch(record, config):
    url = config.text + record.text
    response = http.post(url, content="é" * 5000) if config.flag else http.get(url)
    response.raise_for_status()
    record.emit(response.text)


def package(record):
    record.emit(inflection.underscore(record.text))


def noon(record):
    record.emit(datetime(2024, 7, 1, 12, tzinfo=ZoneInfo(record.text)).isoformat())


def shown(value):
    return "-" if value is None else str(value)


def events(record):
    session = record.session
    event_time = record.event_time if record.has_event_time else None
    value = None if record.partition_value is None else record.partition_value.decode()
    values = [value, event_time, record.mark, session.node_mark, record.came_from]
    record.emit(" ".join(map(shown, [*values, *session.inputs]))).set_key(record.origin)


def command(record, text, now):
    state = record.session.state
    match text.split(" ", 2):
        case ["set", at, key]:
            record.set_timer(key, int(at))
        case ["cancel", at, key]:
            record.cancel_timer(key, int(at))
        case ["fill", at, count]:
            for number in range(int(count)):
                record.set_timer(f"#{number}", int(at))
        case ["refuse", at, key]:
            record.set_timer(key, int(at))
            raise InvalidError("refused")
        case ["repeat"]:
            record.set_timer("repeat", now + 10)
        case ["flaky"] if first_time("flaky"):
            raise TransientError("not yet")
        case ["stamp"]:
            record.emit("stamped").set_timestamp(7)
        case ["mark"]:
            record.emit(f"mark {shown(record.mark)}")
        case ["closing"]:
            record.emit("closing" if record.is_closing_tick else "open")
        case ["put", letter]:
            state.put(record, b"\xff" + letter.encode(), "")
        case ["count"]:
            record.emit(f"count {sum(1 for _ in state.scan())}")


def timers(record):
    command(record, record.text, record.event_time)


def run_timer(tick, key, time):
    tick.session.count("fired")
    if not key.startswith(b"#"):
        tick.emit(f"{time}: {key.decode()}")
        command(tick, key.decode(), time)


def tally(record: Record):
    end = (record.event_time // 60_000 + 1) * 60_000
    if record.mark is not None and end <= record.mark:
        record.transfer("late")
        return
    state, key = record.session.state, b"%d %b" % (end, record.partition_value or b"")
    state.put(record, key, str(int(state.get(key) or 0) + 1))
    record.set_timer(key, end)


def report(tick: Record, key: bytes, time: int):
    state = tick.session.state
    tick.emit(state.get(key)).set_key(key)
    state.delete(tick, key)


def lookup(record):
    record.emit(record.session.table("prices").get(record.content))


def lookup_all(session: Session):
    records = session.all_records()
    prices = session.table("prices").get_many(record.content for record in records)
    for record, price in zip(records, prices, strict=True):
        record.emit("unknown" if price is None else price)
        record.settle()


def configure(config: Config, setup: Setup):
    action = config.action
    setup.stateful = action in ("obey", "state", "churn")
    if action in ("merge", "checkpoint"):
        setup.trigger = globals()[action]
    elif action == "lookup-all":
        setup.trigger, setup.tables = lookup_all, ["prices"]
    elif action == "declares":
        setup.process, setup.partitioned, setup.event_time = events, True, True
        setup.inputs, setup.mark_lag = config.count, config.wait
    elif action == "timers":
        setup.process, setup.tick, setup.on_timer = timers, tick, run_timer
    elif action == "session-timers":
        setup.trigger, setup.on_timer = lambda session: session.for_each(timers), run_timer
    elif action == "tally":
        setup.process, setup.on_timer, setup.partitioned = tally, report, True
        setup.relationships = ["success", "late"]
    elif action == "ticks":
        setup.tick, setup.every = tick, config.wait
    elif action == "only-other":
        setup.relationships, setup.process = ["other"], route
    else:
        setup.process = globals()[action]
    setup.tombstones = action == "tombstones"
    if action == "merge":
        setup.batch = Batch(records=config.count, wait=config.wait)


@processor(name="conformance", relationships=["success", "other"], configure=configure)
def process(record: Record, config: Config):
    record.transfer()
