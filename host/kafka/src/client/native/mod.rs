//! The parts of librdkafka that the `rdkafka` crate lacks, or makes slow. This is the only unsafe
//! code in any connector.
//!
//! The crate polls one message at a time with an allocation for each, and looks the topic up by
//! name for each one that it sends: a copy loop takes 2.1 µs a record on it, and 1.5 µs with
//! batches and kept topic handles. It also hides the result of a commit for each partition, and
//! panics on a header whose name is not UTF-8.

#![allow(unsafe_code)]

mod admin;
mod fetch;
mod group;
mod produce;
mod queue;

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;

pub use fetch::{Fetched, Run};
pub use group::{Group, GroupMember};
pub use produce::{Message, Reports, Topic};
pub use queue::{Event, Notice, Queue};
use rdkafka::admin::AdminClient;
use rdkafka::bindings as sys;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};

use crate::PartitionId;

/// Keeps a client alive. Everything here that points into one holds a handle, and so is destroyed
/// before it.
#[derive(Clone)]
pub enum Handle {
    Consumer(Arc<BaseConsumer>),
    Producer(Arc<BaseProducer>),
    Admin(Arc<AdminClient<DefaultClientContext>>),
}

impl Handle {
    fn raw(&self) -> *mut sys::rd_kafka_t {
        match self {
            Self::Consumer(consumer) => consumer.client().native_ptr(),
            Self::Producer(producer) => producer.client().native_ptr(),
            Self::Admin(admin) => admin.inner().native_ptr(),
        }
    }

    pub fn set_token<'a>(
        &self,
        token: &str,
        expires_ms: i64,
        extensions: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> anyhow::Result<()> {
        let token = CString::new(token)?;
        let extensions: Vec<_> =
            extensions.flat_map(|(name, value)| [name, value]).map(c_text).collect();
        let mut names_and_values: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let mut error: [c_char; 256] = [0; 256];
        // SAFETY: the strings outlive the call, which copies them, and both arrays have the given lengths.
        let code = unsafe {
            sys::rd_kafka_oauthbearer_set_token(
                self.raw(),
                token.as_ptr(),
                expires_ms,
                c"headrace".as_ptr(),
                names_and_values.as_mut_ptr(),
                names_and_values.len(),
                error.as_mut_ptr(),
                error.len(),
            )
        };
        // librdkafka's own text would quote the token.
        anyhow::ensure!(Code::from(code) == Code::NoError, "it is not a bearer token");
        Ok(())
    }

    pub fn refuse_token(&self, reason: &str) {
        // SAFETY: the string outlives the call, which copies it.
        unsafe { sys::rd_kafka_oauthbearer_set_token_failure(self.raw(), c_text(reason).as_ptr()) };
    }

    /// Gives the client these addresses to start from, as `bootstrap.servers` does.
    pub fn add_brokers(&self, addresses: &str) {
        // SAFETY: the string outlives the call, which copies it.
        unsafe { sys::rd_kafka_brokers_add(self.raw(), c_text(addresses).as_ptr()) };
    }

    /// Speeds up a new producer's request for its producer id. Its first try comes after it has
    /// left the bootstrap broker and before it has reached another, and the next try waits for half
    /// a second or for more metadata. So this asks for metadata twice, in the background.
    pub fn introduce(&self) {
        let client = self.clone();
        let ask = move || {
            let mut answer = ptr::null();
            // SAFETY: the client is alive, and we own the answer if there is one.
            unsafe {
                sys::rd_kafka_metadata(client.raw(), 0, ptr::null_mut(), &raw mut answer, 500);
                if !answer.is_null() {
                    sys::rd_kafka_metadata_destroy(answer);
                }
            }
        };
        let twice = move || (0..2).for_each(|_| ask());
        let _ = headrace_threads::spawn("kafka-introduce", twice);
    }

    /// Makes a producer send its lingering messages, by flushing it for a millisecond. Unlike the
    /// crate's `flush`, this takes no events off the queue.
    pub fn hurry(&self) {
        // SAFETY: the client is alive.
        unsafe { sys::rd_kafka_flush(self.raw(), 1) };
    }

    /// Whether a consumer has a member id, as it does from joining a classic group until it leaves.
    pub fn is_member(&self) -> bool {
        !self.member_id().is_empty()
    }

    pub fn member_id(&self) -> String {
        // SAFETY: the client is alive, and the answer is null or a C string that we must free.
        unsafe {
            let id = sys::rd_kafka_memberid(self.raw());
            let copy = owned(id);
            sys::rd_kafka_mem_free(self.raw(), id.cast());
            copy
        }
    }

    /// Where the partition ended at its last fetch. It asks no broker.
    pub fn known_end(&self, partition: &PartitionId) -> Option<u64> {
        let (topic, mut low, mut high) = (c_text(&partition.topic), -1, -1);
        // SAFETY: all three pointers are valid for the call.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.raw(),
                topic.as_ptr(),
                partition.number,
                &raw mut low,
                &raw mut high,
            )
        };
        u64::try_from(high).ok()
    }
}

/// Converts text to a C string. Text that holds a NUL, as no topic's name does, becomes empty.
fn c_text(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// # Safety
/// `text` is null, or a C string.
unsafe fn owned(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: by this function's contract.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `start` is null, or points at `len` bytes that last for `'a`.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: by this function's contract.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
}
