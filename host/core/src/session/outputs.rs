//! Collecting outputs, and edits to them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Abort, Decision, ITEM_COST, Parents, Session, Status, require};
use crate::record::{Assembler, Edits, check_ends, span};
use crate::{Batch, Blob, Column, Content, EventFields, Mark, Pairs, Record, Spooled};

/// What each parent of a merge counts against `limits.output`, besides its attributes.
const PARENT_COST: usize = 16;

/// In place of a relationship: the output is what is left to do of its parent. It takes the parent's
/// place in the node's own queue, so one input can have any number of outputs, a few in each session.
pub const REMAINDER: u32 = u32::MAX;

/// The argument of [`Session::emit`], as in the WIT.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub parents: Vec<u32>,
    /// Empty if each output has one parent.
    pub parent_ends: Vec<u32>,
    /// Empty if all go to the first.
    pub relationships: Vec<u32>,
    pub contents: Column,
}

/// Outputs as the guest gave them. No flowfile is made until the session closes, and then only
/// for the outputs that are kept.
#[derive(Default)]
pub(super) struct Staged {
    /// The node has `event-time`, so a timestamp that the guest sets is the output's mark too.
    pub timestamps_are_marks: bool,
    pub parents: Parents,
    pub relationships: Vec<u32>,
    /// The number of the one output that may go to [`REMAINDER`].
    pub remainder: Option<u32>,
    contents: Vec<Source>,
    buffers: Vec<Arc<Vec<u8>>>,
    blobs: Vec<Blob>,
    /// Merges that no checkpoint covers yet.
    open_merges: Vec<u32>,
    /// Empty until the first edit, and never longer than `contents`.
    edits: Vec<Edit>,
    keys: Vec<Column>,
    pairs: Vec<Pairs>,
    pub penalties: BTreeMap<u32, Duration>,
}

#[derive(Clone)]
enum Source {
    Inherited,
    Null,
    Slice { buffer: u32, range: Range<u32> },
    Blob(u32),
}

/// Edits point at the argument and row that they came in.
#[derive(Clone, Default)]
struct Edit {
    key: Option<(u32, u32)>,
    timestamp: Option<i64>,
    headers: Option<(u32, u32)>,
    /// Most outputs have at most one edit of their attributes, which then takes no allocation.
    first_attributes: Option<(u32, u32)>,
    later_attributes: Vec<(u32, u32)>,
}

impl Session {
    pub fn emit(&mut self, outputs: Outputs) -> Result<(), Abort> {
        let Outputs { parents, parent_ends, relationships, contents } = outputs;
        let count = contents.len();
        if count == 0 && parents.is_empty() && parent_ends.is_empty() && relationships.is_empty() {
            return Ok(());
        }
        self.spend(count * ITEM_COST + contents.bytes())?;
        contents
            .allow_marks(&[Mark::Null, Mark::Inherited])
            .map_err(|cause| Abort::malformed("emit: contents", cause))?;
        self.check_relationships(&relationships, count)?;
        let remainder = self.check_remainder(&relationships, &parents, &parent_ends)?;

        let buffer = self.outputs.buffers.len() as u32;
        let is_one_each = parent_ends.is_empty() && parents.len() == count;
        let parents = if let Some(spans) = contents.plain_spans().filter(|_| is_one_each)
            && let Some(run) = self.claim_run(&parents, |status| !status.has_child)
        {
            run.iter_mut().for_each(|status| status.has_child = true);
            self.outputs.contents.extend(spans.map(|range| Source::Slice { buffer, range }));
            Parents::single(parents)
        } else {
            let parents = self.check_parents(parents, parent_ends, count)?;
            self.stage_contents(&parents, &contents, buffer)?;
            parents
        };

        let staged = &mut self.outputs;
        staged.buffers.push(Arc::new(contents.into_parts().0));
        staged.parents.append(parents);
        staged.remainder = staged.remainder.or(remainder);
        staged.relationships.extend(relationships);
        staged.relationships.resize(staged.contents.len(), 0);
        Ok(())
    }

