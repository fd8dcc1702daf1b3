//! Logs, which go to standard error so that standard output carries only records.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::exit::Error;
use crate::run::progress::Stderr;

static IS_JSON: AtomicBool = AtomicBool::new(false);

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
        let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false);
        let logs = tracing_subscriber::registry().with(filter);
        match self.log_format {
            Format::Text => logs.with(lines.with_ansi(colour())).init(),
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

/// Whether standard error is for a program, and so may hold nothing but log lines.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

fn colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
