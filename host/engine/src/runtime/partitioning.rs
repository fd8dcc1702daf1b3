//! Refusing to run a node over state that was stored under another `partition-by`.
//!
//! A bookmark of each stateful node has the fingerprint that it last ran with. A node that has none,
//! as in a data directory of Headrace 0.1.0, ran with `lane`. State that a source keeps elsewhere is
//! for that source to check.

use anyhow::bail;
use headrace_core::{Flow, Keying, NodeSpec, Role};
use headrace_plan::Plan;
use headrace_store::{DataDir, NodeBookmarks};

use super::system_time;

const BOOKMARK: &str = "partition-by";

/// Fails if the plan changes the `partition-by` of a node that has state. For a reload, `running` has
/// the flow and its present plan.
pub(super) fn check(
    data: &DataDir,
    plan: &Plan,
    running: Option<(&Flow, &Plan)>,
) -> anyhow::Result<()> {
    for spec in stateful(plan) {
        let (node, now) = (&spec.name, fingerprint(spec));
        let old = running.and_then(|(_, old)| stateful(old).find(|it| it.name == *node));
        let before = old.map_or_else(|| recorded(data, node), |it| Ok(fingerprint(it).into()))?;
        if before == now {
            continue;
        }
        let is_kept_elsewhere = is_kept_elsewhere(running.map_or(plan, |(_, old)| old), node);
        if running.is_some_and(|(flow, _)| flow.has_unstored_state(node))
            || data.has_state(node, system_time().as_millis())?
        {
            let and_group = if is_kept_elsewhere { " and a new `group`" } else { "" };
            bail!(
                "`{node}` has `partition-by: {now}`, but its state was stored with `{before}`, and \
                 would be in the wrong lanes. Put the old `partition-by` back or, to start afresh, \
                 give the node a new name. To start the whole flow afresh, run it with \
                 `--fresh`{and_group}"
            );
        }
        if old.is_some() && is_kept_elsewhere {
            bail!(
                "`{node}` has `partition-by: {now}`, but other hosts may have stored its state with \
                 `{before}`. To start afresh, give the node a new name. If it has no state yet, \
                 restart the flow"
            );
        }
    }
    Ok(())
}

/// Notes the fingerprints that differ from those of the `old` plan, before a record can meet them.
pub(super) fn record(data: &DataDir, plan: &Plan, old: Option<&Plan>) -> anyhow::Result<()> {
    for spec in stateful(plan) {
        let now = fingerprint(spec);
        let is_same = |it: &NodeSpec| it.name == spec.name && fingerprint(it) == now;
        if !old.is_some_and(|old| stateful(old).any(is_same)) && recorded(data, &spec.name)? != now
        {
            bookmarks(data, &spec.name).save(&[(BOOKMARK.to_owned(), Some(now.into()))])?;
        }
    }
    Ok(())
}

fn stateful(plan: &Plan) -> impl Iterator<Item = &NodeSpec> {
    plan.graph.nodes().iter().map(|spec| &**spec).filter(|it| it.stateful && it.part_of.is_none())
}

fn fingerprint(spec: &NodeSpec) -> &str {
    spec.own_keying().map_or(Keying::BY_LANE, |keying| &keying.fingerprint)
}

fn recorded(data: &DataDir, node: &str) -> anyhow::Result<String> {
    let found = bookmarks(data, node).load()?.into_iter().find(|(name, _)| name == BOOKMARK);
    Ok(found.map_or(Keying::BY_LANE.into(), |(_, text)| String::from_utf8_lossy(&text).into()))
}

/// They count as a source's, which `--fresh` forgets along with the state.
fn bookmarks(data: &DataDir, node: &str) -> NodeBookmarks {
    data.bookmarks(node, Role::Source)
}

/// Whether the node is fed by a source whose lanes may be read on other hosts.
fn is_kept_elsewhere(plan: &Plan, node: &str) -> bool {
    let index = plan.graph.index_of(node);
    plan.graph.nodes().iter().enumerate().any(|(source, spec)| {
        index.is_some_and(|index| plan.graph.downstream(source).contains(&index))
            && plan.abilities(&spec.name).is_some_and(|it| it.commits_elsewhere)
    })
}