    /// Adds all of the contents or, if they pass the limit, none.
    fn stage_contents(
        &mut self,
        parents: &Parents,
        contents: &Column,
        buffer: u32,
    ) -> Result<(), Abort> {
        let first = self.outputs.contents.len();
        let (mut sources, mut merges) = (Vec::with_capacity(contents.len()), Vec::new());
        for output in 0..contents.len() {
            let of = parents.of(output);
            if of.len() > 1 {
                // A merge reads the attributes of every parent.
                let weight =
                    |&parent: &u32| PARENT_COST + self.batch().get(parent as usize).extra_weight();
                self.spend(of.iter().map(weight).sum())?;
                merges.push((first + output) as u32);
            }
            self.adopt(of[0] as usize)?;
            sources.push(match contents.mark(output) {
                Mark::Null => Source::Null,
                Mark::Inherited => self.inherit(of[0] as usize)?,
                _ => {
                    let Range { start, end } = contents.span(output);
                    Source::Slice { buffer, range: start as u32..end as u32 }
                }
            });
        }
        self.outputs.contents.append(&mut sources);
        self.outputs.open_merges.append(&mut merges);
        Ok(())
    }

    /// How many outputs there are, which is the number that the next one gets.
    pub fn emitted(&self) -> u32 {
        self.outputs.contents.len() as u32
    }

    /// Settles these inputs and sends them on unchanged.
    pub(super) fn transfer(&mut self, inputs: &[u32]) -> Result<(), Abort> {
        self.settle(inputs)?;
        let staged = &mut self.outputs;
        staged.parents.append(Parents::single(inputs.to_vec()));
        staged.contents.resize(staged.parents.len(), Source::Inherited);
        staged.relationships.resize(staged.parents.len(), 0);
        Ok(())
    }

    pub fn set_keys(&mut self, outputs: &[u32], keys: Column) -> Result<(), Abort> {
        keys.allow_marks(&[Mark::Null])
            .map_err(|cause| Abort::malformed("set-keys: keys", cause))?;
        let argument = self.outputs.keys.len() as u32;
        self.edit("set-keys", outputs, keys.len(), keys.bytes(), |edit, row| {
            edit.key = Some((argument, row));
        })?;
        self.outputs.keys.push(keys);
        Ok(())
    }

    pub fn set_timestamps(&mut self, outputs: &[u32], timestamps: &[i64]) -> Result<(), Abort> {
        self.edit("set-timestamps", outputs, timestamps.len(), 0, |edit, row| {
            edit.timestamp = Some(timestamps[row as usize]);
        })
    }

    pub fn set_headers(&mut self, outputs: &[u32], headers: Pairs) -> Result<(), Abort> {
        headers
            .names()
            .require_text()
            .map_err(|cause| Abort::malformed("set-headers: names", cause))?;
        let argument = self.outputs.pairs.len() as u32;
        self.edit("set-headers", outputs, headers.len(), headers.weight(), |edit, row| {
            edit.headers = Some((argument, row));
        })?;
        self.outputs.pairs.push(headers);
        Ok(())
    }

    pub fn set_attributes(&mut self, outputs: &[u32], attributes: Pairs) -> Result<(), Abort> {
        for (what, column) in [("names", attributes.names()), ("values", attributes.values())] {
            let malformed = |cause| Abort::malformed(&format!("set-attributes: {what}"), cause);
            column.require_text().map_err(malformed)?;
        }
        let argument = self.outputs.pairs.len() as u32;
        self.edit(
            "set-attributes",
            outputs,
            attributes.len(),
            attributes.weight(),
            |edit, row| {
                edit.add_attributes((argument, row));
            },
        )?;
        self.outputs.pairs.push(attributes);
        Ok(())
    }

    pub fn penalize(&mut self, outputs: &[u32], penalty: Option<Duration>) -> Result<(), Abort> {
        self.spend(outputs.len() * ITEM_COST)?;
        let penalty = self.penalty_or_default(penalty);
        for &output in outputs {
            self.name_output("penalize", output)?;
            self.outputs.penalties.insert(output, penalty);
        }
        Ok(())
    }

    pub(super) fn replace_content(&mut self, output: usize, content: Spooled) {
        let staged = &mut self.outputs;
        staged.contents[output] = match content {
            Spooled::Bytes(bytes) => {
                let range = 0..bytes.len() as u32;
                staged.buffers.push(Arc::new(bytes));
                Source::Slice { buffer: staged.buffers.len() as u32 - 1, range }
            }
            Spooled::Blob(blob) => {
                staged.blobs.push(blob);
                Source::Blob(staged.blobs.len() as u32 - 1)
            }
        };
    }

    /// Checks that `call` may still act on the output, and returns its first parent.
    pub(super) fn name_output(&mut self, call: &str, output: u32) -> Result<usize, Abort> {
        let emitted = self.outputs.contents.len();
        require!(
            (output as usize) < emitted,
            "{call}: there is no output {output} among {emitted}"
        );
        let parent = self.outputs.parents.of(output as usize)[0];
        self.name_input(call, parent)?;
        Ok(parent as usize)
    }

