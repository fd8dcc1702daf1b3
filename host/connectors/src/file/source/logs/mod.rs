//! Choosing turns where files are followed as logs, through any rotation.
//!
//! A *log* is a path that is written to, together with its rotated copies. Rotation renames the
//! log's text, or copies it to another file, perhaps compressed, and then deletes or truncates the
//! original. Two rules make sure that each text is read once:
//!
//! - Every file of a log has a bookmark with a fingerprint of its text, even one that is not read.
//!   So a file without a bookmark is either a copy of a known text, or text that nobody has seen.
//! - Changes to bookmarks are stored in order with the records. So what is stored is always a state
//!   that the source once had, and a restart is no different from a long pause between two looks.
//!
//! Each look takes the logs that have [`changes`] through these steps:
//!
//! 1. [`survey`] lists their files, and each known file is checked for the text that it had.
//! 2. [`lost`] finds the copy of each text whose file is gone or overwritten, and reads on there.
//!    If the copy has an unusual name or lies in another folder, [`unusual`] finds it and [`schemes`]
//!    takes note of that.
//! 3. [`new`] tells new text from a copy whose original is still there.
//! 4. [`turns`] gives a turn to each file with unread text, oldest first.
//! 5. [`confirm`] takes those turns back if the log was copied and truncated during the look.
//!
//! If a log's files change under one of the steps, the log is left for the next look.

mod changes;
mod confirm;
mod lost;
mod names;
mod new;
mod places;
mod schemes;
mod survey;
mod turns;
mod unusual;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::confirm::Draft;
use self::names::Form;
use self::places::{is_named_like_copy, log_of, resolve};
use self::schemes::Scheme;
use self::survey::{Folders, Log, LogFile, Name, Neighbours};
use self::unusual::Surroundings;
use super::Setup;
use super::bookmark::{Bookmark, Rotation};
use super::catalog::Catalog;
use super::find::{Found, Time};
use super::fingerprint::{Fingerprint, Likeness};
use super::handle::{changed, is_out_of_descriptors};
use super::known::{Known, Turn};
use crate::file::FileId;
use crate::file::read::Compression;

/// How often the logs that have no live file are surveyed. Nothing else shows that they changed.
const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// What is kept from one look to the next.
pub struct Logs {
    /// When the source began to follow its `path`, in this run or an earlier one.
    since: Time,
    folders: Folders,
    /// The logs that the next look surveys even if they seem unchanged.
    unfinished: HashSet<PathBuf>,
    /// The logs that have rotated copies but no live file.
    dormant: HashSet<PathBuf>,
    sweep_at: Instant,
    /// The files that this run has warned of.
    warned: HashSet<PathBuf>,
}

/// The outcome of a look.
#[derive(Default)]
pub struct Plan {
    pub turns: Vec<Turn>,
    /// The logs that could not be examined, and why.
    pub errors: Vec<(PathBuf, io::Error)>,
    /// The logs that are left for the next look, with or without an error.
    pub postponed: Vec<PathBuf>,
}

/// One look at the logs.
struct Look<'a> {
    setup: &'a Setup,
    catalog: &'a mut Catalog,
    state: &'a mut Logs,
    /// The files that the source's `path` matches.
    matched: HashMap<&'a FileId, &'a Found>,
    /// Those of them that have no bookmark, with their links resolved.
    unknown: Vec<Found>,
    neighbours: Neighbours,
    surroundings: Surroundings,
    errors: Vec<(PathBuf, io::Error)>,
    postponed: Vec<PathBuf>,
}

/// Where to look for the files of one log, and which known files to expect.
#[derive(Clone, Default)]
struct Expected {
    places: BTreeSet<PathBuf>,
    known: BTreeSet<FileId>,
}

