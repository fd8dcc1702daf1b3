//! One trigger's batch, and all that can be done with it.

use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use crate::budget::TimeBudget;
use crate::column::{Column, Pairs, TextColumn, TextPairs};
use crate::error::millis;
use crate::events::EventColumns;
use crate::host::{session as host, types::Trigger};
use crate::pending::Pending;
use crate::processor::Declared;
use crate::timers::Timers;
use crate::{Output, REMAINDER, Record, Relationship, Result, State, Writer, stream};

/// Claiming stops once this much large content has been read whole, because it is kept until the trigger ends.
const LOADED_LIMIT: usize = 8 << 20;

/// The inputs' columns. Each is fetched when it is first needed.
#[derive(Default)]
pub(crate) struct Columns {
    pub(crate) contents: OnceCell<Column>,
    pub(crate) large: OnceCell<Vec<OnceCell<Vec<u8>>>>,
    pub(crate) keys: OnceCell<Column>,
    pub(crate) timestamps: OnceCell<Vec<i64>>,
    pub(crate) headers: OnceCell<Pairs>,
    pub(crate) attributes: OnceCell<TextPairs>,
    pub(crate) named: OnceCell<Box<NamedAttribute>>,
    pub(crate) attempts: OnceCell<Vec<u32>>,
    pub(crate) came_by: OnceCell<TextColumn>,
    pub(crate) events: EventColumns,
}

/// A link in the list of attributes that were asked for by name. It only grows, so records can borrow from it.
pub(crate) struct NamedAttribute {
    pub(crate) name: String,
    pub(crate) values: TextColumn,
    pub(crate) next: OnceCell<Box<NamedAttribute>>,
}

/// A batch of records from one lane. Nothing done to it is seen outside until the trigger returns.
pub struct Session {
    trigger: Trigger,
    pub(crate) declared: Declared,
    pub(crate) columns: Columns,
    pub(crate) timers: Timers,
    pub(crate) pending: RefCell<Pending>,
    pub(crate) scratch: Cell<Vec<u8>>,
    loaded: Cell<usize>,

    time: Cell<TimeBudget>,
    claimed: Cell<u32>,
    /// So many may be claimed with no look at anything but the output limit.
    cleared: Cell<u32>,

    /// The part of `claimed` that the host knows of.
    announced: Cell<u32>,
    stopped: Cell<bool>,
    rolled_back: Cell<bool>,
}

impl Session {
    /// Runs one trigger, on buffers that are kept from one to the next.
    pub(crate) fn run(
        trigger: Trigger,
        declared: Declared,
        buffers: &mut Pending,
        work: impl FnOnce(&Self) -> Result,
    ) -> Result {
        let session = Self {
            time: Cell::new(TimeBudget::new(trigger.time_limit_ms)),
            trigger,
            declared,
            columns: Columns::default(),
            timers: Timers::default(),
            pending: RefCell::new(std::mem::take(buffers)),
            scratch: Cell::default(),
            loaded: Cell::new(0),
            claimed: Cell::new(0),
            cleared: Cell::new(0),

            announced: Cell::new(0),
            stopped: Cell::new(false),
            rolled_back: Cell::new(false),
        };
        let result = work(&session);
        if result.is_ok() && !session.rolled_back.get() {
            session.flush();
        }
        *buffers = session.pending.into_inner();
        buffers.reset();
        result
    }

