//! The source with a slot of its own, which outlasts connections, runs and hosts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use headrace_connector::{Bookmarks, Intake, Phase, Source};
use headrace_core::{LaneId, LaneSetup};

use crate::bookmark::Bookmark;
use crate::catalog::{self, Table};
use crate::client::{Connection, Purpose, identifier};
use crate::config::{Settings, Truncate};
use crate::halt::{Halt, Result};
use crate::lsn::Lsn;
use crate::progress::SharedProgress;
use crate::publication::{Followed, Note, Publication};
use crate::reader::{Owner, Prepared, Reader};
use crate::slot::{self, Lifetime, Slot};

const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// When the source must stop, the slot waits this long for the records before that point.
const GRACE: Duration = Duration::from_secs(10);

pub struct SlotSource {
    pub settings: Settings,
    /// The publication has the same name.
    pub slot: String,
    pub bookmarks: Arc<dyn Bookmarks>,
}

impl Source for SlotSource {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        let (server, mut retry) = (&self.settings.server.shown, RETRY);
        while !is_stopping(&*intake) {
            let began = Instant::now();
            match self.read(&intake) {
                Halt::Over => break,
                Halt::Refused(cause) => bail!("{server}: {cause}"),
                Halt::Emptied(what) => bail!(
                    "{server}: {what}, and the log does not name the rows that are gone. Remove \
                     them from where the flow has written them, and run it with `truncate: skip`"
                ),
                Halt::Unavailable(cause) => intake.waiting_for(Some(&format!("{server}: {cause}"))),
            }
            if began.elapsed() > LONGEST_RETRY {
                retry = RETRY;
            }
            rest(&*intake, retry);
            retry = LONGEST_RETRY.min(retry * 2);
        }
        Ok(())
    }
}

impl SlotSource {
    /// Connects, and reads in a lane of its own until something ends that.
    fn read(&self, intake: &Arc<dyn Intake>) -> Halt {
        let is_over = || is_stopping(&**intake);
        let database = match self.prepare(&**intake, &is_over) {
            Ok(database) => database,
            Err(halt) => return halt,
        };
        let progress = Arc::new(SharedProgress::new(database.bookmark.clone()));
        intake.commit_with(progress.clone());
        let lane = intake.open("", LaneSetup { has_backlog: true, ..LaneSetup::default() });
        let owner = Owner {
            settings: &self.settings,
            intake: &**intake,
            is_over: &is_over,
            bookmarks: Some(&*self.bookmarks),
            on_copied: &|database| self.note_copied(database),
        };
        let mut reader = Reader::new(owner, database, lane, progress);
        let halt = reader.read();
        match halt {
            Halt::Over => {}
            // Another host may have the slot next, and its newer rows must not be overwritten from here.
            Halt::Unavailable(_) => withdraw(intake, lane),
            Halt::Refused(_) | Halt::Emptied(_) => intake.finish(&[lane], GRACE),
        }
        reader.close();
        halt
    }

