//! `partition-by` and `event-time`.

mod spec;

pub use spec::{CrossingShape, EventTime, Keying, Pack, Part, PartKind, Stream, Transport};
