use hyper::Method;

use crate::admin::client::Client;
use crate::admin::versions::Restored;
use crate::exit::{Outcome, Status};
use crate::output;
use crate::stored::Location;

/// Put a processor of a running flow back on its previous version
///
/// The previous version is the plugin and the properties that the node had before its last reload.
/// It stays in charge until the node's plugin or properties change again, or the run ends. A rollback
/// is refused if the new version has written state, or has another `allow`, `sha256`, secret or set
/// of relationships.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace rollback flow.yaml enrich")]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// The processor
    node: String,
}

impl Args {
    pub fn run(self) -> Outcome {
        let Restored { node, plugin } =
            Client::new(&self.location)?.ask(Method::POST, &["nodes", &self.node, "rollback"])?;
        output::print(format_args!(
            "rolled back {node}, which now runs {}\n\
             Its files or its tag still have the withdrawn version, and a restart would run that.",
            headrace_sandbox::identity(&plugin.digest, &plugin.version)
        ))?;
        Ok(Status::Done)
    }
}
