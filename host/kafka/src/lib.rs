//! The Kafka source and sink, on librdkafka.
//!
//! - `client` has what every client needs: properties, logins, and the calls that `rdkafka` lacks.
//! - `produce` is the one writer. `sink` drives it at least once, and `transaction` exactly once.
//! - `source` is a member of a consumer group, which commits cuts as offsets or in transactions.
//! - `changelog` is the topic that lets state follow its partition.
//! - `crossing` is the topic by which records get to the lanes of their partition values.
//! - `dead_letters` is what a failed record becomes, and how `headrace failures` reads it back.
//! - `table` is the source that feeds tables, which has no group.

mod changelog;
mod client;
mod config;
mod crossing;
mod dead_letters;
mod produce;
mod sink;
mod source;
mod stamp;
mod table;
mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use config::StateHome;
pub use config::{KafkaSinkConfig, KafkaSourceConfig};
use rdkafka::ClientConfig;
use sha2::{Digest, Sha256};

/// One partition of one topic. It prints as its lane's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct PartitionId {
    topic: Arc<str>,
    number: i32,
}

impl PartitionId {
    /// The partitions of a topic that has `count` of them.
    fn all(topic: &str, count: usize) -> Vec<Self> {
        let topic = Arc::<str>::from(topic);
        (0..count as i32).map(|number| Self { topic: topic.clone(), number }).collect()
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// How often a consumer with these properties looks for topics that are new or gone.
fn refresh_interval(config: &ClientConfig) -> Duration {
    let millis = config.get("topic.metadata.refresh.interval.ms").and_then(|it| it.parse().ok());
    // If librdkafka's own refresh is turned off, we still look, but only every five minutes.
    Duration::from_millis(millis.filter(|&millis| millis > 0).unwrap_or(300_000))
}

fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Sixteen hexadecimal digits that stand for a list of names. They are stored in Kafka, so the way
/// they are made must never change.
fn digest<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let hash =
        names.into_iter().fold(Sha256::new(), |hash, it| hash.chain_update(it).chain_update([0]));
    format!("{:.16x}", hash.finalize())
}

/// The text with `_` for each character that a topic's name may not have.
fn legal(text: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    text.chars().map(legal).collect()
}

/// Returns an error for a topic name that Kafka would refuse.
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
