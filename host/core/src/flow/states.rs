//! The flow's maps of state, each with the writes that are not stored yet and the records that are in no cut yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::lane::Lane;
use super::node::Wiring;
use super::save::packs_weight;
use super::{Flow, Running};
use crate::commit::TakeLog;
use crate::runs::Runs;
use crate::session::Fate;
use crate::state::Table;
use crate::ticket::Ticket;
use crate::{LaneId, Report, Scope, StateStore, Writes};

/// One map of state. That of a durable queue's sink stays empty, and only its log is used.
pub(super) struct State {
    pub table: Arc<Table>,
    pub log: TakeLog,
    /// The node that such a sink stores for.
    pub stores_for: Option<Arc<str>>,
}

/// The maps that are kept under one lane's name, by node.
pub(super) type LaneStates = BTreeMap<Arc<str>, State>;

impl State {
    fn find_or_add<'a>(
        all: &'a mut HashMap<Arc<str>, LaneStates>,
        store: &Arc<dyn StateStore>,
        (node, stores_for): (&Arc<str>, Option<&Arc<str>>),
        lane: &Arc<str>,
    ) -> &'a mut Self {
        all.entry(lane.clone()).or_default().entry(node.clone()).or_insert_with(|| {
            let scope = Scope { node: node.clone(), lane: lane.clone() };
            let table = Arc::new(Table::new(scope, store.clone()));
            Self { table, log: TakeLog::default(), stores_for: stores_for.cloned() }
        })
    }
}

impl Flow {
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

    pub(super) fn map(
        &mut self,
        node: &Arc<str>,
        stores_for: Option<&Arc<str>>,
        lane: &Arc<str>,
    ) -> Arc<Table> {
        let store = &self.resources.state;
        State::find_or_add(&mut self.states, store, (node, stores_for), lane).table.clone()
    }

    /// Shows sessions the writes that an earlier lane had cut and not logged. They are stored when the
    /// source has committed this lane's first cut.
    pub(super) fn take_up_unlogged(&mut self, lane: LaneId, Writes { scope, writes }: Writes) {
        let name = self.lanes[&lane].name.clone();
        let table = self.map(&scope.node, None, name.text());
        table.commit(&writes);
        self.lane_mut(lane).uncommitted.push(0, Writes { scope: table.scope.clone(), writes });
    }

    /// Shows a stateful node's writes to later sessions, and logs the inputs that it has taken.
    /// Call it before the inputs' holds are released.
    pub(super) fn record_takes(
        &mut self,
        running: &Running,
        tickets: &Runs<Ticket>,
        report: &mut Report,
    ) {
        if !running.wiring.logs_takes() {
            return;
        }
        let lane = self.lanes.get_mut(&running.lane).expect("a lane's sessions end with it");
        let node = (&running.wiring.spec.name, running.wiring.stores_for.as_ref());
        let State { table, log, .. } =
            State::find_or_add(&mut self.states, &self.resources.state, node, lane.name.text());
        let writes = std::mem::take(&mut report.writes);
        table.commit(&writes.list);
        lane.other_bytes += writes.list.weight();

        // A rolling sink's log counts the records that it has written, and so none that it refused.
        let rolls = running.wiring.spec.rolls_after.is_some();
        let counts = |&row: &u32| !rolls || report.fates[row as usize] == Fate::Settled;
        let rows =
            (!report.has_settled_all()).then(|| Vec::from_iter(report.taken().filter(counts)));
        let of_rows =
            rows.as_ref().map(|rows| tickets.select(rows.iter().map(|&row| (row as usize, 1))));
        let tickets = of_rows.as_ref().unwrap_or(tickets);
        let owner = (running.lane, &mut lane.ledger);
        match &mut report.part_result {
            None => log.record(owner, (rows.as_deref(), tickets), writes),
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
            let uncommitted = self.lanes.values().flat_map(|lane| lane.uncommitted.iter());
            let cut = storing.chain(storable).chain(uncommitted);
            let cut = cut.filter(|writes| writes.scope == state.table.scope);
            state.table.replace(cut.map(|writes| &writes.writes).chain(state.log.writes()));
        }
        self.forget_idle_states();
    }

    /// Returns the maps that it has removed.
    pub(super) fn forget_idle_states(&mut self) -> Vec<State> {
        // A session that is running has the table too.
        let is_idle = |_: &Arc<str>, State { table, log, .. }: &mut State| {
            log.is_empty() && Arc::strong_count(table) == 1 && table.is_all_stored()
        };
        let mut idle = Vec::new();
        self.states.retain(|_, states| {
            idle.extend(states.extract_if(.., is_idle).map(|(_, state)| state));
            !states.is_empty()
        });
        idle
    }
}
