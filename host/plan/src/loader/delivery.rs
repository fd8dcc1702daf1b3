//! What Kafka nodes need to know of the whole flow, and whether it can be exactly-once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_connectors::kafka::{
    FlowNeeds, KafkaSinkConfig, KafkaSourceConfig, StateHome, TRANSACTIONAL_ID,
};
use headrace_connectors::{SinkConfig, SourceConfig};
use headrace_core::{Graph, NodeSpec, Role};

use super::connector::detached_context;
use super::shape::Written;
use crate::plan::Delivery;
use crate::yaml::Problem;
use crate::{Behaviour, FAILURE_STORE, Plan};

/// Tells Kafka sources what the flow needs of them, and the sinks of an exactly-once flow their staging.
pub fn link(plan: &mut Plan, nodes: &[Written], previous: Option<&Plan>) -> Result<(), Problem> {
    plan.warnings.extend(unshared_state(plan));
    let exactly_once = plan.delivery == Delivery::ExactlyOnce;
    if exactly_once {
        check_exactly_once(plan, nodes)?;
    }
    // Nodes that a reload keeps must go on meeting those that it replaces.
    let kept = previous.and_then(|plan| sources(plan).find_map(|(_, it)| it.needs.staging.clone()));
    let staging = exactly_once.then(|| kept.unwrap_or_default());

    let mut linked = Vec::new();

    let sink = staged_sinks(plan).next().map(|(_, sink)| Box::new(sink.connection()));
    for (name, config) in sources(plan) {
        let (stateful, behind_queues) = stateful_nodes(&plan.graph, name);
        let logged = match config.state {
            StateHome::Changelog => stateful.clone(),
            StateHome::Local => Vec::new(),
        };
        let id_is_given = sink
            .iter()
            .map(|it| &it.config)
            .chain([&config.config])
            .any(|it| it.contains_key(TRANSACTIONAL_ID));
        let shares_id = id_is_given && sources(plan).count() > 1;
        let needs = FlowNeeds {
            behind_queues,
            stateful,
            logged,
            staging: staging.clone(),
            sink: sink.clone(),
            shares_id,
        };
        if config.config.contains_key(TRANSACTIONAL_ID) && !needs.include_transactions() {
            return Err(needless_id(nodes, name));
        }
        let is_transactional = needs.include_transactions();
        let flow_name = plan.name.clone();
        let config = SourceConfig::Kafka(KafkaSourceConfig { needs, flow_name, ..config.clone() });
        if is_transactional && let Err(error) = config.open(&detached_context(name, &plan.base)) {
            return Err(problem(nodes, name, format!("`{name}`: {error:#}")));
        }
        linked.push((name.clone(), Behaviour::Source(config)));
    }
    for (name, config) in sinks(plan) {
        let staging = staging.clone().filter(|_| !plan.at_least_once.contains(name));
        if config.config.contains_key(TRANSACTIONAL_ID) && staging.is_none() {
            return Err(needless_id(nodes, name));
        }
        let config = SinkConfig::Kafka(KafkaSinkConfig { staging, ..config.clone() });
        linked.push((name.clone(), Behaviour::Sink(config)));
    }
    plan.behaviours.extend(linked);
    Ok(())
}

fn check_exactly_once(plan: &Plan, nodes: &[Written]) -> Result<(), Problem> {
    let refuse = |name: &str, cause: String, help: &str| {
        Err(problem(nodes, name, format!("this flow cannot be exactly-once: `{name}` {cause}"))
            .help(help))
    };
    let is_kafka_source = |name: &str| sources(plan).any(|(own, _)| **own == *name);
    for spec in plan.graph.nodes() {
        let name = &*spec.name;
        if name == FAILURE_STORE {
            // A Kafka source has no failures of its own.
            if let Some(input) = spec.inputs.iter().find(|input| !is_kafka_source(&input.node)) {
                let cause = "sends what fails to the failure store, outside the transaction".into();
                return refuse(
                    &input.node,
                    cause,
                    "name a Kafka sink in `failures:`, or give the node `hold: all`",
                );
            }
        } else if spec.inputs.is_empty() && spec.role != Role::Sink && !is_kafka_source(name) {
            let cause =
                "is not a Kafka source, so what it has read cannot be committed in a transaction"
                    .into();
            return refuse(name, cause, "bring its records into a topic with another flow");
        } else if spec.settings.queue.durable {
            let cause = "has a durable queue, which lies outside the transaction".into();
            return refuse(
                name,
                cause,
                "remove `durable`: Kafka keeps each record until it is done",
            );
        } else if spec.role == Role::Sink
            && !plan.at_least_once.contains(name)
            && !sinks(plan).any(|(own, _)| **own == *name)
        {
            let cause = "writes outside Kafka, and a replay would write there again".into();
            return refuse(
                name,
                cause,
                "give the sink `delivery: at-least-once` if that does no harm",
            );
        }
    }

    let first = staged_sinks(plan).next();
    for ((name, sink), (first, usual)) in staged_sinks(plan).zip(first.into_iter().cycle()) {
        if sink.connection() != usual.connection() {
            let cause = format!(
                "differs from `{first}` in `brokers`, `config` or its login, and they share one producer"
            );
            return refuse(
                name,
                cause,
                "give them the same settings, or one of them `delivery: at-least-once`",
            );
        }
    }
    for (name, source) in sources(plan) {
        if let Some((sink, _)) = first.filter(|(_, sink)| sink.brokers != source.brokers) {
            let cause = format!(
                "has other `brokers` than `{sink}`, and a transaction cannot span two clusters"
            );
            return refuse(name, cause, "give them the same `brokers`");
        }
        if let (StateHome::Local, [node, ..]) =
            (source.state, &stateful_nodes(&plan.graph, name).0[..])
        {
            let cause = format!(
                "has `state: local`, which leaves the state of `{node}` outside the transaction"
            );
            return refuse(name, cause, "remove `state: local`");
        }
    }
    Ok(())
}

