//! What becomes of a broken node when its input has ended, so that no later record can clear it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Flow;
use super::node::Node;
use super::probation::Phase;
use crate::{NodeId, Role};

/// A broken node whose input has ended, and whose version has not earned the trust to fail the rest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{node}` is broken, and its input has ended. Its plugin has passed {passed} records, and \
     {left} are left, which are not committed. The last cause: {cause}"
)]
pub struct BrokenAtEnd {
    pub node: Arc<str>,
    pub passed: u64,
    pub left: u64,
    pub cause: Arc<str>,
}

impl Node {
    pub(super) fn is_broken(&self) -> bool {
        self.health.is_broken() || self.failed_probation().is_some()
    }
}

impl Flow {
    /// Whether [`settle_broken_nodes`](Self::settle_broken_nodes) has anything to do.
    pub fn has_broken_node_at_end(&self, has_ended: impl Fn(&str) -> bool) -> bool {
        self.broken_at_end(&has_ended).is_some()
    }

    /// Lets the records of each broken node whose input has ended use up their attempts, if its
    /// version has passed more records than are left. Otherwise the run cannot finish, and the error
    /// says why. `has_ended` says whether a source will open no more lanes.
    pub fn settle_broken_nodes(
        &mut self,
        has_ended: impl Fn(&str) -> bool,
    ) -> Result<(), BrokenAtEnd> {
        while let Some((id, left)) = self.broken_at_end(&has_ended) {
            let node = self.node_mut(id);
            let passed = node.health.passed;
            if passed <= left {
                let cause = node.health.backoff_cause.clone().unwrap_or_default();
                return Err(BrokenAtEnd { node: node.name().clone(), passed, left, cause });
            }
            node.health.trust();
            node.probation.iter_mut().for_each(|probation| probation.phase = Phase::Over);
        }
        Ok(())
    }

    /// The first such node, and the number of records that are left for it.
    fn broken_at_end(&self, has_ended: &impl Fn(&str) -> bool) -> Option<(NodeId, u64)> {
        let nodes = self.order.iter().map(|id| (*id, &self.nodes[id]));
        nodes.filter(|(_, node)| node.is_broken()).find_map(|(id, node)| {
            let left = self.left_at_end(id, node, has_ended)? as u64;
            let is_held =
                node.health.broken_by.is_some_and(|kind| node.settings().hold.contains(&kind));
            (left > 0 && (!is_held || node.health.passed > left)).then_some((id, left))
        })
    }

    /// The records that are left for the node, unless one may yet come or get through.
    fn left_at_end(
        &self,
        id: NodeId,
        node: &Node,
        has_ended: &impl Fn(&str) -> bool,
    ) -> Option<usize> {
        // A node that has failed its probation does not work through its queue, as one that traps does.
        let is_stopped = node.failed_probation().is_some();
        if !node.running.is_empty() || (node.load.ready > 0 && !is_stopped) {
            return None;
        }
        let leading = self.leading_to(id);
        let is_read = self.lanes.values().any(|it| !it.ended && leading.contains(&it.entry.node()));
        let mut feeders = leading.iter().filter(|&&other| other != id).map(|it| &self.nodes[it]);
        let on_the_way: usize =
            feeders.clone().map(|it| it.load.records() + it.in_sessions.records).sum();
        let may_open =
            feeders.any(|it| it.wiring.spec.role == Role::Source && !has_ended(it.name()));
        (!is_read && !may_open && (on_the_way == 0 || is_stopped))
            .then(|| node.load.records() + on_the_way)
    }

    /// The node, and all whose records can get to it, through durable queues too.
    fn leading_to(&self, node: NodeId) -> BTreeSet<NodeId> {
        let (mut found, mut unvisited) = (BTreeSet::from([node]), vec![node]);
        while let Some(id) = unvisited.pop() {
            let inputs = self.nodes[&id].wiring.spec.inputs.iter();
            let inputs = inputs.filter_map(|input| self.node(&input.node));
            unvisited.extend(inputs.filter(|&input| found.insert(input)));
        }
        found
    }
}
