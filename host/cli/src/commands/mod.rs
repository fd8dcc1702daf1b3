//! The list of commands. Each has a file with its `Args`, whose doc comment is its help.

mod completions;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Completions(args) => args.run(),
        }
    }
}
