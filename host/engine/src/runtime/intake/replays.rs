//! Replays that reach state which a source commits to a log of its own, such as a Kafka changelog.
//!
//! Their writes go into the cuts of the source's lane of the same name, here called the *logger*. So
//! such a replay is read only while there is a logger, is withdrawn with it, and keeps it from ending.
//! Each of its cuts adds a receipt to the logger's, which the reader of the data directory waits for.
//!
//! In an exactly-once flow every replay has a logger, whose transactions commit its outputs too. A source
//! that has no state to log is asked to log receipts, when a replay needs them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_core::{
    Cut, Entry, LaneId, LaneName, LaneSetup, PartKind, RECEIPTS, Role, Save, Scope,
};
use headrace_plan::Behaviour;
use headrace_store::{Positions, ReceiptId};

use super::{Feed, Inlet};
use crate::runtime::state::State;
use crate::runtime::{LocalCommitter, Stage, deploy};
use crate::stored::QueueKey;

#[derive(Default)]
pub(in crate::runtime) struct Replays {
    loggers: BTreeMap<LaneId, Logger>,
    /// The latest lane of each queue that has a logger.
    logged: BTreeMap<QueueKey, LoggedReplay>,
    /// The queues that have records and no logger.
    waiting: BTreeSet<QueueKey>,
}

struct Logger {
    name: LaneName,
    /// The source has no more input for the lane, which ends once its replays are committed.
    is_end_due: bool,
}

struct LoggedReplay {
    lane: LaneId,
    logger: LaneId,
    receipts: ReceiptId,
    /// Tells which of the queue's rows a cut has.
    rows: Arc<dyn LocalCommitter>,
}

/// Whether a replay can begin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoggerStatus {
    /// This host is not reading the lane.
    Absent,
    /// The logger is stopped for a moment, or has yet to commit an earlier receipt.
    Busy,
    Ready(LaneId),
}

/// Keeps a save from removing a logged replay's records.
struct NoPosition;

impl LocalCommitter for NoPosition {
    fn add_position(&self, _: &Cut, _: &mut Positions) {}
}

impl Replays {
    pub fn add_logger(&mut self, lane: LaneId, name: LaneName) {
        self.loggers.insert(lane, Logger { name, is_end_due: false });
    }

    /// Leaves it to the reader to end the lane, if it is a logger. Returns whether it is.
    pub fn put_off_end(&mut self, lane: LaneId) -> bool {
        self.loggers.get_mut(&lane).map(|logger| logger.is_end_due = true).is_some()
    }

    /// The lanes of the replays that these lanes log.
    pub fn logged_by(&self, loggers: &[LaneId]) -> Vec<LaneId> {
        let own = self.logged.values().filter(|replay| loggers.contains(&replay.logger));
        own.map(|replay| replay.lane).collect()
    }

    /// Forgets a lane that is gone, if it was a logger.
    pub fn forget(&mut self, lane: LaneId) {
        self.loggers.remove(&lane);
        self.logged.retain(|_, replay| replay.logger != lane);
    }

    /// What the failures that were replayed into this node wait for, in words.
    pub fn waiting_for(&self, node: &str) -> Option<String> {
        let lanes = self.waiting.iter().filter(|key| *key.node == *node);
        let lanes: Vec<_> = lanes.map(|key| key.lane.to_string()).collect();
        let lanes = lanes.join(", ");
        (!lanes.is_empty()).then(|| format!("replayed failures wait until this host reads {lanes}"))
    }
}

impl State {
    /// Adds a receipt for each cut of a logged replay to the cut of its logger.
    pub(in crate::runtime) fn add_receipts(&mut self, save: &mut Save) {
        for LoggedReplay { lane, logger, receipts, rows } in self.sources.replays.logged.values() {
            let Some(cut) = save.cuts.iter().find(|cut| cut.lane == *lane) else { continue };
            let mut positions = Positions::default();
            rows.add_position(cut, &mut positions);
            self.flow.log_receipt(save, *logger, receipts.write(positions.queued));
        }
    }
}

impl Inlet {
    /// Whether the queue's records must be committed in their source's transactions, as outputs or
    /// because they can reach a node whose state it logs.
    pub fn needs_logger(&self, key: &QueueKey) -> bool {
        let (plan, source) = (self.shared.lock().plan.clone(), key.lane.source());
        let Some(Behaviour::Source(_, needs)) = plan.behaviours.get(source) else { return false };
        // A replay into a node with `partition-by` or `event-time` passes its input part first.
        let entries = [key.node.clone(), PartKind::Input.name(&key.node)];
        let entries = entries.iter().filter_map(|node| plan.graph.index_of(node));
        let mut reached =
            entries.flat_map(|entry| plan.graph.downstream(entry).iter().copied().chain([entry]));
        needs.transaction.is_some()
            || (reached.any(|index| needs.stateful.contains(&plan.graph.nodes()[index].name))
                && plan.abilities(source).is_some_and(|abilities| abilities.logs_state))
    }

