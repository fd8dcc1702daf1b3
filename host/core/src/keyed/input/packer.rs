//! Sorting one session's records into packs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::keyed::marks::{LaneStatus, Roster, place_in_roster};
use crate::keyed::pack::{Head, PackWriter, partition_of};
use crate::{
    CrossingShape, EventFields, FlowFileId, HostFault, LaneName, Pack, Record, RecordError, Session,
};

/// A pack is ended before it would pass this size, unless it has no record yet.
const USUAL_PACK: usize = 256 * 1024;
/// More than a pack's head and one record's lengths and shared attributes take.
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
    open: BTreeMap<u32, PackWriter>,
    done: Vec<Pack>,
}

impl<'a> Packer<'a> {
    pub fn new(session: &Session, shape: CrossingShape, roster: Option<&'a Roster>) -> Self {
        let (node, lane) = (session.node().owner().clone(), session.lane_name().clone());
        let (host, ids) = (session.input_terms().host, session.input_ids().to_vec());
        Self { node, lane, shape, host, ids, roster, open: BTreeMap::new(), done: Vec::new() }
    }

    /// Refuses a record that no pack could hold.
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
        let writer = self.open.entry(partition).or_default();
        if !writer.is_empty() && writer.bytes() + size(record, event) > room {
            let bytes = writer.finish(&Head { host: self.host, ..Head::default() });
            self.done.push(Pack { node: self.node.clone(), partition, bytes });
        }
        writer.push((self.ids[row], record), record.content().load()?.as_deref(), event);
        Ok(())
    }

    /// `status` comes with whether it goes to every partition, or only to those that get records.
    pub fn finish(mut self, status: Option<(LaneStatus, bool)>) -> Vec<Pack> {
        let (node, lane, all) = (&self.node, place_in_roster(&self.lane), 0..self.shape.partitions);
        let pack = |partition, bytes| Pack { node: node.clone(), partition, bytes };
        let mut packs = Vec::new();
        if let Some(roster) = self.roster {
            let head =
                Head { lane, roster: Some(Cow::Borrowed(roster)), status: None, host: self.host };
            let bytes = PackWriter::default().finish(&head);
            packs.extend(all.clone().map(|partition| pack(partition, bytes.clone())));
        }
        packs.append(&mut self.done);
        if status.is_some_and(|(_, is_for_all)| is_for_all) {
            all.for_each(|partition| _ = self.open.entry(partition).or_default());
        }
        let head =
            Head { lane, roster: None, status: status.map(|(status, _)| status), host: self.host };
        packs
            .extend(self.open.iter_mut().map(|(&partition, it)| pack(partition, it.finish(&head))));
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
