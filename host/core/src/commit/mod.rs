//! Commit: how progress is made to last, so that state counts each record once.
//!
//! Progress is a [`Cut`]: a set of finished source records, and exactly the state writes that came
//! from them. Both are stored in one step, and a restart skips the set. Whatever is outside the
//! last cut is read again, and finds the state as it was before it.
//!
//! - `finished` has the set: a position, and ranges beyond it.
//! - `takes` decides which records may join a cut.
//! - `transactions` is the protocol for a source that commits its cuts in transactions.
//! - `refusals` remembers the outputs that made a transaction fail, for when the lane is read again.
//! - `roll_id` names the files that a cut commits.

mod cut;
mod finished;
mod refusals;
mod roll_id;
mod takes;
mod transactions;

pub use cut::{Completeness, Cut, LaneSetup, Output};
pub use finished::Finished;
pub use refusals::{Flaw, Refusal, Refusals};
pub use roll_id::RollId;
pub(crate) use takes::{LaneProgress, TakeLog, Taken, join};
pub use transactions::{Outcome, SealedCut, Sealing, Transactions};
