//! From the lane's cuts to a bookmark for each file.
//!
//! A cut that has state writes, or that makes entries of a queue final, is stored by the flow, which asks for its bookmarks through
//! [`Committer`]. The source saves the others by itself.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use headrace_connector::{BookmarkChange, Bookmarks, Committer};
use headrace_core::{Arrival, Cut, Finished, HostFault, Position};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::ahead::{self, Ahead, Origin};
use super::bookmark::{Bookmark, Rotation};
use super::find::{Stamp, Time, time_of};
use super::fingerprint::Content;
use crate::file::FileId;

/// A save costs a sync. A crash repeats what finished since the last one.
const SAVE_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The name that [`Following`] is stored under. No file has such an id.
const FOLLOWING: &str = "following";

/// When the source began to follow the logs of a `path`.
#[derive(Serialize, Deserialize)]
struct Following {
    path: String,
    since: Time,
}

/// The source and the flow's saves share it.
pub struct SharedProgress(Mutex<Progress>);

pub struct Progress {
    bookmarks: Arc<dyn Bookmarks>,
    /// The position of the next record.
    next: Position,
    /// That of the latest cut.
    finished: Finished,
    /// In the order of their positions.
    pending: VecDeque<Pending>,
    /// The files whose records have all finished, each with the position that it reaches to.
    completed: VecDeque<(Position, FileId, Stamp)>,
    unsaved: BTreeMap<FileId, Option<Bookmark>>,
    pub ahead: Ahead,
    following: Option<Following>,
    following_is_unsaved: bool,
    save_after: Instant,
    /// The number of a cut that the flow is storing. Until it has, the source saves nothing, since
    /// its bookmarks would get ahead of the state.
    being_stored: Option<u64>,
}

/// A bookmark that holds once the positions `first..next` have finished.
struct Pending {
    id: FileId,
    first: Position,
    next: Position,
    /// `None` forgets the file.
    bookmark: Option<Bookmark>,
}

impl SharedProgress {
    pub fn load(bookmarks: Arc<dyn Bookmarks>) -> anyhow::Result<(Self, Vec<(FileId, Bookmark)>)> {
        let damaged = "a stored file position is damaged; `--fresh` starts again";
        let (mut stored, mut following, mut ahead) = (Vec::new(), None, Ahead::default());
        for (name, json) in bookmarks.load()? {
            if name == FOLLOWING {
                following = serde_json::from_slice(&json).context(damaged)?;
            } else if name.starts_with(ahead::PREFIX) {
                ahead.load(&json).context(damaged)?;
            } else {
                stored.push((FileId(name), serde_json::from_slice(&json).context(damaged)?));
            }
        }
        let progress = Progress {
            bookmarks,
            next: Position(0),
            finished: Finished::default(),
            pending: VecDeque::new(),
            completed: VecDeque::new(),
            unsaved: BTreeMap::new(),
            ahead,
            following,
            following_is_unsaved: false,
            save_after: Instant::now(),
            being_stored: None,
        };
        Ok((Self(Mutex::new(progress)), stored))
    }

    pub fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock()
    }

    /// Has a file that is about to be read pass over the records that an earlier run finished in its
    /// text. The lock is not held while the file is compared.
    pub fn claim_ahead(
        &self,
        id: &FileId,
        bookmark: &Bookmark,
        content: &Content,
    ) -> io::Result<()> {
        let origins = self.lock().ahead.unclaimed(id, bookmark);
        for origin in origins {
            if origin.is_in(id, bookmark, content)? {
                self.lock().ahead.claim(origin.bookmark.generation, bookmark.generation);
                break;
            }
        }
        // The live file of a log is read after all its copies, so no other can claim what is left.
        let Rotation { log, place, .. } = &bookmark.rotation;
        let is_live = !bookmark.rotation.is_empty() && place == log;
        self.lock().ahead.forget_unclaimed(|Origin { file, bookmark: then }| {
            file == id
                || then.generation == bookmark.generation
                || (is_live && then.rotation.log == *log)
        });
        Ok(())
    }
}

impl Committer for SharedProgress {
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange> {
        let mut progress = self.lock();
        progress.reach(&cut.finished);
        progress.being_stored = Some(cut.number);
        let changes = progress.changes();
        progress.mark_saved();
        changes
    }
}

impl Progress {
    /// When the source began to follow the logs of this `path`, which may be now.
    pub fn following_since(&mut self, path: &Path) -> Time {
        let path = path.to_string_lossy();
        self.following.take_if(|following| following.path != path);
        self.following_is_unsaved = self.following.is_none();
        let now = || Following { path: path.into(), since: time_of(SystemTime::now()) };
        self.following.get_or_insert_with(now).since
    }

    /// Notes that this run does not follow logs, and so keeps no track of their rotated copies.
    pub fn stop_following(&mut self) {
        self.following_is_unsaved = self.following.take().is_some();
    }

    pub fn next(&self) -> Position {
        self.next
    }

    /// `bookmark` holds once these records have finished. Its offset moved as far as their positions
    /// did. Those that finished in an earlier run are taken out.
    pub fn expect_records(&mut self, id: &FileId, arrival: &mut Arrival, bookmark: Bookmark) {
        let first = std::mem::replace(&mut self.next, arrival.next);
        let from = bookmark.offset - (arrival.next.0 - first.0);
        if let Some(ends) = self.ahead.of(bookmark.generation) {
            arrival.retain(|position| !ends.contains(Position(from + (position.0 - first.0))));
        }
        let (id, bookmark) = (id.clone(), Some(bookmark));
        self.pending.push_back(Pending { id, first, next: arrival.next, bookmark });
    }

