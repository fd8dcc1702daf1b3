//! The one lock, and the one way to wait.
//!
//! A thread that has nothing to do says what it waits for, as a question about the state. Whoever
//! changes the state asks each such question before letting go of the lock, and wakes the threads
//! whose answer has come nearer. So no change needs to know whom it concerns, and no wake-up is lost.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::anyhow;
use headrace_connectors::{Phase, Sink};
use headrace_core::{Event, Flow, LaneId, NodeId, Time};
use headrace_store::DataDir;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::crew::Crew;
use super::intake::{Feed, FeedId, OpenLane};
use super::journal::Journal;

use super::{Observer, Reload, Stage};
use crate::Plan;
use crate::stored::News;

/// As much as a main thread has: guests run on stacks of their own, but their host calls do not.
const STACK: usize = 8 * 1024 * 1024;

pub(crate) struct Shared {
    guarded: Mutex<Guarded>,
    clock: Clock,
    observers: RwLock<Vec<Arc<dyn Observer>>>,
    pub(super) journal: Arc<Journal>,
    pub data: DataDir,
}

struct Guarded {
    state: State,
    sleepers: Vec<Sleeper>,
}

pub(crate) struct State {
    pub flow: Flow,
    pub plan: Arc<Plan>,
    pub stage: Stage,
    pub stored: News,
    pub(super) crew: Crew,
    /// The nodes that have a sink's thread, each with the new sink that it has yet to take up.
    pub(super) sinks: BTreeMap<NodeId, Option<Box<dyn Sink>>>,
    /// The sources that are running.
    pub(super) feeds: BTreeMap<FeedId, Feed>,
    pub(super) lanes: BTreeMap<LaneId, OpenLane>,
    /// The source and sink threads that have not ended.
    pub(super) connectors: usize,
    /// The first asks for a drain, and the second cuts it short.
    pub(super) stop_requests: usize,
    pub(super) error: Option<anyhow::Error>,
    /// A thread has panicked, so the flow is not to be trusted with another checkpoint.
    pub(super) panicked: bool,
    /// Why the last checkpoint could not be stored.
    pub(super) storage_fault: Option<String>,
    pub(super) reload_requested: bool,
    /// Sources are being started, so having none does not mean that the run is over.
    pub(super) hiring: bool,
    /// The latest reloads, oldest first.
    pub(super) reloads: Vec<Reload>,
    /// How many want each step told, besides provenance.
    pub(super) step_watches: usize,
}

type Question = Box<dyn Fn(&State) -> Option<Time> + Send>;

struct Sleeper {
    due: Question,
    /// When it wakes by itself.
    alarm: Option<Time>,
    bell: Arc<Condvar>,
}

/// Wall time at the start, moved on by a clock that never goes back.
pub(super) struct Clock {
    began: Instant,
    at: Time,
}

impl Clock {
    pub fn start() -> Self {
        let at = Time::from(SystemTime::now());
        Self { began: Instant::now(), at }
    }

    pub fn now(&self) -> Time {
        self.at + self.began.elapsed()
    }
}

impl State {
    pub(super) fn new(flow: Flow, plan: Arc<Plan>) -> Self {
        Self {
            flow,
            plan,
            stage: Stage::Running,
            stored: News::default(),
            crew: Crew::new(),
            sinks: BTreeMap::new(),
            feeds: BTreeMap::new(),
            lanes: BTreeMap::new(),
            connectors: 0,
            stop_requests: 0,
            error: None,
            panicked: false,
            storage_fault: None,
            reload_requested: false,
            hiring: true,
            reloads: Vec::new(),
            step_watches: 0,
        }
    }

    /// Steps cost something to make, so they are made only while someone wants them.
    pub(super) fn tell_steps_if_wanted(&mut self) {
        self.flow.tell_steps(self.step_watches > 0 || self.plan.storage.provenance.is_some());
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.hiring
            && self.stored.is_empty()
            && self.flow.is_done()
            && self.feeds.values().all(|feed| feed.exhausted)
    }

    pub(super) fn set_stage(&mut self, stage: Stage, phase: Phase) {
        self.stage = stage;
        self.feeds.values_mut().for_each(|feed| feed.set_phase(phase));
    }

    /// Ends the run with an error, and commits only what has finished already.
    pub(super) fn abort(&mut self, error: anyhow::Error) {
        self.fail(error);
        self.stop_requests = 2;
    }

