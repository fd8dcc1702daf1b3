//! The threads that run processors.
//!
//! Any of them runs any node. One that finishes a session goes on with the next node in the flow's
//! order, so a batch passes down a chain on one core, in its cache, and wakes nobody on the way.
//!
//! A session is *quick* if it is expected to take less than [`QUICK`]. At most one quick session
//! runs for each core, since more threads would only take turns and pay for each switch. Every
//! other session gets a thread at once, and a quick one that overruns no longer counts against that
//! limit. So a guest that spins or waits holds the others up by [`QUICK`] at most.
//!
//! A node gets no more sessions at once than `guest-memory` is likely to have instances for, but
//! always one. If the system refuses a thread, the sessions wait for those that there are.
//!
//! The threads also run the flow's trials, each on an instance that is dropped afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Flow, NodeId, Processor, Session, Time};
use headrace_plan::Instances;
use headrace_sandbox::NodeBudget;

use super::Stage;
use super::growth::Growth;
use super::shared::Shared;
use super::state::{Lifecycle, State};
use super::versions::StartedTrial;

/// A session is quick if it is shorter than this. A switch between threads would then be a
/// noticeable part of its cost.
const QUICK: Duration = Duration::from_millis(2);

pub(super) struct Pool {
    /// The processor nodes, in the flow's order.
    nodes: Vec<PooledNode>,
    /// The threads that have no session, by number. Only the last one is woken when there is work.
    idle: Vec<usize>,
    threads: usize,
    /// The system has refused a thread, and that has been logged.
    was_refused: bool,
    /// The start times of the running sessions that are expected to be quick, oldest first.
    quick: Vec<Time>,
    cores: usize,
    /// Instances that are no longer wanted. Freeing one is too slow to do under the lock.
    retired: Vec<Box<dyn Processor>>,
}

/// A processor node and its instances.
struct PooledNode {
    node: NodeId,
    instances: Arc<dyn Instances>,
    concurrency: usize,
    /// `None` if the node may use all of its `concurrency` at once.
    growth: Option<Growth>,
    parked: Vec<Box<dyn Processor>>,
    /// The memory of each instance that is in a session, as it was when the session began. The pool counts
    /// busy instances itself, because the flow forgets the sessions of a lane that is withdrawn.
    busy: Vec<usize>,
    /// The node's last session was quick, and its plugin cannot wait for anything outside.
    is_quick: bool,
}

/// How a node is held up by the budget for guests' memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemoryWait {
    /// It gets on, with fewer instances than it has work for.
    Some,
    /// All its sessions wait.
    All,
}

/// An instance that is lent out for one session, with what the pool needs to take it back.
struct Loan {
    node: NodeId,
    instances: Arc<dyn Instances>,
    processor: Box<dyn Processor>,
    memory: usize,
    began: Time,
    is_quick: bool,
}

