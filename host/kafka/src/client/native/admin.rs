//! Administrative questions that the `rdkafka` crate cannot ask. Any client may ask them, and each
//! blocks until it is answered or its time is up.

use std::collections::BTreeMap;
use std::ptr;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::queue::{RawEvent, millis, result};
use super::{Handle, PartitionId, Queue, c_text, owned};

pub struct Description {
    /// The topic's id, in librdkafka's base64.
    pub uuid: String,
    pub partitions: usize,
}

impl Handle {
    /// Asks a broker about one topic. The answer never comes from the client's cache.
    pub fn describe_topic(&self, topic: &str, timeout: Duration) -> Result<Description, Code> {
        let topic = c_text(topic);
        // SAFETY: the request copies the collection, which copies the name.
        let answer = self.ask(timeout, |options, queue| unsafe {
            let topics =
                sys::rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
            sys::rd_kafka_DescribeTopics(self.raw(), topics, options, queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
        })?;
        // SAFETY: the event answers that request, and owns all that is read here.
        unsafe {
            let topics = sys::rd_kafka_event_DescribeTopics_result(answer.0);
            let topic = only(|count| sys::rd_kafka_DescribeTopics_result_topics(topics, count))?;
            check(sys::rd_kafka_TopicDescription_error(topic))?;
            let uuid = sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(topic));
            let mut partitions = 0;
            sys::rd_kafka_TopicDescription_partitions(topic, &raw mut partitions);
            Ok(Description { uuid: owned(uuid), partitions })
        }
    }

