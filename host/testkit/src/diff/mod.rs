//! `headrace diff`: a candidate is given copies of a node's sessions, and what the two versions make of
//! each record is compared.
//!
//! The sessions come from a running flow ([`LiveDiff`]), or from a simulation that reads a file
//! ([`FileDiff`]). The node's own version is called the *running* one in both.

mod backlog;
mod candidate;
mod cases;
mod compare;
mod comparer;
mod file;
mod json;
mod live;
mod outcome;
mod report;
mod tally;
mod test_file;

use std::sync::Arc;
use std::time::Duration;

pub use file::FileDiff;
use headrace_core::{NodeSpec, Role};
use headrace_plan::yaml::Problem;
use headrace_plan::{Plan, PluginSource, Version};
use headrace_sandbox::{Plugin, Sandbox};
pub use json::ignored_path;
pub use live::LiveDiff;
pub use report::{DiffReport, Difference, Example, Failure, PluginName};
use serde::{Deserialize, Serialize};
pub use test_file::{Export, test_file};

/// What the operator asks of a diff.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiffOptions {
    /// The candidate's plugin as the operator named it. With none, it is the node's own.
    pub plugin: Option<String>,
    /// `key=value` arguments, as are those of `set`.
    pub with: Vec<String>,
    pub set: Vec<String>,
    /// Each as [`ignored_path`] returns it.
    pub ignore: Vec<String>,
    pub limit: Option<u64>,
    pub duration: Option<Duration>,
    /// Whether the examples are also wanted as test cases.
    pub exports: bool,
}

impl DiffOptions {
    /// Compiles the candidate's plugin, whose file has these bytes.
    fn compile(
        &self,
        sandbox: &Sandbox,
        bytes: &[u8],
    ) -> Result<Option<(PluginSource, Plugin)>, Problem> {
        let Some(name) = &self.plugin else { return Ok(None) };
        let source = PluginSource::new(name, "".as_ref());
        source.compile(sandbox, bytes).map(|plugin| Some((source, plugin)))
    }
}

/// The processor with this name, as the flow file has it.
fn processor<'a>(plan: &'a Plan, name: &str) -> Result<(&'a NodeSpec, &'a Arc<Version>), Problem> {
    let names: Vec<_> = plan.versions.keys().collect();
    let spec = plan.as_written.index_of(name).map(|index| &*plan.as_written.nodes()[index]);
    match spec {
        Some(spec) if spec.role == Role::Processor => Ok((spec, &plan.versions[name])),
        Some(_) => Err(Problem::new(format!("`{name}` is no processor, so it has no versions"))),
        None => Err(Problem::unknown("processor", name, &names)),
    }
}

/// Whether sensitive records can reach the node, or one of the tables that the candidate reads.
fn is_sensitive(plan: &Plan, candidate: &NodeSpec) -> bool {
    let reached = plan.graph.reached_by_sensitive();
    candidate.tables.iter().chain([&candidate.name]).any(|name| reached.contains(name))
}

/// The CPU time that this thread has used. Guests run on the threads that call them.
fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::try_from(time).unwrap_or_default()
}
