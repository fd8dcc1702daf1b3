//! Who has how much of the budget, whose turn it is, and who must give way.
//!
//! A node's oldest instance is its *first*, and the others are *extras*. Requests that do not fit
//! form one line: the firsts, then the extras, then the candidates of diffs, each by age. Only the
//! head of the line is served, and room is made only for it. A first at the head may end every other
//! instance in the end, and is granted anything within the limit once it is alone. So no set of
//! instances can wait for one another, and each node comes to its turn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::machine::Machine;
use super::slot::Slot;
use crate::instance::Instance;

/// How long a request waits for running sessions to end, before sessions are rolled back for it.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// How long guests are kept below the amount at which the system refused memory.
const CEILING_LASTS: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// The ids of nodes and of instances. A lower one is older.
pub(super) type Id = u64;

pub(super) struct Ledger {
    pub machine: Machine,
    pub limit: usize,
    /// The limits of the flow files that reloads are loading. The highest limit counts.
    pub proposed_limits: Vec<usize>,
    /// What guests are kept within since the system refused memory, and until when.
    ceiling: Option<(usize, Instant)>,
    /// The sum of the entries' bytes, and the number of entries that have any.
    held: Amount,
    entries: BTreeMap<Id, Entry>,
    nodes: BTreeMap<Id, Node>,
    line: BTreeMap<Id, Request>,
    next_id: Id,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: usize,
    instances: usize,
}

/// One instance, from before its first byte until it has been freed.
struct Entry {
    node: Id,
    bytes: usize,
    /// Its bytes at the end of its last trigger, which is what it took to get the work done.
    bytes_after_trigger: Option<usize>,
    slot: Arc<Slot>,
}

/// One version of a node.
struct Node {
    name: Arc<str>,
    is_candidate: bool,
    instances: BTreeSet<Id>,
    bytes: usize,
    /// What one more instance is expected to need: the mean of those that have ended a trigger, or
    /// more while one lacks room.
    typical: usize,
    /// An instance has ended a trigger. Until then, the largest so far is taken to be typical.
    is_measured: bool,
    gauges: Arc<Gauges>,
    warned_at: Option<Instant>,
}

/// What the pool of threads reads about a node, without the ledger's lock.
#[derive(Default)]
pub(super) struct Gauges {
    pub affordable: AtomicUsize,
    pub waiting: AtomicUsize,
}

struct Request {
    bytes: usize,
    since: Instant,
    /// Nothing runs, and all that is in its way has precedence over it.
    is_hopeless: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    First,
    Extra,
    Candidate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Idle,
    Waiting,
    Running,
}

/// The instances that can be ended to make room, in the order of the harm that it does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Candidate,
    IdleExtra,
    WaitingExtra,
    IdleFirst,
    RunningExtra,
    WaitingFirst,
    HolderOfRecords,
}

