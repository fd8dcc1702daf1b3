//! The list of commands. Each has a file with its `Args`, whose doc comment is its help.

mod build;
mod check;
mod completions;
mod dev;
mod diff;
pub mod failures;
mod graph;
mod inspect;
mod new;
mod pause;
mod plugins;
mod push;
mod repair;
mod rollback;
mod run;
mod schema;
mod status;
mod tap;
mod test;
pub mod trace;
mod try_plugin;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Args),
    Check(check::Args),
    Test(test::Args),
    Try(try_plugin::Args),
    Graph(graph::Args),
    Status(status::Args),
    Tap(tap::Args),
    Diff(diff::Args),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Rollback(rollback::Args),
    Failures(failures::Args),
    Trace(trace::Args),
    Repair(repair::Args),
    Plugins(plugins::Args),
    Inspect(inspect::Args),
    Schema(schema::Args),
    New(new::Args),
    Build(build::Args),
    Dev(dev::Args),
    Push(push::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Run(args) => args.run(),
            Self::Check(args) => args.run(),
            Self::Test(args) => args.run(),
            Self::Try(args) => args.run(),
            Self::Graph(args) => args.run(),
            Self::Status(args) => args.run(),
            Self::Tap(args) => args.run(),
            Self::Diff(args) => args.run(),
            Self::Pause(args) => args.run(),
            Self::Resume(args) => args.run(),
            Self::Rollback(args) => args.run(),
            Self::Failures(args) => args.run(),
            Self::Trace(args) => args.run(),
            Self::Repair(args) => args.run(),
            Self::Plugins(args) => args.run(),
            Self::Inspect(args) => args.run(),
            Self::Schema(args) => args.run(),
            Self::New(args) => args.run(),
            Self::Build(args) => args.run(),
            Self::Dev(args) => args.run(),
            Self::Push(args) => args.run(),
            Self::Completions(args) => args.run(),
        }
    }
}
