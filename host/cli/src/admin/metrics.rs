//! `/metrics`, in Prometheus's text format. docs/metrics.md lists them.

use std::fmt::{self, Display, Write};

use super::latency::{BOUNDS, Latency};
use super::status::{Lane, Node, STATES, Status};

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name, its help, and how to read its value.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const OF_NODES: [Metric<Node>; 27] = [
    ("records_in_total", "Records that a source has read, or another node has settled or failed.", |n| Some(n.received.records as f64)),
    ("in_bytes_total", "The content of those records.", |n| Some(n.received.bytes as f64)),
    ("records_removed_total", "Records that were settled with no output.", |n| Some(n.outputs.removed as f64)),
    ("ticks_failed_total", "Ticks that ended in an error or a trap.", |n| n.plugin.as_ref().map(|_| n.outputs.failed_ticks as f64)),
    ("dead_letters_total", "Records that a sink has written which had failed before they came to it.", |n| (n.role == "sink").then_some(n.dead_letters as f64)),
    ("node_outdated", "1 while a node does not run what the flow's files say.", |n| Some(u8::from(n.outdated).into())),
    ("node_on_probation", "1 while a processor's new version is on probation.", |n| n.plugin.as_ref().map(|_| u8::from(n.probation_until.is_some()).into())),
    ("node_rolled_back", "1 while a processor runs its previous version in place of the one in its files.", |n| n.plugin.as_ref().map(|_| u8::from(n.rolled_back.is_some()).into())),
    ("version_rollbacks_total", "Times that a processor has gone back to its previous version.", |n| n.plugin.as_ref().map(|_| n.version_rollbacks as f64)),
    ("triggers_total", "Sessions that a node was given.", |n| Some(n.sessions as f64)),
    ("trigger_seconds_total", "The time spent in sessions.", |n| Some(n.busy_seconds)),
    ("rollbacks_total", "Sessions that rolled back.", |n| Some(n.rollbacks as f64)),
    ("traps_total", "Sessions that ended in a trap.", |n| Some(n.traps as f64)),
    ("yields_total", "Times that a node has yielded.", |n| Some(n.yields as f64)),
    ("penalties_total", "Times that a node has penalized a record.", |n| Some(n.penalties as f64)),
    ("queue_records", "Records in a node's queue, in memory.", |n| Some(n.queue.records as f64)),
    ("queue_bytes", "The memory that those records count for.", |n| Some(n.queue.bytes as f64)),
    ("queue_penalized_records", "Queued records that wait out a penalty.", |n| Some(n.queue.penalized as f64)),
    ("queue_stored_records", "Records that wait for a node in the data directory.", |n| Some(n.queue.stored as f64)),
    ("queue_fill_ratio", "How full a queue is. At 1 it stops whoever feeds it.", |n| Some(n.queue.fill)),
    ("queue_oldest_age_seconds", "How long the oldest record has been in a queue.", |n| n.queue.oldest_seconds.or(Some(0.0))),
    ("table_rows", "The rows of a table.", |n| n.table.as_ref().map(|t| t.rows as f64)),
    ("table_loaded", "1 once a table has loaded, so that its readers can have records.", |n| n.table.as_ref().map(|t| u8::from(t.loaded).into())),
    ("table_loading", "1 while a table is being loaded or rebuilt.", |n| n.table.as_ref().map(|t| u8::from(t.loading_rows.is_some()).into())),
    ("table_failed_records", "Records that failed on their way to a table since it was last rebuilt.", |n| n.table.as_ref().map(|t| t.failed as f64)),
    ("guest_memory_bytes", "The memory of a processor's instances.", |n| n.plugin.as_ref().map(|_| n.memory_bytes as f64)),
    ("node_waiting_for_memory", "1 while some of a processor's work waits for room in guest-memory.", |n| n.plugin.as_ref().map(|_| u8::from(n.waits_for_memory).into())),
];

