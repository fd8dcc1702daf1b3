//! Each rule of sessions and errors by itself, with exact times and counts.

mod errors;
mod merges;
mod probation;
mod rig;
mod rolls;
mod rolls_rig;
mod sessions;
mod slow_records;
mod state;
mod time;
mod traps;
mod versions_rig;

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Body, Column, Condition, Content, Ending, ErrorKind, FlowFile, Grouping, HostFault,
    MemoryState, NodeSpec, Order, Outputs, Pairs, REMAINDER, RecordError, Role, Session, Time,
};
use rig::{Rig, column, each, keyed, pass, text, trap};

const SECOND: Duration = Duration::from_secs(1);

fn numbers(count: usize) -> Vec<FlowFile> {
    (0..count).map(|number| FlowFile::new(number.to_string())).collect()
}

fn error_of(record: &FlowFile) -> [&str; 3] {
    ["error.kind", "error.message", "error.attempts"].map(|name| &*record.attributes[name])
}

fn coloured(colour: &str, content: &str) -> FlowFile {
    FlowFile { attributes: [("colour".into(), colour.into())].into(), ..FlowFile::new(content) }
}
