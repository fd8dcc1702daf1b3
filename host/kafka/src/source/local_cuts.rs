//! The cuts that a source stores in the data directory too.
//!
//! Local state and durable queues are stored here and offsets in Kafka, and a crash can come between
//! the two. So each cut is also stored as a bookmark, in one step with them. That bookmark is then
//! ahead of the group's offset, and counts unless an operator has reset the offset since.

use std::collections::HashMap;
use std::sync::Arc;

use headrace_connector::{BookmarkChange, Bookmarks, Committer, SourceState};
use headrace_core::{Cut, Finished, LaneId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::placement::{Placement, Placements};
use crate::{PartitionId, stamp};

/// What a stored cut covers.
#[derive(Clone, Copy)]
pub enum Extent {
    /// All that its records have done, so the lane begins after them.
    Whole,
    /// Only what they have put into durable queues. The rest counts once it is in the changelog, so
    /// they are read again, and kept out of those queues.
    Queues,
}

/// Makes a bookmark of each cut of the lanes that it is told of.
#[derive(Default)]
pub struct LocalCuts(Mutex<HashMap<LaneId, Destination>>);

#[derive(Clone)]
struct Destination {
    bookmark: String,
    /// The series that the lane's offsets are committed in.
    series: u32,
    /// What the bookmark had when the lane opened, beyond the lane's own set.
    queued: Finished,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    series: u32,
    finished: Vec<u64>,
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
    /// stamp before the lane is read, or the next run would ignore the bookmarks.
    pub fn open(
        &self,
        lane: LaneId,
        partition: &PartitionId,
        placement: &Placement,
        extent: Extent,
    ) {
        let Some(series) = placement.stamp.series else { return };
        let queued = match extent {
            Extent::Whole => Finished::default(),
            Extent::Queues => placement.queued.clone(),
        };
        let (bookmark, mut lanes) = (extent.bookmark(partition), self.0.lock());
        // An earlier lane is forgotten only now, since its last cut may be stored after it has closed.
        lanes.retain(|_, other| other.bookmark != bookmark);
        lanes.insert(lane, Destination { bookmark, series, queued });
    }
}

impl Committer for LocalCuts {
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange> {
        let Some(Destination { bookmark, series, queued }) = self.0.lock().get(&cut.lane).cloned()
        else {
            return Vec::new();
        };
        let stored = Stored { series, finished: stamp::to_numbers(&cut.finished.union(&queued)) };
        vec![(bookmark, Some(serde_json::to_vec(&stored).expect("it holds only numbers")))]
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

    /// A bookmark of another series is ignored.
    fn apply_stored_cuts(&mut self) -> anyhow::Result<()> {
        let saved: HashMap<_, _> = self.bookmarks.load()?.into_iter().collect();
        for (partition, placement) in &mut self.placements {
            let current = placement.last_stamp.as_ref().and_then(|stamp| stamp.series);
            let stored = |extent: Extent| -> anyhow::Result<Finished> {
                let json = saved.get(&extent.bookmark(partition));
                let stored: Option<Stored> =
                    json.map(|it| serde_json::from_slice(it)).transpose()?;
                let stored = stored.filter(|stored| Some(stored.series) == current);
                Ok(stored.and_then(|it| stamp::from_numbers(&it.finished)).unwrap_or_default())
            };
            let all = placement.finished.union(&stored(Extent::Whole)?);
            placement.queued = stored(Extent::Queues)?;
            placement.committed &= all == placement.finished;
            placement.finished = all;
        }
        Ok(())
    }
}

impl Extent {
    fn bookmark(self, partition: &PartitionId) -> String {
        match self {
            Self::Whole => format!("cut/{partition}"),
            Self::Queues => format!("queued/{partition}"),
        }
    }
}
