//! The source that feeds tables. Every host needs all the rows, so each reads through a temporary slot,
//! which leaves nothing behind to hold the server's log. Each connection therefore begins with a copy.

use std::sync::Arc;

use anyhow::bail;
use headrace_connector::{PassEnd, TablePass, TableSource};
use headrace_core::Position;
use sha2::{Digest, Sha256};

use crate::bookmark::Bookmark;
use crate::catalog::{self, Table};
use crate::client::{Connection, Purpose};
use crate::config::Settings;
use crate::halt::{Halt, Result};
use crate::progress::SharedProgress;
use crate::publication::{Followed, Note, Publication};
use crate::reader::{Owner, Prepared, Reader};
use crate::slot::{self, Lifetime};

pub struct TableFeed {
    pub settings: Settings,
}

impl TableSource for TableFeed {
    fn read(&self, pass: &dyn TablePass) -> anyhow::Result<PassEnd> {
        if pass.place().is_some() {
            return Ok(PassEnd::Outdated(
                "each connection to PostgreSQL begins with a copy".into(),
            ));
        }
        match self.follow(pass) {
            Halt::Over => Ok(PassEnd::Interrupted),
            Halt::Emptied(what) => Ok(PassEnd::Outdated(what)),
            Halt::Unavailable(cause) | Halt::Refused(cause) => {
                bail!("{}: {cause}", self.settings.server.shown)
            }
        }
    }

    fn has_keys(&self) -> bool {
        true
    }
}

impl TableFeed {
    fn follow(&self, pass: &dyn TablePass) -> Halt {
        let is_over = || pass.is_over();
        let database = match self.prepare(pass, &is_over) {
            Ok(database) => database,
            Err(halt) => return halt,
        };
        let owner = Owner {
            settings: &self.settings,
            intake: &**pass.intake(),
            is_over: &is_over,
            bookmarks: None,
            on_copied: &|_| {
                pass.loaded();
                Ok(())
            },
        };
        let progress = Arc::new(SharedProgress::new(Bookmark::default()));
        Reader::new(owner, database, pass.open("", Position(0)), progress).read()
    }

    fn prepare<'a>(
        &self,
        pass: &dyn TablePass,
        is_over: &'a dyn Fn() -> bool,
    ) -> Result<Prepared<'a>> {
        let mut control = Connection::open(&self.settings.server, Purpose::Queries, is_over)?;
        catalog::check_wal_level(&mut control)?;
        let tables = catalog::find_tables(&mut control, &self.settings)?;
        slot::check_room(&mut control)?;
        let mut data = slot::connect(&self.settings.server, is_over)?;

        // Hosts that start together take turns, so that only one creates the publication.
        let publication = publication_name(&tables);
        let key = slot::lock_key(&publication);
        control.execute(&format!("SELECT pg_advisory_lock({key})"))?;
        let additions =
            Publication::look_up(&mut control, &publication)?.additions(&mut control, &tables)?;
        control.execute(&additions.join("; "))?;
        control.execute(&format!("SELECT pg_advisory_unlock({key})"))?;

        let (slot, intake) = (slot::temporary_name(), &**pass.intake());
        let since = slot::create(&mut data, &mut control, intake, &slot, Lifetime::Temporary)?;
        pass.save_place(since.lsn.to_string().as_bytes())?;
        let followed = |it: &Table| Followed {
            oid: it.oid,
            name: it.qualified.clone(),
            since: since.clone(),
            is_copied: false,
        };
        let note = Note { tables: tables.iter().map(followed).collect(), ..Note::default() };
        let (confirmed, bookmark) = (since.lsn, Bookmark::default());
        Ok(Prepared { control, data, slot, publication, tables, note, confirmed, bookmark })
    }
}

/// A publication cannot be temporary, so all the sources that read the same tables share one.
fn publication_name(tables: &[Table]) -> String {
    let mut names: Vec<_> = tables.iter().map(|table| &*table.qualified).collect();
    names.sort_unstable();
    format!("headrace_tables_{}", hex::encode(&Sha256::digest(names.join("\0"))[..8]))
}
