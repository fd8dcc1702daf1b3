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

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lane::{Lane, Reading};
use super::node::Wiring;
use super::{Flow, Running, rolls};
use crate::commit::{LaneProgress, TakeLog, Taken, join};
use crate::session::Fate;
use crate::state::Table;
use crate::ticket::Ticket;
use crate::{
    Completeness, Cut, LaneId, LaneSetup, Pack, RECEIPTS, Report, Scope, Time, Write, WriteList,
    Writes,
};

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
    writes: Arc<[Writes]>,
    /// For each of `writes`, the lane whose share of the budget it counts against.
    owners: Vec<LaneId>,
    closed: Vec<LaneId>,
    began: Time,
}

/// One map of state. That of a durable queue's sink stays empty, and only its log is used.
pub(super) struct State {
    pub table: Arc<Table>,
    pub log: TakeLog,
    /// The node that such a sink stores for.
    stores_for: Option<Arc<str>>,
}

/// The maps that are kept under one lane's name, by node.
pub(super) type LaneStates = BTreeMap<Arc<str>, State>;

impl Flow {
    /// Whether a save may have anything to carry.
    pub fn wants_save(&self) -> bool {
        self.dirty && self.storing.is_none()
    }

    /// Whether a lane cannot go on, or cannot close, until the next save.
    pub fn awaits_save(&self) -> bool {
        self.wants_save()
            && self.lanes.values().any(|lane| lane.records() == 0 && !self.is_being_read(lane))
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
        let (mut cuts, appends) = self.cut_lanes();
        self.advance_rolls(&mut cuts, now);
        for (lane, deletions) in self.finished_packs() {
            self.lane_mut(lane).other_bytes += deletions.writes.weight();
            self.storable.push((lane, deletions));
        }
        let mut closed = Vec::new();
        for id in self.lanes() {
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
                cut.unlogged = lane.uncommitted.iter().map(|(_, writes)| writes.clone()).collect();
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
        let lane = self.lane_mut(id);
        lane.uncommitted.push_back((number, writes.clone()));
        let index = save.cuts.iter().position(|cut| cut.lane == id).unwrap_or_else(|| {
            save.cuts.push(lane.cut(id, number));
            save.cuts.len() - 1
        });
        save.cuts[index].writes.push(writes);
        if lane.setup.unlogged.is_some() {
            save.cuts[index].unlogged = lane.uncommitted.iter().map(|(_, it)| it.clone()).collect();
        }
    }

    /// The last save's writes are in the store.
    pub fn stored(&mut self) {
        let Some(Storing { writes, owners, closed, began }) = self.storing.take() else { return };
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
        self.forget_idle_states();
    }

    /// The lane's source has committed the writes of its cuts up to the one with this number.
    /// Returns whether the lane is still open.
    pub fn committed(&mut self, lane_id: LaneId, number: u64) -> bool {
        let Some(lane) = self.lanes.get_mut(&lane_id) else { return false };
        while let Some((_, writes)) = lane.uncommitted.pop_front_if(|(cut, _)| *cut <= number) {
            // They count again, so that a store that fails stops the reading.
            lane.other_bytes += writes.writes.weight();
            self.storable.push((lane_id, writes));
            self.dirty = true;
        }
        true
    }

    /// For each key, whether it has a write that is not stored yet.
    pub fn has_unstored(&self, scope: &Scope, keys: &[&[u8]]) -> Vec<bool> {
        match self.states.get(&scope.lane).and_then(|states| states.get(&scope.node)) {
            Some(state) => state.table.has_unstored(keys),
            None => vec![false; keys.len()],
        }
    }

    /// Whether the node has a write, in any lane, that is not stored yet.
    pub fn has_unstored_state(&self, node: &str) -> bool {
        self.states.values().filter_map(|it| it.get(node)).any(|it| !it.table.is_all_stored())
    }

    /// What copies of sessions need of the stored state. Fetch it before storing a save's writes.
    pub fn former_values(&self) -> crate::FormerValues {
        let mut values = crate::FormerValues::default();
        let states = self.states.values().flat_map(BTreeMap::values);
        states.for_each(|state| state.table.add_former_values(&mut values));
        values
    }

    /// Whether the node has taken records that are in no cut yet.
    pub(super) fn has_uncut_takes(&self, node: &str) -> bool {
        self.states.values().filter_map(|states| states.get(node)).any(|it| !it.log.is_empty())
    }

    pub(super) fn table(&mut self, wiring: &Wiring, lane: &Arc<str>) -> Arc<Table> {
        self.map(&wiring.spec.name, wiring.stores_for.as_ref(), lane)
    }

    fn map(
        &mut self,
        node: &Arc<str>,
        stores_for: Option<&Arc<str>>,
        lane: &Arc<str>,
    ) -> Arc<Table> {
        let states = self.states.entry(lane.clone()).or_default();
        let state = states.entry(node.clone()).or_insert_with(|| {
            let scope = Scope { node: node.clone(), lane: lane.clone() };
            let table = Arc::new(Table::new(scope, self.resources.state.clone()));
            State { table, log: TakeLog::default(), stores_for: stores_for.cloned() }
        });
        state.table.clone()
    }

    /// Shows sessions the writes that an earlier lane had cut and not logged. They are stored when the
    /// source has committed this lane's first cut.
    pub(super) fn take_up_unlogged(&mut self, lane: LaneId, Writes { scope, writes }: Writes) {
        let name = self.lanes[&lane].name.clone();
        let table = self.map(&scope.node, None, name.text());
        table.commit(&writes);
        self.lane_mut(lane)
            .uncommitted
            .push_back((0, Writes { scope: table.scope.clone(), writes }));
    }

    /// Shows a stateful node's writes to later sessions, and logs the inputs that it has taken.
    /// Call it before the inputs' holds are released.
    pub(super) fn record_takes(
        &mut self,
        running: &Running,
        tickets: &[Ticket],
        report: &mut Report,
    ) {
        if !running.wiring.logs_takes() {
            return;
        }
        let (node, name) =
            (&running.wiring.spec.name, self.lanes[&running.lane].name.text().clone());
        let writes = std::mem::take(&mut report.writes);
        self.table(&running.wiring, &name).commit(&writes.list);
        let lane = self.lanes.get_mut(&running.lane).expect("a lane's sessions end with it");
        lane.other_bytes += writes.list.weight();

        let (rows, of_rows): (Vec<u32>, Vec<Ticket>);
        let tickets = if report.has_settled_all() {
            rows = (0..tickets.len() as u32).collect();
            tickets
        } else {
            // A rolling sink's log counts the records that it has written, and so none that it refused.
            let rolls = running.wiring.spec.rolls_after.is_some();
            let counts = |&row: &u32| !rolls || report.fates[row as usize] == Fate::Settled;
            (rows, of_rows) =
                report.taken().filter(counts).map(|row| (row, tickets[row as usize])).unzip();
            &of_rows
        };
        let state = self.states.get_mut(&name).and_then(|states| states.get_mut(node));
        let (log, owner) =
            (&mut state.expect("it was made above").log, (running.lane, &mut lane.ledger));
        match &mut report.part_result {
            None => log.record(owner, (&rows, tickets), writes),
            // A part's writes and packs are the work of all its inputs together.
            Some(result) => {
                lane.other_bytes += packs_weight(&result.packs);
                log.record_unit(owner, tickets, writes.list, std::mem::take(&mut result.packs));
            }
        }
    }

    /// Takes back the writes of a lane that has left `lanes`, unless they are committed.
    pub(super) fn withdraw_writes(&mut self, id: LaneId, lane: &Lane) {
        if lane.ledger.is_empty() && lane.uncommitted.is_empty() && lane.rolling.is_none() {
            return;
        }
        self.dirty = true;
        for state in
            self.states.get_mut(lane.name.text()).into_iter().flat_map(BTreeMap::values_mut)
        {
            state.log.withdraw(id);
            let storing = self.storing.iter().flat_map(|storing| storing.writes.iter());
            let storable = self.storable.iter().map(|(_, writes)| writes);
            let uncommitted = self.lanes.values().flat_map(|lane| &lane.uncommitted);
            let cut = storing.chain(storable).chain(uncommitted.map(|(_, writes)| writes));
            let cut = cut.filter(|writes| writes.scope == state.table.scope);
            state.table.replace(cut.map(|writes| &writes.writes).chain(state.log.writes()));
        }
        self.forget_idle_states();
    }

    /// Extends every lane's finished set, and sends the writes that this takes on their way.
    fn cut_lanes(&mut self) -> (BTreeMap<LaneId, Cut>, Vec<QueueAppend>) {
        let (number, mut cuts, mut appends) = (self.saves, BTreeMap::new(), Vec::new());
        let mut lanes: Vec<_> = self.lanes.iter_mut().map(|(&id, lane)| (id, lane)).collect();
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
                    let own = |writes| Writes { scope: scope.clone(), writes };
                    match (stores_for.clone(), logger) {
                        (Some(node), _) => {
                            appends.push(QueueAppend { lane: owner, node, records: inputs });
                            stores_locally = true;
                        }
                        (None, _) if writes.is_empty() => {}
                        (None, None) => {
                            self.storable.extend(writes.into_iter().map(|it| (owner, own(it))));
                            stores_locally = true;
                        }
                        (None, Some(logger)) => {
                            // The source has a bound of its own on what it has not committed.
                            for (_, lane) in lanes.iter_mut().filter(|(id, _)| *id == owner) {
                                lane.other_bytes -=
                                    writes.iter().map(WriteList::weight).sum::<usize>();
                            }
                            let (id, lane) = &mut lanes[logger];
                            let cut = cuts.entry(*id).or_insert_with(|| lane.cut(*id, number));
                            for writes in writes.into_iter().map(own) {
                                lane.uncommitted.push_back((number, writes.clone()));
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

    fn forget_idle_states(&mut self) {
        self.states.retain(|_, states| {
            // A session that is running has the table too.
            states.retain(|_, State { table, log, .. }| {
                Arc::strong_count(table) > 1 || !log.is_empty() || !table.is_all_stored()
            });
            !states.is_empty()
        });
    }
}

impl Lane {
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

pub(super) fn packs_weight(packs: &[Pack]) -> usize {
    packs.iter().map(|pack| size_of::<Pack>() + pack.bytes.len()).sum()
}
