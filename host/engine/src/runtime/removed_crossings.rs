//! Emptying a source's crossings before an edit removes them.
//!
//! A record that has crossed has finished as far as its own source knows, and would never be read
//! again. So the sources that feed the crossing pause and commit, and the source that reads it goes
//! on until all of it has finished.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;
use headrace_connector::{FlowNeeds, Flush};
use headrace_core::Time;
use headrace_plan::{Behaviour, Plan};

use super::Stage;
use super::reload::{PATIENCE, clear_the_way};
use super::shared::{Locked, Shared};
use super::state::State;

/// The feeding sources stay paused until the edit is made or cancelled.
pub(super) fn empty(
    shared: &Shared,
    state: &mut Locked<'_>,
    (old, new): (&Plan, &Plan),
) -> anyhow::Result<()> {
    let mut paused = Vec::new();
    for (reader, node) in removed(old, new) {
        let feeders = sources(old).filter(|(_, needs)| feeds(needs, node));
        let feeders: Vec<_> = feeders.map(|(name, _)| name.clone()).collect();
        paused.extend(feeders.iter().cloned());
        clear_the_way(shared, state, old, &paused)?;

        let deadline = shared.now() + PATIENCE;
        let wanted = state.flow.next_save();
        state.wait_until(Some(deadline), move |state| state.flow.has_saved(wanted));
        let is_empty = state.flow.has_saved(wanted)
            && flush(state, &feeders, false, deadline)
            && flush(state, std::slice::from_ref(reader), true, deadline);
        ensure!(state.lifecycle.stage == Stage::Running, "the flow is stopping");
        ensure!(
            is_empty,
            "`{node}` must first finish the records that are crossing to it, and after \
             {PATIENCE:?} some are left. Make this edit again when it has caught up"
        );
    }
    Ok(())
}

/// The source and the node of each crossing that the edit removes. A crossing comes before those that
/// it feeds.
fn removed<'a>(old: &'a Plan, new: &Plan) -> Vec<(&'a Arc<str>, &'a Arc<str>)> {
    let gone = sources(old).filter(|(name, _)| !new.behaviours.contains_key(*name));
    let readers = gone.filter_map(|(name, needs)| Some((name, &needs.reads.as_ref()?.node, needs)));
    let (mut left, mut ordered) = (readers.collect::<Vec<_>>(), Vec::new());
    while !left.is_empty() {
        let is_fed = |node: &str| left.iter().any(|(_, _, needs)| feeds(needs, node));
        let first = left.iter().position(|(_, node, _)| !is_fed(node));
        let (name, node, _) = left.remove(first.unwrap_or(0));
        ordered.push((name, node));
    }
    ordered
}

fn feeds(needs: &FlowNeeds, node: &str) -> bool {
    needs.crossings.iter().any(|crossing| *crossing.node == *node)
}

/// Returns whether all these sources have answered by the deadline.
fn flush(
    state: &mut Locked<'_>,
    sources: &[Arc<str>],
    empties_crossing: bool,
    deadline: Time,
) -> bool {
    static FLUSHES: AtomicU64 = AtomicU64::new(0);
    let request = Flush { number: FLUSHES.fetch_add(1, Ordering::Relaxed), empties_crossing };
    for feed in state.sources.feeds.values_mut().filter(|feed| sources.contains(&feed.name)) {
        (feed.flush, feed.woken) = (Some(request), true);
    }
    let is_answered = |state: &State| state.sources.feeds.values().all(|it| it.flush.is_none());
    state.wait_until(Some(deadline), move |state| {
        state.lifecycle.stage != Stage::Running || is_answered(state)
    });
    let answered = is_answered(state);
    state.sources.feeds.values_mut().for_each(|feed| feed.flush = None);
    answered
}

fn sources(plan: &Plan) -> impl Iterator<Item = (&Arc<str>, &FlowNeeds)> {
    plan.graph.nodes().iter().filter_map(|spec| match plan.behaviours.get(&spec.name)? {
        Behaviour::Source(_, needs) => Some((&spec.name, needs)),
        _ => None,
    })
}
