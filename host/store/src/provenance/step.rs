//! A step as it is stored: ids and names, and nothing of the records themselves.

use std::borrow::Cow;
use std::ops::Range;

use headrace_core::{
    Batch, ErrorKind, FlowFileId, HIDDEN, Note, Origin, OriginScheme, PartKind, Record,
    RecordError, Role, Sensitivity, Step, Transfer,
};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::runs::Runs;
use crate::codec;
use crate::error::Cause;
use crate::sensitive::Cutoffs;

/// The steps of one row of `chunks`, decompressed.
pub(super) struct StoredChunk(Vec<u8>);

impl StoredChunk {
    pub fn read(db: &Connection, id: i64) -> Result<Self, Cause> {
        db.query_row_and_then("SELECT steps FROM chunks WHERE id = ?", [id], |row| {
            Ok(Self(zstd::decode_all(codec::unseal(codec::column(row, 0)?)?)?))
        })
    }

    pub fn steps(&self) -> Result<Vec<StoredStep<'_>>, Cause> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(|| (!rest.is_empty()).then(|| codec::take(&mut rest))).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredStep<'a> {
    pub at_ms: i64,
    pub node: &'a str,
    pub role: StoredRole,
    pub plugin: Option<&'a str>,
    pub transfers: Vec<StoredTransfer<'a>>,
    pub removed: Runs,
    pub notes: Vec<(u64, StoredNote<'a>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum StoredRole {
    /// Records come in: from a source, or back from the data directory if they have parents.
    Intake,
    Processor,
    Sink,
    /// A processor whose removed inputs are in its state.
    KeepingProcessor,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredTransfer<'a> {
    pub relationship: &'a str,
    pub readers: Vec<&'a str>,
    /// The id of the first output. The others follow it.
    pub first: u64,
    /// As in [`headrace_core::Parents`].
    pub parents: Runs,
    pub parent_ends: Runs,
    /// Empty, or one for each output. For records that a source has read it only gives their number.
    pub changes: Runs,
    /// Outputs that arrive penalized: each one's row, and for how many milliseconds.
    pub penalties: Vec<(usize, u64)>,
    /// Where a source read the outputs.
    pub origins: Vec<Origins>,
}

/// What a step did with one of its outputs.
pub(super) struct Output<'a> {
    pub transfer: &'a StoredTransfer<'a>,
    pub row: usize,
    pub changes: u8,
    pub parents: usize,
    /// Those of its parents that are followed. There is at least one.
    pub followed: Vec<u64>,
}

/// Neighbours that came from one key.
#[derive(Serialize, Deserialize)]
pub(super) struct Origins {
    pub key: OriginKey,
    pub first_row: usize,
    /// Offsets or lines. 0 stands for a whole file.
    pub numbers: Runs,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct OriginKey {
    /// The code of an [`OriginScheme`], or [`TICKS`].
    pub kind: u8,
    /// A topic, a file's name or a node.
    pub name: String,
    /// A partition or a folder.
    pub part: String,
}

/// The kind of an [`OriginKey`] that names a node which was given ticks.
pub(super) const TICKS: u8 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum StoredNote<'a> {
    Tick,
    Retry {
        #[serde(borrow)]
        error: Option<StoredError<'a>>,
        attempts: u32,
        until_ms: i64,
    },
    Failed {
        error: StoredError<'a>,
        attempts: u32,
    },
    Reported {
        event: &'a str,
        uri: &'a str,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredError<'a> {
    pub kind: &'a str,
    pub message: &'a str,
}

/// The failure store has the whole message.
const MAX_MESSAGE: usize = 500;

impl<'a> StoredStep<'a> {
    pub fn of(step: &'a Step) -> Self {
        let is_unpacked = part_kind(&step.node) == Some(PartKind::Unpack);
        let key: KeyOf = if is_unpacked { crossed_origin_key } else { origin_key };
        Self {
            at_ms: step.at.as_millis(),
            node: &step.node,
            role: match step.role {
                Role::Source => StoredRole::Intake,
                Role::Processor if step.keeps_inputs => StoredRole::KeepingProcessor,
                Role::Processor => StoredRole::Processor,
                Role::Sink => StoredRole::Sink,
            },
            plugin: step.plugin.as_deref(),
            transfers: step.transfers.iter().map(|it| StoredTransfer::of(it, key)).collect(),
            removed: ids(&step.removed),
            notes: step.notes.iter().map(|(id, note)| (id.0, StoredNote::of(note))).collect(),
        }
    }

    /// Hides the texts about records that became sensitive only after the step was stored.
    pub fn hide_texts(&mut self, cutoffs: &Cutoffs) {
        let node = self.node;
        for (_, note) in
            self.notes.iter_mut().filter(|(id, _)| cutoffs.hides(node, FlowFileId(*id)))
        {
            match note {
                StoredNote::Retry { error: Some(error), .. } | StoredNote::Failed { error, .. } => {
                    if ErrorKind::from_name(error.kind).is_none_or(ErrorKind::may_quote_record) {
                        error.message = HIDDEN;
                    }
                }
                StoredNote::Reported { uri, .. } => *uri = HIDDEN,
                StoredNote::Tick | StoredNote::Retry { error: None, .. } => {}
            }
        }
    }

    /// Some of the inputs' ids, among them the lowest and the highest.
    pub fn extremes(&self) -> impl Iterator<Item = u64> {
        let parents = self.transfers.iter().flat_map(|transfer| transfer.parents.extremes());
        parents.chain(self.removed.extremes()).chain(self.notes.iter().map(|(id, _)| *id))
    }

    pub fn ticks(&self) -> impl Iterator<Item = u64> {
        self.notes.iter().filter(|(_, note)| matches!(note, StoredNote::Tick)).map(|(id, _)| *id)
    }
}

impl<'a> StoredTransfer<'a> {
    fn of(transfer: &'a Transfer, key: KeyOf) -> Self {
        let Transfer { parents, penalties, .. } = transfer;
        Self {
            relationship: &transfer.relationship,
            readers: transfer.readers.iter().map(|reader| &**reader).collect(),
            first: transfer.first.0,
            parents: ids(parents.all()),
            parent_ends: parents.ends().iter().map(|&end| end.into()).collect(),
            changes: match parents.is_empty() {
                true => Runs::zeros(transfer.batch.len()),
                false => Runs::of(&transfer.changes, u64::from),
            },
            penalties: penalties
                .iter()
                .map(|(&row, wait)| (row, wait.as_millis() as u64))
                .collect(),
            origins: if parents.is_empty() { origins(&transfer.batch, key) } else { Vec::new() },
        }
    }

    pub fn id(&self, row: usize) -> u64 {
        self.first + row as u64
    }

    /// The ids of the outputs. Format 1 did not count records that had no parents and no origin.
    pub fn ids(&self) -> Range<u64> {
        let read = self.origins.last().map_or(0, |last| last.first_row + last.numbers.len());
        let outputs = match (self.parent_ends.len(), self.parents.len()) {
            (0, 0) => read.max(self.changes.len()),
            (0, outputs) | (outputs, _) => outputs,
        };
        self.first..self.id(outputs)
    }

    /// The outputs that have a parent which is followed.
    pub fn outputs(&self, is_followed: impl Fn(u64) -> bool) -> Vec<Output<'_>> {
        let (mut parents, mut changes) = (self.parents.iter().peekable(), self.changes.iter());
        let (mut ends, mut outputs, mut row, mut start) =
            (self.parent_ends.iter(), Vec::new(), 0, 0);
        while parents.peek().is_some() {
            let end = ends.next().map_or(start + 1, |end| end as usize);
            let own = parents.by_ref().take(end - start);
            let followed: Vec<_> = own.filter(|&id| is_followed(id)).collect();
            let changes = changes.next().unwrap_or(0) as u8;
            if !followed.is_empty() {
                outputs.push(Output {
                    transfer: self,
                    row,
                    changes,
                    parents: end - start,
                    followed,
                });
            }
            (row, start) = (row + 1, end);
        }
        outputs
    }

    /// Each row that a source has read, in order, with its place and its number there.
    pub fn readings(&self) -> impl Iterator<Item = (usize, &OriginKey, u64)> {
        self.origins.iter().flat_map(|Origins { key, first_row, numbers }| {
            (*first_row..).zip(numbers.iter()).map(move |(row, number)| (row, key, number))
        })
    }
}

impl OriginKey {
    pub fn origin(&self, number: u64) -> Option<Origin> {
        let scheme = OriginScheme::with_code(self.kind)?;
        let number = Some(number).filter(|&number| number > 0 || !scheme.needs_only_name);
        Some(Origin { scheme, name: self.name.clone(), part: self.part.clone(), number })
    }
}

impl<'a> StoredNote<'a> {
    fn of(note: &'a Note) -> Self {
        let stored = |RecordError { kind, message, .. }: &'a RecordError| StoredError {
            kind: kind.name(),
            message: &message[..message.floor_char_boundary(MAX_MESSAGE)],
        };
        match note {
            Note::Tick => Self::Tick,
            Note::Retry { error, attempts, until } => Self::Retry {
                error: error.as_ref().map(stored),
                attempts: *attempts,
                until_ms: until.as_millis(),
            },
            Note::Failed { error, attempts } => {
                Self::Failed { error: stored(error), attempts: *attempts }
            }
            Note::Reported { event, uri } => Self::Reported { event, uri },
        }
    }
}

fn ids(ids: &[FlowFileId]) -> Runs {
    Runs::of(ids, |id| id.0)
}

/// A scheme, and a name and a part in it.
type Key<'a> = (&'static OriginScheme, Cow<'a, str>, Cow<'a, str>);
type KeyOf = for<'a> fn(Record<'a>) -> Option<Key<'a>>;

