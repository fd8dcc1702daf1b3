//! The thread that brings stored records back into the flow, and deletes those that have finished.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Intake, Phase};
use headrace_core::LaneName;
use headrace_store::{DataDir, EntryId, Error, Progress, Queues};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::committer::QueueCommitter;
use super::held::{Holdings, SHRINK_AFTER};
use super::logged::{Delay, Logged, Opening, redeem_last};
use super::{News, QueueKey};
use crate::runtime::{Inlet, Shared};

/// How often finished records are removed from the disk. A crash repeats those that finished since, unless
/// their state writes were stored: the transaction that stored those also removed the records.
const SAVE_EVERY: Duration = Duration::from_millis(50);
/// How soon a read or write that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// Disk space is given back when the queues fall quiet, or after this long.
const TIDY_EVERY: Duration = Duration::from_secs(30);

pub(crate) fn start(shared: &Arc<Shared>) {
    let (data, watcher) = (shared.data.clone(), watch_signals(shared));
    Inlet::start(shared, &mut shared.lock(), "(data directory)".into(), None, move |inlet| {
        let committer = Arc::<QueueCommitter>::default();
        inlet.commit_locally_with(committer.clone());
        let reader = Reader {
            inlet,
            committer,
            store: data.queues(),
            data,
            queues: BTreeMap::new(),
            unsaved: None,
            looked: Instant::now(),
            rescan: true,
            busy: None,
        };
        reader.run(watcher.is_none())
    });
}

/// Watches for the signal that a command leaves when it replays or drops failures. Returns `None`
/// if the system has no watches left, and the reader then polls.
fn watch_signals(shared: &Arc<Shared>) -> Option<RecommendedWatcher> {
    let signalled = shared.clone();
    let on_signal = move |_| signalled.lock().stored.signalled = true;
    let config = Config::default().with_event_kinds(EventKindMask::CREATE);
    let mut watcher = RecommendedWatcher::new(on_signal, config).ok()?;
    watcher.watch(&shared.data.signals(), RecursiveMode::NonRecursive).ok()?;
    Some(watcher)
}

struct Reader {
    inlet: Arc<Inlet>,
    committer: Arc<QueueCommitter>,
    data: DataDir,
    store: Queues,
    queues: BTreeMap<QueueKey, Queue>,
    /// Progress that may be written once the save with this number is stored.
    unsaved: Option<(Vec<Progress>, u64)>,
    /// When the reader last asked the flow which records have finished.
    looked: Instant,
    /// The disk may have entries that no sink has announced, so all the queues must be listed again.
    rescan: bool,
    /// The first and the last time that records were removed since disk space was last given back.
    busy: Option<(Instant, Instant)>,
}

#[derive(Default)]
struct Queue {
    /// The last entry that was read.
    cursor: EntryId,
    /// There may be entries after `cursor`.
    unread: bool,
    /// The lane that takes new entries.
    open: Option<Holdings>,
    /// Lanes that take no more entries, but still have unfinished records.
    closing: Vec<Holdings>,
    /// A lane of this queue has come to its end before.
    has_ended: bool,
    /// The flow has no such node, and the operator has been told.
    stranded: bool,
    /// Why a replay that needs a logger has no lane yet.
    delay: Option<Delay>,
}

impl Queue {
    fn is_drained(&self) -> bool {
        !self.unread && self.open.as_ref().is_none_or(|open| !open.has_waiting())
    }

    fn take_up(&mut self, key: &QueueKey, opening: Opening) {
        let before = self.delay.take();
        match opening {
            Opening::Open(lane, logged) => {
                self.open.insert(Holdings::new(lane)).logged = Some(logged)
            }
            Opening::Delayed(delay) => self.delay = Some(delay),
            Opening::Empty => self.unread = false,
        }
        if self.delay == Some(Delay::NoLogger) && before != self.delay {
            let QueueKey { node, lane } = key;
            tracing::info!(%node, "replayed failures wait until this host reads {lane}");
        }
    }

    /// Whether the queue has records that a logger must yet commit.
    fn awaits_logger(&self) -> bool {
        let is_awaited = |it: &Holdings| it.logged.is_some() && (self.unread || !it.is_empty());
        self.delay.is_some() || self.closing.iter().chain(&self.open).any(is_awaited)
    }
}

impl Reader {
    fn run(mut self, must_poll: bool) -> anyhow::Result<()> {
        self.report("from an earlier run")?;
        loop {
            let view = self.inlet.view();
            if let Phase::Stopping { .. } = view.phase {
                return self.stop();
            }
            self.rescan |= must_poll;
            let worked = self.work(view.news, &view.expected);
            let fault = worked.as_ref().err().map(ToString::to_string);
            self.inlet.waiting_for(fault.as_deref());
            let timeout = match worked {
                // Going on would put later records ahead of those that cannot be read.
                Err(error) if matches!(error.downcast_ref(), Some(Error::Damaged { .. })) => {
                    return Err(error);
                }
                Err(_) => Some(RETRY),
                Ok(timeout) => timeout.or(must_poll.then_some(RETRY)),
            };
            self.inlet.wait_for_change(view.stamp, fault.is_none(), timeout);
        }
    }

