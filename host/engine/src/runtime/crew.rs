//! The threads that run processors.
//!
//! Any of them runs any node. One that finishes a session goes on with the next node in the flow's
//! order, so a batch passes down a chain on one core, in its cache, and wakes nobody on the way.
//!
//! More threads than cores would only take turns at quick sessions, and pay for each switch, so no
//! more of those run at once. Every other session gets a thread at once, and a quick one that
//! overruns stops counting. So a guest that spins or waits holds the others up by [`QUICK`] at most.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Flow, NodeId, Processor, Session, Time};

use super::Stage;
use super::shared::{Shared, State};
use crate::Instances;

/// A switch between threads is a noticeable part of a session that is shorter than this.
const QUICK: Duration = Duration::from_millis(2);

pub(super) struct Crew {
    /// In the flow's order.
    stations: Vec<Station>,
    /// The threads that have no session, by number. Only the last one looks out for work.
    idle: Vec<usize>,
    threads: usize,
    /// When each running session began that is expected to be quick, oldest first.
    quick: Vec<Time>,
    cores: usize,
    /// Instances that are no longer wanted. Freeing one is too slow to do under the lock.
    retired: Vec<Box<dyn Processor>>,
}

/// A processor node and its instances.
struct Station {
    node: NodeId,
    instances: Arc<dyn Instances>,
    concurrency: usize,
    parked: Vec<Box<dyn Processor>>,
    /// The memory of each instance that is in a session, as it was when that began. The flow
    /// forgets the sessions of a lane that is withdrawn, so it cannot be the one to count these.
    busy: Vec<usize>,
    /// Its last session was quick, and it has nothing outside to wait for.
    is_quick: bool,
}

/// A session, and what must be given back with its report.
struct Turn {
    node: NodeId,
    instances: Arc<dyn Instances>,
    processor: Box<dyn Processor>,
    memory: usize,
    began: Time,
    is_quick: bool,
}

impl Crew {
    pub fn new() -> Self {
        Self {
            stations: Vec::new(),
            idle: Vec::new(),
            threads: 0,
            quick: Vec::new(),
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            retired: Vec::new(),
        }
    }

    /// Follows the flow's graph. `new` has the plugins of the nodes that are new or have changed.
    pub fn assign(
        &mut self,
        shared: &Arc<Shared>,
        flow: &Flow,
        mut new: BTreeMap<NodeId, Arc<dyn Instances>>,
    ) {
        let mut old: BTreeMap<_, _> =
            self.stations.drain(..).map(|station| (station.node, station)).collect();
        for (node, spec) in flow.nodes() {
            let mut station = match new.remove(&node) {
                Some(instances) => Station {
                    node,
                    instances,
                    concurrency: 0,
                    parked: Vec::new(),
                    busy: old.get(&node).map(|station| station.busy.clone()).unwrap_or_default(),
                    is_quick: false,
                },
                None => match old.remove(&node) {
                    Some(station) => station,
                    None => continue,
                },
            };
            station.concurrency = spec.settings.concurrency;
            self.retired.extend(station.surplus());
            self.stations.push(station);
        }
        self.retired.extend(old.into_values().flat_map(|station| station.parked));
        self.keep_a_lookout(shared);
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.place(node).is_some()
    }

    /// The bytes of memory of the node's instances.
    pub fn memory(&self, node: NodeId) -> usize {
        self.place(node).map(|place| &self.stations[place]).map_or(0, |station| {
            station.parked.iter().map(|it| it.memory()).chain(station.busy.iter().copied()).sum()
        })
    }

    fn place(&self, node: NodeId) -> Option<usize> {
        self.stations.iter().position(|station| station.node == node)
    }

    /// The thread is no longer idle.
    fn stand_down(&mut self, shared: &Arc<Shared>, thread: usize) {
        remove_one(&mut self.idle, thread);
        self.keep_a_lookout(shared);
    }

