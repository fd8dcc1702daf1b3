//! librdkafka's batch reads and kept topic handles, which the rdkafka crate does not offer.
//!
//! They save about a third of a copy loop's CPU.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::time::Duration;
use std::{ptr, slice};

use anyhow::{Result, bail, ensure};
use rdkafka::bindings::{
    self as sys, rd_kafka_vtype_t as Kind, rd_kafka_vu_s__bindgen_ty_1 as Argument,
    rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};

const BATCH: usize = 1000;

/// Reads from a consumer that has its partitions already.
pub struct Reader<'c> {
    queue: *mut sys::rd_kafka_queue_t,
    batch: Vec<Message>,
    consumer: PhantomData<&'c BaseConsumer>,
}

impl<'c> Reader<'c> {
    pub fn new(consumer: &'c BaseConsumer) -> Self {
        // SAFETY: the client is alive, and outlives us.
        let queue = unsafe { sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        assert!(!queue.is_null(), "the consumer has no group");
        Self { queue, batch: Vec::with_capacity(BATCH), consumer: PhantomData }
    }

    /// What has been fetched. If that is nothing, it waits for one message.
    pub fn read(&mut self, wait: Duration) -> Result<&[Message]> {
        self.batch.clear();
        for (most, wait) in [(BATCH, 0), (1, wait.as_millis() as i32)] {
            // SAFETY: there is room for BATCH pointers, and the call says how many it wrote.
            unsafe {
                let room = self.batch.as_mut_ptr().cast();
                let taken = sys::rd_kafka_consume_batch_queue(self.queue, wait, room, most);
                self.batch.set_len(usize::try_from(taken)?);
            }
            if !self.batch.is_empty() {
                break;
            }
        }
        for message in &self.batch {
            check(message.fields().err)?;
        }
        Ok(&self.batch)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        // SAFETY: we own this reference.
        unsafe { sys::rd_kafka_queue_destroy(self.queue) };
    }
}

/// A null key or value reads as an empty one. The benchmark has neither.
#[repr(transparent)]
pub struct Message(*mut sys::rd_kafka_message_t);

impl Message {
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: we own the message.
        unsafe { &*self.0 }
    }

    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    pub fn key(&self) -> &[u8] {
        // SAFETY: the message holds these bytes.
        unsafe { bytes(self.fields().key, self.fields().key_len) }
    }

    pub fn value(&self) -> &[u8] {
        // SAFETY: the message holds these bytes.
        unsafe { bytes(self.fields().payload, self.fields().len) }
    }

    pub fn timestamp(&self) -> i64 {
        // SAFETY: we own the message, and the timestamp's kind is optional.
        unsafe { sys::rd_kafka_message_timestamp(self.0, ptr::null_mut()) }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut list = ptr::null_mut();
        // SAFETY: we own the message. The list stays null if there are no headers.
        unsafe { sys::rd_kafka_message_headers(self.0, &mut list) };
        (0..).take_while(move |_| !list.is_null()).map_while(move |nth| {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the message holds the list, and on success the name and the value.
            unsafe {
                let found =
                    sys::rd_kafka_header_get_all(list, nth, &mut name, &mut value, &mut size);
                (Code::from(found) == Code::NoError)
                    .then(|| (CStr::from_ptr(name).to_bytes(), bytes(value, size)))
            }
        })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: we own the message.
        unsafe { sys::rd_kafka_message_destroy(self.0) };
    }
}

/// Writes to one topic, and waits when the producer's queue is full.
pub struct Writer<'p> {
    producer: &'p BaseProducer,
    topic: *mut sys::rd_kafka_topic_t,
}

