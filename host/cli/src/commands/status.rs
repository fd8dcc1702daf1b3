use std::io::{IsTerminal, Write};
use std::thread::sleep;
use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use headrace_sandbox::{identity, sanitize};
use hyper::Method;
use indicatif::HumanCount;
use serde_json::Value;
use tokio::time::error::Elapsed;

use crate::admin::client::Client;
use crate::admin::compiling::Starting;
use crate::admin::status::{GuestMemory, Node, Status};
use crate::exit::Outcome;
use crate::run::words;
use crate::stored::{Location, stream};

const REFRESH: Duration = Duration::from_secs(1);
/// Between the two readings that the first rates are taken from.
const GLANCE: Duration = Duration::from_millis(500);
/// The lanes that are furthest behind are listed, and `--json` has them all.
const LANES: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Show what each node of a running flow is doing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace status flow.yaml --watch")]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// Show it again every second, until the flow stops
    #[arg(long, short)]
    watch: bool,
    /// Print it as JSON, on one line
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let client = Client::new(&self.location)?;
        // As a `Value`, so that `--json` passes on all that a newer host says.
        let read = || client.ask::<Value>(Method::GET, &["status"]);
        let mut now = loop {
            match read() {
                Err(error) if self.watch && error.is::<Starting>() => tracing::info!("{error}"),
                answer => break answer?,
            }
            sleep(REFRESH);
        };
        let mut earlier = now.clone();
        if !self.json {
            sleep(GLANCE);
            now = read()?;
        }
        stream(|out| {
            loop {
                if self.json {
                    writeln!(out, "{now}")?;
                } else {
                    let (lead, tail) = match (self.watch, out.get_ref().is_terminal()) {
                        (true, true) => (CLEAR_SCREEN, ""),
                        (true, false) => ("", "\n"),
                        (false, _) => ("", ""),
                    };
                    let [now, earlier] = [now.clone(), earlier].map(serde_json::from_value);
                    writeln!(out, "{lead}{}{tail}", describe(&now?, &earlier?))?;
                }
                out.flush()?;
                if !self.watch {
                    return Ok(());
                }
                sleep(REFRESH);
                match read() {
                    Ok(next) => earlier = std::mem::replace(&mut now, next),
                    Err(error) if error.is::<Elapsed>() => anyhow::bail!("{error}"),
                    Err(error) => {
                        tracing::debug!("{error}");
                        tracing::info!("the flow has stopped");
                        return Ok(());
                    }
                }
            }
        })
    }
}

