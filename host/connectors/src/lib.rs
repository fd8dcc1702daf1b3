//! The list of all connectors, and those that are small enough to be one module each.

pub mod archive;
pub mod file;
mod file_per_record;
pub mod http;
mod list;
pub mod sftp;
pub mod sql;

pub use file_per_record::OnConflict;
pub use list::{SinkConfig, SourceConfig};
