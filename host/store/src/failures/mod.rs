//! The failure store: records that reached a `failure` that no node reads.

mod causes;
mod claims;
mod filter;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_core::attribute::{
    ERROR_ATTEMPTS, ERROR_KIND, ERROR_MESSAGE, ERROR_PLUGIN, ERROR_PROCESSOR,
};
use headrace_core::{
    Batch, ErrorKind, FlowFile, FlowFileId, HIDDEN, History, LaneName, Origin, Record, SUCCESS,
    Time,
};
use rusqlite::{Connection, OptionalExtension};

pub use self::causes::{CauseGroup, Causes};
pub use self::claims::{Claims, UnsettledClaim};
pub use self::filter::{Filter, View};
use crate::blobs::BlobFiles;
use crate::codec;
use crate::database::{Database, Durability, Purpose};
use crate::error::{Cause, Result};
use crate::queues::Draft;
use crate::records::{self, Parcel};
use crate::sensitive::Cutoffs;

/// Commands work a page at a time, so that they never hold a running host up for long.
const PAGE_RECORDS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
/// About what a row takes besides its record.
const ROW_OVERHEAD: u64 = 128;
/// What a [`Failure`] is made from.
const COLUMNS: &str = "id, at, node, lane, flowfile, record";
/// The attributes that a record gains by failing.
const ERROR_ATTRIBUTES: [&str; 5] =
    [ERROR_KIND, ERROR_MESSAGE, ERROR_PROCESSOR, ERROR_PLUGIN, ERROR_ATTEMPTS];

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub records: u64,
    pub bytes: u64,
}

impl Failure {
    /// A failure that is not in the store, and so has no id here. `batch` has its one record.
    pub fn kept_elsewhere(at: Time, lane: String, batch: Batch) -> Self {
        let node = batch.get(0).attribute(ERROR_PROCESSOR).unwrap_or_default().into_owned();
        Self { id: 0, at, node, lane, flowfile: History::NO_FLOWFILE, batch }
    }

