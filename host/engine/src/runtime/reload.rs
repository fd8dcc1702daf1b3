//! Taking on a changed flow file or plugin while the flow runs.
//!
//! Everything that can be slow or can fail (reading, compiling, configuring, opening connectors)
//! happens on this thread while the old version works. The change itself is one step under the lock.
//! A request that comes while a plugin compiles interrupts the reload, and the files are read again.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{bail, ensure};
use headrace_connector::Phase;
use headrace_core::{Graph, NodeSpec, Obstacle, Time};
use headrace_plan::{LoadError, Loader, Plan};
use headrace_sandbox::{Cancellation, identity};
use headrace_store::SensitiveNodes;

use super::deploy::OpenedNodes;
use super::refusals::{Refusal, Unapplied};
use super::shared::{Locked, Shared};
use super::{GRACE, Stage, State, partitioning, removed_crossings};
use crate::watch::Watcher;

/// How long a node that an edit removes has to finish its records.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How often an edit that waits for a node to finish checks whether it can go ahead.
const REVIEW: Duration = Duration::from_millis(20);
/// After this long, a durable queue that an edit removes is taken to need the nodes before it emptied.
const CUT_IS_LATE: Duration = Duration::from_secs(1);
const HISTORY: usize = 100;

/// One attempt to reload that changed something or was refused.
#[derive(Clone, Debug)]
pub struct Reload {
    pub at: Time,
    /// The nodes that it changed, or that it would have changed.
    pub nodes: Vec<Arc<str>>,
    /// What it did to each node, in words, such as "now runs sha256:...".
    pub changes: Vec<(Arc<str>, String)>,
    /// Why it was refused.
    pub error: Option<String>,
}

struct Reloader {
    shared: Arc<Shared>,
    loader: Loader,
    cancellation: Cancellation,
    path: PathBuf,
    watcher: Option<Arc<Watcher>>,
    on_rename: fn(&str),
}

/// Starts to watch the flow's files at once, and returns the function that the reload thread runs.
pub(super) fn prepare(
    shared: &Arc<Shared>,
    loader: Loader,
    path: PathBuf,
    watch: Option<SystemTime>,
    on_rename: fn(&str),
) -> anyhow::Result<impl FnOnce(&Arc<Shared>) + Send + use<>> {
    let notified = shared.clone();
    let request = move || notified.lock().reloads.is_requested = true;
    let watcher = watch.map(|since| Watcher::since(since, request)).transpose()?.map(Arc::new);
    let (asked, watching) = (shared.clone(), watcher.clone());
    let cancellation = Cancellation::new(move || {
        let state = asked.lock();
        state.reloads.is_requested || state.lifecycle.stage == Stage::Stopped
    });
    // A plugin that the edit names for the first time can be replaced while it compiles.
    let loader = loader.cancellable(cancellation.clone(), move |files| {
        watching.iter().for_each(|watcher| watcher.watch_too(files));
    });
    let reloader =
        Reloader { shared: shared.clone(), loader, cancellation, path, watcher, on_rename };
    let plan = shared.lock().plan.clone();
    reloader.watch(&[&plan.files]);
    Ok(move |shared: &Arc<Shared>| {
        loop {
            let mut state = shared.lock();
            state.wait_until(None, |state| {
                state.reloads.is_requested || state.lifecycle.stage == Stage::Stopped
            });
            if state.lifecycle.stage == Stage::Stopped {
                return;
            }
            state.reloads.is_requested = false;
            let old = state.plan.clone();
            drop(state);
            reloader.reload(&old);
        }
    })
}

