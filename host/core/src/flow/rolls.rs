//! Rolls: the cuts of a lane whose sinks gather records into files.
//!
//! A rolling sink keeps the records that it is given on the local disk, where they do not count against
//! the budget and may be lost. So the cuts of its lane go on forming as usual, but are *withheld*:
//! neither the store nor the source gets them. The sink has a take log, so the records that it has
//! written from those of a cut are always its first so many.
//!
//! ```text
//!           due               the driver has           the next             the driver has
//!   open --------> staging --- staged the files ---> staged --- save ---> publishing --- published ---> open
//! ```
//!
//! The save that hands on the withheld cut gives it the roll's id. The lane reads on meanwhile, and its
//! next cut gathers behind this one. Lanes of one name that share a stateful node roll together, since
//! their writes must be stored in order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::lane::{Lane, Reading};
use super::node::{Edit, Node};
use super::save::{packs_weight, writes_weight};
use super::{Entry, Flow, Running};
use crate::commit::{TakeLog, Taken};
use crate::{
    Completeness, Cut, Event, Finished, LaneId, NodeId, Output, Report, RollId, RollPlace, Time,
};

/// The least time between two drains of a lane whose cuts have outputs and no files.
const DRAIN_INTERVAL: Duration = Duration::from_millis(100);
/// About what the reader of the data directory keeps in memory for a record until it is in a cut.
const STORED_RECORD_WEIGHT: usize = 100;

/// Records that must be staged as files before their lanes' cuts can be committed.
#[derive(Debug, PartialEq, Eq)]
pub struct Roll {
    pub shares: Vec<RollShare>,
}

/// The records of a roll that one sink has written in one lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RollShare {
    pub lane: LaneId,
    pub sink: Arc<str>,
    /// They are numbered as in [`RollPlace`].
    pub records: Range<u64>,
}

#[derive(Default)]
pub(super) struct Rolls {
    /// The rolls that have begun and that the driver has not taken yet.
    begun: VecDeque<Roll>,
    alarm: Option<Time>,
    /// Whether the flow has ever had a rolling sink.
    are_in_use: bool,
}

/// The part of a lane that says how far its next roll is.
#[derive(Default)]
pub(super) struct Rolling {
    /// The records that have joined a cut, whether or not it is withheld.
    pub joined: Finished,
    /// How many of the lane's source records were done when the last cut that was handed on was sealed.
    handed_on: u64,
    counts: BTreeMap<Arc<str>, Counts>,
    /// Whether anything has joined since the last roll began, and the weight of its writes and packs.
    has_progress: bool,
    weight: usize,
    /// When the next roll is due by its age, and whether a sink has asked for it.
    due_at: Option<Time>,
    is_full: bool,
    /// The lane has been stopped only so that it can roll, and is resumed when it has.
    is_draining: bool,
    next_drain: Time,
    stage: Stage,
}

/// How many records one sink has written in a lane, how many of those have joined a cut, and how many
/// of those belong to rolls that have begun.
#[derive(Clone, Copy, Default)]
struct Counts {
    written: u64,
    joined: u64,
    rolled: u64,
}

#[derive(Default)]
enum Stage {
    #[default]
    Open,
    Staging(Sealed),
    Staged(Sealed),
    Publishing,
}

/// The cut of a roll that has begun. Its writes and packs are in the take logs.
struct Sealed {
    finished: Finished,
    /// How many source records were done.
    records: u64,
    outputs: Vec<Output>,
    completeness: Completeness,
    /// It is set once the lane's files are staged. A cut that has no files gets none.
    id: Option<RollId>,
}

impl Flow {
    /// The next roll whose files the driver must stage. Ask after each save.
    pub fn poll_roll(&mut self) -> Option<Roll> {
        self.rolls.begun.pop_front()
    }

    /// When a [`save`](Self::save) is due even if nothing happens, because a roll is old enough.
    pub fn roll_alarm(&self) -> Option<Time> {
        self.rolls.alarm
    }

    /// All the lane's shares of its roll are staged under this id, which its next cut then names.
    pub fn roll_staged(&mut self, lane: LaneId, id: RollId) {
        let Some(rolling) = self.rolling_mut(lane) else { return };
        rolling.stage = match std::mem::take(&mut rolling.stage) {
            Stage::Staging(sealed) => Stage::Staged(Sealed { id: Some(id), ..sealed }),
            other => other,
        };
        self.dirty = true;
    }

