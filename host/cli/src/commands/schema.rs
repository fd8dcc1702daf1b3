use crate::exit::{Outcome, Status};
use crate::output;

/// Print the flow file's JSON Schema, for completion and checks in an editor
#[derive(clap::Args)]
#[command(after_help = "Example:
  headrace schema > flow.schema.json

Then start a flow file with this line:
  # yaml-language-server: $schema=flow.schema.json")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Outcome {
        output::print(format_args!("{:#}", headrace_plan::schema()))?;
        Ok(Status::Done)
    }
}