impl Reloader {
    fn reload(&self, old: &Plan) {
        let loaded = self.loader.load(&self.path, Some(old));
        if self.cancellation.reset() {
            return;
        }
        let unapplied = match loaded {
            Ok(plan) => {
                self.watch(&[&old.files, &plan.files]);
                let plan = Arc::new(plan);
                let applied = self.apply(old, plan.clone());
                if applied.is_ok() {
                    let new = plan.warnings.iter().filter(|new| !old.warnings.contains(new));
                    new.for_each(|warning| tracing::warn!("{warning}"));
                }
                Unapplied {
                    whole_edit: applied.err().map(|error| format!("{error:#}")),
                    kept: plan.kept.clone(),
                    written: Some(plan.fingerprints.clone()),
                }
            }
            Err(LoadError { cause, kept, fingerprints, files, .. }) => {
                self.watch(&[&old.files, &files]);
                Unapplied { whole_edit: Some(cause), kept, written: fingerprints }
            }
        };

        let earlier = self.shared.lock().reloads.refusals.clone();
        let refusals = unapplied.into_refusals(old, &earlier, self.shared.now());
        self.shared.lock().reloads.refusals = refusals.clone();
        // A refusal is logged only when its cause is new. A plugin version that did not load is
        // logged before the refusal of the whole edit, because it may be the reason for that.
        let is_new = |new: &Refusal| earlier.iter().all(|old| old.cause != new.cause);
        for Refusal { is_whole_edit, nodes, cause, .. } in refusals.into_iter().rev().filter(is_new)
        {
            match nodes.first().filter(|_| !is_whole_edit) {
                Some(node) => {
                    tracing::error!(%node, "the new version is refused, and the old one goes on: {cause}")
                }
                None => {
                    tracing::error!("the edit is refused, and the flow goes on as it was: {cause}")
                }
            }
            self.remember(nodes, Vec::new(), Some(cause));
        }
    }

    fn apply(&self, old: &Plan, plan: Arc<Plan>) -> anyhow::Result<()> {
        ensure!(plan.delivery == old.delivery, "a change of `delivery` needs a restart");

        let shared = &self.shared;
        let mut opened = OpenedNodes::open(shared, &plan, Some(old))?;
        let changes = changes(old, &plan, &opened);

        let mut state = shared.lock();
        // While the flow drains, a reload may still fix a node so that the drain can finish, but it
        // may not start or update a source.
        ensure!(
            state.lifecycle.stage == Stage::Running || opened.interrupted_sources().is_empty(),
            "the flow is stopping"
        );
        state.suspend_tables_changed_by(&plan);
        let prepared = prepare_edit(shared, &mut state, (old, &plan), &opened);
        // A plan that was read before a rollback would undo it, so the files are read again.
        let is_stale = state.plan.withdrawn.len() != old.withdrawn.len();
        if prepared.is_err() || is_stale {
            state.flow.cancel_edit();
            state.follow_plan_for_tables(&shared.data);
            state.reloads.is_requested |= is_stale;
            return prepared;
        }

        state.sources.are_starting = true;
        state.flow.rewire(&plan.graph, plan.in_flight, shared.now());
        if let Err(fault) = state.flow.open_local_crossings(shared.now()) {
            state
                .lifecycle
                .fail(anyhow::anyhow!("cannot read the records that were crossing: {fault}"));
        }
        let next_flowfile = state.flow.next_flowfile_id();
        opened.assign(shared, &mut state);
        state.plan = plan.clone();
        state.follow_plan_for_versions(Some(old), shared.now());
        state.follow_plan_for_tables(&shared.data);
        state.tell_steps_if_wanted();
        retire_sources(shared, &mut state, &opened.sources());
        drop(state);
        if plan.name != old.name {
            (self.on_rename)(&plan.name);
            tracing::info!("reloaded: the flow was named {:?}, and has a new name", old.name);
        }
        opened.start_sources(shared);
        shared.data.set_limits(plan.storage);
        shared.guest_budget.set_limit(plan.guest_memory);
        let sensitive = SensitiveNodes::of(&plan.graph);
        if sensitive != SensitiveNodes::of(&old.graph)
            && let Err(error) = shared.data.set_sensitive(&sensitive, next_flowfile)
        {
            tracing::error!(
                "records that were stored before this edit stay as visible as they were, until the next start: {error}"
            );
        }

        for (node, change) in &changes {
            tracing::info!(%node, "reloaded: {change}");
        }
        if !changes.is_empty() {
            self.remember(changes.iter().map(|(node, _)| node.clone()).collect(), changes, None);
        } else if plan.kept.is_empty() {
            tracing::info!("reloaded: no node has changed");
        }
        Ok(())
    }

    fn watch(&self, files: &[&[PathBuf]]) {
        if let Some(watcher) = &self.watcher {
            watcher.watch(&files.concat());
        }
    }