    /// The record as it failed, with its `error.*` attributes.
    pub fn record(&self) -> Record<'_> {
        self.batch.get(0)
    }

    /// The record as the node got it.
    pub fn original(&self) -> FlowFile {
        let mut flowfile = FlowFile::from(self.record());
        for name in ERROR_ATTRIBUTES {
            flowfile.attributes.remove(name);
        }
        flowfile
    }

    /// Whether it is input that its source could not read, and so never became a record of the flow.
    pub fn is_unreadable(&self) -> bool {
        LaneName::from_stored(&self.lane).source() == self.node
    }

    /// Whether this view hides the record's content, key, headers and attributes.
    pub fn is_hidden(&self, view: View) -> bool {
        view == View::Masked && self.record().is_sensitive()
    }

    pub fn message(&self, view: View) -> Cow<'_, str> {
        let kind = || ErrorKind::from_name(&self.record().attribute(ERROR_KIND)?);
        if self.is_hidden(view) && kind().is_none_or(ErrorKind::may_quote_record) {
            return HIDDEN.into();
        }
        self.record().attribute(ERROR_MESSAGE).unwrap_or_default()
    }

    pub fn origin(&self, view: View) -> Option<Origin> {
        match view {
            View::Masked => self.record().shown_origin(),
            View::Whole => self.record().origin(),
        }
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
            for Parcel { lane, batch, history, from_disk, .. } in parcels {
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
        let mut counts = BTreeMap::<(String, String), u64>::new();
        if filter.needs_record() {
            for failure in self.list(filter)? {
                let failure = failure?;
                let kind = failure.record().attribute(ERROR_KIND).unwrap_or_default().into_owned();
                *counts.entry((failure.node, kind)).or_default() += 1;
            }
        } else {
            self.database.read(|db| {
                filter.select(db, "node, kind, count(*)", &ALL, "GROUP BY node, kind", |row| {
                    counts.insert((row.get(0)?, row.get(1)?), row.get::<_, i64>(2)? as u64);
                    Ok(true)
                })
            })?;
        }
        Ok(counts.into_iter().map(|((node, kind), count)| (node, kind, count)).collect())
    }

    /// Those that match, grouped by their cause.
    pub fn causes(&self, filter: &Filter) -> Result<Causes> {
        Causes::of(self.list(filter)?, filter.view)
    }

    /// Those that match and are there now, oldest first.
    pub fn list(&self, filter: &Filter) -> Result<impl Iterator<Item = Result<Failure>>> {
        self.scan(filter, Order::OldestFirst, PAGE_RECORDS)
    }

    /// The newest `limit` that match, newest first.
    pub fn latest(&self, filter: &Filter, limit: usize) -> Result<Vec<Failure>> {
        let page = if filter.needs_record() { PAGE_RECORDS } else { limit };
        self.scan(filter, Order::NewestFirst, page)?.take(limit).collect()
    }

    /// Each of these flowfiles that the store has, with its id there and the time that it came.
    pub(crate) fn with_flowfiles(
        &self,
        flowfiles: &BTreeSet<FlowFileId>,
    ) -> Result<Vec<(FlowFileId, u64, Time)>> {
        let ids = serde_json::json!(Vec::from_iter(flowfiles.iter().map(|id| id.0))).to_string();
        self.database.read(|db| {
            let mut select = db.prepare(
                "SELECT flowfile, id, at FROM failures
                 WHERE flowfile IN (SELECT value FROM json_each(?))",
            )?;
            let found = select.query_map([ids], |row| {
                let (flowfile, id, at): (i64, i64, i64) = row.try_into()?;
                Ok((FlowFileId(flowfile as u64), id as u64, Time::from_millis(at)))
            })?;
            Ok(found.collect::<Result<_, _>>()?)
        })
    }

    /// Moves those that match to the back of the stored queue of the node that failed them, or of
    /// `to`, with no attempts counted. Returns how many. `tell` hears of each group that has gone.
    pub(crate) fn replay(
        &self,
        filter: &Filter,
        to: Option<&str>,
        now: Time,
        mut tell: impl FnMut(&[FlowFileId], &str),
    ) -> Result<u64> {
        let mut total = 0;
        for chosen in self.matching_ids(filter)?.chunks(PAGE_RECORDS) {
            let (filter, mut ids) = (Filter { ids: chosen.to_vec(), ..Filter::default() }, ALL);
            while ids != NONE {
                let mut page = Vec::new();
                // The page is read in the transaction, so that two commands cannot both replay it.
                self.database.write(Durability::Synced, |db| {
                    self.page(db, &filter, Order::OldestFirst, PAGE_RECORDS, &mut ids, &mut page)?;
                    for alike in page.chunk_by(|a, b| (&a.node, &a.lane) == (&b.node, &b.lane)) {
                        enqueue(db, alike, to.unwrap_or(&alike[0].node), now)?;
                    }
                    delete(db, page.iter().map(|failure| failure.id))
                })?;
                let mut by_node = BTreeMap::<&str, Vec<FlowFileId>>::new();
                for failure in &page {
                    by_node.entry(to.unwrap_or(&failure.node)).or_default().push(failure.flowfile);
                }
                by_node.iter().for_each(|(node, flowfiles)| tell(flowfiles, node));
                total += page.len() as u64;
                if page.last().map(|last| &last.id) == chosen.last() {
                    break;
                }
            }
        }
        Ok(total)
    }

    /// Deletes those that match, and returns how many. `tell` hears of each group that has gone.
    pub(crate) fn remove(
        &self,
        filter: &Filter,
        mut tell: impl FnMut(&[FlowFileId]),
    ) -> Result<u64> {
        let mut total = 0;
        for chosen in self.matching_ids(filter)?.chunks(PAGE_RECORDS) {
            let gone =
                self.database.write(Durability::Synced, |db| delete(db, chosen.iter().copied()))?;
            tell(&gone);
            total += gone.len() as u64;
        }
        Ok(total)
    }

    /// It reads no record unless the filter needs that, so a damaged one can be chosen too.
    fn matching_ids(&self, filter: &Filter) -> Result<Vec<u64>> {
        if filter.needs_record() {
            return self.list(filter)?.map(|failure| Ok(failure?.id)).collect();
        }
        let mut ids = Vec::new();
        self.database.read(|db| {
            filter.select(db, "id", &ALL, "ORDER BY id", |row| {
                ids.push(row.get::<_, i64>(0)? as u64);
                Ok(true)
            })
        })?;
        Ok(ids)
    }

    /// Those that match and are there now, read `page_records` at a time.
    fn scan(
        &self,
        filter: &Filter,
        order: Order,
        page_records: usize,
    ) -> Result<impl Iterator<Item = Result<Failure>>> {
        let mut ids = self.ids()?;
        let pages = std::iter::from_fn(move || {
            // It outlives the read, since letting go of a blob reads the database too.
            let mut page = Vec::new();
            let read =
                |db: &Connection| self.page(db, filter, order, page_records, &mut ids, &mut page);
            match self.database.read(read) {
                Ok(()) if page.is_empty() => None,
                Ok(()) => Some(page.into_iter().map(Ok).collect()),
                Err(error) => {
                    ids = NONE;
                    Some(vec![Err(error)])
                }
            }
        });
        let if_matching = move |failure: Result<Failure>| {
            let failure = failure?;
            let matches = filter.matches_record(&failure).map_err(|error| {
                // A blob's reader has already said which file is at fault.
                error
                    .downcast()
                    .unwrap_or_else(|error| Cause::from(error).at("read", self.database.path()))
            });
            Ok(matches?.then_some(failure))
        };
        Ok(pages.flatten().map(if_matching).filter_map(Result::transpose))
    }

    /// The ids so far. A replayed record that fails again gets a later one, and is not met twice.
    fn ids(&self) -> Result<Ids> {
        const LAST: &str = "SELECT coalesce(max(id), 0) FROM failures";
        self.database.read(|db| Ok(0..=db.query_row(LAST, (), |row| row.get::<_, i64>(0))? as u64))
    }

    /// Takes the next failures whose columns match off `ids`, and puts them into `page`.
    fn page(
        &self,
        db: &Connection,
        filter: &Filter,
        order: Order,
        records: usize,
        ids: &mut Ids,
        page: &mut Vec<Failure>,
    ) -> Result<(), Cause> {
        let (cutoffs, mut bytes) = (Cutoffs::read(db)?, 0);
        let arrangement = match order {
            Order::OldestFirst => "ORDER BY id",
            Order::NewestFirst => "ORDER BY id DESC",
        };
        filter.select(db, COLUMNS, ids, arrangement, |row| {
            bytes += codec::column(row, 5)?.len();
            page.push(self.failure(row, &cutoffs)?);
            Ok(page.len() < records && bytes < PAGE_BYTES)
        })?;
        *ids = page.last().map_or(NONE, |last| match order {
            Order::OldestFirst => last.id + 1..=*ids.end(),
            Order::NewestFirst => *ids.start()..=last.id - 1,
        });
        Ok(())
    }

    fn failure(&self, row: &rusqlite::Row<'_>, cutoffs: &Cutoffs) -> Result<Failure, Cause> {
        let id = row.get::<_, i64>(0)? as u64;
        let record = codec::unseal(codec::column(row, 5)?)
            .map_err(|_| Cause::Repairable(format!("failure {id} does not match its checksum")))?;
        let (at, lane) = (Time::from_millis(row.get(1)?), row.get(3)?);
        let (node, flowfile): (String, _) = (row.get(2)?, FlowFileId(row.get::<_, i64>(4)? as u64));
        let mut batch = records::decode(record, &self.blobs)?;
        if cutoffs.hides(&node, flowfile) {
            batch = batch.marked_sensitive();
        }
        Ok(Failure { id, at, node, lane, flowfile, batch })
    }
}

