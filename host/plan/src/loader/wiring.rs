//! Joins nodes into a graph in which no record can be lost by oversight.

use std::sync::Arc;

use headrace_core::{ErrorKind, FAILURE, Graph, GraphError, Input, NodeSpec, Role, SUCCESS};

use super::settings::holds_all;
use super::syntax::{NodeKeys, ReaderKeys};
use crate::FAILURE_STORE;
use crate::yaml::{Node, Problem};

/// A node with its relationships and settings, and the place where it is written.
pub struct Unwired<'a> {
    pub spec: NodeSpec,
    pub written: &'a Node,
}

/// `failures` is the value of that key, if the flow has it.
pub fn wire(
    mut nodes: Vec<Unwired>,
    failures: Option<&Node>,
    warnings: &mut Vec<String>,
) -> Result<Graph, Problem> {
    let failures = failures.map(|name| failures_sink(&nodes, name)).transpose()?;
    for index in 0..nodes.len() {
        nodes[index].spec.inputs = inputs(&nodes, &nodes[index], failures == Some(index))?;
    }
    if let Some(sink) = failures {
        nodes[sink].spec.settings.hold = ErrorKind::ALL.into();
    }

    let mut unread_failures = Vec::new();
    for index in 0..nodes.len() {
        let unread = check_relationships(&nodes, &nodes[index], warnings)?;
        let spec = &mut nodes[index].spec;
        let can_fail = spec.role == Role::Source || !holds_all(&spec.settings);
        match unread {
            Failure::Read => {}
            Failure::Dropped => spec.drops_failure = true,
            // The `failures` sink stays wired to nodes that hold all, so it is never unreachable.
            Failure::Unread if failures.map_or(can_fail, |sink| sink != index) => {
                unread_failures.push(Input::new(&spec.name, FAILURE));
            }
            Failure::Unread => {}
        }
    }

    let mut specs: Vec<_> = nodes.iter().map(|node| node.spec.clone()).collect();
    match failures {
        Some(sink) => specs[sink].inputs.extend(unread_failures),
        None if unread_failures.is_empty() => {}
        None => specs.push(failure_store(unread_failures)),
    }
    Graph::new(specs).map_err(|error| explain(&error, &nodes))
}

fn failure_store(inputs: Vec<Input>) -> NodeSpec {
    let mut store = NodeSpec { inputs, ..NodeSpec::new(FAILURE_STORE, Role::Sink) };
    store.settings.hold = ErrorKind::ALL.into();
    store
}

fn failures_sink(nodes: &[Unwired], name: &Node) -> Result<usize, Problem> {
    let text = name.text()?;
    let is_sink = |node: &&Unwired| node.spec.role == Role::Sink && !node.spec.fills_tables;
    nodes.iter().position(|node| is_sink(&node) && *node.spec.name == *text).ok_or_else(|| {
        let sinks: Vec<_> = nodes.iter().filter(is_sink).map(|node| &node.spec.name).collect();
        name.problem(format!("`failures` names `{text}`, which is not a sink"))
            .suggest(text, &sinks)
    })
}

fn inputs(
    nodes: &[Unwired],
    reader: &Unwired,
    takes_failures: bool,
) -> Result<Vec<Input>, Problem> {
    let Unwired { spec, written } = reader;
    let ReaderKeys { from } = written.part()?;
    if from.is_empty() && !takes_failures {
        let problem = written.problem(format!("`{}` reads nothing", spec.name));
        return match spec.role {
            Role::Source => Ok(Vec::new()),
            Role::Processor if spec.settings.every.is_some() => Ok(Vec::new()),
            Role::Processor => Err(problem.help("give it `from`, or `every` to make it a source")),
            Role::Sink if spec.fills_tables => Err(problem.help("give it `from`")),
            Role::Sink => Err(problem
                .help(format!("give it `from`, or write `failures: {}` at the top", spec.name))),
        };
    }
    let places = written.near("from").items();
    let input = |(text, place): (&String, &Node)| {
        let (name, relationship) = text.split_once('.').unwrap_or((text, SUCCESS));
        let Some(node) = nodes.iter().find(|node| *node.spec.name == *name) else {
            let names: Vec<_> = nodes.iter().map(|node| &node.spec.name).collect();
            let message = format!("`{}` reads `{text}`, but no node has that name", spec.name);
            return Err(place.problem(message).suggest(name, &names));
        };
        if node.spec.relationship(relationship).is_none() {
            let own = relationships(&node.spec).map(|own| format!("{name}.{own}"));
            let message = format!(
                "`{}` reads `{text}`, but `{name}` has no relationship `{relationship}`",
                spec.name
            );
            let choice = Problem::either(&own.collect::<Vec<_>>());
            return Err(place.problem(message).help(format!("expected {choice}")));
        }
        Ok(Input::new(name, relationship))
    };
    from.iter().zip(places).map(input).collect()
}

enum Failure {
    Read,
    Dropped,
    Unread,
}

/// Refuses a relationship that leads nowhere, and says what becomes of `failure`.
fn check_relationships(
    nodes: &[Unwired],
    Unwired { spec, written }: &Unwired,
    warnings: &mut Vec<String>,
) -> Result<Failure, Problem> {
    let name = &spec.name;
    let is_read = |relationship: &str| {
        let input = Input::new(name, relationship);
        nodes.iter().any(|node| node.spec.inputs.contains(&input))
    };
    let NodeKeys { drop, .. } = written.part()?;
    for (dropped, place) in drop.iter().zip(written.near("drop").items()) {
        if spec.relationship(dropped).is_none() {
            let message = format!("`{name}` has no relationship `{dropped}` to drop");
            let own: Vec<_> = relationships(spec).collect();
            return Err(place.problem(message).suggest(dropped, &own));
        }
        if is_read(dropped) {
            warnings.push(format!("`{name}.{dropped}` is read, so its `drop` has no effect"));
        }
    }
    let is_dropped = |relationship: &str| drop.iter().any(|dropped| dropped == relationship);
    let leads_nowhere =
        |own: &&Arc<str>| spec.role != Role::Sink && !is_read(own) && !is_dropped(own);
    if let Some(own) = spec.relationships.iter().find(leads_nowhere) {
        let from = Input::new(name, own).entry();
        return Err(written.problem(format!("nothing reads `{name}.{own}`")).help(format!(
            "give another node `from: {from}`, or give `{name}` `drop: [{own}]` to discard them"
        )));
    }
    Ok(match (is_read(FAILURE), is_dropped(FAILURE)) {
        (true, _) => Failure::Read,
        (false, true) => Failure::Dropped,
        (false, false) => Failure::Unread,
    })
}

fn relationships(spec: &NodeSpec) -> impl Iterator<Item = &str> {
    spec.relationships.iter().map(|own| &**own).chain([FAILURE])
}

fn explain(error: &GraphError, nodes: &[Unwired]) -> Problem {
    let problem = Problem::new(error);
    match nodes.iter().find(|node| *node.spec.name == *error.node()) {
        Some(node) => problem.at(&node.written.span),
        None => problem,
    }
}
