//! Finding a record in provenance, and reading on from there.

use std::collections::BTreeSet;
use std::path::Path;

use headrace_core::{FlowFileId, Origin, Time};
use rusqlite::Connection;

use super::ancestry::Ancestry;
use super::departures;
use super::event::Trace;
use super::step::{OriginKey, StoredChunk, StoredStep, TICKS};
use super::tree::Tree;
use crate::Failures;
use crate::database::{Database, Durability, has_tables};
use crate::error::{Cause, Result};
use crate::sensitive::Cutoffs;

pub struct Provenance {
    database: Database,
    cutoffs: Cutoffs,
    failures: Failures,
}

/// The record to trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Each time that a source read this. An origin with no part matches any part.
    Origin(Origin),
    /// One flowfile, with the way that led to it.
    FlowFile(FlowFileId),
    /// The latest that a node was given.
    Tick { node: String },
}

/// A row of `origins`.
struct Sighting {
    chunk: i64,
    low: u64,
    high: u64,
}

impl Provenance {
    pub(crate) fn open(path: &Path, failures: &Failures) -> Result<Option<Self>> {
        // A host makes the file when it has something to record, and its tables a moment later.
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(None);
        }
        let (database, cutoffs) = (Database::open(path)?, failures.database.read(Cutoffs::read)?);
        Ok(database.read(has_tables)?.then_some(Self {
            database,
            cutoffs,
            failures: failures.clone(),
        }))
    }

    /// When the oldest step that is still kept happened, roughly.
    pub fn since(&self) -> Result<Option<Time>> {
        const OLDEST: &str = "SELECT (SELECT at FROM chunks ORDER BY id LIMIT 1)";
        let oldest = self
            .database
            .read(|db| Ok(db.query_row(OLDEST, (), |row| row.get::<_, Option<_>>(0))?));
        Ok(oldest?.map(Time::from_millis))
    }

    /// The lowest and the highest offset or line that is known in the origin's partition or file.
    pub fn known(&self, origin: &Origin) -> Result<Option<(u64, u64)>> {
        let sightings = self.database.read(|db| sightings_of(db, origin))?;
        let ranges = sightings.iter().map(|seen| (seen.low, seen.high));
        Ok(ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
    }

    /// All that has happened to the record and its descendants.
    pub fn trace(&self, wanted: &Wanted) -> Result<Trace> {
        let (mut tree, mut merged_from) = (Tree::default(), Vec::new());
        self.in_snapshot(|db| match wanted {
            Wanted::Origin(origin) => {
                let number = origin.number.unwrap_or(0);
                let sightings = sightings_of(db, origin)?.into_iter();
                let starts = sightings.filter(|seen| (seen.low..=seen.high).contains(&number));
                let starts = starts.map(|seen| seen.chunk).collect();
                self.grow(db, &mut tree, &starts, |tree, step| plant_readings(tree, step, origin))
            }
            Wanted::FlowFile(id) => {
                let Some(ancestry) = Ancestry::find(db, id.0)? else { return Ok(()) };
                let Ancestry { line, first_chunk, readings } = ancestry;
                (tree, merged_from) = (Tree::through(line[0], &line[1..]), readings);
                let root = line[line.len() - 1];
                self.grow(db, &mut tree, &[first_chunk].into(), |tree, step| {
                    plant(tree, step, root)
                })
            }
            Wanted::Tick { node } => {
                let Some(last) = sightings(db, TICKS, node, |_| true)?.pop() else { return Ok(()) };
                self.grow(db, &mut tree, &[last.chunk].into(), |tree, step| {
                    plant(tree, step, last.high)
                })
            }
        })?;
        self.look_up_failures(&mut tree)?;
        Ok(Trace { merged_from, ..tree.finish() })
    }

    /// Notes that a command has replayed these failures to a node, or else dropped them.
    pub(crate) fn note_departure(
        &self,
        flowfiles: &[FlowFileId],
        replayed_to: Option<&str>,
        at: Time,
    ) -> Result<()> {
        self.database
            .write(Durability::Written, |db| departures::add(db, flowfiles, replayed_to, at))
    }

    /// Reads in one transaction, so that the host cannot prune a chunk between two statements.
    fn in_snapshot(&self, read: impl FnOnce(&Connection) -> Result<(), Cause>) -> Result<()> {
        self.database.read(|db| read(&*db.unchecked_transaction()?))
    }

    /// Reads on from the first of `starts`, which are the chunks in which `plant` finds roots.
    fn grow(
        &self,
        db: &Connection,
        tree: &mut Tree,
        starts: &BTreeSet<i64>,
        plant: impl Fn(&mut Tree, &StoredStep<'_>),
    ) -> Result<(), Cause> {
        let Some(first) = starts.first() else { return Ok(()) };
        let mut chunks =
            db.prepare("SELECT id, low, high FROM chunks WHERE id >= ? ORDER BY id")?;
        for chunk in chunks.query_map([first], |row| row.try_into())? {
            let (id, low, high): (i64, i64, i64) = chunk?;
            let is_start = starts.contains(&id);
            if !is_start && !tree.follows_any(low as u64..=high as u64) {
                continue;
            }
            for mut step in StoredChunk::read(db, id)?.steps()? {
                step.hide_texts(&self.cutoffs);
                if is_start {
                    plant(tree, &step);
                }
                tree.follow(&step);
            }
        }
        Ok(())
    }

    /// The steps say that a record went into the failure store, but not whether it is still there.
    fn look_up_failures(&self, tree: &mut Tree) -> Result<()> {
        let mut missing = BTreeSet::from_iter(tree.in_failure_store());
        if missing.is_empty() {
            return Ok(());
        }
        for (flowfile, failure, at) in self.failures.with_flowfiles(&missing)? {
            missing.remove(&flowfile);
            tree.is_kept(flowfile, failure, at);
        }
        let departures = self.database.read(|db| departures::find(db, &missing))?;
        missing.into_iter().for_each(|id| tree.is_not_kept(id, departures.get(&id)));
        Ok(())
    }
}

/// Starts a root for each time that the step took in a record from this origin.
fn plant_readings(tree: &mut Tree, step: &StoredStep<'_>, origin: &Origin) {
    let is_wanted = |key: &OriginKey| {
        (key.kind, &key.name) == (origin.scheme.code, &origin.name) && has_part(origin, &key.part)
    };
    for transfer in &step.transfers {
        for (row, key, number) in transfer.readings() {
            if number == origin.number.unwrap_or(0) && is_wanted(key) {
                tree.received(step, transfer, row, key.origin(number));
            }
        }
    }
}

/// Starts a root if the step made the flowfile with this id.
fn plant(tree: &mut Tree, step: &StoredStep<'_>, id: u64) {
    if step.ticks().any(|tick| tick == id) {
        tree.created(step, id);
    }
    for transfer in step.transfers.iter().filter(|transfer| transfer.ids().contains(&id)) {
        let row = (id - transfer.first) as usize;
        if let Some(output) = transfer.outputs(|_| true).get(row) {
            tree.began(step, output);
        } else {
            let reading = transfer.readings().find(|&(own, ..)| own == row);
            let origin = reading.and_then(|(_, key, number)| key.origin(number));
            tree.received(step, transfer, row, origin);
        }
    }
}

/// Parts are compared as paths, so a folder may be given by its end, or from another folder.
fn has_part(origin: &Origin, part: &str) -> bool {
    let (wanted, part) = (Path::new(&origin.part), Path::new(part));
    let real = |path: &Path| path.canonicalize().ok();
    part.ends_with(wanted) || real(wanted).is_some_and(|wanted| real(part) == Some(wanted))
}

fn sightings_of(db: &Connection, origin: &Origin) -> Result<Vec<Sighting>, Cause> {
    sightings(db, origin.scheme.code, &origin.name, |part| has_part(origin, part))
}

fn sightings(
    db: &Connection,
    kind: u8,
    name: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Sighting>, Cause> {
    let mut select = db.prepare(
        "SELECT chunk, part, low, high FROM origins WHERE kind = ? AND name = ? ORDER BY chunk",
    )?;
    let mut sightings = Vec::new();
    for row in select.query_map((kind, name), |row| row.try_into())? {
        let (chunk, part, low, high): (i64, String, i64, i64) = row?;
        if is_wanted(&part) {
            sightings.push(Sighting { chunk, low: low as u64, high: high as u64 });
        }
    }
    Ok(sightings)
}