    /// If this host reads the lane in transactions that log nothing, has its source begin again with
    /// receipts.
    pub fn ask_for_logger(&self, lane: &LaneName) {
        let mut state = self.shared.lock();
        let Some((source, Behaviour::Source(_, needs))) =
            state.plan.behaviours.get_key_value(lane.source())
        else {
            return;
        };
        let is_unlogged = |id: LaneId| {
            let feed =
                state.sources.lanes.get(&id).and_then(|it| state.sources.feeds.get(&it.feed));
            feed.is_some_and(|feed| feed.name == *source && feed.is_read())
                && !state.sources.replays.loggers.contains_key(&id)
                && !state.flow.has_ended(id)
        };
        let lanes = state.flow.lane_statuses();
        if needs.transaction.is_some()
            && state.lifecycle.stage == Stage::Running
            && lanes.iter().any(|it| it.name == *lane.text() && is_unlogged(it.id))
        {
            let mut context =
                deploy::context(&self.shared, &state.plan, (source, Role::Source), needs);
            context.needs.logs_receipts = true;
            state.update_source(context);
        }
    }

    /// If this says that the logger is ready, the stored state has every receipt with the id `last`
    /// that will ever be committed.
    pub fn logger_for(&self, key: &QueueKey, last: Option<ReceiptId>) -> LoggerStatus {
        let state = self.shared.lock();
        let mut loggers = state.sources.replays.loggers.iter();
        let is_own = |(lane, logger): &(&LaneId, &Logger)| {
            logger.name == key.lane && !state.flow.has_ended(**lane)
        };
        let Some((&lane, _)) = loggers.find(is_own) else { return LoggerStatus::Absent };
        let scope = Scope { node: RECEIPTS.into(), lane: key.lane.text().clone() };
        let is_unstored = |id: ReceiptId| state.flow.has_unstored(&scope, &[&id.key()])[0];
        if state.flow.is_stopped(lane) || last.is_some_and(is_unstored) {
            return LoggerStatus::Busy;
        }
        LoggerStatus::Ready(lane)
    }

    /// Opens a replay's lane, unless its logger has stopped or its node has gone meanwhile.
    pub fn open_logged(
        &self,
        key: &QueueKey,
        logger: LaneId,
        receipts: ReceiptId,
    ) -> Option<LaneId> {
        let mut state = self.shared.lock();
        let is_ready = !state.flow.has_ended(logger) && !state.flow.is_stopped(logger);
        let node = state.flow.node(&key.node).filter(|_| is_ready)?;
        let (entry, name) = (Entry::Replay(node), key.lane.clone());
        let lane = self.open_lane(&mut state, entry, name, LaneSetup::default());
        state.flow.attach(lane, logger);
        let rows = state.sources.lanes.get_mut(&lane)?.committer.replace(Arc::new(NoPosition))?;
        let replay = LoggedReplay { lane, logger, receipts, rows };
        state.sources.replays.logged.insert(key.clone(), replay);
        Some(lane)
    }

    /// Says which queues wait for a logger, for the status.
    pub fn report_waiting(&self, queues: BTreeSet<QueueKey>) {
        let mut state = self.shared.lock();
        if state.sources.replays.waiting != queues {
            state.sources.replays.waiting = queues;
        }
    }

    /// Ends the loggers that have no more input, except those whose names are `replaying`.
    pub fn end_loggers(&self, replaying: &BTreeSet<&LaneName>) {
        let mut state = self.shared.lock();
        if !state.stored.is_empty() || state.lifecycle.stage != Stage::Running {
            return;
        }
        let is_read = |lane| {
            let feed =
                state.sources.lanes.get(lane).and_then(|it| state.sources.feeds.get(&it.feed));
            feed.is_some_and(Feed::is_read) && !state.flow.has_ended(*lane)
        };
        let loggers = state.sources.replays.loggers.iter();
        let due = loggers.filter(|(lane, logger)| logger.is_end_due && is_read(lane));
        let due: Vec<_> = due.map(|(&lane, it)| (lane, replaying.contains(&it.name))).collect();
        for (lane, is_replaying) in due {
            if !is_replaying {
                state.flow.end(lane);
            } else if !state.flow.is_empty(lane) {
                // The replay may be behind a partial batch that would otherwise wait for the end.
                state.flow.stop(lane);
            }
        }
    }
}
