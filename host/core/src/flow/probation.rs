//! The rules by which a new version of a node is judged. `fallback.rs` applies them to the flow.
//!
//! ```text
//!            a session trips            the previous version does better
//! Watching ------------------> Comparing --------------------------------> it is in charge again
//!    ^  ^                        |    |
//!    |  +---- it does not -------+    | ... but a barrier forbids falling back
//!    |                                v
//!    +-- a session has no failure -- Failed
//! ```

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Running;
use super::edit::division;
use crate::session::Fate;
use crate::{Ending, ErrorKind, FlowFileId, NodeSpec, Report, SessionId, Settings, Time};

/// How many of a version's latest records are looked at. It trips if all of them have failed.
const WINDOW: usize = 100;
/// It also trips if this many of them have trapped.
const TRAPS: usize = 50;

/// Why a node may not go back to its previous version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Barrier {
    #[error("its `allow` has changed")]
    Allow,
    #[error("its `sha256` has changed")]
    Pin,
    #[error("one of its secrets has changed")]
    Secret,
    #[error("its relationships have changed")]
    Relationships,
    #[error("its `partition-by` or `event-time` has changed")]
    Keying,
    #[error("the previous version keeps state, and the new one does not")]
    DroppedState,
    #[error("the new version has written state")]
    WroteState,
}

/// How two versions did on the records of one batch that both came to a decision about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub records: usize,
    pub new_failed: usize,
    pub previous_failed: usize,
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, new_failed, previous_failed } = self;
        write!(
            f,
            "the new version kept failing its records, and of the last batch of {records} it failed \
             {new_failed} and the previous version {previous_failed}"
        )
    }
}

/// A node's new version, and the one before it. It outlasts the probation itself, since an operator
/// may roll back at any time.
pub(super) struct Probation {
    pub previous: Arc<NodeSpec>,
    /// The node as it was when the new version took over.
    pub deployed: Arc<NodeSpec>,
    /// The barrier that the driver has found, which knows of capabilities and secrets.
    pub declared_barrier: Option<Barrier>,
    /// The sessions of this version of the node, and of later ones, are not the previous version's.
    pub first_version: u64,
    pub has_written_state: bool,
    pub since: Time,
    /// The latest outcomes, oldest first. A record that keeps failing is here only once.
    pub recent: VecDeque<(FlowFileId, Outcome)>,
    pub phase: Phase,
}

pub(super) enum Phase {
    Watching,
    Comparing(Box<Comparison>),
    /// The new version is at fault, and stays because of this barrier. The node is broken.
    Failed(Barrier),
    /// The input has ended, and the new version has passed enough records to be trusted with the rest.
    Over,
}

/// A session that tripped. It stays open, with its report unapplied, until the verdict.
pub(super) struct Comparison {
    pub report: Report,
    pub tripped_at: Time,
    /// The previous version's session, once it has been offered.
    pub trial: Option<SessionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Passed,
    Failed,
    Trapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    VersionAtFault(Score),
    DataAtFault,
    /// The previous version said nothing about the records that matter, but may of a smaller batch.
    Narrow,
    /// The previous version yielded, or could not be started.
    Wait,
}

impl Probation {
    /// When the probation ends, unless it has ended by `now`.
    pub fn until(&self, length: Option<Duration>, now: Time) -> Option<Time> {
        let end = self.since + length?;
        match self.phase {
            Phase::Watching | Phase::Comparing(_) => (now < end).then_some(end),
            Phase::Failed(_) => Some(end.max(now)),
            Phase::Over => None,
        }
    }

    /// Whether the version trips if a session with these outcomes is counted. Only a session that
    /// itself has a failure of the kind in question can trip it.
    pub fn trips(&self, latest: &[(FlowFileId, Outcome)]) -> bool {
        if latest.iter().all(|&(_, outcome)| outcome == Outcome::Passed) {
            return false;
        }
        let mut window = self.recent.clone();
        extend(&mut window, latest);
        let count = |wanted| window.iter().filter(|&&(_, outcome)| outcome == wanted).count();
        let has_trapped = latest.iter().any(|&(_, outcome)| outcome == Outcome::Trapped);
        (has_trapped && count(Outcome::Trapped) >= TRAPS)
            || (window.len() == WINDOW && count(Outcome::Passed) == 0)
    }

    pub fn count(&mut self, latest: &[(FlowFileId, Outcome)]) {
        extend(&mut self.recent, latest);
    }

