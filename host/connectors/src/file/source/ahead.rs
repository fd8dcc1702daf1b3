//! Records that have finished ahead of their file's bookmark, because an earlier one has not.
//!
//! Their state writes are stored, so a restart must pass over them. They are known by their ends,
//! along with a digest that proves that the file still has the same text.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use headrace_connector::BookmarkChange;
use headrace_core::{Finished, Position};
use serde::{Deserialize, Serialize};

use super::fingerprint::Digest;
use crate::file::FileId;

/// A file's record is stored under this and the file's id.
pub const PREFIX: &str = "ahead/";

#[derive(Default)]
pub struct Ahead {
    files: HashMap<FileId, Records>,
    unsaved: BTreeSet<FileId>,
}

struct Records {
    /// Which of the texts that the file has had they belong to. A later text has a higher number,
    /// and what an earlier run stored has 0 until the file is read.
    text: u64,
    digest: Digest,
    /// Offsets in the text. A record has finished if it ends at one of them.
    ends: Finished,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    digest: Digest,
    ends: Vec<(u64, u64)>,
}

impl Ahead {
    pub fn load(&mut self, id: FileId, json: &[u8]) -> serde_json::Result<()> {
        let Stored { digest, ends } = serde_json::from_slice(json)?;
        let ends = ends.into_iter().map(|(start, end)| Position(start)..Position(end));
        self.files.insert(id, Records { text: 0, digest, ends: Finished::new(Position(0), ends) });
        Ok(())
    }

    /// Adds records of the text that `digest` is of.
    pub fn add(&mut self, id: &FileId, text: u64, digest: Digest, ends: Vec<Range<Position>>) {
        let new = || Records { text, digest, ends: Finished::default() };
        let records = self.files.entry(id.clone()).or_insert_with(new);
        if records.text < text {
            *records = new();
        }
        if records.text == text {
            records.ends = records.ends.union(&Finished::new(Position(0), ends));
            records.digest = std::cmp::max_by_key(records.digest, digest, |digest| digest.end());
            self.unsaved.insert(id.clone());
        }
    }

    /// Reading has begun in a text, which was found to have the digest that an earlier run stored.
    pub fn adopt(&mut self, id: &FileId, text: u64) {
        self.files.get_mut(id).filter(|it| it.text == 0).into_iter().for_each(|it| it.text = text);
    }

    /// The ends of the finished records of this text, if any lies beyond `offset`.
    pub fn beyond(&self, id: &FileId, text: u64, offset: u64) -> Option<&Finished> {
        let records = self.files.get(id).filter(|records| records.text == text)?;
        Some(&records.ends).filter(|ends| ends.end().0 > offset)
    }

    /// What the file must have for its records beyond `offset` to count, if there are any.
    pub fn digest_beyond(&self, id: &FileId, offset: u64) -> Option<Digest> {
        self.files.get(id).filter(|it| it.ends.end().0 > offset).map(|records| records.digest)
    }

    /// The records of the file, if any lies beyond `offset`, and the digest of their text.
    pub fn of(&self, id: &FileId, offset: u64) -> Option<(Digest, Finished)> {
        let records = self.files.get(id).filter(|it| it.ends.end().0 > offset)?;
        Some((records.digest, records.ends.clone()))
    }

    /// Gives a rotated copy the records that finished in its original. They get no digest, because
    /// the copy may be compressed, so the caller must know that it has their text.
    pub fn carry_to(&mut self, copy: &FileId, ends: Finished) {
        self.files.insert(copy.clone(), Records { text: 0, digest: Digest::default(), ends });
        self.unsaved.insert(copy.clone());
    }

    /// The file's bookmark has reached this offset of this text.
    pub fn pass(&mut self, id: &FileId, text: u64, offset: u64) {
        if self.files.get(id).is_some_and(|it| (it.text, it.ends.end().0) <= (text, offset)) {
            self.forget(id);
        }
    }

    pub fn forget(&mut self, id: &FileId) {
        self.unsaved.extend(self.files.remove_entry(id).map(|(id, _)| id));
    }

    pub fn retain(&mut self, keep: impl Fn(&FileId) -> bool) {
        self.unsaved.extend(self.files.extract_if(|id, _| !keep(id)).map(|(id, _)| id));
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = BookmarkChange> {
        let json = |Records { digest, ends, .. }: &Records| {
            let ends = ends.parts_in(Position(0)..ends.end()).map(|it| (it.start.0, it.end.0));
            let stored = Stored { digest: *digest, ends: ends.collect() };
            serde_json::to_vec(&stored).expect("it holds only numbers")
        };
        self.unsaved
            .iter()
            .map(move |id| (format!("{PREFIX}{}", id.0), self.files.get(id).map(json)))
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.clear();
    }
}
