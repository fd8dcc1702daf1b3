//! An example of state and timers. The bundled `window` does this and more, with no code.

use headrace_sdk::{Processor, Record, Refusal, Relationship, Result, SUCCESS, Setup};
use serde_json::json;

const MINUTE_MS: i64 = 60_000;

headrace_sdk::properties! {
    /// Counts records by partition value and by the minute of their event time.
    ///
    /// A count is written when the node's mark reaches the end of its minute, or when the input
    /// ends. A record that comes later than that goes to `late`.
    struct Config {}
}

struct Count {
    late: Relationship,
}

impl Processor for Count {
    type Config = Config;

    fn new(_: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        setup.partitioned();
        setup.event_time();
        Ok(Self { late: setup.relationship("late") })
    }

    fn process(&mut self, record: Record) -> Result {
        let end = (record.event_time().div_euclid(MINUTE_MS) + 1) * MINUTE_MS;
        if record.mark().is_some_and(|mark| mark >= end) {
            record.transfer(self.late);
            return Ok(());
        }
        let key = record.partition_value().or(record.key()).unwrap_or_default();
        let state = record.session().state();
        let count = state.get(entry(key, end)).map_or(0, number);
        if count == 0 {
            record.set_timer(key, end);
        }
        state.put(record, entry(key, end), (count + 1).to_be_bytes());
        Ok(())
    }

    fn on_timer(&mut self, tick: Record, key: &[u8], end: i64) -> Result {
        let state = tick.session().state();
        let count = state.get(entry(key, end)).map_or(0, number);
        state.delete(tick, entry(key, end));
        let line =
            json!({"key": String::from_utf8_lossy(key), "minute": end - MINUTE_MS, "count": count});
        tick.emit_json(SUCCESS, &line)?.set_key(key);
        Ok(())
    }
}

/// Where in state the count for one key and minute is.
fn entry(key: &[u8], end: i64) -> Vec<u8> {
    [b"count", &end.to_be_bytes()[..], key].concat()
}

fn number(bytes: Vec<u8>) -> u64 {
    u64::from_be_bytes(bytes.try_into().expect("this plugin wrote eight bytes"))
}

headrace_sdk::export!(Count);
