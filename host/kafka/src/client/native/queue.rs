//! librdkafka's queues, and the events that come out of them.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Handle, PartitionId, Reports, c_text, owned};

pub(super) const NO_ERROR: sys::rd_kafka_resp_err_t =
    sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

type Waker = Box<dyn Fn() + Send + Sync>;

pub struct Queue {
    pub(super) raw: *mut sys::rd_kafka_queue_t,
    /// The waker is boxed twice, so that librdkafka gets a thin pointer that does not move.
    waker: Option<Box<Waker>>,
    client: Handle,
}

// SAFETY: a queue has a lock of its own, and any thread may use it.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

pub enum Event<'a> {
    Notice(Notice),
    /// The group waits until the partitions are assigned.
    Assign(Vec<PartitionId>),
    /// The group waits until the partitions are unassigned.
    Revoke(Vec<PartitionId>),
    /// What became of each offset of a commit.
    Committed(Vec<(PartitionId, Result<u64, Code>)>),
    Delivered(Reports<'a>),
}

/// An event that any kind of client can get, whether it consumes or produces.
pub enum Notice {
    Log { facility: String, text: String },
    Error { code: Code, text: String },
    Statistics(String),
    TokenWanted,
}

/// An event that we own, and destroy when this is dropped.
pub(super) struct RawEvent(pub *mut sys::rd_kafka_event_t);

impl Drop for RawEvent {
    fn drop(&mut self) {
        // SAFETY: we own the event.
        unsafe { sys::rd_kafka_event_destroy(self.0) };
    }
}

impl Queue {
    /// Where the client's notices go, with a group member's rebalances or a producer's reports.
    pub fn events(client: &Handle) -> Self {
        // SAFETY: the client is alive. Each of our consumers has a group, and so that queue.
        let raw = unsafe {
            match client {
                Handle::Consumer(_) => sys::rd_kafka_queue_get_consumer(client.raw()),
                Handle::Producer(_) | Handle::Admin(_) => {
                    sys::rd_kafka_queue_get_main(client.raw())
                }
            }
        };
        assert!(!raw.is_null(), "a consumer has a group");
        Self { raw, waker: None, client: client.clone() }
    }

    pub fn new(client: &Handle) -> Self {
        // SAFETY: the client is alive.
        let raw = unsafe { sys::rd_kafka_queue_new(client.raw()) };
        Self { raw, waker: None, client: client.clone() }
    }

    /// Calls `wake` whenever the queue stops being empty. It runs on one of librdkafka's threads
    /// with the queue locked, so it must not call librdkafka.
    pub fn waking(mut self, wake: impl Fn() + Send + Sync + 'static) -> Self {
        unsafe extern "C" fn call(_: *mut sys::rd_kafka_t, waker: *mut c_void) {
            // SAFETY: the waker lives until the queue's drop has removed this callback.
            unsafe { (*waker.cast::<Waker>())() };
        }
        let waker: Box<Waker> = Box::new(Box::new(wake));
        let pointer = ptr::from_ref::<Waker>(&waker).cast_mut().cast();
        // SAFETY: see `call`.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.raw, Some(call), pointer) };
        self.waker = Some(waker);
        self
    }

    /// Runs `assign`, and makes the records of these partitions come to this queue and not to the
    /// consumer's queue of events.
    pub fn receive<T>(&self, partitions: &[PartitionId], assign: impl FnOnce() -> T) -> T {
        Self::receive_each(&Vec::from_iter(partitions.iter().map(|id| (id, self))), assign)
    }

    /// Like [`receive`](Self::receive), with a queue for each partition.
    pub fn receive_each<T>(routes: &[(&PartitionId, &Self)], assign: impl FnOnce() -> T) -> T {
        let forward = || routes.iter().for_each(|(partition, queue)| queue.forward(partition));
        forward();
        let assigned = assign();
        // Forward again, because an earlier unassign ends the forwarding a moment after it has returned,
        // and the records would then go nowhere. librdkafka has done that by the time `assign` returns.
        forward();
        assigned
    }

    fn forward(&self, partition: &PartitionId) {
        let topic = c_text(&partition.topic);
        // SAFETY: the partition's queue is checked, and forwarding keeps its own reference to ours.
        unsafe {
            let own = sys::rd_kafka_queue_get_partition(
                self.client.raw(),
                topic.as_ptr(),
                partition.number,
            );
            assert!(!own.is_null(), "a consumer makes a queue for any partition");
            sys::rd_kafka_queue_forward(own, self.raw);
            sys::rd_kafka_queue_destroy(own);
        }
    }