impl Logs {
    pub fn new(catalog: &mut Catalog, since: Time, setup: &Setup) -> Self {
        add_rotations(catalog, setup);
        // The places of the known copies show which schemes earlier runs learned.
        let mut folders = Folders::default();
        for Known { bookmark: Bookmark { rotation, .. }, .. } in catalog.known.values() {
            folders.schemes.learn(&rotation.place, &rotation.log);
        }
        let unfinished = catalog.known.values().map(|known| known.bookmark.rotation.log.clone());
        Self {
            since,
            folders,
            unfinished: unfinished.collect(),
            dormant: HashSet::new(),
            sweep_at: Instant::now() + SWEEP_EVERY,
            warned: HashSet::new(),
        }
    }

    pub fn plan(&mut self, catalog: &mut Catalog, found: &[Found], setup: &Setup) -> Plan {
        if self.sweep_at <= Instant::now() {
            self.sweep_at = Instant::now() + SWEEP_EVERY;
            self.unfinished.extend(self.dormant.drain());
        }
        let look = Look {
            setup,
            catalog,
            state: self,
            matched: found.iter().map(|found| (&found.id, found)).collect(),
            unknown: Vec::new(),
            neighbours: Neighbours::default(),
            surroundings: Surroundings::default(),
            errors: Vec::new(),
            postponed: Vec::new(),
        };
        look.plan()
    }
}

/// Completes the bookmarks that were stored by release 0.1.0, or by a run that did not follow logs.
fn add_rotations(catalog: &mut Catalog, setup: &Setup) {
    let bookmarks = catalog.known.values_mut().map(|known| &mut known.bookmark);
    let bookmarks: Vec<_> = bookmarks.filter(|bookmark| bookmark.rotation.is_empty()).collect();
    let places: Vec<_> = bookmarks.iter().map(|bookmark| resolve(&bookmark.path)).collect();
    let logs = places.iter().collect();
    for (bookmark, place) in bookmarks.into_iter().zip(&places) {
        // The digest covers the bytes on disk, which are the text unless the file is compressed.
        let is_plain = setup.compression(&bookmark.path) == Compression::None;
        bookmark.rotation = Rotation {
            fingerprint: if is_plain { bookmark.digest.into() } else { Fingerprint::default() },
            examined: bookmark.complete,
            ..Rotation::new(log_of(place, &logs), place.clone())
        };
    }
}

/// Remembers each new live log at once, while earlier turns keep the next look waiting. It is then
/// found again whatever it is renamed to, even after a restart.
pub fn remember_new(catalog: &mut Catalog, found: &[Found]) {
    for Found { id, path, .. } in found {
        if !catalog.known.contains_key(id) {
            let place = resolve(path);
            if !is_named_like_copy(&place) && !names::is_being_compressed_into(&place) {
                let rotation = Rotation::new(place.clone(), place);
                let bookmark = Bookmark { path: path.clone(), rotation, ..Bookmark::default() };
                catalog.progress.lock().introduce(id, bookmark.clone());
                catalog.known.insert(id.clone(), Known::new(bookmark));
            }
        }
    }
}

