//! Writes that many owners share.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::Write;

/// What a write takes in memory besides its key and its value.
pub(super) const WRITE_OVERHEAD: usize = 128;

/// Writes in the order made. A session's writes pass through a table, a take log, a cut and a save, mostly
/// under the flow's lock, so cloning and weighing the list take no time for each write.
#[derive(Clone, Default)]
pub struct WriteList {
    all: Arc<[Write]>,
    range: Range<usize>,
    /// The size of the keys and values in `range`.
    bytes: usize,
}

impl WriteList {
    /// What the writes count for against the `in-flight` budget until they are stored. Until then each also has an
    /// entry in its table's index, which takes about as much as the write itself.
    pub(crate) fn weight(&self) -> usize {
        self.logged_weight() + WRITE_OVERHEAD * self.len()
    }

    /// What they count for while a source has yet to commit them.
    pub(crate) fn logged_weight(&self) -> usize {
        self.bytes + WRITE_OVERHEAD * self.len()
    }

    /// Removes the first `count` writes, and returns them.
    pub(crate) fn split_off_first(&mut self, count: usize) -> Self {
        let bytes = self[..count].iter().map(Write::bytes).sum();
        let range = self.range.start..self.range.start + count;
        (self.range.start, self.bytes) = (range.end, self.bytes - bytes);
        Self { all: self.all.clone(), range, bytes }
    }

    /// Where `part` lies in this list, if it is this list or was split off a clone of it.
    pub(super) fn place_of(&self, part: &Self) -> Option<Range<usize>> {
        let Range { start, end } = self.range;
        (Arc::ptr_eq(&self.all, &part.all) && start <= part.range.start && part.range.end <= end)
            .then(|| part.range.start - start..part.range.end - start)
    }
}

impl Deref for WriteList {
    type Target = [Write];

    #[inline]
    fn deref(&self) -> &[Write] {
        &self.all[self.range.clone()]
    }
}

impl FromIterator<Write> for WriteList {
    fn from_iter<I: IntoIterator<Item = Write>>(writes: I) -> Self {
        let all: Arc<[Write]> = writes.into_iter().collect();
        Self { range: 0..all.len(), bytes: all.iter().map(Write::bytes).sum(), all }
    }
}

impl From<Vec<Write>> for WriteList {
    fn from(writes: Vec<Write>) -> Self {
        Self::from_iter(writes)
    }
}

impl<'a> IntoIterator for &'a WriteList {
    type Item = &'a Write;
    type IntoIter = std::slice::Iter<'a, Write>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Debug for WriteList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
