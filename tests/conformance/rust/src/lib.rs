//! The conformance plugin in Rust. The cases one folder up say what each action does.

mod streams;

use std::io::Read;
use std::time::Duration;

use headrace_sdk::{
    Batch, Context, Error, Output, Processor, Record, Refusal, Relationship, Result, SUCCESS,
    Session, SessionProcessor, Setup, Size, http, log,
};

headrace_sdk::choices! {
    enum Colour { Red = "red", Green = "green" }
}

headrace_sdk::properties! {
    struct Config {
        /// What to do.
        action: String,
        text: String = "plain",
        count: i64 = 2,
        wait: Duration = "5s",
        max_size: Size = "1KiB",
        ratio: f64 = 0.5,
        flag: bool = false,
        colour: Colour = "red",
        words: Vec<String> = ["a"],
    }
}

struct Actions<const TOMBSTONES: bool> {
    config: Config,
    other: Relationship,
    seen: i64,
    interrupted: bool,
}

impl<const TOMBSTONES: bool> Processor for Actions<TOMBSTONES> {
    type Config = Config;
    const TOMBSTONES: bool = TOMBSTONES;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        let count = u32::try_from(config.count).map_err(|_| "count must not be negative")?;
        match config.action.as_str() {
            "obey" | "state" | "churn" => setup.stateful(),
            "merge" => setup.batch(Batch {
                records: Some(count),
                wait: Some(config.wait),
                ..Batch::default()
            }),
            "ticks" => setup.every(config.wait),
            "only-other" => setup.omit_success(),
            "declares" => {
                setup.partitioned();
                setup.event_time();
                setup.inputs(count);
                setup.mark_lag(config.wait);
            }
            "timers" | "session-timers" => setup.event_time(),
            "lookup-all" => setup.table("prices"),
            _ => {}
        }
        Ok(Self { config, other: setup.relationship("other"), seen: 0, interrupted: false })
    }

    fn process(&mut self, record: Record) -> Result {
        match self.config.action.as_str() {
            "transform" => {
                _ = record.emit(SUCCESS, format!("{}{}", self.config.text, record.text()?))
            }
            "copy" => _ = record.emit(SUCCESS, record.content()),
            "clear" => {
                _ = record
                    .transfer(SUCCESS)
                    .remove_key()
                    .set_headers::<&str, &str>([])
                    .set_timestamp(None)
            }
            "tombstones" => _ = emit_nullable(record, record.is_tombstone().then_some(b"was null")),
            "split" => {
                for (index, part) in record.text()?.split(',').enumerate() {
                    record.emit(SUCCESS, part).set_attribute("fragment.index", index.to_string());
                }
            }
            "attributes" => attributes(record),
            "swap" => swap(record),
            "properties" => self.show_properties(record),
            "obey" => self.obey(record)?,
            "state" => self.state(record)?,
            "grow" => {
                let mut writer = record.writer(SUCCESS);
                (0..self.config.count).for_each(|_| writer.append(record.content()));
                writer.finish();
            }
            "rewrite" => _ = record.emit_json(SUCCESS, &record.json::<Vec<String>>()?)?,
            "measure" => {
                let mut content = Vec::new();
                record.reader().read_to_end(&mut content).or_invalid("unreadable")?;
                let commas = content.iter().filter(|&&byte| byte == b',').count();
                record.emit(SUCCESS, format!("{} {commas}", record.size()));
            }
            "talk" => talk(record)?,
            "churn" => self.churn(record),
            "fetch" => self.fetch(record)?,
            "events" | "declares" => streams::events(record),
            "timers" | "session-timers" => streams::command(
                record,
                record.text()?,
                record.event_time(),
                &mut self.interrupted,
            )?,
            "lookup" => {
                let price = record.session().table("prices").get(record.content());
                emit_nullable(record, price.as_deref());
            }
            _ if record.content() == b"drop" => {}
            _ => {
                _ = record.transfer(if record.content() == b"other" { self.other } else { SUCCESS })
            }
        }
        Ok(())
    }

    fn tick(&mut self, tick: Record) -> Result {
        if matches!(self.config.action.as_str(), "ticks" | "timers") {
            let kind = if tick.is_last_tick() { "last" } else { "tick" };
            tick.emit(SUCCESS, format!("{kind} {}", tick.session().now_ms()));
        }
        Ok(())
    }

    fn on_timer(&mut self, tick: Record, key: &[u8], time: i64) -> Result {
        tick.session().count("fired", 1);
        if key.starts_with(b"#") {
            return Ok(());
        }
        let text = String::from_utf8_lossy(key);
        tick.emit(SUCCESS, format!("{time}: {text}"));
        streams::command(tick, &text, time, &mut self.interrupted)
    }
}