    pub fn barrier(&self, current: &NodeSpec) -> Option<Barrier> {
        let previous = &self.previous;
        let (old, new) = (&previous.relationships, &current.relationships);
        let is_same_set = old.len() == new.len() && old.iter().all(|name| new.contains(name));
        let found = [
            (!is_same_set, Barrier::Relationships),
            (division(previous) != division(current), Barrier::Keying),
            (previous.stateful && !current.stateful, Barrier::DroppedState),
            (self.has_written_state, Barrier::WroteState),
        ];
        let found = found.into_iter().find_map(|(applies, barrier)| applies.then_some(barrier));
        self.declared_barrier.or(found)
    }

    /// The node with its previous version, and with its present place in the flow.
    pub fn restored(&self, current: &NodeSpec) -> NodeSpec {
        let (previous, deployed) = (&self.previous.settings, &self.deployed.settings);
        let mut settings = Settings { limits: previous.limits, ..current.settings.clone() };
        // A plugin has defaults for these two, so they go back with it unless a later edit set them.
        if settings.batch == deployed.batch {
            settings.batch.clone_from(&previous.batch);
        }
        if settings.every == deployed.every {
            settings.every = previous.every;
        }
        NodeSpec {
            plugin: self.previous.plugin.clone(),
            relationships: self.previous.relationships.clone(),
            tables: self.previous.tables.clone(),
            stateful: self.previous.stateful || current.stateful,
            settings,
            ..current.clone()
        }
    }
}

fn extend(window: &mut VecDeque<(FlowFileId, Outcome)>, latest: &[(FlowFileId, Outcome)]) {
    for &(id, outcome) in latest {
        if outcome != Outcome::Passed {
            window.retain(|&(earlier, _)| earlier != id);
        }
        if window.len() == WINDOW {
            window.pop_front();
        }
        window.push_back((id, outcome));
    }
}

/// The outcomes of the session's last records, as many as the window has, in order.
pub(super) fn latest_outcomes(running: &Running, report: &Report) -> Vec<(FlowFileId, Outcome)> {
    let ids = running.parcels.iter().flat_map(|parcel| parcel.tags.ids.iter());
    let outcome_of = outcomes(running, report);
    let rows = ids.rev().zip((0..running.batch.len()).rev());
    let mut latest: Vec<_> =
        rows.filter_map(|(id, row)| Some((id, outcome_of(row)?))).take(WINDOW).collect();
    latest.reverse();
    latest
}

/// Gives the outcome of each row. A tick has none, nor has a record that the session did not get to,
/// or that is only one of several which may have caused a trap.
fn outcomes(running: &Running, report: &Report) -> impl Fn(usize) -> Option<Outcome> {
    let of_suspects = match &report.ending {
        Ending::Error(_) if running.are_suspects_indivisible(report) => Some(Outcome::Failed),
        Ending::Trap(error) if running.are_suspects_indivisible(report) => {
            let has_no_other = report.fates.iter().all(|&fate| fate == Fate::Suspect);
            // A record that is set aside counts at once. Waiting for the trials of fifty would
            // take most of the probation.
            let is_set_aside = running.cutoff.is_some() && error.kind == ErrorKind::Timeout;
            (has_no_other && (report.fresh || is_set_aside)).then_some(Outcome::Trapped)
        }
        _ => None,
    };
    move |row| match report.fates[row] {
        _ if running.batch.get(row).is_tick() => None,
        Fate::Settled => Some(Outcome::Passed),
        Fate::Failed => Some(Outcome::Failed),
        Fate::Suspect => of_suspects,
        Fate::Untouched | Fate::RolledBack => None,
    }
}

/// Compares what the new and the previous version made of the same batch.
pub(super) fn compare(running: &Running, new: &Report, previous: &Report) -> Verdict {
    let is_divisible = running.batch.len() > 1 && !running.is_group();
    let (of_new, of_previous) = (outcomes(running, new), outcomes(running, previous));
    let has_died = matches!(previous.ending, Ending::Error(_) | Ending::Trap(_));
    let mut score = Score::default();
    for (new, previous) in (0..running.batch.len()).filter_map(|it| of_new(it).zip(of_previous(it)))
    {
        score.records += 1;
        score.new_failed += usize::from(new != Outcome::Passed);
        score.previous_failed += usize::from(previous != Outcome::Passed);
    }
    match score {
        // One record may have killed the previous version, which says nothing about the others.
        _ if has_died && is_divisible => Verdict::Narrow,
        _ if has_died => Verdict::DataAtFault,
        Score { records: 0, .. } => Verdict::Wait,
        Score { new_failed: 0, .. } if is_divisible => Verdict::Narrow,
        _ if 2 * score.previous_failed < score.new_failed => Verdict::VersionAtFault(score),
        _ => Verdict::DataAtFault,
    }
}
