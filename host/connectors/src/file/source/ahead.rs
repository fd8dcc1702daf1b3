//! Records that have finished ahead of their text's bookmark, because an earlier one has not.
//!
//! Their state writes are stored, so a restart must pass over them. They belong to a text and not to
//! a file, because a log can be rotated any number of times while one line is unfinished. The
//! bookmarks that would say where each text went are not stored until that line finishes, so the next
//! run gives each set of records to the first file that proves to have its text.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;

use headrace_connector::BookmarkChange;
use headrace_core::{Finished, Position};
use serde::{Deserialize, Serialize};

use super::bookmark::{Bookmark, Generation};
use super::fingerprint::{Content, Likeness};
use crate::file::FileId;
use crate::file::read::Compression;

/// The records of a text are stored under this and the text's generation.
pub const PREFIX: &str = "ahead/";

#[derive(Default)]
pub struct Ahead {
    texts: HashMap<Generation, Records>,
    unsaved: BTreeSet<Generation>,
}

struct Records {
    origin: Origin,
    /// Offsets in the text. A record has finished if it ends at one of them.
    ends: Finished,
    /// The lane's position when `origin` was taken. The records of an earlier run have none until a
    /// file has claimed them.
    taken_at: Option<Position>,
}

/// The file that the last of the records was read from, and its bookmark at that time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub file: FileId,
    pub bookmark: Bookmark,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    origin: Origin,
    ends: Vec<(u64, u64)>,
}

impl Origin {
    /// Whether the file `id`, which is about to be read from `bookmark` on, has this text.
    pub fn is_in(&self, id: &FileId, bookmark: &Bookmark, content: &Content) -> io::Result<bool> {
        let (then, now) = (&self.bookmark.rotation, &bookmark.rotation);
        if self.file == *id {
            return self.bookmark.digest.is_in(&content.file);
        }
        let fingerprint = if self.bookmark.generation == bookmark.generation {
            // It is known to be a copy, which lacks the lines that came just before the truncation.
            then.fingerprint.beginning()
        } else if then.log == now.log
            && bookmark.offset == 0
            && Compression::of_name(&then.place) == Compression::None
        {
            // Only a plain file's fingerprint reaches as far as its records do.
            then.fingerprint
        } else {
            return Ok(false);
        };
        Ok(!fingerprint.is_empty() && content.compare(fingerprint)? != Likeness::Different)
    }
}

impl Ahead {
    pub fn load(&mut self, json: &[u8]) -> serde_json::Result<()> {
        let Stored { origin, ends } = serde_json::from_slice(json)?;
        let ends = ends.into_iter().map(|(start, end)| Position(start)..Position(end));
        let ends = Finished::new(Position(0), ends);
        self.texts.insert(origin.bookmark.generation, Records { origin, ends, taken_at: None });
        Ok(())
    }

    /// Adds records that were read when the lane had reached the position `at`.
    pub fn add(&mut self, origin: Origin, at: Position, ends: Vec<Range<Position>>) {
        let generation = origin.bookmark.generation;
        let new = || Records { origin: origin.clone(), ends: Finished::default(), taken_at: None };
        let records = self.texts.entry(generation).or_insert_with(new);
        records.ends = records.ends.union(&Finished::new(Position(0), ends));
        // An earlier run may have read further in the same file than this one has so far.
        let covers_less = origin.file == records.origin.file
            && origin.bookmark.digest.end() < records.origin.bookmark.digest.end();
        if records.taken_at < Some(at) && !covers_less {
            (records.origin, records.taken_at) = (origin, Some(at));
        }
        self.unsaved.insert(generation);
    }

    /// The unclaimed records that may be of the file `id`, with the likeliest first. A longer text
    /// comes before a shorter one, which may only begin alike.
    pub fn unclaimed(&self, id: &FileId, bookmark: &Bookmark) -> Vec<Origin> {
        if self.of(bookmark.generation).is_some() {
            return Vec::new();
        }
        let unclaimed = self.texts.values().filter(|records| records.taken_at.is_none());
        let is_related = |origin: &&Origin| {
            let Bookmark { generation, rotation, .. } = &origin.bookmark;
            origin.file == *id
                || *generation == bookmark.generation
                || (!rotation.is_empty() && rotation.log == bookmark.rotation.log)
        };
        let origins = unclaimed.map(|records| &records.origin).filter(is_related);
        let mut origins: Vec<_> = origins.cloned().collect();
        origins.sort_by_key(|Origin { file, bookmark: then }| {
            let is_same_text = then.generation == bookmark.generation;
            Reverse((is_same_text, file == id, then.rotation.fingerprint.end()))
        });
        origins
    }

    /// Gives the records of an earlier run to the text that this run knows as `generation`.
    pub fn claim(&mut self, earlier: Generation, generation: Generation) {
        let Some(mut records) = self.texts.remove(&earlier) else { return };
        (records.origin.bookmark.generation, records.taken_at) = (generation, Some(Position(0)));
        self.texts.insert(generation, records);
        self.unsaved.extend([earlier, generation]);
    }

    /// Forgets the unclaimed records for which `is_gone` says that no file will have their text.
    pub fn forget_unclaimed(&mut self, is_gone: impl Fn(&Origin) -> bool) {
        let gone = self.texts.extract_if(|_, it| it.taken_at.is_none() && is_gone(&it.origin));
        self.unsaved.extend(gone.map(|(generation, _)| generation));
    }

    /// The ends of the finished records of a text.
    pub fn of(&self, generation: Generation) -> Option<&Finished> {
        self.texts.get(&generation).filter(|it| it.taken_at.is_some()).map(|it| &it.ends)
    }

    /// Forgets the records of a text once its stored bookmark has passed them all.
    pub fn pass(&mut self, Bookmark { generation, offset, .. }: &Bookmark) {
        if self.texts.get(generation).is_some_and(|records| records.ends.end().0 <= *offset) {
            self.texts.remove(generation);
            self.unsaved.insert(*generation);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = BookmarkChange> {
        let json = |Records { origin, ends, .. }: &Records| {
            let ends = ends.parts_in(Position(0)..ends.end()).map(|it| (it.start.0, it.end.0));
            let stored = Stored { origin: origin.clone(), ends: ends.collect() };
            serde_json::to_vec(&stored).expect("its paths are UTF-8")
        };
        let change = move |text| (format!("{PREFIX}{text}"), self.texts.get(text).map(json));
        self.unsaved.iter().map(change)
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.clear();
    }
}