/// The stateful nodes that a source feeds: those whose state can follow a partition to another host,
/// and those at or after a durable queue, whose state stays with its entries.
fn stateful_nodes(graph: &Graph, source: &str) -> (Vec<Arc<str>>, Vec<Arc<str>>) {
    let nodes = graph.nodes();
    let durable = (0..nodes.len()).filter(|&index| nodes[index].settings.queue.durable);
    let staying: BTreeSet<_> =
        durable.flat_map(|index| graph.downstream(index).iter().copied().chain([index])).collect();
    let fed = graph.index_of(source).into_iter().flat_map(|index| graph.downstream(index));
    let stateful: BTreeMap<_, _> = fed
        .filter(|&&index| nodes[index].stateful)
        .map(|&it| (nodes[it].name.clone(), it))
        .collect();
    stateful.keys().cloned().partition(|name| !staying.contains(&stateful[name]))
}

fn unshared_state(plan: &Plan) -> Vec<String> {
    let nodes = plan.graph.nodes();
    let warning = |(index, spec): (usize, &Arc<NodeSpec>)| {
        let feeds = |&(source, it): &(usize, &Arc<NodeSpec>)| {
            it.role == Role::Source && plan.graph.downstream(source).contains(&index)
        };
        let feeders: Vec<_> =
            nodes.iter().enumerate().filter(feeds).map(|(_, it)| &it.name).collect();
        let has_several_topics = |name: &Arc<str>| {
            let config = sources(plan).find(|(own, _)| *own == name);
            config.is_some_and(|(_, it)| it.topics.len() > 1 || it.topics[0].starts_with('^'))
        };
        let what = match feeders[..] {
            [] => return None,
            [source] => {
                has_several_topics(source).then(|| format!("several topics of `{source}`"))?
            }
            [first, second, ..] => format!("both `{first}` and `{second}`"),
        };
        Some(format!(
            "`{}` keeps state and is fed by {what}, whose lanes do not share it. To share it, write them \
             to one topic first, keyed so that records which belong together have one partition",
            spec.name
        ))
    };
    nodes.iter().enumerate().filter(|(_, spec)| spec.stateful).filter_map(warning).collect()
}

fn sources(plan: &Plan) -> impl Iterator<Item = (&Arc<str>, &KafkaSourceConfig)> {
    plan.behaviours.iter().filter_map(|(name, behaviour)| match behaviour {
        Behaviour::Source(SourceConfig::Kafka(config)) => Some((name, config)),
        _ => None,
    })
}

fn sinks(plan: &Plan) -> impl Iterator<Item = (&Arc<str>, &KafkaSinkConfig)> {
    plan.behaviours.iter().filter_map(|(name, behaviour)| match behaviour {
        Behaviour::Sink(SinkConfig::Kafka(config)) => Some((name, config)),
        _ => None,
    })
}

/// Those whose output goes into transactions.
fn staged_sinks(plan: &Plan) -> impl Iterator<Item = (&Arc<str>, &KafkaSinkConfig)> {
    sinks(plan).filter(|(name, _)| {
        plan.delivery == Delivery::ExactlyOnce && !plan.at_least_once.contains(*name)
    })
}

fn needless_id(nodes: &[Written], name: &str) -> Problem {
    problem(nodes, name, format!("`{name}` has a `{TRANSACTIONAL_ID}`, and uses no transactions"))
        .help("write `delivery: exactly-once` at the top of the file, or remove the property")
}

fn problem(nodes: &[Written], name: &str, message: String) -> Problem {
    let span = nodes.iter().find(|node| node.name == name).map(|node| node.node.span.clone());
    Problem { span, ..Problem::new(message) }
}