    /// The cut that names the lane's roll is committed, and the files are in their places. Only now
    /// can the lane roll again, or close.
    pub fn roll_published(&mut self, lane: LaneId) {
        if let Some(rolling) = self.rolling_mut(lane)
            && matches!(rolling.stage, Stage::Publishing)
        {
            rolling.stage = Stage::Open;
            self.dirty = true;
        }
    }

    /// Says why a rolling sink's files cannot be staged or published, or that they can be again.
    pub fn set_outage(&mut self, sink: NodeId, reason: Option<&str>) {
        let Some(node) = self.nodes.get_mut(&sink).filter(|it| it.outage.as_deref() != reason)
        else {
            return;
        };
        node.outage = reason.map(Arc::from);
        node.stats.yields += u64::from(reason.is_some());
        let name = node.name().clone();
        self.events.push_back(match node.outage.clone() {
            Some(reason) => Event::Waiting { node: name, reason },
            None => Event::Resumed { node: name },
        });
    }

    /// Whether the lane has progress that its source will get only with a roll.
    pub fn withholds_cut(&self, lane: LaneId) -> bool {
        let Some(lane) = self.lanes.get(&lane) else { return false };
        lane.rolling.as_ref().is_some_and(|rolling| {
            let can_be_sealed = !lane.setup.takes_outputs || lane.ledger.is_empty();
            matches!(rolling.stage, Stage::Staging(_) | Stage::Staged(_))
                || (rolling.has_progress && can_be_sealed)
        })
    }

    /// Whether the lane withholds a cut, or has files that are not published yet.
    pub fn awaits_roll(&self, lane: LaneId) -> bool {
        self.withholds_cut(lane) || self.lanes.get(&lane).is_some_and(Lane::has_roll)
    }

    /// If the lane rolls, the only records that its source may forget. Others may have finished too.
    pub fn rolled_records(&self, lane: LaneId) -> Option<&Finished> {
        self.lanes.get(&lane).filter(|it| it.rolling.is_some()).map(|lane| &lane.setup.finished)
    }

    /// Among the lanes that have this one's name, marks those that lead to a rolling sink, and those
    /// that share a take log or their outputs' cuts with such a lane. A lane never stops rolling.
    pub(super) fn find_rolling_lanes(&mut self, lane: LaneId) {
        let nodes_where = |test: fn(&Node) -> bool| -> Vec<_> {
            self.nodes.iter().filter(|(_, node)| test(node)).map(|(&id, _)| id).collect()
        };
        let sinks = nodes_where(|node| node.wiring.spec.rolls_after.is_some());
        self.rolls.are_in_use |= !sinks.is_empty();
        if !self.rolls.are_in_use {
            return;
        }
        let logging = nodes_where(|node| node.wiring.logs_takes());
        let name = &self.lanes[&lane].name;
        let namesakes: Vec<_> =
            self.lanes.iter().filter(|(_, it)| it.name == *name).map(|(&id, _)| id).collect();
        loop {
            let shares_log = |lane: &Lane, other: &Lane| {
                other.rolling.is_some()
                    && logging.iter().any(|&it| self.reaches(lane, it) && self.reaches(other, it))
            };
            let must_begin = |id: &&LaneId| {
                let lane = &self.lanes[*id];
                lane.rolling.is_none()
                    && (sinks.iter().any(|&sink| self.reaches(lane, sink))
                        || self.lanes[&self.output_lane(**id)].rolling.is_some()
                        || namesakes.iter().any(|other| shares_log(lane, &self.lanes[other])))
            };
            let Some(&id) = namesakes.iter().find(must_begin) else { return };
            let lane = self.lane_mut(id);
            let (joined, handed_on) = (lane.setup.finished.clone(), lane.ledger.done_count());
            lane.rolling = Some(Box::new(Rolling { joined, handed_on, ..Rolling::default() }));
        }
    }

