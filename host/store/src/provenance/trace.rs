//! Finding a record in provenance, and reading on from there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use headrace_core::Time;
use rusqlite::Connection;

use super::event::Event;
use super::step::{Kind, Place, StoredStep};
use super::tree::Tree;
use crate::codec;
use crate::database::{Database, has_tables};
use crate::error::{Cause, Result};

pub struct Provenance(Database);

/// The record to trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Kafka {
        topic: String,
        partition: u32,
        offset: u64,
    },
    /// A bare name matches in any folder. With no line, the file was read as one record.
    File {
        path: PathBuf,
        line: Option<u64>,
    },
    /// The latest that a node was given.
    Tick {
        node: String,
    },
}

impl Wanted {
    fn kind_and_name(&self) -> (Kind, &str) {
        match self {
            Self::Kafka { topic, .. } => (Kind::Kafka, topic),
            Self::File { path, .. } => {
                (Kind::File, path.file_name().and_then(|name| name.to_str()).unwrap_or_default())
            }
            Self::Tick { node } => (Kind::Tick, node),
        }
    }

    fn has_part(&self, part: &str) -> bool {
        match self {
            Self::Kafka { partition, .. } => partition.to_string() == part,
            Self::File { path, .. } => path.parent().is_none_or(|folder| {
                let (part, real) = (Path::new(part), |path: &Path| path.canonicalize().ok());
                part.ends_with(folder)
                    || real(folder).is_some_and(|folder| real(part) == Some(folder))
            }),
            Self::Tick { .. } => true,
        }
    }

    fn is_at(&self, place: &Place) -> bool {
        (place.kind, &*place.name) == self.kind_and_name() && self.has_part(&place.part)
    }

    fn number(&self) -> Option<u64> {
        match *self {
            Self::Kafka { offset, .. } => Some(offset),
            Self::File { line, .. } => Some(line.unwrap_or(0)),
            Self::Tick { .. } => None,
        }
    }
}

/// A row of `origins`.
struct Sighting {
    chunk: i64,
    low: u64,
    high: u64,
}

impl Provenance {
    pub(crate) fn open(path: &Path) -> Result<Option<Self>> {
        // A host makes the file when it has something to record, and its tables a moment later.
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(None);
        }
        let database = Database::open(path)?;
        Ok(database.read(has_tables)?.then_some(Self(database)))
    }

    /// When the oldest step that is still kept happened, roughly.
    pub fn since(&self) -> Result<Option<Time>> {
        const OLDEST: &str = "SELECT (SELECT at FROM chunks ORDER BY id LIMIT 1)";
        let oldest =
            self.0.read(|db| Ok(db.query_row(OLDEST, (), |row| row.get::<_, Option<_>>(0))?));
        Ok(oldest?.map(Time::from_millis))
    }

    /// The lowest and the highest offset or line that is known in the wanted partition or file.
    pub fn known(&self, wanted: &Wanted) -> Result<Option<(u64, u64)>> {
        let sightings = self.0.read(|db| sightings(db, wanted))?;
        let ranges = sightings.iter().map(|seen| (seen.low, seen.high));
        Ok(ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
    }

    /// All that happened to the record and its descendants, each event before those that follow
    /// from it. A record that was read more than once has a root for each time.
    pub fn trace(&self, wanted: &Wanted) -> Result<Vec<Event>> {
        self.0.read(|db| {
            let sightings = sightings(db, wanted)?;
            let (starts, tick): (BTreeSet<_>, _) = match (wanted.number(), sightings.last()) {
                (Some(number), _) => {
                    let has_it = |seen: &&Sighting| (seen.low..=seen.high).contains(&number);
                    (sightings.iter().filter(has_it).map(|seen| seen.chunk).collect(), None)
                }
                (None, last) => {
                    (last.iter().map(|last| last.chunk).collect(), last.map(|l| l.high))
                }
            };
            let Some(first) = starts.first() else { return Ok(Vec::new()) };

            let mut tree = Tree::default();
            let mut chunks =
                db.prepare("SELECT id, low, high FROM chunks WHERE id >= ? ORDER BY id")?;
            for chunk in chunks.query_map([first], |row| row.try_into())? {
                let (id, low, high): (i64, i64, i64) = chunk?;
                let is_start = starts.contains(&id);
                if !is_start && !tree.follows_any(low as u64..=high as u64) {
                    continue;
                }
                let steps = steps_of(db, id)?;
                let mut steps = steps.as_slice();
                while !steps.is_empty() {
                    let step: StoredStep<'_> = codec::take(&mut steps)?;
                    if is_start {
                        plant(&mut tree, &step, wanted, tick);
                    }
                    tree.follow(&step);
                }
            }
            Ok(tree.finish())
        })
    }
}

/// Starts a root for each time that the step took the wanted record in.
fn plant(tree: &mut Tree, step: &StoredStep<'_>, wanted: &Wanted, tick: Option<u64>) {
    if let Some(tick) = step.ticks().find(|&id| Some(id) == tick) {
        tree.created(step, tick);
    }
    for transfer in &step.transfers {
        for origins in transfer.origins.iter().filter(|origins| wanted.is_at(&origins.place)) {
            let Place { kind, name, part } = &origins.place;
            let path = Path::new(if part == "." { "" } else { part }).join(name);
            let rows = (origins.first_row..).zip(origins.numbers.iter());
            for (row, number) in rows.filter(|&(_, number)| Some(number) == wanted.number()) {
                let uri = match (kind, number) {
                    (Kind::Kafka, _) => format!("{name}/{part}@{number}"),
                    (_, 0) => path.display().to_string(),
                    _ => format!("{}:{number}", path.display()),
                };
                tree.received(step, transfer, row, uri);
            }
        }
    }
}

fn sightings(db: &Connection, wanted: &Wanted) -> Result<Vec<Sighting>, Cause> {
    let (kind, name) = wanted.kind_and_name();
    let mut select = db.prepare(
        "SELECT chunk, part, low, high FROM origins WHERE kind = ? AND name = ? ORDER BY chunk",
    )?;
    let mut sightings = Vec::new();
    for row in select.query_map((kind as i64, name), |row| row.try_into())? {
        let (chunk, part, low, high): (i64, String, i64, i64) = row?;
        if wanted.has_part(&part) {
            sightings.push(Sighting { chunk, low: low as u64, high: high as u64 });
        }
    }
    Ok(sightings)
}

fn steps_of(db: &Connection, chunk: i64) -> Result<Vec<u8>, Cause> {
    db.query_row_and_then("SELECT steps FROM chunks WHERE id = ?", [chunk], |row| {
        Ok(zstd::decode_all(codec::unseal(codec::column(row, 0)?)?)?)
    })
}
