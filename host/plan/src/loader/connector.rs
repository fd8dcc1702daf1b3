//! Checks the settings of sources and sinks, by opening them as a run would.

use std::path::Path;

use headrace_connector::{Context, FlowNeeds, Objection};
use headrace_core::Role;

use super::shape::Written;
use crate::Behaviour;
use crate::yaml::Problem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    /// The rest of the flow is not known yet. If the connector [has needs](has_needs), it is checked
    /// again, and an [`Objection`] counts only then.
    OwnSettings,
    All,
}

/// Whether the rest of the flow can need anything of this node.
pub fn has_needs(behaviour: &Behaviour) -> bool {
    match behaviour {
        Behaviour::Source(..) => true,
        Behaviour::Sink(config, _) => {
            config.connector().connection().is_some() || config.connector().keeps_dead_letters()
        }
        _ => false,
    }
}

/// Reads the connector's settings, and gives it empty needs.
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
        _ => Ok(()),
    };
    let Err(error) = opened else { return Ok(()) };
    match error.downcast_ref() {
        Some(Objection { .. }) if checks == Checks::OwnSettings && has_needs(behaviour) => Ok(()),
        Some(Objection { cause, help }) => {
            Err(node.problem(format!("`{name}` {cause}")).help(*help))
        }
        None => {
            let place = written.connector().map_or(node, |entry| &entry.node);
            Err(place.problem(format!("`{name}`: {error:#}")))
        }
    }
}
