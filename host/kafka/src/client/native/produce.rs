//! Sending on a kept topic handle, and reading the reports of a whole batch at once.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

use rdkafka::bindings::{self as sys, rd_kafka_vtype_t as Kind};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::queue::{RawEvent, result};
use super::{Handle, PartitionId, Queue, c_text, owned};

type Argument = sys::rd_kafka_vu_s__bindgen_ty_1;

pub struct Topic {
    raw: *mut sys::rd_kafka_topic_t,
    client: Handle,
}

// SAFETY: any thread may use a topic handle.
unsafe impl Send for Topic {}

/// What to send, besides headers. All of it is copied.
#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The time in milliseconds since 1970. `None` means the time of sending.
    pub timestamp: Option<i64>,
    /// The partition to write to. `None` lets the partitioner choose.
    pub partition: Option<i32>,
    /// A number of the caller's choice, which comes back in the message's report.
    pub tag: usize,
}

impl Topic {
    /// `properties` take the place of the client's. They must be valid for a topic.
    pub fn new(client: &Handle, name: &str, properties: &[(&str, String)]) -> Result<Self, Code> {
        // SAFETY: the client is alive, and copies the texts. It takes over the copy of its settings.
        let raw = unsafe {
            let settings = sys::rd_kafka_default_topic_conf_dup(client.raw());
            for (name, value) in
                properties.iter().map(|(name, value)| (c_text(name), c_text(value)))
            {
                sys::rd_kafka_topic_conf_set(
                    settings,
                    name.as_ptr(),
                    value.as_ptr(),
                    ptr::null_mut(),
                    0,
                );
            }
            sys::rd_kafka_topic_new(client.raw(), c_text(name).as_ptr(), settings)
        };
        if raw.is_null() {
            // SAFETY: it reads a thread-local.
            return Err(unsafe { sys::rd_kafka_last_error() }.into());
        }
        Ok(Self { raw, client: client.clone() })
    }

    /// Queues a message. Unless this fails, it will be in exactly one [`Reports`].
    #[inline]
    pub fn send<'a>(
        &self,
        message: Message<'_>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> Result<(), Code> {
        // SAFETY: the value is copied.
        unsafe {
            self.produce(
                message,
                message.value.map(ptr::from_ref),
                headers,
                sys::RD_KAFKA_MSG_F_COPY,
            )
        }
    }

    /// Like [`send`](Self::send), with these parts end to end in place of the message's value. They are copied once,
    /// into memory that librdkafka takes over.
    pub fn send_joined(&self, message: Message<'_>, parts: &[&[u8]]) -> Result<(), Code> {
        let size = parts.iter().map(|part| part.len()).sum::<usize>();
        // SAFETY: librdkafka's allocator aborts if it has no memory, and the parts fill the value exactly. The value
        // is ours again if the message is not queued.
        unsafe {
            let start = sys::rd_kafka_mem_malloc(self.client.raw(), size.max(1)).cast::<u8>();
            parts.iter().fold(start, |next, part| {
                ptr::copy_nonoverlapping(part.as_ptr(), next, part.len());
                next.add(part.len())
            });
            let value = Some(ptr::slice_from_raw_parts(start.cast_const(), size));
            self.produce(message, value, std::iter::empty(), sys::RD_KAFKA_MSG_F_FREE)
                .inspect_err(|_| sys::rd_kafka_mem_free(self.client.raw(), start.cast()))
        }
    }

    /// # Safety
    /// The value can be read, and `flags` say what librdkafka may do with it.
    #[inline]
    unsafe fn produce<'a>(
        &self,
        message: Message<'_>,
        value: Option<*const [u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
        flags: i32,
    ) -> Result<(), Code> {
        let memory = |bytes: Option<*const [u8]>| Argument {
            mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 {
                ptr: start(bytes).cast_mut(),
                size: bytes.map_or(0, |bytes| bytes.len()),
            },
        };
        let headers = copy_headers(headers);
        // librdkafka takes 0 to mean the present, so the nearest time stands in for a real 0.
        let timestamp = message.timestamp.map_or(0, |millis| if millis == 0 { 1 } else { millis });
        let arguments = [
            (Kind::RD_KAFKA_VTYPE_RKT, Argument { rkt: self.raw }),
            (Kind::RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: flags }),
            (Kind::RD_KAFKA_VTYPE_PARTITION, Argument { i32_: message.partition.unwrap_or(-1) }),
            (Kind::RD_KAFKA_VTYPE_KEY, memory(message.key.map(ptr::from_ref))),
            (Kind::RD_KAFKA_VTYPE_VALUE, memory(value)),
            (Kind::RD_KAFKA_VTYPE_TIMESTAMP, Argument { i64_: timestamp }),
            (
                Kind::RD_KAFKA_VTYPE_OPAQUE,
                Argument { ptr: ptr::without_provenance_mut(message.tag) },
            ),
            (Kind::RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
        ]
        .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
        // SAFETY: each argument has the field that its kind names. The call copies the key, and copies the
        // value or takes it over, as the caller has allowed. It takes over the headers unless it fails, and
        // then we own its error.
        unsafe {
            let error =
                sys::rd_kafka_produceva(self.client.raw(), arguments.as_ptr(), arguments.len());
            if error.is_null() {
                return Ok(());
            }
            let code = sys::rd_kafka_error_code(error);
            sys::rd_kafka_error_destroy(error);
            if !headers.is_null() {
                sys::rd_kafka_headers_destroy(headers);
            }
            Err(code.into())
        }
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: we own this reference, and messages in flight have their own.
        unsafe { sys::rd_kafka_topic_destroy(self.raw) };
    }
}