    /// A topic's settings, such as `cleanup.policy`.
    pub fn topic_config(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<BTreeMap<String, String>, Code> {
        let (kind, topic) = (sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_text(topic));
        // SAFETY: the request copies the resource, which copies the name.
        let answer = self.ask(timeout, |options, queue| unsafe {
            let mut resource = sys::rd_kafka_ConfigResource_new(kind, topic.as_ptr());
            sys::rd_kafka_DescribeConfigs(self.raw(), &raw mut resource, 1, options, queue);
            sys::rd_kafka_ConfigResource_destroy(resource);
        })?;
        // SAFETY: the event answers that request, and owns all that is read here.
        unsafe {
            let all = sys::rd_kafka_event_DescribeConfigs_result(answer.0);
            let topic = only(|count| sys::rd_kafka_DescribeConfigs_result_resources(all, count))?;
            result(sys::rd_kafka_ConfigResource_error(topic))?;
            let entries = array(|count| sys::rd_kafka_ConfigResource_configs(topic, count));
            let setting = |entry| {
                let name = owned(sys::rd_kafka_ConfigEntry_name(entry));
                (name, owned(sys::rd_kafka_ConfigEntry_value(entry)))
            };
            Ok(entries.into_iter().map(setting).collect())
        }
    }

    /// Where these partitions end, whatever transactions are open. A `read_committed` consumer's own
    /// question stops at the first of those. The list's offsets must be `Offset::End`.
    pub fn high_watermarks(
        &self,
        partitions: &TopicPartitionList,
        timeout: Duration,
    ) -> Result<BTreeMap<PartitionId, u64>, Code> {
        // SAFETY: the request copies the list. Its isolation level is `read_uncommitted` by default.
        let answer = self.ask(timeout, |options, queue| unsafe {
            sys::rd_kafka_ListOffsets(self.raw(), partitions.ptr(), options, queue);
        })?;
        // SAFETY: the event answers that request, and owns all that is read here.
        unsafe {
            let all = sys::rd_kafka_event_ListOffsets_result(answer.0);
            let end = |info| {
                let end = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
                result(end.err)?;
                let id = PartitionId { topic: owned(end.topic).into(), number: end.partition };
                Ok((id, u64::try_from(end.offset).map_err(|_| Code::OffsetNotAvailable)?))
            };
            let infos = array(|count| sys::rd_kafka_ListOffsets_result_infos(all, count));
            infos.into_iter().map(end).collect()
        }
    }

    /// Deletes the messages before these offsets. It fails if it does so for any partition.
    pub fn delete_records(
        &self,
        before: &TopicPartitionList,
        timeout: Duration,
    ) -> Result<(), Code> {
        // SAFETY: the request copies the deletion, which copies the list.
        let answer = self.ask(timeout, |options, queue| unsafe {
            let mut deletion = sys::rd_kafka_DeleteRecords_new(before.ptr());
            sys::rd_kafka_DeleteRecords(self.raw(), &raw mut deletion, 1, options, queue);
            sys::rd_kafka_DeleteRecords_destroy(deletion);
        })?;
        // SAFETY: the event answers that request, and owns the list, which has `cnt` elements.
        unsafe {
            let all = sys::rd_kafka_event_DeleteRecords_result(answer.0);
            let list = &*sys::rd_kafka_DeleteRecords_result_offsets(all);
            (0..list.cnt as usize).try_for_each(|index| result((*list.elems.add(index)).err))
        }
    }

    /// The cluster's id, or an empty string if the cluster gives none. The `rdkafka` crate's own
    /// call leaks the text.
    pub fn cluster_id(&self, timeout: Duration) -> String {
        // SAFETY: the client is alive, and we own the text if there is one.
        unsafe {
            let text = sys::rd_kafka_clusterid(self.raw(), millis(timeout));
            let id = owned(text);
            sys::rd_kafka_mem_free(self.raw(), text.cast());
            id
        }
    }

    /// The ids of the brokers that are up.
    pub(super) fn brokers(&self, timeout: Duration) -> Result<Vec<i32>, Code> {
        // SAFETY: the client is alive.
        let answer = self.ask(timeout, |options, queue| unsafe {
            sys::rd_kafka_DescribeCluster(self.raw(), options, queue);
        })?;
        // SAFETY: the event answers that request, and owns all that is read here.
        unsafe {
            let cluster = sys::rd_kafka_event_DescribeCluster_result(answer.0);
            let nodes = array(|count| sys::rd_kafka_DescribeCluster_result_nodes(cluster, count));
            Ok(nodes.into_iter().map(|node| sys::rd_kafka_Node_id(node)).collect())
        }
    }

    /// Sends one request with `send`, and waits for the event that answers it.
    pub(super) fn ask(
        &self,
        timeout: Duration,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<RawEvent, Code> {
        let queue = Queue::new(self);
        // SAFETY: a request copies its options, and we own the event that the queue gives.
        unsafe {
            let any = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = sys::rd_kafka_AdminOptions_new(self.raw(), any);
            let timeout = millis(timeout);
            sys::rd_kafka_AdminOptions_set_request_timeout(options, timeout, ptr::null_mut(), 0);
            send(options, queue.raw);
            sys::rd_kafka_AdminOptions_destroy(options);
            let event = sys::rd_kafka_queue_poll(queue.raw, timeout);
            if event.is_null() {
                return Err(Code::OperationTimedOut);
            }
            let event = RawEvent(event);
            result(sys::rd_kafka_event_error(event.0)).map(|()| event)
        }
    }
}

/// # Safety
/// `get` returns an array of pointers, and writes their number to its argument.
unsafe fn array<T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> Vec<*const T> {
    let mut count = 0;
    let start = get(&raw mut count);
    // SAFETY: by this function's contract.
    (0..count).map(|index| unsafe { *start.add(index) }).collect()
}

/// The result of a request that asked about one thing.
///
/// # Safety
/// As for [`array`].
pub(super) unsafe fn only<T>(
    get: impl FnOnce(*mut usize) -> *mut *const T,
) -> Result<*const T, Code> {
    // SAFETY: by this function's contract.
    unsafe { array(get) }.pop().ok_or(Code::BadMessage)
}

/// # Safety
/// `error` is null, or alive.
pub(super) unsafe fn check(error: *const sys::rd_kafka_error_t) -> Result<(), Code> {
    // SAFETY: by this function's contract.
    if error.is_null() { Ok(()) } else { result(unsafe { sys::rd_kafka_error_code(error) }) }
}
