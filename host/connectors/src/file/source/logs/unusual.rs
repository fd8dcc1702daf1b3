//! Looking for a log's copies under the names and in the folders that it has no [`Scheme`] for yet.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Look;
use super::names::{self, Form};
use super::places::resolve;
use super::schemes::Scheme;
use super::survey::{Log, LogFile, Name, entries, file_name};
use crate::file::source::bookmark::Rotation;
use crate::file::source::find::Found;
use crate::file::source::fingerprint::{Fingerprint, Likeness};
use crate::file::source::handle::changed;
use crate::file::{FileId, folder_of};

/// How long rotation is given to truncate a log after it has copied it.
const TRUNCATION_DELAY: Duration = Duration::from_secs(30);

/// For each folder, the files in it and in its subfolders, by the name of the log that they may be
/// copies of. A folder is listed when a live log's text is first missed there, once in a look.
#[derive(Default)]
pub struct Surroundings(HashMap<PathBuf, HashMap<String, Vec<PathBuf>>>);

impl Surroundings {
    fn of(&mut self, log: &Path) -> io::Result<Vec<PathBuf>> {
        let home = folder_of(log);
        if !self.0.contains_key(home) {
            let mut all = Vec::new();
            for entry in entries(home)? {
                let (kind, path) = (entry.file_type()?, entry.path());
                if kind.is_dir() || (kind.is_symlink() && path.is_dir()) {
                    all.extend(entries(&resolve(&path))?.iter().map(|entry| entry.path()));
                } else {
                    all.push(path);
                }
            }
            let mut by_log = HashMap::<_, Vec<_>>::new();
            for path in all.iter().filter(|path| path.to_str().is_some()) {
                for (origin, ..) in names::possible_origins(file_name(path)) {
                    by_log.entry(origin).or_default().push(path.clone());
                }
            }
            self.0.insert(home.into(), by_log);
        }
        Ok(self.0[home].get(file_name(log)).cloned().unwrap_or_default())
    }
}

/// The live files that are known, by their name.
pub type LiveFiles = HashMap<String, Vec<FileId>>;

impl Look<'_> {
    /// The files that would be copies of the log under a scheme that it does not have yet.
    pub(super) fn possible_copies(&mut self, log: &Path) -> io::Result<Vec<LogFile>> {
        let fits = |path: &Path| Scheme::of(path, log).is_some();
        let mut found = Vec::new();
        for path in self.surroundings.of(log)?.into_iter().filter(|path| fits(path)) {
            // It may have been compressed since it was listed, and the result not be in the list.
            path.symlink_metadata().map_err(|_| changed())?;
            found.extend(Found::at(path));
        }
        let is_namesake =
            |it: &&Found| file_name(&it.path).starts_with(names::stem(file_name(log)));
        found.extend(self.unknown.iter().filter(is_namesake).filter(|it| fits(&it.path)).cloned());
        let files = found.into_iter().map(|found| self.file_of(log, found));
        Ok(files.filter(|file| file.name == Name::Unrelated).collect())
    }

    /// Learns from the files that have turned up since the log was last seen empty. No text can show
    /// that they are its copies, so their names and times have to.
    pub(super) fn learn_from_empty(&mut self, log: &Log) -> io::Result<()> {
        let empty = log.files.iter().map(LogFile::id).chain(&log.missing).find_map(|id| {
            let Rotation { place, fingerprint, examined, .. } =
                &self.catalog.known.get(id)?.bookmark.rotation;
            let was_empty = *place == log.path && fingerprint.is_empty();
            examined.filter(|_| was_empty).map(|stamp| (id, stamp.modified))
        });
        let Some((id, emptied)) = empty else { return Ok(()) };
        let live = log.live().filter(|live| live.id() == id).map(|live| live.found.stamp);
        if live.is_some_and(|now| now.modified == emptied) {
            return Ok(());
        }
        for file in self.possible_copies(&log.path)? {
            let Found { id, path, stamp, .. } = &file.found;
            if stamp.size == 0
                || !file.found.is_from(emptied)
                || self.catalog.known.contains_key(id)
            {
                continue;
            }
            // A plain `app.1.log` beside the log may be another program's. It can be a copy only if
            // the log kept its inode and was changed afterwards, and it is one if that left it empty.
            let is_doubtful = file.is_plain()
                && folder_of(path) == folder_of(&log.path)
                && Scheme::of(path, &log.path)
                    .is_some_and(|(scheme, _)| matches!(scheme.form, Form::Inner { .. }));
            let changed_since = live.filter(|live| live.modified >= stamp.modified);
            if !is_doubtful || changed_since.is_some_and(|live| live.size == 0) {
                self.state.folders.schemes.learn(path, &log.path);
            } else if changed_since.is_some() && file.matched.is_none() {
                self.warn_of_doubt(path, &log.path);
            }
        }
        Ok(())
    }

    fn warn_of_doubt(&mut self, place: &Path, log: &Path) {
        if self.state.warned.insert(place.into()) {
            tracing::warn!(
                node = %self.setup.node,
                "{} is not read: it may be another program's log, or a rotated copy of lines that {} \
                 had unseen. If it is a copy, make `path` match it",
                self.setup.relative(place).display(),
                self.setup.relative(log).display()
            );
        }
    }

    pub(super) fn live_files(&self) -> LiveFiles {
        let mut files = LiveFiles::new();
        for (id, known) in &self.catalog.known {
            let Rotation { log, place, .. } = &known.bookmark.rotation;
            if place == log {
                files.entry(file_name(log).into()).or_default().push(id.clone());
            }
        }
        files
    }

    /// Whether a new file that `path` matches may be a copy from a rotation that is still under way.
    /// It must then wait, or it would be read as a log of its own before its scheme is learned.
    pub(super) fn may_be_fresh_copy(&self, found: &Found, live_files: &LiveFiles) -> bool {
        if found.stamp.unchanged_for() >= TRUNCATION_DELAY {
            return false;
        }
        let origins = names::possible_origins(file_name(&found.path)).into_iter();
        origins.filter_map(|(name, ..)| live_files.get(&name)).flatten().any(|id| {
            let live = &self.catalog.known[id].bookmark.rotation;
            // A copy that is being compressed or moved cannot be compared.
            Scheme::of(&found.path, &live.log).is_some()
                && self.has_text_of(found, live).unwrap_or(found.age() < TRUNCATION_DELAY)
        })
    }

    /// Whether the file is the beginning of the live file, or has a text that the live file has lost.
    fn has_text_of(&self, found: &Found, live: &Rotation) -> io::Result<bool> {
        let content = |found| self.file_of(&live.log, found).content(self.catalog, self.setup);
        let copy = content(found.clone())?;
        let Some(original) = Found::at(live.log.clone()).map(content).transpose()? else {
            return Ok(found.age() < TRUNCATION_DELAY);
        };
        let copied = copy.fingerprint(found.stamp.size, Fingerprint::default())?;
        // The truncation can come at any moment, so it is looked for last.
        Ok(original.compare(copied)? != Likeness::Different
            || (original.compare(live.fingerprint)? == Likeness::Different
                && copy.compare(live.fingerprint)? != Likeness::Different))
    }
}
