//! Records that wait on disk for a node: its durable queue, and failures that are being replayed.
//!
//! An entry is a batch of one lane. It is written once and read in order of id. As its records
//! finish, only its small list of histories is rewritten, until the entry is deleted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use headrace_core::{Batch, FlowFileId, History, Time};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use crate::blobs::BlobFiles;
use crate::codec;
use crate::database::{Database, Durability, Purpose};
use crate::error::{Cause, Result};
use crate::provisional;
use crate::records::{self, Parcel};
use crate::sensitive::Cutoffs;

/// An entry ends with the record that brings it to this weight. A reader holds one for each lane.
const ENTRY_WEIGHT: usize = 1 << 20;

/// Numbers of records, by node and lane.
type Backlog = BTreeMap<String, BTreeMap<String, u64>>;

#[derive(Clone)]
pub struct Queues {
    pub(crate) database: Arc<Database>,
    pub(crate) blobs: BlobFiles,
}

/// Later entries have higher ids. The default comes before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(pub(crate) i64);

/// The records of an entry that have not finished.
pub struct Entry {
    pub id: EntryId,
    pub batch: Batch,
    /// One for each record.
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    /// The record's place in its entry when that was written. It never changes.
    pub row: u32,
    pub history: History,
}

/// An entry that has just been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub id: EntryId,
    pub records: usize,
}

/// What is left of an entry.
pub struct Progress {
    pub id: EntryId,
    /// In order. With none, the entry is deleted.
    pub left: Vec<Tag>,
    /// Write the entry anew, so that its finished records take no more room.
    pub shrink: bool,
}

/// The tags of neighbours whose rows and ids count up, and that are otherwise alike.
#[derive(Serialize, Deserialize)]
struct Run<'a> {
    row: u32,
    length: u32,
    id: u64,
    attempts: u32,
    came_by: &'a str,
    arrived: u64,
    penalized_until: Option<u64>,
}

