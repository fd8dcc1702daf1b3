//! `failures replay` and `failures drop`.

use anyhow::anyhow;
use headrace_plan::yaml::Document;
use headrace_store::Changed;
use serde_json::json;

use super::selection::{Selected, Selection};
use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::{output, stored};

/// Send failed records back into the node that failed them
///
/// They leave the failure store and wait in the data directory, with no attempts counted. A running
/// flow takes them at once, and otherwise the next `headrace run` does. They come after records
/// that were read later, even those with the same key. Input that a source could not read, such as
/// a malformed CSV row, stays in the store.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures replay flow.yaml --node decode --kind trap")]
pub struct Replay {
    #[command(flatten)]
    selection: Selection,
    /// Replay every failure, as when nothing is picked
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
    /// Send them into this node instead
    #[arg(long, value_name = "NODE")]
    to: Option<String>,
    /// Also send on the input that a source could not read, as the bytes that it is
    #[arg(long)]
    raw: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Delete failed records for good
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures drop flow.yaml --kind invalid --until 7d")]
pub struct Remove {
    #[command(flatten)]
    selection: Selection,
    /// Drop every failure
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

const FILTERS: [&str; 8] = ["ids", "node", "kind", "since", "until", "origin", "text", "cause"];

impl Replay {
    pub fn run(self) -> Outcome {
        let Some(selected) = self.selection.select()? else {
            return self.report(0, 0, "");
        };
        let (selected, unreadable) =
            if self.raw { (selected, 0) } else { selected.without_unreadable()? };
        if unreadable > 0 && selected.records == 0 {
            return Err(Error::bad_input(anyhow!(why_unreadable_stays(unreadable))));
        }
        let targets = self.targets(&selected)?;
        let Changed { records, running } =
            selected.access.replay(&selected.filter, self.to.as_deref(), stored::now())?;
        tracing::warn!(
            "a replay is out of order: these records come after ones that were read later, even \
             those with the same key"
        );
        let when = if running { "now" } else { "at the next `headrace run`" };
        if unreadable > 0 {
            tracing::warn!("{}", why_unreadable_stays(unreadable));
        }
        self.report(records, unreadable, &format!(", to enter `{targets}` {when}"))
    }

    fn report(&self, records: u64, unreadable: u64, rest: &str) -> Outcome {
        if self.json {
            output::print(json!({"replayed": records, "unreadable": unreadable}))?;
        } else {
            output::print(format_args!(
                "replayed {}{rest}",
                output::count(records as usize, "record")
            ))?;
        }
        Ok(Status::Done)
    }

    /// Records that were queued for a node that is gone would wait for ever.
    fn targets(&self, selected: &Selected) -> Result<String, Error> {
        let path = &self.selection.location.flow;
        let (_, flow) = Document::read(path).or_bad_input()?;
        let exists = |name: &str| {
            let sections = ["sources", "processors", "sinks"];
            sections.iter().any(|section| flow.or_null(section).get(name).is_some())
        };
        let targets = match &self.to {
            Some(to) => vec![to.as_str()],
            None => selected.nodes.iter().map(String::as_str).collect(),
        };
        match targets.iter().find(|name| !exists(name)) {
            None => Ok(targets.join("`, `")),
            Some(name) => Err(Error::bad_input(anyhow!(
                "{} has no node `{name}`, so nothing was replayed. Name one with --to",
                path.display()
            ))),
        }
    }
}

impl Remove {
    pub fn run(self) -> Outcome {
        if self.selection.is_everything() && !self.all {
            return Err(Error::bad_input(anyhow!(
                "the failure store may hold the only copy of a record, so say which to drop: give \
                 ids, a filter or --all"
            )));
        }
        let records = match self.selection.select()? {
            Some(selected) => selected.access.remove(&selected.filter, stored::now())?.records,
            None => 0,
        };
        if self.json {
            output::print(json!({"dropped": records}))?;
        } else {
            output::print(format_args!("dropped {}", output::count(records as usize, "record")))?;
        }
        Ok(Status::Done)
    }
}

/// A row cannot be parsed again without its file, which has the header and the encoding. Sent on as
/// it is, it would reach nodes that expect what the source makes of a row.
pub fn why_unreadable_stays(failures: u64) -> String {
    format!(
        "a replay leaves {} in the store, as input that a source could not read. Correct that in a \
         file for the source to read, and drop it from the store. `headrace failures replay --raw` \
         sends it on unparsed",
        output::count(failures as usize, "failure")
    )
}
