mod text;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use headrace_connector::units::Span;
use headrace_plan::{PluginSource, open_sandbox};
use headrace_testkit::diff::{DiffOptions, DiffReport, Export, FileDiff, ignored_path, test_file};
use hyper::Method;
use indicatif::ProgressBar;

use crate::admin::client::Client;
use crate::admin::diff::{Update, request_body};
use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::output::{count, print};
use crate::run::signals;
use crate::stored::Location;

/// A diff of a running flow that is given no end has these.
const DEFAULT_LIMIT: u64 = 10_000;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);

const AFTER_HELP: &str = "\
Example:
  headrace diff flow.yaml enrich enrich/processor.wasm --for 5m --ignore .enriched_at
  headrace diff flow.yaml total --with 'filter={id, total}' --input sample.jsonl

Exit status:
  0  every record came out the same
  1  a record differed or failed, or none was compared
  2  bad arguments, or a candidate that does not load";

/// Compare a new version of a processor with the one that a flow runs
///
/// The candidate gets copies of the node's sessions, with the same records, state, tables and time.
/// Nothing that it does is committed, and the flow never waits for it. With neither --limit nor --for,
/// it ends after 10,000 records or a minute, or at the end of --input. Ctrl-C ends it with a report.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// The processor
    node: String,
    /// The candidate: a bundled plugin, a .wasm file or an oci:// reference [default: the node's own]
    plugin: Option<String>,
    /// A property of the candidate, in the place of the node's
    #[arg(long, value_name = "KEY=VALUE")]
    with: Vec<String>,
    /// The candidate's `limits`, or more to `allow` it. Only this grants HTTP or a writable folder
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Leave out what is expected to differ, such as .updated_at, .items[].id or headers.trace
    #[arg(long, value_name = "PATH", value_parser = ignored_path)]
    ignore: Vec<String>,
    /// Stop after so many records
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Stop after this time
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Span>,
    /// Run both versions on this file, or on standard input for `-`. No flow need be running
    #[arg(long, value_name = "FILE")]
    input: Option<String>,
    /// How the input is cut into records: lines, json, csv, whole or envelope [default: lines, or
    /// envelope for what `tap --json` prints]
    #[arg(long, value_name = "FORMAT", requires = "input")]
    format: Option<String>,
    /// A table that the node reads: a YAML or JSON file with a map from each key to its row
    #[arg(long, value_name = "NAME=FILE", requires = "input")]
    table: Vec<String>,
    /// Write the examples to this file, as cases for `headrace test`
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        self.export.as_deref().map(check_can_export).transpose().or_bad_input()?;
        let source = self.plugin.as_ref().map(|name| PluginSource::new(name, Path::new("")));
        let plugin = source.map(|it| it.read()).transpose().or_bad_input()?.unwrap_or_default();
        let has_end = self.limit.is_some() || self.duration.is_some() || self.input.is_some();
        let options = DiffOptions {
            plugin: self.plugin.clone(),
            with: self.with.clone(),
            set: self.set.clone(),
            ignore: self.ignore.clone(),
            limit: if has_end { self.limit } else { Some(DEFAULT_LIMIT) },
            duration: if has_end { self.duration.map(|it| it.0) } else { Some(DEFAULT_DURATION) },
            exports: self.export.is_some(),
        };

        let node = (&*self.location.flow, &*self.node);
        let (report, export) = match &self.input {
            None => self.follow(&options, &plugin)?,
            Some(input) => {
                let (sandbox, input) = (open_sandbox()?, (&**input, self.format.as_deref()));
                FileDiff::new(&sandbox, node, (&options, &plugin), &self.table, input)
                    .or_bad_input()?
                    .run()
            }
        };
        let has_colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        print(if self.json {
            serde_json::to_string(&report)?
        } else {
            text::report(&report, has_colour)
        })?;

        match &self.export {
            Some(path) if export.cases.is_empty() => {
                tracing::info!(
                    "there is no example to export, so {} is not written",
                    path.display()
                );
            }
            Some(path) => {
                let text = test_file(path, node, &options, &export)?;
                std::fs::write(path, text)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                tracing::info!("wrote {} to {}", count(export.cases.len(), "case"), path.display());
            }
            None => {}
        }
        Ok(if report.is_clean() { Status::Done } else { Status::Failed })
    }

    /// Has the running flow do the diff, until that ends or the operator interrupts it.
    fn follow(&self, options: &DiffOptions, plugin: &[u8]) -> Result<(DiffReport, Export), Error> {
        let (client, path) = (Client::new(&self.location)?, ["nodes", &self.node, "diff"]);
        let lines = client.post(&path, request_body(options, plugin)?)?;
        let (is_interrupted, progress) =
            (Arc::new(AtomicBool::new(false)), ProgressBar::new_spinner());
        let (mut latest, mut cases) = (None, Vec::new());
        let (mut has_ended, mut has_asked_to_end) = (false, false);
        for line in lines {
            match serde_json::from_slice(&line).context("cannot read the flow's answer")? {
                Update::Loading => progress.set_message("loading the candidate"),
                Update::Refused(why) => {
                    progress.finish_and_clear();
                    return Err(Error::bad_input(anyhow!(why)));
                }
                Update::Progress { report, mut export, is_final } => {
                    if latest.is_none() {
                        catch_interruption(is_interrupted.clone())?;
                        progress
                            .suspend(|| tracing::info!("comparing the records of {}", self.node));
                    }
                    progress.set_message(text::progress(&report));
                    cases.append(&mut export.cases);
                    (latest, has_ended) = (Some((*report, export)), is_final);
                }
            }
            progress.tick();
            if has_ended {
                break;
            } else if is_interrupted.load(Ordering::Relaxed) && !has_asked_to_end {
                client.ask::<()>(Method::DELETE, &path)?;
                has_asked_to_end = true;
            }
        }
        progress.finish_and_clear();
        let (mut report, mut export) = latest.context("the flow stopped before the diff began")?;
        export.cases = cases;
        report.notes.extend(
            (!has_ended).then(|| "The diff ended early, because the flow has stopped.".into()),
        );
        Ok((report, export))
    }
}

/// From now on SIGINT and SIGTERM set the flag. A second signal ends the process, in case the flow
/// does not answer.
fn catch_interruption(flag: Arc<AtomicBool>) -> io::Result<()> {
    signals::handle(move |_| {
        if flag.swap(true, Ordering::Relaxed) {
            std::process::exit(Status::Failed as i32);
        }
    });
    signals::catch()
}

/// A diff can take long, so a file that cannot be written is found before it.
fn check_can_export(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    anyhow::ensure!(!path.is_dir(), "--export takes a file, and {} is a folder", path.display());
    let cannot = || format!("--export cannot write {}", path.display());
    tempfile::tempfile_in(folder).map(drop).with_context(cannot)
}
