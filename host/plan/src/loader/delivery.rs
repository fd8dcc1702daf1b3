//! Whether a flow can be exactly-once.

use std::sync::Arc;

use headrace_connector::SinkConnection;
use headrace_core::{NodeSpec, Role};

use super::shape::{Written, problem_at};
use crate::yaml::Problem;
use crate::{Behaviour, Delivery, FAILURE_STORE, Plan};

/// Refuses a flow in which something lies outside the sources' transactions. Each source may have
/// objections of its own, once it is told what the flow needs.
pub fn check_exactly_once(plan: &Plan, nodes: &[Written]) -> Result<(), Problem> {
    let outside = plan.graph.nodes().iter().find_map(|spec| outside_transactions(plan, spec));
    let Some((name, cause, help)) = outside.or_else(|| second_connection(plan)) else {
        return Ok(());
    };
    let message = format!("this flow cannot be exactly-once: `{name}` {cause}");
    Err(problem_at(nodes, &name, message).help(help))
}

/// The sinks whose output goes into transactions.
pub fn transactional_sinks(plan: &Plan) -> impl Iterator<Item = (&Arc<str>, SinkConnection)> {
    plan.behaviours.iter().filter_map(|(name, behaviour)| match behaviour {
        Behaviour::Sink(config, _)
            if plan.delivery == Delivery::ExactlyOnce && !plan.at_least_once.contains(name) =>
        {
            Some((name, config.connector().connection()?))
        }
        _ => None,
    })
}

/// A node's name, the rest of a sentence about it, and advice.
type Fault = (Arc<str>, String, &'static str);

fn outside_transactions(plan: &Plan, spec: &NodeSpec) -> Option<Fault> {
    let mut name = spec.owner();
    let (cause, help) = if **name == *FAILURE_STORE {
        name = plan.first_to_store_failures()?;
        (
            "sends what fails to the failure store, outside the transaction".into(),
            "name a sink in `failures:`, or give the node `hold: all`",
        )
    } else if spec.inputs.is_empty()
        && spec.role != Role::Sink
        && !spec.fills_tables
        && !plan.abilities(&spec.name).is_some_and(|it| it.has_transactions)
    {
        (
            "cannot commit what it has read in a transaction".into(),
            "bring its records into a topic with another flow",
        )
    } else if spec.settings.queue.durable {
        (
            "has a durable queue, which lies outside the transaction".into(),
            "remove `durable`: the source keeps each record until it is done",
        )
    } else if let Behaviour::Sink(config, _) = &plan.behaviours[name]
        && !plan.at_least_once.contains(name)
        && config.connector().connection().is_none()
        && spec.rolls_after.is_none()
    {
        (
            format!(
                "is a `{}` sink, which writes outside the transaction, so a replay would write again",
                config.key()
            ),
            "give the sink `delivery: at-least-once` if that does no harm",
        )
    } else {
        return None;
    };
    Some((name.clone(), cause, help))
}

fn second_connection(plan: &Plan) -> Option<Fault> {
    let mut sinks = transactional_sinks(plan);
    let (first, usual) = sinks.next()?;
    let (name, _) = sinks.find(|(_, connection)| *connection != usual)?;
    Some((
        name.clone(),
        format!(
            "differs from `{first}` in its servers, its `config` or its login, and they share one connection"
        ),
        "give them the same settings, or one of them `delivery: at-least-once`",
    ))
}