fn start(bytes: Option<*const [u8]>) -> *const c_void {
    bytes.map_or(ptr::null(), |bytes| bytes.cast())
}

/// Copies the headers into a list for librdkafka. Returns null if there are none.
#[inline]
fn copy_headers<'a>(
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> *mut sys::rd_kafka_headers_t {
    let mut list: *mut sys::rd_kafka_headers_t = ptr::null_mut();
    for (name, value) in headers {
        let size = value.map_or(0, <[u8]>::len) as isize;
        // SAFETY: the list is ours, and copies the name and the value by their lengths.
        unsafe {
            if list.is_null() {
                list = sys::rd_kafka_headers_new(8);
            }
            sys::rd_kafka_header_add(
                list,
                name.as_ptr().cast(),
                name.len() as isize,
                start(value.map(ptr::from_ref)),
                size,
            );
        }
    }
    list
}

/// The delivery reports of messages that went to one partition together, and were all written or
/// all failed.
pub struct Reports<'a> {
    messages: Vec<*const sys::rd_kafka_message_t>,
    /// Owns the messages.
    event: RawEvent,
    client: PhantomData<&'a Queue>,
}

impl<'a> Reports<'a> {
    /// # Safety
    /// The event is a delivery report from this queue.
    pub(super) unsafe fn new(event: RawEvent, _: &'a Queue) -> Self {
        // SAFETY: there is room for as many pointers as the call is told, and it says how many it wrote.
        let messages = unsafe {
            let count = sys::rd_kafka_event_message_count(event.0);
            let mut messages = Vec::with_capacity(count);
            let written = sys::rd_kafka_event_message_array(event.0, messages.as_mut_ptr(), count);
            messages.set_len(written);
            messages
        };
        Self { messages, event, client: PhantomData }
    }

    pub fn outcome(&self) -> Result<(), Code> {
        // SAFETY: the event is alive.
        result(unsafe { sys::rd_kafka_event_error(self.event.0) })
    }

    pub fn tags(&self) -> impl ExactSizeIterator<Item = usize> {
        self.messages().map(|message| message._private.addr())
    }

    /// The size of the keys and the values.
    pub fn bytes(&self) -> usize {
        self.messages().map(|message| message.len + message.key_len).sum()
    }

    /// The offset after the last message, if they were written and the broker said where.
    pub fn end(&self) -> Option<(PartitionId, u64)> {
        let last = self.messages().last().filter(|_| self.outcome().is_ok())?;
        let offset = u64::try_from(last.offset).ok()?;
        Some((PartitionId { topic: self.topic().into(), number: last.partition }, offset + 1))
    }

    pub fn topic(&self) -> String {
        // SAFETY: a produced message keeps its topic alive.
        let name = |message: &sys::rd_kafka_message_t| unsafe {
            owned(sys::rd_kafka_topic_name(message.rkt))
        };
        self.messages().next().map(name).unwrap_or_default()
    }

    /// Of a refused batch, the messages that are known to be at fault, and whether each has a key.
    ///
    /// The broker's own words are out of reach: `rd_kafka_message_produce_errstr` points into a
    /// response that has been freed.
    pub fn blamed(&self) -> Vec<(usize, bool)> {
        // Where the broker names the records at fault, the others of the batch get this code.
        let is_cleared = |message: &sys::rd_kafka_message_t| {
            result(message.err) == Err(Code::InvalidDifferentRecord)
        };
        let known = self.messages.len() == 1
            || self.messages().any(is_cleared)
            || (self.outcome() == Err(Code::InvalidRecord)
                && self.messages().all(|it| it.key.is_null()));
        let blamed = self.messages().filter(|message| known && !is_cleared(message));
        blamed.map(|message| (message._private.addr(), !message.key.is_null())).collect()
    }

    fn messages(&self) -> impl ExactSizeIterator<Item = &sys::rd_kafka_message_t> {
        // SAFETY: the messages live as long as the event.
        self.messages.iter().map(|&message| unsafe { &*message })
    }
}
