//! A step as it is stored: ids and names, and nothing of the records themselves.

use std::borrow::Cow;

use headrace_core::attribute::{
    FILE_LINE, FILENAME, KAFKA_OFFSET, KAFKA_PARTITION, KAFKA_TOPIC, PATH,
};
use headrace_core::{Batch, FlowFileId, Note, Record, RecordError, Role, Step, Transfer};
use serde::{Deserialize, Serialize};

use super::runs::Runs;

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
    /// Empty, or one for each output.
    pub changes: Runs,
    /// Outputs that arrive penalized: each one's row, and for how many milliseconds.
    pub penalties: Vec<(usize, u64)>,
    /// Where a source read the outputs.
    pub origins: Vec<Origins>,
}

/// Neighbours that came from one place.
#[derive(Serialize, Deserialize)]
pub(super) struct Origins {
    pub place: Place,
    pub first_row: usize,
    /// Offsets or lines. 0 stands for a whole file.
    pub numbers: Runs,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub kind: Kind,
    /// A topic, a file's name or a node.
    pub name: String,
    /// A partition or a folder.
    pub part: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Kind {
    File = 0,
    Kafka = 1,
    Tick = 2,
}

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
        Self {
            at_ms: step.at.as_millis(),
            node: &step.node,
            role: match step.role {
                Role::Source => StoredRole::Intake,
                Role::Processor => StoredRole::Processor,
                Role::Sink => StoredRole::Sink,
            },
            plugin: step.plugin.as_deref(),
            transfers: step.transfers.iter().map(StoredTransfer::of).collect(),
            removed: ids(&step.removed),
            notes: step.notes.iter().map(|(id, note)| (id.0, StoredNote::of(note))).collect(),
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
    fn of(transfer: &'a Transfer) -> Self {
        let Transfer { parents, penalties, .. } = transfer;
        Self {
            relationship: &transfer.relationship,
            readers: transfer.readers.iter().map(|reader| &**reader).collect(),
            first: transfer.first.0,
            parents: ids(parents.all()),
            parent_ends: parents.ends().iter().map(|&end| end.into()).collect(),
            changes: transfer.changes.iter().map(|&bits| bits.into()).collect(),
            penalties: penalties
                .iter()
                .map(|(&row, wait)| (row, wait.as_millis() as u64))
                .collect(),
            origins: if parents.is_empty() { origins(&transfer.batch) } else { Vec::new() },
        }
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
    ids.iter().map(|id| id.0).collect()
}

fn origins(batch: &Batch) -> Vec<Origins> {
    let (mut origins, mut start) = (Vec::new(), 0);
    while start < batch.len() {
        let here = place(batch.get(start));
        // A source keeps one copy of the name for a whole batch, so nearly always this is all.
        let shared = here.as_ref().zip(place(batch.get(batch.len() - 1)));
        let end = match shared {
            Some((first, last)) if std::ptr::eq(&*first.1, &*last.1) && *first == last => None,
            _ => (start + 1..batch.len()).find(|&row| place(batch.get(row)) != here),
        };
        let end = end.unwrap_or(batch.len());
        if let Some((kind, name, part)) = here {
            let number = if kind == Kind::Kafka { KAFKA_OFFSET } else { FILE_LINE };
            origins.push(Origins {
                place: Place { kind, name: name.into(), part: part.into() },
                first_row: start,
                numbers: (start..end)
                    .map(|row| batch.get(row).number(number).unwrap_or(0))
                    .collect(),
            });
        }
        start = end;
    }
    origins
}

fn place(record: Record<'_>) -> Option<(Kind, Cow<'_, str>, Cow<'_, str>)> {
    match record.attribute(FILENAME) {
        Some(name) => Some((Kind::File, name, record.attribute(PATH).unwrap_or_default())),
        None => {
            Some((Kind::Kafka, record.attribute(KAFKA_TOPIC)?, record.attribute(KAFKA_PARTITION)?))
        }
    }
}
