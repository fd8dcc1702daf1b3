use std::path::PathBuf;

use headrace_core::Role;
use headrace_plan::{DataDirChoice, FAILURE_STORE, Loader, Plan, open_sandbox};

use crate::exit::{OrBadInput, Outcome, Status};
use crate::output;

/// Check a flow as `run` would, without reading a record or opening a source or a sink
///
/// This reads the flow file, loads its plugins, which may mean pulling them, and gives each its
/// properties. The exit status is 2 if `run` would refuse the flow.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace check flow.yaml")]
pub struct Args {
    /// The flow file
    flow: PathBuf,
    /// The data directory that `run` will be given. It is not opened
    #[arg(long, value_name = "DIR", env = "HEADRACE_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let loader = Loader::new(open_sandbox()?, DataDirChoice::of(self.data_dir.as_deref()));
        let plan = loader.load(&self.flow, None).or_bad_input()?;
        plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let counts =
            [(Role::Source, "source"), (Role::Processor, "processor"), (Role::Sink, "sink")]
                .map(|(role, noun)| output::count(nodes(&plan, role), noun));
        let tables = plan.behaviours.keys().filter_map(|name| plan.table(name)).count();
        let tables = (tables > 0).then(|| output::count(tables, "table"));
        let counts = Vec::from_iter(counts.into_iter().chain(tables));
        output::print(format_args!("{} is valid: {}", self.flow.display(), counts.join(", ")))?;
        Ok(Status::Done)
    }
}

fn nodes(plan: &Plan, role: Role) -> usize {
    let nodes = plan.as_written.nodes().iter().filter(|node| plan.table(&node.name).is_none());
    nodes.filter(|node| node.role == role && *node.name != *FAILURE_STORE).count()
}
