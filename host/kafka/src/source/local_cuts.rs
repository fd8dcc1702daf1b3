//! The cuts of a source with `state: local`.
//!
//! Its state is stored here and its offsets in Kafka, and a crash can come between the two. So each
//! cut is also stored as a bookmark, in one step with its state. That bookmark is then ahead of the
//! group's offset, and the lane begins from it, unless an operator has reset the offset since.

use std::collections::HashMap;

use headrace_core::{Cut, LaneId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::placement::Placements;
use crate::kafka::{PartitionId, stamp};
use crate::{BookmarkChange, Bookmarks, Committer};

/// For each lane, the name of its bookmark and the series that its offsets are committed in.
#[derive(Default)]
pub struct LocalCuts(Mutex<HashMap<LaneId, (String, u32)>>);

#[derive(Serialize, Deserialize)]
struct Stored {
    series: u32,
    finished: Vec<u64>,
}

impl LocalCuts {
    /// Starts to store a lane's cuts as bookmarks. Kafka must already have confirmed an offset with
    /// this `series` in its stamp, or the next run would ignore the bookmarks.
    pub fn open(&self, lane: LaneId, partition: &PartitionId, series: u32) {
        let (name, mut lanes) = (bookmark_name(partition), self.0.lock());
        // An earlier lane is forgotten only now, since its last cut may be stored after it has closed.
        lanes.retain(|_, (other, _)| *other != name);
        lanes.insert(lane, (name, series));
    }
}

impl Committer for LocalCuts {
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange> {
        let Some((name, series)) = self.0.lock().get(&cut.lane).cloned() else { return Vec::new() };
        let stored = Stored { series, finished: stamp::to_numbers(&cut.finished) };
        vec![(name, Some(serde_json::to_vec(&stored).expect("it holds only numbers")))]
    }
}

/// Adds to each placement the records that its bookmarked cut has finished beyond the group's
/// offset. A bookmark of another series is ignored.
pub fn apply(bookmarks: &dyn Bookmarks, placements: &mut Placements) -> anyhow::Result<()> {
    let saved: HashMap<_, _> = bookmarks.load()?.into_iter().collect();
    for (partition, placement) in placements {
        let Some(json) = saved.get(&bookmark_name(partition)) else { continue };
        let Stored { series, finished } = serde_json::from_slice(json)?;
        let is_current = placement.last_stamp.as_ref().is_some_and(|it| it.series == Some(series));
        if let Some(stored) = stamp::from_numbers(&finished).filter(|_| is_current) {
            let all = placement.finished.union(&stored);
            placement.committed &= all == placement.finished;
            placement.finished = all;
        }
    }
    Ok(())
}

fn bookmark_name(partition: &PartitionId) -> String {
    format!("cut/{partition}")
}