    /// Counts the records that a rolling sink has written in a session.
    pub(super) fn count_for_roll(&mut self, running: &Running, report: &Report) {
        let spec = &running.wiring.spec;
        let Some(age) = spec.rolls_after else { return };
        let written = report.settled().count() as u64;
        let Some(rolling) = self.rolling_mut(running.lane).filter(|_| written > 0) else { return };
        let counts = rolling.counts.entry(spec.name.clone()).or_default();
        counts.written += written;
        // A request is out of date if a roll has begun since the session did.
        rolling.is_full |= report.full_at.is_some_and(|place| place.rolled == counts.rolled);
        let due_at = running.began + age;
        rolling.due_at = Some(rolling.due_at.map_or(due_at, |earlier| earlier.min(due_at)));
    }

    /// Whether a rolling sink must wait with this lane, because the next roll is full and the last is
    /// not published. This bounds what lies on the local disk.
    pub(super) fn is_a_roll_ahead(&self, node: &Node, lane: LaneId) -> bool {
        node.wiring.spec.rolls_after.is_some() && {
            let lane = &self.lanes[&lane];
            lane.rolling.as_ref().is_some_and(|rolling| rolling.is_full)
                && self
                    .lanes
                    .values()
                    .any(|other| other.has_unpublished_files() && other.name == lane.name)
        }
    }

    /// At least 1 if the node has a part in a cut that is withheld, or in files that are not published.
    pub(super) fn records_awaiting_roll(&self, id: NodeId) -> usize {
        let node = &self.nodes[&id];
        let of_lane = |(&lane_id, lane): (&LaneId, &Lane)| match &lane.rolling {
            Some(_) if lane.entry.node() == id => usize::from(self.awaits_roll(lane_id)),
            Some(rolling) => rolling.counts.get(node.name()).map_or(0, |counts| {
                ((counts.written - counts.rolled) as usize)
                    .max(usize::from(lane.has_unpublished_files()))
            }),
            None => 0,
        };
        self.lanes.iter().map(of_lane).sum()
    }

    /// A source that stops a lane while it drains for a roll wants it to stay stopped.
    pub(super) fn keep_stopped_after_roll(&mut self, lane: LaneId) {
        if let Some(rolling) = self.rolling_mut(lane) {
            rolling.is_draining = false;
            self.dirty = true;
        }
    }