impl Pool {
    pub fn new() -> Self {
        Self {
            nodes: Vec::new(),
            idle: Vec::new(),
            threads: 0,
            was_refused: false,
            quick: Vec::new(),
            cores: headrace_threads::cores(),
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
            self.nodes.drain(..).map(|pooled| (pooled.node, pooled)).collect();
        for (node, spec) in flow.nodes() {
            let mut pooled = match new.remove(&node) {
                Some(instances) => PooledNode {
                    node,
                    instances,
                    concurrency: 0,
                    growth: None,
                    parked: Vec::new(),
                    busy: old.get(&node).map(|pooled| pooled.busy.clone()).unwrap_or_default(),
                    is_quick: false,
                },
                None => match old.remove(&node) {
                    Some(pooled) => pooled,
                    None => continue,
                },
            };
            pooled.concurrency = spec.settings.concurrency;
            let growth = pooled.growth.take();
            pooled.growth = spec.settings.grows_on_demand.then(|| growth.unwrap_or_default());
            self.retired.extend(pooled.surplus());
            self.nodes.push(pooled);
        }
        self.retired.extend(old.into_values().flat_map(|pooled| pooled.parked));
        self.ensure_idle_worker(shared);
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().map(|pooled| pooled.node)
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.index(node).is_some()
    }

    /// The bytes of memory of the node's instances.
    pub fn memory(&self, node: NodeId) -> usize {
        self.index(node).map(|index| &self.nodes[index]).map_or(0, |pooled| {
            pooled.parked.iter().map(|it| it.memory()).chain(pooled.busy.iter().copied()).sum()
        })
    }

    pub fn memory_wait(&self, flow: &Flow, node: NodeId, now: Time) -> Option<MemoryWait> {
        let pooled = &self.nodes[self.index(node)?];
        let (busy, budget) = (pooled.busy.len(), pooled.instances.budget()?);
        let is_capped = (budget.affordable_instances()..pooled.allowed()).contains(&busy)
            && flow.due(node).is_some_and(|due| due <= now);
        match budget.waiting_instances() {
            0 => is_capped.then_some(MemoryWait::Some),
            waiting if waiting < busy => Some(MemoryWait::Some),
            _ => Some(MemoryWait::All),
        }
    }

    fn index(&self, node: NodeId) -> Option<usize> {
        self.nodes.iter().position(|pooled| pooled.node == node)
    }

    /// Takes the thread off the idle list, and starts another thread if that leaves none idle.
    fn mark_busy(&mut self, shared: &Arc<Shared>, thread: usize) {
        remove_one(&mut self.idle, thread);
        self.ensure_idle_worker(shared);
    }

    fn ensure_idle_worker(&mut self, shared: &Arc<Shared>) {
        if self.idle.is_empty()
            && let Err(error) = self.start_worker(shared)
            && !std::mem::replace(&mut self.was_refused, true)
        {
            tracing::warn!("sessions wait for one another, because {error:#}");
        }
    }

    pub fn start_worker(&mut self, shared: &Arc<Shared>) -> anyhow::Result<()> {
        let thread = self.threads;
        shared.spawn("processors", move |shared| work(shared, thread))?;
        self.threads += 1;
        self.idle.push(thread);
        Ok(())
    }

    /// The time from which the node may start another session without exceeding the limit on quick
    /// sessions, or `None` while all its instances are busy.
    fn free_from(&self, pooled: &PooledNode) -> Option<Time> {
        let from = match self.quick.len().checked_sub(self.cores) {
            Some(first_to_overrun) if pooled.is_quick => self.quick[first_to_overrun] + QUICK,
            _ => Time::default(),
        };
        pooled.has_free_instance().then_some(from)
    }

    fn due(&self, flow: &Flow) -> Option<Time> {
        let due = |pooled: &PooledNode| Some(self.free_from(pooled)?.max(flow.due(pooled.node)?));
        self.nodes.iter().filter_map(due).min()
    }

    /// Starts a session in the first node after `last` that has work, wrapping round to the first node.
    fn take(
        &mut self,
        flow: &mut Flow,
        last: Option<NodeId>,
        now: Time,
    ) -> Option<(Session, Loan)> {
        let next = last.and_then(|last| self.index(last)).map_or(0, |index| index + 1);
        let (index, session) = (next..self.nodes.len())
            .chain(0..next)
            .filter(|&index| self.free_from(&self.nodes[index]).is_some_and(|from| from <= now))
            .find_map(|index| Some((index, flow.offer(self.nodes[index].node, now)?)))?;

        let PooledNode { node, instances, parked, busy, is_quick, .. } = &mut self.nodes[index];
        // One whose instance has trapped or was ended for its memory would have to start another.
        let running = parked.iter().rposition(|processor| processor.memory() > 0);
        let processor = running.map(|index| parked.remove(index)).or_else(|| parked.pop());
        let processor = processor.unwrap_or_else(|| instances.processor());
        let memory = processor.memory();
        busy.push(memory);
        self.quick.extend(is_quick.then_some(now));
        let (node, instances, is_quick) = (*node, instances.clone(), *is_quick);
        Some((session, Loan { node, instances, processor, memory, began: now, is_quick }))
    }

    fn give_back(&mut self, loan: Loan, now: Time) {
        if loan.is_quick {
            remove_one(&mut self.quick, loan.began);
        }
        // Once the session's lane is withdrawn, a reload may remove its node.
        let Some(index) = self.index(loan.node) else { return self.retired.push(loan.processor) };
        let pooled = &mut self.nodes[index];
        remove_one(&mut pooled.busy, loan.memory);
        if Arc::ptr_eq(&pooled.instances, &loan.instances) {
            pooled.is_quick = now.since(loan.began) < QUICK && !pooled.instances.may_wait();
            if let Some(growth) = &mut pooled.growth {
                growth.count_session(loan.began, now, pooled.concurrency);
            }
            pooled.parked.push(loan.processor);
            self.retired.extend(pooled.surplus());
        } else {
            self.retired.push(loan.processor);
        }
    }
}

impl PooledNode {
    /// How many sessions it may have at once, memory aside.
    fn allowed(&self) -> usize {
        self.growth.as_ref().map_or(self.concurrency, |it| it.instances().min(self.concurrency))
    }

