//! Taking on a changed flow file or plugin while the flow runs.
//!
//! Everything that can be slow or can fail (reading, compiling, configuring, opening connectors)
//! happens on this thread while the old version works. The change itself is one step under the lock.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{bail, ensure};
use headrace_connectors::Phase;
use headrace_core::{Obstacle, Time};

use super::shared::{Locked, Shared};
use super::staff::Hires;
use super::{GRACE, Stage};
use crate::watch::Watcher;
use crate::{Loader, Plan};

/// How long a node that an edit removes has to finish its records.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often such an edit looks whether it can go ahead.
const REVIEW: Duration = Duration::from_millis(20);
const HISTORY: usize = 100;

/// One attempt to reload that changed something or was refused.
#[derive(Clone, Debug)]
pub struct Reload {
    pub at: Time,
    /// The nodes that it changed, or that kept their old version. Empty if the flow as a whole did.
    pub nodes: Vec<Arc<str>>,
    /// What it did to each node, in words, such as "now runs sha256:...".
    pub changes: Vec<(Arc<str>, String)>,
    /// Why it was refused.
    pub error: Option<String>,
}

struct Reloader {
    shared: Arc<Shared>,
    loader: Loader,
    path: PathBuf,
    watcher: Option<Watcher>,
    /// What the last attempt found wrong. It is not said again while it stays so.
    reported: BTreeSet<String>,
}

/// Watches at once, and returns the work of the thread that reloads.
pub(super) fn prepare(
    shared: &Arc<Shared>,
    loader: Loader,
    path: PathBuf,
    watch: Option<SystemTime>,
) -> anyhow::Result<impl FnOnce(&Arc<Shared>) + Send + use<>> {
    let notified = shared.clone();
    let request = move || notified.lock().reload_requested = true;
    let watcher = watch.map(|since| Watcher::since(since, request)).transpose()?;
    let mut reloader =
        Reloader { shared: shared.clone(), loader, path, watcher, reported: BTreeSet::new() };
    let plan = shared.lock().plan.clone();
    reloader.watch(&[&plan.files]);
    Ok(move |shared: &Arc<Shared>| {
        loop {
            let mut state = shared.lock();
            state.wait_until(None, |state| state.reload_requested || state.stage == Stage::Stopped);
            if state.stage == Stage::Stopped {
                return;
            }
            state.reload_requested = false;
            let old = state.plan.clone();
            drop(state);
            reloader.reload(&old);
        }
    })
}

impl Reloader {
    fn reload(&mut self, old: &Plan) {
        let mut faults = Vec::new();
        match self.loader.load(&self.path, Some(old)) {
            Ok(plan) => {
                self.watch(&[&old.files, &plan.files]);
                faults.extend(
                    plan.kept.iter().map(|(node, cause)| (Some(node.clone()), cause.clone())),
                );
                let warnings: Vec<_> = plan
                    .warnings
                    .iter()
                    .filter(|new| !old.warnings.contains(new))
                    .cloned()
                    .collect();
                match self.apply(old, Arc::new(plan)) {
                    Ok(()) => warnings.iter().for_each(|warning| tracing::warn!("{warning}")),
                    Err(error) => faults.push((None, format!("{error:#}"))),
                }
            }
            Err(error) => {
                self.watch(&[&old.files, &error.files]);
                faults.push((None, error.to_string()));
            }
        }

        let before = std::mem::replace(
            &mut self.reported,
            faults.iter().map(|(_, cause)| cause.clone()).collect(),
        );
        for (node, cause) in faults.into_iter().filter(|(_, cause)| !before.contains(cause)) {
            match &node {
                Some(node) => {
                    tracing::error!(%node, "the new version is refused, and the old one goes on: {cause}")
                }
                None => {
                    tracing::error!("the edit is refused, and the flow goes on as it was: {cause}")
                }
            }
            self.remember(node.into_iter().collect(), Vec::new(), Some(cause));
        }
    }

    fn apply(&self, old: &Plan, plan: Arc<Plan>) -> anyhow::Result<()> {
        ensure!(plan.delivery == old.delivery, "a change of `delivery` needs a restart");

        let shared = &self.shared;
        let mut hires = Hires::open(shared, &plan, Some(old))?;
        let changes = changes(old, &plan, &hires);

        let mut state = shared.lock();
        // A drain takes fixes, which may let it finish, but starts no source.
        ensure!(
            state.stage == Stage::Running || hires.sources().is_empty(),
            "the flow is stopping"
        );
        if let Err(refusal) = clear_the_way(shared, &mut state, &plan, &hires.sources()) {
            state.flow.cancel_edit();
            return Err(refusal);
        }

        state.hiring = true;
        state.flow.rewire(&plan.graph, plan.in_flight, shared.now());
        hires.assign(shared, &mut state);
        state.plan = plan.clone();
        state.tell_steps_if_wanted();
        retire_sources(shared, &mut state, &hires.sources());
        drop(state);
        hires.start_sources(shared);
        shared.data.set_limits(plan.storage);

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
        let excess = (state.reloads.len() + 1).saturating_sub(HISTORY);
        state.reloads.drain(..excess);
        state.reloads.push(Reload { at: self.shared.now(), nodes, changes, error });
    }
}

