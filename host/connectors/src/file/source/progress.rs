//! From the lane's watermark to a bookmark for each file.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use headrace_core::{HostFault, Position};
use serde::{Deserialize, Serialize};

use super::find::Stamp;
use super::tracked::Digest;
use crate::Bookmarks;
use crate::file::FileId;

/// A save costs a sync. A crash repeats what finished since the last one.
const SAVE_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// How far a file has been read. It is stored as JSON, under the file's id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub path: PathBuf,
    /// The records that end before this offset of the text are done.
    pub offset: u64,
    /// It covers at least those records. If the file no longer begins so, it is a new file.
    pub digest: Digest,
    /// Set if those are all the records of the file, as it was then.
    pub complete: Option<Stamp>,
}

pub struct Progress {
    bookmarks: Arc<dyn Bookmarks>,
    /// The position of the next record.
    next: Position,
    watermark: Position,
    /// In the order of their positions.
    pending: VecDeque<Pending>,
    unsaved: BTreeMap<FileId, Option<Bookmark>>,
    save_after: Instant,
}

/// A bookmark that holds once the positions `first..next` have finished.
struct Pending {
    id: FileId,
    first: Position,
    next: Position,
    /// `None` forgets the file.
    bookmark: Option<Bookmark>,
}

impl Progress {
    pub fn load(bookmarks: Arc<dyn Bookmarks>) -> anyhow::Result<(Self, Vec<(FileId, Bookmark)>)> {
        let parse = |(id, json): (String, Vec<u8>)| {
            let bookmark = serde_json::from_slice(&json)
                .context("a stored file position is damaged; `--fresh` starts again")?;
            Ok((FileId(id), bookmark))
        };
        let stored = bookmarks.load()?.into_iter().map(parse).collect::<anyhow::Result<_>>()?;
        let progress = Self {
            bookmarks,
            next: Position(0),
            watermark: Position(0),
            pending: VecDeque::new(),
            unsaved: BTreeMap::new(),
            save_after: Instant::now(),
        };
        Ok((progress, stored))
    }

    pub fn next(&self) -> Position {
        self.next
    }

    /// `bookmark` holds once all before `next` has finished. Its offset moved as far as `next` did.
    pub fn expect(&mut self, id: &FileId, next: Position, bookmark: Option<Bookmark>) {
        let first = std::mem::replace(&mut self.next, next);
        self.pending.push_back(Pending { id: id.clone(), first, next, bookmark });
    }

    /// Stores the bookmark of a file that has no records in the flow, without waiting for others.
    pub fn introduce(&mut self, id: &FileId, bookmark: Bookmark) {
        self.unsaved.insert(id.clone(), Some(bookmark));
    }

    pub fn forget(&mut self, id: &FileId) {
        self.expect(id, self.next, None);
    }

    /// Returns the files whose records have now all finished.
    pub fn advance(&mut self, watermark: Option<Position>) -> Vec<(FileId, Stamp)> {
        self.watermark = watermark.unwrap_or(self.watermark);
        let mut finished = Vec::new();
        while let Some(done) = self.pending.pop_front_if(|front| front.next <= self.watermark) {
            let stamp = done.bookmark.as_ref().and_then(|bookmark| bookmark.complete);
            finished.extend(stamp.map(|stamp| (done.id.clone(), stamp)));
            self.unsaved.insert(done.id, done.bookmark);
        }
        if let Some(Pending { id, first, next, bookmark: Some(bookmark) }) = self.pending.front()
            && watermark.is_some_and(|watermark| watermark > *first)
        {
            let offset = bookmark.offset - (next.0 - self.watermark.0);
            let partial = Bookmark { offset, complete: None, ..bookmark.clone() };
            self.unsaved.insert(id.clone(), Some(partial));
        }
        finished
    }

    /// When to call [`save`](Self::save), if there is anything to save.
    pub fn due(&self) -> Option<Instant> {
        (!self.unsaved.is_empty()).then_some(self.save_after)
    }

    pub fn save(&mut self) -> Result<(), HostFault> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let change = |(id, bookmark): (&FileId, &Option<Bookmark>)| {
            Ok((id.0.clone(), bookmark.as_ref().map(serde_json::to_vec).transpose()?))
        };
        let changes: std::io::Result<Vec<_>> = self.unsaved.iter().map(change).collect();
        self.save_after = Instant::now() + RETRY_AFTER;
        self.bookmarks.save(&changes?)?;
        self.save_after = Instant::now() + SAVE_EVERY;
        self.unsaved.clear();
        Ok(())
    }
}
