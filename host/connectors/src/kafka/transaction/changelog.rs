//! The compacted topic that lets state follow its partition.
//!
//! There is one for each group and input topic, and its partition N holds the state of the input's
//! partition N. A message's key is the node's name, a zero byte and the state's key. Its value is
//! the expiry in milliseconds since 1970, as eight big-endian bytes (the largest number for never),
//! and then the state's value. A tombstone deletes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use futures::executor::block_on;
use headrace_core::{Content, Record, Write};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::PartitionId;
use crate::kafka::health::{Health, Trouble, text};
use crate::kafka::native::{Handle, Notice};
use crate::kafka::properties::{Connection, describe};

const PREFIX: &str = "headrace.state.";
/// Keeps a source's pattern from matching changelogs.
pub const PATTERN: &str = r"^headrace\.state\.";

pub fn topic(group: &str, input: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    format!("{PREFIX}{}.{input}", group.chars().map(legal).collect::<String>())
}

pub fn partition(group: &str, input: &PartitionId) -> PartitionId {
    PartitionId { topic: topic(group, &input.topic).into(), number: input.number }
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

/// Returns the node and its write, unless someone else wrote this message.
pub fn read(record: Record<'_>) -> Option<(&str, Write)> {
    match record.content() {
        Content::Bytes(value) => decode(record.key(), Some(value)),
        _ => decode(record.key(), None),
    }
}

fn decode<'a>(key: Option<&'a [u8]>, value: Option<&[u8]>) -> Option<(&'a str, Write)> {
    let (node, key) = key?.split_at(memchr::memchr(0, key?)?);
    let mut write = Write { key: Bytes::copy_from_slice(&key[1..]), value: None, expires_ms: None };
    if let Some(value) = value {
        let (expiry, value) = value.split_first_chunk()?;
        write.expires_ms = Some(i64::from_be_bytes(*expiry)).filter(|&expiry| expiry != i64::MAX);
        write.value = Some(Bytes::copy_from_slice(value));
    }
    Some((str::from_utf8(node).ok()?, write))
}

/// Creates a changelog, or adds partitions to it, so that it has as many as its input.
pub fn provide(
    connection: &Connection,
    name: &str,
    partitions: usize,
    exists: bool,
) -> anyhow::Result<()> {
    let admin: Arc<AdminClient<_>> =
        Arc::new(connection.admin().create().map_err(|it| anyhow!(describe(it)))?);
    Health::quiet(connection, Handle::Admin(admin.clone()), Trouble::default())
        .notice(Notice::TokenWanted);
    let timeout = Some(Duration::from_secs(10));
    let options = AdminOptions::new().request_timeout(timeout).operation_timeout(timeout);
    let (results, right) = if exists {
        (
            block_on(admin.create_partitions([&NewPartitions::new(name, partitions)], &options)),
            "Alter",
        )
    } else {
        // As many replicas as the cluster gives by default.
        let topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(-1));
        let topic = topic.set("cleanup.policy", "compact");
        (block_on(admin.create_topics([&topic], &options)), "Create")
    };
    let cause = match results.map(|mut results| results.pop()) {
        Ok(None | Some(Ok(_))) => return Ok(()),
        // Another host was quicker.
        Ok(Some(Err((_, Code::TopicAlreadyExists | Code::InvalidPartitions)))) => return Ok(()),
        Ok(Some(Err((_, Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed)))) => {
            format!("this login lacks the right {right} on it")
        }
        Ok(Some(Err((_, code)))) => text(code),
        Err(error) => describe(error),
    };
    bail!(
        "cannot make the changelog topic {name}: {cause}. It needs {partitions} partitions and \
         `cleanup.policy=compact`"
    )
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
