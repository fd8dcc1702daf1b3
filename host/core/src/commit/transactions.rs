//! The protocol of a source that commits its cuts in transactions, as a state machine.
//!
//! The source passes in each cut of the flow. Their writes and outputs gather in the lane's open cut
//! until that is *sealed*. Sealed cuts wait in line, and one transaction at a time takes all that are
//! waiting. The source runs it, and reports its [`Outcome`].
//!
//! ```text
//!            due to be sealed          the flow's cut is complete
//!   Reading -----------------> Draining --------------------------> Sealed
//!      ^                                                               |
//!      +----------------- few enough cuts are uncommitted -------------+
//!
//!   any state --- refused, or the outcome is unknown ---> Rewinding
//! ```
//!
//! With [`Sealing::AtAnyCut`] a lane is sealed while it goes on reading. A lane that rewinds commits
//! nothing more: the source closes it, and opens a new one at the last cut that was committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::{Completeness, Cut, Finished, LaneId, Output, Pack, RollId, Time, Writes};

/// How long a lane is read between two sealed cuts.
const INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// After this many aborts in a row, an unusable destination makes the lanes rewind. Their records
/// then go through the flow again, which may have been edited to name another destination.
const ABORTS_BEFORE_REWIND: u32 = 10;

/// When a lane's open cut may be sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sealing {
    /// Transactions carry only state and positions. Those agree in every cut, so any cut may be sealed.
    AtAnyCut,
    /// Transactions also carry outputs, which match a cut only if it leaves no record behind. So
    /// the lane must drain before each seal.
    WhenDrained,
}

/// What a transaction commits for one lane.
#[derive(Debug)]
pub struct SealedCut {
    pub lane: LaneId,
    /// The number of the latest flow cut that this includes, for
    /// [`Flow::committed`](crate::Flow::committed).
    pub number: u64,
    pub finished: Finished,
    pub writes: Vec<Writes>,
    pub outputs: Vec<Output>,
    pub packs: Vec<Pack>,
    /// The lane's latest roll, once the flow has given a cut that names one.
    pub roll: Option<RollId>,
    /// Whether the lane has ended, if the source has asked to [commit that](Transactions::commit_ends).
    pub is_last: bool,
    /// Roughly how many bytes of memory `writes`, `outputs` and `packs` take.
    pub weight: usize,
}

/// How a transaction ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    /// Nothing in the transaction will ever be visible, and it may be tried again unchanged.
    Aborted {
        is_destination_unusable: bool,
    },
    /// The transaction was aborted, and the cuts of these lanes can never be committed as they are.
    Refused {
        lanes: Vec<LaneId>,
        reason: String,
    },
    /// The transaction may or may not have been committed.
    Unknown {
        reason: String,
    },
}

pub struct Transactions {
    sealing: Sealing,
    /// While sealed cuts weigh this much, nothing more is read.
    budget: usize,
    lanes: BTreeMap<LaneId, Lane>,
    /// The sealed cuts that wait for a transaction, oldest first.
    waiting: Vec<Arc<SealedCut>>,
    /// The cuts of the transaction that is running, if there is one.
    running: Option<Vec<Arc<SealedCut>>>,
    /// When the uncommitted cuts began to wait, or when the last commit ended if that was later.
    pending_since: Time,
    next_seal: Time,
    /// After an abort, the next transaction does not start before this time.
    retry_at: Time,
    /// How many transactions in a row were aborted.
    aborts: u32,
    commits_ends: bool,
}

struct Lane {
    state: LaneState,
    /// The progress, writes and outputs that have gathered since the last seal.
    open: SealedCut,
    /// The finished set of the last sealed cut, or `None` if the lane's starting position, its
    /// roll or its end has yet to be sealed.
    sealed: Option<Finished>,
}

#[derive(PartialEq, Eq)]
enum LaneState {
    Reading,
    /// The flow has been told to stop the lane, and has yet to give a complete cut.
    Draining,
    /// The complete cut is sealed, and the flow has yet to be told to resume the lane.
    Sealed,
    /// The flow has given its last cut.
    Ended,
    Rewinding(String),
}

impl Lane {
    fn has_progress(&self) -> bool {
        let open = &self.open;
        self.sealed.as_ref() != Some(&open.finished)
            || !open.writes.is_empty()
            || !open.outputs.is_empty()
            || !open.packs.is_empty()
    }

    /// Whether the lane has progress to seal, and is not already draining, sealed or rewinding.
    fn wants_seal(&self) -> bool {
        matches!(self.state, LaneState::Reading | LaneState::Ended) && self.has_progress()
    }
}

impl Transactions {
    /// `budget` is how many bytes the cuts that are not committed may take.
    pub fn new(sealing: Sealing, budget: usize, now: Time) -> Self {
        Self {
            sealing,
            budget,
            lanes: BTreeMap::new(),
            waiting: Vec::new(),
            running: None,
            pending_since: now,
            next_seal: now,
            retry_at: now,
            aborts: 0,
            commits_ends: false,
        }
    }

    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    /// Has the end of each lane committed, even if its last cut brings nothing new.
    pub fn commit_ends(&mut self) {
        self.commits_ends = true;
    }