fn describe(now: &Status, earlier: &Status) -> String {
    let mut title = format!("{}: {}, up {}", now.flow, now.stage, span(now.uptime_seconds));
    if now.guest_memory.used_bytes > 0 {
        let GuestMemory { used_bytes, budget_bytes } = now.guest_memory;
        title += &format!(", guest-memory {} of {}", ByteSize(used_bytes), ByteSize(budget_bytes));
    }
    let mut notes: Vec<_> = now.compiling.iter().map(|it| format!("The host {it}.")).collect();
    if now.failure_store.records > 0 {
        notes.push(format!("The failure store has {}.", words::records(now.failure_store.records)));
    }
    for node in &now.nodes {
        notes.extend(node.failing.iter().map(|failing| format!("{}: {}", node.name, failing.text)));
        notes.extend(version_note(node).map(|note| format!("{}: {note}", node.name)));
        if node.waits_for_memory {
            notes.push(format!("{}: some of its work waits for room in guest-memory", node.name));
        }
        notes.extend(keyed_notes(node).map(|note| format!("{}: {note}", node.name)));
    }
    notes.extend(now.nodes.iter().filter_map(table_note));
    for refused in &now.refused {
        notes.push(format!("{}: {}", refused.text, refused.cause));
        notes.extend(refused.cause.help.iter().map(|help| format!("  help: {help}")));
    }
    notes.extend(now.storage_fault.iter().map(|why| format!("The data directory fails: {why}")));
    let notes: Vec<_> = notes.iter().map(|note| sanitize(note)).collect();

    let parts = [sanitize(&title), nodes(now, earlier), lanes(now), plugins(now), notes.join("\n")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// That the node was rolled back, or that its version is on probation.
fn version_note(node: &Node) -> Option<String> {
    let rolled_back = node.rolled_back.as_ref().map(|it| format!("{} (at {})", it.text, it.since));
    let until = node.probation_until.as_ref();
    rolled_back.or(until.map(|until| format!("its new version is on probation until {until}")))
}

/// What a table has, and what it lacks.
fn table_note(node: &Node) -> Option<String> {
    let table = node.table.as_ref().filter(|table| table.loaded || table.failed > 0)?;
    let lost = match table.failed {
        0 => String::new(),
        count => format!(
            " {} failed on the way to it, so some rows may be old or missing.",
            words::records(count)
        ),
    };
    Some(format!("The table {} has {}.{lost}", node.name, words::rows(table.rows)))
}

/// How far a node with `partition-by` or `event-time` has got, and what it waits for.
fn keyed_notes(node: &Node) -> impl Iterator<Item = String> {
    let mark = node.mark.as_ref().map(|mark| match (&mark.time, &mark.waits_for) {
        (Some(time), Some(lane)) => format!("its mark is {time}, and waits for the lane {lane}"),
        (Some(time), None) => format!("its mark is {time}"),
        (None, Some(lane)) => format!("it has no mark yet, and waits for the lane {lane}"),
        (None, None) => "it has no mark yet".to_owned(),
    });
    let holder = node.held_by.as_ref().map(|holder| {
        let record = holder.origin.clone().unwrap_or(format!("flowfile {}", holder.flowfile));
        format!("the lane {} is held up by {record}, which waits in {}", holder.lane, holder.node)
    });
    let behind = node.crossing.as_ref().map(|it| it.lag.unwrap_or(0).max(it.unfinished as u64));
    let crossing = behind.filter(|&messages| messages > 0).map(|messages| {
        let noun = if messages == 1 { "message" } else { "messages" };
        format!("its crossing is {} {noun} behind", HumanCount(messages))
    });
    [mark, holder, crossing].into_iter().flatten()
}

fn nodes(now: &Status, earlier: &Status) -> String {
    let rows = |node: &Node| {
        let before = earlier.nodes.iter().find(|other| other.name == node.name);
        let gained = node.received.records.saturating_sub(before.map_or(0, |n| n.received.records));
        let rate = gained as f64 / (now.uptime_seconds - earlier.uptime_seconds);
        let [out, dropped, failed] = node.outputs.totals();
        // A durable queue's records stay on disk while they are in memory too.
        let queued = node.queue.stored.max(node.queue.records as u64);
        let counts = [node.received.records, rate.round() as u64, out, dropped, failed, queued];
        let counts = counts.map(|count| HumanCount(count).to_string());
        // A quick node is nearly always found between two sessions, and is not idle for that.
        let is_busy = gained > 0 && node.condition.state == "idle";
        let condition = if is_busy { "running" } else { &node.condition.text };
        let own = [&[node.name.clone()][..], &counts, &[condition.to_owned()]].concat();
        let parts = node.outputs.rows().into_iter();
        let parts =
            parts.map(|(label, cells)| [[label, String::new(), String::new()], cells].concat());
        [own].into_iter().chain(parts)
    };
    let shown =
        now.nodes.iter().filter(|node| node.role != "failure-store" || node.queue.records > 0);
    let header = ["node", "in", "in/s", "out", "dropped", "failed", "queued", "condition"];
    table(&header, 1..7, shown.flat_map(rows))
}

fn lanes(status: &Status) -> String {
    let mut lanes: Vec<_> =
        status.lanes.iter().filter(|lane| lane.lag.is_some() || lane.unfinished > 0).collect();
    if lanes.is_empty() {
        return String::new();
    }
    lanes.sort_by_key(|lane| std::cmp::Reverse((lane.lag, lane.unfinished)));
    let rows = lanes.iter().take(LANES).map(|lane| {
        vec![
            sanitize(&lane.name),
            lane.node.clone(),
            lane.lag.map_or_else(|| "-".to_owned(), |lag| HumanCount(lag).to_string()),
            HumanCount(lane.unfinished as u64).to_string(),
            lane.oldest_seconds.map_or_else(|| "-".to_owned(), span),
        ]
    });
    let table = table(&["lane", "node", "lag", "unfinished", "oldest"], 2..5, rows);
    match lanes.len().saturating_sub(LANES) {
        0 => table,
        more => format!("{table}\nand {more} more, which --json lists"),
    }
}

/// What each processor runs.
fn plugins(status: &Status) -> String {
    let row = |node: &Node| {
        let plugin = node.plugin.as_ref()?;
        Some(vec![node.name.clone(), node.kind.clone(), identity(&plugin.digest, &plugin.version)])
    };
    let rows: Vec<_> = status.nodes.iter().filter_map(row).collect();
    if rows.is_empty() {
        return String::new();
    }
    table(&["processor", "plugin", "runs"], 0..0, rows.into_iter())
}

fn table(
    header: &[&str],
    numbers: std::ops::Range<usize>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        if numbers.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn span(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
}
