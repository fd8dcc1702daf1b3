//! Takes steps from the flow, and writes them on a thread of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use headrace_core::Step;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rusqlite::{Connection, OptionalExtension};

use super::departures;
use super::step::{OriginKey, StoredStep, TICKS};
use crate::Retention;
use crate::codec;
use crate::database::{Database, Durability, Purpose};
use crate::error::{At, Cause, Result};

/// Steps are collected for this long, or up to this size. A crash loses them.
const CHUNK_TIME: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 256 << 10;
/// If the disk falls this far behind, steps are left out. The flow never waits for provenance.
const MAX_PENDING: usize = 16 << 20;
const COMPRESSION: i32 = 1;
/// Small, since a slow flow rewrites a few pages for every chunk.
const PAGE: u64 = 4 << 10;

#[derive(Clone)]
pub struct Recorder(Arc<Owner>);

/// A place in the order of the steps. Those of later turns are not written until it has been used.
#[must_use]
pub struct Turn<'a> {
    handoff: &'a Handoff,
    number: u64,
}

/// Stops the thread when the last [`Recorder`] goes.
struct Owner {
    handoff: Arc<Handoff>,
    turns: AtomicU64,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Handoff {
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    chunk: Chunk,
    /// The turn whose steps go into the chunk next, and the steps of later turns that have come before it.
    next_turn: u64,
    early: BTreeMap<u64, Chunk>,
    retention: Retention,
    left_out: u64,
    closed: bool,
}

#[derive(Default)]
struct Chunk {
    steps: Vec<u8>,
    count: u64,
    at_ms: i64,
    inputs: Option<(u64, u64)>,
    origins: BTreeMap<OriginKey, Option<(u64, u64)>>,
}

impl Recorder {
    pub(crate) fn start(path: PathBuf, retention: Retention) -> Result<Self> {
        let handoff = Arc::new(Handoff::default());
        handoff.inbox.lock().retention = retention;
        let (writer, theirs) = (Writer { path: path.clone(), database: None }, handoff.clone());
        let thread = headrace_threads::spawn("provenance", move || writer.run(&theirs))
            .at("write", &path)?;
        Ok(Self(Arc::new(Owner { handoff, turns: AtomicU64::new(0), thread: Some(thread).into() })))
    }

    /// A trace needs each step to come after those that made its inputs. Taking a turn fixes that order and costs
    /// almost nothing, so the steps can be encoded later, on several threads at once.
    pub fn take_turn(&self) -> Turn<'_> {
        Turn { handoff: &self.0.handoff, number: self.0.turns.fetch_add(1, Ordering::Relaxed) }
    }

    pub(crate) fn set_retention(&self, retention: Retention) {
        self.0.handoff.inbox.lock().retention = retention;
    }

    /// Writes what is left. Later steps are not recorded.
    pub(crate) fn close(&self) {
        self.0.close();
    }
}

impl Turn<'_> {
    /// There must be at least one step. It keeps nothing of their batches, and never waits for the disk.
    pub fn record<'a>(self, steps: impl IntoIterator<Item = &'a Step>) {
        let mut own = Chunk::default();
        steps.into_iter().for_each(|step| own.add(&StoredStep::of(step)));
        let Inbox { chunk, next_turn, early, left_out, .. } = &mut *self.handoff.inbox.lock();
        let was_empty = chunk.steps.is_empty();
        early.insert(self.number, own);
        while let Some(next) = early.remove(next_turn) {
            *next_turn += 1;
            if chunk.steps.len() < MAX_PENDING {
                chunk.append(next);
            } else {
                *left_out += next.count;
            }
        }
        if was_empty || chunk.steps.len() >= CHUNK_BYTES {
            self.handoff.changed.notify_one();
        }
    }
}