    /// Returns how soon there is more to do, if nothing happens.
    fn work(&mut self, news: News, expected: &[QueueKey]) -> anyhow::Result<Option<Duration>> {
        for key in news.grown {
            self.queues.entry(key).or_default().unread = true;
        }
        // The signal of a replay may still be on its way, and a logger that has ended cannot commit it.
        self.rescan |= news.signalled || news.is_end_due;
        if news.signalled {
            self.freed_space();
        }
        if self.rescan {
            for (node, lanes) in self.store.backlog()? {
                for lane in lanes.into_keys() {
                    let key =
                        QueueKey { node: node.as_str().into(), lane: LaneName::from_stored(&lane) };
                    self.queues.entry(key).or_default().unread = true;
                }
            }
            self.rescan = false;
        }
        self.rewind_replays(expected);
        self.open_lanes(expected)?;
        let more = self.admit()?;
        self.report_backlogs();
        self.end_lanes();
        let due = [more.then_some(Duration::ZERO), self.save_when_due()?, self.tidy_when_due()?];
        Ok(due.into_iter().chain([self.follow_loggers()]).flatten().min())
    }

    /// Withdraws each replay whose logger has gone, or that a reload has made need one. It is then
    /// read again from its first record that was not committed.
    fn rewind_replays(&mut self, expected: &[QueueKey]) {
        for (key, queue) in self.queues.iter_mut().filter(|(key, _)| !expected.contains(key)) {
            let is_outdated = |holdings: &mut Holdings| match &holdings.logged {
                Some(logged) => self.inlet.has_ended(logged.logger),
                None => self.inlet.needs_logger(key),
            };
            let open = queue.open.take_if(is_outdated);
            for Holdings { lane, .. } in queue.closing.extract_if(.., is_outdated).chain(open) {
                self.inlet.withdraw(&[lane]);
                self.committer.remove_lane(lane);
                queue.unread = true;
            }
        }
    }

    /// Ends the loggers that no replay needs any more, and says which replays have none. Returns how
    /// soon a replay must try again to open its lane.
    fn follow_loggers(&self) -> Option<Duration> {
        let replaying = self.queues.iter().filter(|(_, queue)| queue.awaits_logger());
        self.inlet.end_loggers(&replaying.map(|(key, _)| &key.lane).collect());
        let delayed = |delay| self.queues.iter().filter(move |(_, it)| it.delay == Some(delay));
        let waiting: BTreeSet<_> = delayed(Delay::NoLogger).map(|(key, _)| key.clone()).collect();
        self.inlet.report_waiting(waiting);
        delayed(Delay::Brief).next().map(|_| SAVE_EVERY)
    }

    /// Opens a lane for each queue that has unread entries or is `expected` to get some. An
    /// expected queue gets its lane while it is still empty, so that the nodes behind it get ticks.
    fn open_lanes(&mut self, expected: &[QueueKey]) -> anyhow::Result<()> {
        for key in expected {
            self.queues.entry(key.clone()).or_default();
        }
        for (key, queue) in &mut self.queues {
            if let Some(ended) = queue.open.take_if(|open| self.inlet.has_ended(open.lane)) {
                queue.closing.push(ended);
                queue.has_ended = true;
            }
            let is_awaited = || {
                expected.contains(key)
                    && (!queue.has_ended || self.inlet.source_is_reading(&key.lane))
            };
            if queue.open.is_some() || !(queue.unread || is_awaited()) {
                continue;
            }
            // A lane whose node was removed may have left part of an entry behind.
            let is_settled =
                self.unsaved.is_none() && queue.closing.iter().all(Holdings::is_settled);
            if is_settled {
                (queue.cursor, queue.unread) = (EntryId::default(), true);
            }
            if self.inlet.needs_logger(key) {
                // A receipt replaces the last, so one lane's records must be gone before the next opens.
                let opening = match is_settled {
                    true => Logged::open(&self.inlet, &self.data, key, queue.delay)?,
                    false => Opening::Delayed(Delay::Brief),
                };
                queue.take_up(key, opening);
                continue;
            }
            if !queue.stranded && !expected.contains(key) {
                redeem_last(&self.data, key)?;
            }
            queue.delay = None;
            queue.open = self.inlet.open_queue(key, queue.has_ended).map(Holdings::new);
            let was_stranded = std::mem::replace(&mut queue.stranded, queue.open.is_none());
            if queue.stranded && !was_stranded {
                tracing::warn!(
                    lane = %key.lane,
                    "records wait in the data directory for `{}`, which the flow does not have. \
                     They stay there until a node has that name again",
                    key.node
                );
            }
        }
        Ok(())
    }

