//! Telling which nodes two readings of a flow file write differently, even if one does not load.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use headrace_core::Role;

use super::shape::{SECTIONS, TABLES};
use crate::yaml::{Node, Value};

/// A hash of what a flow file says about each node. Comments, layout and quotes are no part of it.
#[derive(Clone, Debug, Default)]
pub struct Fingerprints(BTreeMap<Arc<str>, u64>);

impl Fingerprints {
    /// Takes any tree, whether or not it is a valid flow.
    pub(super) fn of(root: &Node) -> Self {
        let mut fingerprints = BTreeMap::new();
        for (section, role) in SECTIONS {
            for entry in root.or_null(section).entries().unwrap_or_default() {
                let mut hasher = DefaultHasher::new();
                section.hash(&mut hasher);
                hash_node(&entry.node, &mut hasher);
                if role != Role::Source && section != TABLES {
                    hash_node(&root.or_null("defaults"), &mut hasher);
                }
                fingerprints.insert(entry.key.as_str().into(), hasher.finish());
            }
        }
        Self(fingerprints)
    }

    pub(super) fn get(&self, node: &str) -> Option<u64> {
        self.0.get(node).copied()
    }

    /// Notes that the node goes on as `earlier` had it.
    pub(super) fn keep(&mut self, node: &Arc<str>, earlier: &Self) {
        self.0.extend(earlier.0.get(node).map(|&fingerprint| (node.clone(), fingerprint)));
    }

    /// The nodes that only one of the two has, or that they write differently.
    pub fn differences(&self, other: &Self) -> BTreeSet<Arc<str>> {
        let names = self.0.keys().chain(other.0.keys());
        names.filter(|&name| self.0.get(name) != other.0.get(name)).cloned().collect()
    }
}

fn hash_node(node: &Node, hasher: &mut DefaultHasher) {
    match &node.value {
        Value::Null(_) => "null".hash(hasher),
        Value::Plain(text) | Value::Quoted(text) => ("text", text).hash(hasher),
        Value::List(items) => {
            ("list", items.len()).hash(hasher);
            items.iter().for_each(|item| hash_node(item, hasher));
        }
        Value::Map(entries) => {
            ("map", entries.len()).hash(hasher);
            for entry in entries {
                entry.key.hash(hasher);
                hash_node(&entry.node, hasher);
            }
        }
    }
}