impl Owner {
    fn close(&self) {
        self.handoff.inbox.lock().closed = true;
        self.handoff.changed.notify_one();
        if let Some(thread) = self.thread.lock().take() {
            // A panic there has been printed, and costs only provenance.
            let _ = thread.join();
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}

impl Chunk {
    fn add(&mut self, step: &StoredStep<'_>) {
        codec::append(&mut self.steps, step);
        self.count += 1;
        self.at_ms = step.at_ms;
        widen(&mut self.inputs, step.extremes());
        for origins in step.transfers.iter().flat_map(|transfer| &transfer.origins) {
            widen(self.origins.entry(origins.key.clone()).or_default(), origins.numbers.extremes());
        }
        if step.ticks().next().is_some() {
            let key = OriginKey { kind: TICKS, name: step.node.into(), part: String::new() };
            widen(self.origins.entry(key).or_default(), step.ticks());
        }
    }

    fn append(&mut self, mut later: Self) {
        let ends = |range: Option<(u64, u64)>| range.into_iter().flat_map(<[u64; 2]>::from);
        self.steps.append(&mut later.steps);
        self.count += later.count;
        self.at_ms = later.at_ms;
        widen(&mut self.inputs, ends(later.inputs));
        for (key, numbers) in later.origins {
            widen(self.origins.entry(key).or_default(), ends(numbers));
        }
    }

    fn insert(&self, db: &Connection, compressed: &[u8]) -> Result<(), Cause> {
        let signed =
            |range: Option<(u64, u64)>| range.map_or((0, 0), |(a, b)| (a as i64, b as i64));
        let (low, high) = signed(self.inputs);
        let id = db
            .prepare_cached("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?)")?
            .insert((self.at_ms, low, high, compressed))?;
        let mut insert = db.prepare_cached("INSERT INTO origins VALUES (?, ?, ?, ?, ?, ?)")?;
        for (OriginKey { kind, name, part }, numbers) in &self.origins {
            let (low, high) = signed(*numbers);
            insert.execute((id, kind, name, part, low, high))?;
        }
        Ok(())
    }
}

fn widen(range: &mut Option<(u64, u64)>, numbers: impl Iterator<Item = u64>) {
    for number in numbers {
        let (low, high) = range.get_or_insert((number, number));
        (*low, *high) = (number.min(*low), number.max(*high));
    }
}

struct Writer {
    path: PathBuf,
    /// Opened on this thread, so that the flow does not wait for it.
    database: Option<Database>,
}

impl Writer {
    fn run(mut self, Handoff { inbox, changed }: &Handoff) {
        let (mut next_expiry, mut last_error) = (self.path.exists().then(Instant::now), None);
        let mut inbox = inbox.lock();
        loop {
            let idle = |inbox: &mut Inbox| inbox.chunk.steps.is_empty() && !inbox.closed;
            match next_expiry {
                Some(deadline) => _ = changed.wait_while_until(&mut inbox, idle, deadline),
                None => changed.wait_while(&mut inbox, idle),
            }
            let filling =
                |inbox: &mut Inbox| inbox.chunk.steps.len() < CHUNK_BYTES && !inbox.closed;
            changed.wait_while_for(&mut inbox, filling, CHUNK_TIME);

            let (chunk, retention) = (std::mem::take(&mut inbox.chunk), inbox.retention);
            let (left_out, closed) = (std::mem::take(&mut inbox.left_out), inbox.closed);
            if left_out > 0 {
                tracing::warn!("the disk is too slow for provenance: {left_out} sessions left out");
            }
            let written = MutexGuard::unlocked(&mut inbox, || self.write(&chunk, retention));
            let error = written.as_ref().err().map(ToString::to_string);
            if let Some(error) = error.as_ref().filter(|&error| last_error.as_ref() != Some(error))
            {
                tracing::warn!("provenance is not being recorded: {error}");
            }
            (next_expiry, last_error) = (written.unwrap_or_default(), error);
            if closed {
                return;
            }
        }
    }

    /// Returns when the oldest chunk that is left must go.
    fn write(&mut self, chunk: &Chunk, retention: Retention) -> Result<Option<Instant>> {
        let database = match &mut self.database {
            Some(database) => database,
            None if chunk.steps.is_empty() && !self.path.exists() => return Ok(None),
            none => none.insert(Database::create(&self.path, PAGE, include_str!("schema.sql"))?),
        };
        let compressed = zstd::bulk::compress(&chunk.steps, COMPRESSION).at("write", &self.path)?;
        let compressed = codec::seal(compressed);
        let left = database.write(Durability::Written, |db| {
            if !chunk.steps.is_empty() {
                if database.room(db, Purpose::Intake)? < compressed.len() as u64 {
                    return Err(Cause::Full);
                }
                chunk.insert(db, &compressed)?;
            }
            prune(database, db, retention)
        })?;
        Ok(left.and_then(|left| Instant::now().checked_add(left)))
    }
}

/// Deletes the oldest chunks, and returns how long the next may stay.
fn prune(
    database: &Database,
    db: &Connection,
    retention: Retention,
) -> Result<Option<Duration>, Cause> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut oldest = db.prepare_cached("SELECT id, at FROM chunks ORDER BY id LIMIT 1")?;
    while let Some((id, at_ms)) =
        oldest.query_row((), |row| <(i64, i64)>::try_from(row)).optional()?
    {
        let age = now.saturating_sub(Duration::from_millis(at_ms as u64));
        if age < retention.age && database.used(db)? <= retention.size {
            return Ok(Some(retention.age - age));
        }
        db.prepare_cached("DELETE FROM chunks WHERE id = ?")?.execute([id])?;
        db.prepare_cached("DELETE FROM origins WHERE chunk = ?")?.execute([id])?;
        departures::forget_until(db, at_ms)?;
    }
    Ok(None)
}
