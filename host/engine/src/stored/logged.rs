//! The reader's side of a replay whose state writes a source commits to its log.

use headrace_core::{HostFault, LaneId};
use headrace_store::{DataDir, EntryId, Receipt, ReceiptId};

use super::QueueKey;
use crate::runtime::{Inlet, LoggerStatus, system_time};

/// What the reader knows of such a replay while it has records in the flow.
pub(super) struct Logged {
    /// The source's lane, in whose cuts the writes are committed.
    pub logger: LaneId,
    id: ReceiptId,
    /// The latest receipt. Its records have been removed from the disk.
    redeemed: Receipt,
}

/// Why a replay that needs a logger has no lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delay {
    /// This host is not reading the replay's lane.
    NoLogger,
    /// It is worth trying again soon.
    Brief,
}

pub(super) enum Opening {
    Open(LaneId, Logged),
    Delayed(Delay),
    /// Every record had been committed already.
    Empty,
}

impl Logged {
    /// Removes the records that an earlier reading has committed, and opens a lane for the rest.
    /// `delay` is what the last try ended with.
    pub fn open(
        inlet: &Inlet,
        data: &DataDir,
        key: &QueueKey,
        delay: Option<Delay>,
    ) -> anyhow::Result<Opening> {
        let (node, lane) = (&*key.node, &**key.lane.text());
        let last = data.receipt_id(node, lane)?;
        let status = inlet.logger_for(key, last);
        if delay.is_none() || matches!(status, LoggerStatus::Ready(_)) {
            redeem_last(data, key)?;
            if data.queues().next(node, lane, EntryId::default())?.is_none() {
                return Ok(Opening::Empty);
            }
        }
        let logger = match status {
            LoggerStatus::Absent => {
                inlet.ask_for_logger(&key.lane);
                return Ok(Opening::Delayed(Delay::NoLogger));
            }
            LoggerStatus::Busy => return Ok(Opening::Delayed(Delay::Brief)),
            LoggerStatus::Ready(logger) => logger,
        };
        let id = data.renew_receipt_id(node, lane)?;
        Ok(match inlet.open_logged(key, logger, id) {
            Some(lane) => Opening::Open(lane, Self { logger, id, redeemed: Receipt::default() }),
            None => Opening::Delayed(Delay::Brief),
        })
    }

    /// Removes the records that have been committed since the last call.
    pub fn redeem(&mut self, data: &DataDir, key: &QueueKey) -> Result<(), HostFault> {
        let receipt = data.receipt(key.lane.text(), self.id)?;
        if receipt != self.redeemed {
            data.redeem(&receipt, system_time().as_millis())?;
            self.redeemed = receipt;
        }
        Ok(())
    }

    pub fn is_committed(&self, entry: EntryId, row: u32) -> bool {
        self.redeemed.has(entry, row)
    }
}

/// Removes the records that were committed when the queue was last read with a logger, if it ever was.
pub(super) fn redeem_last(data: &DataDir, key: &QueueKey) -> Result<(), HostFault> {
    let Some(id) = data.receipt_id(&key.node, key.lane.text())? else { return Ok(()) };
    data.redeem(&data.receipt(key.lane.text(), id)?, system_time().as_millis())
}
