//! Rollbacks: how the status shows one, and the route that asks for one.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use headrace_core::{ClockOffset, Role};
use serde::{Deserialize, Serialize};

use super::api::{Answer, Refusal, Running, find};
use super::status::Plugin;
use crate::stored::timestamp;

/// Why a node runs its previous version, and not what its files say.
#[derive(Serialize, Deserialize)]
pub struct RolledBack {
    /// For people.
    pub text: String,
    pub since: String,
    /// It is false if an operator asked for it.
    pub automatic: bool,
    /// The digest of the plugin that was withdrawn.
    pub withdrawn: Option<String>,
}

/// The answer to a rollback.
#[derive(Serialize, Deserialize)]
pub struct Restored {
    pub node: String,
    /// What the node runs now.
    pub plugin: Plugin,
}

impl RolledBack {
    pub fn new(rollback: &headrace_core::Rollback, clock: ClockOffset) -> Self {
        Self {
            text: format!("rolled back to its previous version {rollback}"),
            since: timestamp(clock.to_system(rollback.at)),
            automatic: rollback.score.is_some(),
            withdrawn: rollback.plugin.as_deref().map(str::to_owned),
        }
    }
}

pub(super) async fn roll_back(running: Running, Path(node): Path<String>) -> Answer<Restored> {
    let refused = |why: &dyn std::fmt::Display| {
        Refusal::new(StatusCode::CONFLICT, format!("cannot roll back `{node}`: {why}"))
    };
    if find(&running.flow.plan(), &node)?.role != Role::Processor {
        return Err(refused(&"only a processor has versions"));
    }
    let version = running.flow.roll_back(&node).map_err(|error| refused(&error))?;
    let plugin = version.plugin();
    let (version, digest) = (plugin.description().version.clone(), plugin.digest().to_owned());
    Ok(Json(Restored { node, plugin: Plugin { version, digest } }))
}
