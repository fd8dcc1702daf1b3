//! `guest-memory`: one budget for the memory of all instances.
//!
//! An instance asks its [`Account`] before it starts and before it grows, and its thread waits there
//! until there is room. `ledger.rs` has the rules by which room is made. Waiting wastes the memory
//! that an instance already has, so the pool of threads also asks each [`NodeBudget`] how many
//! instances are worth starting.

mod ledger;
mod machine;
mod slot;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Instant;

use bytesize::ByteSize;
use headrace_core::{HostFault, Shortage};
use parking_lot::{Mutex, MutexGuard};

use self::ledger::{Gauges, Id, Ledger, PATIENCE};
use self::machine::Machine;
pub(crate) use self::slot::{Parking, Slot};

#[derive(Clone)]
pub struct GuestBudget(Arc<BudgetInner>);

struct BudgetInner {
    ledger: Mutex<Ledger>,
    /// A copy of [`Ledger::is_short`], which each trigger reads when it ends.
    is_short: AtomicBool,
}

/// The budget at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct BudgetUse {
    pub used: usize,
    pub limit: usize,
}

/// While it exists, the budget is at least what a flow file that is being loaded says.
pub struct ProposedLimit(GuestBudget, usize);

impl GuestBudget {
    pub(crate) fn new() -> Self {
        let ledger = Mutex::new(Ledger::new(Machine::read()));
        Self(Arc::new(BudgetInner { ledger, is_short: AtomicBool::new(false) }))
    }

    /// The bytes that the machine, the cgroup and the resource limits let this process have.
    pub fn memory_of_process() -> usize {
        Machine::read().memory()
    }

    /// `None` is the default, which is worked out anew. Idle instances beyond the limit are ended.
    pub fn set_limit(&self, bytes: Option<usize>) {
        let machine = Machine::read();
        self.change(|ledger| {
            (ledger.machine, ledger.limit) = (machine, bytes.unwrap_or(machine.default_budget()));
            ledger.wake_line();
        });
        self.reclaim_if_short();
    }

    /// Lets the plugins of an edit start within the edit's own budget, though it may yet be refused.
    pub fn propose_limit(&self, bytes: Option<usize>) -> ProposedLimit {
        let bytes = bytes.unwrap_or_else(|| Machine::read().default_budget());
        self.change(|ledger| ledger.proposed_limits.push(bytes));
        ProposedLimit(self.clone(), bytes)
    }

    pub fn current_use(&self) -> BudgetUse {
        let ledger = self.0.ledger.lock();
        BudgetUse { used: ledger.used(), limit: ledger.limit }
    }

    fn reclaim_if_short(&self) {
        if self.0.is_short.load(Ordering::Acquire) {
            drop(self.change(|ledger| ledger.reclaim(Instant::now())));
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.0.ledger.lock();
        let result = change(&mut ledger);
        self.publish(&ledger);
        result
    }

    /// Tells those who read the ledger without its lock, or sleep on it, that it has changed.
    fn publish(&self, ledger: &Ledger) {
        self.0.is_short.store(ledger.is_short(), Ordering::Release);
        ledger.share_out();
        ledger.wake_head();
    }
}

impl Drop for ProposedLimit {
    fn drop(&mut self) {
        self.0.change(|ledger| {
            let own = ledger.proposed_limits.iter().position(|&bytes| bytes == self.1);
            own.into_iter().for_each(|own| _ = ledger.proposed_limits.swap_remove(own));
        });
    }
}

/// The place of one version of a node in the budget.
pub struct NodeBudget {
    budget: GuestBudget,
    id: Id,
    name: Arc<str>,
    is_candidate: bool,
    gauges: Arc<Gauges>,
}

impl NodeBudget {
    pub(crate) fn new(budget: &GuestBudget, name: &Arc<str>, is_candidate: bool) -> Arc<Self> {
        let gauges = Arc::new(Gauges::default());
        let id = budget.change(|it| it.add_node(name.clone(), is_candidate, gauges.clone()));
        Arc::new(Self { budget: budget.clone(), id, name: name.clone(), is_candidate, gauges })
    }

    /// How many instances can be expected to find room. It is at least one.
    pub fn affordable_instances(&self) -> usize {
        self.gauges.affordable.load(Ordering::Relaxed).max(1)
    }

