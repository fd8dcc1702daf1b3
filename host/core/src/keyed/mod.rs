//! `partition-by` and `event-time`, as processors that are built into the host.
//!
//! A node with either setting gets hidden *parts* in front of it:
//!
//! ```text
//! inputs -> N (input) ------------------------------------------> N    if records stay in their lanes
//! inputs -> N (input) ~~ packs ~~> N (crossing) -> N (unpack) --> N    if they cross to other lanes
//! ```
//!
//! The parts are ordinary stateful nodes, so cuts, the changelog and rewinds need no rules of their
//! own for marks. The flow adds only what a processor cannot do by itself: it keeps the records of
//! `N (input)` in source order, puts packs into cuts, and gives `N` its mark ticks.

mod expand;
mod input;
mod lane_clock;
mod marks;
mod pack;
mod spec;
mod unpack;

pub use expand::{Feeder, add_parts, feeders};
pub(crate) use input::Extracted;
pub use input::InputProcessor;
pub(crate) use lane_clock::TickFacts;
pub(crate) use marks::{NodeMark, Roster};
pub(crate) use pack::SentAs;
pub use pack::packs_have_records;
pub use spec::{
    CrossingShape, EventTime, Keying, Pack, Part, PartKind, Stream, Transport, shown_name,
};
pub use unpack::UnpackProcessor;