#[rustfmt::skip]
const OF_KEYED_NODES: [Metric<Node>; 6] = [
    ("mark_timestamp_seconds", "How far a node's event time has advanced, in seconds since 1970.", |n| Some(n.mark.as_ref()?.millis? as f64 / 1000.0)),
    ("node_held", "1 while a record keeps a lane from crossing to a node, or its mark from moving.", |n| (n.mark.is_some() || n.crossing.is_some()).then(|| u8::from(n.held_by.is_some()).into())),
    ("crossing_lag_messages", "Messages of a node's crossing beyond its committed positions.", |n| Some(n.crossing.as_ref()?.lag? as f64)),
    ("crossing_unfinished_messages", "Messages of a crossing that were read and have not finished.", |n| Some(n.crossing.as_ref()?.unfinished as f64)),
    ("crossing_oldest_unfinished_age_seconds", "How long ago the oldest of those was read.", |n| n.crossing.as_ref()?.oldest_seconds.or(Some(0.0))),
    ("crossing_in_flight_bytes", "What a crossing's lanes have used of the in-flight budget.", |n| Some(n.crossing.as_ref()?.bytes as f64)),
];

#[rustfmt::skip]
const OF_LANES: [Metric<Lane>; 4] = [
    ("lane_lag_records", "Records at a lane's origin beyond its committed position.", |l| l.lag.map(|lag| lag as f64)),
    ("lane_unfinished_records", "Records that were read and have not finished.", |l| Some(l.unfinished as f64)),
    ("lane_oldest_unfinished_age_seconds", "How long ago the oldest of those was read.", |l| l.oldest_seconds.or(Some(0.0))),
    ("lane_in_flight_bytes", "What a lane has used of the in-flight budget.", |l| Some(l.bytes as f64)),
];

pub fn render(status: &Status, latency: &Latency) -> Result<String, fmt::Error> {
    let mut page = Page { text: String::new(), flow: escape(&status.flow), name: "" };
    flow(&mut page, status)?;
    nodes(&mut page, &status.nodes)?;
    for (name, help, value) in OF_LANES {
        page.begin(name, help)?;
        for (lane, value) in status.lanes.iter().filter_map(|lane| Some((lane, value(lane)?))) {
            page.sample(
                &[("node", &lane.node), ("lane", &lane.name), ("entry", &lane.entry)],
                value,
            )?;
        }
    }
    histogram(&mut page, latency)?;
    Ok(page.text)
}

fn flow(page: &mut Page, status: &Status) -> fmt::Result {
    page.begin("flow_info", "The flow's name, and the release that runs it.")?;
    page.sample(&[("version", &status.version)], 1)?;
    page.begin("uptime_seconds", "The time since this run began.")?;
    page.sample(&[], status.uptime_seconds)?;
    page.begin(
        "lock_seconds_total",
        "The CPU time that was used under the lock that all threads share.",
    )?;
    page.sample(&[], status.lock_seconds)?;
    page.begin("reloads_total", "Edits that were applied or refused.")?;
    page.sample(&[("outcome", "applied")], status.reloads.applied)?;
    page.sample(&[("outcome", "refused")], status.reloads.refused)?;
    page.begin("reload_fault", "1 while the flow's files hold an edit that is refused.")?;
    page.sample(&[], u8::from(!status.refused.is_empty()))?;
    page.begin("storage_fault", "1 while the data directory cannot be written or read.")?;
    page.sample(&[], u8::from(status.storage_fault.is_some()))?;
    page.begin("guest_budget_bytes", "The budget for the memory of all plugins' instances.")?;
    page.sample(&[], status.guest_memory.budget_bytes)?;
    page.begin("guest_budget_used_bytes", "What the instances have used of that budget.")?;
    page.sample(&[], status.guest_memory.used_bytes)?;
    page.begin("failure_store_records", "Records in the failure store.")?;
    page.sample(&[], status.failure_store.records)?;
    page.begin("failure_store_bytes", "What they count against the store's limit.")?;
    page.sample(&[], status.failure_store.bytes)
}

