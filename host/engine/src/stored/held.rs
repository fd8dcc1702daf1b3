//! The stored entries that one lane of the flow has in flight, and what is left of each.

use std::ops::Range;
use std::time::{Duration, Instant};

use headrace_core::{Arrival, Batch, Finished, LaneId, Position, Room, Unfinished};
use headrace_store::{Entry, EntryId, Progress, Tag};

use super::logged::Logged;

/// An entry that is at least half finished after this long is rewritten without its finished
/// records, to free disk space. Most entries finish sooner, and are never rewritten.
pub(super) const SHRINK_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Holdings {
    pub lane: LaneId,
    /// It is set if a record has finished only once its source has committed its state writes.
    pub logged: Option<Logged>,
    /// The entries, oldest first. Only the last may have records that the flow has not admitted.
    entries: Vec<Held>,
    /// The last entry's records that the flow has not admitted, if there are any.
    waiting: Option<Waiting>,
    /// Every record before this has been admitted.
    admitted: Position,
}

struct Held {
    id: EntryId,
    /// A record's position is this plus its row.
    base: u64,
    /// The records that are not known to have finished. An entry with none left is removed.
    left: Vec<Tag>,
    /// The weight of each record, indexed by its row.
    weights: Vec<usize>,
    /// The weight of the records that the entry's body holds.
    stored: usize,
    since: Instant,
}

struct Waiting {
    batch: Batch,
    /// The first row of `batch` that is not admitted. The rest match the end of [`Held::left`].
    next: usize,
}

impl Holdings {
    pub fn new(lane: LaneId) -> Self {
        Self { lane, logged: None, entries: Vec::new(), waiting: None, admitted: Position(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Adds the next entry, and returns the positions that its rows get. Call this only when no
    /// records are waiting.
    pub fn push(&mut self, Entry { id, batch, tags }: Entry) -> Range<Position> {
        let (base, stored, mut weights) = (self.admitted.0, batch.weight(), Vec::new());
        for (tag, record) in tags.iter().zip(batch.iter()) {
            weights.resize(tag.row as usize + 1, record.weight());
        }
        let span = Position(base)..Position(base + weights.len() as u64);
        self.entries.push(Held { id, base, left: tags, weights, stored, since: Instant::now() });
        self.waiting = Some(Waiting { batch, next: 0 });
        span
    }

    /// Offers as many waiting records as fit, at least one. Returns whether they were taken.
    pub fn admit(&mut self, room: Room, take: impl FnOnce(Arrival) -> bool) -> bool {
        let (Some(Waiting { batch, next }), Some(held)) = (&mut self.waiting, self.entries.last())
        else {
            return false;
        };
        let (mut end, mut weight) = (*next, 0);
        while end < batch.len()
            && (end == *next || (end - *next < room.records && weight < room.bytes))
        {
            weight += batch.get(end).weight();
            end += 1;
        }
        let tags = &held.left[held.left.len() - (batch.len() - *next)..][..end - *next];
        let positions: Vec<_> = tags.iter().map(|tag| position(held.base, tag)).collect();
        let after = Position(positions[positions.len() - 1].0 + 1);
        let taken = take(Arrival {
            batch: batch.select(*next..end),
            positions,
            next: after,
            history: tags.iter().map(|tag| tag.history.clone()).collect(),
            ..Arrival::default()
        });
        if taken {
            (*next, self.admitted) = (end, after);
            self.waiting.take_if(|waiting| waiting.next == waiting.batch.len());
        }
        taken
    }

    /// Notes what the flow has finished or tried, and returns the entries that this changes.
    /// `unfinished` is in order of position. If the lane rolls, only the `rolled` records may go.
    pub fn settle(
        &mut self,
        unfinished: &[Unfinished],
        rolled: Option<&Finished>,
        now: Instant,
    ) -> Vec<Progress> {
        let (mut unfinished, mut progress) = (unfinished.iter().peekable(), Vec::new());
        for Held { id, base, left, weights, stored, since } in &mut self.entries {
            let (before, mut tried) = (left.len(), false);
            left.retain_mut(|tag| {
                let position = position(*base, tag);
                let Some(record) = unfinished.next_if(|record| record.position == position) else {
                    let is_awaited = |logged: &Logged| !logged.is_committed(*id, tag.row);
                    return position >= self.admitted
                        || rolled.is_some_and(|rolled| !rolled.contains(position))
                        || self.logged.as_ref().is_some_and(is_awaited);
                };
                // A record that has gone on to later nodes has no attempts here.
                let history = &mut tag.history;
                let news = (record.attempts.max(history.attempts), record.penalized_until);
                tried |= news != (history.attempts, history.penalized_until);
                (history.attempts, history.penalized_until) = news;
                true
            });
            let weight: usize = left.iter().map(|tag| weights[tag.row as usize]).sum();
            let shrink = 2 * weight <= *stored && now - *since >= SHRINK_AFTER;
            if shrink {
                *stored = weight;
            }
            if shrink || tried || left.len() < before {
                progress.push(Progress { id: *id, left: left.clone(), shrink });
            }
        }
        self.entries.retain(|held| !held.left.is_empty());
        progress
    }

    /// Whether all that was admitted has finished.
    pub fn is_settled(&self) -> bool {
        self.entries.iter().all(|held| position(held.base, &held.left[0]) >= self.admitted)
    }
}

fn position(base: u64, tag: &Tag) -> Position {
    Position(base + u64::from(tag.row))
}
