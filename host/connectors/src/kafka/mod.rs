//! The Kafka source and sink, on librdkafka.

mod config;
mod health;
mod letter;
mod native;
mod offsets;
mod properties;
mod sink;
mod source;
mod transaction;

use std::fmt;
use std::sync::Arc;

pub use config::{Duties, KafkaSinkConfig, KafkaSourceConfig, StateHome};
pub use properties::TRANSACTIONAL_ID;
pub use transaction::Staging;

/// One partition of one topic. It prints as its lane's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct PartitionId {
    topic: Arc<str>,
    number: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// Refuses a name that Kafka would.
fn check_topic(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(allowed) && !matches!(name, "." | "..") {
        return Ok(());
    }
    let shown = &name[..name.floor_char_boundary(300)];
    Err(format!(
        "{shown:?} is not a topic's name, which has 1 to 249 of a-z, A-Z, 0-9, `.`, `_` and `-`"
    ))
}
