//! What a run says when it ends.

use std::io::Write;
use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use headrace_core::{Entry, LaneStatus};
use headrace_engine::{Lane, Node, Summary};
use headrace_plan::FAILURE_STORE;
use headrace_sandbox::sanitize;
use indicatif::HumanCount;

use super::outputs::Outputs;
use super::words;

/// Of the host's own nodes, only a failure store that got something.
pub fn is_worth_a_row(node: &Node) -> bool {
    let status = &node.status;
    let is_used = status.stats.records_in > 0 || status.queue.records() > 0;
    status.stores_for.is_none() && (is_used || *status.spec.name != *FAILURE_STORE)
}

pub fn print(summary: &Summary, flow: &Path, data_dir: Option<&Path>) {
    let nodes = summary.snapshot.nodes.iter().filter(|node| is_worth_a_row(node));
    let nodes = nodes.map(|Node { status, .. }| {
        (&status.spec.name, status.stats.records_in, Outputs::of(status))
    });
    if crate::logging::is_json() {
        for (node, records_in, outputs) in nodes {
            let ([records_out, dropped, failed], removed) = (outputs.totals(), outputs.removed);
            tracing::info!(%node, records_in, records_out, dropped, removed, failed, "finished");
            for (relationship, sent) in outputs.sent.iter().filter(|(_, sent)| sent.records > 0) {
                let (records, dropped) = (sent.records, sent.dropped);
                tracing::info!(%node, %relationship, records, dropped, "sent");
            }
        }
    } else {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(["node", "in", "out", "dropped", "failed"]);
        for (node, records_in, outputs) in nodes {
            let counts = [records_in].into_iter().chain(outputs.totals());
            let counts = counts.map(|count| HumanCount(count).to_string());
            table.add_row([node.to_string()].into_iter().chain(counts));
            for (label, cells) in outputs.rows() {
                table.add_row([label, String::new()].into_iter().chain(cells));
            }
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 3 }, 0));
            column.set_cell_alignment(if index == 0 {
                CellAlignment::Left
            } else {
                CellAlignment::Right
            });
        }
        // The run is over, whether or not anyone is left to read this.
        writeln!(std::io::stderr(), "{}", table.trim_fmt()).ok();
    }

    for Lane { status: lane, .. } in &summary.snapshot.lanes {
        if lane.unfinished > 0 {
            let (records, fate) = (words::records(lane.unfinished as u64), fate(summary, lane));
            tracing::warn!(lane = %lane.name, "{records} did not finish, {fate}");
        }
    }
    for Node { status, crossing, .. } in &summary.snapshot.nodes {
        if crossing.is_some_and(|crossing| crossing.unfinished > 0) {
            let node = &status.spec.name;
            tracing::warn!(%node, "its crossing did not finish, and will be read again from where it got to");
        }
    }
    if summary.stored_failures() > 0 {
        let data_dir =
            data_dir.map(|dir| format!(" --data-dir {}", dir.display())).unwrap_or_default();
        tracing::warn!(
            "{} went to the failure store: see `headrace failures list {}{data_dir}`",
            words::records(summary.stored_failures()),
            flow.display()
        );
    }
}

/// What becomes of a lane's unfinished records.
fn fate(summary: &Summary, lane: &LaneStatus) -> String {
    let Entry::Source(source) = lane.entry else {
        return "and will be read again from the data directory".into();
    };
    let (nodes, plan) = (&summary.snapshot.nodes, &summary.snapshot.plan);
    let source = nodes.iter().find(|node| node.status.id == source);
    let abilities = source.and_then(|node| plan.abilities(&node.status.spec.name));
    if abilities.is_some_and(|it| !it.can_read_again) {
        return "and this source cannot read its input again: send it once more".into();
    }
    let first = summary.first_unfinished.get(&lane.id);
    let first = first.map_or("the first of them".into(), |origin| sanitize(&origin.to_string()));
    format!("so the lane will be read again from {first}")
}
