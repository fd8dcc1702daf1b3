//! What a closed session asks of the flow.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::close::all_are;
use super::{PartResult, SessionWrites};
use crate::record::span;
use crate::{Batch, Ending, RecordError, SessionId, WriteList};

/// The result of a session. Nothing has happened until [`Flow::finish`](crate::Flow::finish) has it.
#[must_use = "a session's records stay out of their queue until the flow has its report"]
pub struct Report {
    pub(crate) session: SessionId,
    /// One for each input.
    pub(crate) fates: Vec<Fate>,
    /// Of the inputs whose fate is `Failed`.
    pub(crate) errors: BTreeMap<u32, RecordError>,
    /// Those of them that will be tried again, in order.
    pub(crate) retried: Vec<u32>,
    pub(crate) outputs: Vec<Produced>,
    /// The one record that takes the place of its parent in the node's own queue.
    pub(crate) remainder: Option<Produced>,
    pub(crate) writes: SessionWrites,
    pub(crate) counters: Vec<(String, u64)>,
    pub(crate) reported: Vec<Reported>,
    /// The guest called `rollback`: with this penalty, if it asked for one.
    pub(crate) rolled_back: Option<Option<Duration>>,
    pub(crate) rest: Option<Rest>,
    pub(crate) ending: Ending,
    /// The trigger was its instance's first.
    pub(crate) fresh: bool,
    /// Where the settled inputs go, if a sink has left them for the source to write.
    pub(crate) destination: Option<Arc<str>>,
    /// Where the session stood, if a rolling sink has asked for a roll.
    pub(crate) full_at: Option<super::RollPlace>,
    /// The guest has more to do for the mark tick among its inputs.
    pub(crate) wants_tick_again: bool,
    pub(crate) part_result: Option<PartResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Stays queued, uncharged.
    Untouched,
    Settled,
    Failed,
    /// Claimed, and then given back by `rollback`.
    RolledBack,
    /// May be the cause of the trigger's error or trap.
    Suspect,
}

/// The outputs to one relationship.
pub(crate) struct Produced {
    pub relationship: usize,
    pub batch: Batch,
    pub parents: Parents,
    pub changes: Vec<u8>,
    /// By row of `batch`.
    pub penalties: BTreeMap<usize, Duration>,
}

/// A yield.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rest {
    pub duration: Duration,
    /// What the node is waiting for.
    pub reason: Option<Arc<str>>,
}

/// A provenance event that a guest or a sink reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reported {
    pub input: u32,
    pub event: &'static str,
    pub uri: Arc<str>,
    pub forced: bool,
}

impl Report {
    pub fn ending(&self) -> &Ending {
        &self.ending
    }

    /// The committed outputs to the relationship with this index.
    pub fn outputs(&self, relationship: usize) -> Batch {
        let produced = self.outputs.iter().find(|produced| produced.relationship == relationship);
        produced.map(|produced| produced.batch.clone()).unwrap_or_default()
    }

    pub fn settled(&self) -> impl Iterator<Item = usize> {
        (0..self.fates.len()).filter(|&input| self.fates[input] == Fate::Settled)
    }

    pub(crate) fn has_settled_all(&self) -> bool {
        all_are(&self.fates, Fate::Settled)
    }

    /// The inputs that the guest has decided about and that leave the node, in order.
    pub fn taken(&self) -> impl Iterator<Item = u32> {
        let is_taken = |&(input, fate): &(u32, &Fate)| match fate {
            Fate::Settled => true,
            Fate::Failed => self.retried.binary_search(&input).is_err(),
            _ => false,
        };
        (0..).zip(&self.fates).filter(is_taken).map(|(input, _)| input)
    }

    pub fn failed(&self) -> impl Iterator<Item = (usize, &RecordError)> {
        self.errors.iter().map(|(&input, error)| (input as usize, error))
    }

    pub fn writes(&self) -> &WriteList {
        &self.writes.list
    }

    pub fn counters(&self) -> &[(String, u64)] {
        &self.counters
    }

