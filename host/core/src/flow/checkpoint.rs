//! When state is stored and offsets may be committed.
//!
//! A write may be stored only when its record has finished downstream, with or after that record's
//! writes in later nodes, and before its offset is committed. Otherwise `dedupe` marks a record as
//! seen, the host crashes before publishing it, and the replay is dropped as a duplicate.
//!
//! All three follow from one device. A record that writes gets a *guard*: a ticket derived from its
//! own, which its outputs carry in its place, and which the write holds too. When the write's hold
//! is the last, everything downstream is done, later nodes' writes included. A checkpoint takes
//! the write and releases that hold, which only then lets go of the record's own ticket.

use std::collections::VecDeque;
use std::sync::Arc;

use super::node::Wiring;
use super::{Flow, Running};
use crate::state::Table;
use crate::ticket::{Issue, Ticket};
use crate::{LaneId, NodeId, Parents, Position, Scope, Time, Write, Writes};

/// Progress to make lasting: first store the writes, in order, and then commit the watermarks.
#[derive(Debug, Default)]
pub struct Checkpoint {
    pub writes: Vec<Writes>,
    /// Each lane whose watermark has moved. Every record before the position has finished.
    pub watermarks: Vec<(LaneId, Position)>,
    /// Lanes that have ended and finished. They are gone once this is stored.
    pub closed: Vec<LaneId>,
}

pub(super) struct Storing {
    checkpoint: Arc<Checkpoint>,
    /// For each of the checkpoint's `writes`.
    owners: Vec<(NodeId, LaneId)>,
}

/// One map, and its writes that no checkpoint has taken yet, in the order made.
pub(super) struct State {
    pub table: Arc<Table>,
    pending: VecDeque<Pending>,
}

/// The writes of one session, cut into units that are stored whole. A unit is one record's writes,
/// or those of several records if they are interleaved.
struct Pending {
    lane: LaneId,
    writes: VecDeque<Write>,
    /// The number of writes in each unit that is left.
    units: VecDeque<usize>,
    guards: Issue,
    /// The index in `guards` of the first unit that is left.
    next: usize,
}

impl Flow {
    /// Whether a checkpoint may have anything to carry.
    pub fn wants_checkpoint(&self) -> bool {
        self.dirty && self.storing.is_none()
    }

    /// Whether a lane cannot go on, or cannot close, until the next checkpoint.
    pub fn awaits_checkpoint(&self) -> bool {
        self.wants_checkpoint()
            && self.lanes.values().any(|lane| lane.records() == 0 && !self.is_being_read(lane))
    }

    /// Whether all progress so far is stored.
    pub fn is_checkpointed(&self) -> bool {
        !self.dirty && self.storing.is_none()
    }

    /// Asks for a checkpoint of all progress so far, and returns its number.
    pub fn next_checkpoint(&mut self) -> u64 {
        self.dirty = true;
        self.checkpoints + 1
    }

    pub fn has_checkpointed(&self, number: u64) -> bool {
        self.checkpoints - u64::from(self.storing.is_some()) >= number
    }

