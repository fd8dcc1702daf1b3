//! How a sink takes records from the flow, and says what became of each.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Batch, RecordError, Report, Session};

use crate::Stager;

/// Writes records, on a thread of its own.
pub trait Sink: Send {
    /// Takes what is ready: at most one delivery for each lane, unless the node has `order: any`.
    /// A lane's next delivery comes only when this one is finished, which may be later and on
    /// another thread.
    ///
    /// It must return, and finish each delivery, within seconds even when its server is down: a
    /// reload or a drain waits for that. A sink that is dropped must let go of its deliveries.
    fn write(&mut self, deliveries: Vec<Delivery>);

    /// Another instance with a connection of its own, for a node whose `concurrency` is above 1. The
    /// instances write different deliveries at the same time. It must not connect yet. `None` means
    /// that a second writer would gain nothing, as with one file.
    fn another(&self) -> Option<Box<dyn Sink>> {
        None
    }

    /// A [rolling](crate::SinkConnector::rolls_after) sink is asked for this once, before its first
    /// write. After a reload it must take over the records that the `previous` stager has not staged.
    fn stager(&mut self, _previous: Option<&dyn Stager>) -> Option<Arc<dyn Stager>> {
        None
    }

    /// Asked after each write. A reason means that no write can ever succeed again, as when the
    /// reader of standard output has left, so the run stops without waiting for this sink.
    fn closed(&self) -> Option<&str> {
        None
    }
}

/// One session of a sink. Dropping it finishes it: whatever was not marked as written or refused
/// stays queued, so a panic or a cancellation is never taken for success.
pub struct Delivery {
    /// Both are there until the drop.
    session: Option<Session>,
    finish: Option<Box<dyn FnOnce(Report) + Send>>,
    rows: Vec<Option<Outcome>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Written,
    Refused,
}

impl Delivery {
    pub fn new(session: Session, finish: impl FnOnce(Report) + Send + 'static) -> Self {
        let rows = vec![None; session.batch().len()];
        Self { session: Some(session), finish: Some(Box::new(finish)), rows }
    }

    /// The node, the lane and each record's history.
    pub fn session(&self) -> &Session {
        self.session.as_ref().expect("present until the drop")
    }

    pub fn batch(&self) -> &Batch {
        self.session().batch()
    }

    /// These rows are confirmed: if their source commits them, they survive a crash of this host.
    /// Refused rows stay refused.
    pub fn written(&mut self, rows: impl IntoIterator<Item = usize>) {
        for row in rows {
            self.rows[row].get_or_insert(Outcome::Written);
        }
    }

    /// This row is at fault. Returns true if it will be tried again and a later row has its key:
    /// then write no later row, or that one is written twice.
    pub fn refuse(&mut self, row: usize, error: RecordError) -> bool {
        if self.rows[row].replace(Outcome::Refused) == Some(Outcome::Refused) {
            return false;
        }
        self.session_mut().fail(row as u32, error).unwrap_or(true)
    }

    /// The destination cannot take records now, through no fault of theirs. The node says why and
    /// yields, by default for its `yield`.
    pub fn unavailable(&mut self, reason: &str, rest: Option<Duration>) {
        self.session_mut().yield_for(rest, reason);
    }

    /// Has the rows that are marked as written go into the lane's cut, for its source to write to
    /// `destination` in a transaction. Returns false if that source has no transactions.
    pub fn leave_to_source(&mut self, destination: &Arc<str>) -> bool {
        self.session_mut().leave_to_source(destination)
    }

    /// Says that a rolling sink has enough of this lane's records for a roll.
    pub fn ask_for_roll(&mut self) {
        self.session_mut().ask_for_roll();
    }

    fn session_mut(&mut self) -> &mut Session {
        self.session.as_mut().expect("present until the drop")
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let (Some(session), Some(finish)) = (self.session.take(), self.finish.take()) {
            let written = (0..).zip(&self.rows).filter(|(_, row)| **row == Some(Outcome::Written));
            finish(session.close_delivery(&written.map(|(row, _)| row).collect::<Vec<_>>()));
        }
    }
}
