//! The runtime's one lock, and how threads wait for changes to the state behind it.
//!
//! A thread that has nothing to do sleeps on a *question*: a function of the state that says when
//! the thread is next due. Whoever changes the state evaluates every sleeper's question before
//! releasing the lock, and wakes the threads that are now due sooner. So the code that makes a
//! change need not know which threads it concerns, and no wake-up is lost.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use headrace_core::{Event, Step, Time};
use headrace_plan::Loader;
use headrace_sandbox::{GuestBudget, Secrets};
use headrace_store::{DataDir, Turn};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::Observer;
use super::clock::{Clock, thread_cpu_time};
use super::journal::Journal;
use super::state::State;

// A quick flow takes the lock many times for each record, and reading a clock costs as much as a short hold.

/// A thread that takes the lock reads the system clock, unless that was read less than this long ago. So the
/// flow notices within this time that the clock has been set.
const SYSTEM_CLOCK_REST: Duration = Duration::from_micros(100);
/// One hold of the lock in so many is timed, and stands for them all.
const TIMED_ONE_IN: u32 = 13;

pub(crate) struct Shared {
    guarded: Mutex<Guarded>,
    clock: Clock,
    observers: RwLock<Vec<Arc<dyn Observer>>>,
    pub(super) journal: Arc<Journal>,
    pub data: DataDir,
    pub(super) secrets: Secrets,
    pub(super) guest_budget: GuestBudget,
}

struct Guarded {
    state: State,
    sleepers: Vec<Sleeper>,
    /// About how much CPU time all threads together have used while they held the lock.
    time_locked: Duration,
    /// How many holds have passed since one was timed.
    untimed_holds: u32,
    system_clock_read: Time,
}

impl Guarded {
    /// Call this as the lock is taken. It returns the thread's CPU time if this hold is to be timed.
    fn begin_hold(&mut self, clock: &Clock) -> Option<Duration> {
        let now = clock.now();
        if now.since(self.system_clock_read) >= SYSTEM_CLOCK_REST {
            self.system_clock_read = now;
            clock.show_system_time(&mut self.state.flow);
        }
        self.untimed_holds = (self.untimed_holds + 1) % TIMED_ONE_IN;
        (self.untimed_holds == 0).then(|| {
            // A reading takes as long as a short hold, and the holds that are not timed have none. So the time that
            // one reading takes is left out.
            let (first, second) = (thread_cpu_time(), thread_cpu_time());
            second + second.saturating_sub(first)
        })
    }
}

type Question = Box<dyn Fn(&State) -> Option<Time> + Send>;

struct Sleeper {
    due: Question,
    /// When the thread wakes if nothing notifies it, or `None` if it sleeps until notified.
    alarm: Option<Time>,
    bell: Arc<Condvar>,
}

impl Shared {
    pub(super) fn new(state: State, clock: Clock, data: DataDir, loader: &Loader) -> Arc<Self> {
        let (sleepers, time_locked, untimed_holds, system_clock_read) = Default::default();
        let guarded =
            Mutex::new(Guarded { state, sleepers, time_locked, untimed_holds, system_clock_read });
        Arc::new(Self {
            guarded,
            clock,
            observers: RwLock::default(),
            journal: Arc::default(),
            data,
            secrets: loader.secrets().clone(),
            guest_budget: loader.budget().clone(),
        })
    }

    /// The current time by the steady clock.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn lock(&self) -> Locked<'_> {
        let mut guard = self.guarded.lock();
        let held_since = guard.begin_hold(&self.clock);
        Locked {
            shared: self,
            guard: Some(guard),
            changed: false,
            held_since,
            discarded: Vec::new(),
        }
    }

    pub fn observe(&self, observer: Arc<dyn Observer>) {
        self.observers.write().push(observer);
    }

    /// From now on, a panic in any of the host's threads ends the run, with nothing more stored.
    pub(super) fn supervise_threads(self: &Arc<Self>) {
        let shared = Arc::downgrade(self);
        headrace_threads::supervise(move |thread| {
            let Some(shared) = shared.upgrade() else { return };
            let mut state = shared.lock();
            state.lifecycle.abort(anyhow!(
                "`{thread}` stopped on a bug in Headrace; nothing unfinished was committed"
            ));
            state.lifecycle.has_panicked = true;
        });
    }

    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> anyhow::Result<()> {
        let shared = self.clone();
        let spawned = headrace_threads::spawn(name, move || work(&shared));
        spawned.map(drop).with_context(|| format!("the system refused a thread for `{name}`"))
    }

    /// Tells the observers of something that happened outside the flow. Call this outside the lock.
    pub(super) fn publish(&self, event: Event) {
        self.publisher(vec![event], None)();
    }

    /// Returns a function that tells the observers of these events, and with a `turn` records their steps in
    /// provenance. Call `publisher` under the lock, and the function that it returns outside the lock.
    fn publisher(&self, events: Vec<Event>, turn: Option<Turn<'_>>) -> impl FnOnce() {
        // A plain `read` would queue behind the writer in `await_published`, and so block while
        // holding the runtime's lock.
        let observers = (!events.is_empty()).then(|| self.observers.read_recursive());
        move || {
            let Some(observers) = observers else { return };
            if let Some(turn) = turn {
                turn.record(events.iter().filter_map(step_of));
            }
            for event in &events {
                observers.iter().for_each(|observer| observer.observe(event));
            }
        }
    }

    /// Waits until the observers have been told every event that was taken from the flow.
    pub(super) fn await_published(&self) {
        drop(self.observers.write());
    }
}

