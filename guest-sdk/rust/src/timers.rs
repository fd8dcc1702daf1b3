//! Timers in event time. Each is a key in the lane's state, in a form that all the SDKs share.
//!
//! A timer's key is [`TIMER`], its time in an order-preserving form, and the user's key. So a scan meets the timers
//! in the order in which they fire.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use crate::events::NO_TIME;
use crate::state::MAX_KEY;
use crate::{Record, Result, Session, State};

const TIMER: &[u8] = b"\xfft";
/// Holds the highest time that has fired.
const CURSOR: &[u8] = b"\xffc";
/// Holds a time before which there is no timer. Scans start there, so that they do not walk over deleted keys.
const SCAN_START: &[u8] = b"\xffs";
/// Holds the time of the last timer that closing will fire, while that takes several ticks.
const CLOSING_END: &[u8] = b"\xffe";
const USER_KEY_START: usize = TIMER.len() + size_of::<i64>();

/// One tick fires at most so many timers, or gives the host about so many bytes, so that a long backlog is
/// committed in pieces.
const MOST_TIMERS: usize = 10_000;
const MOST_BYTES: u64 = 4 << 20;

/// Whether timers own this key of state.
pub(crate) fn is_reserved(key: &[u8]) -> bool {
    [TIMER, CURSOR, SCAN_START, CLOSING_END].iter().any(|prefix| key.starts_with(prefix))
}

/// What a session knows of its lane's timers.
#[derive(Default)]
pub(crate) struct Timers {
    /// It is read when first needed, and again after a tick has changed it.
    progress: Cell<Option<Progress>>,
    /// There is a queue only while a tick fires timers.
    queue: RefCell<Option<Queue>>,
    /// The timestamp of new outputs, while a timer's function runs.
    pub(crate) timestamp: Cell<Option<i64>>,
}

impl Timers {
    /// Call this when writes to the stored progress were made or discarded.
    pub(crate) fn forget_progress(&self) {
        self.progress.set(None);
    }
}

#[derive(Clone, Copy)]
struct Progress {
    cursor: i64,
    scan_start: i64,
    closing_end: i64,
}

/// The earliest timers. It has every timer up to `horizon`, including those that were set since it was read.
struct Queue {
    timers: BTreeSet<Vec<u8>>,
    /// The last key that a scan gave. `None` means that the scans have reached the end.
    horizon: Option<Vec<u8>>,
    page: u32,
}

impl Queue {
    fn starting_at(time: i64) -> Self {
        // Most ticks fire few timers, so the pages start small.
        Self { timers: BTreeSet::new(), horizon: Some(just_before(time)), page: 4 }
    }

    fn first_time(&mut self, state: State) -> Option<i64> {
        if self.timers.is_empty()
            && let Some(horizon) = &self.horizon
        {
            self.timers.extend(state.scan_keys(TIMER, horizon, self.page));
            self.horizon = self.timers.last().cloned();
            self.page = (self.page * 4).min(1024);
        }
        self.timers.first().map(|timer| time_of(timer))
    }

    fn insert(&mut self, timer: Vec<u8>) {
        if self.horizon.as_ref().is_none_or(|horizon| timer <= *horizon) {
            self.timers.insert(timer);
        }
    }
}

impl Record<'_> {
    /// Sets a timer, which fires once when the node's mark reaches `time`. Setting it again changes nothing, and one
    /// whose time has passed fires at the next mark tick. It is a write to state on behalf of this record.
    ///
    /// The processor must have called [`Setup::event_time`](crate::Setup::event_time). A key has at most 4,086 bytes.
    #[track_caller]
    pub fn set_timer(self, key: impl AsRef<[u8]>, time: i64) {
        let (session, state) = (self.session(), self.session().state());
        assert!(session.declared.has_event_time, "timers need `Setup::event_time`");
        let timer = encode(time, key.as_ref());
        state.write_any(self, &timer, Some(&[]), 0);
        if let Some(queue) = &mut *session.timers.queue.borrow_mut() {
            return queue.insert(timer);
        }
        // The session's copy of the progress stays as it is, because these writes are discarded if the record fails.
        let progress = session.timer_progress();
        if time < progress.scan_start {
            let [stored] = read(state, [SCAN_START]);
            store(self, SCAN_START, time.min(stored));
        }
        if progress.closing_end != NO_TIME {
            // Input has come since closing began, so the next closing tick must find its end anew.
            store(self, CLOSING_END, NO_TIME);
        }
    }

    /// Removes the timer with this key and time, if there is one.
    pub fn cancel_timer(self, key: impl AsRef<[u8]>, time: i64) {
        let timer = encode(time, key.as_ref());
        self.session().state().write_any(self, &timer, None, 0);
        if let Some(queue) = &mut *self.session().timers.queue.borrow_mut() {
            queue.timers.remove(&timer);
        }
    }

    /// For a mark tick: calls `on_timer` with the key and time of each timer that is due, in order of time and key.
    /// Its outputs get the timestamp `time - 1` unless it sets one. The closing tick fires all the timers that exist.
    ///
    /// Only a [`SessionProcessor`](crate::SessionProcessor) calls this, and then [finishes](Self::finish) the tick with
    /// the result. A [`Processor`](crate::Processor) has [`on_timer`](crate::Processor::on_timer).
    pub fn fire_timers(self, mut on_timer: impl FnMut(&[u8], i64) -> Result) -> Result {
        assert!(self.is_mark_tick(), "only a mark tick fires timers");
        let timers = &self.session().timers;
        // Records before the tick in this session may have changed what is stored.
        timers.forget_progress();
        let progress = self.session().timer_progress();
        timers.queue.replace(Some(Queue::starting_at(progress.scan_start)));
        let result = self.fire_queue(progress, &mut on_timer);
        timers.queue.take();
        timers.timestamp.set(None);
        timers.forget_progress();
        result
    }

    fn fire_queue(
        self,
        mut progress: Progress,
        on_timer: &mut dyn FnMut(&[u8], i64) -> Result,
    ) -> Result {
        let (session, state) = (self.session(), self.session().state());
        let (timers, is_closing) = (&session.timers, self.is_closing_tick());
        let mut end = if is_closing { progress.closing_end } else { NO_TIME };
        let mut limit = self.try_event_time().unwrap_or(NO_TIME).max(progress.cursor).max(end);
        let (mut fired, mut is_unfinished) = (0, false);
        let next = loop {
            let mut guard = timers.queue.borrow_mut();
            let queue = guard.as_mut().expect("`fire_timers` has made a queue");
            let Some(time) = queue.first_time(state) else { break i64::MAX };
            if time > limit {
                if !is_closing || end != NO_TIME {
                    break time;
                }
                // The end is found only now, so that it does not depend on which mark ticks the host skipped.
                end = latest_from(state, time);
                limit = end;
            }
            is_unfinished = fired >= MOST_TIMERS || (fired > 0 && !session.has_room());
            if is_unfinished {
                break time;
            }
            let timer = queue.timers.pop_first().expect("the queue has a first time");
            drop(guard);

            state.write_any(self, &timer, None, 0);
            progress.cursor = progress.cursor.max(time);
            timers.progress.set(Some(progress));
            timers.timestamp.set(Some(time.saturating_sub(1)));
            on_timer(&timer[USER_KEY_START..], time)?;
            if session.is_rolled_back() {
                return Ok(());
            }
            fired += 1;
        };
        if fired > 0 {
            store(self, CURSOR, progress.cursor);
            store(self, SCAN_START, next.min(progress.cursor));
        }
        if is_closing {
            store(self, CLOSING_END, if is_unfinished { end } else { NO_TIME });
        }
        if is_unfinished {
            self.tick_again();
        }
        Ok(())
    }
}