    pub fn rest(&self) -> Option<&Rest> {
        self.rest.as_ref()
    }

    /// The same session with nothing done, checkpoints included, so that its records stay queued.
    /// Only the provenance events that outlast a rollback are kept.
    pub(crate) fn rolled_back(mut self) -> Self {
        self.fates.fill(Fate::Untouched);
        self.reported.retain(|reported| reported.forced);
        Self {
            errors: BTreeMap::new(),
            retried: Vec::new(),
            outputs: Vec::new(),
            remainder: None,
            writes: SessionWrites::default(),
            counters: Vec::new(),
            rolled_back: Some(None),
            rest: None,
            ending: Ending::Returned,
            wants_tick_again: false,
            ..self
        }
    }

    /// The same session as if the whole trigger had returned this error, so that it is narrowed down.
    pub(crate) fn suspected_of(self, error: RecordError) -> Self {
        let mut report = self.rolled_back();
        report.fates.fill(Fate::Suspect);
        Self { rolled_back: None, ending: Ending::Error(error), ..report }
    }

    /// The messages of the failed inputs' errors, for a driver that masks secrets in them.
    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut Arc<str>> {
        self.errors.values_mut().map(|error| &mut error.message)
    }

    /// The reason for the yield, likewise.
    pub fn reason_mut(&mut self) -> Option<&mut Arc<str>> {
        self.rest.as_mut()?.reason.as_mut()
    }
}

/// For each output, at least one parent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parents<T = u32> {
    all: Vec<T>,
    /// Empty while each output has one parent.
    ends: Vec<u32>,
}

impl<T> Default for Parents<T> {
    fn default() -> Self {
        Self { all: Vec::new(), ends: Vec::new() }
    }
}

impl Parents {
    /// Whether each of so many inputs has exactly one output, in the same order.
    pub(crate) fn is_one_each_of(&self, inputs: usize) -> bool {
        self.ends.is_empty() && self.all.len() == inputs && super::counts_up_from(&self.all, 0)
    }
}

impl<T: Copy> Parents<T> {
    pub(crate) fn new(all: Vec<T>, ends: Vec<u32>) -> Self {
        let ends = if ends.len() == all.len() { Vec::new() } else { ends };
        Self { all, ends }
    }

    pub fn single(parents: Vec<T>) -> Self {
        Self { all: parents, ends: Vec::new() }
    }

    /// The number of outputs.
    pub fn len(&self) -> usize {
        if self.ends.is_empty() { self.all.len() } else { self.ends.len() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    #[inline]
    pub fn of(&self, output: usize) -> &[T] {
        &self.all[if self.ends.is_empty() { output..output + 1 } else { span(&self.ends, output) }]
    }

    /// The parents of all outputs, one output after another.
    pub fn all(&self) -> &[T] {
        &self.all
    }

    /// Where each output's parents end in [`all`](Self::all). Empty if each has one.
    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    #[inline]
    pub fn push(&mut self, parents: &[T]) {
        if parents.len() != 1 || !self.ends.is_empty() {
            self.spell_out_ends();
            self.ends.push((self.all.len() + parents.len()) as u32);
        }
        match parents {
            [parent] => self.all.push(*parent),
            _ => self.all.extend_from_slice(parents),
        }
    }

    /// Those of these outputs, which are in order.
    pub(crate) fn select(&self, outputs: &[u32]) -> Self {
        if outputs.len() == self.len() {
            return self.clone();
        }
        let mut selected = Self::default();
        outputs.iter().for_each(|&output| selected.push(self.of(output as usize)));
        selected
    }

    pub(crate) fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else {
            (0..other.len()).for_each(|output| self.push(other.of(output)));
        }
    }

    pub(crate) fn map<U>(&self, change: impl FnMut(T) -> U) -> Parents<U> {
        Parents { all: self.all.iter().copied().map(change).collect(), ends: self.ends.clone() }
    }

    fn spell_out_ends(&mut self) {
        if self.ends.is_empty() {
            self.ends.extend(1..=self.all.len() as u32);
        }
    }
}
