//! The failure store: records that reached a `failure` that no node reads.

use std::sync::Arc;

use headrace_core::attribute::{
    ERROR_ATTEMPTS, ERROR_KIND, ERROR_MESSAGE, ERROR_PLUGIN, ERROR_PROCESSOR,
};
use headrace_core::{Batch, ErrorKind, FlowFile, FlowFileId, History, Record, SUCCESS, Time};
use rusqlite::{Connection, named_params};

use crate::blobs::BlobFiles;
use crate::codec;
use crate::database::{Database, Durability, Purpose};
use crate::error::{Cause, Result};
use crate::queues::Draft;
use crate::records::{self, Parcel};

/// Commands work a page at a time, so that they never hold a running host up for long.
const PAGE_RECORDS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
/// About what a row takes besides its record.
const ROW_OVERHEAD: u64 = 128;
/// What a [`Failure`] is made from.
const COLUMNS: &str = "id, at, node, lane, flowfile, record";

#[derive(Clone)]
pub struct Failures {
    pub(crate) database: Arc<Database>,
    pub(crate) blobs: BlobFiles,
}

#[derive(Clone, Debug)]
pub struct Failure {
    /// Counts from 1, and is never used again.
    pub id: u64,
    pub at: Time,
    /// Where it failed.
    pub node: String,
    pub lane: String,
    pub flowfile: FlowFileId,
    /// Of one record.
    batch: Batch,
}

/// Failures that match all of this. An empty list matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub ids: Vec<u64>,
    pub nodes: Vec<String>,
    pub kinds: Vec<ErrorKind>,
    pub since: Option<Time>,
    /// Exclusive.
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub records: u64,
    pub bytes: u64,
}

impl Failure {
    /// The record as it failed, with its `error.*` attributes.
    pub fn record(&self) -> Record<'_> {
        self.batch.get(0)
    }

    /// The record as the node got it.
    pub fn original(&self) -> FlowFile {
        let mut flowfile = FlowFile::from(self.record());
        for name in [ERROR_KIND, ERROR_MESSAGE, ERROR_PROCESSOR, ERROR_PLUGIN, ERROR_ATTEMPTS] {
            flowfile.attributes.remove(name);
        }
        flowfile
    }
}