type Ids = std::ops::RangeInclusive<u64>;
/// No failure has the id 0.
const NONE: Ids = 0..=0;
const ALL: Ids = 0..=u64::MAX;

#[derive(Clone, Copy)]
enum Order {
    OldestFirst,
    NewestFirst,
}

/// Puts failures of one lane into the stored queue of `node`, as they were before they failed.
fn enqueue(db: &Connection, failures: &[Failure], node: &str, now: Time) -> Result<(), Cause> {
    let history = |failure: &Failure| History {
        id: failure.flowfile,
        attempts: 0,
        came_by: SUCCESS.into(),
        arrived: now,
        penalized_until: None,
    };
    let originals: Batch = failures.iter().map(Failure::original).collect();
    let parcel = Parcel {
        lane: &failures[0].lane,
        batch: &originals.with_sensitivity(|row, _| failures[row].record().sensitivity()),
        history: failures.iter().map(history).collect(),
        from_disk: true,
        is_provisional: false,
    };
    for draft in Draft::of(&parcel) {
        draft.insert(db, node)?;
    }
    Ok(())
}

/// Returns the flowfiles of those that were still there.
fn delete(db: &Connection, ids: impl Iterator<Item = u64>) -> Result<Vec<FlowFileId>, Cause> {
    let mut delete = db.prepare_cached("DELETE FROM failures WHERE id = ? RETURNING flowfile")?;
    let mut gone = Vec::new();
    for id in ids {
        let flowfile = delete.query_row([id as i64], |row| row.get::<_, i64>(0)).optional()?;
        gone.extend(flowfile.map(|id| FlowFileId(id as u64)));
    }
    Ok(gone)
}

fn totals(db: &Connection) -> Result<Totals, Cause> {
    let (records, bytes): (i64, i64) =
        db.query_row("SELECT records, size FROM failure_totals", (), |row| row.try_into())?;
    Ok(Totals { records: records as u64, bytes: bytes as u64 })
}
