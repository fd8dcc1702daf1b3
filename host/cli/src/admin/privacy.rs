//! What `sensitive: true` hides.
//!
//! It hides the records that a node is given and those that it sends. They stay hidden wherever
//! they go unchanged: in the next queue, through a sink, and along `failure`. What a processor that
//! is not sensitive makes of them is shown again, so a flow can mask its records and be watched
//! from there on.

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_core::{FAILURE, Role};
use headrace_engine::Plan;

/// Stands for an error's text, which may quote a record.
const HIDDEN: &str = "(hidden, because the records here are sensitive)";

pub struct Privacy {
    plan: Arc<Plan>,
    /// The nodes that hidden records can reach, by their index in the graph.
    reached: BTreeSet<usize>,
}

impl Privacy {
    pub fn of(plan: Arc<Plan>) -> Self {
        let graph = &plan.graph;
        let reached = plan.sensitive.iter().filter_map(|name| graph.index_of(name)).collect();
        let mut privacy = Self { plan: plan.clone(), reached };
        while let Some(edge) = graph.edges().iter().find(|edge| {
            let from = &graph.nodes()[edge.from];
            let relationship = from.relationships.get(edge.relationship).map_or(FAILURE, |own| own);
            !privacy.reached.contains(&edge.to) && privacy.hides_output(&from.name, relationship)
        }) {
            privacy.reached.insert(edge.to);
        }
        privacy
    }

    /// Whether to hide the node's queue, its failures and its errors.
    pub fn hides_input(&self, node: &str) -> bool {
        match self.plan.graph.index_of(node) {
            Some(index) => self.reached.contains(&index),
            // The failures of a node that was renamed are as sensitive as they were.
            None => !self.plan.sensitive.is_empty(),
        }
    }

    pub fn hides_output(&self, node: &str, relationship: &str) -> bool {
        let graph = &self.plan.graph;
        let role = graph.index_of(node).map(|index| graph.nodes()[index].role);
        let is_unchanged = relationship == FAILURE || role != Some(Role::Processor);
        self.plan.sensitive.contains(node) || (is_unchanged && self.hides_input(node))
    }

    /// What may be shown of something that the node has said.
    pub fn words<'a>(&self, node: &str, text: &'a str) -> &'a str {
        if self.hides_input(node) { HIDDEN } else { text }
    }
}