    /// How many instances wait for room now.
    pub fn waiting_instances(&self) -> usize {
        self.gauges.waiting.load(Ordering::Relaxed)
    }
}

impl Drop for NodeBudget {
    fn drop(&mut self) {
        self.budget.change(|ledger| ledger.remove_node(self.id));
    }
}

/// What one instance has of the budget. Dropping it gives all of that back.
pub(crate) struct Account {
    node: Arc<NodeBudget>,
    id: Id,
    pub slot: Arc<Slot>,
    /// What the instance counts for besides its memories and tables.
    pub overhead: usize,
}

impl Account {
    /// `call` wakes the instance's thread while the guest waits.
    pub fn open(node: &Arc<NodeBudget>, call: Waker) -> Self {
        let slot = Arc::new(Slot::new(call));
        let (id, overhead) = node.budget.change(|ledger| {
            (ledger.add_instance(node.id, slot.clone()), ledger.machine.overhead())
        });
        Self { node: node.clone(), id, slot, overhead }
    }

    fn budget(&self) -> &GuestBudget {
        &self.node.budget
    }

    /// Waits until the instance may have `bytes` more. `size` is what its memories and tables then
    /// come to. After an error the instance must be dropped.
    pub fn take(&self, bytes: usize, size: usize) -> Result<(), Shortage> {
        let (budget, since) = (self.budget(), Instant::now());
        let mut ledger = budget.0.ledger.lock();
        let outcome = loop {
            let now = Instant::now();
            if let Some(shortage) = self.reason_to_give_up(&ledger, size) {
                break Err(shortage);
            }
            if ledger.request(self.id, bytes, since) {
                break Ok(());
            }
            let is_overdue = now >= since + PATIENCE;
            if is_overdue && self.node.is_candidate {
                break Err(no_room_for_candidate(size, ledger.limit));
            }
            // This comes before looking for idle instances, so that one which becomes idle later
            // sees that it is wanted.
            budget.0.is_short.store(true, Ordering::Release);
            let idle = ledger.reclaim(now);
            budget.publish(&ledger);
            let limit_to_warn_of = ledger.may_warn(self.id, now).then_some(ledger.limit);
            if !idle.is_empty() || limit_to_warn_of.is_some() {
                MutexGuard::unlocked(&mut ledger, || {
                    drop(idle);
                    limit_to_warn_of.into_iter().for_each(|limit| self.warn_of_waiting(limit));
                });
            } else if self.reason_to_give_up(&ledger, size).is_none() {
                match is_overdue {
                    true => self.slot.room_changed.wait(&mut ledger),
                    false => _ = self.slot.room_changed.wait_until(&mut ledger, since + PATIENCE),
                }
            }
        };
        ledger.leave_line(self.id);
        budget.publish(&ledger);
        outcome
    }

    fn reason_to_give_up(&self, ledger: &Ledger, size: usize) -> Option<Shortage> {
        let (limit, is_hopeless) = (ledger.highest_limit(), ledger.is_hopeless(self.id));
        if size > limit {
            let (size, limit) = (shown(size), shown(limit));
            Some(no_room(format!(
                "one instance needs at least {size}, and guest-memory is {limit}"
            )))
        } else if is_hopeless && self.node.is_candidate {
            Some(no_room_for_candidate(size, limit))
        } else {
            (is_hopeless || self.slot.is_displaced()).then_some(Shortage::Displaced)
        }
    }

    fn warn_of_waiting(&self, limit: usize) {
        let (node, limit) = (&self.node.name, shown(limit));
        tracing::warn!(%node, "its instances have to wait for room in guest-memory ({limit})");
    }

    /// Notes the end of a trigger that has changed the account, and gives back `released` bytes.
    pub fn end_trigger(&self, released: usize) {
        self.budget().change(|ledger| ledger.end_trigger(self.id, released));
    }

    /// The system has refused memory that the budget had granted to an instance of this `size`. If
    /// other instances have any, the budget shrinks for a while, so that they make room.
    pub fn refused(&self, size: usize) -> Shortage {
        self.budget().change(|ledger| {
            if self.node.is_candidate || ledger.is_alone(self.id) {
                let (size, limit) = (shown(size), shown(ledger.limit));
                return no_room(format!(
                    "the system refused memory for an instance of {size}, though guest-memory is {limit}"
                ));
            }
            ledger.lower_ceiling(Instant::now());
            Shortage::Displaced
        })
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget().change(|ledger| ledger.remove_instance(self.id));
    }
}

fn no_room(cause: String) -> Shortage {
    Shortage::NoRoom(HostFault(cause))
}

fn no_room_for_candidate(size: usize, limit: usize) -> Shortage {
    let (size, limit) = (shown(size), shown(limit));
    no_room(format!(
        "it needs at least {size}, and the flow does not leave that much of guest-memory ({limit})"
    ))
}

fn shown(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}
