use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use notify::event::ModifyKind;
use notify::{Event, EventKind, RecursiveMode, Watcher};

use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::project::{PLUGIN, Project, exit_with_build, is_source};
use crate::run::signals::{self, Request};
use crate::trial::Trial;

/// An editor's save is several events. It is over when none has come for this long.
const QUIET: Duration = Duration::from_millis(100);

/// Rebuild a processor on each save, and show what it does to a sample
///
/// The sample runs as in `headrace try`: with one attempt, and with state that is thrown away.
/// SIGINT or SIGTERM stops it, and SIGHUP builds again.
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

/// What may be a reason to run the sample again.
enum Prompt {
    Saved(PathBuf),
    Hangup,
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

        let (sender, prompts) = mpsc::channel();
        obey_signals(sender.clone());
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            for path in event.into_iter().filter(is_save).flat_map(|event| event.paths) {
                sender.send(Prompt::Saved(path)).ok();
            }
        })?;
        let is_sample = |prompt: &Prompt| matches!(prompt, Prompt::Saved(path) if *path == sample);
        let needs_build = |prompt: &Prompt| match prompt {
            Prompt::Hangup => true,
            Prompt::Saved(path) => {
                *path != sample
                    && *path != project.sdk()
                    && path.starts_with(&project.root)
                    && is_source(path)
            }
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
            let first = prompts.iter().find(|prompt| is_sample(prompt) || needs_build(prompt));
            stale |= needs_build(&first.context("the watcher stopped")?);
            while let Ok(prompt) = prompts.recv_timeout(QUIET) {
                stale |= needs_build(&prompt);
            }
        }
    }
}

fn obey_signals(prompts: mpsc::Sender<Prompt>) {
    let had_terminal = io::stderr().is_terminal();
    // SIGHUP is also what a terminal sends when it closes, and then nobody is left to watch.
    let terminal_has_closed = move || had_terminal && !io::stderr().is_terminal();
    signals::handle(move |request| match request {
        Request::Reload if !terminal_has_closed() => _ = prompts.send(Prompt::Hangup),
        Request::Reload | Request::Stop => exit_with_build(Status::Done as i32),
    });
}

fn is_save(event: &Event) -> bool {
    !matches!(event.kind, EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)))
}