    /// Gives each lane one turn. Returns whether some may have more to admit.
    fn admit(&mut self) -> Result<bool, Error> {
        let mut more = false;
        for (key, queue) in self.queues.iter_mut().filter(|(_, queue)| !queue.is_drained()) {
            let Some(open) = &mut queue.open else { continue };
            let (lane, room) = (open.lane, self.inlet.room(open.lane));
            if room.is_empty() {
                continue;
            }
            if !open.has_waiting() {
                let Some(entry) = self.store.next(&key.node, key.lane.text(), queue.cursor)? else {
                    queue.unread = false;
                    continue;
                };
                queue.cursor = entry.id;
                self.committer.add(entry.id, lane, open.push(entry));
            }
            more |= open.admit(room, |arrival| self.inlet.restore(lane, arrival));
        }
        Ok(more)
    }

    fn report_backlogs(&self) {
        for queue in self.queues.values() {
            if let Some(open) = &queue.open {
                self.inlet.report_backlog(open.lane, !queue.is_drained());
            }
        }
    }

    fn end_lanes(&self) {
        let open = self
            .queues
            .iter()
            .filter_map(|(key, queue)| Some((queue.open.as_ref()?.lane, key, queue)));
        let drained = open.clone().filter(|(.., queue)| queue.is_drained());
        let drained: Vec<_> = drained.map(|(lane, key, _)| (lane, key)).collect();
        if !drained.is_empty() {
            self.inlet.end_queues(&drained, drained.len() == open.count());
        }
    }

    fn save_when_due(&mut self) -> anyhow::Result<Option<Duration>> {
        self.save()?;
        if self.unsaved.is_none() && self.holdings().any(|holdings| !holdings.is_settled()) {
            if let Some(wait) = SAVE_EVERY.checked_sub(self.looked.elapsed()) {
                return Ok(Some(wait));
            }
            self.look_for_progress()?;
            self.save()?;
        }
        // Nothing wakes the reader when a receipt has been stored.
        let is_replaying = self.holdings().any(|it| it.logged.is_some() && !it.is_empty());
        Ok((self.unsaved.is_some() || is_replaying).then_some(SAVE_EVERY))
    }

    fn holdings(&mut self) -> impl Iterator<Item = &mut Holdings> {
        self.queues.values_mut().flat_map(|queue| queue.closing.iter_mut().chain(&mut queue.open))
    }

    fn look_for_progress(&mut self) -> anyhow::Result<()> {
        for (key, queue) in &mut self.queues {
            let holdings = queue.closing.iter_mut().chain(&mut queue.open);
            for logged in holdings.filter_map(|holdings| holdings.logged.as_mut()) {
                logged.redeem(&self.data, key)?;
            }
        }
        let (inlet, now) = (self.inlet.clone(), Instant::now());
        let (mut progress, mut save) = self.unsaved.take().unwrap_or_default();
        for holdings in self.holdings().filter(|holdings| !holdings.is_settled()) {
            let (unfinished, rolled);
            (unfinished, rolled, save) = inlet.unfinished(holdings.lane);
            progress.append(&mut holdings.settle(&unfinished, rolled.as_ref(), now));
        }
        for queue in self.queues.values_mut() {
            queue.closing.retain(|holdings| !holdings.is_settled());
        }
        self.unsaved = (!progress.is_empty()).then_some((progress, save));
        self.looked = now;
        Ok(())
    }

    fn save(&mut self) -> Result<(), Error> {
        if let Some((progress, save)) = &self.unsaved
            && self.inlet.has_saved(*save)
        {
            self.store.advance(progress)?;
            let deleted = progress.iter().filter(|entry| entry.left.is_empty());
            deleted.for_each(|entry| self.committer.remove(entry.id));
            self.unsaved = None;
            self.freed_space();
        }
        Ok(())
    }

    fn freed_space(&mut self) {
        let now = Instant::now();
        self.busy = Some((self.busy.map_or(now, |(first, _)| first), now));
    }

    /// Gives disk space back if that is due, or returns how long to wait. The wait is longer than
    /// `SHRINK_AFTER`, so the wake-up at its end also shrinks the entries that a waiting record
    /// keeps on disk.
    fn tidy_when_due(&mut self) -> Result<Option<Duration>, Error> {
        let Some((first, last)) = self.busy else { return Ok(None) };
        let due = (last + SHRINK_AFTER + SAVE_EVERY).min(first + TIDY_EVERY);
        let wait = due.checked_duration_since(Instant::now());
        if wait.is_none() {
            self.busy = None;
            self.data.tidy()?;
        }
        Ok(wait)
    }

    fn stop(mut self) -> anyhow::Result<()> {
        self.save()?;
        self.look_for_progress()?;
        self.save()?;
        Ok(self.report("for the next run")?)
    }

    fn report(&self, when: &str) -> Result<(), Error> {
        for (node, lanes) in self.store.final_backlog()? {
            let records: u64 = lanes.values().sum();
            let wait = if records == 1 { "record waits" } else { "records wait" };
            tracing::info!(%node, "{records} {wait} in the data directory {when}");
        }
        Ok(())
    }
}