    fn keep_a_lookout(&mut self, shared: &Arc<Shared>) {
        if self.idle.is_empty() {
            let thread = self.threads;
            self.threads += 1;
            self.idle.push(thread);
            shared.spawn("processors", move |shared| work(shared, thread));
        }
    }

    /// From when the station has an instance and a core for another session.
    fn free_from(&self, station: &Station) -> Option<Time> {
        let from = match self.quick.len().checked_sub(self.cores) {
            Some(first_to_overrun) if station.is_quick => self.quick[first_to_overrun] + QUICK,
            _ => Time::default(),
        };
        (station.busy.len() < station.concurrency).then_some(from)
    }

    fn due(&self, flow: &Flow) -> Option<Time> {
        let due = |station: &Station| Some(self.free_from(station)?.max(flow.due(station.node)?));
        self.stations.iter().filter_map(due).min()
    }

    /// Starts a session in the first node after `last` that has one, going round.
    fn take(
        &mut self,
        flow: &mut Flow,
        last: Option<NodeId>,
        now: Time,
    ) -> Option<(Session, Turn)> {
        let next = last.and_then(|last| self.place(last)).map_or(0, |place| place + 1);
        let (place, session) = (next..self.stations.len())
            .chain(0..next)
            .filter(|&place| self.free_from(&self.stations[place]).is_some_and(|from| from <= now))
            .find_map(|place| Some((place, flow.offer(self.stations[place].node, now)?)))?;

        let Station { node, instances, parked, busy, is_quick, .. } = &mut self.stations[place];
        let processor = parked.pop().unwrap_or_else(|| instances.processor());
        let memory = processor.memory();
        busy.push(memory);
        self.quick.extend(is_quick.then_some(now));
        let (node, instances, is_quick) = (*node, instances.clone(), *is_quick);
        Some((session, Turn { node, instances, processor, memory, began: now, is_quick }))
    }

    fn give_back(&mut self, turn: Turn, now: Time) {
        if turn.is_quick {
            remove_one(&mut self.quick, turn.began);
        }
        // Once the session's lane is withdrawn, a reload may remove its node.
        let Some(place) = self.place(turn.node) else { return self.retired.push(turn.processor) };
        let station = &mut self.stations[place];
        remove_one(&mut station.busy, turn.memory);
        if Arc::ptr_eq(&station.instances, &turn.instances) {
            station.is_quick = now.since(turn.began) < QUICK && !station.instances.may_wait();
            station.parked.push(turn.processor);
            self.retired.extend(station.surplus());
        } else {
            self.retired.push(turn.processor);
        }
    }
}

impl Station {
    fn surplus(&mut self) -> impl Iterator<Item = Box<dyn Processor>> {
        self.parked.drain(self.concurrency.min(self.parked.len())..)
    }
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: T) {
    if let Some(place) = all.iter().position(|it| *it == one) {
        all.remove(place);
    }
}

fn work(shared: &Arc<Shared>, thread: usize) {
    let mut last = None;
    let mut state = shared.lock();
    while state.stage < Stage::Stopped {
        let State { crew, flow, stage, .. } = &mut *state;
        if !crew.retired.is_empty() {
            let retired = std::mem::take(&mut crew.retired);
            crew.stand_down(shared, thread);
            drop(state);
            drop(retired);
            state = shared.lock();
            state.crew.idle.push(thread);
        } else if *stage < Stage::Stopping
            && let Some((session, mut turn)) = crew.take(flow, last.take(), shared.now())
        {
            crew.stand_down(shared, thread);
            drop(state);
            let report = session.run(&mut *turn.processor);
            state = shared.lock();
            let now = shared.now();
            last = Some(turn.node);
            state.crew.give_back(turn, now);
            state.crew.idle.push(thread);
            state.flow.finish(report, now);
        } else {
            state.wait(move |State { crew, flow, stage, .. }| match stage {
                Stage::Stopped => Some(Time::default()),
                _ if crew.idle.last() != Some(&thread) => None,
                _ if !crew.retired.is_empty() => Some(Time::default()),
                _ => crew.due(flow).filter(|_| *stage < Stage::Stopping),
            });
        }
    }
}
