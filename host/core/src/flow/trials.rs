//! Sessions that the flow runs to find something out, each on a new instance of its own.

use super::Flow;
use crate::{NodeId, Report, Session, Time};

/// What a trial is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    /// The node's present version is given all of `limits.time` for a record that was set aside.
    SlowRecord,
    /// The node's previous version is given a batch on which the new one tripped its probation.
    PreviousVersion,
}

impl Flow {
    /// When [`offer_trial`](Self::offer_trial) next has a session for the node.
    pub fn trial_due(&self, node: NodeId) -> Option<Time> {
        let node = self.nodes.get(&node)?;
        if self.comparison(node).is_some_and(|comparison| comparison.trial.is_none()) {
            return Some(Time::default());
        }
        self.aside_trial_due(node)
    }

    /// Starts a trial, which does not count against the node's `concurrency`. [`Session::trial`]
    /// says which version must run it, and its report goes to [`finish_trial`](Self::finish_trial).
    pub fn offer_trial(&mut self, node: NodeId, now: Time) -> Option<Session> {
        self.nodes.get(&node)?;
        self.start_comparison(node, now).or_else(|| self.start_aside_trial(node, now))
    }

    /// Returns whether the node has fallen back. If so, the driver must run the node's sessions on
    /// its previous version from now on.
    #[must_use]
    pub fn finish_trial(&mut self, node_id: NodeId, report: Report, now: Time) -> bool {
        let Some(node) = self.nodes.get(&node_id) else { return false };
        if node.aside_trial.as_ref().is_some_and(|trial| trial.session == report.session) {
            self.finish_aside_trial(node_id, &report, now);
            return false;
        }
        self.comparison(node).is_some_and(|comparison| comparison.trial == Some(report.session))
            && self.finish_comparison(node_id, report, now)
    }
}
