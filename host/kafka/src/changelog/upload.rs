//! Carrying a partition's local state over to its changelog, before its lane opens.
//!
//! The state goes a page at a time, each in a transaction with the partition's unchanged offset, so
//! the group refuses the pages of a host that has lost the partition. The stored state stays marked
//! as local until the last page is committed, and an upload that is cut short begins again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_core::{Finished, LaneId, Outcome, SealedCut, Writes};

use super::Changelog;
use super::cache::Cache;
use super::scope;
use crate::client::health::Trouble;
use crate::client::offsets::Commit;
use crate::client::ownership::Ownership;
use crate::transaction::{Job, Lease, PartitionCut, Reply};
use crate::{PartitionId, now_ms};

/// The most keys in one transaction. The store also bounds a page's bytes.
const PAGE: usize = 20_000;
const RETRY: Duration = Duration::from_millis(250);
/// A page belongs to no lane, and its outcome never reaches the code that looks after lanes.
const NO_LANE: LaneId = LaneId(u64::MAX);

pub struct Uploader {
    cache: Cache,
    ownership: Ownership,
    jobs: Sender<Job>,
    /// The trouble that the thread which commits has reported.
    trouble: Trouble,
    /// The uploads, in order. The first is under way.
    uploads: VecDeque<Upload>,
    not_before: Instant,
}

pub struct Upload {
    input: PartitionId,
    log: Changelog,
    commit: Commit,
    /// The pages that are ready to commit, as a stack with the next page last.
    pages: Vec<Writes>,
    /// How many nodes' state has been read completely, and the last key that was read of the next node.
    cursor: (usize, Option<Bytes>),
    /// Where the outcome of the page that is being committed will arrive.
    outcome: Option<Receiver<Reply>>,
    lease: Lease,
}

impl Upload {
    /// `deletions` remove the keys that the changelog has and the local state does not.
    pub fn new(input: PartitionId, log: Changelog, commit: Commit, deletions: Vec<Writes>) -> Self {
        let mut pages = Vec::new();
        for Writes { scope, writes } in deletions {
            let page =
                |writes: &[_]| Writes { scope: scope.clone(), writes: writes.to_vec().into() };
            pages.extend(writes.chunks(PAGE).map(page));
        }
        Self {
            input,
            log,
            commit,
            pages,
            cursor: (0, None),
            outcome: None,
            lease: Lease::default(),
        }
    }

    /// The page to commit next, unless all are committed.
    fn page(&mut self, cache: &Cache) -> anyhow::Result<Option<Writes>> {
        while self.pages.is_empty()
            && let Some(node) = cache.nodes.get(self.cursor.0)
        {
            let scope = scope(node, &self.input);
            let writes = cache.state.export(&scope, self.cursor.1.as_deref(), PAGE, now_ms())?;
            match writes.last() {
                Some(last) => {
                    self.cursor.1 = Some(last.key.clone());
                    self.pages.push(Writes { scope, writes: writes.into() });
                }
                None => self.cursor = (self.cursor.0 + 1, None),
            }
        }
        Ok(self.pages.last().cloned())
    }
}

impl Uploader {
    pub fn new(cache: Cache, ownership: Ownership, jobs: Sender<Job>, trouble: Trouble) -> Self {
        Self {
            cache,
            ownership,
            jobs,
            trouble,
            uploads: VecDeque::new(),
            not_before: Instant::now(),
        }
    }

    pub fn add(&mut self, upload: Upload) {
        self.uploads.push_back(upload);
    }

    pub fn cancel(&mut self, input: &PartitionId) {
        self.uploads.retain(|upload| upload.input != *input);
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.get().filter(|_| !self.uploads.is_empty())
    }

    /// Sends the next page once the previous one has its outcome, and never waits for Kafka. If it returns
    /// a partition, that partition's state is now all in its changelog, and the caller should call again.
    pub fn advance(&mut self) -> anyhow::Result<Option<PartitionId>> {
        let Some(upload) = self.uploads.front_mut() else { return Ok(None) };
        if let Some(outcome) = &upload.outcome {
            match outcome.try_recv() {
                Ok(Reply { outcome: Outcome::Committed, .. }) => drop(upload.pages.pop()),
                // Nothing else writes these keys, so a page may be sent twice.
                Ok(_) => self.not_before = Instant::now() + RETRY,
                Err(_) => return Ok(None),
            }
            upload.outcome = None;
        }
        if Instant::now() < self.not_before {
            return Ok(None);
        }
        let Some(page) = upload.page(&self.cache)? else {
            self.cache.mark_cached(&upload.input, &upload.log)?;
            return Ok(self.uploads.pop_front().map(|upload| upload.input));
        };
        let Some(member) = self.ownership.identity() else { return Ok(None) };
        let sealed =
            SealedCut { writes: vec![page], ..SealedCut::empty(NO_LANE, 0, Finished::default()) };
        let cut = PartitionCut {
            partition: upload.input.clone(),
            commit: upload.commit.clone(),
            log: Some(upload.log.partition(&upload.input)),
            sealed: Arc::new(sealed),
            lease: upload.lease.watch(),
        };
        let (reply, outcome) = channel();
        upload.outcome = Some(outcome);
        let job = Job { cuts: vec![cut], crossings: Arc::default(), member, reply };
        self.jobs.send(job).expect("the worker runs");
        Ok(None)
    }
}
