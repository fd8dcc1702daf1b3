//! What a source or a sink implements and declares, and the parts that connectors share.
//!
//! A connector exchanges batches and cuts with the flow, and knows nothing else of it. The planner
//! and the engine know a connector only through the traits here.

pub mod aws;
mod context;
pub mod dead_letters;
mod declare;
pub mod envelope;
mod secret;
mod sink;
mod source;
mod stager;
mod table;
mod template;
pub mod units;

pub use context::{Context, Crossing, FlowNeeds, SinkConnection, Transaction};
pub use declare::{Objection, SinkConnector, SourceAbilities, SourceConnector};
pub use secret::Secret;
pub use sink::{Delivery, Sink};
pub use source::{
    Arrival, BookmarkChange, Bookmarks, Committer, Flush, Intake, Phase, Room, Source, SourceState,
};
pub use stager::Stager;
pub use table::{PassEnd, TablePass, TableSource};
pub use template::Template;
