//! Sorting one session's records into packs.

use std::borrow::Cow;

use crate::keyed::marks::{LaneStatus, Roster, place_in_roster};
use crate::keyed::pack::{Notice, PackWriter, partition_of};
use crate::{Batch, CrossingShape, EventFields, HostFault, Pack, Record, RecordError, Session};

/// A pack is ended before it would pass this size, unless it has no record yet.
const USUAL_PACK: usize = 256 * 1024;
/// More than a pack's notice and one record's lengths and shared attributes take.
const FRAMING: usize = 4 * 1024;
/// About how many bytes a pack takes besides its records.
const USUAL_FRAMING: usize = 256;

pub(super) struct Packer<'a> {
    inputs: &'a Batch,
    shape: CrossingShape,
    /// The records so far, each as its row and its event fields.
    records: Vec<(usize, EventFields<'a>)>,
    /// For each partition, the indexes of its `records`.
    partitions: Vec<Vec<u32>>,
}

impl<'a> Packer<'a> {
    pub fn new(inputs: &'a Batch, shape: CrossingShape) -> Self {
        let even_share = inputs.len() / shape.partitions as usize;
        let partitions =
            (0..shape.partitions).map(|_| Vec::with_capacity(2 * even_share)).collect();
        Self { inputs, shape, records: Vec::with_capacity(inputs.len()), partitions }
    }

    /// Refuses a record that no pack could hold.
    #[inline]
    pub fn check(&self, record: Record<'_>, event: EventFields<'_>) -> Result<(), RecordError> {
        let (size, largest) =
            (size(record, event), self.shape.largest_pack.saturating_sub(FRAMING));
        if size <= largest {
            return Ok(());
        }
        Err(RecordError::invalid(format!(
            "`partition-by` can move a record of at most {largest} bytes to another lane, and this \
             one has {size}. Split it or make it smaller first"
        )))
    }

    #[inline]
    pub fn push(&mut self, row: usize, event: EventFields<'a>) {
        let partition = partition_of(event.value.unwrap_or_default(), self.shape.partitions);
        self.partitions[partition as usize].push(self.records.len() as u32);
        self.records.push((row, event));
    }

    /// Writes the packs, one partition after another. `roster` is what the lane has yet to announce. `status` comes
    /// with whether it goes to every partition, or only to those that get records.
    pub fn finish(
        self,
        session: &Session,
        roster: Option<&Roster>,
        status: Option<(LaneStatus, bool)>,
    ) -> Result<Vec<Pack>, HostFault> {
        let (lane, ids) = (place_in_roster(session.lane_name()), session.input_ids());
        let is_for_all = status.is_some_and(|(_, is_for_all)| is_for_all);
        let last = Notice { lane, roster: None, status: status.map(|(status, _)| status) };
        let first = roster.map(|it| Notice { lane, roster: Some(Cow::Borrowed(it)), status: None });
        let room = USUAL_PACK.min(self.shape.largest_pack.saturating_sub(FRAMING));

        let capacity = self.inputs.weight() + USUAL_FRAMING * self.partitions.len();
        let (mut writer, mut ends) =
            (PackWriter::new(session.input_terms().host, capacity), Vec::new());
        for (partition, records) in (0..).zip(&self.partitions) {
            ends.extend(first.as_ref().map(|notice| (partition, writer.end_pack(notice))));
            for &index in records {
                let (row, event) = self.records[index as usize];
                let record = self.inputs.get(row);
                if writer.has_records() && writer.bytes() + size(record, event) > room {
                    ends.push((partition, writer.end_pack(&Notice::default())));
                }
                writer.push((ids.get(row), record), record.content().load()?.as_deref(), event);
            }
            if is_for_all || !records.is_empty() {
                ends.push((partition, writer.end_pack(&last)));
            }
        }
        let (node, all) = (session.node().owner(), writer.finish());
        let pack =
            |(partition, range)| Pack { node: node.clone(), partition, bytes: all.slice(range) };
        Ok(ends.into_iter().map(pack).collect())
    }
}

#[inline]
fn size(record: Record<'_>, event: EventFields<'_>) -> usize {
    let lengths = 8 * record.headers().len();
    record.content().size() as usize
        + record.extra_weight()
        + lengths
        + event.value.map_or(0, <[u8]>::len)
}
