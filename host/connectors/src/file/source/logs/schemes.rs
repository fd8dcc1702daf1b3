//! Learning where rotation puts a log's copies, if that is not beside it under a usual name.
//!
//! `app.2.log` or `old/app.log.2` may be a copy of `app.log`, or belong to another program. Such
//! names count as rotated only once the log has been seen to be rotated to one of them. Until then,
//! each such file that `path` matches is a log of its own. When a scheme is learned, the logs
//! concerned wait for the next look, which treats those files like any other rotated copies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::Look;
use super::names::{self, Form, Suffix};
use super::places::resolve;
use super::survey::file_name;
use crate::file::folder_of;
use crate::file::source::catalog::Catalog;
use crate::file::source::find::Found;

/// A folder, and a form of name in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scheme {
    pub folder: PathBuf,
    pub form: Form,
}

impl Scheme {
    /// The scheme by which the file at `place` would be a copy of `log`, unless it is the usual one.
    pub fn of(place: &Path, log: &Path) -> Option<(Self, Suffix)> {
        let folder = folder_of(place);
        let mut origins = names::possible_origins(file_name(place)).into_iter();
        let (origin, suffix, form) = origins.find(|(origin, ..)| origin == file_name(log))?;
        let is_scheme = if folder == folder_of(log) {
            form != Form::Usual
        } else {
            // The copies in a folder that has a log of this name are that log's.
            !folder.join(origin).exists()
        };
        (is_scheme && suffix != Suffix::OnlyCompressed)
            .then(|| (Self { folder: folder.into(), form }, suffix))
    }
}

/// The schemes that have been learned, by the name of their log and then by its path.
#[derive(Default)]
pub struct Schemes {
    by_name: HashMap<String, HashMap<PathBuf, BTreeSet<Scheme>>>,
    /// The logs that have got one since the last call of [`Self::apply`].
    news: HashSet<PathBuf>,
}

impl Schemes {
    pub fn of(&self, log: &Path) -> impl Iterator<Item = &Scheme> {
        self.by_name.get(file_name(log)).and_then(|logs| logs.get(log)).into_iter().flatten()
    }

    /// Notes that a text of `log` went to `place`.
    pub fn learn(&mut self, place: &Path, log: &Path) {
        if let Some((scheme, _)) = Scheme::of(place, log) {
            let logs = self.by_name.entry(file_name(log).into()).or_default();
            if logs.entry(log.into()).or_default().insert(scheme) {
                self.news.insert(log.into());
            }
        }
    }

    /// Whether what was just learned changes which files the log has, or shows that it is a copy.
    pub fn outdates(&self, log: &Path) -> bool {
        self.news.contains(log) || self.log_of(log).is_some_and(|it| self.news.contains(it))
    }

    /// The log that the file at `place` is a copy of, by a scheme that has been learned.
    pub fn log_of(&self, place: &Path) -> Option<&PathBuf> {
        if self.by_name.is_empty() {
            return None;
        }
        let origins = names::possible_origins(file_name(place)).into_iter();
        let logs = origins.filter_map(|(name, ..)| self.by_name.get(&name)).flatten();
        let fitting = logs.filter(|(log, schemes)| {
            schemes.iter().any(|scheme| scheme.folder == folder_of(place))
                && Scheme::of(place, log).is_some_and(|(scheme, _)| schemes.contains(&scheme))
        });
        fitting.map(|(log, _)| log).min()
    }

    /// Gives each log the copies that were taken for logs of their own. Returns the logs that got any.
    pub fn apply(&mut self, catalog: &mut Catalog) -> Vec<PathBuf> {
        if std::mem::take(&mut self.news).is_empty() {
            return Vec::new();
        }
        let mut logs = Vec::new();
        for known in catalog.known.values_mut() {
            let rotation = &mut known.bookmark.rotation;
            if let Some(log) = self.log_of(&rotation.place).filter(|log| **log != rotation.log) {
                rotation.log.clone_from(log);
                known.unstored = true;
                logs.push(log.clone());
            }
        }
        logs
    }
}

impl Look<'_> {
    /// Learns from the known files that `path` now matches under another name.
    pub(super) fn learn_from_renames(&mut self) {
        let has_moved = |found: &&Found| {
            self.catalog.known.get(&found.id).is_some_and(|it| it.bookmark.path != found.path)
        };
        for found in Vec::from_iter(self.matched.values().copied().filter(has_moved)) {
            let log = self.catalog.known[&found.id].bookmark.rotation.log.clone();
            let file = self.file_of(&log, Found { path: resolve(&found.path), ..found.clone() });
            // It may be another file with the same inode.
            if Scheme::of(&file.found.path, &log).is_some() && self.check(&file).unwrap_or(false) {
                self.state.folders.schemes.learn(&file.found.path, &log);
            }
        }
        let logs = self.state.folders.schemes.apply(self.catalog);
        self.state.unfinished.extend(logs);
    }
}
