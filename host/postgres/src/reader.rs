//! Takes the server's messages while the flow has room for their records, and attends to everything
//! that must go on meanwhile, however long the flow is full.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use headrace_connector::{Bookmarks, Intake};
use headrace_core::{LaneId, Room};

use crate::bookmark::Bookmark;
use crate::catalog::{self, Table};
use crate::changes::Changes;
use crate::client::{Connection, Message, READ_WAIT, identifier};
use crate::config::Settings;
use crate::copy::{self, TableCopy};
use crate::gather::Gather;
use crate::halt::{Halt, Result};
use crate::lsn::Lsn;
use crate::pgoutput::status_update;
use crate::progress::SharedProgress;
use crate::publication::Note;

/// A batch that is not full goes out when the server pauses for this long, or is this old.
const PAUSE: Duration = Duration::from_millis(1);
const BATCH_AGE: Duration = Duration::from_millis(20);
/// How often progress is saved and confirmed.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
/// How often the server is told that we are alive, unless its `wal_sender_timeout` needs more.
const STATUS_EVERY: Duration = Duration::from_secs(1);
/// How often the tables are looked up. This also notices a server that is shutting down, which would
/// otherwise wait for a blocked flow to confirm all that was sent.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Turns the answer to one command into records.
pub trait Decoder {
    /// Returns true if the answer is complete.
    fn decode(
        &mut self,
        message: Message,
        gather: &mut Gather,
        catalog: &mut Connection,
    ) -> Result<bool>;

    /// Gives a new batch the attributes that all its records share.
    fn label(&self, gather: &mut Gather);

    /// Whether a pause in the messages means that the server has nothing more to send.
    fn is_at_rest(&self) -> bool;
}

/// A database that is ready to be read.
pub struct Prepared<'a> {
    /// An ordinary connection, for the catalog and the note.
    pub control: Connection<'a>,
    /// The replication connection. If a table is to be copied, it is in the copy's transaction.
    pub data: Connection<'a>,
    pub slot: String,
    pub publication: String,
    pub tables: Vec<Table>,
    /// It has each of the tables, in the same order.
    pub note: Note,
    /// How far the slot has moved.
    pub confirmed: Lsn,
    /// What finished before this connection.
    pub bookmark: Bookmark,
}

/// What differs between a source with a slot of its own and one that feeds tables.
pub struct Owner<'a> {
    pub settings: &'a Settings,
    pub intake: &'a dyn Intake,
    pub is_over: &'a dyn Fn() -> bool,
    pub bookmarks: Option<&'a dyn Bookmarks>,
    /// It is called once, when all the rows of the copy have finished. The slot moves only after that.
    pub on_copied: &'a dyn Fn(&mut Prepared) -> Result<()>,
}

pub struct Reader<'a> {
    owner: Owner<'a>,
    database: Prepared<'a>,
    lane: LaneId,
    progress: Arc<SharedProgress>,
    gather: Gather,
    is_copied: bool,
    has_backlog: bool,
    /// Once the log is being read, how often the server must hear from us.
    status_every: Option<Duration>,
    last_status: Instant,
    last_commit: Instant,
    last_check: Instant,
}

impl<'a> Reader<'a> {
    pub fn new(
        owner: Owner<'a>,
        database: Prepared<'a>,
        lane: LaneId,
        progress: Arc<SharedProgress>,
    ) -> Self {
        let now = Instant::now();
        Self {
            gather: Gather::new(owner.settings.blobs.clone()),
            owner,
            database,
            lane,
            progress,
            is_copied: false,
            has_backlog: true,
            status_every: None,
            last_status: now,
            last_commit: now,
            last_check: now,
        }
    }

    /// Copies the tables that need it, and then reads the log until something ends that.
    pub fn read(&mut self) -> Halt {
        self.owner.intake.waiting_for(None);
        match self.copy().and_then(|()| self.follow()) {
            Ok(()) => Halt::Unavailable("it has ended the replication".into()),
            Err(halt) => halt,
        }
    }

    /// Commits the last cuts, as far as the server can still be reached.
    pub fn close(mut self) {
        self.take_cuts();
        _ = self.commit();
        self.database.data.close();
    }

    fn copy(&mut self) -> Result<()> {
        let Prepared { tables, note, .. } = &self.database;
        let pairs = tables.iter().zip(&note.tables).filter(|(_, followed)| !followed.is_copied);
        let wanted: Vec<_> =
            pairs.map(|(table, followed)| (table.clone(), followed.since.clone())).collect();
        if !wanted.is_empty() {
            let Prepared { data, control, .. } = &mut self.database;
            copy::lock(data, control, wanted.iter().map(|(table, _)| table))?;
            for (table, since) in wanted {
                let (settings, name) = (self.owner.settings, table.qualified.clone());
                tracing::info!(node = %settings.node, "copying the rows of {name}");
                let Prepared { data, bookmark, .. } = &mut self.database;
                let mut copy = TableCopy::begin(data, settings, table, since, bookmark)?;
                self.pump(&mut copy)?;
            }
            self.database.data.execute("COMMIT")?;
        }
        self.progress.lock().end_copy();
        Ok(())
    }