impl Session {
    /// Whether this trigger has made less than a few MiB of output, and is well within its limits. If not, a mark tick
    /// with more to do should call [`Record::tick_again`], and a record should leave a [remainder](crate::REMAINDER).
    pub fn has_room(&self) -> bool {
        self.has_room_for_output() && self.is_within_time_limit()
    }

    /// Like [`Self::has_room`], but it does not read the clock, which costs more than a small output does.
    #[inline]
    pub fn has_room_for_output(&self) -> bool {
        self.pending.borrow().charged < MOST_BYTES && self.is_within_output_limit()
    }

    #[inline]
    pub(crate) fn timer_cursor(&self) -> i64 {
        if self.declared.has_event_time { self.timer_progress().cursor } else { NO_TIME }
    }

    #[inline]
    fn timer_progress(&self) -> Progress {
        self.timers.progress.get().unwrap_or_else(|| {
            let [cursor, scan_start, closing_end] =
                read(self.state(), [CURSOR, SCAN_START, CLOSING_END]);
            let progress = Progress { cursor, scan_start, closing_end };
            self.timers.progress.set(Some(progress));
            progress
        })
    }
}

/// The time of the last timer, given that there is one at `low`. State cannot be scanned backwards.
fn latest_from(state: State, mut low: i64) -> i64 {
    let mut high = i64::MAX;
    while low < high {
        let middle = low.saturating_add_unsigned(high.abs_diff(low).div_ceil(2));
        match state.scan_keys(TIMER, &just_before(middle), 1).first() {
            Some(timer) => low = time_of(timer),
            None => high = middle - 1,
        }
    }
    low
}

fn read<const N: usize>(state: State, keys: [&[u8]; N]) -> [i64; N] {
    let values = state.get_many(keys);
    let mut times = values.iter().map(|value| Some(i64::from_be_bytes(*value?.first_chunk()?)));
    keys.map(|_| times.next().flatten().unwrap_or(NO_TIME))
}

fn store(record: Record, key: &[u8], time: i64) {
    let value = time.to_be_bytes();
    record.session().state().write_any(record, key, (time != NO_TIME).then_some(&value), 0);
}

fn encode(time: i64, key: &[u8]) -> Vec<u8> {
    [TIMER, &(time ^ i64::MIN).to_be_bytes(), key].concat()
}

fn time_of(timer: &[u8]) -> i64 {
    let bytes = timer[TIMER.len()..].first_chunk().expect("a timer's key has its time");
    i64::from_be_bytes(*bytes) ^ i64::MIN
}

/// A key that sorts after every earlier timer, and before every timer at this time.
fn just_before(time: i64) -> Vec<u8> {
    match time.checked_sub(1) {
        Some(earlier) => encode(earlier, &[0xff; MAX_KEY - USER_KEY_START]),
        None => TIMER.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_sort_by_time_and_then_by_key() {
        let times = [i64::MIN, -256, -1, 0, 1, 256, i64::MAX];
        let keys = times.map(|time| [just_before(time), encode(time, b""), encode(time, b"\xff")]);
        assert!(keys.as_flattened().is_sorted_by(|a, b| a < b));
        assert_eq!(keys.map(|keys| time_of(&keys[2])), times);
        assert_eq!(encode(1, b"k"), b"\xfft\x80\0\0\0\0\0\0\x01k");
    }
}
