//! The `archive` sink, and the folders and buckets that it shares with the `archive` source.
//!
//! The sink checks each record and appends it to a spool on the local disk. When a lane rolls, the
//! stager makes files of the records that the lane's cut has, and stores them under `_headrace` with a
//! manifest. Once that cut is committed, it moves them to their places.

mod config;
mod csv;
mod folders;
mod layout;
mod sink;
mod spool;
mod stager;
pub mod store;

pub use config::ArchiveSinkConfig;
pub use layout::ENVELOPE_ENDING;
