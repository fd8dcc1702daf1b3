//! Saves: cutting every lane, and following the cuts' writes until they are stored.
//!
//! A write may be stored only in a cut that has its record. If it were stored sooner, `dedupe` could
//! mark a record as seen, the host could crash before publishing it, and the record would then be
//! dropped as a duplicate. If it were stored later, a crash would lose it.
//!
//! Sessions see a write from the moment that it is committed. It then waits in its map's take log
//! until a save cuts it, and that save stores it. But if the lane's source logs the
//! node's state, the write goes to the source in the lane's cut, and is stored by the save
//! after the source has committed it. So the stored state is never ahead of that log.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::lane::{Lane, Reading};
use super::states::State;
use super::{Flow, rolls};
use crate::commit::{LaneProgress, Taken, join};
use crate::{Completeness, Cut, LaneId, LaneSetup, Pack, RECEIPTS, Time, Write, WriteList, Writes};

/// Progress to make lasting: first store the writes, and then hand the cuts to their sources.
#[derive(Debug, Default)]
pub struct Save {
    /// In order. Where a source keeps its position in the same store, both go in one transaction.
    pub writes: Arc<[Writes]>,
    /// What has become final of the durable queues that lead to stateful nodes. It must be stored
    /// in one transaction with `writes` and the positions.
    pub appends: Vec<QueueAppend>,
    /// One for each lane that has anything new, or that has a part in `writes` or `appends`.
    pub cuts: Vec<Cut>,
    /// Lanes that have ended and finished. They are gone once this is stored.
    pub closed: Vec<LaneId>,
}

/// Says that the next so many records which a lane has put into a durable queue are in a cut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueAppend {
    pub lane: LaneId,
    /// The node that the queue belongs to.
    pub node: Arc<str>,
    pub records: usize,
}

/// The save that the driver is storing.
pub(super) struct Storing {
    pub writes: Arc<[Writes]>,
    /// For each of `writes`, the lane whose share of the budget it counts against.
    owners: Vec<LaneId>,
    closed: Vec<LaneId>,
    began: Time,
}

impl Flow {
    /// Whether a save may have anything to carry.
    pub fn wants_save(&self) -> bool {
        self.dirty && self.storing.is_none()
    }

    /// Whether a lane cannot go on, or cannot close, until the next save.
    pub fn awaits_save(&self) -> bool {
        self.wants_save() && self.is_save_awaited
    }

    /// Call it when the lane may have lost its last record, or have ceased to be read.
    pub(super) fn note_if_save_is_awaited(&mut self, lane: LaneId) {
        self.is_save_awaited |=
            self.lanes.get(&lane).is_some_and(|it| self.needs_save_to_go_on(it));
    }

    fn needs_save_to_go_on(&self, lane: &Lane) -> bool {
        lane.records() == 0 && !self.is_being_read(lane)
    }

    /// Whether all progress so far is stored.
    pub fn is_saved(&self) -> bool {
        !self.dirty && self.storing.is_none()
    }

    /// Asks for a save of all progress so far, and returns its number.
    pub fn next_save(&mut self) -> u64 {
        self.dirty = true;
        self.saves + 1
    }

    pub fn has_saved(&self, number: u64) -> bool {
        self.saves - u64::from(self.storing.is_some()) >= number
    }

