//! What sources and sinks must know of the whole flow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_connector::dead_letters::FlowIdentity;
use headrace_connector::{Crossing, FlowNeeds, Transaction};
use headrace_connectors::SourceConfig;
use headrace_core::{FAILURE, Graph, NodeSpec, PartKind, Role};

use super::connector::{self, Checks};
use super::delivery::transactional_sinks;
use super::keying::PARTITION_BY;
use super::shape::Written;
use crate::yaml::Problem;
use crate::{Behaviour, Delivery, Plan};

/// Gives each crossing that a source carries the settings of its home. `homes` has their names.
pub fn add_crossings(plan: &mut Plan, homes: &BTreeMap<Arc<str>, Arc<str>>) {
    for (crossing, home) in homes {
        plan.behaviours.insert(crossing.clone(), plan.behaviours[home].clone());
    }
}

/// Gives each connector its needs, and lets it object to them.
pub fn assign(plan: &mut Plan, nodes: &[Written]) -> Result<(), Problem> {
    let crossing = |written: &Written<'_>| {
        Some(PartKind::Crossing.name(written.name))
            .filter(|name| plan.behaviours.contains_key(name))
    };
    let crossings: Vec<_> = nodes.iter().filter_map(|it| Some((crossing(it)?, it.node))).collect();
    let crossings = crossings.iter().map(|(name, node)| Written {
        name,
        role: Role::Source,
        is_table: false,
        node,
    });
    for written in &nodes.iter().copied().chain(crossings).collect::<Vec<_>>() {
        let (name, mut behaviour) = (written.name, plan.behaviours[written.name].clone());
        match &mut behaviour {
            Behaviour::Source(config, needs) => {
                *needs = config.connector().relevant(of_source(plan, name, config.key()));
            }
            Behaviour::Sink(_, needs) => *needs = of_sink(plan, name),
            _ => {}
        }
        if connector::has_needs(&behaviour) {
            connector::check(written, &behaviour, &plan.base, Checks::All)?;
            plan.behaviours.insert(name.into(), behaviour);
        }
    }
    Ok(())
}

fn of_source(plan: &Plan, name: &str, key: &str) -> FlowNeeds {
    let (stateful, behind_queues) = stateful_nodes(&plan.graph, name);
    let is_alike =
        |it: &&Behaviour| matches!(it, Behaviour::Source(other, _) if other.key() == key);
    let sinks = transactional_sinks(plan).next().map(|(_, connection)| connection);
    let (graph, source) = (&plan.graph, plan.graph.index_of(name));
    let fed = source.into_iter().flat_map(|source| graph.downstream(source));
    FlowNeeds {
        flow_name: plan.name.clone(),
        behind_queues,
        stateful,
        has_marks: has_marks(&plan.graph, name),
        has_rolls: source.is_some_and(|source| graph.feeds_rolling_sink(source)),
        has_siblings: plan.behaviours.values().filter(is_alike).count() > 1,
        transaction: (plan.delivery == Delivery::ExactlyOnce).then_some(Transaction { sinks }),
        crossings: fed.filter_map(|&index| crossing(plan, graph.crossing_of(index)?)).collect(),
        reads: source.and_then(|source| crossing(plan, source)),
        ..FlowNeeds::default()
    }
}

/// Describes the node with this index, if it is a crossing that a source carries.
fn crossing(plan: &Plan, index: usize) -> Option<Crossing> {
    let spec = Some(&plan.graph.nodes()[index]).filter(|spec| spec.is_part(PartKind::Crossing))?;
    let Behaviour::Source(config, _) = plan.behaviours.get(&spec.name)? else { return None };
    let owner = &plan.graph.nodes()[plan.graph.index_of(spec.owner())?];
    let keying = owner.own_keying().filter(|_| owner.stateful);
    let fingerprint = keying.map(|keying| keying.fingerprint.clone());
    Some(Crossing {
        node: owner.name.clone(),
        home: config.connector().crossing_home()?,
        fingerprint,
    })
}

fn of_sink(plan: &Plan, name: &str) -> FlowNeeds {
    let takes_part = transactional_sinks(plan).any(|(sink, _)| **sink == *name);
    let mut inputs =
        plan.graph.index_of(name).into_iter().flat_map(|it| &plan.graph.nodes()[it].inputs);
    let sources = plan.behaviours.values().filter_map(|behaviour| match behaviour {
        Behaviour::Source(config, _) => Some(config),
        _ => None,
    });
    let reads_failures = inputs.any(|input| *input.relationship == *FAILURE);
    FlowNeeds {
        transaction: takes_part.then(Transaction::default),
        failures_of: reads_failures.then(|| identity(&plan.name, sources)),
        ..FlowNeeds::default()
    }
}

pub fn identity<'a>(name: &str, sources: impl Iterator<Item = &'a SourceConfig>) -> FlowIdentity {
    let groups: BTreeSet<_> = sources.filter_map(|source| source.connector().group()).collect();
    FlowIdentity { name: name.to_owned(), groups: groups.into_iter().map(String::from).collect() }
}

fn has_marks(graph: &Graph, source: &str) -> bool {
    let fed = graph.index_of(source).into_iter().flat_map(|index| graph.downstream(index));
    fed.filter_map(|&it| graph.nodes()[it].keying.as_ref()).any(|it| it.event_time.is_some())
}

/// The stateful nodes that a source feeds: those whose state can follow a lane to another host,
/// and those at or after a durable queue, whose state stays with its entries.
fn stateful_nodes(graph: &Graph, source: &str) -> (Vec<Arc<str>>, Vec<Arc<str>>) {
    let nodes = graph.nodes();
    let durable = (0..nodes.len()).filter(|&index| nodes[index].settings.queue.durable);
    let staying: BTreeSet<_> = durable.flat_map(|index| graph.stateful_from(index)).collect();
    let fed = graph.index_of(source).into_iter().flat_map(|index| graph.stateful_from(index));
    BTreeSet::from_iter(fed.cloned()).into_iter().partition(|name| !staying.contains(name))
}

/// A warning for each stateful node whose records come from places that share no lane, unless it says
/// in `partition-by` what it wants.
pub fn unshared_state(plan: &Plan, written: &[Written]) -> Vec<String> {
    let nodes = plan.graph.nodes();
    let warning = |(index, spec): (usize, &Arc<NodeSpec>)| {
        written.iter().find(|it| *it.name == *spec.name && it.node.get(PARTITION_BY).is_none())?;
        let feeds = |&(source, it): &(usize, &Arc<NodeSpec>)| {
            it.role == Role::Source && plan.graph.downstream(source).contains(&index)
        };
        let feeders: Vec<_> =
            nodes.iter().enumerate().filter(feeds).map(|(_, it)| it.owner()).collect();
        let what = match feeders[..] {
            [] => return None,
            [source] => format!("several {} of `{source}`", plan.abilities(source)?.reads_several?),
            [first, second, ..] => format!("both `{first}` and `{second}`"),
        };
        Some(format!(
            "`{}` keeps state and is fed by {what}, whose lanes do not share it. To share it, give \
             the node `partition-by` with a filter. To leave it so, write `partition-by: lane`",
            spec.name
        ))
    };
    nodes.iter().enumerate().filter(|(_, spec)| spec.stateful).filter_map(warning).collect()
}
