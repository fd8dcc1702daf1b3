//! Runs processors without their connectors, for `headrace test`, `headrace try` and `headrace diff`.
//!
//! There is no second implementation of sessions or queues here, which could drift from the real
//! one. The core's `Flow` is driven on one thread, and told a time that jumps to whatever is due.

mod by_node;
mod case;
pub mod diff;
mod expect;
mod keying;
mod logs;
mod record;
mod simulation;
mod subject;
mod suite;
mod tables;
mod trial;

pub use suite::{Suite, Verdict};
pub use trial::Trial;
