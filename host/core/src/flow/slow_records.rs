//! Keeping records that run out of time from holding up the others.
//!
//! Only `limits.time` tells a record that spins from one that is slow, and the lane would wait that
//! long for each attempt. If a node's plugin has no side effect, the flow may interrupt a session
//! sooner, which counts against no record. It does so in two cases:
//!
//! - Once for each version, to find out early which record of a slow batch is the cause. The
//!   records stay in order.
//! - For a while after a record has used up `limits.time` alone. A record that is then interrupted
//!   alone is *set aside*: it waits like a penalized one, and so holds back its key, until a trial on
//!   an instance of its own has given it the whole time.
//!
//! A trial commits nothing, so it can run beside the lane's sessions even in a stateful node. If it
//! runs out of time, that is one of the record's attempts. Otherwise the record goes back into the line.

use std::time::Duration;

use super::Flow;
use super::errors::Verdicts;
use super::node::Node;
use super::routing::Tally;
use crate::queue::{HoldsBack, Isolation, Parcel};
use crate::{
    Ending, ErrorKind, FlowFileId, LaneId, NodeId, RecordError, Report, Session, SessionId, Time,
    Trial,
};

/// When a batch is interrupted in a version that has not yet shown how fast it is.
const FIRST_CUTOFF: Duration = Duration::from_secs(2);
/// When a single record is set aside, unless slower ones have turned out to be good.
const RECORD_CUTOFF: Duration = Duration::from_millis(250);
/// A batch gets this fraction of a single record's time, since interrupting it changes no order.
const BATCH_DIVISOR: u32 = 5;
/// How long records are set aside after the last one that ran out of time.
const SET_ASIDE_FOR: Duration = Duration::from_secs(300);

/// What one version of a node has shown about the time that its sessions take.
#[derive(Default)]
pub(super) struct Timing {
    /// A session has been slow or was interrupted, so [`FIRST_CUTOFF`] no longer applies.
    has_been_slow: bool,
    sets_aside_until: Time,
    /// The longest trial that did not run out of time.
    slowest_good: Duration,
}

/// The running trial of a record that was set aside. The record stays in its queue meanwhile.
pub(super) struct AsideTrial {
    pub session: SessionId,
    lane: LaneId,
    place: (Time, FlowFileId),
    version: u64,
    began: Time,
}

impl Timing {
    pub fn session_took(&mut self, duration: Duration) {
        self.has_been_slow |= duration >= FIRST_CUTOFF / 2;
    }

    pub fn record_timed_out(&mut self, now: Time) {
        self.sets_aside_until = now + SET_ASIDE_FOR;
    }

    fn sets_aside(&self, now: Time) -> bool {
        now < self.sets_aside_until
    }

    fn cutoff(&self, records: usize, now: Time) -> Option<Duration> {
        let alone = RECORD_CUTOFF.max(self.slowest_good.saturating_mul(2));
        match (self.sets_aside(now), records) {
            (true, 1) => Some(alone),
            (true, _) => Some(alone / BATCH_DIVISOR),
            (false, 1) => None,
            (false, _) => (!self.has_been_slow).then_some(FIRST_CUTOFF),
        }
    }
}

impl Node {
    /// An interruption would split a `batch`. Nothing is gained by one if `limits.time` is short
    /// anyway, or if a record that waits holds back its whole lane.
    fn may_interrupt(&self) -> bool {
        self.is_free_of_side_effects
            && self.settings().batch.is_none()
            && self.settings().limits.time > 2 * RECORD_CUTOFF
            && self.wiring.rules.holds_back != HoldsBack::All
    }

    /// After how long a session with these records is interrupted, if that is before `limits.time`.
    pub(super) fn cutoff(&self, parcels: &[Parcel], now: Time) -> Option<Duration> {
        let is_exempt = |it: &Parcel| it.label.gets_whole_time || it.batch.get(0).is_tick();
        if !self.may_interrupt() || parcels.iter().any(is_exempt) {
            return None;
        }
        let cutoff = self.health.timing.cutoff(parcels.iter().map(Parcel::len).sum(), now)?;
        (cutoff <= self.settings().limits.time / 2).then_some(cutoff)
    }

    /// Whether a record that is penalized for this error gets its next attempt in a trial.
    pub(super) fn retries_aside(&self, parcel: &Parcel, error: &RecordError) -> bool {
        error.kind == ErrorKind::Timeout
            && self.may_interrupt()
            && parcel.len() == 1
            && !parcel.batch.get(0).is_tick()
    }