    /// Completes the cuts that [`withhold`] has let go in this save, and begins the rolls that are due.
    pub(super) fn advance_rolls(&mut self, cuts: &mut BTreeMap<LaneId, Cut>, now: Time) {
        if !self.rolls.are_in_use {
            return;
        }
        self.rolls.alarm = None;
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&id, lane) in self.lanes.iter().filter(|(_, lane)| lane.rolling.is_some()) {
            groups.entry(lane.name.clone()).or_default().push(id);
        }
        for mut group in groups.into_values() {
            // A lane whose cuts have outputs comes first, because it can keep the others from rolling.
            group.sort_unstable_by_key(|id| (!self.lanes[id].setup.takes_outputs, *id));
            if is_staged(group.iter().map(|id| &self.lanes[id])) {
                group.iter().for_each(|&lane| self.hand_on(lane, cuts));
            }
            if !group.iter().any(|id| self.lanes[id].has_roll()) {
                self.begin_if_due(&group, now);
            }
            let rolling = group.iter().filter_map(|id| self.lanes[id].rolling.as_ref());
            let times =
                rolling.flat_map(|it| [it.due_at, it.has_progress.then_some(it.next_drain)]);
            let times = times.flatten().filter(|&time| time > now);
            self.rolls.alarm = times.chain(self.rolls.alarm).min();
        }
    }

    fn hand_on(&mut self, id: LaneId, cuts: &mut BTreeMap<LaneId, Cut>) {
        let number = self.saves;
        let lane = self.lane_mut(id);
        let Some(rolling) = &mut lane.rolling else { return };
        let Stage::Staged(sealed) = std::mem::take(&mut rolling.stage) else { return };
        rolling.handed_on = sealed.records;
        if sealed.id.is_some() {
            rolling.stage = Stage::Publishing;
        }
        lane.other_bytes -= outputs_weight(&sealed.outputs);
        let cut = cuts.entry(id).or_insert_with(|| lane.cut(id, number));
        (cut.completeness, cut.outputs) = (sealed.completeness, sealed.outputs);
    }

    fn begin_if_due(&mut self, group: &[LaneId], now: Time) {
        let rolling = || group.iter().filter_map(|id| self.lanes[id].rolling.as_ref());
        let has_records = rolling().any(|it| it.counts.values().any(|it| it.joined > it.rolled));
        // A cut with no records for files has nothing to wait for.
        let is_due = rolling().any(|it| it.has_progress)
            && (!has_records || group.iter().any(|&lane| self.is_roll_due(lane, now)));
        let mut completeness = Vec::new();
        for &id in group {
            let takes_outputs = self.lanes[&id].setup.takes_outputs;
            if takes_outputs {
                self.drain_for_roll(id, is_due, has_records, now);
            }
            completeness.push(self.complete(id));
            // Outputs match a cut only if it leaves no record behind.
            if takes_outputs && completeness.last() == Some(&Completeness::Partial) {
                return;
            }
        }
        if !is_due && completeness.iter().all(|it| *it == Completeness::Partial) {
            return;
        }

        let name = self.lanes[&group[0]].name.text().clone();
        for state in self.states.get_mut(&name).into_iter().flat_map(BTreeMap::values_mut) {
            state.log.seal();
        }
        let lanes = group.iter().zip(completeness);
        let shares: Vec<_> = lanes.flat_map(|(&id, it)| self.seal(id, it, now)).collect();
        if shares.is_empty() {
            self.dirty = true;
        } else {
            self.rolls.begun.push_back(Roll { shares });
        }
    }

    fn is_roll_due(&self, id: LaneId, now: Time) -> bool {
        let lane = &self.lanes[&id];
        let Some(rolling) = &lane.rolling else { return false };
        let stored_records = match lane.entry {
            Entry::Source(_) => 0,
            _ => rolling.joined.position().0 - lane.setup.finished.position().0,
        };
        // These stay in memory. Half the share is left for reading on while the roll is staged.
        let weight = rolling.weight
            + outputs_weight(&lane.outputs)
            + stored_records as usize * STORED_RECORD_WEIGHT;
        let is_awaited_by_edit = |(&node_id, node): (&NodeId, &Node)| {
            node.edit == Edit::Emptying && self.reaches(lane, node_id)
        };
        rolling.is_full
            || rolling.due_at.is_some_and(|due_at| due_at <= now)
            || weight >= self.share() / 2
            || (lane.reading != Reading::On && !rolling.is_draining && self.is_quiet(id))
            || self.nodes.iter().any(is_awaited_by_edit)
    }

    /// Keeps the lane stopped for as long as its roll is due.
    fn drain_for_roll(&mut self, id: LaneId, is_due: bool, has_records: bool, now: Time) {
        let lane = self.lane_mut(id);
        let Some(rolling) = &mut lane.rolling else { return };
        if is_due && lane.reading == Reading::On && (has_records || now >= rolling.next_drain) {
            (lane.reading, rolling.is_draining) = (Reading::Stopping, true);
        } else if !is_due && std::mem::take(&mut rolling.is_draining) {
            self.resume(id);
        }
    }

    /// Closes the lane's withheld cut, and returns the records that must be staged for it.
    fn seal(&mut self, id: LaneId, completeness: Completeness, now: Time) -> Vec<RollShare> {
        let lane = self.lanes.get_mut(&id).expect("it is in its group");
        let Some(rolling) = &mut lane.rolling else { return Vec::new() };
        let mut shares = Vec::new();
        for (sink, counts) in rolling.counts.iter_mut().filter(|(_, it)| it.joined > it.rolled) {
            let records = std::mem::replace(&mut counts.rolled, counts.joined)..counts.joined;
            shares.push(RollShare { lane: id, sink: sink.clone(), records });
        }
        if !shares.is_empty() {
            let has_more = |node: &&Node| {
                rolling.counts.get(node.name()).is_some_and(|it| it.written > it.rolled)
            };
            let ages =
                self.nodes.values().filter(has_more).filter_map(|it| it.wiring.spec.rolls_after);
            (rolling.due_at, rolling.is_full) = (ages.min().map(|age| now + age), false);
        }
        let (finished, outputs) = (rolling.joined.clone(), std::mem::take(&mut lane.outputs));
        let records = lane.ledger.done_count();
        let sealed = Sealed { finished, records, outputs, completeness, id: None };
        rolling.stage =
            if shares.is_empty() { Stage::Staged(sealed) } else { Stage::Staging(sealed) };
        (rolling.has_progress, rolling.weight) = (false, 0);
        rolling.next_drain = now + DRAIN_INTERVAL;
        if std::mem::take(&mut rolling.is_draining) {
            self.resume(id);
        }
        shares
    }

    fn rolling_mut(&mut self, lane: LaneId) -> Option<&mut Rolling> {
        self.lanes.get_mut(&lane)?.rolling.as_deref_mut()
    }
}

