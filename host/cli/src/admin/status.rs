//! The flow at one moment, as `/api/v1/status` and `headrace status --json` give it.
//!
//! No setting of a connector and no property of a plugin is in it, so no secret is.

use std::collections::BTreeMap;

use headrace_core::{Attempts, Condition as Doing, Entry, FAILURE, Time, shown_name};
use headrace_engine::{Handle, Snapshot, Stage, TableStatus};
use headrace_plan::{Behaviour, Delivery};
use serde::{Deserialize, Serialize};

use super::Server;
use super::activity::Reloads;
use super::compiling::Compiling;
use super::keyed::{Crossing, Holder, Mark};
use super::refused::Refused;
use super::versions::RolledBack;
use crate::run::outputs::Outputs;
use crate::run::words;
use crate::stored::timestamp;

/// Every `Condition::state`.
pub const STATES: [&str; 11] = [
    "idle",
    "running",
    "paused",
    "waiting",
    "loading",
    "yielding",
    "backing-off",
    "broken",
    "blocked",
    "penalized",
    "tick-failed",
];

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub flow: String,
    /// Headrace's.
    pub version: String,
    pub time: String,
    /// When this run began. It is the same in every status of one run.
    pub started: String,
    pub uptime_seconds: f64,
    /// The CPU time that was used under the flow's lock.
    #[serde(default)]
    pub lock_seconds: f64,
    pub stage: String,
    pub delivery: String,
    /// Why state cannot be stored, or the data directory read.
    pub storage_fault: Option<String>,
    pub failure_store: Amount,
    #[serde(default)]
    pub guest_memory: GuestMemory,
    pub reloads: Reloads,
    /// The plugins that a reload or a diff is waiting for.
    #[serde(default)]
    pub compiling: Vec<Compiling>,
    /// What the flow's files say and the flow does not run.
    pub refused: Vec<Refused>,
    /// The cause of the first of those, on one line.
    pub reload_fault: Option<String>,
    /// In the order in which records flow.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub lanes: Vec<Lane>,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// `source`, `table`, `processor`, `sink` or `failure-store`.
    pub role: String,
    /// The name of its connector or its plugin.
    pub kind: String,
    pub plugin: Option<Plugin>,
    /// It is set if the node is a table.
    pub table: Option<Table>,
    /// The tables that a processor may read.
    #[serde(default)]
    pub reads_tables: Vec<String>,
    pub sensitive: bool,
    pub condition: Condition,
    pub failing: Option<Failing>,
    /// It does not run what the flow's files say.
    pub outdated: bool,
    /// While its version is on probation, when that ends.
    pub probation_until: Option<String>,
    /// It is set while the node runs its previous version in place of the one in its files.
    pub rolled_back: Option<RolledBack>,
    /// How often it has gone back to its previous version.
    #[serde(default)]
    pub version_rollbacks: u64,
    /// `headrace diff` is comparing a candidate with it.
    #[serde(default)]
    pub in_diff: bool,
    pub queue: Queue,
    /// It is set for a node with `event-time`.
    pub mark: Option<Mark>,
    /// It is set if records cross to the node from other lanes.
    pub crossing: Option<Crossing>,
    /// A record that keeps a lane from crossing to the node, or its mark from moving.
    pub held_by: Option<Holder>,
    pub in_sessions: usize,
    pub received: Amount,
    #[serde(flatten)]
    pub outputs: Outputs,
    /// The records that a sink has written which had failed before they came to it.
    pub dead_letters: u64,
    pub sessions: u64,
    pub busy_seconds: f64,
    pub rollbacks: u64,
    pub traps: u64,
    pub yields: u64,
    pub penalties: u64,
    pub memory_bytes: usize,
    /// Some of its work waits for room in `guest-memory`.
    #[serde(default)]
    pub waits_for_memory: bool,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Amount {
    pub records: u64,
    pub bytes: u64,
}