    fn remember(
        &self,
        nodes: Vec<Arc<str>>,
        changes: Vec<(Arc<str>, String)>,
        error: Option<String>,
    ) {
        let mut state = self.shared.lock();
        let excess = (state.reloads.history.len() + 1).saturating_sub(HISTORY);
        state.reloads.history.drain(..excess);
        state.reloads.history.push(Reload { at: self.shared.now(), nodes, changes, error });
    }
}

/// Does all that can still refuse an edit.
fn prepare_edit(
    shared: &Shared,
    state: &mut Locked<'_>,
    (old, plan): (&Plan, &Plan),
    opened: &OpenedNodes,
) -> anyhow::Result<()> {
    partitioning::check(&shared.data, plan, Some((&state.flow, old)))?;
    removed_crossings::empty(shared, state, (old, plan))?;
    clear_the_way(shared, state, plan, &opened.interrupted_sources())?;
    // A node may have written its first state during those waits.
    partitioning::check(&shared.data, plan, Some((&state.flow, old)))?;
    partitioning::record(&shared.data, plan, Some(old))
}

/// Waits until the nodes that the edit does away with have finished their records.
pub(super) fn clear_the_way(
    shared: &Shared,
    state: &mut Locked<'_>,
    plan: &Plan,
    restarted: &[Arc<str>],
) -> anyhow::Result<()> {
    let began = shared.now();
    loop {
        // The queues' sizes are read under the lock, so that no record is missed on its way between
        // the flow and the disk. They are read lazily, so an edit that empties no node, such as a
        // new plugin, does no I/O here.
        let backlog = LazyCell::new(|| shared.data.queues().backlog());
        let stored = |node: &str| match &*backlog {
            Ok(backlog) => {
                backlog.get(node).map_or(0, |lanes| lanes.values().sum::<u64>() as usize)
            }
            Err(_) => 1,
        };
        let mut emptying = restarted.to_vec();
        if shared.now() >= began + CUT_IS_LATE {
            emptying.extend(feeders_of_uncut_queues(state, &plan.graph));
        }
        let obstacles = state.flow.prepare_edit(&plan.graph, &emptying, stored, shared.now());
        let Some(obstacle) = obstacles.first() else { return Ok(()) };
        // A queue need not wait for a cut if the edit removes it with all the state behind it.
        let (old, new) = (state.plan.clone(), &plan.graph);
        let is_needless =
            |_, node: &str| !is_durable(new, node) && !state_stays(&old.graph, new, node);
        if state.provisional.release(is_needless) {
            state.flow.next_save();
        }
        if let Err(error) = &*backlog {
            bail!("cannot tell which queues have stored records: {error}");
        }
        ensure!(
            shared.now() < began + PATIENCE && state.lifecycle.stage < Stage::Stopping,
            "{}",
            explain(obstacle)
        );
        state.wait_until(Some(shared.now() + REVIEW), |state| {
            state.lifecycle.stage >= Stage::Stopping
        });
    }
}

/// The nodes that must finish their records so that the durable queues which an edit removes get
/// their cuts. A record that is partly in such a queue would otherwise wait in a frozen node.
fn feeders_of_uncut_queues(state: &State, new: &Graph) -> BTreeSet<Arc<str>> {
    let (old, mut feeders) = (&state.plan.graph, BTreeSet::new());
    let is_uncut = |spec: &&Arc<NodeSpec>| {
        !is_durable(new, &spec.name) && state.provisional.holds_back(&spec.name)
    };
    let mut unvisited: Vec<_> = old.nodes().iter().filter(is_uncut).collect();
    while let Some(spec) = unvisited.pop() {
        let inputs = spec.inputs.iter().filter_map(|input| old.index_of(&input.node));
        // The records in an earlier durable queue have not begun, and can wait there.
        let inputs = inputs.map(|index| &old.nodes()[index]);
        let inputs = inputs.filter(|it| it.inputs.is_empty() || !it.settings.queue.durable);
        unvisited.extend(inputs.filter(|input| feeders.insert(input.name.clone())));
    }
    feeders
}

fn is_durable(graph: &Graph, node: &str) -> bool {
    graph.index_of(node).is_some_and(|index| graph.nodes()[index].settings.queue.durable)
}

