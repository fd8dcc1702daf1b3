//! The internal `extract` plugin, in which the host runs the filters of `partition-by` and `event-time`.

mod time;

use std::time::Duration;

use headrace_filter::{Document, Filter, Format, Value};
use headrace_primitives::are_equal;
use headrace_sdk::{Error, Map, Processor, Record, Refusal, Result, SUCCESS, Setup};

use time::{TimeRules, Unit};

const TIME_SETTING: &str = "event-time.from";
/// Stands in the output for the time, in a node without `event-time`.
const NO_TIME: i64 = i64::MIN;

headrace_sdk::properties! {
    /// Works out each record's event time and partition value.
    ///
    /// A record is `invalid`, or has one output: the time in milliseconds as 8 bytes, little-endian, and then the
    /// value's bytes. The relationship by which the record came chooses its filters.
    struct Config {
        /// The filter for the partition value, for each entry of the node's `from`.
        values: Map,
        /// What messages call those filters. A table's is its `key`.
        value_setting: String = "partition-by",
        /// The filter for the time, for each entry of the node's `from`. Without one, it is the record's timestamp.
        times: Map,
        /// Whether to work out a time.
        timed: bool = false,
        /// The unit of a time that is a number: `ms`, `s`, or empty if the flow gives none.
        unit: String = "",
        /// How far past the clock a time may be.
        ahead: Duration = "1h",
    }
}

/// A filter, with what its messages need.
struct Setting {
    /// The entry of the node's `from` that it is for.
    entry: String,
    /// The setting's name and the filter's text.
    label: String,
    filter: Filter,
}

struct Extract {
    values: Vec<Setting>,
    times: Vec<Setting>,
    /// `None` if no time is wanted.
    rules: Option<TimeRules>,
    document: Document,
}

/// A record's content, as the filters are given it.
struct Input {
    value: Value,
    is_tombstone: bool,
    /// Why the content is not JSON. The filters then get it as one string.
    not_json: Option<Error>,
}

impl Processor for Extract {
    type Config = Config;
    const TOMBSTONES: bool = true;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let unit = match config.unit.as_str() {
            "" => None,
            "ms" => Some(Unit::Milliseconds),
            "s" => Some(Unit::Seconds),
            other => return Err(format!("`event-time.unit` is `ms` or `s`, not `{other}`").into()),
        };
        let values = Setting::compile(&config.value_setting, config.values)?;
        let times = Setting::compile(TIME_SETTING, config.times)?;
        let document = Document::new(values.iter().chain(&times).map(|setting| &setting.filter));
        let rules = config.timed.then_some(TimeRules { unit, ahead: config.ahead });
        Ok(Self { values, times, rules, document })
    }

    fn process(&mut self, record: Record) -> Result {
        let (entry, document) = (record.came_by().as_bytes(), &mut self.document);
        let is_for_entry = |setting: &&Setting| are_equal(setting.entry.as_bytes(), entry);
        let (value_setting, time_setting) =
            (self.values.iter().find(is_for_entry), self.times.iter().find(is_for_entry));
        let mut settings = value_setting.iter().chain(&time_setting);
        let is_needed = settings.any(|setting| setting.filter.may_read_content());
        let input = Input::load(document, record, is_needed)?;

        let value = value_setting.map(|setting| setting.run(document, &input)).transpose()?;
        let now = record.session().now_ms();
        let time = match (self.rules, time_setting) {
            (None, _) => NO_TIME,
            (Some(rules), Some(setting)) => {
                let time = setting.run(document, &input)?;
                let text = document.to_text(time).unwrap_or_default();
                rules.read(&text, now).map_err(|cause| setting.error(cause))?
            }
            // A `unit` beside filters is meant for them, and timestamps are then milliseconds as usual.
            (Some(rules), None) if self.times.is_empty() => timestamp(record, rules, now)?,
            (Some(rules), None) => {
                let unit = rules.unit.and(Some(Unit::Milliseconds));
                timestamp(record, TimeRules { unit, ..rules }, now)?
            }
        };
        record.emit_with(SUCCESS, |out| {
            out.extend_from_slice(&time.to_le_bytes());
            if let Some(value) = value {
                document.write_key(value, out);
            }
            Ok(())
        })?;
        Ok(())
    }
}

fn timestamp(record: Record, rules: TimeRules, now: i64) -> Result<i64> {
    let Some(timestamp) = record.timestamp() else {
        return Err(Error::invalid(
            "`event-time`: the record has no timestamp; say where its time is, as in `event-time: {from: .at}`",
        ));
    };
    rules.of_integer(timestamp, now).map_err(|cause| {
        Error::invalid(cause).context("`event-time`, which reads the record's timestamp")
    })
}

impl Input {
    fn load(document: &mut Document, record: Record, is_needed: bool) -> Result<Self> {
        if !is_needed {
            document.load_without_content(record);
            return Ok(Self { value: Value::NULL, is_tombstone: false, not_json: None });
        }
        let (value, not_json) = match document.load(record, Format::Json) {
            Ok(value) => (value, None),
            Err(error) => (document.load(record, Format::Text)?, Some(error)),
        };
        Ok(Self { value, is_tombstone: record.is_tombstone(), not_json })
    }
}

impl Setting {
    fn compile(name: &str, Map(entries): Map) -> Result<Vec<Self>, String> {
        let compile = |(entry, code): (String, String)| {
            let filter = Filter::of_property(name, &code)?;
            Ok(Self { entry, label: format!("`{name}: {}`", code.trim()), filter })
        };
        entries.into_iter().map(compile).collect()
    }

    /// The filter's one output, which is not blank.
    #[inline]
    fn run(&self, document: &mut Document, input: &Input) -> Result<Value> {
        match self.filter.at_most_one(document, input.value) {
            Ok(Some(value)) if !document.is_blank(value) => Ok(value),
            outcome => Err(self.explain(outcome, input)),
        }
    }

    /// Why a record that the filter gave this for is `invalid`.
    #[cold]
    fn explain(&self, outcome: Result<Option<Value>>, input: &Input) -> Error {
        let cause = match outcome {
            Ok(_) => {
                "the value is null or missing, or has nothing but nulls in it; correct the filter, \
                      give a default with `//`, or drop such records before this node"
                    .to_owned()
            }
            Err(error) => error.to_string(),
        };
        match &input.not_json {
            _ if !self.filter.may_read_content() => self.error(cause),
            Some(error) => self.error(format!(
                "{error}; decode it before this node, or read `$key` or `$headers` instead"
            )),
            None if input.is_tombstone => self.error(
                "the record is a tombstone, which has no content; read `$key`, `$headers` or `$timestamp` \
                 instead, or drop tombstones before this node",
            ),
            None => self.error(cause),
        }
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(cause).context(&self.label)
    }
}

headrace_sdk::export!(Extract as "extract");