    /// Takes all that can be made lasting now. There is no other until [`stored`](Self::stored).
    pub fn checkpoint(&mut self, now: Time) -> Option<Arc<Checkpoint>> {
        if !self.wants_checkpoint() {
            return None;
        }
        self.dirty = false;
        self.checkpoints += 1;
        let (mut checkpoint, mut owners) = (Checkpoint::default(), Vec::new());
        let mut keys: Vec<_> = self.states.keys().cloned().collect();
        keys.sort_by_key(|(node, _)| {
            std::cmp::Reverse(self.nodes.get(node).map(|node| node.wiring.rank))
        });
        // Later nodes go first, so one pass is enough unless an edit has changed their order.
        loop {
            let before = owners.len();
            for key in &keys {
                for (lane, writes) in self.take_storable(key) {
                    owners.push((key.0, lane));
                    checkpoint
                        .writes
                        .push(Writes { scope: self.states[key].table.scope.clone(), writes });
                }
            }
            if owners.len() == before {
                break;
            }
        }

        for id in self.lanes() {
            self.tell_finished(id, now);
            let lane = self.lane_mut(id);
            let watermark = lane.ledger.watermark();
            if std::mem::replace(&mut lane.checkpointed, watermark) != watermark {
                checkpoint.watermarks.extend(watermark.map(|position| (id, position)));
            }
            if lane.ended
                && lane.ledger.is_empty()
                && !self.order.iter().any(|&node| self.owes_last_tick(node, id))
            {
                checkpoint.closed.push(id);
            }
        }

        if owners.is_empty() && checkpoint.watermarks.is_empty() && checkpoint.closed.is_empty() {
            return None;
        }
        let checkpoint = Arc::new(checkpoint);
        self.storing = Some(Storing { checkpoint: checkpoint.clone(), owners });
        Some(checkpoint)
    }

    /// The last checkpoint's writes are in the store.
    pub fn stored(&mut self) {
        let Some(Storing { checkpoint, owners }) = self.storing.take() else { return };
        for (Writes { scope, writes }, (node, lane)) in checkpoint.writes.iter().zip(owners) {
            self.states[&(node, scope.lane.clone())].table.stored(writes);
            if let Some(lane) = self.lanes.get_mut(&lane) {
                lane.other_bytes -= writes.iter().map(Write::weight).sum::<usize>();
            }
        }
        // A reload may have given one a tick meanwhile.
        checkpoint.closed.iter().for_each(|&lane| self.withdraw(lane));
        self.forget_idle_states();
    }

    pub(super) fn state(&mut self, node: NodeId, wiring: &Wiring, lane: &Arc<str>) -> &mut State {
        self.states.entry((node, lane.clone())).or_insert_with(|| {
            let scope = Scope { node: wiring.spec.name.clone(), lane: lane.clone() };
            State {
                table: Arc::new(Table::new(scope, self.resources.state.clone())),
                pending: VecDeque::new(),
            }
        })
    }

    /// Shows a session's writes to later sessions, and swaps each writer's ticket for its guard.
    pub(super) fn commit_writes(
        &mut self,
        running: &Running,
        writes: Vec<(u32, Write)>,
        tickets: &mut [Ticket],
    ) {
        if writes.is_empty() {
            return;
        }
        let (units, writers) = units(&writes, tickets.len());
        let lane = self.lane_mut(running.lane);
        let guards = lane.ledger.derive(writers.map(|input| tickets[input as usize]));
        for unit in 0..writers.len() {
            for &input in writers.of(unit) {
                lane.ledger.hold(guards.ticket(unit), 1);
                lane.ledger
                    .release(std::mem::replace(&mut tickets[input as usize], guards.ticket(unit)));
            }
        }

        let writes: VecDeque<_> = writes.into_iter().map(|(_, write)| write).collect();
        lane.other_bytes += writes.iter().map(Write::weight).sum::<usize>();
        let name = lane.name.clone();
        let state = self.state(running.node, &running.wiring, &name);
        state.table.commit(writes.iter());
        state.pending.push_back(Pending { lane: running.lane, writes, units, guards, next: 0 });
    }

    pub(super) fn withdraw_writes(&mut self, lane: LaneId) {
        for (key, state) in &mut self.states {
            let before = state.pending.len();
            state.pending.retain(|pending| pending.lane != lane);
            if state.pending.len() < before {
                let storing = self
                    .storing
                    .iter()
                    .flat_map(|storing| storing.checkpoint.writes.iter().zip(&storing.owners));
                let storing = storing
                    .filter(|(writes, (node, _))| *node == key.0 && writes.scope.lane == key.1);
                state.table.clear();
                state.table.commit(storing.flat_map(|(writes, _)| &writes.writes));
                state.table.commit(state.pending.iter().flat_map(|pending| &pending.writes));
                self.dirty = true;
            }
        }
        self.forget_idle_states();
    }

