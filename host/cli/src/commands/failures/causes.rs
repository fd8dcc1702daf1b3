//! `failures causes`.

use std::io::Write;

use headrace_sandbox::sanitize;
use headrace_store::{CauseGroup, View};
use serde_json::json;

use super::selection::Selection;
use super::view::table;
use crate::exit::{Outcome, Status};
use crate::stored::{headline, stream};

const LISTED: usize = 20;

/// Count failed records by their cause, the most frequent first
///
/// Failures have one cause if they have the same node and kind, and their messages differ only in
/// numbers and quoted text. The other commands take a cause's id as --cause.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures causes flow.yaml --since 2h")]
pub struct Causes {
    #[command(flatten)]
    selection: Selection,
    /// List at most so many causes [default: 20, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Causes {
    pub fn run(self) -> Outcome {
        let places = self.selection.open()?;
        let Some(selected) = self.selection.select(&places)? else { return Ok(Status::Done) };
        let failures = selected.failures()?.map(|found| found.map(|(_, failure)| failure));
        let causes = headrace_store::Causes::of(failures, View::Whole)?;
        let limit = self.limit.unwrap_or(if self.json { usize::MAX } else { LISTED });
        let groups = &causes.groups[..limit.min(causes.groups.len())];
        stream(|out| {
            if self.json {
                return Ok(groups.iter().try_for_each(|it| writeln!(out, "{}", cause_json(it)))?);
            }
            let mut table = table(&["CAUSE", "RECORDS", "NODE", "KIND", "MESSAGE"]);
            for group @ CauseGroup { id, node, kind, records, .. } in groups {
                table.add_row([
                    id,
                    &records.to_string(),
                    &sanitize(node),
                    &sanitize(kind),
                    &headline(&group.message()),
                ]);
            }
            Ok(writeln!(out, "{}", table.trim_fmt())?)
        })?;
        let others = causes.records - groups.iter().map(|group| group.records).sum::<u64>();
        if others > 0 {
            tracing::info!("{others} more have other causes: see more with --limit or a filter");
        }
        Ok(Status::Done)
    }
}

pub fn cause_json(group: &CauseGroup) -> serde_json::Value {
    let CauseGroup { id, node, kind, records, .. } = group;
    json!({"cause": id, "node": node, "kind": kind, "message": group.message(), "records": records})
}