    /// Takes all that can be made lasting now. There is no other until [`stored`](Self::stored).
    pub fn save(&mut self, now: Time) -> Option<Save> {
        self.dirty |= self.roll_alarm().is_some_and(|alarm| alarm <= now);
        if !self.wants_save() {
            return None;
        }
        self.dirty = false;
        self.saves += 1;
        let busy = self.lanes_to_save();
        let (mut cuts, appends) = self.cut_lanes(&busy);
        self.advance_rolls(&mut cuts, now);
        for (lane, deletions) in self.finished_packs() {
            self.lane_mut(lane).other_bytes += deletions.writes.weight();
            self.storable.push((lane, deletions));
        }
        let mut closed = Vec::new();
        for id in busy {
            self.tell_finished(id, now);
            let rolls = self.lanes[&id].rolling.is_some();
            let completeness = if rolls { Completeness::Partial } else { self.complete(id) };
            let system_time = self.clock_offset().to_system(now);
            let lane = self.lanes.get_mut(&id).expect("it was listed above");
            let LaneSetup { refusals, finished, .. } = &mut lane.setup;
            if !refusals.is_empty() && refusals.are_over(finished.position(), system_time) {
                *refusals = Arc::default();
            }
            if completeness != Completeness::Partial || !(rolls || lane.outputs.is_empty()) {
                let cut = cuts.entry(id).or_insert_with(|| lane.cut(id, self.saves));
                (cut.completeness, cut.outputs) = (completeness, std::mem::take(&mut lane.outputs));
                // The source has a bound of its own on what it has not committed.
                lane.other_bytes -= cut.outputs.iter().map(|it| it.batch.weight()).sum::<usize>();
            }
            if let Some(cut) = cuts.get_mut(&id).filter(|_| lane.setup.unlogged.is_some()) {
                cut.unlogged = lane.uncommitted.iter().cloned().collect();
            }
            if lane.reading == Reading::Over && lane.uncommitted.is_empty() && !lane.has_roll() {
                closed.push(id);
            }
        }
        Some(Save { appends, ..self.begin_storing(cuts.into_values().collect(), closed, now) })
    }

    /// Takes only the writes that sources have committed, for a run whose cuts are final. There is
    /// nothing to take while another save is being stored.
    pub fn last_writes(&mut self) -> Option<Save> {
        self.storing.is_none().then(|| self.begin_storing(Vec::new(), Vec::new(), Time::default()))
    }

    /// Adds a write to [`RECEIPTS`] to a lane's cut in the save that was just taken, so that the
    /// lane's source commits it in one step with the cut's other writes.
    pub fn log_receipt(&mut self, save: &mut Save, id: LaneId, receipt: Write) {
        let Some(name) = self.lanes.get(&id).map(|lane| lane.name.clone()) else { return };
        let (table, number) = (self.map(&RECEIPTS.into(), None, name.text()), self.saves);
        let writes = Writes { scope: table.scope.clone(), writes: vec![receipt].into() };
        table.commit(&writes.writes);
        // Sessions apply the backlogs of other tables, and none uses this one.
        table.apply_backlog();
        let lane = self.lane_mut(id);
        lane.uncommitted.push(number, writes.clone());
        let index = save.cuts.iter().position(|cut| cut.lane == id).unwrap_or_else(|| {
            save.cuts.push(lane.cut(id, number));
            save.cuts.len() - 1
        });
        save.cuts[index].writes.push(writes);
        if lane.setup.unlogged.is_some() {
            save.cuts[index].unlogged = lane.uncommitted.iter().cloned().collect();
        }
    }

    /// The last save's writes are in the store. Returns what the flow no longer needs, which takes a while to drop.
    pub fn stored(&mut self) -> impl Any + use<> {
        let Some(Storing { writes, owners, closed, began }) = self.storing.take() else {
            return Vec::new();
        };
        for (stored @ Writes { scope, writes }, owner) in writes.iter().zip(owners) {
            match self.states.get(&scope.lane).and_then(|states| states.get(&scope.node)) {
                Some(state) => state.table.stored(writes),
                None => self.admit_stored_packs(stored, began),
            }
            if let Some(lane) = self.lanes.get_mut(&owner) {
                lane.other_bytes -= writes.weight();
            }
        }
        closed.into_iter().for_each(|lane| self.withdraw(lane));
        self.is_save_awaited = self.lanes.values().any(|lane| self.needs_save_to_go_on(lane));
        self.forget_idle_states()
    }

    /// The lane's source has committed the writes of its cuts up to the one with this number.
    /// Returns whether the lane is still open.
    pub fn committed(&mut self, lane_id: LaneId, number: u64) -> bool {
        let Some(lane) = self.lanes.get_mut(&lane_id) else { return false };
        while let Some(writes) = lane.uncommitted.pop_up_to(number) {
            // They count again, so that a store that fails stops the reading.
            lane.other_bytes += writes.writes.weight();
            self.storable.push((lane_id, writes));
            self.dirty = true;
        }
        self.note_if_save_is_awaited(lane_id);
        true
    }

