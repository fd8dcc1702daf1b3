//! Collects the files that a Python plugin carries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use headrace_sandbox::{MAX_CARRIED_BYTES, carry_files};

use super::{Report, private};

/// The build names this many of the project's files, and counts the rest.
const SHOWN: usize = 20;

/// For each path in the plugin, the file on this machine.
#[derive(Default)]
pub(super) struct Files(BTreeMap<PathBuf, PathBuf>);

impl Files {
    /// Adds all that is in `folder`, for the guest to find at `place`.
    pub fn add_folder(&mut self, place: &Path, folder: &Path) -> Result<()> {
        for path in children(folder)? {
            let place = place.join(path.strip_prefix(folder)?);
            if path.is_dir() {
                self.add_folder(&place, &path)?;
            } else {
                self.0.insert(place, path);
            }
        }
        Ok(())
    }

    /// Adds what the report asks for, and says what is carried and what is left out.
    pub fn add_project(&mut self, place: &Path, root: &Path, report: &Report) -> Result<()> {
        let mut chosen: BTreeSet<_> = report.forced.iter().cloned().collect();
        let mut left_out = BTreeMap::new();
        let mut pending: Vec<_> = report.wanted.iter().chain(&report.modules).cloned().collect();
        while let Some(path) = pending.pop() {
            if chosen.contains(&path) || report.excluded.iter().any(|it| path.starts_with(it)) {
                continue;
            }
            let parts = path.ancestors().filter(|part| !part.as_os_str().is_empty());
            let private = parts
                .filter_map(|part| {
                    Some((part.to_owned(), private::reason(root, &root.join(part))?))
                })
                .last();
            let full = root.join(&path);
            if let Some((part, reason)) = private {
                left_out.insert(part, reason);
            } else if full.is_dir() {
                for child in children(&full)? {
                    pending.push(child.strip_prefix(root)?.to_owned());
                }
            } else if full.is_file() {
                chosen.insert(path);
            }
        }

        for (path, reason) in &left_out {
            eprintln!("Leaving out {}: {reason}", path.display());
        }
        if !left_out.is_empty() {
            eprintln!(
                "To carry such a file, add its path to `include` under [tool.headrace] in pyproject.toml"
            );
        }
        announce(chosen.iter().filter(|path| *path != Path::new("processor.py")));
        self.0.extend(chosen.iter().map(|path| (place.join(path), root.join(path))));
        Ok(())
    }

    pub fn carry_in(self, plugin: &mut Vec<u8>) -> Result<()> {
        let read = |(place, path): (PathBuf, PathBuf)| {
            let mut content = Vec::new();
            // One byte past the limit is enough for the file to be refused.
            File::open(&path)
                .and_then(|file| file.take(MAX_CARRIED_BYTES + 1).read_to_end(&mut content))
                .with_context(|| format!("cannot read {}", path.display()))?;
            Ok((place.to_string_lossy().into_owned(), content))
        };
        carry_files(plugin, self.0.into_iter().map(read))
    }
}

fn announce<'a>(paths: impl Iterator<Item = &'a PathBuf>) {
    let mut names: Vec<_> = paths.map(|path| path.display().to_string()).collect();
    if names.len() > SHOWN {
        let rest = names.split_off(SHOWN).len();
        names.push(format!("and {rest} more"));
    }
    if !names.is_empty() {
        eprintln!("Carrying {}", names.join(", "));
    }
}

/// What is in a folder, other than what Python and editors leave there.
fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !(name == "__pycache__" || name == ".DS_Store" || name.ends_with('~')) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}
