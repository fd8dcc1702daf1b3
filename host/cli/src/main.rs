//! Runs data flows whose processors are sandboxed WebAssembly components.

mod admin;
mod allocator;
mod commands;
mod exit;
mod logging;
mod output;
mod project;
mod run;
mod stored;
mod trial;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;

const AFTER_HELP: &str = "\
Example:
  headrace run flow.yaml

Exit status:
  0  done
  1  a runtime error
  2  a bad flow or bad arguments
  3  done, but records went to the failure store";

/// Runs data flows whose processors are sandboxed WebAssembly components
#[derive(Parser)]
#[command(name = "headrace", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Options,
}

fn main() -> ExitCode {
    headrace_sandbox::serve_as_compiler();
    let cli = Cli::parse();
    cli.logging.install();
    let status = execute(cli.command).unwrap_or_else(|error| {
        cli.logging.report(&error);
        error.status()
    });
    ExitCode::from(status as u8)
}

fn execute(command: Command) -> exit::Outcome {
    // These two run until they are told to stop. A signal ends any other command in the usual way.
    if matches!(command, Command::Run(_) | Command::Dev(_)) {
        run::signals::catch()?;
    }
    // Started by librdkafka, OpenSSL would free its globals at exit, under clients that are closing.
    openssl_sys::init();
    command.run()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_help_has_an_example() {
        let mut commands = vec![super::Cli::command()];
        while let Some(command) = commands.pop() {
            let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(after.contains("headrace "), "`{}` has no example", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