impl<const TOMBSTONES: bool> Actions<TOMBSTONES> {
    fn first_time(&mut self) -> bool {
        !std::mem::replace(&mut self.interrupted, true)
    }

    fn show_properties(&self, record: Record) {
        let Config { text, count, wait, max_size, ratio, flag, colour, words, .. } = &self.config;
        let (wait, flag, colour) =
            (wait.as_millis(), u8::from(*flag), format!("{colour:?}").to_lowercase());
        let output = record
            .emit(SUCCESS, format!("{text} {count} {wait} {} {ratio} {flag} {colour}", max_size.0));
        output.set_attribute("words", format!("[\"{}\"]", words.join("\",\"")));
    }

    fn obey(&mut self, record: Record) -> Result {
        let (word, session, wait) = (record.text()?, record.session(), self.config.wait);
        let output = record.transfer(SUCCESS);
        session.state().put(record, word, "seen");
        match word {
            "invalid" => return Err(Error::invalid("refusé")),
            "transient" if i64::from(record.attempts()) < self.config.count => {
                return Err(Error::transient("not yet"));
            }
            "slow" if record.attempts() == 0 => {
                return Err(Error::transient("later").with_penalty(wait));
            }
            "trap" => panic!("trap on purpose"),
            "penalize" => _ = output.penalize(Some(wait)),
            "yield" => session.yield_for(Some(wait), "resting"),
            "postpone" if self.first_time() => session.postpone(Some(wait), "postponed"),
            "sleep" => std::thread::sleep(Duration::from_millis(100)),
            _ => {}
        }
        Ok(())
    }

    fn checkpoint(&mut self, session: &Session) -> Result {
        for record in session.records() {
            record.transfer(SUCCESS);
            record.settle();
            match record.text()? {
                "commit" => session.commit(),
                "rollback" if self.first_time() => session.rollback(),
                "penalized" if self.first_time() => {
                    session.rollback_penalized(Some(self.config.wait))
                }
                "error" => return Err(Error::invalid("the whole trigger")),
                _ => {}
            }
        }
        Ok(())
    }

    fn state(&self, record: Record) -> Result {
        let state = record.session().state();
        match record.text()?.split(' ').collect::<Vec<_>>()[..] {
            ["put", key, value] => state.put(record, key, value),
            ["lend", key, value] => state.put_expiring(record, key, value, self.config.wait),
            ["delete", key] => state.delete(record, key),
            ["get", key] => _ = emit_nullable(record, state.get(key).as_deref()),
            ["scan", prefix] => state
                .scan(prefix)
                .for_each(|(key, value)| _ = record.emit(SUCCESS, value).set_key(key)),
            ["fill", prefix] => {
                (0..self.config.count).for_each(|n| state.put(record, format!("{prefix}{n}"), ""))
            }
            ["count", prefix] => _ = record.emit(SUCCESS, state.scan(prefix).count().to_string()),
            _ => return Err(Error::invalid("no such command")),
        }
        Ok(())
    }