fn nodes(page: &mut Page, nodes: &[Node]) -> fmt::Result {
    for (name, help, value) in OF_NODES.into_iter().chain(OF_KEYED_NODES) {
        page.begin(name, help)?;
        for (node, value) in nodes.iter().filter_map(|node| Some((node, value(node)?))) {
            page.sample(&[("node", &node.name)], value)?;
        }
    }

    let sent = nodes.iter().flat_map(|node| {
        let sent = node.outputs.sent.iter();
        sent.map(|(to, sent)| ([("node", &*node.name), ("relationship", &**to)], sent))
    });
    page.begin("records_out_total", "Records that a node has sent to a relationship.")?;
    sent.clone().try_for_each(|(labels, sent)| page.sample(&labels, sent.records))?;
    page.begin("out_bytes_total", "The content of those records.")?;
    sent.clone().try_for_each(|(labels, sent)| page.sample(&labels, sent.bytes))?;
    page.begin("records_dropped_total", "Those of the sent records that nothing read.")?;
    sent.clone().try_for_each(|(labels, sent)| page.sample(&labels, sent.dropped))?;

    page.begin("node_condition", "1 for the state that a node is in, and 0 for the others.")?;
    for (node, state) in nodes.iter().flat_map(|node| STATES.map(|state| (node, state))) {
        let is_so = u8::from(node.condition.state == state);
        page.sample(&[("node", &node.name), ("state", state)], is_so)?;
    }
    page.begin("mark_waiting_info", "The lane that a node's mark waits for.")?;
    for node in nodes {
        if let Some(lane) = node.mark.as_ref().and_then(|mark| mark.waits_for.as_ref()) {
            page.sample(&[("node", &node.name), ("lane", lane)], 1)?;
        }
    }
    page.begin("plugin_info", "The plugin that a processor runs.")?;
    for (node, plugin) in nodes.iter().filter_map(|node| Some((node, node.plugin.as_ref()?))) {
        let (version, digest) = (("version", &*plugin.version), ("digest", &*plugin.digest));
        page.sample(&[("node", &node.name), ("plugin", &node.kind), version, digest], 1)?;
    }
    page.begin("guest_counter_total", "A plugin's own counters.")?;
    for node in nodes {
        for (name, count) in &node.counters {
            page.sample(&[("node", &node.name), ("name", name)], count)?;
        }
    }
    Ok(())
}

fn histogram(page: &mut Page, latency: &Latency) -> fmt::Result {
    const NAME: &str = "record_latency_seconds";
    page.describe(
        NAME,
        "The time from a record's being read to its having finished.",
        "histogram",
    )?;
    let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
    let mut records = 0;
    for (bound, count) in bounds.zip(latency.buckets) {
        records += count;
        page.line("_bucket", &[("le", &bound)], records)?;
    }
    page.line("_sum", &[], latency.seconds)?;
    page.line("_count", &[], records)
}

struct Page {
    text: String,
    /// The value of the label `flow`, which every sample has. It is escaped already.
    flow: String,
    /// The metric whose samples are being written.
    name: &'static str,
}

impl Page {
    /// By Prometheus's convention, a counter's name says that it is one.
    fn begin(&mut self, name: &'static str, help: &str) -> fmt::Result {
        self.describe(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    fn describe(&mut self, name: &'static str, help: &str, kind: &str) -> fmt::Result {
        self.name = name;
        writeln!(self.text, "# HELP headrace_{name} {help}\n# TYPE headrace_{name} {kind}")
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) -> fmt::Result {
        self.line("", labels, value)
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) -> fmt::Result {
        write!(self.text, "headrace_{}{suffix}{{flow=\"{}\"", self.name, self.flow)?;
        for (label, text) in labels {
            write!(self.text, ",{label}=\"{}\"", escape(text))?;
        }
        writeln!(self.text, "}} {value}")
    }
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