impl Ledger {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            limit: machine.default_budget(),
            proposed_limits: Vec::new(),
            ceiling: None,
            held: Amount::default(),
            entries: BTreeMap::new(),
            nodes: BTreeMap::new(),
            line: BTreeMap::new(),
            next_id: 0,
        }
    }

    pub fn used(&self) -> usize {
        self.held.bytes
    }

    pub fn highest_limit(&self) -> usize {
        self.proposed_limits.iter().copied().fold(self.limit, usize::max)
    }

    fn capacity(&self) -> usize {
        self.highest_limit().min(self.ceiling.map_or(usize::MAX, |(bytes, _)| bytes))
    }

    /// Whether [`reclaim`](Self::reclaim) may have something to do when an instance becomes idle.
    pub fn is_short(&self) -> bool {
        !self.line.is_empty() || self.ceiling.is_some() || !self.fits(None, Amount::default())
    }

    pub fn add_node(&mut self, name: Arc<str>, is_candidate: bool, gauges: Arc<Gauges>) -> Id {
        let (instances, warned_at) = (BTreeSet::new(), None);
        let node = Node {
            name,
            is_candidate,
            instances,
            bytes: 0,
            typical: 0,
            is_measured: false,
            gauges,
            warned_at,
        };
        self.next_id += 1;
        self.nodes.insert(self.next_id, node);
        self.next_id
    }

    pub fn remove_node(&mut self, node: Id) {
        self.nodes.remove(&node);
    }

    pub fn add_instance(&mut self, node: Id, slot: Arc<Slot>) -> Id {
        self.next_id += 1;
        let id = self.next_id;
        self.entries.insert(id, Entry { node, bytes: 0, bytes_after_trigger: None, slot });
        self.node_mut(id).instances.insert(id);
        id
    }

    pub fn remove_instance(&mut self, id: Id) {
        self.set_bytes(id, 0);
        self.node_mut(id).instances.remove(&id);
        self.measure_node_of(id);
        self.entries.remove(&id);
    }

    /// Notes what the instance needed for a trigger, of which it now gives back `released` bytes.
    pub fn end_trigger(&mut self, id: Id, released: usize) {
        let bytes = self.entries[&id].bytes;
        self.entry_mut(id).bytes_after_trigger = Some(bytes);
        self.set_bytes(id, bytes - released);
        self.measure_node_of(id);
    }

    fn measure_node_of(&mut self, id: Id) {
        let instances = self.node(id).instances.iter();
        let sizes = instances.filter_map(|it| self.entries[it].bytes_after_trigger);
        let (sum, count) = sizes.fold((0, 0), |(sum, count), bytes| (sum + bytes, count + 1));
        if let Some(mean) = usize::checked_div(sum, count) {
            let node = self.node_mut(id);
            (node.typical, node.is_measured) = (mean, true);
        }
    }

    /// Grants the bytes if they fit and nobody is ahead. Otherwise the request is in the line until
    /// [`leave_line`](Self::leave_line).
    pub fn request(&mut self, id: Id, bytes: usize, since: Instant) -> bool {
        let wanted = self.entries[&id].bytes + bytes;
        if let btree_map::Entry::Vacant(place) = self.line.entry(id) {
            place.insert(Request { bytes, since, is_hopeless: false });
            self.node(id).gauges.waiting.fetch_add(1, Ordering::Relaxed);
        }
        let is_granted = self.head() == Some(id) && self.fits(Some(id), Amount::default());
        if is_granted {
            self.set_bytes(id, wanted);
        }
        let node = self.node_mut(id);
        // This keeps the pool from starting instances that would only join the line.
        if !is_granted || !node.is_measured {
            node.typical = node.typical.max(wanted);
        }
        is_granted
    }

    pub fn leave_line(&mut self, id: Id) {
        if self.line.remove(&id).is_some() {
            self.node(id).gauges.waiting.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub fn is_hopeless(&self, id: Id) -> bool {
        self.line.get(&id).is_some_and(|request| request.is_hopeless)
    }

    pub fn is_alone(&self, id: Id) -> bool {
        self.held.bytes == self.entries[&id].bytes
    }

    /// The system has refused memory that the budget had granted. A quarter is left for the host.
    pub fn lower_ceiling(&mut self, now: Instant) {
        let bytes = (self.held.bytes / 4 * 3).min(self.capacity());
        self.ceiling = Some((bytes, now + CEILING_LASTS));
    }

    /// Whether it is time to say again that the instance's node lacks room.
    pub fn may_warn(&mut self, id: Id, now: Instant) -> bool {
        let node = self.node_mut(id);
        let is_due = node.warned_at.is_none_or(|at| now >= at + WARN_EVERY);
        if is_due {
            node.warned_at = Some(now);
        }
        is_due && !node.is_candidate
    }

    pub fn wake_head(&self) {
        if let Some(head) = self.head() {
            self.entries[&head].slot.room_changed.notify_one();
        }
    }

    pub fn wake_line(&self) {
        self.line.keys().for_each(|id| _ = self.entries[id].slot.room_changed.notify_one());
    }

    /// Works out how many instances each node should run. Room for one instance of every node is set
    /// aside. A node may have an equal part of the rest, or else all that the others do not use.
    pub fn share_out(&self) {
        let of_flow = || self.nodes.values().filter(|node| !node.is_candidate);
        let (capacity, used) = (self.capacity(), of_flow().map(|node| node.bytes).sum::<usize>());
        let set_aside = of_flow().map(|node| node.typical).fold(0, usize::saturating_add);
        let equal_part = capacity.saturating_sub(set_aside) / of_flow().count().max(1);
        for node in of_flow() {
            let unused = capacity.saturating_sub(used - node.bytes).saturating_sub(node.typical);
            let extras = equal_part.max(unused) / node.typical.max(1);
            let affordable = extras.saturating_add(1).min(self.machine.max_instances());
            node.gauges.affordable.store(affordable, Ordering::Relaxed);
        }
    }

    /// Ends instances until the head of the line fits or, with no line, until the rest are within a
    /// limit that was lowered. The idle ones are returned, to be dropped outside the lock.
    pub fn reclaim(&mut self, now: Instant) -> Vec<Instance> {
        self.ceiling = self.ceiling.filter(|&(_, until)| now < until);
        let head = self.head();
        if self.fits(head, Amount::default()) {
            return Vec::new();
        }
        let (mut leaving, mut staying) = (Amount::default(), Vec::new());
        for (&id, entry) in
            self.entries.iter().filter(|(id, it)| Some(**id) != head && it.bytes > 0)
        {
            match entry.slot.is_displaced() {
                true => leaving.add(entry),
                false => staying.push((id, self.activity(id))),
            }
        }

        let mut is_any_running = staying.iter().any(|&(_, doing)| doing == Activity::Running);
        let mut idle = Vec::new();
        for (victim, id, activity) in self.victims(head, &staying, now) {
            if self.fits(head, leaving) {
                break;
            }
            let entry = &self.entries[&id];
            let instance = match activity {
                Activity::Idle => entry.slot.displace_if_idle(),
                Activity::Waiting | Activity::Running => entry.slot.displace(),
            };
            if activity == Activity::Idle && instance.is_none() {
                // Its next call has just begun, and the end of that call leads here again.
                is_any_running = true;
                if victim >= Victim::IdleFirst {
                    break;
                }
                continue;
            }
            if victim == Victim::HolderOfRecords {
                tracing::warn!(
                    node = %self.node(id).name,
                    "an instance is ended because guest-memory has no other room, so what it kept \
                     only in its memory is gone"
                );
            }
            leaving.add(entry);
            idle.extend(instance.map(|instance| *instance));
        }

        if let Some(head) = head
            && !is_any_running
            && leaving.instances == 0
            && self.precedence(head) != Precedence::First
        {
            self.line.entry(head).and_modify(|request| request.is_hopeless = true);
        }
        idle
    }

    /// Those of the `others` that may be ended for `head` now, the cheapest first.
    fn victims(
        &self,
        head: Option<Id>,
        others: &[(Id, Activity)],
        now: Instant,
    ) -> Vec<(Victim, Id, Activity)> {
        let precedence = head.map_or(Precedence::First, |head| self.precedence(head));
        let is_first = precedence == Precedence::First;
        let is_overdue = head.is_some_and(|head| now >= self.line[&head].since + PATIENCE);
        let is_still = head.is_some() && others.iter().all(|&(_, it)| it != Activity::Running);
        let is_stuck = is_overdue || is_still;
        let are_extras = others.iter().any(|&(id, _)| self.precedence(id) == Precedence::Extra);
        let is_allowed = |victim: &Victim, activity: Activity| match victim {
            Victim::Candidate => precedence != Precedence::Candidate || activity == Activity::Idle,
            Victim::IdleExtra => true,
            Victim::WaitingExtra => is_stuck,
            Victim::IdleFirst => is_first && (is_stuck || !are_extras),
            Victim::RunningExtra => is_first && is_overdue,
            Victim::WaitingFirst => is_first && is_stuck,
            Victim::HolderOfRecords => is_first && is_still,
        };
        let victim = |&(id, activity): &(Id, Activity)| {
            let victim = self.as_victim(id, activity).filter(|it| is_allowed(it, activity))?;
            Some((victim, id, activity))
        };
        let mut victims: Vec<_> = others.iter().filter_map(victim).collect();
        victims.sort_by_key(|&(victim, id, _)| (victim, Reverse((self.node(id).bytes, id))));
        victims
    }

    fn as_victim(&self, id: Id, activity: Activity) -> Option<Victim> {
        Some(match (self.precedence(id), activity) {
            (Precedence::Candidate, _) => Victim::Candidate,
            _ if self.entries[&id].slot.may_hold_records() => Victim::HolderOfRecords,
            // Whichever is idle can go, since another then becomes the first.
            (_, Activity::Idle) if self.has_sibling(id) => Victim::IdleExtra,
            (_, Activity::Idle) => Victim::IdleFirst,
            (Precedence::Extra, Activity::Waiting) => Victim::WaitingExtra,
            (Precedence::Extra, Activity::Running) => Victim::RunningExtra,
            (Precedence::First, Activity::Waiting) => Victim::WaitingFirst,
            (Precedence::First, Activity::Running) => return None,
        })
    }

    /// Whether the node has another instance that is older or in a call. So if all of a node's
    /// instances are idle, the oldest is not taken for an extra.
    fn has_sibling(&self, id: Id) -> bool {
        self.node(id).instances.iter().any(|&other| {
            let slot = &self.entries[&other].slot;
            other != id && !slot.is_displaced() && (other < id || !slot.is_idle())
        })
    }

    /// Whether the request of `head` can be granted once `leaving` is gone. With no `head`, whether
    /// what stays is within the limit.
    fn fits(&self, head: Option<Id>, leaving: Amount) -> bool {
        let staying = self.held.bytes - leaving.bytes;
        let Some(head) = head else {
            return staying <= self.highest_limit().saturating_add(self.machine.overhead());
        };
        let own = self.entries[&head].bytes;
        let has_address_space =
            own > 0 || self.held.instances - leaving.instances < self.machine.max_instances();
        let is_within = staying.saturating_add(self.line[&head].bytes) <= self.capacity();
        // An instance that is alone may pass the limit by its overhead and its session's output. It
        // could otherwise never reach a `limits.memory` that is equal to the budget.
        staying == own || (is_within && has_address_space)
    }

    fn head(&self) -> Option<Id> {
        let staying = self.line.keys().copied().filter(|id| !self.entries[id].slot.is_displaced());
        staying.min_by_key(|&id| (self.precedence(id), id))
    }

    fn precedence(&self, id: Id) -> Precedence {
        match self.node(id) {
            Node { is_candidate: true, .. } => Precedence::Candidate,
            Node { instances, .. } if instances.first() == Some(&id) => Precedence::First,
            _ => Precedence::Extra,
        }
    }

    fn activity(&self, id: Id) -> Activity {
        if self.line.contains_key(&id) {
            Activity::Waiting
        } else if self.entries[&id].slot.is_idle() {
            Activity::Idle
        } else {
            Activity::Running
        }
    }

    fn set_bytes(&mut self, id: Id, bytes: usize) {
        let before = std::mem::replace(&mut self.entry_mut(id).bytes, bytes);
        self.held.bytes = self.held.bytes - before + bytes;
        self.held.instances =
            self.held.instances - usize::from(before > 0) + usize::from(bytes > 0);
        let node = self.node_mut(id);
        node.bytes = node.bytes - before + bytes;
    }

    fn entry_mut(&mut self, id: Id) -> &mut Entry {
        self.entries.get_mut(&id).expect("an instance has its entry until it is dropped")
    }

    /// The node of this instance.
    fn node(&self, id: Id) -> &Node {
        &self.nodes[&self.entries[&id].node]
    }

    fn node_mut(&mut self, id: Id) -> &mut Node {
        self.nodes.get_mut(&self.entries[&id].node).expect("a node outlives its instances")
    }
}

impl Amount {
    fn add(&mut self, entry: &Entry) {
        self.bytes += entry.bytes;
        self.instances += 1;
    }
}
