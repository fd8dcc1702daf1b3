//! Copies of what a node sends, for as long as someone watches.
//!
//! A flow's thread only sets rows aside, within a rate and a budget of bytes, and counts the rest
//! as skipped. So a watcher that is slow, or has stopped reading, costs the flow nothing. Taps go
//! by name, and so outlive a reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use headrace_connector::envelope;
use headrace_core::{Batch, Content, Event, FAILURE, FlowFileId, PartKind, Step, Time, Transfer};
use headrace_engine::{Observer, StepWatch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedRwLockReadGuard, OwnedSemaphorePermit, RwLock, Semaphore};

use super::record::Shown;
use crate::stored::timestamp;

/// Records a second.
pub const DEFAULT_RATE: u32 = 100;
pub const MAX_RATE: u32 = 10_000;
const MAX_TAPS: usize = 64;
/// What may wait for one watcher.
const BUDGET: usize = 8 << 20;

/// One line of a tap.
#[derive(Serialize, Deserialize)]
pub struct Tapped {
    pub time: String,
    pub node: String,
    pub relationship: String,
    pub lane: String,
    /// How many records were left out since the line before.
    pub skipped: u64,
    #[serde(flatten)]
    pub record: Shown,
    /// The whole record, if that was asked for and `record` lacks any of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    envelope: Option<serde_json::Value>,
}

#[derive(Default)]
pub(super) struct Taps {
    /// Whether `taps` has any. With none, this load is all that a step costs.
    watched: AtomicBool,
    taps: Mutex<Vec<Tap>>,
    /// Each watcher holds this for reading.
    watchers: Arc<RwLock<()>>,
}

struct Tap {
    node: String,
    relationship: Option<String>,
    rate: f64,
    /// How many records it may take now, as of `topped_up`.
    allowance: f64,
    topped_up: Instant,
    skipped: u64,
    budget: Arc<Semaphore>,
    sender: UnboundedSender<Catch>,
}

pub(super) struct Watcher {
    pub catches: UnboundedReceiver<Catch>,
    _presence: OwnedRwLockReadGuard<()>,
    _steps: StepWatch,
}

/// The rows that a tap took from one transfer.
pub(super) struct Catch {
    at: Time,
    node: Arc<str>,
    relationship: Arc<str>,
    lane: Arc<str>,
    skipped: u64,
    batch: Batch,
    /// The id of the first row. The others follow it.
    first: FlowFileId,
    _weight: OwnedSemaphorePermit,
}

impl Taps {
    /// `None` if there are too many already, or the run is over.
    pub fn open(
        &self,
        node: String,
        relationship: Option<String>,
        rate: u32,
        steps: StepWatch,
    ) -> Option<Watcher> {
        // As an argument, `steps` outlives the lock: letting go of it may tell this observer events.
        let presence = self.watchers.clone().try_read_owned().ok()?;
        let mut taps = self.taps.lock();
        taps.retain(|tap| !tap.sender.is_closed());
        if taps.len() >= MAX_TAPS {
            return None;
        }
        let (sender, catches) = unbounded_channel();
        taps.push(Tap {
            node,
            relationship,
            rate: rate.into(),
            allowance: rate.into(),
            topped_up: Instant::now(),
            skipped: 0,
            budget: Arc::new(Semaphore::new(BUDGET)),
            sender,
        });
        self.watched.store(true, Ordering::Release);
        Some(Watcher { catches, _presence: presence, _steps: steps })
    }

    /// Ends every tap, and waits until the watchers have had all that was caught.
    pub async fn close(&self) {
        self.taps.lock().clear();
        drop(self.watchers.write().await);
    }
}

impl Observer for Taps {
    fn observe(&self, event: &Event) {
        let Event::Step(step) = event else { return };
        if !self.watched.load(Ordering::Acquire) {
            return;
        }
        let mut taps = self.taps.lock();
        taps.retain(|tap| !tap.sender.is_closed());
        self.watched.store(!taps.is_empty(), Ordering::Release);
        // Of what a node's hidden parts send, only failures leave the node.
        let owner = PartKind::parse(&step.node).map(|(owner, _)| owner);
        let leaves = |it: &&Transfer| owner.is_none() || *it.relationship == *FAILURE;
        for tap in taps.iter_mut().filter(|tap| tap.node == owner.unwrap_or(&step.node)) {
            step.transfers.iter().filter(leaves).for_each(|transfer| tap.offer(step, transfer));
        }
    }
}

impl Tap {
    fn offer(&mut self, step: &Step, Transfer { relationship, batch, first, .. }: &Transfer) {
        if self.relationship.as_ref().is_some_and(|wanted| **wanted != **relationship) {
            return;
        }
        let rested = std::mem::replace(&mut self.topped_up, Instant::now()).elapsed();
        self.allowance = self.rate.min(self.allowance + rested.as_secs_f64() * self.rate);

        let (room, mut weight) = (self.budget.available_permits(), 0);
        let fitting = batch.iter().take(self.allowance as usize).take_while(|record| {
            let more = record.weight().min(BUDGET);
            (weight + more <= room).then(|| weight += more).is_some()
        });
        let rows = fitting.count();
        if rows > 0 {
            let permit = self.budget.clone().try_acquire_many_owned(weight as u32);
            self.allowance -= rows as f64;
            // A watcher that has just gone is forgotten at the next step.
            _ = self.sender.send(Catch {
                at: step.at,
                node: self.node.as_str().into(),
                relationship: relationship.clone(),
                lane: step.lane.clone(),
                skipped: std::mem::take(&mut self.skipped),
                batch: batch.select(0..rows).unpinned(),
                first: *first,
                _weight: permit.expect("only this tap takes from its budget"),
            });
        }
        self.skipped += (batch.len() - rows) as u64;
    }
}

impl Catch {
    /// A line of JSON for each record. With `whole`, the record can be read back from its line,
    /// unless it is sensitive or its content is a blob.
    pub fn into_lines(mut self, whole: bool) -> std::io::Result<Vec<u8>> {
        let mut lines = Vec::new();
        for (id, record) in (self.first.0..).zip(self.batch.iter()) {
            let mut tapped = Tapped {
                time: timestamp(self.at),
                node: self.node.to_string(),
                relationship: self.relationship.to_string(),
                lane: self.lane.to_string(),
                skipped: std::mem::take(&mut self.skipped),
                record: Shown::new(record, FlowFileId(id)),
                envelope: None,
            };
            let mut line = serde_json::to_vec(&tapped)?;
            let can_be_whole =
                !record.is_sensitive() && !matches!(record.content(), Content::Blob(_));
            if whole && can_be_whole && envelope::read(&line).ok() != Some(record.into()) {
                line.clear();
                envelope::write(record, &mut line)?;
                tapped.envelope = Some(serde_json::from_slice(&line)?);
                line = serde_json::to_vec(&tapped)?;
            }
            lines.append(&mut line);
            lines.push(b'\n');
        }
        Ok(lines)
    }
}
