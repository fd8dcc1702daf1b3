//! Checks the settings of sources and sinks, by opening them as a run would.

use std::path::Path;

use headrace_connector::{Context, FlowNeeds, Objection};
use headrace_core::Role;

use super::shape::Written;
use crate::Behaviour;
use crate::yaml::Problem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    /// The rest of the flow is not known yet, so an [`Objection`] to its needs does not count.
    OwnSettings,
    All,
}

/// Reads the connector's settings. Nothing is needed of it yet.
pub fn behaviour(written: &Written) -> Result<Behaviour, Problem> {
    Ok(match written.role {
        Role::Source => Behaviour::Source(written.node.part()?, FlowNeeds::default()),
        _ => Behaviour::Sink(written.node.part()?, FlowNeeds::default()),
    })
}

pub fn check(
    written: &Written,
    behaviour: &Behaviour,
    base: &Path,
    checks: Checks,
) -> Result<(), Problem> {
    let Written { name, node, .. } = *written;
    let context = |needs: &FlowNeeds| Context::detached(name, base, needs.clone());
    let opened = match behaviour {
        Behaviour::Source(config, needs) => config.connector().open(&context(needs)).map(drop),
        Behaviour::Sink(config, needs) => config.connector().open(&context(needs)).map(drop),
        Behaviour::Processor(_) | Behaviour::FailureStore => Ok(()),
    };
    let Err(error) = opened else { return Ok(()) };
    match error.downcast_ref() {
        Some(Objection { .. }) if checks == Checks::OwnSettings => Ok(()),
        Some(Objection { cause, help }) => {
            Err(node.problem(format!("`{name}` {cause}")).help(*help))
        }
        None => {
            let place = written.connector().map_or(node, |entry| &entry.node);
            Err(place.problem(format!("`{name}`: {error:#}")))
        }
    }
}
