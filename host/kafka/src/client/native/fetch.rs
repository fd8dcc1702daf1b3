//! Taking fetched messages off a queue, many at a time, and copying them into batches.

use std::ffi::CStr;
use std::ptr;

use headrace_core::attribute::{KAFKA_OFFSET, KAFKA_PARTITION, KAFKA_TOPIC};
use headrace_core::{Batch, BatchBuilder, Position};
use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::queue::{NO_ERROR, result};
use super::{Notice, PartitionId, Queue, bytes, owned};

/// The most messages taken at once. A flow admits so many at a time, and a longer run would be split.
const TAKE: usize = 1000;
/// A run ends at this many bytes of content, so that one record which is held up keeps only a small
/// batch in memory.
const RUN_BYTES: usize = 1024 * 1024;
/// In Kafka's current record format, at most so many bytes usually lie between a value with no headers and the
/// next key or value. In the formats before it, which have no headers, there are always more.
const LONGEST_GAP: usize = 16;

pub enum Fetched {
    Records(PartitionId, Run),
    /// The consumer has reached the partition's current end, which is this offset.
    End(PartitionId, u64),
    /// A batch is damaged, for the reason given. librdkafka goes on past it, so nothing that follows
    /// from this partition may be used.
    Unreadable(PartitionId, String),
    Notice(Notice),
}

impl Fetched {
    pub fn partition(&self) -> Option<&PartitionId> {
        match self {
            Self::Records(id, _) | Self::End(id, _) | Self::Unreadable(id, _) => Some(id),
            Self::Notice(_) => None,
        }
    }

    /// About how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + if let Self::Records(_, run) = self { run.batch.weight() } else { 0 }
    }
}

/// Records that follow each other in one partition. There is at least one.
pub struct Run {
    pub batch: Batch,
    pub offsets: Vec<Position>,
}

/// A message that we own.
#[repr(transparent)]
struct Message(*mut sys::rd_kafka_message_t);

impl Queue {
    /// Takes some of what has been fetched, without waiting. The result is empty only if the queue is.
    pub fn fetch(&self) -> Vec<Fetched> {
        let mut messages = Vec::<Message>::with_capacity(TAKE);
        // SAFETY: there is room for TAKE pointers, and the call says how many it wrote.
        unsafe {
            let taken =
                sys::rd_kafka_consume_batch_queue(self.raw, 0, messages.as_mut_ptr().cast(), TAKE);
            messages.set_len(usize::try_from(taken).unwrap_or(0));
        }
        let (mut fetched, mut rest) = (Vec::new(), messages.as_slice());
        while let Some(first) = rest.first() {
            let (mut count, mut size) = (1, first.fields().len);
            fetched.push(match result(first.fields().err) {
                Ok(()) => {
                    while size < RUN_BYTES
                        && let Some(next) =
                            rest.get(count).filter(|it| it.follows(&rest[count - 1]))
                    {
                        size += next.fields().len;
                        count += 1;
                    }
                    run(&rest[..count], size)
                }
                Err(Code::PartitionEOF) => {
                    Fetched::End(first.partition(), first.fields().offset as u64)
                }
                Err(Code::BadMessage | Code::BadCompression | Code::NotImplemented) => {
                    Fetched::Unreadable(first.partition(), first.error())
                }
                Err(code) => Fetched::Notice(Notice::Error { code, text: first.error() }),
            });
            rest = &rest[count..];
        }
        fetched
    }
}

fn run(messages: &[Message], content_bytes: usize) -> Fetched {
    let partition = messages[0].partition();
    let mut builder = BatchBuilder::with_capacity(messages.len(), content_bytes);
    builder
        .share(KAFKA_TOPIC, &partition.topic)
        .share(KAFKA_PARTITION, itoa::Buffer::new().format(partition.number));
    let copy = |(index, message): (usize, &Message)| {
        let lacks_headers =
            messages.get(index + 1).is_some_and(|next| message.is_seen_to_lack_headers(next));
        message.copy_to(&mut builder, lacks_headers)
    };
    let offsets = messages.iter().enumerate().map(copy).collect();
    Fetched::Records(partition, Run { batch: builder.finish(), offsets })
}

impl Message {
    #[inline]
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: we own the message.
        unsafe { &*self.0 }
    }

    #[inline]
    fn follows(&self, earlier: &Self) -> bool {
        let (this, earlier) = (self.fields(), earlier.fields());
        this.err == earlier.err
            && (this.rkt, this.partition) == (earlier.rkt, earlier.partition)
            && this.offset > earlier.offset
    }

    fn partition(&self) -> PartitionId {
        let sys::rd_kafka_message_t { rkt, partition, .. } = *self.fields();
        // SAFETY: a message keeps its topic alive, if it has one.
        let topic = unsafe {
            owned(if rkt.is_null() { ptr::null() } else { sys::rd_kafka_topic_name(rkt) })
        };
        PartitionId { topic: topic.into(), number: partition }
    }

    fn error(&self) -> String {
        // SAFETY: the text belongs to the message.
        format!("{}: {}", self.partition(), unsafe { owned(sys::rd_kafka_message_errstr(self.0)) })
    }

    /// A quick answer for the usual message. librdkafka allocates a buffer to find that a message has no headers,
    /// which is about a tenth of the cost of reading one.
    ///
    /// It leaves values where they lie in the fetched batch. In the current record format, each is followed by its
    /// number of headers. If `next` begins just after this message, the batch is known to be in that format.
    #[inline]
    fn is_seen_to_lack_headers(&self, next: &Self) -> bool {
        let (this, next) = (self.fields(), next.fields());
        let end = this.payload.cast::<u8>().wrapping_add(this.len);
        let next_start = if next.key.is_null() { next.payload } else { next.key };
        let is_just_before =
            (1..=LONGEST_GAP).contains(&next_start.addr().wrapping_sub(end.addr()));
        // SAFETY: the byte is part of the record, whose buffer the message keeps alive.
        this.len > 0 && is_just_before && unsafe { end.read() } == 0
    }

    #[inline]
    fn copy_to(&self, builder: &mut BatchBuilder, lacks_headers: bool) -> Position {
        let sys::rd_kafka_message_t { payload, len, key, key_len, offset, .. } = *self.fields();
        // SAFETY: the content, the key and the headers belong to the message, and are copied.
        unsafe {
            let timestamp = sys::rd_kafka_message_timestamp(self.0, ptr::null_mut());
            let timestamp = (timestamp != -1).then_some(timestamp);
            builder.push(bytes(payload, len).into(), bytes(key, key_len), timestamp);

            let mut headers = ptr::null_mut();
            if !lacks_headers && sys::rd_kafka_message_headers(self.0, &raw mut headers) == NO_ERROR
            {
                for index in 0..sys::rd_kafka_header_cnt(headers) {
                    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
                    let (name_out, value_out) = (&raw mut name, &raw mut value);
                    sys::rd_kafka_header_get_all(
                        headers,
                        index,
                        name_out,
                        value_out,
                        &raw mut size,
                    );
                    builder.header(CStr::from_ptr(name).to_bytes(), bytes(value, size));
                }
            }
        }
        builder.number(KAFKA_OFFSET, offset as u64);
        Position(offset as u64)
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: we own the message.
        unsafe { sys::rd_kafka_message_destroy(self.0) };
    }
}