/// Whether the `new` graph keeps a stateful node that is at or after this node in the `old`.
fn state_stays(old: &Graph, new: &Graph, node: &str) -> bool {
    let reached = |index| old.downstream(index).iter().copied().chain([index]);
    let mut reached = old.index_of(node).into_iter().flat_map(reached).map(|it| &old.nodes()[it]);
    reached.any(|spec| spec.stateful && new.index_of(&spec.name).is_some())
}

/// Stops the sources that are gone or `replaced`. Their records have all finished.
fn retire_sources(shared: &Shared, state: &mut Locked<'_>, replaced: &[Arc<str>]) {
    let leaving = state.sources.feeds.iter().filter(|(_, feed)| {
        feed.node.is_some()
            && (replaced.contains(&feed.name) || state.flow.node(&feed.name) != feed.node)
    });
    let leaving: Vec<_> = leaving.map(|(&id, _)| id).collect();
    if leaving.is_empty() {
        return;
    }
    state.sources.feeds.iter_mut().for_each(|(id, feed)| feed.retired |= leaving.contains(id));
    let wanted = state.flow.next_save();
    state.wait_until(Some(shared.now() + GRACE), move |state| state.flow.has_saved(wanted));

    let stopping = Phase::Stopping { deadline: Instant::now() + GRACE };
    state
        .sources
        .feeds
        .values_mut()
        .filter(|feed| feed.retired)
        .for_each(|feed| feed.set_phase(stopping));
    state.wait_until(Some(shared.now() + GRACE), |state| {
        !state.sources.feeds.values().any(|feed| feed.retired)
    });
    state.sources.feeds.retain(|_, feed| !feed.retired);
    let lanes = state.sources.lanes.iter().filter(|(_, lane)| leaving.contains(&lane.feed));
    for lane in lanes.map(|(&id, _)| id).collect::<Vec<_>>() {
        state.withdraw(lane);
    }
}

fn changes(old: &Plan, new: &Plan, opened: &OpenedNodes) -> Vec<(Arc<str>, String)> {
    let spec = |plan: &Plan, name: &str| {
        plan.graph.index_of(name).map(|index| plan.graph.nodes()[index].clone())
    };
    let names: BTreeSet<_> = old.behaviours.keys().chain(new.behaviours.keys()).collect();
    let ends_rollback =
        |name: &str| old.withdrawn.contains_key(name) && !new.withdrawn.contains_key(name);
    let identify = |name: &str| {
        let plugin = new.versions.get(name)?.plugin();
        Some(identity(plugin.digest(), &plugin.description().version))
    };
    let change = |name: &Arc<str>| match (spec(old, name), spec(new, name)) {
        (None, _) => Some("added".to_owned()),
        (_, None) => Some("removed".to_owned()),
        (Some(old), Some(new)) => match &new.plugin {
            Some(digest) if old.plugin != new.plugin => {
                Some(format!("now runs {}", identify(name).unwrap_or_else(|| digest.to_string())))
            }
            _ if opened.names().any(|other| other == name) || old != new => {
                Some("new settings".to_owned())
            }
            _ => ends_rollback(name)
                .then(|| "its files have the version that it runs again".to_owned()),
        },
    };
    // A node comes before its parts, so a change to a part is told only if the node has none.
    let mut changes = BTreeMap::new();
    for (name, change) in names.into_iter().filter_map(|name| Some((name, change(name)?))) {
        let part = spec(new, name).or_else(|| spec(old, name)).and_then(|it| it.part_of.clone());
        let (owner, change) =
            part.map_or((name.clone(), change), |it| (it.owner, "new settings".into()));
        changes.entry(owner).or_insert(change);
    }
    changes.into_iter().collect()
}

fn explain(Obstacle { node, records, penalized }: &Obstacle) -> String {
    let node = headrace_core::shown_name(node);
    let penalized =
        if *penalized > 0 { format!(" ({penalized} penalized)") } else { String::new() };
    let records = if *records == 1 { "1 record".to_owned() } else { format!("{records} records") };
    format!(
        "`{node}` must first finish its records, and after {PATIENCE:?} it still has {records}{penalized}. \
         Fix what holds them under the nodes' present names, and then make this edit again"
    )
}