    /// Children share their parent's key, headers and attributes, but may each be copied with them
    /// later, so all but the first count them.
    #[inline]
    fn adopt(&mut self, parent: usize) -> Result<(), Abort> {
        if std::mem::replace(&mut self.status[parent].has_child, true) {
            self.spend(self.offer.batch.get(parent).extra_weight())?;
        }
        Ok(())
    }

    /// Clones share their content, but each counts in the queues, so all but the first count here.
    #[inline]
    fn inherit(&mut self, parent: usize) -> Result<Source, Abort> {
        if std::mem::replace(&mut self.status[parent].inherited, true)
            && let Content::Bytes(bytes) = self.offer.batch.get(parent).content()
        {
            self.spend(bytes.len())?;
        }
        Ok(Source::Inherited)
    }

    fn edit(
        &mut self,
        call: &str,
        outputs: &[u32],
        rows: usize,
        bytes: usize,
        mut apply: impl FnMut(&mut Edit, u32),
    ) -> Result<(), Abort> {
        require!(outputs.len() == rows, "{call}: {} outputs, but {rows} rows", outputs.len());
        self.spend(rows.max(1) * ITEM_COST + bytes)?;
        // Checked first, so that no edit points at an argument that was then refused.
        for &output in outputs {
            let parent = self.name_output(call, output)?;
            // An edit copies what the output inherits.
            self.spend(self.batch().get(parent).extra_weight())?;
        }
        self.outputs.edits.resize_with(self.outputs.contents.len(), Edit::default);
        for (row, &output) in outputs.iter().enumerate() {
            apply(&mut self.outputs.edits[output as usize], row as u32);
        }
        Ok(())
    }

    fn check_relationships(&self, relationships: &[u32], count: usize) -> Result<(), Abort> {
        let (given, known) = (relationships.len(), self.offer.node.relationships.len());
        require!(given == 0 || given == count, "emit: {count} contents, but {given} relationships");
        let named = relationships.iter().copied().filter(|&index| index != REMAINDER);
        let highest = named.max().unwrap_or(0);
        require!(
            (highest as usize) < known,
            "emit: there is no relationship {highest} among {known}"
        );
        Ok(())
    }

    /// The number that the remainder among these new outputs will get, if there is one.
    fn check_remainder(
        &self,
        relationships: &[u32],
        parents: &[u32],
        parent_ends: &[u32],
    ) -> Result<Option<u32>, Abort> {
        let Some(row) = relationships.iter().position(|&index| index == REMAINDER) else {
            return Ok(None);
        };
        require!(
            self.outputs.remainder.is_none() && !relationships[row + 1..].contains(&REMAINDER),
            "emit: a trigger has at most one remainder"
        );
        let own = match parent_ends {
            [] => parents.get(row..=row),
            ends if row < ends.len() => parents.get(span(ends, row)),
            _ => None,
        };
        let is_record = |parent: u32| {
            (parent as usize) < self.batch().len() && !self.batch().get(parent as usize).is_tick()
        };
        require!(
            matches!(own, Some(&[parent]) if is_record(parent)),
            "emit: a remainder has one parent, which is not a tick"
        );
        Ok(Some(self.emitted() + row as u32))
    }

    fn check_parents(
        &mut self,
        all: Vec<u32>,
        ends: Vec<u32>,
        count: usize,
    ) -> Result<Parents, Abort> {
        let given = if ends.is_empty() { all.len() } else { ends.len() };
        require!(given == count, "emit: {count} contents, but parents for {given}");
        all.iter().try_for_each(|&parent| self.name_input("emit", parent))?;
        if !ends.is_empty() {
            check_ends(&ends, all.len())
                .map_err(|cause| Abort::malformed("emit: parents", cause))?;
            require!(
                ends[0] > 0 && ends.is_sorted_by(|a, b| a < b),
                "emit: an output has no parent"
            );
        }
        Ok(Parents::new(all, ends))
    }
}

impl Staged {
    /// Checks the merges and the remainder that a checkpoint over `status` would cover.
    pub fn checkpoint(&mut self, status: &[Status]) -> Result<(), Abort> {
        if let Some(remainder) = self.remainder {
            let parent = self.parents.of(remainder as usize)[0] as usize;
            require!(
                status[parent + 1..].iter().all(|later| later.decision.is_none()),
                "input {parent} has a remainder, which no later input may overtake"
            );
        }
        let mut open = Vec::new();
        for &output in &self.open_merges {
            let parents = self.parents.of(output as usize);
            let decision = |&parent: &u32| -> Option<Decision> { status[parent as usize].decision };
            let first = decision(&parents[0]);
            require!(
                parents.iter().all(|parent| decision(parent) == first),
                "the parents of output {output} must all be settled, or all fail, by the same commit"
            );
            if first.is_none() {
                open.push(output);
            }
        }
        self.open_merges = open;
        Ok(())
    }

