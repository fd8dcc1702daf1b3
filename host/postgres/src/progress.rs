//! From the lane's cuts to the bookmark, and to the point that the slot may move to.
//!
//! The lane's positions are counted anew on each connection, in *parts*: first one for each heap that is
//! copied, and then one for each transaction. A record's position is its part's first position plus
//! its offset there, which is a row's address or a change's index.
//!
//! A cut that has state writes is stored by the flow, which asks for the bookmark through [`Committer`].
//! The source saves the bookmark of any other cut by itself.

use std::collections::VecDeque;
use std::ops::Range;

use headrace_connector::{BookmarkChange, Bookmarks, Committer};
use headrace_core::{Cut, Finished, Position};
use parking_lot::{Mutex, MutexGuard};

use crate::bookmark::{Bookmark, Heap};
use crate::lsn::{Lsn, Place};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Heap(Heap),
    /// With the LSN of its commit.
    Transaction(Lsn),
}

/// What one arrival adds to the lane.
pub struct Admitted {
    /// The parts that begin in it, each with its first position.
    pub parts: Vec<(Position, Part)>,
    pub next: Position,
    /// The place in the log that `next` stands for.
    pub read: Place,
}

/// The source and the flow's saves share it.
pub struct SharedProgress(Mutex<Progress>);

#[derive(Default)]
pub struct Progress {
    /// That of the latest cut, which may not be stored yet.
    bookmark: Bookmark,
    is_unsaved: bool,
    latest_cut: u64,
    /// The parts that have not finished, in order.
    heaps: VecDeque<(Range<Position>, Heap)>,
    transactions: VecDeque<(Position, Lsn)>,
    /// How many transactions were left when those that had finished out of turn were last removed.
    kept: usize,
    /// Where the copy ends and the log begins, once that is known.
    log_start: Option<Position>,
    next: Position,
    read: Place,
    /// The cuts that the flow is storing, each with its number and the point that it lets the slot reach.
    being_stored: VecDeque<(u64, Lsn)>,
    /// Every record before this position has finished, and the state that came of it is stored.
    stored: Position,
    /// The same holds for every transaction that committed before this point.
    stored_lsn: Lsn,
}

impl SharedProgress {
    pub fn new(bookmark: Bookmark) -> Self {
        Self(Mutex::new(Progress { bookmark, ..Progress::default() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock()
    }
}

impl Committer for SharedProgress {
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange> {
        let mut progress = self.lock();
        progress.reach(cut);
        let lsn = progress.bookmark.changes.first_gap().commit;
        progress.being_stored.push_back((cut.number, lsn));
        progress.is_unsaved = false;
        vec![progress.bookmark.change()]
    }
}

impl Progress {
    pub fn admit(&mut self, Admitted { parts, next, read }: Admitted) {
        // A heap reaches to the next one. The last reaches as far as the copy has got.
        for (first, part) in parts {
            match part {
                Part::Heap(heap) => {
                    self.extend_last_heap(first);
                    self.heaps.push_back((first..first, heap));
                }
                Part::Transaction(commit) => self.transactions.push_back((first, commit)),
            }
        }
        if self.log_start.is_none() {
            self.extend_last_heap(next);
        }
        (self.next, self.read) = (next, read);
    }

    /// Notes that every row of the copy has been admitted.
    pub fn end_copy(&mut self) {
        self.log_start = Some(self.next);
    }

    pub fn has_finished_copy(&self) -> bool {
        self.log_start.is_some_and(|end| self.stored >= end)
    }

    /// Notes that the database has the copy as finished, so that its rows need not be remembered.
    pub fn forget_copy(&mut self) {
        self.heaps.clear();
        self.is_unsaved |= !std::mem::take(&mut self.bookmark.rows).is_empty();
    }

    /// Takes a cut that the flow has handed to the source, and so has stored.
    pub fn take(&mut self, cut: &Cut) {
        self.reach(cut);
        self.stored = cut.finished.position();
        while let Some((_, lsn)) = self.being_stored.pop_front_if(|(it, _)| *it <= cut.number) {
            self.stored_lsn = lsn;
        }
        if self.being_stored.is_empty() {
            self.stored_lsn = self.bookmark.changes.first_gap().commit;
        }
    }

    /// No transaction that committed before this point is needed again, once the copy has finished. With
    /// nothing in flight it follows the server's keepalives, so that idle tables hold no log back.
    pub fn confirmable(&self) -> Lsn {
        if self.stored >= self.next {
            self.stored_lsn.max(self.read.commit)
        } else {
            self.stored_lsn
        }
    }

    /// Saves the bookmark, unless that would get ahead of state that the flow is still storing. If the save
    /// fails or is lost, some records that no state has counted are read again.
    pub fn save(&mut self, bookmarks: &dyn Bookmarks) {
        if self.is_unsaved && self.being_stored.is_empty() {
            self.is_unsaved = bookmarks.note(&[self.bookmark.change()]).is_err();
        }
    }

    fn extend_last_heap(&mut self, end: Position) {
        if let Some((positions, _)) = self.heaps.back_mut() {
            positions.end = end;
        }
    }

    /// Adds a cut's records to the bookmark.
    fn reach(&mut self, cut: &Cut) {
        if cut.number <= self.latest_cut {
            return;
        }
        let finished = &cut.finished;
        (self.latest_cut, self.is_unsaved) = (cut.number, true);
        for (positions, heap) in self.heaps.iter().take_while(|(it, _)| it.start < finished.end()) {
            let first = positions.start.0;
            let addresses = |part: Range<Position>| part.start.0 - first..part.end.0 - first;
            self.bookmark.add_rows(*heap, finished.parts_in(positions.clone()).map(addresses));
        }
        while self.heaps.len() > 1 && self.heaps[0].0.end <= finished.position() {
            self.heaps.pop_front();
        }

        let Some(log_start) = self.log_start else { return };
        let places = |part: Range<Position>| {
            let start =
                if part.start == log_start { Place::default() } else { self.place(part.start) };
            start..self.place(part.end)
        };
        let places: Vec<_> = finished.parts_in(log_start..self.next).map(places).collect();
        self.bookmark.changes.extend(places.into_iter());
        self.forget_transactions(finished);
    }

    fn place(&self, position: Position) -> Place {
        if position >= self.next {
            return self.read;
        }
        let after = self.transactions.partition_point(|(first, _)| *first <= position);
        let (first, commit) = self.transactions[after - 1];
        Place { commit, index: position.0 - first.0 }
    }

    /// Removes the transactions in which no later cut can have a boundary. While one record is held, any
    /// number of them can finish behind it.
    fn forget_transactions(&mut self, finished: &Finished) {
        while self.transactions.get(1).is_some_and(|(second, _)| *second <= finished.position()) {
            self.transactions.pop_front();
        }
        self.kept = self.kept.min(self.transactions.len());
        if finished.ranges().is_empty() || self.transactions.len() < 2 * self.kept {
            return;
        }
        let ends = self.transactions.iter().skip(1).map(|(first, _)| *first);
        let mut ends = Vec::from_iter(ends).into_iter();
        self.transactions.retain(|&(first, _)| {
            let ranges = finished.ranges();
            let around = ranges.get(ranges.partition_point(|range| range.end <= first));
            let is_inside = |end| around.is_some_and(|it| it.start < first && end <= it.end);
            !ends.next().is_some_and(is_inside)
        });
        self.kept = self.transactions.len();
    }
}