/// Waits until the nodes that the edit does away with have finished their records.
fn clear_the_way(
    shared: &Shared,
    state: &mut Locked<'_>,
    plan: &Plan,
    restarted: &[Arc<str>],
) -> anyhow::Result<()> {
    let deadline = shared.now() + PATIENCE;
    loop {
        // Read under the lock, so that no record is between the flow and the disk. An edit that
        // empties nothing, such as a new plugin, never asks.
        let backlog = LazyCell::new(|| shared.data.queues().backlog());
        let stored = |node: &str| match &*backlog {
            Ok(backlog) => {
                backlog.get(node).map_or(0, |lanes| lanes.values().sum::<u64>() as usize)
            }
            Err(_) => 1,
        };
        let obstacles = state.flow.prepare_edit(&plan.graph, restarted, stored);
        let Some(obstacle) = obstacles.first() else { return Ok(()) };
        if let Err(error) = &*backlog {
            bail!("cannot tell which queues have stored records: {error}");
        }
        ensure!(shared.now() < deadline && state.stage < Stage::Stopping, "{}", explain(obstacle));
        state.wait_until(Some(shared.now() + REVIEW), |state| state.stage >= Stage::Stopping);
    }
}

/// Stops the sources that are gone or `replaced`. Their records have all finished.
fn retire_sources(shared: &Shared, state: &mut Locked<'_>, replaced: &[Arc<str>]) {
    let leaving = state.feeds.iter().filter(|(_, feed)| {
        feed.node.is_some()
            && (replaced.contains(&feed.name) || state.flow.node(&feed.name) != feed.node)
    });
    let leaving: Vec<_> = leaving.map(|(&id, _)| id).collect();
    if leaving.is_empty() {
        return;
    }
    state.feeds.iter_mut().for_each(|(id, feed)| feed.retired |= leaving.contains(id));
    let wanted = state.flow.next_checkpoint();
    state.wait_until(Some(shared.now() + GRACE), move |state| state.flow.has_checkpointed(wanted));

    let stopping = Phase::Stopping { deadline: Instant::now() + GRACE };
    state.feeds.values_mut().filter(|feed| feed.retired).for_each(|feed| feed.set_phase(stopping));
    state.wait_until(Some(shared.now() + GRACE), |state| {
        !state.feeds.values().any(|feed| feed.retired)
    });
    state.feeds.retain(|_, feed| !feed.retired);
    let lanes = state.lanes.iter().filter(|(_, lane)| leaving.contains(&lane.feed));
    for lane in lanes.map(|(&id, _)| id).collect::<Vec<_>>() {
        state.withdraw(lane);
    }
}

fn changes(old: &Plan, new: &Plan, hires: &Hires) -> Vec<(Arc<str>, String)> {
    let spec = |plan: &Plan, name: &str| {
        plan.graph.index_of(name).map(|index| plan.graph.nodes()[index].clone())
    };
    let names: BTreeSet<_> = old.behaviours.keys().chain(new.behaviours.keys()).collect();
    let change = |name: &Arc<str>| match (spec(old, name), spec(new, name)) {
        (None, _) => Some("added".to_owned()),
        (_, None) => Some("removed".to_owned()),
        (Some(old), Some(new)) => match &new.plugin {
            Some(digest) if old.plugin != new.plugin => Some(format!("now runs {digest}")),
            _ if hires.names().any(|hired| hired == name) || old != new => {
                Some("new settings".to_owned())
            }
            _ => None,
        },
    };
    names.into_iter().filter_map(|name| Some((name.clone(), change(name)?))).collect()
}

fn explain(Obstacle { node, records, penalized }: &Obstacle) -> String {
    let penalized =
        if *penalized > 0 { format!(" ({penalized} penalized)") } else { String::new() };
    let records = if *records == 1 { "1 record".to_owned() } else { format!("{records} records") };
    format!(
        "`{node}` must first finish its records, and after {PATIENCE:?} it still has {records}{penalized}. \
         Fix what holds them under the nodes' present names, and then make this edit again"
    )
}
