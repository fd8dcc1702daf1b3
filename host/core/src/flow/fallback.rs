//! Watching a node's new version, and going back to the previous one. `probation.rs` has the rules.
//!
//! A session that trips is kept open, and its report is not applied, while the previous version is
//! tried on the same batch. At most one of the two reports is ever applied, to that one session. So
//! the records never leave their place, and a crash finds them as it would in any running session.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::node::{Node, Wiring};
use super::probation::{
    Barrier, Comparison, Outcome, Phase, Probation, Score, Verdict, compare, latest_outcomes,
};
use super::{Flow, Running};
use crate::state::Table;
use crate::{
    Ending, Event, FAILURE, NodeId, NodeSpec, RecordError, Report, Rest, Scope, Session, Time,
    Trial,
};

/// A node's return to its previous version.
#[derive(Clone, Debug)]
pub struct Rollback {
    pub at: Time,
    /// The digest of the plugin that was withdrawn.
    pub plugin: Option<Arc<str>>,
    /// The comparison that led to it, or `None` if an operator asked for it.
    pub score: Option<Score>,
}

/// Completes a sentence that says that a node was rolled back.
impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.score {
            Some(score) => write!(f, "because {score}"),
            None => f.write_str("by an operator"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RollbackError {
    #[error("it has no previous version in this run")]
    NoPreviousVersion,
    #[error("it has been rolled back already, and only one previous version is kept")]
    AlreadyRolledBack,
    #[error(transparent)]
    Barred(#[from] Barrier),
}

impl Node {
    /// The barrier that keeps a version in charge which has failed its probation.
    pub(super) fn failed_probation(&self) -> Option<Barrier> {
        match self.probation.as_ref()?.phase {
            Phase::Failed(barrier) if self.settings().probation.is_some() => Some(barrier),
            _ => None,
        }
    }

    pub(super) fn probation_until(&self, now: Time) -> Option<Time> {
        self.probation.as_ref()?.until(self.settings().probation, now)
    }
}

impl Flow {
    /// Puts the version that a node has just been [reloaded](Self::reloaded) with on probation.
    /// `replaced` is the node as it was before. Returns whether that is now its previous version: one
    /// that had failed its own probation is not, and the version before it stays the previous one.
    pub fn begin_probation(&mut self, node: NodeId, replaced: Arc<NodeSpec>, now: Time) -> bool {
        let node = self.node_mut(node);
        let has_failed = node.failed_probation().is_some();
        let (previous, first_version, has_written_state) = match node.probation.take() {
            Some(earlier) if has_failed => {
                (earlier.previous, earlier.first_version, earlier.has_written_state)
            }
            _ => (replaced, node.version, false),
        };
        node.rollback = None;
        node.probation = Some(Probation {
            previous,
            deployed: node.wiring.spec.clone(),
            declared_barrier: None,
            first_version,
            has_written_state,
            since: now,
            recent: VecDeque::new(),
            phase: Phase::Watching,
        });
        !has_failed
    }

    /// The node's files no longer have a version that was withdrawn.
    pub fn forget_rollback(&mut self, node: NodeId) {
        self.node_mut(node).rollback = None;
    }

    /// Says what forbids the node to fall back, of the things that only the driver knows.
    pub fn declare_barrier(&mut self, node: NodeId, barrier: Option<Barrier>) {
        if let Some(probation) = &mut self.node_mut(node).probation {
            probation.declared_barrier = barrier;
        }
    }

    /// Goes back to the node's previous version, on which the driver must run its sessions from now on.
    pub fn roll_back(&mut self, node_id: NodeId, now: Time) -> Result<(), RollbackError> {
        let node = &self.nodes[&node_id];
        let probation = node.probation.as_ref().ok_or(match node.rollback {
            Some(_) => RollbackError::AlreadyRolledBack,
            None => RollbackError::NoPreviousVersion,
        })?;
        if let Some(barrier) = probation.barrier(&node.wiring.spec) {
            return Err(barrier.into());
        }
        self.abandon_comparison(node_id);
        self.fall_back(node_id, None, None, now);
        Ok(())
    }

    /// Returns the report to apply in place of this one, or `None` if the session has tripped its
    /// version's probation and stays open.
    pub(super) fn screen(&mut self, report: Report, now: Time) -> Option<Report> {
        let running = self.sessions.get(&report.session)?;
        let node = &self.nodes[&running.node];
        if node.withdrawn_version == Some(running.version) {
            return Some(report.rolled_back());
        }
        if node.probation_until(now).is_none() {
            return Some(report);
        }
        let latest = latest_outcomes(running, &report);
        let has_passed = latest.iter().any(|&(_, outcome)| outcome == Outcome::Passed);
        let has_failed = latest.iter().any(|&(_, outcome)| outcome != Outcome::Passed);
        if running.version != node.version {
            // The version that was replaced may have been replaced for failing everything.
            let is_useless = !has_passed && !report.errors.is_empty();
            return Some(if is_useless { report.rolled_back() } else { report });
        }

        let (node_id, is_comparing) = (running.node, self.comparison(node).is_some());
        let (barrier, name) = (node.failed_probation(), node.name().clone());
        if let Some(barrier) = barrier.filter(|_| has_failed || !report.errors.is_empty()) {
            self.rest_broken(node_id, barrier, now);
            return Some(report.rolled_back());
        }
        let probation = self.node_mut(node_id).probation.as_mut()?;
        if !probation.trips(&latest) {
            probation.count(&latest);
            if barrier.is_some() && has_passed {
                probation.phase = Phase::Watching;
                self.events.push_back(Event::Recovered { node: name });
            }
            return Some(report);
        }
        if is_comparing {
            return Some(report.rolled_back());
        }
        probation.phase =
            Phase::Comparing(Box::new(Comparison { report, tripped_at: now, trial: None }));
        None
    }

    /// Notes the state writes of a report that is being applied.
    pub(super) fn note_writes(&mut self, running: &Running, report: &Report) {
        if let Some(probation) = &mut self.node_mut(running.node).probation {
            probation.has_written_state |=
                !report.writes().is_empty() && running.version >= probation.first_version;
        }
    }

    /// The comparison that the node waits for. One whose lane was withdrawn has no session, and is void.
    pub(super) fn comparison<'a>(&self, node: &'a Node) -> Option<&'a Comparison> {
        match &node.probation.as_ref()?.phase {
            Phase::Comparing(it) if self.sessions.contains_key(&it.report.session) => Some(it),
            _ => None,
        }
    }

    pub(super) fn start_comparison(&mut self, node_id: NodeId, now: Time) -> Option<Session> {
        let node = &self.nodes[&node_id];
        let tripped = &self.comparison(node).filter(|it| it.trial.is_none())?.report;
        let spec = node.probation.as_ref()?.restored(&node.wiring.spec);
        let (session, running) = self.sessions.remove_entry(&tripped.session)?;
        let cutoff = running.cutoff.filter(|_| running.was_interrupted(tripped));

        let batch = running.batch.clone();
        let mut offer = self.make_offer(node_id, running.lane, &running.parcels, batch, now);
        self.sessions.insert(session, running);
        if spec.stateful && offer.table.is_none() {
            let scope = Scope { node: spec.name.clone(), lane: offer.lane_name.text().clone() };
            offer.table = Some(Arc::new(Table::new(scope, self.resources.state.clone())));
        }
        offer.rows = self.rows_for(&spec);
        (offer.node, offer.cutoff) = (Arc::new(spec), cutoff);
        offer.trial = Some(Trial::PreviousVersion);
        if let Phase::Comparing(it) = &mut self.node_mut(node_id).probation.as_mut()?.phase {
            it.trial = Some(offer.id);
        }
        Some(Session::new(offer))
    }

    /// Acts on the previous version's report, and returns whether the node has fallen back.
    pub(super) fn finish_comparison(&mut self, id: NodeId, previous: Report, now: Time) -> bool {
        let Some(Comparison { report: new, .. }) = self.take_comparison(id) else { return false };
        let running = &self.sessions[&new.session];
        let (latest, yield_for) =
            (latest_outcomes(running, &new), running.wiring.spec.settings.yield_for);
        let report = match compare(running, &new, &previous) {
            Verdict::VersionAtFault(score) => return self.reject(id, score, (new, previous), now),
            Verdict::DataAtFault => {
                self.node_mut(id).probation.iter_mut().for_each(|it| it.count(&latest));
                new
            }
            Verdict::Narrow => match first_error(&new).cloned() {
                Some(error) => new.suspected_of(error),
                None => new.rolled_back(),
            },
            Verdict::Wait => {
                let reason = "the new version fails its records, and the previous one is waiting";
                let rest = Rest { duration: yield_for, reason: Some(reason.into()) };
                Report { rest: Some(rest), ..new.rolled_back() }
            }
        };
        self.apply(report, now);
        false
    }

    /// Puts the records of a session that has tripped back into their queue, with no verdict.
    pub(super) fn abandon_comparison(&mut self, node: NodeId) {
        if let Some(Comparison { report, tripped_at, .. }) = self.take_comparison(node) {
            self.apply(report.rolled_back(), tripped_at);
        }
    }

    fn take_comparison(&mut self, node: NodeId) -> Option<Comparison> {
        self.comparison(&self.nodes[&node])?;
        let phase = &mut self.node_mut(node).probation.as_mut()?.phase;
        match std::mem::replace(phase, Phase::Watching) {
            Phase::Comparing(comparison) => Some(*comparison),
            _ => None,
        }
    }

    /// Takes the new version out of service, and returns whether the previous one could take over.
    fn reject(
        &mut self,
        node_id: NodeId,
        score: Score,
        (mut new, previous): (Report, Report),
        now: Time,
    ) -> bool {
        let session = new.session;
        let Some(mut running) = self.sessions.remove(&session) else { return false };
        self.pass_on_sensitivity(&running, &mut new);
        let error = first_error(&new).map(RecordError::shown);

        let node = self.node_mut(node_id);
        let spec = node.wiring.spec.clone();
        if let Some(probation) = &mut node.probation
            && let Some(barrier) = probation.barrier(&spec)
        {
            probation.phase = Phase::Failed(barrier);
            node.health.broken_by = error.as_ref().map(|error| error.kind);
            let node = spec.name.clone();
            self.events.push_back(Event::FailedProbation { node, score, barrier, error });
            self.sessions.insert(session, running);
            self.rest_broken(node_id, barrier, now);
            self.apply(new.rolled_back(), now);
            return false;
        }

        // Earlier records that the new version had penalized are about to be released, and the batch
        // must not overtake them. It is then queued again, and otherwise the trial's result stands.
        let would_overtake =
            node.queues.get(&running.lane).is_some_and(|queue| queue.load().retrying > 0);
        self.fall_back(node_id, Some(score), error, now);
        let node = &self.nodes[&node_id];
        (running.wiring, running.version) = (node.wiring.clone(), node.version);
        self.sessions.insert(session, running);
        let report = Report { session, ..previous };
        self.apply(if would_overtake { report.rolled_back() } else { report }, now);
        true
    }

    fn fall_back(
        &mut self,
        node_id: NodeId,
        score: Option<Score>,
        error: Option<RecordError>,
        now: Time,
    ) {
        let node = self.node_mut(node_id);
        let Some(probation) = node.probation.take() else { return };
        let current = node.wiring.clone();
        let mut wiring = Wiring::clone(&current);
        wiring.spec = Arc::new(probation.restored(&current.spec));
        wiring.rules.grouping.clone_from(&wiring.spec.settings.batch);
        // The two versions have the same relationships, but may number them differently.
        let spec = wiring.spec.clone();
        wiring.routes.sort_by_key(|route| spec.relationship(&route.relationship));
        debug_assert_eq!(*wiring.routes[wiring.failure()].relationship, *FAILURE);

        let rollback = Rollback { at: now, plugin: current.spec.plugin.clone(), score };
        node.withdrawn_version = Some(node.version);
        node.rollback = Some(rollback.clone());
        node.stats.version_rollbacks += 1;
        self.install(node_id, Arc::new(wiring), now);
        self.reloaded(node_id);
        let (node, plugin) = (spec.name.clone(), spec.plugin.clone());
        self.events.push_back(Event::RolledBack { node, rollback, plugin, error });
    }

    fn rest_broken(&mut self, node: NodeId, barrier: Barrier, now: Time) {
        let node = self.node_mut(node);
        let cause = format!("it failed its probation, and cannot be rolled back: {barrier}");
        node.health.backoff_until = now + node.settings().backoff;
        node.health.backoff_cause = Some(cause.into());
    }
}

fn first_error(report: &Report) -> Option<&RecordError> {
    match &report.ending {
        Ending::Error(error) | Ending::Trap(error) => Some(error),
        Ending::Returned | Ending::Fault(_) | Ending::Shortage(_) => report.errors.values().next(),
    }
}
