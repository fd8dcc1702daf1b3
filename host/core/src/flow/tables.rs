//! Keeping records away from a node until the tables that it may read have loaded.
//!
//! The driver fills tables, and gives the flow each one's rows when they are whole. Until then the
//! table's readers start no session. The lanes that lead to them are not read either, so that their
//! records do not wait in the flow, where they would expire or hold up a transaction or a stop.

use std::sync::Arc;

use super::Flow;
use super::lane::Lane;
use super::node::Node;
use crate::{Entry, NodeId, NodeSpec, Rows};

impl Flow {
    /// Gives later sessions these rows for the table, or with `None` has its readers wait. A session
    /// that is running keeps the rows that it began with.
    pub fn set_rows(&mut self, table: &Arc<str>, rows: Option<Arc<dyn Rows>>) {
        match rows {
            Some(rows) => self.rows.insert(table.clone(), rows),
            None => self.rows.remove(table),
        };
    }

    /// A table that has not loaded, and that this node reads or, if it is a source, leads to a reader of.
    pub fn awaited_table(&self, node: NodeId) -> Option<&Arc<str>> {
        let node = self.nodes.get(&node)?;
        match node.wiring.spec.role {
            crate::Role::Source => self.missing_table_from(node),
            _ => self.missing_table(node),
        }
    }

    /// How many records the node has sent to `failure`.
    pub fn failures_in(&self, node: &str) -> u64 {
        self.node(node).map_or(0, |node| self.nodes[&node].stats.failed())
    }

    pub(super) fn missing_table<'a>(&self, node: &'a Node) -> Option<&'a Arc<str>> {
        node.wiring.spec.tables.iter().find(|table| !self.rows.contains_key(*table))
    }

    /// A table that has not loaded, and that this node or a later one reads.
    pub(super) fn missing_table_from<'a>(&'a self, node: &'a Node) -> Option<&'a Arc<str>> {
        let later = node.wiring.later_table_readers.iter().filter_map(|id| self.nodes.get(id));
        later.chain([node]).find_map(|reader| self.missing_table(reader))
    }

    /// The rows of each table that a session of this node may read.
    pub(super) fn rows_for(&self, spec: &NodeSpec) -> Vec<(Arc<str>, Arc<dyn Rows>)> {
        let rows = |table: &Arc<str>| Some((table.clone(), self.rows.get(table)?.clone()));
        spec.tables.iter().filter_map(rows).collect()
    }

    /// Whether the lane is one by which a source fills tables. Such a lane need never end.
    pub(super) fn fills_tables(&self, lane: &Lane) -> bool {
        let Entry::Source(source) = lane.entry else { return false };
        self.nodes.get(&source).is_some_and(|node| node.wiring.spec.fills_tables)
    }
}
