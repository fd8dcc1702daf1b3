//! The actions that use partition values, event time or tables.

use headrace_sdk::{
    Error, Processor, Record, Refusal, Relationship, Result, SUCCESS, Session, Setup,
};

fn shown(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn events(record: Record) {
    let session = record.session();
    let values = [
        shown(record.partition_value().map(String::from_utf8_lossy)),
        shown(record.try_event_time()),
        shown(record.mark()),
        shown(session.node_mark()),
        shown(record.came_from()),
    ];
    record.emit(SUCCESS, [&values, session.inputs()].concat().join(" ")).set_key(record.origin());
}

pub fn command(record: Record, text: &str, now: i64, interrupted: &mut bool) -> Result {
    let state = record.session().state();
    let number = |digits: &str| digits.parse::<i64>().map_err(Error::invalid);
    match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["set", time, key] => record.set_timer(key, number(time)?),
        ["cancel", time, key] => record.cancel_timer(key, number(time)?),
        ["fill", time, count] => {
            let time = number(time)?;
            (0..number(count)?).for_each(|n| record.set_timer(format!("#{n}"), time));
        }
        ["refuse", time, key] => {
            record.set_timer(key, number(time)?);
            return Err(Error::invalid("refused"));
        }
        ["repeat"] => record.set_timer("repeat", now + 10),
        ["flaky"] if !std::mem::replace(interrupted, true) => {
            return Err(Error::transient("not yet"));
        }
        ["stamp"] => _ = record.emit(SUCCESS, "stamped").set_timestamp(Some(7)),
        ["mark"] => _ = record.emit(SUCCESS, format!("mark {}", shown(record.mark()))),
        ["closing"] => {
            _ = record.emit(SUCCESS, if record.is_closing_tick() { "closing" } else { "open" })
        }
        ["put", letter] => state.put(record, [b"\xff", letter.as_bytes()].concat(), ""),
        ["count"] => _ = record.emit(SUCCESS, format!("count {}", state.scan("").count())),
        _ => {}
    }
    Ok(())
}

/// Counts each partition value's records in each minute.
pub struct Tally {
    late: Relationship,
}

impl Processor for Tally {
    type Config = ();

    fn new((): (), setup: &mut Setup) -> Result<Self, Refusal> {
        setup.partitioned();
        setup.event_time();
        Ok(Self { late: setup.relationship("late") })
    }

    fn process(&mut self, record: Record) -> Result {
        let end = (record.event_time().div_euclid(60_000) + 1) * 60_000;
        if record.mark().is_some_and(|mark| end <= mark) {
            record.transfer(self.late);
            return Ok(());
        }
        let state = record.session().state();
        let key =
            [format!("{end} ").as_bytes(), record.partition_value().unwrap_or_default()].concat();
        let before =
            state.get(&key).and_then(|digits| String::from_utf8(digits).ok()?.parse().ok());
        state.put(record, &key, (before.unwrap_or(0u64) + 1).to_string());
        record.set_timer(key, end);
        Ok(())
    }

    fn on_timer(&mut self, tick: Record, key: &[u8], _: i64) -> Result {
        let state = tick.session().state();
        tick.emit(SUCCESS, state.get(key).unwrap_or_default()).set_key(key);
        state.delete(tick, key);
        Ok(())
    }
}

pub fn look_up_all(session: &Session) -> Result {
    let records = session.all_records();
    let prices = session.table("prices").get_many(records.iter().map(|record| record.content()));
    for (record, price) in records.iter().zip(prices.iter()) {
        record.emit(SUCCESS, price.unwrap_or(b"unknown"));
        record.settle();
    }
    Ok(())
}
