use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use notify::event::ModifyKind;
use notify::{Event, EventKind, RecursiveMode, Watcher};

use crate::exit::{Error, OrBadInput, Outcome};
use crate::project::{PLUGIN, Project, is_source};
use crate::trial::Trial;

/// An editor's save is several events. It is over when none has come for this long.
const QUIET: Duration = Duration::from_millis(100);

/// Rebuild a processor on each save, and show what it does to a sample
///
/// The sample runs as in `headrace try`: with one attempt, and with state that is thrown away.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace dev --with greeting=Hi")]
#[command(mut_arg("plugin", |plugin| {
    plugin.required(false).default_value(".").value_name("DIR").help("The project's folder")
}))]
pub struct Args {
    /// The records to run [default: sample.txt in the project]
    #[arg(long, value_name = "FILE")]
    sample: Option<PathBuf>,
    // Its `plugin` is the project's folder.
    #[command(flatten)]
    trial: Trial,
}

impl Args {
    pub fn run(self) -> Outcome {
        let project = Project::open(Path::new(&self.trial.plugin)).or_bad_input()?;
        let trial = Trial { plugin: project.root.join(PLUGIN).display().to_string(), ..self.trial };
        let sample = self.sample.unwrap_or_else(|| project.root.join("sample.txt"));
        let sample = sample
            .canonicalize()
            .with_context(|| {
                format!("cannot read {} (name the records with --sample)", sample.display())
            })
            .or_bad_input()?;

        let (sender, saves) = mpsc::channel();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            for path in event.into_iter().filter(is_save).flat_map(|event| event.paths) {
                sender.send(path).ok();
            }
        })?;
        let is_code = |path: &PathBuf| {
            *path != sample
                && *path != project.sdk()
                && path.starts_with(&project.root)
                && is_source(path)
        };

        let mut stale = true;
        loop {
            // Folder by folder, to stay out of the thousands that a toolchain installs.
            let folders = project.sources()?;
            for folder in folders.iter().map(|(folder, _)| folder.as_path()).chain(sample.parent())
            {
                watcher.watch(folder, RecursiveMode::NonRecursive)?;
            }
            let built = if stale { project.build() } else { Ok(()) };
            stale = built.is_err();
            if let Err(error) = built.map_err(Error::from).and_then(|()| trial.run(&sample)) {
                eprintln!("error: {error}");
            }

            eprintln!("Waiting for a change in {} (Ctrl-C to stop)", project.root.display());
            let first = saves.iter().find(|path| *path == sample || is_code(path));
            stale |= is_code(&first.context("the watcher stopped")?);
            while let Ok(path) = saves.recv_timeout(QUIET) {
                stale |= is_code(&path);
            }
        }
    }
}

fn is_save(event: &Event) -> bool {
    !matches!(event.kind, EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)))
}
