//! What a run says when it ends.

use std::io::Write;
use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use headrace_core::Entry;
use headrace_engine::{FAILURE_STORE, Node, Summary};
use indicatif::HumanCount;

use super::words;

/// Of the host's own nodes, only a failure store that got something.
pub fn is_worth_a_row(node: &Node) -> bool {
    let status = &node.status;
    let is_used = status.stats.records_in > 0 || status.queue.records() > 0;
    status.stores_for.is_none() && (is_used || *status.spec.name != *FAILURE_STORE)
}

pub fn print(summary: &Summary, flow: &Path, data_dir: Option<&Path>) {
    let rows = summary.snapshot.nodes.iter().filter(|node| is_worth_a_row(node)).map(|node| {
        let stats = &node.status.stats;
        (&node.status.spec.name, [stats.records_in, stats.records_out(), stats.failed()])
    });
    if crate::logging::is_json() {
        for (node, [records_in, records_out, failed]) in rows {
            tracing::info!(%node, records_in, records_out, failed, "finished");
        }
    } else {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(["node", "in", "out", "failed"]);
        for (node, counts) in rows {
            table.add_row(
                [node.to_string()]
                    .into_iter()
                    .chain(counts.map(|count| HumanCount(count).to_string())),
            );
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

    for lane in
        summary.snapshot.lanes.iter().map(|lane| &lane.status).filter(|lane| lane.unfinished > 0)
    {
        let (name, records) = (&lane.name, words::records(lane.unfinished as u64));
        match (lane.entry, lane.watermark) {
            (Entry::Source(_), Some(from)) => tracing::warn!(
                lane = %name,
                "{records} did not finish, so the lane will be read again from position {}",
                from.0
            ),
            _ => {
                tracing::warn!(lane = %name, "{records} did not finish, and will be read again from the data directory")
            }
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
