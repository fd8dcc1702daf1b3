use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::exit::{Outcome, Status};
use crate::project::{Language, Project};

/// Start a processor: a small project with its source, tests and a flow
#[derive(clap::Args)]
#[command(after_help = "Example:
  headrace new greet --lang python")]
pub struct Args {
    /// The folder to create. Its last part names the processor
    #[arg(value_name = "NAME", value_parser = new_folder)]
    folder: PathBuf,
    /// The language to write it in
    #[arg(long, ignore_case = true)]
    lang: Language,
}

impl Args {
    pub fn run(self) -> Outcome {
        Project::create(&self.folder, self.lang)?;
        eprintln!(
            "Created {}. The processor is in {}. From that folder:\n\n  \
             headrace build            builds processor.wasm\n  \
             headrace test             runs the cases in processor.test.yaml\n  \
             headrace run flow.yaml    runs it in a flow\n  \
             headrace dev              rebuilds and reruns the sample on each save",
            self.folder.display(),
            self.lang.source()
        );
        Ok(Status::Done)
    }
}

/// The name goes into source code and manifests, so it must be one that every language accepts.
fn new_folder(text: &str) -> Result<PathBuf> {
    let folder = PathBuf::from(text);
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|next| next.is_ascii_alphanumeric() || matches!(next, '-' | '_')),
        "a processor's name starts with a letter, and has only ASCII letters, digits, `-` and `_`"
    );
    if folder.exists() {
        let mut entries =
            folder.read_dir().context("it exists, and is not a folder that can be read")?;
        ensure!(entries.next().is_none(), "that folder exists and is not empty");
    }
    Ok(folder)
}
