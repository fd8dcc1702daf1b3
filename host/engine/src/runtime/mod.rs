//! The threads that drive a [`Flow`].
//!
//! Each source and each sink has a thread, and so has each session of a processor while it runs, so a guest
//! that spins takes its share of the cores and stalls nothing else. One more thread stores saves, and one
//! reloads. They all share one lock, which is never held while a guest runs. It is held for I/O only by
//! edits, which read the sizes of durable queues and the stored packs of crossings under it.

mod clock;
mod crossings;
mod deploy;
mod folding;
mod growth;
mod handle;
mod intake;
mod journal;
mod masking;
mod partitioning;
mod pool;
mod refusals;
mod reload;
mod removed_crossings;
mod rolls;
mod saves;
mod shared;
mod state;
mod tables;
mod versions;
mod writers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context as _;
pub use folding::CrossingStatus;
pub use handle::{Handle, Lane, Node, Observer, Snapshot, Stage, StepWatch};
use headrace_connector::Phase;
use headrace_core::{Flow, LaneId, Origin, PartKind, Resources};
use headrace_plan::{FAILURE_STORE, Loader, Plan};
use headrace_store::{DataDir, SensitiveNodes};

use clock::Clock;
pub(crate) use clock::system_time;
pub(crate) use intake::{Inlet, LoggerStatus};
pub use refusals::Refusal;
pub use reload::Reload;
pub(crate) use saves::LocalCommitter;
pub(crate) use shared::Shared;
pub(crate) use state::State;
pub use tables::TableStatus;

/// After the drain, the last save gets this long, and the connectors get the rest of twice this to
/// commit and close. So a run ends at most twice this after `drain`.
const GRACE: Duration = Duration::from_secs(5);

pub struct RunOptions {
    /// The flow file, which a reload reads again.
    pub flow: PathBuf,
    pub data_dir: PathBuf,
    /// Forget file positions and state.
    pub fresh: bool,
    /// How long a drain may take.
    pub drain: Duration,
    /// Reload when one of the flow's files changes after this time, at which loading began.
    pub watch: Option<SystemTime>,
    /// These observers are told every event, from the start of the run.
    pub observers: Vec<Arc<dyn Observer>>,
    /// This is called with the flow's new name when a reload changes it.
    pub on_rename: fn(&str),
}

/// A flow that is running.
pub struct Runtime {
    shared: Arc<Shared>,
    drain: Duration,
}

/// How a run ended.
pub struct Summary {
    /// The flow at the end of the run. The only lanes in it are those that did not reach their end.
    pub snapshot: Snapshot,
    /// Where the first unfinished record of each such lane was read, as far as that is known.
    pub first_unfinished: BTreeMap<LaneId, Origin>,
    pub drained: bool,
    /// What stopped the run, if it did not finish and was not asked to stop.
    pub error: Option<anyhow::Error>,
}

impl Summary {
    /// How many records this run put into the failure store.
    pub fn stored_failures(&self) -> u64 {
        self.snapshot.node(FAILURE_STORE).map_or(0, |node| node.status.stats.records_in)
    }
}

