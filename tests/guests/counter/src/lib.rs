//! A stateful plugin with ticks, for the tests of commit. It goes by the clock and counts in each lane, so that those
//! tests depend on neither event time nor a crossing. Some of them open state that release 0.1.0's example wrote, so its
//! keys and values must stay as they are.

use std::time::Duration;

use headrace_sdk::{Processor, Record, Refusal, Result, SUCCESS, Setup};
use serde_json::json;

const MINUTE_MS: i64 = 60_000;

headrace_sdk::properties! {
    /// Counts records by key and by the minute of their timestamp.
    ///
    /// A count is written when its minute is over, or when the input ends. A record that comes
    /// later than that starts a further count for its minute.
    struct Count {
        /// How long to wait for late records after a minute is over.
        grace: Duration = "5s",
    }
}

impl Processor for Count {
    type Config = Self;

    fn new(config: Self, setup: &mut Setup) -> Result<Self, Refusal> {
        setup.stateful();
        setup.every(Duration::from_secs(5));
        Ok(config)
    }

    fn process(&mut self, record: Record) -> Result {
        let (session, state) = (record.session(), record.session().state());
        let minute = record.timestamp().unwrap_or(session.now_ms()) / MINUTE_MS;
        // The minute comes first and is big-endian, so a scan meets the oldest counts first.
        let entry = [&minute.to_be_bytes(), record.key().unwrap_or_default()].concat();
        let count = state.get(&entry).map_or(0, |count| number(&count));
        state.put(record, entry, (count + 1).to_be_bytes());
        Ok(())
    }

    fn tick(&mut self, tick: Record) -> Result {
        let (session, state) = (tick.session(), tick.session().state());
        let first_open = (session.now_ms() - self.grace.as_millis() as i64) / MINUTE_MS;
        for (entry, count) in state.scan([]) {
            let (minute, key) = (number(&entry), &entry[8..]);
            if minute >= first_open && !tick.is_last_tick() {
                break;
            }
            let start = minute * MINUTE_MS;
            let line = json!({"key": String::from_utf8_lossy(key), "minute": start, "count": number(&count)});
            tick.emit_json(SUCCESS, &line)?.set_key(key).set_timestamp(Some(start));
            state.delete(tick, &entry);
        }
        Ok(())
    }
}

fn number(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(*bytes.first_chunk().expect("this plugin wrote eight bytes"))
}

headrace_sdk::export!(Count as "count");
