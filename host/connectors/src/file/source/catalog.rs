//! All the files that the source knows, and which of them it keeps open.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::handle::Handle;
use super::known::Known;
use super::progress::SharedProgress;
use crate::file::FileId;

/// How many logs stay open between their turns. An open log can be read to its end even if it is
/// deleted, or moved to a folder that is not followed. The others are opened for each turn.
const MAX_OPEN: usize = 256;

pub struct Catalog {
    pub known: HashMap<FileId, Known>,
    pub progress: Arc<SharedProgress>,
    /// The files that were left open, with the one that was read last at the back.
    open: VecDeque<FileId>,
}

impl Catalog {
    pub fn new(progress: Arc<SharedProgress>) -> Self {
        Self { known: HashMap::new(), progress, open: VecDeque::new() }
    }

    /// Stores the file's bookmark as it is now, once all the records before it have finished.
    pub fn store(&mut self, id: &FileId) {
        let bookmark = self.known.get(id).map(|known| known.bookmark.clone());
        self.progress.lock().expect(id, bookmark);
    }

    pub fn insert(&mut self, id: &FileId, known: Known) {
        self.known.insert(id.clone(), known);
        self.store(id);
    }

    pub fn remove(&mut self, id: &FileId) {
        self.known.remove(id);
        self.progress.lock().expect(id, None);
    }

    /// Leaves this file open, and closes the longest idle ones if there are too many.
    pub fn keep_open(&mut self, id: &FileId) {
        self.open.retain(|open| open != id);
        self.open.push_back(id.clone());
        while (self.open.len() > MAX_OPEN || Handle::too_many_are_open()) && self.close_one() {}
    }

    pub fn close_all(&mut self) {
        while self.close_one() {}
    }

    fn close_one(&mut self) -> bool {
        let Some(id) = self.open.pop_front() else { return false };
        if let Some(known) = self.known.get_mut(&id) {
            known.file = None;
        }
        true
    }
}
