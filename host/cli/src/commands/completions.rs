use clap::CommandFactory;
use clap_complete::Shell;

use crate::exit::{Outcome, Status};
use crate::{Cli, output};

/// Print a script that completes Headrace's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:
  headrace completions bash > ~/.local/share/bash-completion/completions/headrace")]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "headrace", &mut script);
        output::print(String::from_utf8(script)?.trim_end())?;
        Ok(Status::Done)
    }
}
