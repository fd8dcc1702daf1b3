//! Queuing failures that were kept elsewhere, such as in a dead-letter topic, exactly once.
//!
//! A command claims such failures at their own place, and notes the claim here before it does. The
//! transaction that queues them changes that note. So after a crash the next command knows, for each
//! claim, whether to confirm it or to give its failures back.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};

use headrace_core::Time;

use super::{Failure, enqueue};
use crate::database::{Durability, Purpose};
use crate::error::{At, Cause, Result};
use crate::folder::SIGNALS;
use crate::{CommandAccess, NodeBookmarks, bookmarks};

const INTENDED: &[u8] = b"intended";
const QUEUED: &[u8] = b"queued";

/// This data directory's claims on one place. Only one command at a time has them.
pub struct Claims<'a> {
    access: &'a CommandAccess,
    notes: NodeBookmarks,
    _lock: File,
}

/// A claim that a command began and did not settle.
pub struct UnsettledClaim {
    pub name: String,
    pub is_queued: bool,
}

impl CommandAccess {
    /// Waits until no other command has claims here.
    pub fn claims(&self, place: &str) -> Result<Claims<'_>> {
        let path = self.folder.join(SIGNALS);
        let lock = File::open(&path).and_then(|it| it.lock().map(|()| it)).at("lock", &path)?;
        let (database, node) = (self.failures.database.clone(), format!("(claims on {place})"));
        let notes = NodeBookmarks { database, node: node.into(), of_source: false };
        Ok(Claims { access: self, notes, _lock: lock })
    }
}

impl Claims<'_> {
    pub fn unsettled(&self) -> anyhow::Result<Vec<UnsettledClaim>> {
        let notes = self.notes.load()?;
        if !notes.is_empty() {
            // The command may have died before it told the host.
            self.access.folder.signal()?;
        }
        let claim =
            |(name, note): (String, Vec<u8>)| UnsettledClaim { name, is_queued: note == QUEUED };
        Ok(notes.into_iter().map(claim).collect())
    }

    /// Notes a new claim, and returns its name.
    pub fn begin(&self) -> anyhow::Result<String> {
        let name = format!("{:016x}", RandomState::new().hash_one(&self.notes.node));
        self.notes.save(&[(name.clone(), Some(INTENDED.into()))])?;
        Ok(name)
    }

    /// Queues failures for the nodes that failed them, or for `to`, and notes that of their claim.
    pub fn queue(
        &self,
        claim: Option<&str>,
        mut failures: Vec<Failure>,
        to: Option<&str>,
        now: Time,
    ) -> Result<()> {
        failures.sort_by(|a, b| (&a.node, &a.lane).cmp(&(&b.node, &b.lane)));
        let weight: usize = failures.iter().map(|failure| failure.record().weight()).sum();
        let database = &self.notes.database;
        database.write(Durability::Synced, |db| {
            if weight as u64 > database.room(db, Purpose::Intake)? {
                return Err(Cause::Full);
            }
            for alike in failures.chunk_by(|a, b| (&a.node, &a.lane) == (&b.node, &b.lane)) {
                enqueue(db, alike, to.unwrap_or(&alike[0].node), now)?;
            }
            let note = Vec::from_iter(claim.map(|name| (name.to_owned(), Some(QUEUED.into()))));
            bookmarks::apply(db, &self.notes.node, false, &note)
        })?;
        self.access.folder.signal()
    }

    /// Forgets a claim that has been settled.
    pub fn forget(&self, claim: &str) -> anyhow::Result<()> {
        Ok(self.notes.save(&[(claim.to_owned(), None)])?)
    }
}
