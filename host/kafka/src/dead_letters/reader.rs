//! Reading some offsets of several partitions as one stream, in order of time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::bail;
use headrace_connector::dead_letters::LetterId;
use headrace_core::Batch;
use rdkafka::consumer::Consumer;

use super::client::{Client, PATIENCE, Span};
use crate::client::native::{Fetched, Queue};
use crate::client::offsets;

/// How long to wait before a partition's queue is looked at again.
const STEP: Duration = Duration::from_millis(2);

/// Gives each message with its place, as a batch of one. It holds about one fetch of each partition.
pub struct Reader {
    client: Client,
    partitions: Vec<Partition>,
}

struct Partition {
    /// What has yet to be fetched.
    unfetched: Span,
    queue: Queue,
    /// Messages with their offsets. Some may lie past the span's end.
    fetched: VecDeque<(u64, Batch)>,
}

impl Reader {
    pub fn start(client: Client, spans: Vec<Span>) -> anyhow::Result<Self> {
        let mut partitions = Vec::new();
        for span in spans {
            let (queue, id) = (Queue::new(&client.handle()), &span.partition);
            let list = offsets::list([(id, offsets::at(span.offsets.start))]);
            queue
                .receive(std::slice::from_ref(id), || client.consumer.incremental_assign(&list))?;
            partitions.push(Partition { unfetched: span, queue, fetched: VecDeque::new() });
        }
        Ok(Self { client, partitions })
    }

    /// Has a reader of one partition go on to this offset.
    pub fn extend_to(&mut self, end: u64) {
        self.partitions.iter_mut().for_each(|partition| partition.unfetched.offsets.end = end);
    }

    fn oldest(&mut self) -> anyhow::Result<Option<(LetterId, Batch)>> {
        self.partitions.iter_mut().try_for_each(|partition| partition.fill(&self.client))?;
        let heads = self.partitions.iter_mut().filter_map(|it| Some((it.next_timestamp()?, it)));
        let Some((_, oldest)) = heads.min_by_key(|(timestamp, _)| *timestamp) else {
            return Ok(None);
        };
        let partition = oldest.unfetched.partition.number as u32;
        Ok(oldest
            .fetched
            .pop_front()
            .map(|(offset, batch)| (LetterId { partition, offset }, batch)))
    }
}

impl Iterator for Reader {
    type Item = anyhow::Result<(LetterId, Batch)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.oldest().transpose()
    }
}

impl Drop for Reader {
    /// The consumer outlives its reader, and would go on fetching.
    fn drop(&mut self) {
        let partitions = self.partitions.iter().map(|it| &it.unfetched.partition);
        let _ = self.client.consumer.pause(&offsets::list_of(partitions));
    }
}

impl Partition {
    fn next_timestamp(&self) -> Option<i64> {
        let (offset, batch) = self.fetched.front()?;
        (*offset < self.unfetched.offsets.end).then(|| batch.get(0).timestamp().unwrap_or(0))
    }

    /// Waits until the partition's next message is there, or it is known to have none.
    fn fill(&mut self, client: &Client) -> anyhow::Result<()> {
        let (unfetched, mut since) = (&mut self.unfetched.offsets, None);
        while self.fetched.is_empty() && !unfetched.is_empty() {
            let items = self.queue.fetch();
            client.serve(if items.is_empty() { STEP } else { Duration::ZERO });
            if items.is_empty() && since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return Err(client.silence());
            }
            for item in items {
                match item {
                    Fetched::Records(_, run) => {
                        for (row, offset) in run.offsets.iter().enumerate() {
                            self.fetched.push_back((offset.0, run.batch.select([row])));
                            unfetched.start = offset.0 + 1;
                        }
                    }
                    Fetched::End(_, end) => unfetched.start = end.max(unfetched.start),
                    Fetched::Unreadable(_, cause) => {
                        bail!("Kafka sent a batch that cannot be read ({cause})")
                    }
                    Fetched::Notice(notice) => client.notice(notice),
                }
            }
        }
        Ok(())
    }
}
