//! Letting a host that has crashed take its old place in the group, without waiting for the end of its session.
//!
//! Unless `config` says otherwise, a member is static. Its instance id is in the data directory from
//! before it joins until it has left, so only the successor of a member that did not leave reuses
//! one. Kafka gives such a successor the old partitions with no rebalance, even if they no longer fit
//! its topics. So it checks them, and leaves and joins again if they are outdated.
//!
//! Under `group.protocol: consumer` the member stays dynamic. A broker refuses a static member's
//! successor there until the session has ended, and librdkafka never gives a static place up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::Bookmarks;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{KafkaSource, random_id};
use crate::PartitionId;
use crate::client::native::{Group, Handle};
use crate::client::offsets::{self, TIMEOUT};
use crate::client::properties::INSTANCE_ID;

/// The bookmark that holds the random part of the instance id.
const MEMBER: &str = "member";
/// How long to put off the check of an empty assignment. A newcomer gets one first, and gets its
/// partitions in a second rebalance once the others have given them up.
const SECOND_REBALANCE: Duration = Duration::from_secs(2);

/// The place in the group of a member whose instance id we have chosen.
pub struct Membership {
    group: String,
    bookmarks: Arc<dyn Bookmarks>,
    check: Check,
}

/// Whether the member's partitions may be its predecessor's, and so need a check.
#[derive(Clone, Copy)]
enum Check {
    AtFirstAssignment,
    At(Instant),
    Needless,
}

impl Membership {
    /// Puts an instance id into `config`. Returns `None` if that is the user's to choose, or of no use.
    pub fn begin(source: &KafkaSource, config: &mut ClientConfig) -> Option<Self> {
        let KafkaSource { connection, bookmarks, .. } = source;
        if connection.given.contains_key(INSTANCE_ID) || connection.is("group.protocol", "consumer")
        {
            return None;
        }
        let kept = source.kept(MEMBER).ok()?;
        let check = if kept.is_some() { Check::AtFirstAssignment } else { Check::Needless };
        let id = kept.unwrap_or_else(random_id);
        // A source can read without a disk that takes writes, and is then a dynamic member.
        bookmarks.note(&[(MEMBER.to_owned(), Some(id.clone().into_bytes()))]).ok()?;
        // A broker goes on showing the predecessor's client id, so another one needs another place.
        let id = format!("{}-{id}", config.get("client.id").unwrap_or_default());
        config.set(INSTANCE_ID, id);
        Some(Self { group: source.config.group.clone(), bookmarks: bookmarks.clone(), check })
    }

    /// Takes note of an assignment, and returns whether it may be accepted.
    pub fn accepts(
        &mut self,
        partitions: &[PartitionId],
        consumer: &Arc<BaseConsumer>,
        topics: &BTreeSet<String>,
    ) -> bool {
        match std::mem::replace(&mut self.check, Check::Needless) {
            Check::AtFirstAssignment if partitions.is_empty() => {
                self.check = Check::At(Instant::now() + SECOND_REBALANCE);
                true
            }
            Check::AtFirstAssignment => {
                partitions.iter().all(|partition| topics.contains(&*partition.topic))
                    && self.is_all_assigned(consumer, topics)
            }
            // A second assignment comes from a rebalance.
            Check::At(_) | Check::Needless => true,
        }
    }

    /// Makes the check that was put off, if it is due, and returns whether it has failed.
    pub fn is_outdated(&mut self, consumer: &Arc<BaseConsumer>, topics: &BTreeSet<String>) -> bool {
        if !matches!(self.check, Check::At(due) if Instant::now() >= due) {
            return false;
        }
        self.check = Check::Needless;
        !self.is_all_assigned(consumer, topics)
    }

    /// Whether the group's members have exactly the partitions that these topics have now. If Kafka
    /// does not say, the answer is no, since joining again is always safe.
    fn is_all_assigned(&self, consumer: &Arc<BaseConsumer>, topics: &BTreeSet<String>) -> bool {
        let mut group = Group::new(Handle::Consumer(consumer.clone()), &self.group);
        let Ok(members) = group.members(TIMEOUT) else { return false };
        let assigned = members.into_iter().flat_map(|member| member.partitions);
        let assigned: BTreeSet<_> = assigned.filter(|it| topics.contains(&*it.topic)).collect();
        let existing: Result<Vec<_>, _> =
            topics.iter().map(|topic| offsets::partitions_of(consumer, topic)).collect();
        existing.is_ok_and(|existing| assigned == existing.into_iter().flatten().collect())
    }

    /// Whether another member has joined with this one's instance id.
    pub fn is_taken(&self, consumer: &BaseConsumer) -> bool {
        matches!(consumer.client().fatal_error(), Some((Code::FencedInstanceId, _)))
    }

    /// Forgets the instance id, once the member has left or its place is taken.
    pub fn end(&self) {
        // An id that stays behind only makes the next member check its first assignment.
        let _ = self.bookmarks.note(&[(MEMBER.to_owned(), None)]);
    }
}
