use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use headrace_plan::{PluginSource, open_sandbox};
use headrace_testkit::{Suite, Verdict};

use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::output::print;

/// Folders that hold other people's files, and a great many of them.
const SKIPPED: [&str; 2] = ["node_modules", "target"];

/// Check a plugin or a flow against test cases in YAML, in virtual time
///
/// The exit status is 1 if a case fails, and 2 if a test file is faulty.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  headrace test
  headrace test orders.test.yaml --case duplicate")]
pub struct Args {
    /// Test files, or folders to search for *.test.yaml
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Only the cases whose names contain this text
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// Test this plugin in place of the one that each file names
    #[arg(long)]
    plugin: Option<String>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (files, sandbox) = (self.files().or_bad_input()?, open_sandbox()?);
        let plugin = self.plugin.as_ref().map(|plugin| PluginSource::new(plugin, Path::new("")));
        let part = self.case.as_deref().unwrap_or_default();
        let (mut passed, mut failed) = (0, 0);
        for file in files {
            let mut suite = Suite::read(&file, &sandbox, plugin.as_ref()).or_bad_input()?;
            let cases = suite.names().into_iter().enumerate();
            for (nth, (index, name)) in cases.filter(|(_, name)| name.contains(part)).enumerate() {
                let verdict = suite.run(index).or_bad_input()?;
                if nth == 0 {
                    print(file.display())?;
                }
                let Verdict::Failed(report) = verdict else {
                    passed += 1;
                    print(format_args!("  ok    {name}"))?;
                    continue;
                };
                failed += 1;
                print(format_args!("  FAIL  {name}"))?;
                for line in report.iter().flat_map(|text| text.lines()) {
                    print(format_args!("        {line}"))?;
                }
            }
        }
        if passed + failed == 0 {
            return Err(Error::bad_input(anyhow!("no case has `{part}` in its name")));
        }
        print(format_args!("\n{passed} passed, {failed} failed"))?;
        Ok(if failed == 0 { Status::Done } else { Status::Failed })
    }

    fn files(&self) -> anyhow::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.paths {
            let found = if path.is_dir() { search(path)? } else { vec![path.clone()] };
            anyhow::ensure!(
                !found.is_empty(),
                "there is no *.test.yaml under `{}`",
                path.display()
            );
            files.extend(found);
        }
        Ok(files)
    }
}

fn search(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let unreadable = || format!("cannot search `{}`", folder.display());
    for entry in fs::read_dir(folder).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if name.starts_with('.') || SKIPPED.contains(&name.as_str()) {
            continue;
        } else if entry.file_type()?.is_dir() {
            files.extend(search(&path)?);
        } else if name.ends_with(".test.yaml") || name.ends_with(".test.yml") {
            files.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    files.sort();
    Ok(files)
}