    /// Starts a commit, whose result comes here as [`Event::Committed`].
    pub fn commit(&self, offsets: &TopicPartitionList) -> Result<(), Code> {
        // SAFETY: the call copies the list.
        let code = unsafe {
            sys::rd_kafka_commit_queue(
                self.client.raw(),
                offsets.ptr(),
                self.raw,
                None,
                ptr::null_mut(),
            )
        };
        result(code)
    }

    /// Ends the current or next [`poll`](Self::poll).
    pub fn interrupt(&self) {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_yield(self.raw) };
    }

    pub fn poll(&self, timeout: Duration) -> Option<Event<'_>> {
        loop {
            // SAFETY: the queue is alive.
            let raw = unsafe { sys::rd_kafka_queue_poll(self.raw, millis(timeout)) };
            if raw.is_null() {
                return None;
            }
            if let Some(event) = self.decode(RawEvent(raw)) {
                return Some(event);
            }
        }
    }

    fn decode(&self, event: RawEvent) -> Option<Event<'_>> {
        // SAFETY: the event is alive, each accessor suits its type, and what they return is copied.
        unsafe {
            let outcome = result(sys::rd_kafka_event_error(event.0));
            Some(match sys::rd_kafka_event_type(event.0) {
                sys::RD_KAFKA_EVENT_DR => Event::Delivered(Reports::new(event, self)),
                sys::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut text, mut level) = (ptr::null(), ptr::null(), 0);
                    sys::rd_kafka_event_log(
                        event.0,
                        &raw mut facility,
                        &raw mut text,
                        &raw mut level,
                    );
                    Event::Notice(Notice::Log { facility: owned(facility), text: owned(text) })
                }
                sys::RD_KAFKA_EVENT_ERROR => Event::Notice(Notice::Error {
                    code: outcome.err()?,
                    text: owned(sys::rd_kafka_event_error_string(event.0)),
                }),
                sys::RD_KAFKA_EVENT_STATS => {
                    Event::Notice(Notice::Statistics(owned(sys::rd_kafka_event_stats(event.0))))
                }
                sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH => Event::Notice(Notice::TokenWanted),
                sys::RD_KAFKA_EVENT_REBALANCE => {
                    let partitions = partitions(&event).into_iter().map(|(id, _)| id).collect();
                    match outcome {
                        Err(Code::AssignPartitions) => Event::Assign(partitions),
                        _ => Event::Revoke(partitions),
                    }
                }
                sys::RD_KAFKA_EVENT_OFFSET_COMMIT => {
                    let each = partitions(&event).into_iter();
                    Event::Committed(each.map(|(id, own)| (id, outcome.and(own))).collect())
                }
                sys::RD_KAFKA_EVENT_FETCH => panic!("a partition was assigned without a queue"),
                _ => return None,
            })
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the first call takes the lock that a running callback holds. We own the handle.
        unsafe {
            if self.waker.is_some() {
                sys::rd_kafka_queue_cb_event_enable(self.raw, None, ptr::null_mut());
            }
            sys::rd_kafka_queue_destroy(self.raw);
        }
    }
}

/// Each partition of an event, with its offset or its error.
fn partitions(event: &RawEvent) -> Vec<(PartitionId, Result<u64, Code>)> {
    // SAFETY: the list is null or belongs to the event, and has `cnt` elements with a topic each.
    unsafe {
        let Some(list) = sys::rd_kafka_event_topic_partition_list(event.0).as_ref() else {
            return Vec::new();
        };
        let element = |index| {
            let element = &*list.elems.add(index);
            let id = PartitionId { topic: owned(element.topic).into(), number: element.partition };
            (id, result(element.err).map(|()| element.offset as u64))
        };
        (0..list.cnt as usize).map(element).collect()
    }
}

#[inline]
pub(super) fn result(code: sys::rd_kafka_resp_err_t) -> Result<(), Code> {
    if code == NO_ERROR { Ok(()) } else { Err(code.into()) }
}

/// It rounds up, or a wait of under a millisecond would be none.
pub(super) fn millis(timeout: Duration) -> i32 {
    i32::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(i32::MAX)
}