    /// The lanes that a save may have anything to do for, and those that share a name with one of them, oldest first.
    fn lanes_to_save(&self) -> Vec<LaneId> {
        let lanes = self.lanes.iter().filter(|(_, lane)| lane.shares_name || !lane.is_at_rest());
        let mut lanes = Vec::from_iter(lanes.map(|(&id, _)| id));
        lanes.sort_unstable();
        lanes
    }

    /// Extends these lanes' finished sets, and sends the writes that this takes on their way.
    fn cut_lanes(&mut self, ids: &[LaneId]) -> (BTreeMap<LaneId, Cut>, Vec<QueueAppend>) {
        let (number, mut cuts, mut appends) = (self.saves, BTreeMap::new(), Vec::new());
        let lanes = self.lanes.iter_mut().filter(|(id, _)| ids.binary_search(id).is_ok());
        let mut lanes: Vec<_> = lanes.map(|(&id, lane)| (id, lane)).collect();
        lanes.sort_unstable_by(|(a_id, a), (b_id, b)| (&a.name, a_id).cmp(&(&b.name, b_id)));
        for lanes in lanes.chunk_by_mut(|(_, a), (_, b)| a.name == b.name) {
            if lanes.iter().all(|(_, lane)| lane.has_nothing_to_cut()) {
                continue;
            }
            let states = self.states.get_mut(lanes[0].1.name.text()).into_iter().flatten();
            let (maps, mut logs): (Vec<_>, Vec<_>) = states
                .map(|(_, State { table, log, stores_for })| ((&table.scope, &*stores_for), log))
                .unzip();
            let before: Vec<_> = lanes.iter().map(|(_, it)| it.setup.finished.clone()).collect();
            let mut progress: Vec<_> = lanes.iter_mut().map(|(id, it)| it.progress(*id)).collect();
            let mut taken = join(&mut progress, &mut logs);
            let nodes = maps.iter().map(|(scope, _)| &scope.node);
            rolls::withhold(lanes, nodes.zip(logs), &mut taken);

            let mut stores_locally = false;
            for ((scope, stores_for), runs) in maps.into_iter().zip(taken) {
                let logger = lanes.iter().position(|(_, lane)| lane.logs(&scope.node));
                for Taken { lane: owner, inputs, writes, packs } in runs {
                    if let Some(Pack { node, .. }) = packs.first().cloned() {
                        let own = lanes.iter().position(|(id, _)| *id == owner);
                        let own = &mut lanes[own.expect("a lane's takes end with it")].1;
                        own.other_bytes -= packs_weight(&packs);
                        if let Some(crossing) = self.local_crossings.get_mut(&node) {
                            let writes = crossing.store(packs);
                            own.other_bytes += writes.writes.weight();
                            self.storable.push((owner, writes));
                            stores_locally = true;
                        } else if let Some((id, lane)) =
                            lanes.iter().find(|(_, it)| it.setup.crossings.contains_key(&node))
                        {
                            cuts.entry(*id)
                                .or_insert_with(|| lane.cut(*id, number))
                                .packs
                                .extend(packs);
                        }
                    }
                    let in_scope = |writes| Writes { scope: scope.clone(), writes };
                    match (stores_for.clone(), logger) {
                        (Some(node), _) => {
                            appends.push(QueueAppend { lane: owner, node, records: inputs });
                            stores_locally = true;
                        }
                        (None, _) if writes.is_empty() => {}
                        (None, None) => {
                            self.storable
                                .extend(writes.into_iter().map(|it| (owner, in_scope(it))));
                            stores_locally = true;
                        }
                        (None, Some(logger)) => {
                            // The source has a bound of its own on what it has not committed.
                            for (_, lane) in lanes.iter_mut().filter(|(id, _)| *id == owner) {
                                lane.other_bytes -= writes_weight(&writes);
                            }
                            let (id, lane) = &mut lanes[logger];
                            let cut = cuts.entry(*id).or_insert_with(|| lane.cut(*id, number));
                            for writes in writes.into_iter().map(in_scope) {
                                lane.uncommitted.push(number, writes.clone());
                                cut.writes.push(writes);
                            }
                        }
                    }
                }
            }

            // Positions are stored with local writes even if they have not moved, as when a tick
            // wrote. An earlier cut that had no writes may not be stored yet, and its records must
            // not be read again against later state.
            for ((id, lane), before) in lanes.iter().zip(before) {
                if lane.setup.finished != before || (stores_locally && lane.is_cut_locally()) {
                    cuts.entry(*id).or_insert_with(|| lane.cut(*id, number));
                }
            }
        }
        (cuts, appends)
    }