impl Look<'_> {
    fn plan(mut self) -> Plan {
        self.learn_from_renames();
        let changed = self.changed_logs();
        let mut logs = self.survey(&changed);

        // A copy is finished before its original is truncated, which may have been after the
        // survey. So those logs are surveyed once more, to see all of the copy.
        let mut overwritten = BTreeMap::new();
        self.each(&mut logs, |look, log| {
            let intact = look.check_known(log)?;
            if !intact {
                overwritten.insert(log.path.clone(), changed[&log.path].clone());
            }
            Ok(intact)
        });
        if !overwritten.is_empty() {
            self.state.folders.distrust();
            let mut again = self.survey(&overwritten);
            self.each(&mut again, |look, log| look.check_known(log));
            logs.append(&mut again);
        }

        self.each(&mut logs, |look, log| look.copies_are_complete(log));
        // A copy can look like a log of its own, so all are found before any file counts as new.
        let mut lost = HashMap::new();
        self.each(&mut logs, |look, log| {
            lost.insert(log.path.clone(), look.find_lost(log)?);
            Ok(true)
        });
        self.each(&mut logs, |look, log| Ok(!look.state.folders.schemes.outdates(&log.path)));
        let lost: Vec<_> =
            logs.iter().map(|log| lost.remove(&log.path).unwrap_or_default()).collect();
        self.follow_lost(&mut logs, &lost);
        self.each(&mut logs, |look, log| look.sort_out_new(log));
        let mut drafts = Vec::new();
        self.each(&mut logs, |look, log| {
            drafts
                .push(Draft { earlier: look.live_rotation(log).cloned(), turns: look.turns(log)? });
            Ok(true)
        });
        let mut turns = self.confirm(&logs, drafts);
        turns.sort_by_key(|turns| turns.first().map(|turn| turn.stamp.modified));
        let turns = turns.into_iter().flatten().collect();
        Plan { turns, errors: self.errors, postponed: self.postponed }
    }

    /// Applies a step to each log. One for which it fails or returns false waits for the next look.
    fn each(
        &mut self,
        logs: &mut Vec<Log>,
        mut step: impl FnMut(&mut Self, &mut Log) -> io::Result<bool>,
    ) {
        logs.retain_mut(|log| {
            let outcome = step(self, log);
            let goes_on = matches!(outcome, Ok(true));
            if !goes_on {
                self.postpone(&log.path, outcome.err());
            }
            goes_on
        });
    }

    fn postpone(&mut self, log: &Path, error: Option<io::Error>) {
        self.state.unfinished.insert(log.into());
        self.postponed.push(log.into());
        let error = error.filter(|error| error.kind() != ErrorKind::NotFound);
        self.errors.extend(error.map(|error| (log.into(), error)));
    }

    fn survey(&mut self, changed: &BTreeMap<PathBuf, Expected>) -> Vec<Log> {
        let places: Vec<_> =
            changed.iter().map(|(log, expected)| (log.clone(), expected.places.clone())).collect();
        let mut logs = Vec::new();
        for ((path, expected), files) in changed.iter().zip(self.state.folders.survey(&places)) {
            let files = files.and_then(|files| files.ok_or_else(self::changed));
            match files.and_then(|files| self.assemble(path, files, &expected.known)) {
                Ok(log) => logs.push(log),
                Err(error) => self.postpone(path, Some(error)),
            }
        }
        logs
    }

    /// Adds to the listed files the known ones that can be found in other ways.
    fn assemble(
        &mut self,
        path: &Path,
        listed: Vec<Found>,
        known: &BTreeSet<FileId>,
    ) -> io::Result<Log> {
        let mut files: Vec<_> = listed.into_iter().map(|found| self.file_of(path, found)).collect();
        files.retain(|file| file.name != Name::Unrelated || known.contains(file.id()));
        let listed: BTreeSet<_> = files.iter().map(LogFile::id).cloned().collect();
        let has_new_copy = files.iter().any(|file| file.is_rotated() && self.is_new(file));
        let mut missing = Vec::new();
        for id in known.difference(&listed) {
            let Some(known) = self.catalog.known.get(id) else { continue };
            // A file that was empty when last seen cannot be matched with its copy, which will be
            // read whole.
            let is_read_from_copy = has_new_copy && known.bookmark.rotation.fingerprint.is_empty();
            if let Some(found) = self.neighbours.of(path)?.get(id).cloned() {
                let file = self.file_of(path, found);
                // The survey would have listed it under any other name, had it been there then.
                if file.name != Name::Unrelated {
                    return Err(changed());
                }
                files.push(file);
            } else if let Some(open) = known.file.as_ref().filter(|_| !is_read_from_copy) {
                let found = Found::of(known.bookmark.rotation.place.clone(), &open.metadata()?);
                let (name, compression) = (Name::Gone, Compression::None);
                files.push(LogFile { found, name, learned: None, matched: None, compression });
            } else {
                missing.push(id.clone());
            }
        }
        Ok(Log::new(path.into(), files, missing))
    }

    fn file_of(&self, log: &Path, found: Found) -> LogFile {
        let matched = self.matched.get(&found.id).map(|matched| matched.path.clone());
        let mut file = LogFile::new(found, log, matched, self.setup);
        if file.name == Name::Unrelated
            && let Some((scheme, suffix)) = Scheme::of(&file.found.path, log)
            && self.state.folders.schemes.of(log).any(|learned| *learned == scheme)
        {
            // An `app.2.log` that was there before the source first ran may be another live log.
            let may_be_other_log = matches!(scheme.form, Form::Inner { .. })
                && file.matched.is_none()
                && file.found.born.is_some_and(|born| born < self.state.since)
                && !self.catalog.known.contains_key(file.id());
            if !may_be_other_log {
                (file.name, file.learned) = (Name::Rotated(suffix), Some(scheme.form));
            }
        }
        file
    }

    /// Marks the known files that no longer have their text. Returns false if it marked any.
    fn check_known(&mut self, log: &Log) -> io::Result<bool> {
        let mut intact = true;
        for file in &log.files {
            let Some(known) = self.catalog.known.get(file.id()) else { continue };
            let rotation = &known.bookmark.rotation;
            if !known.overwritten && !is_as_examined(rotation, file) {
                intact &= self.check(file)?;
            }
        }
        Ok(intact)
    }

    /// Returns whether a known file still has its text, and marks it if it does not.
    fn check(&mut self, file: &LogFile) -> io::Result<bool> {
        let known = self.catalog.known.get(file.id());
        let fingerprint = known.map(|known| known.bookmark.rotation.fingerprint);
        let Some(fingerprint) = fingerprint.filter(|fingerprint| !fingerprint.is_empty()) else {
            return Ok(true);
        };
        let likeness =
            file.content(self.catalog, self.setup).and_then(|it| it.compare(fingerprint));
        let intact = if_readable(likeness)? != Some(Likeness::Different);
        if !intact {
            self.mark_overwritten(file.id());
        }
        Ok(intact)
    }

    fn mark_overwritten(&mut self, id: &FileId) {
        if let Some(known) = self.catalog.known.get_mut(id) {
            known.overwritten = true;
            known.close();
        }
    }

    /// Whether the file has no bookmark for the text that it has now. A copy that was still empty
    /// when it was last seen counts as new once more.
    fn is_new(&self, file: &LogFile) -> bool {
        self.catalog.known.get(file.id()).is_none_or(|known| {
            let Bookmark { offset, rotation, .. } = &known.bookmark;
            let was_empty = rotation.fingerprint.is_empty() && *offset == 0;
            let was_copy = file.is_rotated() && rotation.place != rotation.log;
            known.overwritten || (was_empty && was_copy && !is_as_examined(rotation, file))
        })
    }

    /// Whether the file may be a half-written compressed copy of a file that is still there.
    fn is_being_compressed(&self, file: &LogFile, log: &Log) -> bool {
        log.uncompressed(file).is_some() && !self.has_settled(file)
    }

    fn has_settled(&self, file: &LogFile) -> bool {
        file.found.stamp.age() >= self.setup.settle
    }
}

/// Whether the file is sure to have the same bytes as when its fingerprint was taken. A rename
/// alters a file's stamp, but neither its size nor its time of modification.
fn is_as_examined(rotation: &Rotation, file: &LogFile) -> bool {
    let (now, was_renamed) = (file.found.stamp, rotation.place != file.found.path);
    rotation.examined.is_some_and(|then| {
        then == now || (was_renamed && (then.size, then.modified) == (now.size, now.modified))
    })
}

/// Gives `None` for a file that cannot be read, so that it does not hold up the rest of its log.
/// Its own turn reports the cause. An error is left only if trying again is likely to mend it.
fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound || is_out_of_descriptors(&error) => {
            Err(error)
        }
        result => Ok(result.ok()),
    }
}
