//! Commit: how progress is made to last, so that state counts each record once.
//!
//! Progress is a [`Cut`]: a set of finished source records, and exactly the state writes that came
//! from them. Both are stored in one step, and a restart skips the set. Whatever is outside the
//! last cut is read again, and finds the state as it was before it.
//!
//! - `finished` has the set: a position, and ranges beyond it.
//! - `takes` decides which records may join a cut.
//! - `transactions` is the protocol for a source that commits its cuts in transactions.

mod cut;
mod finished;
mod takes;
mod transactions;

pub use cut::{Completeness, Cut, LaneSetup};
pub use finished::Finished;
pub(crate) use takes::{LaneProgress, TakeLog, join};
pub use transactions::{Outcome, SealedCut, Sealing, Transactions};