    /// Notes whether a lane that has stopped or ended has just been cut with nothing left behind.
    pub(super) fn complete(&mut self, id: LaneId) -> Completeness {
        let lane = &self.lanes[&id];
        let is_waiting = lane.reading == Reading::Stopping || lane.ended;
        if !is_waiting || lane.reading == Reading::Over || !lane.ledger.is_empty() {
            return Completeness::Partial;
        }
        if self.attached(id).iter().any(|attached| !self.lanes[attached].ledger.is_empty()) {
            return Completeness::Partial;
        }
        let owes_mark_tick = self.order.iter().any(|&node| self.owes_mark_tick(node, id));
        let (reading, completeness) = match lane.ended {
            false => (Reading::Drained, Completeness::Drained),
            // Closing may take many ticks, which a stopped lane does not get until it is resumed.
            true if owes_mark_tick && lane.reading == Reading::Stopping => {
                (Reading::Drained, Completeness::Drained)
            }
            true if owes_mark_tick => return Completeness::Partial,
            true if self.order.iter().any(|&node| self.owes_last_tick(node, id)) => {
                return Completeness::Partial;
            }
            true => (Reading::Over, Completeness::Last),
        };
        self.lane_mut(id).reading = reading;
        completeness
    }

    fn begin_storing(&mut self, cuts: Vec<Cut>, closed: Vec<LaneId>, began: Time) -> Save {
        let (owners, writes): (_, Vec<_>) = self.storable.drain(..).unzip();
        let writes: Arc<[Writes]> = writes.into();
        self.storing =
            Some(Storing { writes: writes.clone(), owners, closed: closed.clone(), began });
        Save { writes, appends: Vec::new(), cuts, closed }
    }
}

impl Lane {
    /// Whether it is open to more records, and a save would find nothing new in it.
    fn is_at_rest(&self) -> bool {
        self.has_nothing_to_cut()
            && self.reading == Reading::On
            && !self.ended
            && self.outputs.is_empty()
            && self.ledger.finished.is_empty()
            && self.setup.refusals.is_empty()
    }

    /// Whether its last cut has all that it has read. An entry in a take log would keep its ledger from being empty.
    fn has_nothing_to_cut(&self) -> bool {
        self.ledger.is_empty()
            && self.rolling.is_none()
            && self.ledger.next().is_none_or(|next| next <= self.setup.finished.position())
    }

    fn progress(&mut self, id: LaneId) -> LaneProgress<'_> {
        let (finished, max_ranges) = (&mut self.setup.finished, self.setup.max_ranges);
        let finished = self.rolling.as_mut().map_or(finished, |rolling| &mut rolling.joined);
        LaneProgress { id, ledger: &mut self.ledger, finished, max_ranges }
    }

    /// A cut of the lane as it is, with no writes or outputs yet.
    pub(super) fn cut(&self, id: LaneId, number: u64) -> Cut {
        let finished = self.setup.finished.clone();
        let (writes, unlogged, outputs, packs) = Default::default();
        Cut {
            lane: id,
            number,
            finished,
            writes,
            unlogged,
            outputs,
            packs,
            roll: self.setup.roll,
            completeness: Completeness::Partial,
        }
    }

    /// Whether the lane's position may be in the data directory, and not only in its source's log.
    fn is_cut_locally(&self) -> bool {
        self.setup.logged.is_empty() || self.setup.unlogged.is_some()
    }

    fn logs(&self, node: &Arc<str>) -> bool {
        self.setup.logged.contains(node)
    }
}

pub(super) fn writes_weight(lists: &[WriteList]) -> usize {
    lists.iter().map(WriteList::weight).sum()
}

pub(super) fn packs_weight(packs: &[Pack]) -> usize {
    packs.iter().map(|pack| size_of::<Pack>() + pack.bytes.len()).sum()
}
