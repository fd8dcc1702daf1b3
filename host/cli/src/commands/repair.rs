use headrace_store::{Damage, Lost, Repair};

use crate::exit::{Outcome, Status};
use crate::output;
use crate::run::words;
use crate::stored::{self, Location};

/// Set aside what is damaged in a stopped flow's data directory, so that the rest can go on
///
/// It reads every queued and failed record. Damaged ones are never delivered: their bytes are kept
/// under `damaged/` in the data directory. If you have a backup, restore that instead.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace repair flow.yaml --dry-run")]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// Only say what is damaged, and exit with status 1 if anything is
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let repair = Repair::examine(&self.location.path())?;
        repair.damage().iter().try_for_each(|damage| output::print(describe(damage)))?;
        if repair.damage().is_empty() {
            output::print("no queued or failed record is damaged")?;
        } else if self.dry_run {
            output::print("nothing was changed: without --dry-run, this is set aside")?;
            return Ok(Status::Failed);
        } else {
            let aside = repair.set_aside(stored::now())?;
            output::print(format_args!("set aside in {}: the flow can run", aside.display()))?;
        }
        Ok(Status::Done)
    }
}

fn describe(damage: &Damage) -> String {
    let lost = match &damage.lost {
        Lost::Commits => "whatever was stored last".to_owned(),
        Lost::Entry { node, lane, records, .. } => {
            format!("{} of the lane `{lane}`, queued for `{node}`", words::records(*records))
        }
        Lost::Failure { id, node } => format!("failure {id}, of `{node}`"),
    };
    headrace_sandbox::sanitize(&format!("damaged: {lost} ({})", damage.cause))
}