    /// Adds a lane that begins at `start`. `is_committed` says whether `start` is committed already.
    pub fn open(&mut self, lane: LaneId, start: Finished, is_committed: bool) {
        let sealed = is_committed.then(|| start.clone());
        let open = SealedCut::empty(lane, 0, start);
        self.lanes.insert(lane, Lane { state: LaneState::Reading, open, sealed });
    }

    /// Forgets a lane that has been withdrawn from the flow, and all that it has not committed.
    pub fn close(&mut self, lane: LaneId) {
        self.lanes.remove(&lane);
        self.waiting.retain(|cut| cut.lane != lane);
    }

    /// Adds writes of the source's own to the lane's open cut, such as deletions of expired keys.
    pub fn handle_writes(&mut self, lane: LaneId, writes: Writes) {
        if let Some(Lane { open, .. }) = self.lanes.get_mut(&lane) {
            open.weight += writes.writes.logged_weight();
            open.writes.push(writes);
        }
    }

    pub fn handle_cut(&mut self, cut: Cut, now: Time) {
        let Cut { lane: id, number, finished, writes, outputs, packs, roll, completeness, .. } =
            cut;
        writes.into_iter().for_each(|writes| self.handle_writes(id, writes));
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        if matches!(lane.state, LaneState::Rewinding(_)) {
            return;
        }
        (lane.open.number, lane.open.finished) = (number, finished);
        lane.open.weight += outputs.iter().map(|output| output.batch.weight()).sum::<usize>();
        lane.open.outputs.extend(outputs);
        lane.open.weight += packs.iter().map(|pack| pack.bytes.len()).sum::<usize>();
        lane.open.packs.extend(packs);
        // A roll can be all that is new, if its records came from ticks.
        if std::mem::replace(&mut lane.open.roll, roll) != roll {
            lane.sealed = None;
        }
        lane.state = match completeness {
            Completeness::Partial => return,
            Completeness::Drained => LaneState::Sealed,
            Completeness::Last => LaneState::Ended,
        };
        if self.commits_ends && lane.state == LaneState::Ended {
            (lane.open.is_last, lane.sealed) = (true, None);
        }
        self.seal(id, now);
    }

    /// Seals what has gathered, if that is due. Returns the lanes that the flow must stop first.
    pub fn poll_stop(&mut self, now: Time) -> Vec<LaneId> {
        let wanting = || self.lanes.values().filter(|lane| lane.wants_seal());
        let drains = self.sealing == Sealing::WhenDrained;
        // Heavy output ends the interval early. It does so well within the budget, so that the next cut
        // is read while this one commits. So do many packs, where a seal needs no draining.
        let weight = || wanting().map(|lane| lane.open.weight).sum::<usize>();
        let has_many_packs = || Pack::are_many(wanting().flat_map(|lane| &lane.open.packs));
        let is_heavy = if drains { weight() >= self.budget / 5 * 3 } else { has_many_packs() };
        let mut lanes: Vec<_> = wanting().map(|lane| lane.open.lane).collect();
        if lanes.is_empty() || (now < self.next_seal && !is_heavy) {
            return Vec::new();
        }
        self.next_seal = now + INTERVAL;
        let is_full = self.is_full();
        lanes.retain(|id| {
            let lane = self.lanes.get_mut(id).expect("it was listed above");
            if drains && lane.state == LaneState::Reading {
                lane.state = LaneState::Draining;
                return true;
            }
            if !is_full {
                self.seal(*id, now);
            }
            false
        });
        lanes
    }

    /// The lanes that the flow may read again. A lane that stays stopped gets no ticks either, so an
    /// outage piles nothing up.
    pub fn poll_resume(&mut self) -> Vec<LaneId> {
        let is_full = self.is_full();
        let sealed = self.lanes.iter_mut().filter(|(_, lane)| lane.state == LaneState::Sealed);
        let resume = |(&id, lane): (&LaneId, &mut Lane)| {
            lane.state = LaneState::Reading;
            id
        };
        sealed.filter(|_| !is_full).map(resume).collect()
    }

    /// Starts a transaction if one is due, and returns its cuts, oldest first. No other starts
    /// until the caller has reported this one's outcome.
    pub fn poll_transaction(&mut self, now: Time) -> Option<Vec<Arc<SealedCut>>> {
        if self.running.is_some() || self.waiting.is_empty() || now < self.retry_at {
            return None;
        }
        Some(self.running.insert(std::mem::take(&mut self.waiting)).clone())
    }