fn origins(batch: &Batch, origin_key: KeyOf) -> Vec<Origins> {
    let (mut origins, mut start) = (Vec::new(), 0);
    while start < batch.len() {
        let here = origin_key(batch.get(start));
        let is_elsewhere = |&row: &usize| {
            let (first, other) = (batch.get(start), batch.get(row));
            let is_alike = other.shares_all_attributes_with(first)
                && other.sensitivity() == first.sensitivity();
            !is_alike && origin_key(other) != here
        };
        let end = (start + 1..batch.len()).find(is_elsewhere).unwrap_or(batch.len());
        if let Some((scheme, name, part)) = here {
            origins.push(Origins {
                key: OriginKey { kind: scheme.code, name: name.into(), part: part.into() },
                first_row: start,
                numbers: (start..end)
                    .map(|row| scheme.number_of(batch.get(row)).unwrap_or(0))
                    .collect(),
            });
        }
        start = end;
    }
    origins
}

/// The last scheme that fits is the source's own: a record that is read from a file of envelopes
/// also has the attributes of the place where it was first read.
fn origin_key(record: Record<'_>) -> Option<Key<'_>> {
    let mut schemes = OriginScheme::all().rev();
    schemes.find_map(|scheme| scheme.place_of(record).map(|(name, part)| (scheme, name, part)))
}

/// The origin of a record that has crossed from another host. No file is read there, so `filename` is a
/// plugin's doing, and may have been made from sensitive content.
fn crossed_origin_key(record: Record<'_>) -> Option<Key<'_>> {
    let is_shown = record.sensitivity() < Sensitivity::ContentAndOrigin;
    let mut schemes = OriginScheme::all().filter(|scheme| is_shown && !scheme.needs_only_name);
    schemes.find_map(|scheme| scheme.place_of(record).map(|(name, part)| (scheme, name, part)))
}

/// Which hidden part of a node has this name, if any has.
pub(super) fn part_kind(node: &str) -> Option<PartKind> {
    PartKind::parse(node).map(|(_, kind)| kind)
}

/// `NODE (queue)` and `(failure store)` are names that no flow file can give.
pub(super) fn is_hosts_own(sink: &str) -> bool {
    sink.ends_with(')') && part_kind(sink).is_none()
}

/// The node that this sink is the durable queue of.
pub(super) fn queue_of(sink: &str) -> Option<&str> {
    sink.strip_suffix(" (queue)")
}

pub(super) fn is_failure_store(sink: &str) -> bool {
    is_hosts_own(sink) && queue_of(sink).is_none()
}