/// The budget for all plugins' instances.
#[derive(Default, Serialize, Deserialize)]
pub struct GuestMemory {
    pub used_bytes: u64,
    pub budget_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    /// Those that readers see or, before the table has loaded, that it has so far.
    pub rows: u64,
    /// Whether its readers can have records.
    pub loaded: bool,
    /// While it is being loaded or rebuilt, the rows so far.
    pub loading_rows: Option<u64>,
    /// The records that have failed on their way to these rows, in this run or an earlier one.
    pub failed: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Plugin {
    pub version: String,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
pub struct Condition {
    pub state: String,
    /// For people, such as "blocked by publish".
    pub text: String,
    pub until: Option<String>,
}

/// A node's present period of errors.
#[derive(Serialize, Deserialize)]
pub struct Failing {
    /// For people: the counts, and the last error.
    pub text: String,
    pub since: String,
    pub passed: u64,
    pub failed: u64,
    pub retried: u64,
    pub traps: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Queue {
    /// In memory, the penalized and the held back included.
    pub records: usize,
    pub bytes: usize,
    pub penalized: usize,
    pub held_back: usize,
    /// At 1, it stops whoever feeds it.
    pub fill: f64,
    pub oldest_seconds: Option<f64>,
    pub durable: bool,
    /// In the data directory: those of a durable queue, and replays.
    pub stored: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Edge {
    pub from: String,
    pub relationship: String,
    pub to: String,
}

#[derive(Serialize, Deserialize)]
pub struct Lane {
    pub name: String,
    /// Where its records enter the flow.
    pub node: String,
    /// Where they come from: `source`, `queue` or `replay`.
    pub entry: String,
    pub unfinished: usize,
    pub oldest_seconds: Option<f64>,
    pub bytes: usize,
    pub lag: Option<u64>,
}

impl Status {
    /// This reads the data directory.
    pub(super) fn read(server: &Server, flow: &Handle) -> Self {
        let (failures, backlog) = (flow.data().failures().totals(), flow.data().queues().backlog());
        let unreadable =
            failures.as_ref().err().or(backlog.as_ref().err()).map(ToString::to_string);
        let (failures, backlog) = (failures.unwrap_or_default(), backlog.unwrap_or_default());

        let snapshot = flow.snapshot();
        let plan = &snapshot.plan;
        let nodes = snapshot.nodes.iter().filter_map(|node| {
            let own = backlog.iter().filter(|(name, _)| shown_name(name) == *node.status.spec.name);
            let stored = own.flat_map(|(_, by_lane)| by_lane.values()).sum();
            let in_diff = server.diffs.of(&node.status.spec.name).is_some();
            Some(Node { in_diff, ..Node::new(node, stored, &snapshot)? })
        });
        let specs = plan.as_written.nodes();
        let edges = plan.as_written.edges().iter().map(|edge| {
            let relationship = specs[edge.from].relationships.get(edge.relationship);
            Edge {
                from: specs[edge.from].name.to_string(),
                relationship: relationship.map_or(FAILURE, |name| name).to_owned(),
                to: specs[edge.to].name.to_string(),
            }
        });
        let refused = snapshot.refusals.iter().map(|it| Refused::new(it, snapshot.clock_offset));
        let refused: Vec<_> = refused.collect();
        Self {
            flow: plan.name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: timestamp(snapshot.clock_offset.to_system(snapshot.at)),
            started: timestamp(server.started),
            uptime_seconds: snapshot.at.since(server.started).as_secs_f64(),
            lock_seconds: snapshot.time_locked.as_secs_f64(),
            stage: stage(snapshot.stage).to_owned(),
            delivery: match plan.delivery {
                Delivery::AtLeastOnce => "at-least-once".to_owned(),
                Delivery::ExactlyOnce => "exactly-once".to_owned(),
            },
            storage_fault: snapshot.storage_fault.clone().or(unreadable),
            failure_store: Amount { records: failures.records, bytes: failures.bytes },
            guest_memory: GuestMemory {
                used_bytes: snapshot.guest_memory.used as u64,
                budget_bytes: snapshot.guest_memory.limit as u64,
            },
            reloads: server.activity.count_reloads(&snapshot.reloads),
            compiling: Compiling::list(&server.sandbox),
            reload_fault: refused.first().map(|first| first.cause.to_string()),
            refused,
            nodes: nodes.collect(),
            edges: edges.collect(),
            lanes: snapshot.lanes.iter().filter_map(|lane| Lane::new(lane, &snapshot)).collect(),
        }
    }
}

impl Node {
    /// `None` for the host's own node in front of a durable queue.
    fn new(node: &headrace_engine::Node, stored: u64, snapshot: &Snapshot) -> Option<Self> {
        let (status, plan) = (&node.status, &snapshot.plan);
        let (spec, stats, load) = (&status.spec, &status.stats, &status.queue);
        let plugin = plan.versions.get(&spec.name).map(|version| version.plugin());
        let (role, kind) = match plan.behaviours.get(&spec.name)? {
            Behaviour::Source(config, _) | Behaviour::TableSource(config, _) => {
                ("source", config.key())
            }
            Behaviour::Table(_) => ("table", "table"),
            Behaviour::Processor(_) => ("processor", &*plugin?.description().name),
            Behaviour::Sink(config, _) => ("sink", config.key()),
            Behaviour::FailureStore => ("failure-store", "store"),
        };
        // When its durable queue cannot be written, that is what there is to know about a node.
        let stuck_queue = snapshot.nodes.iter().find(|other| {
            other.status.stores_for.as_ref() == Some(&spec.name)
                && matches!(
                    other.status.condition,
                    Doing::Yielding { .. } | Doing::BackingOff { .. }
                )
        });
        let speaker = stuck_queue.filter(|_| status.condition != Doing::Paused).unwrap_or(node);
        let bound = &spec.settings.queue;
        let (records, bytes) = node.status.counted_against_bound;
        let fill =
            f64::max(records as f64 / bound.records as f64, bytes as f64 / bound.bytes as f64);
        Some(Self {
            name: spec.name.to_string(),
            role: role.to_owned(),
            kind: kind.to_owned(),
            plugin: plugin.map(|plugin| Plugin {
                version: plugin.description().version.clone(),
                digest: plugin.digest().to_owned(),
            }),
            table: node.table.map(|TableStatus { rows, is_loaded, loading, failed }| Table {
                rows,
                loaded: is_loaded,
                loading_rows: loading,
                failed,
            }),
            reads_tables: spec.tables.iter().map(ToString::to_string).collect(),
            sensitive: spec.is_sensitive(),
            condition: Condition::new(speaker, snapshot),
            failing: status.failing.as_ref().map(|period| Failing::new(period, snapshot)),
            outdated: status.rollback.is_some()
                || snapshot.refusals.iter().any(|refusal| refusal.nodes.contains(&spec.name)),
            probation_until: status
                .probation_until
                .map(|it| timestamp(snapshot.clock_offset.to_system(it))),
            rolled_back: status
                .rollback
                .as_ref()
                .map(|it| RolledBack::new(it, snapshot.clock_offset)),
            version_rollbacks: stats.version_rollbacks,
            in_diff: false,
            queue: Queue {
                records: load.records(),
                bytes: load.bytes(),
                penalized: load.penalized,
                held_back: load.held_back,
                fill: fill.min(1.0),
                oldest_seconds: age(status.oldest, snapshot),
                durable: bound.durable,
                stored,
            },
            mark: status.mark.as_ref().map(Mark::new),
            crossing: node.crossing.map(|crossing| Crossing::new(crossing, snapshot.at)),
            held_by: status.holder.as_ref().map(Holder::new),
            in_sessions: status.in_sessions,
            received: Amount { records: stats.records_in, bytes: stats.bytes_in },
            outputs: Outputs::of(status),
            dead_letters: stats.dead_letters,
            sessions: stats.sessions,
            busy_seconds: stats.busy.as_secs_f64(),
            rollbacks: stats.rollbacks,
            traps: stats.traps,
            yields: stats.yields,
            penalties: stats.penalties,
            memory_bytes: node.memory,
            waits_for_memory: node.awaits_memory,
            counters: stats.counters.clone(),
        })
    }
}

impl Condition {
    fn new(node: &headrace_engine::Node, snapshot: &Snapshot) -> Self {
        let (state, until) = match node.status.condition {
            Doing::Paused => ("paused", None),
            _ if node.waiting_for.is_some() => ("waiting", None),
            _ if words::loading(node).is_some() => ("loading", None),
            Doing::Idle => ("idle", None),
            Doing::Running => ("running", None),
            Doing::Yielding { until, .. } => ("yielding", Some(until)),
            Doing::BackingOff { until, broken: false, .. } => ("backing-off", Some(until)),
            Doing::BackingOff { until, broken: true, .. } => ("broken", Some(until)),
            Doing::Blocked { .. } => ("blocked", None),
            Doing::Penalized { until } => ("penalized", Some(until)),
            Doing::TickFailed { .. } => ("tick-failed", None),
        };
        let until = until.map(|until| timestamp(snapshot.clock_offset.to_system(until)));
        Self { state: state.to_owned(), text: words::condition(node, snapshot.at), until }
    }
}

impl Failing {
    fn new(period: &headrace_core::Failing, snapshot: &Snapshot) -> Self {
        let Attempts { passed, failed, retried, traps, .. } = period.counts;
        let since = timestamp(snapshot.clock_offset.to_system(period.since));
        Self { text: words::failing(period, snapshot.at), since, passed, failed, retried, traps }
    }
}

impl Lane {
    fn new(lane: &headrace_engine::Lane, snapshot: &Snapshot) -> Option<Self> {
        let status = &lane.status;
        let node = snapshot.nodes.iter().find(|node| node.status.id == status.entry.node())?;
        let entry = match status.entry {
            Entry::Source(_) => "source",
            Entry::Stored(_) => "queue",
            Entry::Replay(_) => "replay",
        };
        Some(Self {
            name: status.name.to_string(),
            node: node.status.spec.name.to_string(),
            entry: entry.to_owned(),
            unfinished: status.unfinished,
            oldest_seconds: age(status.oldest, snapshot),
            bytes: status.bytes,
            lag: lane.lag,
        })
    }
}

pub(super) fn stage(stage: Stage) -> &'static str {
    match stage {
        Stage::Running => "running",
        Stage::Draining => "draining",
        Stage::Stopping | Stage::Stopped => "stopping",
    }
}

fn age(since: Option<Time>, snapshot: &Snapshot) -> Option<f64> {
    since.map(|since| snapshot.at.since(since).as_secs_f64())
}
