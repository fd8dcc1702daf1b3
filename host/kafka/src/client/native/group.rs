//! Questions about a consumer group, which only the broker that coordinates it can answer.
//!
//! librdkafka 2.16 can find that broker itself, but aborts the process if such a request times out
//! while the broker is down, and the broker then comes back. So each request here names its broker,
//! and the brokers are tried in turn.

use std::ffi::CString;
use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{check, only};
use super::{Handle, bytes, c_text, owned};
use crate::PartitionId;

/// How long to wait before asking again when no broker is the coordinator, as in a new cluster.
const RETRY: Duration = Duration::from_millis(100);

pub struct Group {
    client: Handle,
    name: CString,
    /// The broker that last answered, which is asked first.
    coordinator: Option<i32>,
}

pub struct GroupMember {
    pub client_id: String,
    /// The address that the broker sees it at, such as `/10.0.0.7`.
    pub host: String,
    pub partitions: Vec<PartitionId>,
}

impl Group {
    pub fn new(client: Handle, name: &str) -> Self {
        Self { client, name: c_text(name), coordinator: None }
    }

    /// The topic and the metadata of every offset that the group has committed.
    pub fn offsets(&mut self, timeout: Duration) -> Result<Vec<(String, String)>, Code> {
        self.ask_coordinator(timeout, Self::offsets_at)
    }

    /// The group's members, under either group protocol.
    pub fn members(&mut self, timeout: Duration) -> Result<Vec<GroupMember>, Code> {
        self.ask_coordinator(timeout, Self::members_at)
    }

    fn ask_coordinator<T>(
        &mut self,
        timeout: Duration,
        ask: fn(&Self, i32, Duration) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let deadline = Instant::now() + timeout;
        loop {
            let mut brokers = self.client.brokers(timeout)?;
            brokers.sort_by_key(|&broker| Some(broker) != self.coordinator);
            for broker in brokers {
                match ask(self, broker, timeout) {
                    Err(
                        Code::NotCoordinator
                        | Code::CoordinatorNotAvailable
                        | Code::CoordinatorLoadInProgress,
                    ) => {}
                    answer => {
                        self.coordinator = answer.is_ok().then_some(broker);
                        return answer;
                    }
                }
            }
            if Instant::now() >= deadline {
                return Err(Code::CoordinatorNotAvailable);
            }
            std::thread::sleep(RETRY);
        }
    }

    fn offsets_at(&self, broker: i32, timeout: Duration) -> Result<Vec<(String, String)>, Code> {
        let (client, name) = (self.client.raw(), self.name.as_ptr());
        // SAFETY: the request copies the query, which copies the name.
        let answer = self.client.ask(timeout, |options, queue| unsafe {
            sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            let mut query = sys::rd_kafka_ListConsumerGroupOffsets_new(name, ptr::null());
            sys::rd_kafka_ListConsumerGroupOffsets(client, &raw mut query, 1, options, queue);
            sys::rd_kafka_ListConsumerGroupOffsets_destroy(query);
        })?;
        // SAFETY: the event answers that request, and owns the list, which has `cnt` elements.
        unsafe {
            let all = sys::rd_kafka_event_ListConsumerGroupOffsets_result(answer.0);
            let group =
                only(|count| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(all, count))?;
            check(sys::rd_kafka_group_result_error(group))?;
            let Some(list) = sys::rd_kafka_group_result_partitions(group).as_ref() else {
                return Ok(Vec::new());
            };
            let elements = (0..list.cnt as usize).map(|index| &*list.elems.add(index));
            let describe = |element: &sys::rd_kafka_topic_partition_t| {
                let metadata = bytes(element.metadata, element.metadata_size).unwrap_or_default();
                (owned(element.topic), String::from_utf8_lossy(metadata).into_owned())
            };
            Ok(elements.filter(|element| element.offset >= 0).map(describe).collect())
        }
    }

    fn members_at(&self, broker: i32, timeout: Duration) -> Result<Vec<GroupMember>, Code> {
        let (client, mut name) = (self.client.raw(), self.name.as_ptr());
        // SAFETY: the request copies the name.
        let answer = self.client.ask(timeout, |options, queue| unsafe {
            sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            sys::rd_kafka_DescribeConsumerGroups(client, &raw mut name, 1, options, queue);
        })?;
        // SAFETY: the event answers that request, and owns all that is read here.
        unsafe {
            let all = sys::rd_kafka_event_DescribeConsumerGroups_result(answer.0);
            let group =
                only(|count| sys::rd_kafka_DescribeConsumerGroups_result_groups(all, count))?;
            check(sys::rd_kafka_ConsumerGroupDescription_error(group))?;
            let member = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                let assignment = sys::rd_kafka_MemberDescription_assignment(member);
                GroupMember {
                    partitions: partitions(sys::rd_kafka_MemberAssignment_partitions(assignment)),
                    client_id: owned(sys::rd_kafka_MemberDescription_client_id(member)),
                    host: owned(sys::rd_kafka_MemberDescription_host(member)),
                }
            };
            Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(group))
                .map(member)
                .collect())
        }
    }
}

/// # Safety
/// `list` is null, or a list with `cnt` elements that have a topic each.
unsafe fn partitions(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<PartitionId> {
    // SAFETY: by this function's contract.
    unsafe {
        let Some(list) = list.as_ref() else { return Vec::new() };
        let elements = (0..list.cnt as usize).map(|index| &*list.elems.add(index));
        elements
            .map(|it| PartitionId { topic: owned(it.topic).into(), number: it.partition })
            .collect()
    }
}
