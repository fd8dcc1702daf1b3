//! The cuts that a source stores in the data directory too.
//!
//! Local state and durable queues are stored here and offsets in Kafka, and a crash can come between
//! the two. So each cut is also stored as a bookmark, in one step with them. That bookmark is then
//! ahead of the group's offset, and counts unless an operator has reset the offset since.
//!
//! If the source has a changelog too, the bookmark also holds the writes that are not in it yet. The
//! partition's next lane on this host commits them, unless another host has had the partition since.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context as _;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use headrace_connector::{BookmarkChange, Bookmarks, Committer, SourceState};
use headrace_core::{Cut, Finished, HostFault, LaneId, RollId, Scope, Writes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::placement::{Placement, Placements};
use crate::stamp::{self, Stamp};
use crate::{PartitionId, StateHome, changelog, now_ms};

/// Makes a bookmark of each cut of the lanes that it is told of.
#[derive(Default)]
pub struct LocalCuts(Mutex<HashMap<LaneId, Destination>>);

#[derive(Clone)]
struct Destination {
    bookmark: String,
    /// The series that the lane's offsets are committed in.
    series: u32,
    has_changelog: bool,
    began_from: Option<CommitId>,
}

/// The series of a cut that was committed to Kafka, and its number if it had a changelog.
type CommitId = (u32, Option<u64>);

/// A cut that was stored here, and whose transaction was not committed.
#[derive(Clone)]
pub struct UnloggedCut {
    pub finished: Finished,
    pub writes: Vec<Writes>,
    pub roll: Option<RollId>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    series: u32,
    finished: Vec<u64>,
    /// It is `None` if the source has no changelog.
    unlogged: Option<StoredWrites>,
    #[serde(skip_serializing_if = "Option::is_none")]
    roll: Option<RollId>,
}

#[derive(Serialize, Deserialize)]
struct StoredWrites {
    /// The cut's number.
    cut: u64,
    /// What Kafka had when the lane opened. The cut also counts if Kafka still has that.
    began_from: Option<CommitId>,
    /// The keys and the values of the changelog's messages, in base64.
    messages: Vec<(String, Option<String>)>,
}

/// Partitions that wait for a save. Until that is stored, an earlier lane of the same partition may
/// still have state or a cut to store.
pub struct Settling {
    state: Arc<dyn SourceState>,
    bookmarks: Arc<dyn Bookmarks>,
    pub placements: Placements,
    save: u64,
    /// Why the bookmarks could not be read.
    pub fault: Option<String>,
}

impl LocalCuts {
    /// Starts to store a lane's cuts, if its stamp has a series. Kafka must confirm an offset with that
    /// stamp before the lane is read, or the next run might ignore the bookmarks.
    pub fn open(&self, lane: LaneId, partition: &PartitionId, placement: &Placement) {
        let Some(series) = placement.stamp.series else { return };
        let has_changelog = placement.stamp.state == Some(StateHome::Changelog);
        let (bookmark, mut lanes) = (bookmark_name(partition), self.0.lock());
        // An earlier lane is forgotten only now, since its last cut may be stored after it has closed.
        lanes.retain(|_, other| other.bookmark != bookmark);
        let began_from = placement.last_stamp.as_ref().and_then(commit_id);
        lanes.insert(lane, Destination { bookmark, series, has_changelog, began_from });
    }
}

impl Committer for LocalCuts {
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange> {
        let Some(Destination { bookmark, series, has_changelog, began_from }) =
            self.0.lock().get(&cut.lane).cloned()
        else {
            return Vec::new();
        };
        let unlogged = has_changelog.then(|| StoredWrites::of(cut, began_from));
        let finished = stamp::to_numbers(&cut.finished);
        let stored = Stored { series, finished, unlogged, roll: cut.roll };
        vec![(bookmark, Some(serde_json::to_vec(&stored).expect("it holds only numbers and text")))]
    }
}

impl StoredWrites {
    fn of(cut: &Cut, began_from: Option<CommitId>) -> Self {
        let (mut buffers, mut messages) = (Default::default(), Vec::new());
        for Writes { scope, writes } in &cut.unlogged {
            for write in writes {
                let (key, value) = changelog::encode(&scope.node, write, &mut buffers);
                let text = |bytes| BASE64_STANDARD.encode(bytes);
                messages.push((text(key), value.map(text)));
            }
        }
        Self { cut: cut.number, began_from, messages }
    }

    /// Whether this cut, which is of `series`, carries on from the one that Kafka has.
    fn follows(&self, committed: CommitId, series: u32) -> bool {
        (committed.0 == series && committed.1.is_some_and(|it| it < self.cut))
            || self.began_from == Some(committed)
    }

    fn decode(&self, partition: &PartitionId) -> anyhow::Result<Vec<Writes>> {
        let mut all: Vec<(Scope, Vec<_>)> = Vec::new();
        for (key, value) in &self.messages {
            let key = BASE64_STANDARD.decode(key)?;
            let value = value.as_ref().map(|it| BASE64_STANDARD.decode(it)).transpose()?;
            let (node, write) = changelog::decode(Some(&key), value.as_deref())
                .context("a stored cut is damaged")?;
            match all.last_mut().filter(|(scope, _)| *scope.node == *node) {
                Some((_, writes)) => writes.push(write),
                None => all.push((changelog::scope(node, partition), vec![write])),
            }
        }
        Ok(all.into_iter().map(|(scope, writes)| Writes { scope, writes: writes.into() }).collect())
    }
}

impl Settling {
    pub fn new(state: Arc<dyn SourceState>, bookmarks: Arc<dyn Bookmarks>) -> Self {
        Self { state, bookmarks, placements: Placements::new(), save: 0, fault: None }
    }

    pub fn add(&mut self, placements: Placements) {
        self.placements.extend(placements);
        self.save = self.state.request_save();
    }

    /// Returns the placements once the save is stored, with what their stored cuts add to them.
    pub fn take(&mut self) -> Placements {
        if self.placements.is_empty() || !self.state.has_saved(self.save) {
            return Placements::new();
        }
        self.fault = self.apply_stored_cuts().err().map(|error| format!("{error:#}"));
        if self.fault.is_some() { Placements::new() } else { std::mem::take(&mut self.placements) }
    }

    /// Stores writes of a cut that will never be logged.
    pub fn store(&self, writes: &[Writes]) -> Result<(), HostFault> {
        if writes.is_empty() { Ok(()) } else { self.state.store(writes, now_ms()) }
    }

    /// A stored cut is ignored unless it carries on from the offset that Kafka has.
    fn apply_stored_cuts(&mut self) -> anyhow::Result<()> {
        let saved: HashMap<_, _> = self.bookmarks.load()?.into_iter().collect();
        for (partition, placement) in &mut self.placements {
            let (Some(json), Some(last)) =
                (saved.get(&bookmark_name(partition)), &placement.last_stamp)
            else {
                continue;
            };
            let Stored { series, finished, unlogged, roll } = serde_json::from_slice(json)?;
            let Some(finished) = stamp::from_numbers(&finished) else { continue };
            let finished = placement.finished.union(&finished);
            // If another host has committed a roll in the place of this one, it has removed its files.
            if roll.zip(last.roll).is_some_and(|(own, last)| own != last && !own.follows(last)) {
                continue;
            }
            match unlogged {
                None if last.series == Some(series) => {
                    let roll = roll.or(placement.stamp.roll);
                    placement.committed &= finished == placement.finished && roll == last.roll;
                    (placement.finished, placement.stamp.roll) = (finished, roll);
                }
                Some(stored) if commit_id(last).is_some_and(|it| stored.follows(it, series)) => {
                    placement.unlogged =
                        Some(UnloggedCut { finished, writes: stored.decode(partition)?, roll });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn commit_id(stamp: &Stamp) -> Option<CommitId> {
    Some((stamp.series?, stamp.cut))
}

fn bookmark_name(partition: &PartitionId) -> String {
    format!("cut/{partition}")
}
