//! Reading provenance backwards, from one flowfile to where it came from.
//!
//! No table says which step made a flowfile. But ids rise from step to step, so that step lies no
//! later than the first chunk that takes in this id or a higher one, and usually just before it.

use std::collections::BTreeSet;

use headrace_core::FlowFileId;
use rusqlite::Connection;

use super::event::Reading;
use super::step::{StoredChunk, StoredStep, StoredTransfer, is_hosts_own};
use crate::error::Cause;

#[derive(Default)]
pub(super) struct Ancestry {
    /// The flowfile, its parent, that one's parent and so on. It ends with one that has no parent,
    /// has several, or has one that provenance no longer knows.
    pub line: Vec<u64>,
    /// The chunk that made the last of `line`.
    pub first_chunk: i64,
    /// If the last of `line` is a merge, the readings that it descends from, earliest first.
    pub readings: Vec<Reading>,
}

struct Search {
    found: Ancestry,
    /// The flowfiles whose steps are still to be found.
    wanted: BTreeSet<u64>,
    /// The line has reached a merge, so only readings are still looked for.
    is_past_merge: bool,
}

impl Ancestry {
    /// `None` if provenance does not have the step that made the flowfile.
    pub fn find(db: &Connection, id: u64) -> Result<Option<Self>, Cause> {
        let chunks = highest_inputs(db)?;
        let mut search =
            Search { found: Self::default(), wanted: [id].into(), is_past_merge: false };
        let mut unread = chunks.len();
        while let Some(&latest) = search.wanted.last().filter(|_| unread > 0) {
            unread = (unread - 1).min(chunks.partition_point(|&(_, highest)| highest < latest));
            let (chunk, _) = chunks[unread];
            for step in StoredChunk::read(db, chunk)?.steps()?.iter().rev() {
                for transfer in step.transfers.iter().rev() {
                    search.look_at(chunk, step, transfer);
                }
                for tick in step.ticks() {
                    if search.wanted.remove(&tick) {
                        search.extend_line(chunk, tick);
                    }
                }
            }
        }
        search.found.readings.sort_by_key(|reading| reading.flowfile);
        Ok(Some(search.found).filter(|found| !found.line.is_empty()))
    }
}

impl Search {
    fn look_at(&mut self, chunk: i64, step: &StoredStep<'_>, transfer: &StoredTransfer<'_>) {
        // Ids beyond the transfer's own were made by steps that are lost, or not written yet.
        let mut made = self.wanted.split_off(&transfer.first);
        if made.is_empty() {
            return;
        }
        let ids = transfer.ids();
        made.retain(|id| ids.contains(id));
        let (outputs, mut readings) = (transfer.outputs(|_| true), transfer.readings().peekable());
        for id in made {
            let row = (id - transfer.first) as usize;
            // What the host's own sinks put out is not in any tree, so its parent stands for it.
            if !is_hosts_own(step.node) {
                self.extend_line(chunk, id);
            }
            if let Some(output) = outputs.get(row) {
                self.is_past_merge |= output.parents > 1;
                self.wanted.extend(&output.followed);
            } else if self.is_past_merge {
                while readings.next_if(|&(own, ..)| own < row).is_some() {}
                let reading = readings.next_if(|&(own, ..)| own == row);
                let origin = reading.and_then(|(_, key, number)| key.origin(number));
                self.found.readings.push(Reading { flowfile: FlowFileId(id), origin });
            }
        }
    }

    fn extend_line(&mut self, chunk: i64, id: u64) {
        if !self.is_past_merge {
            self.found.line.push(id);
            self.found.first_chunk = chunk;
        }
    }
}

/// Each chunk's id, with the highest flowfile id that it or an earlier chunk took in.
fn highest_inputs(db: &Connection) -> Result<Vec<(i64, u64)>, Cause> {
    let mut select = db.prepare("SELECT id, high FROM chunks ORDER BY id")?;
    let mut highest = 0;
    let chunks = select.query_map((), |row| {
        highest = highest.max(row.get::<_, i64>(1)? as u64);
        Ok((row.get(0)?, highest))
    })?;
    Ok(chunks.collect::<Result<_, _>>()?)
}
