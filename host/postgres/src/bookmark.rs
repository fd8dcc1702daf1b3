//! What the data directory knows to have finished. It is stored in one step with the state that came of
//! those records, and a restart passes over them, so state counts each record once.
//!
//! The slot alone is enough to lose nothing. The bookmark adds what a slot cannot say: a part of a
//! transaction, records beyond one that is held, and the rows of a copy.

use std::ops::Range;

use headrace_connector::{BookmarkChange, Bookmarks};
use serde::{Deserialize, Serialize};

use crate::halt::{Halt, Result};
use crate::lsn::{Lsn, Place};

const NAME: &str = "postgres";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// A random number that the publication's note has too, until another data directory takes the slot.
    /// That one may have written older versions of the rows that finished here, so they must not be
    /// passed over any more.
    pub reader: u64,
    pub changes: Ranges<Place>,
    /// The addresses of the rows that have finished, in copies that the note does not have as finished.
    pub rows: Vec<(Heap, Ranges<u64>)>,
}

/// The file that holds the rows of a table or partition, in one copy.
///
/// A row keeps its address in that file until it is changed. So a row at a finished address has either
/// been copied, or has been written after `since` and will come from the log. A table that is rewritten,
/// as by `VACUUM FULL`, gets another file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    pub since: Lsn,
    pub table: u32,
    pub file: u32,
}

/// They are sorted, and none is empty or touches another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranges<T>(Vec<Range<T>>);

impl Bookmark {
    pub fn load(bookmarks: &dyn Bookmarks) -> Result<Option<Self>> {
        let stored = bookmarks.load()?.into_iter().find(|(name, _)| name == NAME);
        let damaged =
            |_| Halt::Refused("the stored position is damaged; `--fresh` forgets it".into());
        stored.map(|(_, json)| serde_json::from_slice(&json).map_err(damaged)).transpose()
    }

    pub fn change(&self) -> BookmarkChange {
        (NAME.into(), Some(serde_json::to_vec(self).expect("it has no map")))
    }

    pub fn rows_of(&self, heap: Heap) -> Option<&Ranges<u64>> {
        self.rows.iter().find(|(own, _)| *own == heap).map(|(_, rows)| rows)
    }

    pub fn add_rows(&mut self, heap: Heap, more: impl Iterator<Item = Range<u64>>) {
        let index = self.rows.iter().rposition(|(own, _)| *own == heap).unwrap_or_else(|| {
            self.rows.push((heap, Ranges::default()));
            self.rows.len() - 1
        });
        self.rows[index].1.extend(more);
    }
}

impl<T: Copy + Ord + Default> Ranges<T> {
    #[inline]
    pub fn contains(&self, value: T) -> bool {
        let next = self.0.partition_point(|range| range.end <= value);
        self.0.get(next).is_some_and(|range| range.start <= value)
    }

    /// The lowest value that is missing.
    pub fn first_gap(&self) -> T {
        self.0.first().filter(|first| first.start == T::default()).map_or(T::default(), |it| it.end)
    }

    /// The value after the highest.
    pub fn end(&self) -> T {
        self.0.last().map_or(T::default(), |last| last.end)
    }

    pub fn extend(&mut self, more: impl Iterator<Item = Range<T>>) {
        self.0.extend(more.filter(|range| !range.is_empty()));
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
    }
}
