//! Sorting one session's records into packs.

use std::borrow::Cow;
use std::sync::Arc;

use crate::keyed::marks::{LaneStatus, Roster, place_in_roster};
use crate::keyed::pack::{Notice, PackWriter, partition_of};
use crate::{
    CrossingShape, EventFields, FlowFileId, HostFault, LaneName, Pack, Record, RecordError, Session,
};

/// A pack is ended before it would pass this size, unless it has no record yet.
const USUAL_PACK: usize = 256 * 1024;
/// More than a pack's notice and one record's lengths and shared attributes take.
const FRAMING: usize = 4 * 1024;

pub(super) struct Packer<'a> {
    node: Arc<str>,
    lane: LaneName,
    shape: CrossingShape,
    host: u64,
    /// The flowfile id of each input.
    ids: Vec<FlowFileId>,
    /// What the lane has yet to announce.
    roster: Option<&'a Roster>,
    /// By partition. A writer is made for the partition's first record.
    open: Vec<Option<Box<PackWriter>>>,
    /// How many bytes a partition gets if the records are spread evenly.
    even_share: usize,
    done: Vec<Pack>,
}

impl<'a> Packer<'a> {
    pub fn new(session: &Session, shape: CrossingShape, roster: Option<&'a Roster>) -> Self {
        let (node, lane) = (session.node().owner().clone(), session.lane_name().clone());
        let (host, ids) = (session.input_terms().host, session.input_ids().to_vec());
        let open = Vec::from_iter((0..shape.partitions).map(|_| None));
        let even_share = (session.batch().weight() / open.len()).min(USUAL_PACK);
        Self { node, lane, shape, host, ids, roster, open, even_share, done: Vec::new() }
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

    pub fn push(
        &mut self,
        row: usize,
        record: Record<'_>,
        event: EventFields<'_>,
    ) -> Result<(), HostFault> {
        let partition = partition_of(event.value.unwrap_or_default(), self.shape.partitions);
        let room = USUAL_PACK.min(self.shape.largest_pack.saturating_sub(FRAMING));
        let new = || Box::new(PackWriter::new(self.host, self.even_share));
        let writer = self.open[partition as usize].get_or_insert_with(new);
        if !writer.is_empty() && writer.bytes() + size(record, event) > room {
            let bytes = std::mem::replace(writer, new()).finish(&Notice::default());
            self.done.push(Pack { node: self.node.clone(), partition, bytes });
        }
        writer.push((self.ids[row], record), record.content().load()?.as_deref(), event);
        Ok(())
    }

    /// `status` comes with whether it goes to every partition, or only to those that get records.
    pub fn finish(mut self, status: Option<(LaneStatus, bool)>) -> Vec<Pack> {
        let (node, lane, all) = (&self.node, place_in_roster(&self.lane), 0..self.shape.partitions);
        let pack = |partition, bytes| Pack { node: node.clone(), partition, bytes };
        let (mut packs, empty) = (Vec::new(), || PackWriter::new(self.host, 0));
        if let Some(roster) = self.roster {
            let bytes =
                empty().finish(&Notice { lane, roster: Some(Cow::Borrowed(roster)), status: None });
            packs.extend(all.clone().map(|partition| pack(partition, bytes.clone())));
        }
        packs.append(&mut self.done);
        let is_for_all = status.is_some_and(|(_, is_for_all)| is_for_all);
        let notice = Notice { lane, roster: None, status: status.map(|(status, _)| status) };
        for (partition, writer) in all.zip(self.open) {
            if writer.is_some() || is_for_all {
                packs.push(pack(partition, writer.map_or_else(empty, |it| *it).finish(&notice)));
            }
        }
        packs
    }
}

fn size(record: Record<'_>, event: EventFields<'_>) -> usize {
    let lengths = 8 * record.headers().len();
    record.content().size() as usize
        + record.extra_weight()
        + lengths
        + event.value.map_or(0, <[u8]>::len)
}
