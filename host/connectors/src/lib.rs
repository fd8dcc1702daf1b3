//! Sources and sinks. They exchange batches, watermarks and revokes with the flow, and know
//! nothing else of it.

mod config;
pub mod envelope;
pub mod file;
pub mod http;
pub mod kafka;
mod place;
pub mod sftp;
mod sink;
mod source;
pub mod sql;
mod template;
pub mod units;

pub use config::{Context, Secret, SinkConfig, SourceConfig};
pub use place::OnConflict;
pub use sink::{Delivery, Sink};
pub use source::{Arrival, Bookmarks, CuttingIntake, Intake, Phase, Room, Source, Watermark};
pub use template::Template;
