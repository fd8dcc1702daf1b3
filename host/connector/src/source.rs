//! How a source hands records to the flow, and learns when it may forget them.

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use headrace_core::{Arrival, Room};
use headrace_core::{Cut, HostFault, LaneId, LaneSetup, RollId, Scope, StateStore, Stream};

use crate::Context;

/// Reads records, on a thread of its own.
pub trait Source: Send {
    /// Opens lanes, admits records while there is room, and commits each cut.
    ///
    /// A source that has read all of a lane calls [`Intake::end`], and goes on committing. It
    /// returns when the phase is [`Phase::Stopping`] and it has committed the last cuts. An
    /// error ends the run with exit status 1, after a drain.
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()>;
}

/// The flow, as one source sees it. Any thread may call it.
pub trait Intake: Send + Sync {
    /// Opens a lane. State is kept under the source's name and this one, such as `orders/3`; a
    /// source with one lane passes "".
    fn open(&self, name: &str, setup: LaneSetup) -> LaneId;

    /// A source that can read its records again, and keeps its place in bookmarks, calls this before
    /// it opens a lane.
    fn commit_with(&self, committer: Arc<dyn Committer>);

    /// What the lane may admit now. A batch may pass it by one record.
    fn room(&self, lane: LaneId) -> Room;

    /// Whether each of these lanes has any [`room`](Self::room). It is quicker than asking about one at a time.
    fn have_room(&self, lanes: &[LaneId]) -> Vec<bool> {
        lanes.iter().map(|&lane| !self.room(lane).is_empty()).collect()
    }

    /// Hands records over. It never blocks or refuses, so ask for [`room`](Self::room) first.
    /// An arrival with no records only moves the lane's position.
    fn admit(&self, lane: LaneId, arrival: Arrival);

    /// The lane has no more input.
    fn end(&self, lane: LaneId);

    /// The source will open no more lanes, so the run can end when those that it has are done.
    fn exhausted(&self);

    /// Takes that back. Call it before withdrawing a lane that is not done, or the run could end without its records.
    fn not_exhausted(&self);

    /// One cut for each lane that has had any since the last call.
    fn cuts(&self) -> Vec<Cut>;

    /// For a lane that was opened with a [`roll`](LaneSetup::roll): a cut that names this one is
    /// committed, so its files may be published. That must be said of the first roll too.
    fn roll_committed(&self, _lane: LaneId, _roll: RollId) {}

    /// These lanes get no room and no ticks, and their partial batches go out. Each gets a complete
    /// cut when nothing of it is left.
    fn stop(&self, lanes: &[LaneId]);

    fn resume(&self, lanes: &[LaneId]);

    /// Stops these lanes, gives their records up to `grace` to finish, and waits until they have been
    /// cut. Nothing that it waits for needs the calling thread.
    fn finish(&self, lanes: &[LaneId], grace: Duration);

    /// Takes these lanes out of the flow, with their records and their uncommitted writes.
    fn withdraw(&self, lanes: &[LaneId]);

    fn phase(&self) -> Phase;

    /// The source's new context, after a reload that has changed only what the flow
    /// [needs](Context::needs) of it. The flow takes no records until the source has withdrawn its
    /// lanes and called [`updated`](Self::updated).
    fn take_update(&self) -> Option<Context>;

    fn updated(&self);

    /// Blocks until there may be new room, a new cut or a new phase, or [`wake`](Self::wake)
    /// is called. It returns at once if that happened since it last returned.
    fn wait(&self, timeout: Option<Duration>);

    /// Ends the current or next [`wait`](Self::wait).
    fn wake(&self);

    /// Tells the operator what the source is waiting for, such as a broker, or that it no longer is.
    fn waiting_for(&self, reason: Option<&str>);

    /// How many records the lane has at its origin beyond the committed position.
    fn report_lag(&self, lane: LaneId, records: u64);

    /// The lane's lag is not known any more, as when its server cannot be reached.
    fn forget_lag(&self, _lane: LaneId) {}

    /// For a source that cannot count its lag, whether it has input that it has not admitted yet.
    /// The lane is not idle meanwhile, however long it waits for room.
    fn report_backlog(&self, _lane: LaneId, _has_backlog: bool) {}

    /// While this is set, a drain waits for the source. One that keeps records which it cannot read
    /// again sets it, admits them when the phase is [`Phase::Draining`], and then clears it.
    fn hold_drain(&self, _holds: bool) {}

    /// Says which lanes the source has on all hosts together. A source that feeds or reads a crossing
    /// calls this even if it opens no lane, and again when there are more.
    fn report_extent(&self, _streams: Vec<Stream>) {}

    /// For the source that reads a crossing, whether all the sources that feed it are
    /// [exhausted](Self::exhausted). It is woken when that becomes true.
    fn feeders_are_exhausted(&self) -> bool {
        false
    }

    /// What an edit that removes a crossing is waiting for. Only a source that feeds or reads one is
    /// asked, and it is woken when it is.
    fn wanted_flush(&self) -> Option<Flush> {
        None
    }

    fn flushed(&self, _request: Flush) {}

    /// It is `None` if the command keeps no state.
    fn state(self: Arc<Self>) -> Option<Arc<dyn SourceState>>;
}

/// Asks a source to commit all the cuts that it has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    /// It tells one request from another.
    pub number: u64,
    /// It asks instead that all hosts together finish what the crossing that the source reads has now.
    pub empties_crossing: bool,
}

/// Says how a source records a cut in its bookmarks, so that the cut's position and its state writes
/// can be stored in one step.
pub trait Committer: Send + Sync {
    /// It is called on another thread, and only for a cut that is stored along with state writes or
    /// queued records. Those of one call are stored before the next call, and before the source gets the cut.
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange>;
}

/// The stored state of one source's lanes, for a source that keeps a log of it elsewhere. Change
/// only the state of a lane that is not open.
///
/// In a [`Scope`] here, the lane is named as it was to [`Intake::open`].
pub trait SourceState: StateStore {
    /// The source has committed the writes of each lane's cuts, up to the one with this number, so they
    /// may be stored. Returns the lanes for which they will be, which leaves out those that are gone.
    fn committed(&self, cuts: &[(LaneId, u64)]) -> Vec<LaneId>;

    /// Has these changes stored with the writes that have been committed so far, or after them.
    fn save_after_writes(&self, bookmarks: Vec<BookmarkChange>);

    /// For each key, whether it has a write that is not stored yet.
    fn has_unstored(&self, scope: &Scope, keys: &[&[u8]]) -> Vec<bool>;

    /// Asks for a save, after which no lane that has been withdrawn can change the stored state
    /// or the bookmarks. The source is woken when it is stored.
    fn request_save(&self) -> u64;

    fn has_saved(&self, number: u64) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// No lane has room any more. Cuts still come.
    Draining,
    /// The cuts are final. The process exits at `deadline`, whether or not `run` has returned.
    Stopping {
        deadline: Instant,
    },
}

/// A bookmark's name and its new value. `None` deletes it.
pub type BookmarkChange = (String, Option<Vec<u8>>);

/// Small values that one connector keeps in the data directory, such as how far it has read a
/// file. `--fresh` forgets those of sources.
pub trait Bookmarks: Send + Sync {
    fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault>;

    /// Applies all the changes or none. When it returns they survive a crash.
    fn save(&self, changes: &[BookmarkChange]) -> Result<(), HostFault>;

    /// Like [`save`](Self::save), but the changes need only survive a crash of this process, not
    /// of the machine, so no sync is owed.
    fn note(&self, changes: &[BookmarkChange]) -> Result<(), HostFault> {
        self.save(changes)
    }
}