    /// Claims the records one at a time, ticks and tombstones included. Each must be settled or failed.
    ///
    /// It ends early at half the time or output limit, after a yield, and after an error that later
    /// records must wait for. The rest stay queued.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        std::iter::from_fn(|| self.may_claim().then(|| self.claim()))
    }

    /// The record that [`Self::records`] would claim next, only to read.
    pub fn peek(&self) -> Option<Record<'_>> {
        self.may_claim().then(|| Record::new(self, self.claimed.get()))
    }

    /// The records that have not been claimed, only to read: for example, to fetch their state in one call.
    pub fn unclaimed(&self) -> impl Iterator<Item = Record<'_>> {
        (self.claimed.get()..self.trigger.count).map(|index| Record::new(self, index))
    }

    /// Claims every record, whatever the limits: for a `batch` that must be merged whole.
    pub fn all_records(&self) -> Vec<Record<'_>> {
        (self.claimed.get()..self.trigger.count).map(|_| self.claim()).collect()
    }

    /// Calls `work` on each of [`Self::records`], and then settles the record, or fails it with the error.
    pub fn for_each<'s>(&'s self, mut work: impl FnMut(Record<'s>) -> Result) {
        while self.may_claim() {
            let record = self.claim();
            record.finish_unless_rolled_back(work(record));
        }
    }

    /// Makes one output of several records. It inherits what they share, and the latest timestamp.
    /// They must then all be settled, or all fail.
    pub fn merge(
        &self,
        parents: &[Record],
        to: Relationship,
        content: impl AsRef<[u8]>,
    ) -> Output<'_> {
        self.emit(&Record::indexes(parents), to, content.as_ref())
    }

    /// Like [`Self::merge`], for content of any size.
    pub fn merge_writer(&self, parents: &[Record], to: Relationship) -> Writer<'_> {
        Writer::new(self, Record::indexes(parents), to)
    }

    /// This lane's state. The processor must have called [`Setup::stateful`](crate::Setup::stateful).
    pub fn state(&self) -> State<'_> {
        State::new(self)
    }

    /// Adds to a counter when the session commits.
    pub fn count(&self, name: &str, amount: u64) {
        let counts = &mut self.pending.borrow_mut().counts;
        match counts.iter_mut().find(|(known, _)| known == name) {
            Some((_, total)) => *total = total.saturating_add(amount),
            None => counts.push((name.to_owned(), amount)),
        }
    }

    /// A checkpoint: what is settled or failed so far takes effect even if the trigger later traps or rolls back.
    pub fn commit(&self) {
        self.flush();
        host::commit();
    }

    /// Discards all since the last checkpoint. The records are queued again with no attempt counted,
    /// and the node yields. Nothing more may be done with them.
    pub fn rollback(&self) {
        self.roll_back(false, None);
    }

    /// Like [`Self::rollback`], but penalizes the records, by default for the node's `penalty`, and does not yield.
    pub fn rollback_penalized(&self, penalty: Option<Duration>) {
        self.roll_back(true, penalty);
    }

    /// Claims no more, and rests the node after this trigger, by default for its `yield`.
    /// `reason` tells the operator what it is waiting for.
    pub fn yield_for(&self, rest: Option<Duration>, reason: &str) {
        self.stop();
        host::yield_for(rest.map(millis), reason);
    }

    /// For trouble that is no record's fault, such as a server that is down: keeps what is settled,
    /// queues the other records again with no attempt counted, and yields.
    pub fn postpone(&self, rest: Option<Duration>, reason: &str) {
        self.commit();
        self.rollback();
        self.yield_for(rest, reason);
    }

    /// The lane that all the records belong to.
    pub fn lane(&self) -> &str {
        &self.trigger.lane
    }

    /// How many records are offered.
    pub fn offered(&self) -> usize {
        self.trigger.count as usize
    }

    /// The host's time when the trigger began, in milliseconds since 1970. State expires by this clock.
    pub fn now_ms(&self) -> i64 {
        self.trigger.now_ms
    }

    /// Whether records with the same key must stay in order: false for a node with `order: any`.
    pub fn keeps_key_order(&self) -> bool {
        self.trigger.order != "any"
    }

    /// The node's `limits.output`: how many bytes the trigger may give the host before it traps.
    pub fn output_limit(&self) -> u64 {
        self.trigger.output_limit
    }

    /// How long until the trigger reaches its time limit and traps.
    pub fn time_left(&self) -> Duration {
        Duration::from_millis(self.trigger.time_limit_ms.saturating_sub(host::elapsed_ms()))
    }

    #[inline(always)]
    fn may_claim(&self) -> bool {
        (self.claimed.get() < self.cleared.get() && !self.is_full()) || self.look_ahead()
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.pending.borrow().charged >= self.trigger.output_limit / 2
    }

    /// Whether the trigger may go on, and has used less than half of its output limit.
    #[inline]
    pub(crate) fn is_within_output_limit(&self) -> bool {
        !self.stopped.get() && !self.is_full()
    }

    /// Whether the trigger has used less than half of its time limit.
    pub(crate) fn is_within_time_limit(&self) -> bool {
        host::elapsed_ms() < self.trigger.time_limit_ms / 2
    }

    #[inline(always)]
    pub(crate) fn is_rolled_back(&self) -> bool {
        self.rolled_back.get()
    }

    #[cold]
    fn look_ahead(&self) -> bool {
        let claimed = self.claimed.get();
        let is_full = claimed > 0 && (self.is_full() || self.loaded.get() >= LOADED_LIMIT);
        if claimed == self.trigger.count || self.stopped.get() || is_full {
            return false;
        }
        let mut time = self.time.get();
        self.cleared.set(time.look(claimed, host::elapsed_ms).min(self.trigger.count));
        self.time.set(time);
        claimed < self.cleared.get()
    }

    /// Claims no more.
    pub(crate) fn stop(&self) {
        self.stopped.set(true);
        self.cleared.set(0);
    }

    /// Notes large content that has been read whole.
    pub(crate) fn note_loaded(&self, bytes: usize) {
        self.loaded.set(self.loaded.get().saturating_add(bytes));
        self.cleared.set(0);
    }

    #[inline]
    fn claim(&self) -> Record<'_> {
        Record::new(self, self.claimed.replace(self.claimed.get() + 1))
    }

    fn announce_claims(&self) {
        let claimed = self.claimed.get();
        if self.announced.replace(claimed) < claimed {
            host::claim(claimed);
        }
    }

    pub(crate) fn flush(&self) {
        self.announce_claims();
        self.pending.borrow_mut().flush();
    }

    fn roll_back(&self, penalize: bool, penalty: Option<Duration>) {
        self.announce_claims();
        self.stop();
        self.rolled_back.set(true);
        host::rollback(penalize, penalty.map(millis));
    }

    #[inline(always)]
    pub(crate) fn emit(&self, parents: &[u32], to: Relationship, content: &[u8]) -> Output<'_> {
        if content.len() > stream::PIECE {
            return self.emit_large(parents, to, content);
        }
        self.emit_row(parents, to, |column| column.push(content))
    }

    #[cold]
    fn emit_large(&self, parents: &[u32], to: Relationship, content: &[u8]) -> Output<'_> {
        Writer::new(self, parents.to_vec(), to).finish_with(content)
    }

    #[inline(always)]
    pub(crate) fn emit_row(
        &self,
        parents: &[u32],
        to: Relationship,
        push: impl FnOnce(&mut Column),
    ) -> Output<'_> {
        if to == REMAINDER {
            self.stop();
        }
        let to = to.index(self.declared.has_success);
        let output = Output::new(self, self.pending.borrow_mut().emit(parents, to, push));
        if self.timers.timestamp.get().is_some() {
            self.give_timers_timestamp(output);
        }
        output
    }

    #[cold]
    #[inline(never)]
    fn give_timers_timestamp(&self, output: Output) {
        output.set_timestamp(self.timers.timestamp.get());
    }
}