    /// The record that has waited longest for a trial, with its lane and the time from which it is due.
    fn next_aside(&self) -> Option<(Time, LaneId, &Parcel)> {
        let firsts = self.queues.iter().filter_map(|(&lane, queue)| {
            queue.first_aside().map(|(until, parcel)| (until, lane, parcel))
        });
        firsts.min_by_key(|&(until, ..)| until)
    }
}

impl Flow {
    /// Says whether the node's plugin can affect nothing outside its session. Only then are its
    /// sessions interrupted, and the driver must then run the node's [trials](Self::offer_trial).
    pub fn set_free_of_side_effects(&mut self, node: NodeId, is_free: bool) {
        if let Some(node) = self.nodes.get_mut(&node) {
            node.is_free_of_side_effects = is_free;
        }
    }

    /// Deals with the records of a session that was interrupted.
    pub(super) fn take_back_interrupted(
        &mut self,
        tally: &mut Tally,
        suspects: Vec<Parcel>,
        offered: usize,
        verdicts: &mut Verdicts,
    ) {
        let node = self.node_mut(tally.node);
        node.stats.rollbacks += 1;
        node.health.timing.has_been_slow = true;
        if offered > 1 && node.health.timing.sets_aside(tally.now) {
            node.health.hit_limit(offered);
        }
        for mut parcel in suspects {
            parcel.label.isolation = Isolation::Alone { fresh: false };
            if offered == 1 {
                let why = "it was slow, and is set aside to be tried on an instance of its own";
                let error = RecordError::new(ErrorKind::Timeout, why);
                self.penalize(tally, &mut parcel, Some(&error), tally.now);
            }
            verdicts.queued.push(parcel);
        }
    }

    pub(super) fn aside_trial_due(&self, node: &Node) -> Option<Time> {
        if node.load.penalized == 0 || node.aside_trial.is_some() || node.is_halted() {
            return None;
        }
        let (until, ..) = node.next_aside()?;
        let may_run = self.blocker(node).is_none() && self.missing_table(node).is_none();
        may_run.then(|| until.max(node.health.rests_until()))
    }

    pub(super) fn start_aside_trial(&mut self, node_id: NodeId, now: Time) -> Option<Session> {
        let node = &self.nodes[&node_id];
        self.aside_trial_due(node).filter(|&due| due <= now)?;
        let (until, lane, parcel) = node.next_aside()?;
        let (place, copy) = ((until, parcel.first_id()), [parcel.select(0..parcel.len())]);
        let version = node.version;
        let mut offer = self.make_offer(node_id, lane, &copy, copy[0].batch.clone().into(), now);
        offer.trial = Some(Trial::SlowRecord);
        self.node_mut(node_id).aside_trial =
            Some(AsideTrial { session: offer.id, lane, place, version, began: now });
        Some(Session::new(offer))
    }

    pub(super) fn finish_aside_trial(&mut self, node_id: NodeId, report: &Report, now: Time) {
        let node = self.node_mut(node_id);
        let Some(AsideTrial { lane, place, version, began, .. }) = node.aside_trial.take() else {
            return;
        };
        node.stats.sessions += 1;
        node.stats.busy += now.since(began);
        // A reload, an expiry or the withdrawal of the lane may have taken the record meanwhile.
        if version != node.version || !node.queues.contains_key(&lane) {
            return;
        }
        let mut tally = Tally::new(node_id, node.wiring.clone(), lane, now);
        let Some(mut parcel) = self.with_queue(node_id, lane, |queue| queue.take_aside(place))
        else {
            return;
        };

        let (node, mut verdicts) = (self.node_mut(node_id), Verdicts::default());
        match &report.ending {
            Ending::Trap(error) if error.kind == ErrorKind::Timeout => {
                node.health.timing.record_timed_out(now);
                node.stats.traps += 1;
                node.stats.rollbacks += 1;
                tally.attempts.traps = 1;
                let alone = Isolation::Alone { fresh: true };
                self.charge(&mut tally, vec![parcel], error, alone, &mut verdicts);
            }
            ending => {
                if !matches!(ending, Ending::Shortage(_)) {
                    let timing = &mut node.health.timing;
                    timing.slowest_good = timing.slowest_good.max(now.since(began));
                }
                parcel.label.gets_whole_time = true;
                verdicts.queued.push(parcel);
            }
        }
        self.carry_out(&mut tally, verdicts);
        self.conclude(tally);
    }
}
