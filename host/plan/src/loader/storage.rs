//! What a flow file says about the data directory, and what it needs from it.

use headrace_store::{Limits, Retention};

use super::shape::{Written, problem_at};
use super::syntax::{FailureStoreKeys, ProvenanceKeys};
use crate::Plan;
use crate::yaml::{Node, Problem, Value};

pub fn limits(root: &Node) -> Result<Limits, Problem> {
    let (defaults, usual) = (Limits::default(), Retention::default());
    let FailureStoreKeys { size } = root.or_null("failure-store").parse()?;
    let failure_store = size.map_or(defaults.failure_store, |size| size.0);

    let written = root.or_null("provenance");
    let keys = match written.value {
        Value::Map(_) | Value::Null(_) => written.parse()?,
        _ => ProvenanceKeys { enabled: Some(written.parse()?), size: None, age: None },
    };
    let provenance = keys.enabled.unwrap_or(true).then(|| Retention {
        size: keys.size.map_or(usual.size, |size| size.0),
        age: keys.age.map_or(usual.age, |age| age.0),
    });
    Ok(Limits { failure_store, provenance })
}

/// A source that tells its senders that their records are stored needs somewhere to store them.
pub fn check_durable_readers(plan: &Plan, nodes: &[Written]) -> Result<(), Problem> {
    let specs = plan.graph.nodes();
    for edge in plan.graph.edges() {
        let (source, reader) = (&specs[edge.from].name, &specs[edge.to]);
        if plan.abilities(source).is_some_and(|it| it.needs_durable_readers)
            // Such a source refuses what it cannot read, so nothing goes to its `failure`.
            && edge.relationship < specs[edge.from].relationships.len()
            && !reader.settings.queue.durable
            // The failure store is not among these, and is durable by itself.
            && let Some(Written { name, node, .. }) = nodes.iter().find(|node| *node.name == **reader.owner())
        {
            let message = format!(
                "`{name}` needs a durable queue: it reads `{source}`, which tells senders that \
                their records are stored"
            );
            return Err(node.problem(message).help("give it `queue: {durable: true}`"));
        }
    }
    Ok(())
}

/// Once a source has committed a stored record elsewhere, that is the only copy, and the default data
/// directory may be on a container's disk. So someone has to choose where it lies.
pub fn check_default_directory(plan: &Plan, nodes: &[Written]) -> Result<(), Problem> {
    let commits_elsewhere =
        |node: &&Written| plan.abilities(node.name).is_some_and(|it| it.commits_elsewhere);
    let Some(Written { name: source, .. }) = nodes.iter().find(commits_elsewhere) else {
        return Ok(());
    };
    let refuse = |name: &str, cause: &str, other_way: &str| {
        let message = format!(
            "this flow needs `--data-dir`: {cause}, the only copy once `{source}` has committed them"
        );
        let help = format!("pass `--data-dir DIR` on a disk that lasts, or {other_way}");
        Err(problem_at(nodes, name, message).help(help))
    };
    if let Some(spec) = plan.graph.nodes().iter().find(|spec| spec.settings.queue.durable) {
        let cause = format!("`{}` keeps records in a durable queue", spec.owner());
        return refuse(spec.owner(), &cause, "remove `durable`");
    }
    if let Some(name) = plan.first_to_store_failures() {
        let cause = format!("the records that fail in `{name}` go to the failure store");
        return refuse(name, &cause, "send failures to a sink with `failures: SINK`");
    }
    Ok(())
}
