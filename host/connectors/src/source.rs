//! How a source hands records to the flow, and learns when it may forget them.

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use headrace_core::{Arrival, Room};
use headrace_core::{HostFault, LaneId, Position, StateStore, Writes};

/// Reads records, on a thread of its own.
pub trait Source: Send {
    /// Opens lanes, admits records while there is room, and commits each watermark.
    ///
    /// A source that has read all of a lane calls [`Intake::end`], and goes on committing. It
    /// returns when the phase is [`Phase::Stopping`] and it has committed the last watermarks. An
    /// error ends the run with exit status 1, after a drain.
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()>;
}

/// The flow, as one source sees it. Any thread may call it.
pub trait Intake: Send + Sync {
    /// Starts a tenure of a lane. State is kept under the source's name and this one, such as
    /// `orders/3`; a source with one lane passes "".
    fn open(&self, name: &str) -> LaneId;

    /// What the lane may admit now. A batch may pass it by one record.
    fn room(&self, lane: LaneId) -> Room;

    /// Hands records over. It never blocks or refuses, so ask for [`room`](Self::room) first.
    /// An arrival with no records only moves the lane's position.
    fn admit(&self, lane: LaneId, arrival: Arrival);

    /// The lane has no more input.
    fn end(&self, lane: LaneId);

    /// The source will open no more lanes, so the run can end when those that it has are done.
    fn exhausted(&self);

    /// The watermarks that moved since the last call.
    fn watermarks(&self) -> Vec<Watermark>;

    /// Stops reading these lanes, gives their records up to `grace` to finish, and withdraws the
    /// rest from the flow. Returns the last watermark of each that has one. Nothing that it waits
    /// for needs the calling thread.
    fn revoke(&self, lanes: &[LaneId], grace: Duration) -> Vec<Watermark>;

    fn phase(&self) -> Phase;

    /// Blocks until there may be new room, a new watermark or a new phase, or [`wake`](Self::wake)
    /// is called. It returns at once if that happened since it last returned.
    fn wait(&self, timeout: Option<Duration>);

    /// Ends the current or next [`wait`](Self::wait).
    fn wake(&self);

    /// Tells the operator what the source is waiting for, such as a broker, or that it no longer is.
    fn waiting_for(&self, reason: Option<&str>);

    /// How many records the lane has at its origin beyond the committed position.
    fn report_lag(&self, lane: LaneId, records: u64);

    fn cutting(self: Arc<Self>) -> Option<Arc<dyn CuttingIntake>> {
        None
    }
}

/// The flow, for a source that commits state and output together with its positions.
///
/// In a [`Scope`](headrace_core::Scope) here, the lane is named as it was to [`Intake::open`].
pub trait CuttingIntake: Intake {
    /// The stored state of this source's lanes. Change only that of a lane which is not open.
    fn state(&self) -> Arc<dyn StateStore>;

    /// From now on, keeps the state writes of this source's lanes for [`writes`](Self::writes).
    fn keep_writes(&self);

    /// Those that were stored since the last call. None comes later than its record's watermark.
    fn writes(&self) -> Vec<Writes>;

    /// These lanes get no room and no ticks, and their partial batches go out.
    fn stop(&self, lanes: &[LaneId]);

    /// Those of these stopped or ended lanes that have nothing unfinished, and whose watermarks and
    /// writes are all there to take. [`Intake::wait`] returns when a lane becomes so.
    fn still(&self, lanes: &[LaneId]) -> Vec<LaneId>;

    fn resume(&self, lanes: &[LaneId]);

    /// Stops these lanes, and waits up to `grace` for them to get as far as they can.
    fn finish(&self, lanes: &[LaneId], grace: Duration);
}

/// Every record of the lane before `position` has finished, and its state writes are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermark {
    pub lane: LaneId,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// No lane has room any more. Watermarks still move.
    Draining,
    /// The watermarks are final. The process exits at `deadline`, whether or not `run` has returned.
    Stopping {
        deadline: Instant,
    },
}

/// Small values that one connector keeps in the data directory, such as how far it has read a
/// file. `--fresh` forgets those of sources.
pub trait Bookmarks: Send + Sync {
    fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault>;

    /// Applies all the changes or none; `None` deletes. When it returns they survive a crash.
    fn save(&self, changes: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault>;

    /// Like [`save`](Self::save), but the changes need only survive a crash of this process, not
    /// of the machine, so no sync is owed.
    fn note(&self, changes: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
        self.save(changes)
    }
}
