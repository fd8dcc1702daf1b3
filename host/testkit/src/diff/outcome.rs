//! What one version made of one input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_core::{Batch, FAILURE, NodeSpec, Record, RecordError, SessionResults, Write};

/// Stands in the place of a relationship for an input that was settled with no output.
const NO_OUTPUT: &str = "(no output)";

#[derive(Default)]
pub struct Outcome {
    /// The outputs whose first parent is this input, in order.
    pub outputs: Vec<Sent>,
    /// The relationships of the outputs that have it as a later parent.
    pub merged_into: Vec<Arc<str>>,
    pub error: Option<RecordError>,
    pub writes: Vec<Write>,
    /// More will come of the input in a later session: it has a remainder, or is a tick to be repeated.
    pub is_partial: bool,
}

pub struct Sent {
    pub relationship: Arc<str>,
    /// The inputs that were merged into it besides its first parent.
    pub other_parents: Vec<usize>,
    batch: Batch,
    row: usize,
}

impl Sent {
    pub fn record(&self) -> Record<'_> {
        self.batch.get(self.row)
    }
}

impl Outcome {
    pub fn failure(error: RecordError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Those of the inputs that a session of `node` decided about, by their rows in `batch`. The
    /// session was given the rows `offered`.
    pub fn of_each(
        node: &NodeSpec,
        results: &SessionResults,
        batch: &Batch,
        offered: &[usize],
    ) -> BTreeMap<usize, Self> {
        let mut all: BTreeMap<_, _> =
            results.settled.iter().map(|&input| (offered[input], Self::default())).collect();
        for (relationship, batch, parents) in &results.outputs {
            for row in 0..batch.len() {
                let mut parents = parents.of(row).iter().map(|&input| offered[input as usize]);
                let first = parents.next().expect("each output has a parent");
                let Some(relationship) = relationship.map(|it| node.relationships[it].clone())
                else {
                    all.entry(first).or_default().is_partial = true;
                    continue;
                };
                let other_parents: Vec<_> = parents.filter(|&other| other != first).collect();
                for &other in &other_parents {
                    all.entry(other).or_default().merged_into.push(relationship.clone());
                }
                let sent = Sent { relationship, other_parents, batch: batch.clone(), row };
                all.entry(first).or_default().outputs.push(sent);
            }
        }
        for (input, write) in &results.writes {
            all.entry(offered[*input as usize]).or_default().writes.push(write.clone());
        }
        if results.wants_tick_again {
            let ticks = all.iter_mut().filter(|(row, _)| batch.get(**row).is_mark_tick());
            ticks.for_each(|(_, outcome)| outcome.is_partial = true);
        }
        let failed = results.failed.iter();
        all.extend(failed.map(|(input, error)| (offered[*input], Self::failure(error.clone()))));
        all
    }

    /// Puts what an earlier session made of the same tick in front.
    pub fn prepend(&mut self, earlier: Self) {
        self.outputs.splice(0..0, earlier.outputs);
        self.writes.splice(0..0, earlier.writes);
    }

    /// Where the input went.
    pub fn relationships(&self) -> BTreeSet<&str> {
        let outputs = self.outputs.iter().map(|sent| &*sent.relationship);
        let merges = self.merged_into.iter().map(|relationship| &**relationship);
        outputs.chain(merges).chain(self.error.as_ref().map(|_| FAILURE)).collect()
    }

    /// Those relationships in words.
    pub fn route(&self) -> String {
        let names = Vec::from_iter(self.relationships());
        if names.is_empty() { NO_OUTPUT.to_owned() } else { names.join(", ") }
    }

    pub fn sent_to(&self, relationship: &str) -> Vec<Record<'_>> {
        let sent = self.outputs.iter().filter(|sent| *sent.relationship == *relationship);
        sent.map(Sent::record).collect()
    }
}