impl Lane {
    /// Whether a roll has begun, and is not published yet.
    pub(super) fn has_roll(&self) -> bool {
        self.rolling.as_ref().is_some_and(|rolling| !matches!(rolling.stage, Stage::Open))
    }

    /// How many source records have left the flow, and would be read again because they await a roll.
    pub(super) fn withheld_records(&self) -> usize {
        let withheld = |rolling: &Rolling| self.ledger.done_count() - rolling.handed_on;
        self.rolling.as_deref().map_or(0, withheld) as usize
    }

    fn has_unpublished_files(&self) -> bool {
        self.rolling.as_ref().is_some_and(|rolling| {
            !matches!(rolling.stage, Stage::Open | Stage::Staged(Sealed { id: None, .. }))
        })
    }

    pub(super) fn roll_place(&self, sink: &str) -> RollPlace {
        let counts = self.rolling.as_ref().and_then(|rolling| rolling.counts.get(sink));
        counts.map(|it| RollPlace { next: it.written, rolled: it.rolled }).unwrap_or_default()
    }
}

/// Takes what the rolling lanes of one name have just added to their cuts out of `taken`, which has an
/// element for each of the name's logs. If their roll is staged, its cut goes in instead.
pub(super) fn withhold<'a>(
    lanes: &mut [(LaneId, &mut Lane)],
    logs: impl Iterator<Item = (&'a Arc<str>, &'a mut TakeLog)>,
    taken: &mut [Vec<Taken>],
) {
    if lanes.iter().all(|(_, lane)| lane.rolling.is_none()) {
        return;
    }
    let is_staged = is_staged(lanes.iter().map(|(_, lane)| &**lane));
    for ((node, log), runs) in logs.zip(taken) {
        let handed_on = if is_staged { log.take_sealed() } else { Vec::new() };
        for run in std::mem::replace(runs, handed_on) {
            let owner = lanes.iter_mut().find(|(id, _)| *id == run.lane);
            let Some(rolling) = owner.and_then(|(_, lane)| lane.rolling.as_mut()) else {
                runs.push(run);
                continue;
            };
            rolling.has_progress = true;
            rolling.weight += writes_weight(&run.writes) + packs_weight(&run.packs);
            if let Some(counts) = rolling.counts.get_mut(node) {
                counts.joined = counts.written.min(counts.joined + run.inputs as u64);
            }
            log.withhold(run);
        }
    }
    for (_, lane) in lanes {
        let Lane { rolling: Some(rolling), setup, outputs, ledger, .. } = &mut **lane else {
            continue;
        };
        let last_sealed = match &rolling.stage {
            Stage::Staging(sealed) | Stage::Staged(sealed) => &sealed.finished,
            Stage::Open | Stage::Publishing => &setup.finished,
        };
        // Outputs with no other progress have come from a tick.
        rolling.has_progress |=
            rolling.joined != *last_sealed || (!outputs.is_empty() && ledger.is_empty());
        if is_staged && let Stage::Staged(sealed) = &rolling.stage {
            (setup.finished, setup.roll) = (sealed.finished.clone(), sealed.id.or(setup.roll));
        }
    }
}

/// Whether some of these lanes have a cut to hand on, and none of the others is still staging.
fn is_staged<'a>(lanes: impl Iterator<Item = &'a Lane> + Clone) -> bool {
    let mut stages = lanes.filter_map(|lane| lane.rolling.as_ref()).map(|rolling| &rolling.stage);
    stages.clone().any(|stage| matches!(stage, Stage::Staged(_)))
        && !stages.any(|stage| matches!(stage, Stage::Staging(_)))
}

fn outputs_weight(outputs: &[Output]) -> usize {
    outputs.iter().map(|output| output.batch.weight()).sum()
}
