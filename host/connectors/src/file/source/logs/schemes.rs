//! Learning where rotation puts a log's copies, if that is not beside it under a usual name.
//!
//! `app.2.log` or `old/app.log.2` may be a copy of `app.log`, or belong to another program. Such
//! names count as rotated only once a text of the log has been found under one of them. The log
//! then waits for the next look, which treats them like any other rotated copies.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::Look;
use super::names::{self, Form, Suffix};
use super::survey::{LogFile, Name, entries, file_name};
use crate::file::folder_of;
use crate::file::source::find::{Found, Pattern};
use crate::file::source::handle::changed;

/// A folder, and a form of name in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scheme {
    pub folder: PathBuf,
    pub form: Form,
}

impl Scheme {
    /// The scheme by which the file at `place` would be a copy of `log`, unless it is the usual one.
    pub fn of(place: &Path, log: &Path) -> Option<(Self, Suffix)> {
        let (folder, home) = (folder_of(place), folder_of(log));
        let mut origins = names::possible_origins(file_name(place)).into_iter();
        let (_, suffix, form) = origins.find(|(origin, ..)| origin == file_name(log))?;
        let is_scheme =
            if folder == home { form != Form::Usual } else { folder.parent() == Some(home) };
        (is_scheme && suffix != Suffix::OnlyCompressed)
            .then(|| (Self { folder: folder.into(), form }, suffix))
    }
}

/// Whether `path` matches the copy at `place`, compressed or not. It then follows such copies as
/// logs of their own, and a scheme would have them read twice. `label` is how it matches the log.
pub fn is_followed_apart(pattern: &Pattern, place: &Path, log: &Path, label: &Path) -> bool {
    let within = place.strip_prefix(folder_of(log)).unwrap_or(place);
    let plain = names::uncompressed(file_name(place)).unwrap_or(file_name(place));
    let paths = [place.into(), folder_of(label).join(within)];
    let with = |path: &PathBuf, ending| path.with_file_name(format!("{plain}{ending}"));
    paths.iter().any(|path| ["", ".gz", ".zst"].iter().any(|it| pattern.matches(&with(path, it))))
}

/// For each folder, the files in it and in its subfolders, by the name of the log that they may be
/// copies of. A folder is listed when a live log's text is first missed there, once in a look.
#[derive(Default)]
pub struct Surroundings(HashMap<PathBuf, HashMap<OsString, Vec<PathBuf>>>);

impl Surroundings {
    fn of(&mut self, log: &Path) -> io::Result<Vec<PathBuf>> {
        let home = folder_of(log);
        if !self.0.contains_key(home) {
            let mut all = Vec::new();
            for entry in entries(home)? {
                if entry.file_type()?.is_dir() {
                    all.extend(entries(&entry.path())?.iter().map(|entry| entry.path()));
                } else {
                    all.push(entry.path());
                }
            }
            let mut by_log = HashMap::<_, Vec<_>>::new();
            for path in all.iter().filter(|path| path.to_str().is_some()) {
                for (origin, ..) in names::possible_origins(file_name(path)) {
                    by_log.entry(origin.into()).or_default().push(path.clone());
                }
            }
            self.0.insert(home.into(), by_log);
        }
        Ok(self.0[home].get(log.file_name().unwrap_or_default()).cloned().unwrap_or_default())
    }
}

impl Look<'_> {
    /// The files that would be copies of the log under a scheme that it does not have yet.
    pub(super) fn possible_copies(&mut self, log: &Path) -> io::Result<Vec<LogFile>> {
        let mut files = Vec::new();
        for path in self.surroundings.of(log)? {
            if Scheme::of(&path, log).is_none() {
                continue;
            }
            // The copies in a subfolder that has a log of this name are that log's.
            let twin = path.with_file_name(file_name(log));
            if twin != log && twin.exists() {
                continue;
            }
            // It may have been compressed since it was listed, and the result not be in the list.
            path.symlink_metadata().map_err(|_| changed())?;
            files.extend(Found::at(path).map(|found| self.file_of(log, found)));
        }
        files.retain(|file| file.name == Name::Unrelated && file.matched.is_none());
        Ok(files)
    }

    /// Notes that `file` has a text of the log. Returns whether that shows a new scheme.
    pub(super) fn learn_from(&mut self, file: &LogFile, log: &Path, label: &Path) -> bool {
        let place = &file.found.path;
        let Some((scheme, suffix)) = Scheme::of(place, log) else { return false };
        if !is_followed_apart(self.pattern, place, log, label) {
            return self.state.folders.schemes.entry(log.into()).or_default().insert(scheme);
        }
        if file.matched.is_none() && !matches!(suffix, Suffix::Counter(..=1)) {
            self.warn_once(log, "has rotated copies of which `path` matches only some");
        }
        false
    }

    fn warn_once(&mut self, log: &Path, problem: &'static str) {
        if self.state.warned.insert((log.into(), problem)) {
            let (node, shown) = (&self.setup.node, self.setup.relative(log).display());
            tracing::warn!(%node, "{shown} {problem}, so lines may be missing");
        }
    }
}
