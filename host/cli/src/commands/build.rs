use std::path::PathBuf;

use crate::exit::{OrBadInput, Outcome, Status};
use crate::project::Project;

/// Build a processor's project into processor.wasm
#[derive(clap::Args)]
#[command(after_help = "Example:
  headrace build greet")]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Args {
    pub fn run(self) -> Outcome {
        Project::open(&self.dir).or_bad_input()?.build()?;
        Ok(Status::Done)
    }
}
