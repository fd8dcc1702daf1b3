use std::io::{self, IsTerminal};
use std::path::Path;

use crate::exit::Outcome;
use crate::trial::Trial;

/// Run one plugin over standard input, with no flow file
///
/// Records sent to `success` go to standard output, and all others to standard error. Each record
/// gets one attempt, and no state is kept. The exit status is 1 if a record failed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace try jq --with 'filter={id, name}' < users.jsonl")]
pub struct Args {
    #[command(flatten)]
    trial: Trial,
}

impl Args {
    pub fn run(self) -> Outcome {
        if io::stdin().is_terminal() {
            tracing::info!("type a record on each line, and Ctrl-D to end");
        }
        self.trial.run(Path::new("-"))
    }
}
