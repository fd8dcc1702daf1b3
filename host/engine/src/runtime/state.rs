//! All that the runtime keeps under its one lock.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use headrace_connector::{BookmarkChange, Phase, Sink};
use headrace_core::{Flow, LaneId, Mirror, NodeId, OnReport, Session};
use headrace_plan::Plan;

use super::intake::{Feed, FeedId, OpenLane, Replays};
use super::pool::Pool;
use super::rolls::Rolls;
use super::shared::Shared;
use super::tables::Tables;
use super::versions::PreviousVersions;
use super::{Refusal, Reload, Stage};
use crate::stored::{News, Provisional};

pub(crate) struct State {
    pub flow: Flow,
    pub plan: Arc<Plan>,
    pub stored: News,
    pub provisional: Provisional,
    pub(super) lifecycle: Lifecycle,
    pub(super) sources: Sources,
    pub(super) pool: Pool,
    pub(super) previous_versions: PreviousVersions,
    pub(super) tables: Tables,
    /// The nodes that have a sink's thread, each with the new sink that it has yet to take up.
    pub(super) sinks: BTreeMap<NodeId, Option<Box<dyn Sink>>>,
    pub(super) rolls: Rolls,
    pub(super) reloads: Reloads,
    /// Why the last save could not be stored.
    pub(super) storage_fault: Option<String>,
    /// How many observers want to be told each step, besides provenance.
    pub(super) step_watches: usize,
    /// What is shown the sessions of a node, by the node's name.
    pub(super) mirrors: BTreeMap<Arc<str>, Weak<dyn Mirror>>,
}

/// What decides when and how the run ends.
pub(super) struct Lifecycle {
    pub stage: Stage,
    /// How many times a stop was requested. The first request starts a drain, and the second cuts it short.
    pub stop_requests: usize,
    /// The first error that ended the run. Later ones are only logged.
    pub error: Option<anyhow::Error>,
    /// A thread has panicked, so the flow is not to be trusted with another save.
    pub has_panicked: bool,
    /// How many threads of sources and sinks have not ended.
    pub connector_threads: usize,
}

/// The sources that are running, and their lanes.
#[derive(Default)]
pub(super) struct Sources {
    pub feeds: BTreeMap<FeedId, Feed>,
    pub lanes: BTreeMap<LaneId, OpenLane>,
    pub replays: Replays,
    /// Changes to the sources' bookmarks, which the next save stores together with its writes.
    pub bookmarks: Vec<(Arc<str>, Vec<BookmarkChange>)>,
    /// More sources are about to start, so having none does not mean that the run is over.
    pub are_starting: bool,
}

#[derive(Default)]
pub(super) struct Reloads {
    pub is_requested: bool,
    /// The most recent reloads, oldest first.
    pub history: Vec<Reload>,
    /// What the last reload could not apply.
    pub refusals: Vec<Refusal>,
}

impl State {
    pub(super) fn new(flow: Flow, plan: Arc<Plan>) -> Self {
        Self {
            flow,
            plan,
            stored: News::default(),
            provisional: Provisional::default(),
            lifecycle: Lifecycle {
                stage: Stage::Running,
                stop_requests: 0,
                error: None,
                has_panicked: false,
                connector_threads: 0,
            },
            sources: Sources { are_starting: true, ..Sources::default() },
            pool: Pool::new(),
            previous_versions: PreviousVersions::new(),
            tables: Tables::default(),
            sinks: BTreeMap::new(),
            rolls: Rolls::default(),
            reloads: Reloads::default(),
            storage_fault: None,
            step_watches: 0,
            mirrors: BTreeMap::new(),
        }
    }

    /// Shows a session that is about to run to its node's mirror, and returns what wants its report.
    pub(super) fn mirror(&self, session: &mut Session) -> Option<OnReport> {
        let mirror = self.mirrors.get(&session.node().name)?.upgrade()?;
        Some(mirror.begin(&self.flow, session))
    }

    /// Steps cost something to make, so they are made only while someone wants them.
    pub(super) fn tell_steps_if_wanted(&mut self) {
        self.flow.tell_steps(self.step_watches > 0 || self.plan.storage.provenance.is_some());
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.sources.are_starting
            && self.stored.is_empty()
            && self.provisional.is_empty()
            && self.flow.is_done()
            && self.rolls.is_idle()
            && self.sources.feeds.values().all(|feed| feed.exhausted)
    }

    pub(super) fn has_broken_node_at_end(&self) -> bool {
        self.flow.has_broken_node_at_end(|source| self.has_ended(source))
    }

    /// Ends the run with an error if a broken node can never finish its records.
    pub(super) fn settle_broken_nodes(&mut self) {
        let ended = self.ended_sources();
        if let Err(broken) = self.flow.settle_broken_nodes(|source| ended.contains(source)) {
            self.lifecycle.fail(broken.into());
        }
    }

    pub(super) fn set_stage(&mut self, stage: Stage, phase: Phase) {
        self.lifecycle.stage = stage;
        self.sources.feeds.values_mut().for_each(|feed| feed.set_phase(phase));
    }
}

impl Lifecycle {
    /// Starts the thread of a source or a sink, which counts itself out of `connector_threads` when
    /// it ends. The flow cannot run without it, so the run ends if the system refuses it.
    pub fn spawn_connector(
        &mut self,
        shared: &Arc<Shared>,
        name: &str,
        work: impl FnOnce(&Arc<Shared>) + Send + 'static,
    ) {
        match shared.spawn(name, work) {
            Ok(()) => self.connector_threads += 1,
            Err(error) => self.abort(error),
        }
    }

    /// Ends the run with an error, and commits only what has finished already.
    pub fn abort(&mut self, error: anyhow::Error) {
        self.fail(error);
        self.stop_requests = 2;
    }

    /// Ends the run with a drain and an error.
    pub fn fail(&mut self, error: anyhow::Error) {
        self.stop_requests = self.stop_requests.max(1);
        match self.error {
            None => self.error = Some(error),
            Some(_) => tracing::error!("{error:#}"),
        }
    }
}