    /// Waits for its turn, checks everything, and only then creates what is missing.
    fn prepare<'a>(
        &self,
        intake: &dyn Intake,
        is_over: &'a dyn Fn() -> bool,
    ) -> Result<Prepared<'a>> {
        let (name, server) = (&*self.slot, &self.settings.server);
        let mut control = Connection::open(server, Purpose::Queries, is_over)?;
        catalog::check_wal_level(&mut control)?;
        let slot = self.await_turn(&mut control, intake)?;
        let tables = catalog::find_tables(&mut control, &self.settings)?;
        let publication = Publication::look_up(&mut control, name)?;
        let mut note = publication.note(&mut control)?;
        self.check_slot(slot.as_ref(), &publication, &note)?;
        let removed = self.match_note(&mut note, &tables, &publication)?;
        let mut statements = publication.removals(&mut control, &removed)?;
        statements.extend(publication.additions(&mut control, &tables)?);
        let has_new_tables = note.tables.len() < tables.len();
        if has_new_tables {
            slot::check_room(&mut control)?;
        }
        let mut data = slot::connect(server, is_over)?;
        let bookmark = self.bookmark(&mut control, &note)?;

        // The publication must be older than the slot, or the first changes could not be decoded.
        note.reader = bookmark.reader;
        statements.push(note.statement(name));
        control.execute(&statements.join("; "))?;
        let mut confirmed = slot.as_ref().and_then(|slot| slot.confirmed).unwrap_or_default();
        if has_new_tables {
            let since = if slot.is_none() {
                let since = slot::create(&mut data, &mut control, intake, name, Lifetime::Lasting)?;
                confirmed = since.lsn;
                since
            } else {
                // Only a new slot gives a snapshot at a known point of the log. It also waits for the
                // transactions that wrote to the tables before they were published.
                let helper = slot::temporary_name();
                let since =
                    slot::create(&mut data, &mut control, intake, &helper, Lifetime::Temporary)?;
                data.execute(&format!("DROP_REPLICATION_SLOT {}", identifier(&helper)))?;
                since
            };
            let followed = |table: &Table| {
                let (oid, name, since) = (table.oid, table.qualified.clone(), since.clone());
                note.of(table).cloned().unwrap_or(Followed { oid, name, since, is_copied: false })
            };
            note.tables = tables.iter().map(followed).collect();
            control.execute(&note.statement(name))?;
        } else if note.tables.iter().any(|table| !table.is_copied) {
            data.execute(slot::BEGIN_COPY)?;
        }
        let (slot, publication) = (name.into(), name.into());
        Ok(Prepared { control, data, slot, publication, tables, note, confirmed, bookmark })
    }

    /// A slot is busy only while its changes are read, so an advisory lock covers the copy too. A host
    /// that freezes loses the lock, because the server then finds its connection idle.
    fn await_turn(&self, control: &mut Connection, intake: &dyn Intake) -> Result<Option<Slot>> {
        control.execute("SET idle_session_timeout = '60s'")?;
        let (lock, mut has_lock) =
            (format!("pg_try_advisory_lock({})", slot::lock_key(&self.slot)), false);
        while !is_stopping(intake) {
            has_lock = has_lock || control.evaluate::<bool>(&lock)?;
            let slot = slot::look_up(control, &self.slot)?;
            if has_lock && slot.as_ref().is_none_or(|slot| !slot.is_active || !slot.is_fit) {
                return Ok(slot);
            }
            intake.waiting_for(Some(&format!("another reader has the slot `{}`", self.slot)));
            rest(intake, RETRY / 2);
        }
        Err(Halt::Over)
    }

    fn check_slot(
        &self,
        slot: Option<&Slot>,
        publication: &Publication,
        note: &Note,
    ) -> Result<()> {
        let name = &self.slot;
        let drop_slot = format!("SELECT pg_drop_replication_slot('{name}')");
        let drop_publication = format!("DROP PUBLICATION {}", identifier(name));
        let afresh =
            "To start again with a new copy, remove the rows that the flow has written, and run";
        Err(Halt::Refused(match slot {
            Some(slot) if !slot.is_fit => format!(
                "the slot `{name}` is for another database or another kind of reader. Choose another \
                 `slot`"
            ),
            Some(_) if !publication.exists() => format!(
                "there is a slot `{name}`, and no publication of that name. If the slot is another \
                 program's, choose another `slot`. {afresh} `{drop_slot}`"
            ),
            Some(slot) if slot.is_lost => format!(
                "the slot `{name}` is lost: the server has removed changes that were not read yet, as \
                 `max_slot_wal_keep_size` lets it. {afresh} `{drop_slot}; {drop_publication}`"
            ),
            None if !note.tables.is_empty() => format!(
                "the slot `{name}` is lost: it has been dropped, or this server never had it, so \
                 changes may have been missed. {afresh} `{drop_publication}`"
            ),
            _ => return Ok(()),
        }))
    }

    /// Leaves in the note those of `tables` that have been published without a break, in their order.
    /// Returns the OIDs of the tables that are no longer wanted.
    fn match_note(
        &self,
        note: &mut Note,
        tables: &[Table],
        publication: &Publication,
    ) -> Result<Vec<u32>> {
        let mut kept = Vec::new();
        for table in tables {
            let name = &table.qualified;
            let what = match note.of(table) {
                Some(followed) if publication.has(table.oid) => {
                    kept.push(Followed { name: name.clone(), ..followed.clone() });
                    continue;
                }
                Some(_) => format!("the table {name} was taken out of the publication"),
                None if note.tables.iter().any(|followed| followed.name == *name) => {
                    format!("the table {name} was replaced by another")
                }
                None => continue,
            };
            match self.settings.truncate {
                Truncate::Stop => return Err(Halt::Emptied(what)),
                Truncate::Skip => {
                    tracing::warn!(node = %self.settings.node, "{what}, so it is copied again")
                }
            }
        }
        let before = std::mem::replace(&mut note.tables, kept).into_iter().map(|it| it.oid);
        Ok(before.filter(|&oid| tables.iter().all(|table| table.oid != oid)).collect())
    }

    /// The stored bookmark if the slot was last read from this data directory, or else an empty one.
    fn bookmark(&self, control: &mut Connection, note: &Note) -> Result<Bookmark> {
        let stored = Bookmark::load(&*self.bookmarks)?.filter(|it| it.reader == note.reader);
        let Some(mut bookmark) = stored else {
            let bookmark = Bookmark { reader: fastrand::u64(1..1 << 53), ..Bookmark::default() };
            self.bookmarks.save(&[bookmark.change()])?;
            return Ok(bookmark);
        };
        let (read, end) =
            (bookmark.changes.end().commit, control.evaluate::<Lsn>("pg_current_wal_lsn()")?);
        if read > end {
            return Err(Halt::Refused(format!(
                "its log ends at {end}, and the source has read up to {read}, so the database has \
                 gone back in time. To start again with a new copy, remove the rows that the flow has \
                 written, and drop the slot and the publication `{}`",
                self.slot
            )));
        }
        let is_pending =
            |since| note.tables.iter().any(|it| !it.is_copied && it.since.lsn == since);
        bookmark.rows.retain(|(heap, _)| is_pending(heap.since));
        Ok(bookmark)
    }

    fn note_copied(&self, Prepared { control, note, .. }: &mut Prepared) -> Result<()> {
        if note.tables.iter().any(|table| !table.is_copied) {
            let mut finished = note.clone();
            finished.tables.iter_mut().for_each(|table| table.is_copied = true);
            control.execute(&finished.statement(&self.slot))?;
            tracing::info!(node = %self.settings.node, "the copy has finished");
        }
        Ok(())
    }
}

/// Takes the lane out of the flow, and waits until no save can change its bookmark any more.
fn withdraw(intake: &Arc<dyn Intake>, lane: LaneId) {
    intake.withdraw(&[lane]);
    let Some(state) = intake.clone().state() else { return };
    let save = state.request_save();
    while !state.has_saved(save) && !is_stopping(&**intake) {
        intake.wait(None);
    }
}

fn rest(intake: &dyn Intake, time: Duration) {
    let until = Instant::now() + time;
    while Instant::now() < until && !is_stopping(intake) {
        intake.wait(Some(until.saturating_duration_since(Instant::now())));
    }
}

fn is_stopping(intake: &dyn Intake) -> bool {
    matches!(intake.phase(), Phase::Stopping { .. })
}
