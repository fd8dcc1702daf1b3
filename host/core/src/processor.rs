//! What the core needs from whatever runs a guest.

use crate::{HostFault, RecordError, Session};

/// One instance of a configured plugin, replaced from within when it traps.
pub trait Processor: Send {
    /// Runs one trigger, starting an instance first if there is none. After anything but
    /// [`Ending::Returned`] or [`Ending::Error`], the instance is gone.
    fn trigger(&mut self, session: Session) -> (Session, Ending);

    /// Whether the next trigger will be its instance's first.
    fn is_fresh(&self) -> bool;

    /// Drops the instance, so that the next trigger gets a fresh one.
    fn discard(&mut self);

    /// The bytes of memory that the instance has now.
    fn memory(&self) -> usize;
}

/// How a trigger ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned,
    /// A typed error from the whole trigger.
    Error(RecordError),
    /// The error's kind is one of the traps.
    Trap(RecordError),
    Fault(HostFault),
    Shortage(Shortage),
}

/// The host had no memory for an instance. No record is to blame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    /// The same records can be offered again at once.
    #[error("the instance was ended to make room for another")]
    Displaced,
    /// Not even a fresh instance had room for these records, though it may have for fewer.
    #[error(transparent)]
    NoRoom(HostFault),
}
