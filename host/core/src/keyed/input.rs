//! The part that takes a lane's records in source order, gives each its partition value, time and
//! mark, and sends it on to its node.

mod packer;
mod timing;

use std::sync::Arc;

use self::packer::Packer;
use self::timing::Timing;
use crate::attribute::ERROR_FROM;
use crate::record::{Assembler, Edits};
use crate::session::PartResult;
use crate::{
    Abort, Batch, Content, Ending, EventFields, Input, Keying, NO_TIME, Parents, Processor, Record,
    RecordError, Session,
};

/// Runs the sessions of a node's input part.
pub struct InputProcessor {
    /// Runs the filters. For each record it emits the time in 8 little-endian bytes and then the
    /// partition value, or it fails the record.
    extractor: Box<dyn Processor>,
}

impl InputProcessor {
    pub fn new(extractor: Box<dyn Processor>) -> Self {
        Self { extractor }
    }
}

impl Processor for InputProcessor {
    fn trigger(&mut self, mut session: Session) -> (Session, Ending) {
        let keying = session.node().keying.clone().expect("a part has its owner's keying");
        let known: Vec<_> = keying.inputs.iter().map(Input::entry).collect();
        let entries = came_from(&session, &known);
        let ending = match session.extract(&entries, &mut *self.extractor) {
            Ok(found) => take_all(&mut session, &keying, &entries, found)
                .map_or_else(Ending::from, |()| Ending::Returned),
            Err(ending) => ending,
        };
        (session, ending)
    }

    fn is_fresh(&self) -> bool {
        self.extractor.is_fresh()
    }

    fn discard(&mut self) {
        self.extractor.discard();
    }

    fn memory(&self) -> usize {
        self.extractor.memory()
    }
}

/// What the extractor made of a session's inputs.
pub(crate) struct Extracted {
    pub outputs: Batch,
    /// For each input, the row of its output or its error. A tick has neither, and nor has a record
    /// that the extractor did not get to.
    pub results: Vec<Option<Result<usize, RecordError>>>,
}

/// For each input, the `from` entry that it came by. A tick has none. Nor has a record that was stored
/// under other settings, or replayed from another node, if there are several that it could belong to.
fn came_from<'a>(session: &Session, entries: &'a [Arc<str>]) -> Vec<Option<&'a Arc<str>>> {
    let known = |name: &str| entries.iter().find(|entry| ***entry == *name);
    let entry = |(row, record): (usize, Record<'_>)| match entries {
        _ if record.is_tick() => None,
        [only] => Some(only),
        _ => known(session.relationship_of(row)).or_else(|| known(&record.attribute(ERROR_FROM)?)),
    };
    session.batch().iter().enumerate().map(entry).collect()
}

fn take_all(
    session: &mut Session,
    keying: &Keying,
    entries: &[Option<&Arc<str>>],
    Extracted { outputs, results }: Extracted,
) -> Result<(), Abort> {
    let (inputs, terms) = (session.batch().clone(), session.input_terms().clone());
    let mut timing = keying.event_time.map(|it| Timing::load(session, &terms, it)).transpose()?;
    let mut way = match terms.crossing {
        Some(shape) => Way::Packed(Packer::new(&inputs, shape)),
        None => Way::Direct(Assembler::new(&inputs, inputs.len()).into(), Vec::new()),
    };

    let mut settled = Vec::with_capacity(inputs.len());
    for (row, (record, result)) in inputs.iter().zip(results).enumerate() {
        let outcome = match (result, entries[row]) {
            _ if record.is_tick() => {
                timing.iter_mut().for_each(|timing| timing.handle_tick());
                Ok(())
            }
            (_, None) => Err(unknown_entry(keying)),
            (None, _) => break,
            (Some(Err(error)), _) => Err(error),
            (Some(Ok(output)), Some(entry)) => {
                let mut event = event_of(outputs.get(output), keying, entry)?;
                // A node without `event-time` hands on the mark that the record came with.
                event.mark = record.event().and_then(|earlier| earlier.mark);
                let fits = way.check(record, event);
                if fits.is_ok() {
                    timing.iter_mut().for_each(|timing| timing.stamp(row, record, &mut event));
                    way.push(row, event);
                }
                fits
            }
        };
        match outcome {
            Ok(()) => settled.push(row as u32),
            Err(error) => {
                if session.fail(row as u32, error)? {
                    break;
                }
            }
        }
    }
    session.settle(&settled)?;
    // Writes and packs need an input that is sure to join a cut.
    let Some(&last) = settled.last() else { return Ok(()) };

    let mut result = PartResult::default();
    match way {
        Way::Direct(records, parents) => {
            (result.records, result.parents) = (records.finish(), Parents::single(parents));
            result.mark = timing.as_mut().and_then(|timing| timing.node_mark(session, last));
        }
        Way::Packed(packer) => {
            let status = timing.as_mut().and_then(Timing::status_to_send);
            result.packs = packer.finish(session, terms.roster.as_deref(), status)?;
        }
    }
    timing.into_iter().for_each(|timing| timing.store(session, last));
    session.end_part(result);
    Ok(())
}

#[inline]
fn event_of<'a>(
    output: Record<'a>,
    keying: &Keying,
    entry: &'a str,
) -> Result<EventFields<'a>, Abort> {
    let bytes = if let Content::Bytes(bytes) = output.content() { bytes } else { &[] };
    let (time, value) = (bytes.split_first_chunk())
        .ok_or_else(|| Abort::Contract("the filters gave no time and partition value".into()))?;
    Ok(EventFields {
        value: keying.has_values.then_some(value),
        time: Some(i64::from_le_bytes(*time)).filter(|&time| time != NO_TIME),
        mark: None,
        came_from: entry.as_bytes(),
    })
}

fn unknown_entry(keying: &Keying) -> RecordError {
    let entries: Vec<_> = keying.inputs.iter().map(|it| format!("`{}`", it.entry())).collect();
    RecordError::invalid(format!(
        "it is not known which of {} this record came from. Replay it into one of those nodes",
        entries.join(" and ")
    ))
}

/// How records leave the part.
enum Way<'a> {
    /// Into the node's queue, each with the input that it is.
    Direct(Box<Assembler<'a>>, Vec<u32>),
    Packed(Packer<'a>),
}

impl<'a> Way<'a> {
    fn check(&self, record: Record<'_>, event: EventFields<'_>) -> Result<(), RecordError> {
        match self {
            Self::Direct(..) => Ok(()),
            Self::Packed(packer) => packer.check(record, event),
        }
    }

    fn push(&mut self, row: usize, event: EventFields<'a>) {
        match self {
            Self::Direct(records, parents) => {
                records.push(row);
                records.edit_last(&[row as u32], &Edits { event: Some(event), ..Edits::default() });
                parents.push(row as u32);
            }
            Self::Packed(packer) => packer.push(row, event),
        }
    }
}
