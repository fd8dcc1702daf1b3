//! `pause` and `resume`.

use hyper::Method;

use crate::admin::api::Steered;
use crate::admin::client::Client;
use crate::exit::{Outcome, Status};
use crate::output;
use crate::stored::Location;

/// Pause a node of a running flow, or all its sources
///
/// A paused node finishes its session and starts no other, and its records stay queued. A pause
/// lasts through reloads, and ends with `resume` or with the run.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace pause flow.yaml publish")]
pub struct Pause {
    #[command(flatten)]
    location: Location,
    /// The node [default: every source, so that the flow empties]
    node: Option<String>,
}

/// Resume a paused node of a running flow, or all of them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace resume flow.yaml publish")]
pub struct Resume {
    #[command(flatten)]
    location: Location,
    /// The node [default: every node that is paused]
    node: Option<String>,
}

impl Pause {
    pub fn run(self) -> Outcome {
        steer(&self.location, self.node.as_deref(), "pause")
    }
}

impl Resume {
    pub fn run(self) -> Outcome {
        steer(&self.location, self.node.as_deref(), "resume")
    }
}

fn steer(location: &Location, node: Option<&str>, verb: &str) -> Outcome {
    let path = node.map_or_else(|| vec![verb], |node| vec!["nodes", node, verb]);
    let Steered { nodes } = Client::new(location)?.ask(Method::POST, &path)?;
    match &nodes[..] {
        [] => output::print(format_args!("there is no node to {verb}"))?,
        nodes => output::print(format_args!("{verb}d {}", nodes.join(", ")))?,
    }
    Ok(Status::Done)
}
