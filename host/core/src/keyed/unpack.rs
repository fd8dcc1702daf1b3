//! The part that turns a crossing's packs into records again, and keeps the node's mark.

use super::marks::Senders;
use super::pack::{PackReader, Unpacked, Unreadable};
use crate::session::PartResult;
use crate::{Abort, Ending, HostFault, Parents, Processor, RecordError, Session, Transport};

/// The state key of the [`Senders`].
const SENDERS: &[u8] = b"senders";
/// About how many bytes a record takes in a pack.
const USUAL_RECORD: usize = 200;

/// Runs the sessions of a node's unpack part.
pub struct UnpackProcessor;

impl Processor for UnpackProcessor {
    fn trigger(&mut self, mut session: Session) -> (Session, Ending) {
        let ending = unpack(&mut session).unwrap_or_else(Ending::from);
        (session, ending)
    }

    fn is_fresh(&self) -> bool {
        true
    }

    fn discard(&mut self) {}

    fn memory(&self) -> usize {
        0
    }
}

fn unpack(session: &mut Session) -> Result<Ending, Abort> {
    let keying = session.node().keying.clone().expect("a part has its owner's keying");
    let (inputs, is_timed) = (session.batch().clone(), keying.event_time.is_some());
    let stored: Senders = if is_timed { session.load(SENDERS)? } else { Senders::default() };
    let mut senders = stored.clone();

    let mut unpacked = Unpacked::with_capacity(inputs.content_size() as usize / USUAL_RECORD);
    let mut parents = Vec::new();
    for (input, message) in inputs.iter().enumerate() {
        unpacked.records.share_content_of(message);
        let message = message.content().load().map_err(HostFault::from)?.unwrap_or_default();
        if let Err(cause) = read(&message, &mut senders, &mut unpacked) {
            let message = format!("a message of the crossing cannot be read: {cause}");
            return Ok(Ending::Error(RecordError::invalid(message)));
        }
        parents.resize(unpacked.records.len(), input as u32);
    }

    session.settle(&Vec::from_iter(0..inputs.len() as u32))?;
    if is_timed && senders != stored {
        session.store(0, SENDERS, &senders);
    }
    let (records, sent_as) = (unpacked.records.finish(), unpacked.sent_as);
    let mark = is_timed.then(|| senders.node_mark(keying.transport == Transport::Local));
    session.end_part(PartResult {
        records,
        parents: Parents::single(parents),
        mark,
        packs: vec![],
        sent_as,
    });
    Ok(Ending::Returned)
}

fn read(message: &[u8], senders: &mut Senders, unpacked: &mut Unpacked) -> Result<(), Unreadable> {
    let mut reader = PackReader(message);
    while let Some(notice) = reader.next(unpacked, senders.mark())? {
        notice.roster.iter().for_each(|roster| senders.handle_roster(roster));
        if let Some(status) = notice.status {
            senders.handle_status((notice.lane.0, notice.lane.1 as usize), status);
        }
    }
    Ok(())
}