/// A guard of the runtime's lock. Dropping it wakes the threads that its changes concern, and then
/// publishes the flow's events.
pub(crate) struct Locked<'a> {
    shared: &'a Shared,
    /// This is `Some` until `drop`, which must release the lock before it publishes the events.
    guard: Option<MutexGuard<'a, Guarded>>,
    changed: bool,
    /// The thread's CPU time when it took the lock, or `None` if this hold is not timed.
    held_since: Option<Duration>,
    discarded: Vec<Box<dyn Any>>,
}

impl<'a> Locked<'a> {
    /// Drops a value once the lock is released, because that may free much memory.
    pub fn discard(&mut self, value: impl Any) {
        self.discarded.push(Box::new(value));
    }

    /// The state, for a change that makes no event and no other thread due sooner. It spares the sleepers' questions.
    pub fn quietly(&mut self) -> &mut State {
        &mut self.guard().state
    }

    /// Releases the lock and sleeps until the time that `due` returns. `due` is evaluated again
    /// after every change of the state, and `None` means to sleep until a change.
    pub fn wait(&mut self, due: impl Fn(&State) -> Option<Time> + Send + 'static) {
        let shared = self.shared;
        let mut due: Question = Box::new(due);
        let bell = Arc::new(Condvar::new());
        loop {
            let (events, turn) = self.announce();
            if !(events.is_empty() && self.discarded.is_empty()) {
                let (publish, discarded) =
                    (shared.publisher(events, turn), std::mem::take(&mut self.discarded));
                self.release(|guard| {
                    MutexGuard::unlocked(guard, || (publish(), drop(discarded))).0
                });
            }
            let guard = self.guard();
            let (alarm, now) = (due(&guard.state), shared.now());
            if alarm.is_some_and(|alarm| alarm <= now) {
                return;
            }
            guard.sleepers.push(Sleeper { due, alarm, bell: bell.clone() });
            self.release(|guard| match alarm {
                Some(alarm) => _ = bell.wait_for(guard, alarm.since(now)),
                None => bell.wait(guard),
            });
            let guard = self.guard();
            let own = guard.sleepers.iter().position(|sleeper| Arc::ptr_eq(&sleeper.bell, &bell));
            due = guard.sleepers.swap_remove(own.expect("only its thread removes a sleeper")).due;
        }
    }

    /// Sleeps until `is_met`, or until `deadline`.
    pub fn wait_until(
        &mut self,
        deadline: Option<Time>,
        is_met: impl Fn(&State) -> bool + Send + 'static,
    ) {
        self.wait(move |state| if is_met(state) { Some(Time::default()) } else { deadline });
    }

    /// About how much CPU time has been used under the lock in this run. It is work that no two cores can share.
    pub fn time_locked(&self) -> Duration {
        self.guard.as_ref().expect("there until the drop").time_locked
    }

    /// Runs `wait`, which releases the lock and takes it again, and leaves its time out of [`Self::time_locked`].
    fn release(&mut self, wait: impl FnOnce(&mut MutexGuard<'a, Guarded>)) {
        self.count_time_locked();
        wait(self.guard());
        let clock = &self.shared.clock;
        self.held_since = self.guard().begin_hold(clock);
    }

    fn count_time_locked(&mut self) {
        if let Some(since) = self.held_since {
            let held = thread_cpu_time().saturating_sub(since);
            self.guard().time_locked += held * TIMED_ONE_IN;
        }
    }

    /// If the state has changed, wakes each sleeper that is now due sooner, and takes the flow's events,
    /// with a turn in provenance if they need one.
    fn announce(&mut self) -> (Vec<Event>, Option<Turn<'a>>) {
        if !std::mem::take(&mut self.changed) || std::thread::panicking() {
            return (Vec::new(), None);
        }
        let shared = self.shared;
        let Guarded { state, sleepers, .. } = &mut **self.guard();
        for sleeper in sleepers.iter_mut().filter(|sleeper| sleeper.alarm != Some(Time::default()))
        {
            let due = (sleeper.due)(state);
            if due.is_some_and(|due| sleeper.alarm.is_none_or(|alarm| due < alarm)) {
                sleeper.alarm = Some(Time::default());
                sleeper.bell.notify_one();
            }
        }
        let events: Vec<_> = std::iter::from_fn(|| state.flow.poll_event()).collect();
        let is_recorded = state.plan.storage.provenance.is_some()
            && events.iter().any(|it| step_of(it).is_some());
        (events, is_recorded.then(|| shared.data.recorder().take_turn()))
    }

    fn guard(&mut self) -> &mut MutexGuard<'a, Guarded> {
        self.guard.as_mut().expect("there until the drop")
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.guard.as_ref().expect("there until the drop").state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.changed = true;
        &mut self.guard().state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let (events, turn) = self.announce();
        let publish = self.shared.publisher(events, turn);
        self.count_time_locked();
        self.guard = None;
        publish();
    }
}

fn step_of(event: &Event) -> Option<&Step> {
    if let Event::Step(step) = event { Some(step) } else { None }
}