    fn has_free_instance(&self) -> bool {
        let affordable =
            || self.instances.budget().map_or(usize::MAX, NodeBudget::affordable_instances);
        let busy = self.busy.len();
        busy < self.allowed() && (busy == 0 || busy < affordable())
    }

    fn surplus(&mut self) -> impl Iterator<Item = Box<dyn Processor>> {
        self.parked.drain(self.concurrency.min(self.parked.len())..)
    }
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: T) {
    if let Some(index) = all.iter().position(|it| *it == one) {
        all.remove(index);
    }
}

fn work(shared: &Arc<Shared>, thread: usize) {
    let mut last = None;
    let mut state = shared.lock();
    while state.lifecycle.stage < Stage::Stopped {
        if state.lifecycle.stage < Stage::Stopping
            && let Some(StartedTrial { node, session, mut processor }) =
                state.start_trial(shared.now())
        {
            state.pool.mark_busy(shared, thread);
            drop(state);
            let report = session.run(&mut *processor);
            drop(processor);
            state = shared.lock();
            state.pool.idle.push(thread);
            state.finish_trial(shared, node, report);
            continue;
        }
        let State { pool, flow, lifecycle: Lifecycle { stage, .. }, .. } = &mut *state;
        if !pool.retired.is_empty() {
            let retired = std::mem::take(&mut pool.retired);
            pool.mark_busy(shared, thread);
            drop(state);
            drop(retired);
            state = shared.lock();
            state.pool.idle.push(thread);
        } else if *stage < Stage::Stopping
            && let Some((mut session, mut loan)) = pool.take(flow, last.take(), shared.now())
        {
            pool.mark_busy(shared, thread);
            let on_report = state.mirror(&mut session);
            drop(state);
            let inputs = session.batch().clone();
            let report = session.run(&mut *loan.processor);
            on_report.into_iter().for_each(|tell| tell(&report));
            state = shared.lock();
            let now = shared.now();
            last = Some(loan.node);
            state.pool.give_back(loan, now);
            state.pool.idle.push(thread);
            state.flow.finish(report, now);
            state.discard(inputs);
        } else {
            state.wait(move |state| {
                let State { pool, flow, lifecycle: Lifecycle { stage, .. }, .. } = state;
                match stage {
                    Stage::Stopped => Some(Time::default()),
                    _ if pool.idle.last() != Some(&thread) => None,
                    _ if !pool.retired.is_empty() => Some(Time::default()),
                    Stage::Stopping => None,
                    _ => pool.due(flow).into_iter().chain(state.trial_due()).min(),
                }
            });
        }
    }
}
