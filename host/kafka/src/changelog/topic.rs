//! The compacted topic that lets state follow its partition.
//!
//! There is one for each group and input topic, and its partition N holds the state of the input's
//! partition N. A message's key is the node's name, a zero byte and the state's key. Its value is
//! the expiry in milliseconds since 1970, as eight big-endian bytes (the largest number for never),
//! and then the state's value. A tombstone deletes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{Content, Record, Write};
use rdkafka::ClientConfig;

use crate::client::properties::Connection;
use crate::client::topic_id::TopicId;
use crate::{PartitionId, digest, legal};

const PREFIX: &str = "headrace.state.";
/// The most characters in a topic's name.
pub const LONGEST_NAME: usize = 249;

/// A changelog that has been found.
#[derive(Clone, Debug)]
pub struct Changelog {
    pub name: Arc<str>,
    pub id: TopicId,
    /// For how long a clean cache of it can be trusted.
    pub cache_life_ms: i64,
}

impl Changelog {
    pub fn partition(&self, input: &PartitionId) -> PartitionId {
        PartitionId { topic: self.name.clone(), number: input.number }
    }
}

pub fn is_one(topic: &str) -> bool {
    topic.starts_with(PREFIX)
}

/// The name that a changelog has unless another flow's has it.
pub fn usual_name(group: &str, input: &str) -> String {
    format!("{PREFIX}{}.{input}", legal(group))
}

/// Whether another group or input has the same usual name. An underscore may stand for another
/// character, and with a second dot it is not clear where the group ends.
pub fn is_ambiguous(group: &str, input: &str) -> bool {
    input.contains('.') || !group.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// A name that no other group and input have. It begins as the usual one does, so that rights which
/// are given on a prefix cover both.
pub fn unique_name(group: &str, input: &str) -> String {
    let suffix = format!("-{}", digest([group, input]));
    let mut name = usual_name(group, input);
    name.truncate(LONGEST_NAME - suffix.len());
    name + &suffix
}

/// The properties of a consumer that reads changelogs.
pub fn consumer(connection: &Connection, group: &str) -> ClientConfig {
    let mut config = connection.consumer(group);
    // This consumer never joins the group, and must not take the source's place as a static member.
    config.remove("group.instance.id").set("auto.offset.reset", "earliest");
    config.set("fetch.wait.max.ms", "20").set("topic.metadata.propagation.max.ms", "0");
    config
}

/// Fills the two buffers, and returns the message's key and value.
pub fn encode<'a>(
    node: &str,
    write: &Write,
    (key, value): &'a mut (Vec<u8>, Vec<u8>),
) -> (&'a [u8], Option<&'a [u8]>) {
    key.clear();
    value.clear();
    for part in [node.as_bytes(), &[0], &write.key] {
        key.extend_from_slice(part);
    }
    value.extend_from_slice(&write.expires_ms.unwrap_or(i64::MAX).to_be_bytes());
    value.extend_from_slice(write.value.as_deref().unwrap_or_default());
    (key, write.value.as_ref().map(|_| &value[..]))
}

/// Decodes a changelog message into its node's name and its write. Returns `None` if the message is
/// not in this format.
pub fn read(record: Record<'_>) -> Option<(&str, Write)> {
    match record.content() {
        Content::Bytes(value) => decode(record.key(), Some(value)),
        _ => decode(record.key(), None),
    }
}

pub fn decode<'a>(key: Option<&'a [u8]>, value: Option<&[u8]>) -> Option<(&'a str, Write)> {
    let (node, key) = key?.split_at(memchr::memchr(0, key?)?);
    let mut write = Write { key: Bytes::copy_from_slice(&key[1..]), value: None, expires_ms: None };
    if let Some(value) = value {
        let (expiry, value) = value.split_first_chunk()?;
        write.expires_ms = Some(i64::from_be_bytes(*expiry)).filter(|&expiry| expiry != i64::MAX);
        write.value = Some(Bytes::copy_from_slice(value));
    }
    Some((str::from_utf8(node).ok()?, write))
}

/// Groups a changelog's writes by node, in their order.
pub fn by_node<'a>(
    writes: impl Iterator<Item = (&'a str, Write)>,
) -> BTreeMap<&'a str, Vec<Write>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    writes.for_each(|(node, write)| nodes.entry(node).or_default().push(write));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_with_one_usual_name_know_it_and_have_unique_names() {
        for [a, b] in [
            [("billing:v1", "orders"), ("billing_v1", "orders")],
            [("billing", "eu.orders"), ("billing.eu", "orders")],
        ] {
            assert_eq!(usual_name(a.0, a.1), usual_name(b.0, b.1));
            assert!(is_ambiguous(a.0, a.1) && is_ambiguous(b.0, b.1));
            assert_ne!(unique_name(a.0, a.1), unique_name(b.0, b.1));
        }
        assert!(!is_ambiguous("billing-v1", "eu_orders"));
    }

    #[test]
    fn a_unique_name_is_fixed_and_never_too_long() {
        // The digits are those of `printf 'billing:v1\0orders\0' | sha256sum`.
        assert_eq!(
            unique_name("billing:v1", "orders"),
            "headrace.state.billing_v1.orders-ecb98675e4f87be7"
        );
        assert_eq!(crate::check_topic(&unique_name(&"é".repeat(300), "orders")), Ok(()));
    }

    #[test]
    fn the_stored_format_is_fixed_and_reads_back() {
        let key = Bytes::from_static(b"\0k");
        let put = Write { key: key.clone(), value: Some(Bytes::new()), expires_ms: Some(258) };
        let lasting = Write { expires_ms: None, value: Some("v".into()), ..put.clone() };
        let delete = Write { key, value: None, expires_ms: None };
        let values: [Option<&[u8]>; 3] =
            [Some(b"\0\0\0\0\0\0\x01\x02"), Some(b"\x7f\xff\xff\xff\xff\xff\xff\xffv"), None];
        for (write, value) in [put, lasting, delete].into_iter().zip(values) {
            assert_eq!(encode("n", &write, &mut Default::default()), (&b"n\0\0k"[..], value));
            assert_eq!(decode(Some(b"n\0\0k"), value), Some(("n", write)));
        }
        assert_eq!(decode(Some(b"no node"), None), None);
    }
}
