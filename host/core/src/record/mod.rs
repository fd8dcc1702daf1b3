//! Flowfiles, held in batches.
//!
//! A [`Batch`] is a list of rows that point into shared, immutable columns. Selecting, joining and
//! editing batches makes new rows and copies only what changed: there is no heap object for a
//! single flowfile.

mod assemble;
mod attributes;
mod batch;
mod builder;
mod column;
mod event;
mod flowfile;
mod joined;
mod origin;
mod sensitivity;
mod view;

pub(crate) use assemble::{Assembler, Edits};
pub(crate) use attributes::SharedAttributes;
pub use batch::Batch;
pub use builder::BatchBuilder;
pub use column::{Column, Malformed, Mark, Pairs};
pub(crate) use column::{check_ends, span};
pub use event::{EventFields, NO_TIME};
pub use flowfile::{Body, FlowFile};
pub(crate) use joined::JoinedBatch;
pub use origin::{Origin, OriginScheme};
pub use sensitivity::{HIDDEN, Sensitivity};
pub use view::{Content, Record};

/// The names of the attributes that the host sets.
pub mod attribute {
    pub const FILENAME: &str = "filename";
    /// The folder that `filename` is in.
    pub const PATH: &str = "path";
    pub const FILE_LINE: &str = "file.line";
    /// Tells a followed log from those that had its name before a rotation.
    pub const FILE_GENERATION: &str = "file.generation";
    pub const KAFKA_TOPIC: &str = "kafka.topic";
    pub const KAFKA_PARTITION: &str = "kafka.partition";
    pub const KAFKA_OFFSET: &str = "kafka.offset";
    /// These three say where a record was read, for a source that is neither Kafka nor a file.
    pub const SOURCE_STREAM: &str = "source.stream";
    pub const SOURCE_PART: &str = "source.part";
    pub const SOURCE_POSITION: &str = "source.position";
    /// Several outputs of one record share it, on their way to a sink that replaces by name.
    pub const FORK_IDENTIFIER: &str = "fork.identifier";
    pub const ERROR_KIND: &str = "error.kind";
    pub const ERROR_MESSAGE: &str = "error.message";
    pub const ERROR_PROCESSOR: &str = "error.processor";
    pub const ERROR_PLUGIN: &str = "error.plugin";
    /// The `from` entry by which a failed record came to a node with `partition-by` or `event-time`.
    pub const ERROR_FROM: &str = "error.from";
    pub const ERROR_ATTEMPTS: &str = "error.attempts";
}
