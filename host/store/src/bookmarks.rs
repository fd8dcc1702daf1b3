//! Small values that connectors keep, such as how far a file has been read.

use std::sync::Arc;

use headrace_core::HostFault;
use rusqlite::Connection;

use crate::codec::{self, Raw};
use crate::database::{Database, Durability};
use crate::error::Cause;

/// A bookmark's name and its new value. `None` deletes it.
pub(crate) type Change = (String, Option<Vec<u8>>);

/// The bookmarks of one source or sink.
#[derive(Clone)]
pub struct NodeBookmarks {
    pub(crate) database: Arc<Database>,
    pub(crate) node: Arc<str>,
    /// `--fresh` forgets a source's bookmarks. It keeps a sink's, which say what the sink has written.
    pub(crate) of_source: bool,
}

impl NodeBookmarks {
    /// In order of name.
    pub fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
        Ok(self.database.read(|db| {
            let mut select = db.prepare_cached(
                "SELECT name, value FROM bookmarks WHERE node = ? AND of_source = ? ORDER BY name",
            )?;
            let rows = select.query_and_then((&self.node, self.of_source), |row| {
                Ok((row.get(0)?, codec::decode::<Raw>(codec::column(row, 1)?)?.0.to_vec()))
            })?;
            rows.collect()
        })?)
    }

    /// Applies all the changes or none. When it returns they survive a crash.
    pub fn save(&self, changes: &[Change]) -> Result<(), HostFault> {
        self.change(changes, Durability::Synced)
    }

    /// Like [`save`](Self::save), but a power cut may undo it, so it costs no sync.
    pub fn note(&self, changes: &[Change]) -> Result<(), HostFault> {
        self.change(changes, Durability::Written)
    }

    fn change(&self, changes: &[Change], durability: Durability) -> Result<(), HostFault> {
        Ok(self.database.write(durability, |db| apply(db, &self.node, self.of_source, changes))?)
    }
}

pub(crate) fn apply(
    db: &Connection,
    node: &str,
    of_source: bool,
    changes: &[Change],
) -> Result<(), Cause> {
    let mut replace = db.prepare_cached("REPLACE INTO bookmarks VALUES (?, ?, ?, ?)")?;
    let mut delete =
        db.prepare_cached("DELETE FROM bookmarks WHERE node = ? AND of_source = ? AND name = ?")?;
    for (name, value) in changes {
        match value.as_deref().map(|value| codec::encode(&Raw(value))) {
            Some(value) => replace.execute((node, of_source, name, value))?,
            None => delete.execute((node, of_source, name))?,
        };
    }
    Ok(())
}
