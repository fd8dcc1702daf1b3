//! Taking a member's messages from librdkafka, and copying them into batches.
//!
//! That work grows with the records, so one thread would limit a host with many cores. With many partitions it is
//! therefore shared among threads. With few, the member does it itself, which costs less. Each has a queue of its own,
//! and a partition always goes to the same one, which keeps its records in order.
//!
//! librdkafka allows several threads to take batches only if nothing is paused, resumed, moved or reassigned meanwhile.
//! So every such call goes through [`Fetchers::reposition`].

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::Context as _;
use headrace_connector::Intake;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::PartitionId;
use crate::client::native::{Fetched, Handle, Queue};
use crate::client::offsets;

/// The member fetches at most this many partitions itself. A thread gets as many before another is started, until
/// there is one for each core.
const PARTITIONS_FOR_THREAD: usize = 16;
/// A thread rests while records of this weight wait for the member.
const AHEAD: usize = 512 * 1024;

pub struct Fetchers {
    consumer: Arc<BaseConsumer>,
    intake: Arc<dyn Intake>,
    /// It has the partitions that no thread has.
    own: Queue,
    /// The most threads that may be started.
    most_threads: usize,
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Threads {
    all: Vec<Arc<Fetcher>>,
    /// Each partition's thread, if it has one. A partition that is revoked keeps its entry.
    chosen: HashMap<PartitionId, Option<Arc<Fetcher>>>,
    /// How many partitions have one.
    partitions: usize,
}

struct Fetcher {
    queue: Queue,
    /// The thread holds this while it has messages that are neither in `queue` nor in `inbox`.
    busy: Mutex<()>,
    inbox: Mutex<Inbox>,
    wake: SyncSender<()>,
}

/// What waits for the member to take it.
#[derive(Default)]
struct Inbox {
    fetched: Vec<Fetched>,
    is_closed: bool,
}

impl Fetchers {
    /// `intake` is woken when there is something to [`take`](Self::take).
    pub fn new(consumer: Arc<BaseConsumer>, intake: Arc<dyn Intake>, most_threads: usize) -> Self {
        let waker = intake.clone();
        let own = Queue::new(&Handle::Consumer(consumer.clone())).waking(move || waker.wake());
        Self { consumer, intake, own, most_threads, threads: Mutex::default() }
    }

    /// Takes some of what has been fetched. The caller may sleep only after an empty result, because it is woken only
    /// when there was nothing to take before.
    pub fn take(&self) -> Vec<Fetched> {
        let mut fetched = self.own.fetch();
        self.threads.lock().all.iter().for_each(|it| fetched.append(&mut it.remove(|_| true)));
        fetched
    }

    /// Runs `assign`, and makes the records of these partitions come here. See [`Queue::receive`].
    pub fn receive<T>(
        &self,
        partitions: &[PartitionId],
        assign: impl FnOnce() -> T,
    ) -> anyhow::Result<T> {
        let chosen = self.choose(partitions).context("cannot start a thread")?;
        let queues = chosen.iter().map(|it| it.as_ref().map_or(&self.own, |it| &it.queue));
        let routes = Vec::from_iter(partitions.iter().zip(queues));
        Ok(self.reposition(partitions, || Queue::receive_each(&routes, assign)))
    }

    /// A failure is harmless, because a lane that is not fetching ignores the records that still arrive.
    pub fn pause(&self, partitions: &[PartitionId]) {
        let pause = || self.consumer.pause(&offsets::list_of(partitions));
        if let Err(error) = self.reposition(partitions, pause) {
            tracing::debug!("cannot pause partitions: {error}");
        }
    }

    /// Ends the threads. None takes a message after this has returned.
    pub fn stop(&self) {
        for fetcher in &self.threads.lock().all {
            let _stopped = fetcher.busy.lock();
            fetcher.inbox.lock().is_closed = true;
            let _ = fetcher.wake.try_send(());
        }
    }

    /// Runs `change`, which stops these partitions or moves them to other offsets, while no thread takes messages.
    /// Nothing that was fetched of them before is taken afterwards. librdkafka sees to that only for the messages that
    /// it still has.
    pub fn reposition<T>(&self, partitions: &[PartitionId], change: impl FnOnce() -> T) -> T {
        let threads = self.threads.lock();
        let _stopped = Vec::from_iter(threads.all.iter().map(|fetcher| fetcher.busy.lock()));
        let is_outdated = |it: &Fetched| it.partition().is_some_and(|id| partitions.contains(id));
        threads.all.iter().for_each(|fetcher| drop(fetcher.remove(is_outdated)));
        change()
    }

    /// Returns the thread of each partition.
    fn choose(&self, partitions: &[PartitionId]) -> io::Result<Vec<Option<Arc<Fetcher>>>> {
        let Threads { all, chosen, partitions: with_threads } = &mut *self.threads.lock();
        let new = Vec::from_iter(partitions.iter().filter(|id| !chosen.contains_key(id)));
        let needs_threads =
            self.most_threads > 0 && chosen.len() + new.len() > PARTITIONS_FOR_THREAD;
        for partition in new {
            let mut fetcher = None;
            if needs_threads {
                let index = *with_threads / PARTITIONS_FOR_THREAD % self.most_threads;
                if index == all.len() {
                    all.push(self.start()?);
                }
                *with_threads += 1;
                fetcher = Some(all[index].clone());
            }
            chosen.insert(partition.clone(), fetcher);
        }
        Ok(partitions.iter().map(|id| chosen[id].clone()).collect())
    }

    fn start(&self) -> io::Result<Arc<Fetcher>> {
        let (wake, woken) = sync_channel(1);
        let wake_for_queue = wake.clone();
        let queue = Queue::new(&Handle::Consumer(self.consumer.clone()))
            .waking(move || _ = wake_for_queue.try_send(()));
        let fetcher =
            Arc::new(Fetcher { queue, busy: Mutex::new(()), inbox: Mutex::default(), wake });
        let (own, intake) = (fetcher.clone(), self.intake.clone());
        headrace_threads::spawn("kafka-fetch", move || own.run(&woken, &*intake))?;
        Ok(fetcher)
    }
}

impl Drop for Fetchers {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Fetcher {
    fn run(&self, woken: &Receiver<()>, intake: &dyn Intake) {
        while woken.recv().is_ok() && !self.inbox.lock().is_closed {
            // The queue wakes this thread only when it stops being empty, so it must be emptied.
            while let Some(is_first) = self.fetch() {
                if is_first {
                    intake.wake();
                }
            }
        }
    }

    /// Moves some messages to the inbox, and returns whether that was empty. Returns `None` if there are none, or if
    /// the inbox has no room.
    fn fetch(&self) -> Option<bool> {
        let _busy = self.busy.lock();
        let has_room = self.inbox.lock().has_room();
        let mut fetched = has_room.then(|| self.queue.fetch()).filter(|it| !it.is_empty())?;
        let mut inbox = self.inbox.lock();
        let was_empty = inbox.fetched.is_empty();
        inbox.fetched.append(&mut fetched);
        Some(was_empty)
    }

    fn remove(&self, is_wanted: impl Fn(&Fetched) -> bool) -> Vec<Fetched> {
        let mut inbox = self.inbox.lock();
        if !inbox.has_room() {
            // If the channel is full, the thread is about to wake already.
            let _ = self.wake.try_send(());
        }
        inbox.fetched.extract_if(.., |it| is_wanted(it)).collect()
    }
}

impl Inbox {
    fn has_room(&self) -> bool {
        !self.is_closed && self.fetched.iter().map(Fetched::weight).sum::<usize>() < AHEAD
    }
}
