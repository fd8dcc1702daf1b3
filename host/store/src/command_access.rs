//! The data directory, as a command sees it, whether or not a host is running.

use std::path::Path;
use std::sync::Arc;

use headrace_core::{FlowFileId, Time};

use crate::blobs::BlobFiles;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::folder::{BLOBS, DATABASE, Folder, PROVENANCE};
use crate::{Failures, Filter, Provenance};

pub struct CommandAccess {
    pub(crate) folder: Folder,
    pub(crate) failures: Failures,
}

/// What came of replaying or dropping failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Changed {
    pub records: u64,
    /// A host is running the flow, and has been told.
    pub running: bool,
}

impl CommandAccess {
    /// `None` if there is no data directory there. It never makes one.
    pub fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        let folder = Folder::new(path);
        if !folder.is_marked()? {
            return Ok(None);
        }
        let database = Arc::new(Database::open(&folder.join(DATABASE))?);
        database.check_commits()?;
        let blobs = BlobFiles::new(folder.join(BLOBS), database.clone(), None);
        Ok(Some(Self { folder, failures: Failures { database, blobs } }))
    }

    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    /// Whether a host is running the flow.
    pub fn is_running(&self) -> Result<bool> {
        Ok(self.folder.try_lock()?.is_none())
    }

    /// `None` if none was ever recorded.
    pub fn provenance(&self) -> Result<Option<Provenance>> {
        Provenance::open(&self.folder.join(PROVENANCE), &self.failures)
    }

    /// Queues failures for the node that failed them, or for `to`.
    pub fn replay(&self, filter: &Filter, to: Option<&str>, now: Time) -> Result<Changed> {
        let mut note = self.departure_notes(now);
        self.hand_over(self.failures.replay(filter, to, now, |gone, node| note(gone, Some(node))))
    }

    pub fn remove(&self, filter: &Filter, now: Time) -> Result<Changed> {
        let mut note = self.departure_notes(now);
        self.hand_over(self.failures.remove(filter, |gone| note(gone, None)))
    }

    /// Tells provenance of failures that were replayed to a node or dropped. They have left the store
    /// by then, so an error here is only logged, and ends the notes.
    fn departure_notes(&self, now: Time) -> impl FnMut(&[FlowFileId], Option<&str>) {
        let warn = |error: Error| tracing::warn!("provenance was not told of this: {error}");
        let mut provenance = self.provenance().map_err(warn).ok().flatten();
        move |gone, node| {
            if let Some(Err(error)) =
                provenance.as_ref().map(|it| it.note_departure(gone, node, now))
            {
                warn(error);
                provenance = None;
            }
        }
    }

    /// Leaves the rest to the host, or tidies up in its place. Even after an error, some pages
    /// may have changed.
    fn hand_over(&self, records: Result<u64>) -> Result<Changed> {
        let lock = self.folder.try_lock()?;
        let database = &self.failures.database;
        if lock.is_none() {
            self.folder.signal()?;
        } else if records.is_ok() {
            BlobFiles::new(self.folder.join(BLOBS), database.clone(), Some(0)).sweep()?;
            database.tidy()?;
        }
        Ok(Changed { records: records?, running: lock.is_none() })
    }
}