    /// Whether the node has writes that no checkpoint has taken.
    pub(super) fn has_pending_writes(&self, node: NodeId, lane: Option<LaneId>) -> bool {
        let states = self.states.iter().filter(|((owner, _), _)| *owner == node);
        states
            .flat_map(|(_, state)| &state.pending)
            .any(|pending| lane.is_none_or(|lane| pending.lane == lane))
    }

    /// Takes the oldest writes whose records have finished downstream.
    fn take_storable(&mut self, key: &(NodeId, Arc<str>)) -> Vec<(LaneId, Vec<Write>)> {
        let all_at_once = self.loop_is_quiet(key);
        let state = self.states.get_mut(key).expect("the caller has just seen it");
        let mut taken: Vec<(LaneId, Vec<Write>)> = Vec::new();
        while let Some(pending) = state.pending.front_mut().filter(|_| all_at_once != Some(false)) {
            let ledger =
                &mut self.lanes.get_mut(&pending.lane).expect("its writes keep a lane open").ledger;
            let mut count = 0;
            while let Some(writes) = pending.units.front()
                && (all_at_once.is_some()
                    || ledger.is_last_hold(pending.guards.ticket(pending.next)))
            {
                count += writes;
                ledger.release(pending.guards.ticket(pending.next));
                pending.units.pop_front();
                pending.next += 1;
            }
            if count > 0 && taken.last().is_none_or(|(lane, _)| *lane != pending.lane) {
                taken.push((pending.lane, Vec::new()));
            }
            if let Some((_, writes)) = taken.last_mut() {
                writes.extend(pending.writes.drain(..count));
            }
            if !pending.units.is_empty() {
                break;
            }
            state.pending.pop_front();
        }
        taken
    }

    /// `None` unless the node feeds itself. Then a record's first write would wait for its second,
    /// which is in line behind it, so all are stored together, when nothing is left downstream.
    fn loop_is_quiet(&self, key: &(NodeId, Arc<str>)) -> Option<bool> {
        let wiring = &self.nodes.get(&key.0)?.wiring;
        // A failed record has written nothing.
        let mut readers = wiring.routes[..wiring.failure()].iter().flat_map(|route| &route.readers);
        readers.any(|reader| reader.node == key.0).then(|| {
            let mut lanes: Vec<_> =
                self.states[key].pending.iter().map(|pending| pending.lane).collect();
            lanes.dedup();
            lanes.into_iter().all(|lane| {
                wiring.downstream.iter().all(|&node| {
                    !self.nodes[&node].has(lane)
                        && (node == key.0 || !self.has_pending_writes(node, Some(lane)))
                })
            })
        })
    }

    fn forget_idle_states(&mut self) {
        if self.storing.is_none() {
            self.states.retain(|_, state| {
                !state.pending.is_empty() || Arc::strong_count(&state.table) > 1
            });
        }
    }
}

/// Cuts writes wherever no input has writes on both sides. Returns each unit's length and writers.
fn units(writes: &[(u32, Write)], inputs: usize) -> (VecDeque<usize>, Parents) {
    let mut last_write = vec![0; inputs];
    for (at, (input, _)) in writes.iter().enumerate() {
        last_write[*input as usize] = at;
    }
    let (mut units, mut writers) = (VecDeque::new(), Parents::default());
    let (mut start, mut end, mut unit) = (0, 0, Vec::new());
    for (at, &(input, _)) in writes.iter().enumerate() {
        end = end.max(last_write[input as usize]);
        if last_write[input as usize] == at {
            unit.push(input);
        }
        if end == at {
            units.push_back(at + 1 - start);
            writers.push(&unit);
            unit.clear();
            start = at + 1;
        }
    }
    (units, writers)
}