impl Runtime {
    /// `on_open` is called once the data directory and the connectors are open, and before any
    /// node has begun to work.
    pub fn start(
        loader: Loader,
        plan: Plan,
        options: RunOptions,
        on_open: impl FnOnce(Handle),
    ) -> anyhow::Result<Self> {
        let sensitive = SensitiveNodes::of(&plan.graph);
        let storage =
            headrace_store::Options { fresh: options.fresh, limits: plan.storage, sensitive };
        let data = DataDir::open(&options.data_dir, storage)?;
        partitioning::check(&data, &plan, None)?;
        partitioning::record(&data, &plan, None)?;
        let clock = Clock::start();
        let resources = Resources {
            state: data.state(),
            blobs: data.blobs(),
            first_flowfile: data.first_flowfile_id(),
        };
        let mut flow = Flow::new(&plan.graph, plan.in_flight, resources, clock.now());
        flow.tell_steps(plan.storage.provenance.is_some());
        flow.set_host_number(
            data.host_number(plan.graph.nodes().iter().any(|it| it.is_part(PartKind::Crossing))),
        );
        flow.open_local_crossings(clock.now())?;
        for name in data.once_sensitive()? {
            flow.node(&name).into_iter().for_each(|node| flow.mark_state_sensitive(node));
        }
        let plan = Arc::new(plan);
        let mut state = State::new(flow, plan.clone());
        state.follow_plan_for_versions(None, clock.now());
        state.resume_tables(&data).context("cannot open the tables")?;
        let shared = Shared::new(state, clock, data, &loader);
        shared.supervise_threads();
        shared.observe(shared.journal.clone());
        options.observers.into_iter().for_each(|observer| shared.observe(observer));

        let mut opened = deploy::OpenedNodes::open(&shared, &plan, None)?;
        on_open(Handle::new(shared.clone()));
        shared.lock().pool.start_worker(&shared)?;
        opened.assign(&shared, &mut shared.lock());
        let reloads =
            reload::prepare(&shared, loader, options.flow, options.watch, options.on_rename)
                .context("cannot watch the flow's files")?;
        crate::stored::start(&shared);
        opened.start_sources(&shared);
        shared.spawn("saves", saves::run)?;
        shared.spawn("reload", reloads)?;
        Ok(Self { shared, drain: options.drain })
    }

    pub fn handle(&self) -> Handle {
        Handle::new(self.shared.clone())
    }

    /// Blocks until the flow has finished, or has been drained, and everything is committed.
    pub fn wait(self) -> Summary {
        let shared = &self.shared;
        let mut state = shared.lock();
        let is_over = |state: &State| state.lifecycle.stop_requests > 0 || state.is_finished();
        while !is_over(&state) {
            state.wait_until(None, move |state| {
                is_over(state) || state.may_end_local_crossings() || state.has_broken_node_at_end()
            });
            state.end_local_crossings();
            state.settle_broken_nodes();
        }
        let drained = !state.is_finished();
        if drained {
            state.set_stage(Stage::Draining, Phase::Draining);
            state.flow.drain();
            let deadline = shared.now() + self.drain;
            state.wait_until(Some(deadline), |state| {
                let is_quiet = |lane| state.flow.is_quiet(lane);
                let is_held = state.sources.feeds.values().any(|feed| feed.holds_drain);
                state.lifecycle.stop_requests > 1
                    || (!is_held
                        && state.flow.lanes().into_iter().all(is_quiet)
                        && !state.has_rolls_to_finish())
            });
        }

        state.lifecycle.stage = Stage::Stopping;
        // The last save and the sources' last commits share this time, so a quick save leaves more
        // for the commits.
        let (deadline, end) = (Instant::now() + 2 * GRACE, shared.now() + 2 * GRACE);
        state.wait_until(Some(shared.now() + GRACE), |state| {
            state.lifecycle.has_panicked || state.flow.is_saved()
        });
        state.set_stage(Stage::Stopped, Phase::Stopping { deadline });
        state.wait_until(Some(end), |state| state.lifecycle.connector_threads == 0);
        for feed in state.sources.feeds.values() {
            tracing::warn!(node = %feed.name, "it did not stop in time, so its last progress may be read again");
        }
        state.report_unfinished_rolls();
        let error = state.lifecycle.error.take();
        let first = |lane| Some((lane, state.flow.first_unfinished(lane)?));
        let first_unfinished = state.flow.lanes().into_iter().filter_map(first).collect();
        drop(state);

        saves::store_last_writes(shared);
        shared.await_published();
        shared.journal.summarize();
        let snapshot = self.handle().snapshot();
        shared.data.close();
        Summary { snapshot, first_unfinished, drained, error }
    }
}