impl<'p> Writer<'p> {
    pub fn new(producer: &'p BaseProducer, topic: &str) -> Result<Self> {
        let (client, name) = (producer.client().native_ptr(), CString::new(topic)?);
        // SAFETY: the client outlives us, and copies the name.
        let handle = unsafe { sys::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()) };
        ensure!(!handle.is_null(), "cannot open the topic {topic}");
        Ok(Self { producer, topic: handle })
    }

    /// Sends a new value with the message's key and timestamp, and takes its headers along.
    pub fn forward(&self, message: &Message, value: &[u8]) -> Result<()> {
        let mut headers = ptr::null_mut();
        // SAFETY: the caller holds the message. The list stays null if there are no headers.
        unsafe {
            sys::rd_kafka_message_headers(message.0, &mut headers);
            if !headers.is_null() {
                headers = sys::rd_kafka_headers_copy(headers);
            }
        }
        self.produce(-1, message.key(), value, message.timestamp(), headers)
    }

    pub fn send(&self, partition: i32, key: &[u8], value: &[u8], timestamp: i64) -> Result<()> {
        self.produce(partition, key, value, timestamp, ptr::null_mut())
    }

    fn produce(
        &self,
        partition: i32,
        key: &[u8],
        value: &[u8],
        timestamp: i64,
        headers: *mut sys::rd_kafka_headers_t,
    ) -> Result<()> {
        let memory = |bytes: &[u8]| Argument {
            mem: Memory { ptr: bytes.as_ptr().cast_mut().cast(), size: bytes.len() },
        };
        let flags = sys::RD_KAFKA_MSG_F_COPY | sys::RD_KAFKA_MSG_F_BLOCK;
        let arguments = [
            (Kind::RD_KAFKA_VTYPE_RKT, Argument { rkt: self.topic }),
            (Kind::RD_KAFKA_VTYPE_PARTITION, Argument { i32_: partition }),
            (Kind::RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: flags }),
            (Kind::RD_KAFKA_VTYPE_KEY, memory(key)),
            (Kind::RD_KAFKA_VTYPE_VALUE, memory(value)),
            (Kind::RD_KAFKA_VTYPE_TIMESTAMP, Argument { i64_: timestamp }),
            (Kind::RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
        ]
        .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
        // SAFETY: each argument has the field that its kind names. The call copies the bytes and
        // takes the headers over. An error ends the process, so what it leaks does not matter.
        unsafe {
            let client = self.producer.client().native_ptr();
            let error = sys::rd_kafka_produceva(client, arguments.as_ptr(), arguments.len());
            if error.is_null() { Ok(()) } else { check(sys::rd_kafka_error_code(error)) }
        }
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // SAFETY: we own this reference.
        unsafe { sys::rd_kafka_topic_destroy(self.topic) };
    }
}

/// Takes the reports of delivery, and waits until at most so many messages are unconfirmed.
pub fn confirm(producer: &BaseProducer, most_left: i32) -> Result<()> {
    let client = producer.client().native_ptr();
    // SAFETY: the client is alive. We own the queue's reference and each event, which holds its
    // messages. An error ends the process, so what it leaks does not matter.
    unsafe {
        let queue = sys::rd_kafka_queue_get_main(client);
        loop {
            let must_wait = producer.in_flight_count() > most_left;
            let event = sys::rd_kafka_queue_poll(queue, i32::from(must_wait));
            if event.is_null() && !must_wait {
                break;
            }
            // A report is about one batch, whose messages all fared alike.
            if sys::rd_kafka_event_type(event) == sys::RD_KAFKA_EVENT_DR
                && let Some(first) = sys::rd_kafka_event_message_next(event).as_ref()
            {
                check(first.err)?;
            }
            sys::rd_kafka_event_destroy(event);
        }
        sys::rd_kafka_queue_destroy(queue);
    }
    Ok(())
}

/// Sends what lingers and waits for it, where the crate's `flush` would look only every 100 ms.
pub fn flush(producer: &BaseProducer) -> Result<()> {
    // SAFETY: the client is alive. The call times out, since nobody takes the reports meanwhile.
    unsafe { sys::rd_kafka_flush(producer.client().native_ptr(), 2) };
    confirm(producer, 0)
}

fn check(code: sys::rd_kafka_resp_err_t) -> Result<()> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        code => bail!(code),
    }
}

/// # Safety
///
/// Unless `start` is null, `size` bytes there must last for `'a`.
unsafe fn bytes<'a>(start: *const c_void, size: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start.cast(), size) } }
}
