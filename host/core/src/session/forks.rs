//! Marking the outputs that come of one record.
//!
//! They inherit the same attributes, so a sink that names files by attributes would take each for a
//! newer version of the one before. The mark is an attribute, so that it lasts through durable queues
//! and the failure store. The host sets it, so it works for any plugin and is not counted against
//! `limits.output`.

use super::Session;
use crate::Pairs;
use crate::attribute::FORK_IDENTIFIER;

impl Session {
    /// Gives `fork.identifier` to the outputs of each input that has several. Those of an input that
    /// has it already inherit it, so it stays the same for all that comes of one source record.
    pub(super) fn mark_forks(&mut self) {
        let parents = &self.outputs.parents;
        let parent_of = |output: usize| parents.of(output)[0] as usize;
        let mut children = vec![0_u32; self.batch().len()];
        (0..parents.len()).for_each(|output| children[parent_of(output)] += 1);

        let (mut identifiers, mut rows) = (Pairs::default(), vec![None; children.len()]);
        for (input, record) in self.batch().iter().enumerate() {
            // A tick may stand for several windows or timers, of which the last is meant to win.
            if children[input] > 1
                && !record.is_tick()
                && record.attribute(FORK_IDENTIFIER).is_none()
            {
                // Sessions are counted anew in each run, and the time tells the runs apart.
                let (time, session) = (self.offer.now.as_nanos(), self.offer.id.0);
                let identifier = format!("{time:x}-{session:x}-{input:x}");
                rows[input] = Some(identifiers.len() as u32);
                identifiers.push_row();
                identifiers.push_entry(FORK_IDENTIFIER.as_bytes(), Some(identifier.as_bytes()));
            }
        }
        if !identifiers.is_empty() {
            let marked = |output| Some((output, rows[parent_of(output)]?));
            let marked = (0..parents.len()).filter_map(marked).collect();
            self.outputs.add_attributes(identifiers, marked);
        }
    }
}