impl Failures {
    /// Stores records, in order, while the store holds less than `limit` bytes and the disk has
    /// room. Returns how many, which is none only at the limit. When it returns they survive a crash.
    pub fn add(&self, parcels: &[Parcel<'_>], now: Time, limit: u64) -> Result<usize> {
        parcels.iter().try_for_each(|parcel| self.blobs.sync(parcel.batch))?;
        self.database.write(Durability::Synced, |db| {
            let room = |purpose| self.database.room(db, purpose);
            let (for_intake, for_progress) = (room(Purpose::Intake)?, room(Purpose::Progress)?);
            let mut insert =
                db.prepare_cached("INSERT INTO failures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
            let (mut held, mut written, mut added) = (totals(db)?.bytes, 0, 0);
            for Parcel { lane, batch, history, from_disk } in parcels {
                for (record, history) in batch.iter().zip(history) {
                    if held >= limit {
                        return Ok(added);
                    }
                    let mut bytes = Vec::new();
                    records::append(&mut bytes, std::iter::once(record));
                    written += bytes.len() as u64 + ROW_OVERHEAD;
                    if written > if *from_disk { for_progress } else { for_intake } {
                        return if added == 0 { Err(Cause::Full) } else { Ok(added) };
                    }
                    let blob = records::blob_id(record);
                    let size = bytes.len() as u64 + blob.map_or(0, |_| record.content().size());
                    insert.execute((
                        now.as_millis(),
                        record.attribute(ERROR_PROCESSOR).unwrap_or_default(),
                        record.attribute(ERROR_KIND).unwrap_or_default(),
                        lane,
                        history.id.0 as i64,
                        size as i64,
                        blob,
                        codec::seal(bytes),
                    ))?;
                    (held, added) = (held + size, added + 1);
                }
            }
            Ok(added)
        })
    }

    pub fn totals(&self) -> Result<Totals> {
        self.database.read(totals)
    }

    /// How many match, for each node and kind.
    pub fn count(&self, filter: &Filter) -> Result<Vec<(String, String, u64)>> {
        self.database.read(|db| {
            let mut counts = Vec::new();
            let group = "GROUP BY node, kind";
            filter.select(db, "node, kind, count(*)", &(0..=u64::MAX), group, |row| {
                counts.push((row.get(0)?, row.get(1)?, row.get::<_, i64>(2)? as u64));
                Ok(true)
            })?;
            Ok(counts)
        })
    }

    /// Those that match and are there now, oldest first.
    pub fn list(&self, filter: &Filter) -> Result<impl Iterator<Item = Result<Failure>>> {
        let mut ids = self.ids()?;
        let pages = std::iter::from_fn(move || {
            // It outlives the read, since letting go of a blob reads the database too.
            let mut page = Vec::new();
            match self.database.read(|db| self.page(db, filter, &mut ids, &mut page)) {
                Ok(()) if page.is_empty() => None,
                Ok(()) => Some(page.into_iter().map(Ok).collect()),
                Err(error) => {
                    ids = NONE;
                    Some(vec![Err(error)])
                }
            }
        });
        Ok(pages.flatten())
    }

    /// The newest `limit` that match and have an id below `before`, newest first.
    pub fn latest(
        &self,
        filter: &Filter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Failure>> {
        let ids = 0..=before.map_or(u64::MAX, |before| before.saturating_sub(1));
        // It outlives the read, since letting go of a blob reads the database too.
        let mut latest = Vec::new();
        self.database.read(|db| {
            filter.select(db, COLUMNS, &ids, "ORDER BY id DESC", |row| {
                if latest.len() < limit {
                    latest.push(self.failure(row)?);
                }
                Ok(latest.len() < limit)
            })
        })?;
        Ok(latest)
    }

    /// Moves those that match to the back of the stored queue of the node that failed them, or of
    /// `to`, with no attempts counted. Returns how many.
    pub(crate) fn replay(&self, filter: &Filter, to: Option<&str>, now: Time) -> Result<u64> {
        let mut ids = self.ids()?;
        self.in_pages(|db| {
            let mut page = Vec::new();
            self.page(db, filter, &mut ids, &mut page)?;
            for alike in page.chunk_by(|a, b| (&a.node, &a.lane) == (&b.node, &b.lane)) {
                let history = |failure: &Failure| History {
                    id: failure.flowfile,
                    attempts: 0,
                    came_by: SUCCESS.into(),
                    arrived: now,
                    penalized_until: None,
                };
                let parcel = Parcel {
                    lane: &alike[0].lane,
                    batch: &alike.iter().map(Failure::original).collect(),
                    history: alike.iter().map(history).collect(),
                    from_disk: true,
                };
                for draft in Draft::of(&parcel) {
                    draft.insert(db, to.unwrap_or(&alike[0].node))?;
                }
            }
            Ok(page.iter().map(|failure| failure.id).collect())
        })
    }

    /// Deletes those that match, without reading them: a damaged one can go too. Returns how many.
    pub(crate) fn remove(&self, filter: &Filter) -> Result<u64> {
        let mut ids = self.ids()?;
        self.in_pages(|db| {
            let mut page = Vec::new();
            filter.select(db, "id", &ids, "ORDER BY id", |row| {
                page.push(row.get::<_, i64>(0)? as u64);
                Ok(page.len() < PAGE_RECORDS)
            })?;
            ids = page.last().map_or(NONE, |last| last + 1..=*ids.end());
            Ok(page)
        })
    }

    /// Deletes the failures that `take` returns, in its transaction, until it returns none.
    fn in_pages(
        &self,
        mut take: impl FnMut(&Connection) -> Result<Vec<u64>, Cause>,
    ) -> Result<u64> {
        let mut total = 0;
        loop {
            let taken: u64 = self.database.write(Durability::Synced, |db| {
                let mut delete = db.prepare_cached("DELETE FROM failures WHERE id = ?")?;
                take(db)?.into_iter().map(|id| Ok(delete.execute([id as i64])? as u64)).sum()
            })?;
            match taken {
                0 => return Ok(total),
                taken => total += taken,
            }
        }
    }

    /// The ids so far. A replayed record that fails again gets a later one, and is not met twice.
    fn ids(&self) -> Result<Ids> {
        const LAST: &str = "SELECT coalesce(max(id), 0) FROM failures";
        self.database.read(|db| Ok(0..=db.query_row(LAST, (), |row| row.get::<_, i64>(0))? as u64))
    }

    /// Takes the first failures off `ids`.
    fn page(
        &self,
        db: &Connection,
        filter: &Filter,
        ids: &mut Ids,
        page: &mut Vec<Failure>,
    ) -> Result<(), Cause> {
        let mut bytes = 0;
        filter.select(db, COLUMNS, ids, "ORDER BY id", |row| {
            bytes += codec::column(row, 5)?.len();
            page.push(self.failure(row)?);
            Ok(page.len() < PAGE_RECORDS && bytes < PAGE_BYTES)
        })?;
        *ids = page.last().map_or(NONE, |last| last.id + 1..=*ids.end());
        Ok(())
    }

    fn failure(&self, row: &rusqlite::Row<'_>) -> Result<Failure, Cause> {
        let id = row.get::<_, i64>(0)? as u64;
        let record = codec::unseal(codec::column(row, 5)?)
            .map_err(|_| Cause::Repairable(format!("failure {id} does not match its checksum")))?;
        Ok(Failure {
            id,
            at: Time::from_millis(row.get(1)?),
            node: row.get(2)?,
            lane: row.get(3)?,
            flowfile: FlowFileId(row.get::<_, i64>(4)? as u64),
            batch: records::decode(record, &self.blobs)?,
        })
    }
}

type Ids = std::ops::RangeInclusive<u64>;
/// No failure has the id 0.
const NONE: Ids = 0..=0;

impl Filter {
    /// Visits the matching rows among `ids`, while `visit` returns true.
    fn select(
        &self,
        db: &Connection,
        columns: &str,
        ids: &Ids,
        arrangement: &str,
        mut visit: impl FnMut(&rusqlite::Row<'_>) -> Result<bool, Cause>,
    ) -> Result<(), Cause> {
        let mut select = db.prepare_cached(&format!(
            "SELECT {columns} FROM failures
             WHERE id BETWEEN :first AND :last AND at >= :since AND at < :until
             AND (:ids = '[]' OR id IN (SELECT value FROM json_each(:ids)))
             AND (:nodes = '[]' OR node IN (SELECT value FROM json_each(:nodes)))
             AND (:kinds = '[]' OR kind IN (SELECT value FROM json_each(:kinds)))
             {arrangement}"
        ))?;
        let id = |id: &u64| i64::try_from(*id).unwrap_or(i64::MAX);
        let kinds: Vec<_> = self.kinds.iter().map(|kind| kind.name()).collect();
        let mut rows = select.query(named_params! {
            ":first": id(ids.start()).max(self.ids.iter().min().map_or(0, id)),
            ":last": id(ids.end()).min(self.ids.iter().max().map_or(i64::MAX, id)),
            ":since": self.since.map_or(i64::MIN, Time::as_millis),
            ":until": self.until.map_or(i64::MAX, Time::as_millis),
            ":ids": serde_json::json!(self.ids).to_string(),
            ":nodes": serde_json::json!(self.nodes).to_string(),
            ":kinds": serde_json::json!(kinds).to_string(),
        })?;
        while let Some(row) = rows.next()? {
            if !visit(row)? {
                break;
            }
        }
        Ok(())
    }
}

fn totals(db: &Connection) -> Result<Totals, Cause> {
    let (records, bytes): (i64, i64) =
        db.query_row("SELECT records, size FROM failure_totals", (), |row| row.try_into())?;
    Ok(Totals { records: records as u64, bytes: bytes as u64 })
}