    fn follow(&mut self) -> Result<()> {
        let Prepared { data, slot, publication, note, bookmark, .. } = &mut self.database;
        let timeout = "(SELECT setting::int FROM pg_settings WHERE name = 'wal_sender_timeout')";
        let timeout =
            Some(Duration::from_millis(data.evaluate(timeout)?)).filter(|it| !it.is_zero());
        let earliest = note.tables.iter().map(|it| it.since.lsn).min().unwrap_or_default();
        let start = bookmark.changes.first_gap().commit.max(earliest);
        // Both names have only letters, digits and underscores.
        let (slot, publication) = (identifier(slot), identifier(publication));
        data.begin(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {start} \
             (proto_version '1', publication_names '{publication}')"
        ))?;
        self.status_every = Some(timeout.map_or(STATUS_EVERY, |it| STATUS_EVERY.min(it / 4)));
        let mut changes = Changes::new(self.owner.settings, &self.database);
        self.pump(&mut changes)
    }

    /// Admits the records of an answer, until it is complete.
    fn pump(&mut self, decoder: &mut impl Decoder) -> Result<()> {
        let intake = self.owner.intake;
        loop {
            self.attend()?;
            let room = intake.room(self.lane);
            if room.is_empty() {
                intake.wait(Some(COMMIT_EVERY));
                continue;
            }
            decoder.label(&mut self.gather);
            let outcome = self.fill(decoder, room);
            // What was gathered before an error is good.
            let (arrival, admitted) = self.gather.take();
            self.progress.lock().admit(admitted);
            let has_backlog = !arrival.batch.is_empty() || !decoder.is_at_rest();
            if !arrival.batch.is_empty() {
                intake.admit(self.lane, arrival);
            }
            if std::mem::replace(&mut self.has_backlog, has_backlog) != has_backlog {
                intake.report_backlog(self.lane, has_backlog);
            }
            if outcome? {
                return Ok(());
            }
        }
    }

    /// Gathers one batch. Returns true if the answer is complete.
    fn fill(&mut self, decoder: &mut impl Decoder, room: Room) -> Result<bool> {
        let (Prepared { data, control, .. }, began) = (&mut self.database, Instant::now());
        while !self.gather.fills(room) {
            if data.has_message() {
                if decoder.decode(data.take()?, &mut self.gather, control)? {
                    return Ok(true);
                }
                continue;
            }
            let wait = if self.gather.batch.is_empty() { READ_WAIT } else { PAUSE };
            if began.elapsed() >= BATCH_AGE || !data.receive(wait)? {
                break;
            }
        }
        Ok(false)
    }

    fn attend(&mut self) -> Result<()> {
        if (self.owner.is_over)() {
            return Err(Halt::Over);
        }
        self.take_cuts();
        if self.last_commit.elapsed() >= COMMIT_EVERY {
            self.commit()?;
        }
        if self.last_check.elapsed() >= CHECK_EVERY {
            let Prepared { control, tables, publication, .. } = &mut self.database;
            catalog::check_unaltered(control, tables, publication)?;
            self.last_check = Instant::now();
        }
        Ok(())
    }

    fn take_cuts(&mut self) {
        for cut in self.owner.intake.cuts().iter().filter(|cut| cut.lane == self.lane) {
            self.progress.lock().take(cut);
        }
    }

    /// Makes progress last: in the bookmark, then in the note, and then in the slot.
    fn commit(&mut self) -> Result<()> {
        self.last_commit = Instant::now();
        if let Some(bookmarks) = self.owner.bookmarks {
            self.progress.lock().save(bookmarks);
        }
        if !self.is_copied && self.progress.lock().has_finished_copy() {
            (self.owner.on_copied)(&mut self.database)?;
            self.progress.lock().forget_copy();
            self.is_copied = true;
        }
        let Some(status_every) = self.status_every else { return Ok(()) };
        let (reached, confirmed) =
            (self.progress.lock().confirmable(), &mut self.database.confirmed);
        let moves = self.is_copied && reached > *confirmed;
        if moves {
            *confirmed = reached;
        }
        if moves || self.last_status.elapsed() >= status_every {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.database.data.send_data(&status_update(*confirmed, now.as_millis() as i64))?;
            self.last_status = Instant::now();
        }
        Ok(())
    }
}