    /// Sets attributes for the host. `rows` has outputs, each with its row of `attributes`.
    pub fn add_attributes(&mut self, attributes: Pairs, rows: Vec<(usize, u32)>) {
        let argument = self.pairs.len() as u32;
        self.pairs.push(attributes);
        self.edits.resize_with(self.contents.len(), Edit::default);
        for (output, row) in rows {
            self.edits[output].add_attributes((argument, row));
        }
    }

    /// Makes flowfiles of these outputs. With each comes what changed: see [`crate::change`].
    pub fn assemble(&self, inputs: &Batch, outputs: &[u32]) -> (Batch, Vec<u8>) {
        if let Some((batch, change)) = self.one_for_one(inputs, outputs) {
            return (batch, vec![change; outputs.len()]);
        }
        let mut assembler = Assembler::new(inputs, outputs.len());
        let mut changes = Vec::with_capacity(outputs.len());
        for &output in outputs {
            let parents = self.parents.of(output as usize);
            let parent = parents[0] as usize;
            let source = &self.contents[output as usize];
            match source {
                Source::Inherited => assembler.push_child(parent),
                Source::Null => assembler.push_null(parent),
                Source::Blob(blob) => {
                    assembler.push_blob(parent, self.blobs[*blob as usize].clone())
                }
                Source::Slice { buffer, range } => {
                    let range = range.start as usize..range.end as usize;
                    assembler.push_slice(parent, &self.buffers[*buffer as usize], range);
                }
            }
            let mut change =
                if matches!(source, Source::Inherited) { 0 } else { crate::change::CONTENT };
            match self.edits.get(output as usize).filter(|edit| !edit.is_empty()) {
                Some(edit) => {
                    assembler.edit_last(parents, &self.resolve(edit));
                    change |= crate::change::ATTRIBUTES;
                }
                None if parents.len() > 1 => assembler.edit_last(parents, &Edits::default()),
                None => {}
            }
            changes.push(change);
        }
        (assembler.finish(), changes)
    }

    /// The outputs and their change, if they are all the inputs in order, and either each has new
    /// bytes or none has, with no other change. A sink's and most processors' are.
    fn one_for_one(&self, inputs: &Batch, outputs: &[u32]) -> Option<(Batch, u8)> {
        let is_plain = outputs.len() == self.contents.len()
            && self.edits.is_empty()
            && self.parents.is_one_each_of(inputs.len());
        if !is_plain {
            return None;
        }
        if self.contents.iter().all(|source| matches!(source, Source::Inherited)) {
            return (!inputs.iter().any(Record::is_tick)).then(|| (inputs.clone(), 0));
        }
        let mut all_are_slices = true;
        let ranges = self.contents.iter().map(|source| match source {
            Source::Slice { buffer: 0, range } => range.clone(),
            _ => {
                all_are_slices = false;
                0..0
            }
        });
        let batch = inputs.with_contents(self.buffers.first()?.clone(), ranges);
        all_are_slices.then_some((batch, crate::change::CONTENT))
    }

    fn resolve(&self, edit: &Edit) -> Edits<'_> {
        let pairs = |&(argument, row): &(u32, u32)| (&self.pairs[argument as usize], row as usize);
        Edits {
            key: edit.key.map(|(argument, row)| self.keys[argument as usize].get(row as usize)),
            timestamp: edit.timestamp.map(Some),
            headers: edit.headers.as_ref().map(pairs),
            first_attributes: edit.first_attributes.as_ref().map(pairs),
            later_attributes: edit.later_attributes.iter().map(pairs).collect(),
            event: (edit.timestamp.filter(|_| self.timestamps_are_marks))
                .map(|mark| EventFields { mark: Some(mark), ..EventFields::default() }),
        }
    }
}

impl Edit {
    fn add_attributes(&mut self, place: (u32, u32)) {
        match self.first_attributes {
            None => self.first_attributes = Some(place),
            Some(_) => self.later_attributes.push(place),
        }
    }

    fn is_empty(&self) -> bool {
        self.key.is_none()
            && self.timestamp.is_none()
            && self.headers.is_none()
            && self.first_attributes.is_none()
    }
}