    fn fetch(&self, record: Record) -> Result {
        let url = format!("{}{}", self.config.text, record.text()?);
        let request = match self.config.flag {
            true => http::Request::post(url).body("é".repeat(5000)),
            false => http::Request::get(url).body(String::new()),
        };
        let response =
            http::send(request.or_invalid("bad URL")?, record.session().time_left() / 2)?;
        match response.status() {
            status if status.is_server_error() => return Err(Error::transient(status)),
            status if status.is_client_error() => return Err(Error::invalid(status)),
            _ => record.emit(SUCCESS, response.body()),
        };
        Ok(())
    }

    fn churn(&mut self, record: Record) {
        let output = record.emit(SUCCESS, record.content());
        self.seen += 1;
        if self.seen % 1000 == 0 {
            let session = record.session();
            output.set_key(record.key().unwrap_or_default()).set_headers(headers(record));
            output.set_attribute("a", record.attribute("filename").unwrap_or_default());
            session.state().put(
                record,
                "last",
                session.state().get("last").as_deref().unwrap_or(record.content()),
            );
            session.count("batches", 1);
        }
        if self.seen == self.config.count {
            record.emit(self.other, self.seen.to_string());
        }
    }
}

fn emit_nullable<'s>(record: Record<'s>, content: Option<&[u8]>) -> Output<'s> {
    content.map_or_else(|| record.emit_tombstone(SUCCESS), |content| record.emit(SUCCESS, content))
}

fn headers(record: Record<'_>) -> Vec<(String, Option<&[u8]>)> {
    record
        .headers()
        .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), value))
        .collect()
}

fn attributes(record: Record) {
    let listed =
        record.attributes().find(|(name, _)| *name == "in").map_or("missing", |(_, value)| value);
    let output =
        record.transfer(SUCCESS).set_attribute("out", record.attribute("in").unwrap_or("missing"));
    output
        .remove_attribute("gone")
        .set_attribute("listed", listed)
        .set_attribute("came-by", record.came_by());
}

fn swap(record: Record) {
    let output = emit_nullable(record, record.key()).set_key(record.content());
    output.set_headers(headers(record).into_iter().rev().chain([("added".to_owned(), None)]));
    output.set_timestamp(Some(record.timestamp().map_or(7, |timestamp| timestamp + 1)));
}

fn talk(record: Record) -> Result {
    println!("printed {}", record.text()?);
    log::warn(format!("logged {}", record.text()?));
    record.session().count("bytes", record.size());
    record.report_send("test://sent", true);
    record.report_receive("test://received");
    record.transfer(SUCCESS);
    Ok(())
}

fn merge(session: &Session) -> Result {
    let records = session.all_records();
    session.merge(
        &records,
        SUCCESS,
        records.iter().map(|record| record.content()).collect::<Vec<_>>().join(&b'+'),
    );
    records.into_iter().for_each(Record::settle);
    Ok(())
}

/// Whether a `Processor` sees tombstones is part of its type, so one plugin that does both needs two.
enum Conformance {
    Usual(Actions<false>),
    Tombstones(Actions<true>),
    Tally(streams::Tally),
}

impl SessionProcessor for Conformance {
    type Config = Config;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        Ok(match config.action.as_str() {
            "tombstones" => Self::Tombstones(SessionProcessor::new(config, setup)?),
            "tally" => Self::Tally(SessionProcessor::new((), setup)?),
            _ => Self::Usual(SessionProcessor::new(config, setup)?),
        })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        match self {
            Self::Usual(actions) if actions.config.action == "merge" => merge(session),
            Self::Usual(actions) if actions.config.action == "checkpoint" => {
                actions.checkpoint(session)
            }
            Self::Usual(actions) if actions.config.action == "lookup-all" => {
                streams::look_up_all(session)
            }
            Self::Usual(actions) if actions.config.action == "session-timers" => {
                session.for_each(|record| match record.is_mark_tick() {
                    true => record.fire_timers(|key, time| actions.on_timer(record, key, time)),
                    false => actions.process(record),
                });
                Ok(())
            }
            Self::Tally(tally) => tally.on_trigger(session),
            Self::Usual(actions) => actions.on_trigger(session),
            Self::Tombstones(actions) => actions.on_trigger(session),
        }
    }
}

headrace_sdk::export!(Conformance);