impl Queues {
    /// Adds as many records as the disk has room for, in order, and returns their entries: at least
    /// one. No entry has records of two parcels. When it returns they survive a crash, unless they are
    /// provisional.
    pub fn append(&self, node: &str, parcels: &[Parcel<'_>]) -> Result<Vec<Appended>> {
        let mut drafts = Vec::new();
        for parcel in parcels {
            self.blobs.sync(parcel.batch)?;
            drafts.extend(Draft::of(parcel));
        }
        // The transaction that makes provisional entries final syncs them too.
        let can_wait = parcels.iter().all(|parcel| parcel.is_provisional);
        let durability = if can_wait { Durability::Written } else { Durability::Synced };
        self.database.write(durability, |db| {
            let room = |purpose| self.database.room(db, purpose);
            let (for_intake, for_progress) = (room(Purpose::Intake)?, room(Purpose::Progress)?);
            let (mut bytes, mut added) = (0, Vec::new());
            for draft in &drafts {
                bytes += draft.body.len() as u64;
                if bytes > if draft.purpose == Purpose::Intake { for_intake } else { for_progress }
                {
                    return if added.is_empty() { Err(Cause::Full) } else { Ok(added) };
                }
                added.push(Appended { id: draft.insert(db, node)?, records: draft.records });
            }
            Ok(added)
        })
    }

    /// How many records wait, by node and lane. Provisional ones are included.
    pub fn backlog(&self) -> Result<Backlog> {
        self.count("SELECT node, lane, sum(records) FROM queue_entries GROUP BY node, lane")
    }

    /// Like [`backlog`](Self::backlog), but of only the records that the next run would find.
    pub fn final_backlog(&self) -> Result<Backlog> {
        self.count(
            "SELECT node, lane, sum(coalesce(final_records, records)) AS total
             FROM queue_entries LEFT JOIN provisional_entries USING (id)
             GROUP BY node, lane HAVING total > 0",
        )
    }

    /// The nodes that have a lane whose first entry can be read.
    pub fn readable(&self) -> Result<Vec<String>> {
        let first = self.count(
            "SELECT node, lane, 1 FROM queue_entries GROUP BY node, lane
             HAVING min(id) NOT IN (SELECT id FROM provisional_entries)",
        );
        Ok(first?.into_keys().collect())
    }

    fn count(&self, query: &str) -> Result<Backlog> {
        self.database.read(|db| {
            let mut backlog = Backlog::new();
            for row in db.prepare_cached(query)?.query_map((), |row| row.try_into())? {
                let (node, lane, records): (String, String, i64) = row?;
                backlog.entry(node).or_default().insert(lane, records as u64);
            }
            Ok(backlog)
        })
    }

    /// The lane's first entry after `after`, unless that is provisional.
    pub fn next(&self, node: &str, lane: &str, after: EntryId) -> Result<Option<Entry>> {
        self.next_unless(node, lane, after, provisional::contains)
    }

    /// The lane's first entry after `after`, unless it passes the test. The test and the entry see
    /// the database at one moment.
    pub(crate) fn next_unless(
        &self,
        node: &str,
        lane: &str,
        after: EntryId,
        test: impl Fn(&Connection, EntryId) -> Result<bool, Cause>,
    ) -> Result<Option<Entry>> {
        self.database.read(|db| {
            let mut select = db.prepare_cached(
                "SELECT id, histories, body FROM queue_entries LEFT JOIN queue_bodies USING (id)
                 WHERE node = ? AND lane = ? AND id > ? ORDER BY id LIMIT 1",
            )?;
            let mut found = select.query_and_then((node, lane, after.0), |row| {
                let id = EntryId(row.get(0)?);
                if test(db, id)? {
                    return Ok(None);
                }
                let tags = decode_tags(codec::column(row, 1)?)?;
                let cutoffs = Cutoffs::read(db)?;
                let batch = self.decode_body(codec::column(row, 2)?, &tags)?;
                let batch =
                    batch.marked_sensitive_where(|row| cutoffs.hides(node, tags[row].history.id));
                Ok(Some(Entry { id, batch, tags }))
            })?;
            found.next().unwrap_or(Ok(None)).map_err(Cause::repairable)
        })
    }

    /// A power cut may undo this, and then the records are delivered again. It never brings back a
    /// record that [`DataDir::store_cuts`](crate::DataDir::store_cuts) has removed.
    pub fn advance(&self, progress: &[Progress]) -> Result<()> {
        let has_blob = self.database.read(|db| {
            let mut select =
                db.prepare_cached("SELECT 1 FROM queue_entries WHERE id = ? AND blob IS NOT NULL")?;
            for entry in progress.iter().filter(|entry| entry.left.is_empty()) {
                if select.exists([entry.id.0])? {
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        // An entry must not come back without its file.
        let durability = if has_blob { Durability::Synced } else { Durability::Written };
        let blobs = self.database.write(durability, |db| {
            let mut blobs = Vec::new();
            for Progress { id, left, shrink } in progress {
                let mut left = left.clone();
                if !left.is_empty() {
                    let stored = stored_tags(db, *id)?;
                    left.retain(|tag| stored.binary_search_by_key(&tag.row, |it| it.row).is_ok());
                }
                blobs.extend(keep_only(db, *id, &left)?);
                if *shrink && !left.is_empty() {
                    self.shrink(db, id.0, &left)?;
                }
            }
            Ok(blobs)
        })?;
        blobs.into_iter().for_each(|id| self.blobs.let_go(id));
        Ok(())
    }

    fn shrink(&self, db: &Connection, id: i64, left: &[Tag]) -> Result<(), Cause> {
        let batch =
            db.query_row_and_then("SELECT body FROM queue_bodies WHERE id = ?", [id], |row| {
                self.decode_body(codec::column(row, 0)?, left)
            })?;
        let rows: Vec<_> = left.iter().map(|tag| tag.row).collect();
        let body = encode_body(&rows, &batch, 0..batch.len());
        db.execute("UPDATE queue_bodies SET body = ? WHERE id = ?", (body, id))?;
        Ok(())
    }

    /// The records that `wanted` names.
    fn decode_body(&self, body: &[u8], wanted: &[Tag]) -> Result<Batch, Cause> {
        let mut bytes = codec::unseal(body)?;
        let rows: Vec<u32> = codec::take(&mut bytes)?;
        let batch = records::decode(bytes, &self.blobs)?;
        if batch.len() == wanted.len() {
            return Ok(batch);
        }
        let place = |tag: &Tag| match rows.is_empty() {
            true => Some(tag.row as usize).filter(|&row| row < batch.len()),
            false => rows.binary_search(&tag.row).ok(),
        };
        let places: Option<Vec<_>> = wanted.iter().map(place).collect();
        Ok(batch.select(places.ok_or_else(|| Cause::damaged("a queued record is missing"))?))
    }
}

/// Removes records from an entry. Returns the blob that nothing refers to any more, if there is one.
pub(crate) fn remove_rows(
    db: &Connection,
    id: EntryId,
    rows: &[Range<u32>],
) -> Result<Option<u64>, Cause> {
    let (mut tags, mut rows) = (stored_tags(db, id)?, rows.iter().peekable());
    let before = tags.len();
    tags.retain(|tag| {
        while rows.next_if(|range| range.end <= tag.row).is_some() {}
        !rows.peek().is_some_and(|range| range.contains(&tag.row))
    });
    if tags.len() == before { Ok(None) } else { keep_only(db, id, &tags) }
}

/// There are none if the entry has been deleted.
fn stored_tags(db: &Connection, EntryId(id): EntryId) -> Result<Vec<Tag>, Cause> {
    let mut select = db.prepare_cached("SELECT histories FROM queue_entries WHERE id = ?")?;
    let mut found = select.query_and_then([id], |row| decode_tags(codec::column(row, 0)?))?;
    Ok(found.next().transpose()?.unwrap_or_default())
}

/// With no tags it deletes the entry, and returns the entry's blob if it had one.
fn keep_only(db: &Connection, EntryId(id): EntryId, tags: &[Tag]) -> Result<Option<u64>, Cause> {
    if !tags.is_empty() {
        db.prepare_cached("UPDATE queue_entries SET records = ?, histories = ? WHERE id = ?")?
            .execute((tags.len() as i64, encode_tags(tags), id))?;
        return Ok(None);
    }
    let mut select = db.prepare_cached("SELECT blob FROM queue_entries WHERE id = ?")?;
    let blob = select.query_row([id], |row| row.get::<_, Option<i64>>(0)).optional()?;
    delete(db, id)?;
    Ok(blob.flatten().map(|blob| blob as u64))
}

pub(crate) fn delete(db: &Connection, id: i64) -> Result<(), Cause> {
    db.prepare_cached("DELETE FROM queue_bodies WHERE id = ?")?.execute([id])?;
    db.prepare_cached("DELETE FROM queue_entries WHERE id = ?")?.execute([id])?;
    Ok(())
}

/// An entry that is ready to be inserted.
pub(crate) struct Draft<'a> {
    lane: &'a str,
    purpose: Purpose,
    is_provisional: bool,
    records: usize,
    blob: Option<i64>,
    histories: Vec<u8>,
    body: Vec<u8>,
}

impl<'a> Draft<'a> {
    pub fn of(parcel: &Parcel<'a>) -> Vec<Self> {
        let (batch, mut drafts, mut start, mut weight) = (parcel.batch, Vec::new(), 0, 0);
        let blob = |row| records::blob_id(batch.get(row));
        for end in 1..=batch.len() {
            weight += batch.get(end - 1).weight();
            if end == batch.len() || weight >= ENTRY_WEIGHT || blob(start).or(blob(end)).is_some() {
                drafts.push(Self {
                    lane: parcel.lane,
                    purpose: parcel.purpose(),
                    is_provisional: parcel.is_provisional,
                    records: end - start,
                    blob: blob(start),
                    histories: encode_runs((0..).zip(&parcel.history[start..end])),
                    body: encode_body(&[], batch, start..end),
                });
                (start, weight) = (end, 0);
            }
        }
        drafts
    }

    pub fn insert(&self, db: &Connection, node: &str) -> Result<EntryId, Cause> {
        let id = db
            .prepare_cached("INSERT INTO queue_entries VALUES (NULL, ?, ?, ?, ?, ?)")?
            .insert((node, self.lane, self.records as i64, self.blob, &self.histories))?;
        db.prepare_cached("INSERT INTO queue_bodies VALUES (?, ?)")?.execute((id, &self.body))?;
        if self.is_provisional {
            provisional::add(db, EntryId(id))?;
        }
        Ok(EntryId(id))
    }
}

/// `rows` are the [`Tag::row`]s of the records, or none if the entry has never shrunk.
fn encode_body(rows: &[u32], batch: &Batch, range: Range<usize>) -> Vec<u8> {
    let mut body = Vec::new();
    codec::append(&mut body, &rows);
    records::append(&mut body, range.map(|row| batch.get(row)));
    codec::seal(body)
}

fn encode_tags(tags: &[Tag]) -> Vec<u8> {
    encode_runs(tags.iter().map(|tag| (tag.row, &tag.history)))
}

fn encode_runs<'a>(tags: impl Iterator<Item = (u32, &'a History)>) -> Vec<u8> {
    let mut runs: Vec<Run<'_>> = Vec::new();
    for (row, history) in tags {
        let History { id: FlowFileId(id), attempts, .. } = *history;
        let (came_by, arrived) = (&*history.came_by, history.arrived.as_nanos());
        let penalized_until = history.penalized_until.map(Time::as_nanos);
        match runs.last_mut() {
            Some(run)
                if (run.row + run.length, run.id + u64::from(run.length)) == (row, id)
                    && (run.attempts, run.arrived) == (attempts, arrived)
                    && (run.came_by, run.penalized_until) == (came_by, penalized_until) =>
            {
                run.length += 1;
            }
            _ => runs.push(Run { row, length: 1, id, attempts, came_by, arrived, penalized_until }),
        }
    }
    codec::encode(&runs)
}

fn decode_tags(bytes: &[u8]) -> Result<Vec<Tag>, Cause> {
    let mut tags = Vec::new();
    for run in codec::decode::<Vec<Run<'_>>>(bytes)? {
        let came_by: Arc<str> = run.came_by.into();
        tags.extend((0..run.length).map(|nth| Tag {
            row: run.row + nth,
            history: History {
                id: FlowFileId(run.id + u64::from(nth)),
                attempts: run.attempts,
                came_by: came_by.clone(),
                arrived: Time::from_nanos(run.arrived),
                penalized_until: run.penalized_until.map(Time::from_nanos),
            },
        }));
    }
    Ok(tags)
}
