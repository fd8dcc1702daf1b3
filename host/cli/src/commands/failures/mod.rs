pub mod causes;
pub mod change;
mod export;
mod id;
mod letter_changes;
mod letters;
mod selection;
pub mod view;

use crate::exit::Outcome;

const AFTER_HELP: &str = "\
Example:
  headrace failures causes flow.yaml
  headrace failures list flow.yaml --text 4711
  headrace failures export flow.yaml 7 --format test > bug.test.yaml
  headrace failures replay flow.yaml --node decode";

/// Count, list, export, replay or drop the records in a flow's failure store or dead-letter topic
///
/// These commands work whether or not the flow is running.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Causes(causes::Causes),
    List(view::List),
    Show(view::Show),
    Export(export::Export),
    Replay(change::Replay),
    Drop(change::Remove),
}

impl Args {
    pub fn run(self) -> Outcome {
        match self.action {
            Action::Causes(args) => args.run(),
            Action::List(args) => args.run(),
            Action::Show(args) => args.run(),
            Action::Export(args) => args.run(),
            Action::Replay(args) => args.run(),
            Action::Drop(args) => args.run(),
        }
    }
}
