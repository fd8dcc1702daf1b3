//! The topic by which records cross to the lanes of their partition values.
//!
//! Each node with a `partition-by` filter has one. The sources that feed the node write packs to it
//! in the transactions of their cuts. A hidden source reads them as a member of the *home* group,
//! which is that of the first feeding source, and keeps the node's state in the crossing's changelog.
//!
//! - `names` says what the two topics are called.
//! - `provide` makes them, and checks that they are fit for use.
//! - `trim` deletes the packs that the group has finished.
//! - `abandoned` finds the records that a removed node has left behind.

mod abandoned;
mod names;
mod provide;
mod trim;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use abandoned::AbandonedCrossings;
use headrace_connector::Crossing;
use headrace_core::CrossingShape;
pub use names::{Names, is_one};
pub use provide::Provider;
pub use trim::Trimmer;

use crate::client::topic_id::TopicId;
use crate::{KafkaSourceConfig, PartitionId, digest};

/// A crossing's topic that has been found.
#[derive(Clone, Debug)]
pub struct CrossingTopic {
    pub name: Arc<str>,
    pub id: TopicId,
    pub shape: CrossingShape,
    /// The source's properties for compression. With exactly-once delivery the producer has the sinks', which are
    /// meant for their topics.
    pub compression: [(&'static str, String); 2],
}

/// The topics of the crossings that one source sends to, by node.
pub type CrossingTopics = Arc<BTreeMap<Arc<str>, CrossingTopic>>;

impl CrossingTopic {
    /// The partitions that are in use. Any that were added to the topic later are not.
    pub fn partitions(&self) -> Vec<PartitionId> {
        PartitionId::all(&self.name, self.shape.partitions as usize)
    }
}

/// The settings of the source that the crossing is named after.
pub fn home(crossing: &Crossing) -> &KafkaSourceConfig {
    crossing.home.get().expect("only a Kafka source carries crossings")
}

/// A few digits that stand for the crossing and its fingerprint, in the stamps of the sources that
/// feed it.
pub fn tag(crossing: &Crossing) -> String {
    let names = [&*home(crossing).group, &crossing.node];
    digest(names.into_iter().chain(crossing.fingerprint.as_deref()))[..8].to_owned()
}
