//! Which of the values that `${...}` brought into a flow are kept out of messages.

use headrace_sandbox::Secrets;

use super::shape::Written;
use crate::yaml::{Node, Substitution};

/// The settings of a connector that say where it reads or writes. Origins, lanes and metrics are
/// named after them, and an error is of no use without them. Any other setting may be a secret.
const PLACES: [&str; 12] = [
    "brokers", "group", "host", "listen", "move-to", "path", "port", "slot", "table", "tables",
    "topic", "topics",
];

/// Adds what the nodes give to their plugins and connectors. The host's own settings, such as
/// `concurrency`, reach neither.
pub fn add_of_nodes(secrets: &Secrets, nodes: &[Written], substitutions: &[Substitution]) {
    for written in nodes {
        let connector = written.connector().and_then(|entry| entry.node.entries().ok());
        let settings = connector.into_iter().flatten().filter(|it| !PLACES.contains(&&*it.key));
        for value in settings.map(|entry| &entry.node).chain(written.node.get("with")) {
            add_within(secrets, written.name, value, substitutions);
        }
    }
}

/// Adds what was substituted anywhere in `value`, which belongs to the node with this name.
pub fn add_within(secrets: &Secrets, name: &str, value: &Node, substitutions: &[Substitution]) {
    for substitution in substitutions.iter().filter(|it| value.has_scalar_at(&it.span)) {
        secrets.add(name, &substitution.reference, &substitution.value);
    }
}