    /// Ends the run with a drain and an error.
    pub fn fail(&mut self, error: anyhow::Error) {
        self.stop_requests = self.stop_requests.max(1);
        match self.error {
            None => self.error = Some(error),
            Some(_) => tracing::error!("{error:#}"),
        }
    }
}

impl Shared {
    pub(super) fn new(state: State, clock: Clock, data: DataDir) -> Arc<Self> {
        let guarded = Mutex::new(Guarded { state, sleepers: Vec::new() });
        Arc::new(Self {
            guarded,
            clock,
            observers: RwLock::default(),
            journal: Arc::default(),
            data,
        })
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked { shared: self, guard: Some(self.guarded.lock()), changed: false }
    }

    pub fn observe(&self, observer: Arc<dyn Observer>) {
        self.observers.write().push(observer);
    }

    /// Starts a thread. A panic in it ends the run, with no further offset committed.
    pub fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let (shared, thread) = (self.clone(), name.to_owned());
        let run = move || {
            if catch_unwind(AssertUnwindSafe(|| work(&shared))).is_err() {
                let mut state = shared.lock();
                state.abort(anyhow!(
                    "`{thread}` stopped on a bug in Headrace; nothing unfinished was committed"
                ));
                state.panicked = true;
            }
        };
        let spawned =
            std::thread::Builder::new().name(name.to_owned()).stack_size(STACK).spawn(run);
        spawned.expect("the system can start a thread");
    }

    /// Call this under the lock, and its result outside it.
    fn publisher(&self, events: Vec<Event>) -> impl FnOnce() {
        // A plain read would wait for `await_published`, with the lock held.
        let observers = (!events.is_empty()).then(|| self.observers.read_recursive());
        move || {
            let Some(observers) = observers else { return };
            for event in &events {
                observers.iter().for_each(|observer| observer.observe(event));
            }
        }
    }

    /// Waits until every event that has left the flow has been told.
    pub(super) fn await_published(&self) {
        drop(self.observers.write());
    }
}

/// The lock. Letting go of it wakes whom the changes concern, and then publishes the flow's events.
pub(crate) struct Locked<'a> {
    shared: &'a Shared,
    /// There until the drop.
    guard: Option<MutexGuard<'a, Guarded>>,
    changed: bool,
}

impl<'a> Locked<'a> {
    /// Sleeps until the time that `due` gives has come. It is asked again after every change, and
    /// `None` means not until something changes.
    pub fn wait(&mut self, due: impl Fn(&State) -> Option<Time> + Send + 'static) {
        let shared = self.shared;
        let mut due: Question = Box::new(due);
        let bell = Arc::new(Condvar::new());
        loop {
            let events = self.announce();
            let guard = self.guard();
            if !events.is_empty() {
                MutexGuard::unlocked(guard, shared.publisher(events));
            }
            let (alarm, now) = (due(&guard.state), shared.now());
            if alarm.is_some_and(|alarm| alarm <= now) {
                return;
            }
            guard.sleepers.push(Sleeper { due, alarm, bell: bell.clone() });
            match alarm {
                Some(alarm) => _ = bell.wait_for(guard, alarm.since(now)),
                None => bell.wait(guard),
            }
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

    /// Wakes each sleeper whose time has come nearer, and takes the events.
    fn announce(&mut self) -> Vec<Event> {
        if !std::mem::take(&mut self.changed) || std::thread::panicking() {
            return Vec::new();
        }
        let shared = self.shared;
        let Guarded { state, sleepers } = &mut **self.guard();
        for sleeper in sleepers.iter_mut().filter(|sleeper| sleeper.alarm != Some(Time::default()))
        {
            let due = (sleeper.due)(state);
            if due.is_some_and(|due| sleeper.alarm.is_none_or(|alarm| due < alarm)) {
                sleeper.alarm = Some(Time::default());
                sleeper.bell.notify_one();
            }
        }
        let events: Vec<_> = std::iter::from_fn(|| state.flow.poll_event()).collect();
        // Under the lock, since a trace needs each step to come after those that made its inputs.
        if state.plan.storage.provenance.is_some() {
            for event in &events {
                if let Event::Step(step) = event {
                    shared.data.recorder().record(step);
                }
            }
        }
        events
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
        let events = self.announce();
        let publish = self.shared.publisher(events);
        self.guard = None;
        publish();
    }
}
