//! The changelog: the topic that lets state follow its partition, and the copy of it in the data directory.

mod cache;
mod claim;
mod locate;
mod reader;
mod restore;
pub mod retention;
mod scan;
mod sweep;
mod topic;
mod upload;

pub use cache::Cache;
pub use claim::note;
use headrace_core::Scope;
pub use locate::Locator;
pub use reader::Restored;
pub use restore::Restorer;
pub use scan::{Scanner, from_start};
pub use topic::{Changelog, LONGEST_NAME, decode, encode, is_one, read, usual_name};
use topic::{by_node, consumer, is_ambiguous, unique_name};
pub use upload::{Upload, Uploader};

use crate::PartitionId;

pub fn scope(node: &str, input: &PartitionId) -> Scope {
    Scope { node: node.into(), lane: input.to_string().into() }
}