    /// Applies the running transaction's outcome. Returns the cuts that it committed, except those
    /// of lanes that have closed meanwhile.
    pub fn handle_outcome(&mut self, outcome: Outcome, now: Time) -> Vec<Arc<SealedCut>> {
        let mut cuts = self.running.take().expect("each transaction has one outcome");
        cuts.retain(|cut| self.lanes.contains_key(&cut.lane));
        let all = || cuts.iter().map(|cut| cut.lane).collect();
        let (rewinding, reason): (Vec<_>, _) = match outcome {
            Outcome::Committed => {
                (self.aborts, self.pending_since) = (0, now);
                return cuts;
            }
            Outcome::Refused { lanes, reason } => (lanes, reason),
            Outcome::Unknown { reason } => (all(), reason),
            Outcome::Aborted { is_destination_unusable: true }
                if self.aborts >= ABORTS_BEFORE_REWIND =>
            {
                self.aborts = 0;
                (all(), "a destination cannot be written".to_owned())
            }
            Outcome::Aborted { .. } => {
                let rest = Duration::from_millis(10 << self.aborts.min(10));
                (self.aborts, self.retry_at) = (self.aborts + 1, now + rest.min(LONGEST_RETRY));
                Default::default()
            }
        };
        self.waiting.splice(..0, cuts);
        self.waiting.retain(|cut| !rewinding.contains(&cut.lane));
        for id in rewinding {
            self.lanes.entry(id).and_modify(|it| it.state = LaneState::Rewinding(reason.clone()));
        }
        Vec::new()
    }

    /// The lanes that must be closed and opened again, and why the first of them must.
    pub fn rewinding(&self) -> Option<(Vec<LaneId>, &str)> {
        let mut lanes = self.lanes.iter().filter_map(|(&id, lane)| match &lane.state {
            LaneState::Rewinding(reason) => Some((id, reason.as_str())),
            _ => None,
        });
        let (first, reason) = lanes.next()?;
        Some((std::iter::once(first).chain(lanes.map(|(id, _)| id)).collect(), reason))
    }

    pub fn is_rewinding(&self, lane: LaneId) -> bool {
        self.lanes.get(&lane).is_some_and(|lane| matches!(lane.state, LaneState::Rewinding(_)))
    }

    /// Seals lanes that are about to close, without waiting for the interval. It skips a lane that
    /// is rewinding, or that must drain before a seal and has not.
    pub fn seal_for_closing(&mut self, lanes: &[LaneId], now: Time) {
        for &id in lanes {
            let may_seal = self.lanes.get(&id).is_some_and(|lane| match lane.state {
                LaneState::Rewinding(_) => false,
                LaneState::Sealed | LaneState::Ended => true,
                LaneState::Reading | LaneState::Draining => self.sealing == Sealing::AtAnyCut,
            });
            if may_seal {
                self.seal(id, now);
            }
        }
    }

    /// When to poll again, if nothing happens before.
    pub fn deadline(&self) -> Option<Time> {
        let seal = self.lanes.values().any(Lane::wants_seal).then_some(self.next_seal);
        let retry = (self.running.is_none() && !self.waiting.is_empty()).then_some(self.retry_at);
        seal.into_iter().chain(retry).min()
    }

    /// Whether so much is uncommitted that the source must not read.
    pub fn is_full(&self) -> bool {
        self.uncommitted().map(|cut| cut.weight).sum::<usize>() >= self.budget
    }

    /// Since when sealed cuts have been waiting without any commit, or `None` if no cut is waiting.
    pub fn pending_since(&self) -> Option<Time> {
        self.uncommitted().next().map(|_| self.pending_since)
    }

    /// Whether one of these lanes has a sealed cut that is not committed.
    pub fn is_pending(&self, lanes: &[LaneId]) -> bool {
        self.uncommitted().any(|cut| lanes.contains(&cut.lane))
    }

    /// Whether every lane has ended, and all that it did is committed.
    pub fn has_finished(&self) -> bool {
        self.uncommitted().all(|cut| !self.lanes.contains_key(&cut.lane))
            && self.lanes.values().all(|it| it.state == LaneState::Ended && !it.has_progress())
    }

    /// Whether all that the lanes have been cut with so far is committed.
    pub fn is_all_committed(&self) -> bool {
        self.uncommitted().next().is_none() && !self.lanes.values().any(Lane::has_progress)
    }

    fn uncommitted(&self) -> impl Iterator<Item = &Arc<SealedCut>> {
        self.running.iter().flatten().chain(&self.waiting)
    }

    fn seal(&mut self, id: LaneId, now: Time) {
        self.pending_since = self.pending_since().unwrap_or(now);
        let Some(lane) = self.lanes.get_mut(&id).filter(|lane| lane.has_progress()) else { return };
        let next = SealedCut::empty(id, lane.open.number, lane.open.finished.clone());
        let next = SealedCut { is_last: lane.open.is_last, roll: lane.open.roll, ..next };
        lane.sealed = Some(next.finished.clone());
        self.waiting.push(Arc::new(std::mem::replace(&mut lane.open, next)));
    }
}

impl SealedCut {
    pub fn empty(lane: LaneId, number: u64, finished: Finished) -> Self {
        let (writes, outputs, packs, roll) = Default::default();
        Self { lane, number, finished, writes, outputs, packs, roll, is_last: false, weight: 0 }
    }
}