    /// Takes the next `length` positions for the part that a record has in one file. The bookmark
    /// holds once they have finished, and its offset moved as far. A file that is lost has none.
    pub fn expect_part(&mut self, length: u64, file: Option<(FileId, Bookmark)>) {
        let (first, next) = (self.next, Position(self.next.0 + length));
        self.next = next;
        let pending = |(id, bookmark)| Pending { id, first, next, bookmark: Some(bookmark) };
        self.pending.extend(file.map(pending));
    }

    /// `bookmark` holds once all the records so far have finished. `None` forgets the file.
    pub fn expect(&mut self, id: &FileId, bookmark: Option<Bookmark>) {
        let (first, next) = (self.next, self.next);
        self.pending.push_back(Pending { id: id.clone(), first, next, bookmark });
    }

    /// Stores the bookmark of a file that has no records in the flow, without waiting for others.
    pub fn introduce(&mut self, id: &FileId, bookmark: Bookmark) {
        self.unsaved.insert(id.clone(), Some(bookmark));
    }

    /// Takes the flow's next cut, if there is one. Returns the files whose records have all finished.
    pub fn advance(&mut self, cut: Option<&Cut>) -> Vec<(FileId, Stamp)> {
        self.being_stored.take_if(|number| cut.is_some_and(|cut| cut.number >= *number));
        let stored = match (self.being_stored, cut) {
            (None, cut) => {
                self.reach(&cut.map_or(&self.finished, |cut| &cut.finished).clone());
                self.finished.position()
            }
            (Some(_), Some(earlier)) => earlier.finished.position(),
            (Some(_), None) => return Vec::new(),
        };
        let next = || self.completed.pop_front_if(|(end, ..)| *end <= stored);
        std::iter::from_fn(next).map(|(_, id, stamp)| (id, stamp)).collect()
    }

    /// When to call [`save`](Self::save), if there is anything to save.
    pub fn due(&self) -> Option<Instant> {
        let has_changes =
            !self.unsaved.is_empty() || self.ahead.has_changes() || self.following_is_unsaved;
        (has_changes && self.being_stored.is_none()).then_some(self.save_after)
    }

    pub fn save(&mut self) -> Result<(), HostFault> {
        if self.due().is_none() {
            return Ok(());
        }
        self.save_after = Instant::now() + RETRY_AFTER;
        self.bookmarks.save(&self.changes())?;
        self.mark_saved();
        Ok(())
    }

    /// Works out the bookmarks that hold when this set has finished.
    fn reach(&mut self, finished: &Finished) {
        let (before, position) = (std::mem::take(&mut self.finished), finished.position());
        while let Some(done) = self.pending.pop_front_if(|front| front.next <= position) {
            if let Some(bookmark) = &done.bookmark {
                self.ahead.pass(bookmark);
                let completed = |stamp| (done.next, done.id.clone(), stamp);
                self.completed.extend(bookmark.complete.map(completed));
            }
            self.unsaved.insert(done.id, done.bookmark);
        }
        if let Some(Pending { id, first, next, bookmark: Some(bookmark), .. }) =
            self.pending.front()
            && position > before.position().max(*first)
        {
            let offset = bookmark.offset - (next.0 - position.0);
            let partial = Bookmark { offset, complete: None, ..bookmark.clone() };
            self.unsaved.insert(id.clone(), Some(partial));
        }
        let new = finished.ranges().iter().flat_map(|range| before.gaps_in(range.clone()));
        self.add_ahead(&Finished::new(Position(0), new));
        self.finished = finished.clone();
    }

    /// Turns positions that have finished beyond the lane's position into offsets of their files.
    fn add_ahead(&mut self, new: &Finished) {
        let Some(start) = new.ranges().first().map(|range| range.start) else { return };
        let first = self.pending.partition_point(|pending| pending.next <= start);
        for pending in self.pending.range(first..).take_while(|it| it.first < new.end()) {
            let Some(bookmark) = &pending.bookmark else { continue };
            let offset = |at: Position| Position(bookmark.offset - (pending.next.0 - at.0));
            let in_file = |part: Range<Position>| offset(part.start)..offset(part.end);
            let ends: Vec<_> = new.parts_in(pending.first..pending.next).map(in_file).collect();
            if !ends.is_empty() {
                let origin = Origin { file: pending.id.clone(), bookmark: bookmark.clone() };
                self.ahead.add(origin, pending.next, ends);
            }
        }
    }

    fn changes(&self) -> Vec<BookmarkChange> {
        let files = self.unsaved.iter().map(|(id, bookmark)| (id.0.clone(), json(bookmark)));
        let following =
            self.following_is_unsaved.then(|| (FOLLOWING.into(), json(&self.following)));
        files.chain(self.ahead.changes()).chain(following).collect()
    }

    fn mark_saved(&mut self) {
        self.save_after = Instant::now() + SAVE_EVERY;
        self.unsaved.clear();
        self.ahead.mark_saved();
        self.following_is_unsaved = false;
    }
}

fn json(value: &Option<impl Serialize>) -> Option<Vec<u8>> {
    value.as_ref().map(|value| serde_json::to_vec(value).expect("its paths are UTF-8"))
}
