//! What a flow file says about the data directory, and what it needs from it.

use headrace_core::Role;
use headrace_store::{Limits, Retention};

use super::shape::Written;
use super::syntax::{FailureStoreKeys, ProvenanceKeys};
use crate::yaml::{Node, Problem, Value};
use crate::{Behaviour, FAILURE_STORE, Plan};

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
        if let Behaviour::Source(config) = &plan.behaviours[source]
            && config.needs_durable_readers()
            // Such a source refuses what it cannot read, so nothing goes to its `failure`.
            && edge.relationship < specs[edge.from].relationships.len()
            && !reader.settings.queue.durable
            // The failure store is not among these, and is durable by itself.
            && let Some(Written { name, node, .. }) = nodes.iter().find(|node| *node.name == *reader.name)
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

/// Once its offset is committed, a stored record is the only copy, and the default data directory
/// may be on a container's disk. So someone has to choose where it lies.
pub fn check_default_directory(plan: &Plan, nodes: &[Written]) -> Result<(), Problem> {
    let reads_kafka = |node: &&Written| {
        node.role == Role::Source && node.connector().is_some_and(|entry| entry.key == "kafka")
    };
    let kafka: Vec<_> = nodes.iter().filter(reads_kafka).map(|node| node.name).collect();
    if kafka.is_empty() {
        return Ok(());
    }
    let refuse = |name: &str, cause: &str, other_way: &str| {
        let place = nodes.iter().find(|node| node.name == name).map(|node| node.node.span.clone());
        let problem = Problem::new(format!(
            "this flow needs `--data-dir`: {cause}, the only copy once Kafka's offset is committed"
        ));
        let help = format!("pass `--data-dir DIR` on a disk that lasts, or {other_way}");
        Err(Problem { span: place, ..problem.help(help) })
    };
    for spec in plan.graph.nodes() {
        let name = &*spec.name;
        if spec.settings.queue.durable {
            let cause = format!("`{name}` keeps records in a durable queue");
            return refuse(name, &cause, "remove `durable`");
        }
        // A Kafka source takes any bytes as they are, so it has no failures of its own.
        let mut failing = spec.inputs.iter().filter(|input| !kafka.contains(&&*input.node));
        if name == FAILURE_STORE
            && let Some(input) = failing.next()
        {
            let cause = format!("what fails in `{}` goes to the failure store", input.node);
            return refuse(&input.node, &cause, "send failures to a sink with `failures: SINK`");
        }
    }
    Ok(())
}
