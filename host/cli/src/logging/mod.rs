//! Logs, which go to standard error so that standard output carries only records.

mod parts;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use headrace_sandbox::Secrets;
use parking_lot::RwLock;
use serde_json::Value;
use tracing::Metadata;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::exit::Error;
use crate::run::progress::Stderr;

static IS_JSON: AtomicBool = AtomicBool::new(false);
static SECRETS: OnceLock<Secrets> = OnceLock::new();
/// The field `flow` as it is added to each line, with its separator. It is empty until a flow runs.
static FLOW_FIELD: RwLock<String> = RwLock::new(String::new());

/// The targets whose lines hold only our own words, or text that was masked on its way to them.
/// Connectors and libraries log for themselves, so their lines are masked here.
const ALREADY_MASKED: [&str; 6] = [
    "headrace",
    "headrace_engine",
    "headrace_plan",
    "headrace_sandbox",
    "headrace_store",
    "headrace_testkit",
];

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Options {
    /// How logs are written to standard error
    #[arg(long, global = true, env = "HEADRACE_LOG_FORMAT", default_value = "text")]
    log_format: Format,
    /// The least serious messages to log
    #[arg(long, global = true, env = "HEADRACE_LOG_LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl Options {
    pub fn install(&self) {
        IS_JSON.store(matches!(self.log_format, Format::Json), Ordering::Relaxed);
        let level = match self.log_level {
            Level::Debug => LevelFilter::DEBUG,
            Level::Info => LevelFilter::INFO,
            Level::Warn => LevelFilter::WARN,
            Level::Error => LevelFilter::ERROR,
        };
        // Below `warn`, libraries log their internals, which can include queries and credentials.
        let filter = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_targets([("headrace", level), ("guest", level)])
            // It warns of each bad call, which would let a plugin flood the log.
            .with_target("wasmtime_wasi", LevelFilter::OFF)
            // The connector reports Kafka's errors itself, and the crate takes a closed consumer for one.
            .with_target("rdkafka", LevelFilter::OFF);
        let lines = tracing_subscriber::fmt::layer().with_writer(Lines).with_target(false);
        let logs = tracing_subscriber::registry().with(filter);
        match self.log_format {
            Format::Text => {
                logs.with(lines.with_ansi(colour()).fmt_fields(parts::TextFields)).init()
            }
            Format::Json => logs.with(lines.json().flatten_event(true)).init(),
        }
    }

    /// Says why a command stopped.
    pub fn report(&self, error: &Error) {
        match self.log_format {
            Format::Text => eprintln!("error: {error}"),
            Format::Json => tracing::error!("{error}"),
        }
    }
}

/// Keeps these out of the log from now on.
pub fn mask(secrets: &Secrets) {
    SECRETS.get_or_init(|| secrets.clone());
}

/// Gives each later line of the log the field `flow`, with this value.
pub fn name_flow(name: &str) {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
    *FLOW_FIELD.write() = if is_json() {
        format!(r#","flow":{}"#, Value::from(name))
    } else if is_plain {
        format!(" flow={name}")
    } else {
        format!(" flow={name:?}")
    };
}

/// Gives each line of the log its writer.
struct Lines;

/// Writes whole lines to standard error, without these secrets and with the flow's name.
struct Line(Option<&'static Secrets>);

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(SECRETS.get())
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        let package = event.target().split("::").next().unwrap_or_default();
        Line(SECRETS.get().filter(|_| !ALREADY_MASKED.contains(&package)))
    }
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let text = match self.0 {
            Some(secrets) => Cow::Owned(masked(&text, secrets)?),
            None => text,
        };
        let text = if is_json() { parts::name_owner_in_json(text) } else { text };
        // The subscriber can add a field to every line only through a span, which each thread would
        // have to enter, and librdkafka's and tokio's threads are not ours.
        let end = if is_json() { "}\n" } else { "\n" };
        let named =
            format!("{}{}{end}", text.strip_suffix(end).unwrap_or(&text), FLOW_FIELD.read());
        Stderr.write_all(named.as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Stderr.flush()
    }
}

/// The line, with the secrets in its message masked.
fn masked(line: &str, secrets: &Secrets) -> io::Result<String> {
    if !is_json() {
        let (time, rest) = line.trim_end().split_once(' ').unwrap_or_default();
        return Ok(format!("{time} {}\n", secrets.mask(None, rest)));
    }
    let mut fields: serde_json::Map<String, Value> = serde_json::from_str(line)?;
    if let Some(Value::String(message)) = fields.get_mut("message") {
        *message = secrets.mask(None, message).into_owned();
    }
    Ok(format!("{}\n", Value::Object(fields)))
}

/// Whether standard error is for a program, and so may hold nothing but log lines.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

fn colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
