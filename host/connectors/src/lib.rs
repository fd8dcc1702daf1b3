//! Sources and sinks. They exchange batches and cuts with the flow, and know
//! nothing else of it.

mod aws;
mod config;
pub mod envelope;
pub mod file;
mod file_per_record;
pub mod http;
pub mod kafka;
pub mod sftp;
mod sink;
mod source;
pub mod sql;
mod template;
pub mod units;

pub use config::{Context, Secret, SinkConfig, SourceConfig};
pub use file_per_record::OnConflict;
pub use sink::{Delivery, Sink};
pub use source::{
    Arrival, BookmarkChange, Bookmarks, Committer, Intake, Phase, Room, Source, SourceState,
};
pub use template::Template;
