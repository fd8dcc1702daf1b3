//! What a session has done that the host has not been told yet. The buffers outlive the trigger,
//! so a steady flow allocates nothing here.

use std::ops::Range;

use crate::column::{Column, Pairs};
use crate::host::{session, state};

/// What the host charges for each output, edit, state write and event, besides its bytes.
const OVERHEAD: u64 = 64;
/// Outputs are handed over when they have reached this size, which keeps a wide split's memory flat.
const FLUSH_BYTES: usize = 1 << 20;

/// One kind of edit: the outputs that it is for, and a column with a row for each.
#[derive(Default)]
pub(crate) struct Edits<T> {
    pub(crate) outputs: Vec<u32>,
    pub(crate) values: T,
}

#[derive(Default)]
pub(crate) struct Writes {
    pub(crate) inputs: Vec<u32>,
    pub(crate) keys: Column,
    pub(crate) values: Column,
    pub(crate) ttl_ms: Vec<u64>,
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for session::Outputs {
    fn default() -> Self {
        Self {
            parents: Vec::new(),
            parent_ends: Vec::new(),
            relationships: Vec::new(),
            contents: Column::default(),
        }
    }
}

/// These two lists stay empty until an output needs them. Both calls come before its content.
impl session::Outputs {
    #[inline(never)]
    fn push_parents(&mut self, parents: &[u32]) {
        self.parent_ends.extend(self.parent_ends.len() as u32 + 1..=self.contents.len() as u32);
        self.parents.extend_from_slice(parents);
        self.parent_ends.push(self.parents.len() as u32);
    }

    #[inline(never)]
    fn push_relationship(&mut self, relationship: u32) {
        self.relationships.resize(self.contents.len(), 0);
        self.relationships.push(relationship);
    }
}

#[derive(Default)]
pub(crate) struct Pending {
    outputs: session::Outputs,
    /// The number of outputs so far in this trigger, flushed or not.
    emitted: u32,
    /// What the host will have charged against the output limit, flushed or not.
    pub(crate) charged: u64,
    pub(crate) keys: Edits<Column>,
    pub(crate) timestamps: Edits<Vec<i64>>,
    pub(crate) headers: Edits<Pairs>,
    pub(crate) attributes: Edits<Pairs>,
    pub(crate) writes: Writes,
    settled: Vec<u32>,
    /// These were settled after those in `settled`. Most records follow the one before, and then cost no write to a list.
    settled_run: Range<u32>,
    pub(crate) counts: Vec<(String, u64)>,
}

impl Pending {
    #[inline]
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.charged += OVERHEAD + bytes as u64;
    }

    /// Adds an output, whose content `push` adds to the column, and returns its number.
    #[inline(always)]
    pub(crate) fn emit(
        &mut self,
        parents: &[u32],
        relationship: u32,
        push: impl FnOnce(&mut Column),
    ) -> u32 {
        if self.outputs.contents.data.len() + 16 * self.outputs.parents.len() >= FLUSH_BYTES {
            self.flush_outputs();
        }
        let outputs = &mut self.outputs;
        match parents {
            [parent] if outputs.parent_ends.is_empty() => outputs.parents.push(*parent),
            _ => outputs.push_parents(parents),
        }
        if relationship != 0 || !outputs.relationships.is_empty() {
            outputs.push_relationship(relationship);
        }
        let before = outputs.contents.data.len();
        push(&mut outputs.contents);
        let bytes = outputs.contents.data.len() - before;
        self.charge(bytes);
        self.emitted += 1;
        self.emitted - 1
    }

    #[inline(always)]
    pub(crate) fn settle(&mut self, input: u32) {
        if input != self.settled_run.end {
            self.start_run(input);
        }
        self.settled_run.end = input + 1;
    }

    /// Lists the run of settled inputs, and starts an empty one at this input.
    #[inline(never)]
    fn start_run(&mut self, input: u32) {
        self.settled.extend(std::mem::replace(&mut self.settled_run, input..input));
    }

    /// Hands over the outputs, and then the edits that name them.
    pub(crate) fn flush_outputs(&mut self) {
        if !self.outputs.parents.is_empty() {
            session::emit(&self.outputs);
        }
        if !self.keys.outputs.is_empty() {
            session::set_keys(&self.keys.outputs, &self.keys.values);
        }
        if !self.timestamps.outputs.is_empty() {
            session::set_timestamps(&self.timestamps.outputs, &self.timestamps.values);
        }
        if !self.headers.outputs.is_empty() {
            session::set_headers(&self.headers.outputs, &self.headers.values);
        }
        if !self.attributes.outputs.is_empty() {
            session::set_attributes(&self.attributes.outputs, &self.attributes.values);
        }
        self.clear_outputs();
    }

    pub(crate) fn flush_writes(&mut self) {
        let Writes { inputs, keys, values, ttl_ms } = &self.writes;
        if !inputs.is_empty() {
            state::put(inputs, keys, values, ttl_ms);
            self.clear_writes();
        }
    }

    pub(crate) fn flush(&mut self) {
        self.flush_outputs();
        self.flush_writes();
        self.start_run(self.settled_run.end);
        if !self.settled.is_empty() {
            session::settle(&self.settled);
            self.settled.clear();
        }
        for (name, amount) in self.counts.drain(..) {
            session::add_count(&name, amount);
        }
    }

    /// Forgets all that was not flushed, and makes ready for the next trigger.
    pub(crate) fn reset(&mut self) {
        self.clear_outputs();
        self.clear_writes();
        self.settled.clear();
        self.settled_run = 0..0;
        self.counts.clear();
        (self.emitted, self.charged) = (0, 0);
    }

    fn clear_outputs(&mut self) {
        self.outputs.parents.clear();
        self.outputs.parent_ends.clear();
        self.outputs.relationships.clear();
        self.outputs.contents.clear();
        self.keys.outputs.clear();
        self.keys.values.clear();
        self.timestamps.outputs.clear();
        self.timestamps.values.clear();
        for edits in [&mut self.headers, &mut self.attributes] {
            edits.outputs.clear();
            edits.values.clear();
        }
    }

    fn clear_writes(&mut self) {
        self.writes.inputs.clear();
        self.writes.keys.clear();
        self.writes.values.clear();
        self.writes.ttl_ms.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_lists_stay_empty_until_an_output_needs_them() {
        let mut pending = Pending::default();
        pending.emit(&[0], 0, |column| column.push(b"a"));
        pending.emit(&[1], 0, |column| column.push(b"b"));
        assert!(pending.outputs.parent_ends.is_empty() && pending.outputs.relationships.is_empty());

        pending.emit(&[2, 3], 1, |column| column.push(b"cd"));
        assert_eq!(pending.emit(&[4], 0, |column| column.push(b"e")), 3);
        assert_eq!(pending.outputs.parent_ends, [1, 2, 4, 5]);
        assert_eq!(pending.outputs.relationships, [0, 0, 1, 0]);
        assert_eq!(pending.charged, 4 * 64 + 5);
    }

    #[test]
    fn settled_inputs_keep_their_order_and_their_repeats() {
        let (mut pending, inputs) = (Pending::default(), [2, 3, 4, 0, 1, 1, 7, 8]);
        inputs.into_iter().for_each(|input| pending.settle(input));
        pending.start_run(0);
        assert_eq!(pending.settled, inputs);
    }
}
