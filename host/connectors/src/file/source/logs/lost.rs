//! Finding the copy of a text whose file is gone or overwritten, and reading on in that copy.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use super::places::origins_of;
use super::survey::{Log, LogFile, Name, file_name};
use super::{Look, if_readable, is_as_examined, names};
use crate::file::FileId;
use crate::file::read::Compression;
use crate::file::source::bookmark::{Bookmark, Role, Rotation};
use crate::file::source::find::{Found, Time};
use crate::file::source::fingerprint::{Digest, Likeness};
use crate::file::source::handle::changed;
use crate::file::source::known::Known;

/// How many files with unrelated names are compared with one lost text. Those that were written
/// soonest after the text are chosen.
const MAX_UNRELATED: usize = 32;

/// A text that is no longer in the file that it was known in.
pub struct Lost {
    id: FileId,
    bookmark: Bookmark,
    cause: Cause,
    /// Whether all of it that was seen has been read.
    is_read: bool,
    /// The new file that has the text now.
    copy: Option<(LogFile, Likeness)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Overwritten,
    Missing,
    /// The file is gone but still open, so it is read until it settles. Its copy is kept in reserve.
    StillOpen,
}

impl Lost {
    fn modified(&self) -> Time {
        self.bookmark.rotation.examined.map(|stamp| stamp.modified).unwrap_or_default()
    }

    /// Whether the file was made after the text was last written, as any copy of all of it was.
    fn is_older_than(&self, found: &Found) -> bool {
        found.is_from(self.modified())
    }

    fn was_compressed(&self) -> bool {
        Compression::of_name(&self.bookmark.rotation.place) != Compression::None
    }

    fn was_live(&self) -> bool {
        self.bookmark.rotation.place == self.bookmark.rotation.log
    }

    /// Rotation copies a live log and compresses a rotated one, and then only renames or deletes it.
    /// Without this test, an old text that was deleted could claim a new one that begins alike.
    /// Programs that copy a file in any other way, such as `gunzip`, keep its time.
    fn may_have_become(&self, file: &LogFile) -> bool {
        let is_next_form = !self.was_compressed() && (self.was_live() || !file.is_plain());
        *file.id() != self.id && (is_next_form || file.found.stamp.modified == self.modified())
    }
}

impl Look<'_> {
    /// Whether no compressed copy is half written while its original has already gone. Such a copy
    /// cannot be recognized yet, and the files after it must not be read before it.
    pub(super) fn copies_are_complete(&self, log: &Log) -> io::Result<bool> {
        for file in log.files.iter().filter(|file| file.is_rotated() && !file.is_plain()) {
            let known = self.catalog.known.get(file.id());
            if known.is_some_and(|known| is_as_examined(&known.bookmark.rotation, file))
                || self.has_settled(file)
                || log.uncompressed(file).is_some()
            {
                continue;
            }
            if let Some(content) = if_readable(file.content(self.catalog, self.setup))?
                && content.whole_fingerprint().is_err()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The lost texts of a log, each with its copy if it has one. No bookmark is changed yet.
    pub(super) fn find_lost(&mut self, log: &Log) -> io::Result<Vec<Lost>> {
        for file in &log.files {
            let known = self.catalog.known.get(file.id()).filter(|known| !known.overwritten);
            let place = known.and_then(|known| match file.name {
                Name::Unrelated => Some(file.found.path.clone()),
                Name::Gone => known.file.as_ref()?.last_place(),
                Name::Live | Name::Rotated(_) => None,
            });
            if let Some(place) = place {
                self.state.folders.schemes.learn(&place, &log.path);
            }
        }
        self.learn_from_empty(log)?;
        let mut lost = self.lost_texts(log);
        let (mut taken, mut is_certain) = (HashSet::new(), true);
        for text in &mut lost {
            text.copy = self.find_copy(text, log, &taken)?;
            if let Some(place) = self.unusual_place(text, log)? {
                self.state.folders.schemes.learn(&place, &log.path);
            }
            if self.state.folders.schemes.outdates(&log.path) {
                return Err(changed());
            }
            taken.extend(text.copy.iter().map(|(file, _)| file.id().clone()));
            // One look can miss a file that is being moved from one matched folder to another.
            if text.cause == Cause::Missing
                && text.copy.is_none()
                && let Some(known) = self.catalog.known.get_mut(&text.id)
            {
                is_certain &= std::mem::replace(&mut known.missed, true);
            }
        }
        if is_certain { Ok(lost) } else { Err(changed()) }
    }

    /// Where a text went, if that is not to a name that is known as a rotated one.
    fn unusual_place(&mut self, text: &Lost, log: &Log) -> io::Result<Option<PathBuf>> {
        if let Some((file, _)) = &text.copy {
            return Ok((!file.is_rotated()).then(|| file.found.path.clone()));
        }
        if !text.was_live() || !self.copies_of(&text.id, log).is_empty() {
            return Ok(None);
        }
        let mut files = self.possible_copies(&log.path)?;
        if let Some(moved) = files.iter().find(|file| *file.id() == text.id) {
            return Ok(Some(moved.found.path.clone()));
        }
        if text.bookmark.rotation.fingerprint.is_empty() {
            return Ok(None);
        }
        files.retain(|file| {
            let is_beside = file.found.path.parent() == log.path.parent();
            text.is_older_than(&file.found)
                && (text.cause == Cause::Overwritten || !file.is_plain() || !is_beside)
                && !self.catalog.known.contains_key(file.id())
        });
        Ok(self.first_with(text, files)?.map(|(file, _)| file.found.path))
    }

    /// Moves the bookmarks of the lost texts to their copies. `lost` has an entry for each log.
    pub(super) fn follow_lost(&mut self, logs: &mut [Log], lost: &[Vec<Lost>]) {
        // A copy may have been given the inode of another lost text, so all are removed first.
        for text in lost.iter().flatten().filter(|text| text.cause != Cause::StillOpen) {
            self.catalog.remove(&text.id);
        }
        for (log, lost) in logs.iter_mut().zip(lost) {
            for text in lost {
                if let Some((file, likeness)) = &text.copy {
                    self.catalog.insert(file.id(), successor(text, file, *likeness));
                    log.add(file);
                }
            }
            // A lost copy goes first, because its own reserve then becomes that of its original.
            let mut gone = Vec::from_iter(lost.iter().filter(|it| it.cause != Cause::StillOpen));
            gone.sort_by_key(|text| !matches!(text.bookmark.rotation.role, Role::CopyOf(_)));
            for text in gone {
                if text.copy.is_none() && !self.hand_over_to_reserve(text, log) {
                    self.announce_loss(text, log);
                }
                self.release_copies_of(&text.id, log);
            }
        }
    }

    /// The longest come first, so that a short text cannot claim the copy of one that begins with it.
    fn lost_texts(&self, log: &Log) -> Vec<Lost> {
        let cause_of = |file: &LogFile| match self.catalog.known.get(file.id())? {
            known if known.bookmark.rotation.log != log.path => None,
            known if known.overwritten => Some(Cause::Overwritten),
            _ if file.name == Name::Gone && self.copies_of(file.id(), log).is_empty() => {
                Some(Cause::StillOpen)
            }
            _ => None,
        };
        let listed = log.files.iter().filter_map(|file| Some((file.id(), cause_of(file)?)));
        let mut lost = Vec::new();
        for (id, cause) in listed.chain(log.missing.iter().map(|id| (id, Cause::Missing))) {
            if let Some(Known { bookmark, visited, .. }) = self.catalog.known.get(id) {
                let examined = bookmark.rotation.examined;
                let is_read = examined.is_some_and(|it| it.size == 0 || *visited == Some(it));
                lost.push(Lost {
                    id: id.clone(),
                    bookmark: bookmark.clone(),
                    cause,
                    is_read,
                    copy: None,
                });
            }
        }
        lost.sort_by_key(|text| {
            (Reverse(text.bookmark.rotation.fingerprint.end()), text.modified())
        });
        lost
    }

    /// The oldest new file that begins with the text. Any later one only begins alike.
    fn find_copy(
        &mut self,
        text: &Lost,
        log: &Log,
        taken: &HashSet<FileId>,
    ) -> io::Result<Option<(LogFile, Likeness)>> {
        if text.bookmark.rotation.fingerprint.is_empty() {
            return Ok(None);
        }
        let is_free = |file: &LogFile| !taken.contains(file.id()) && text.may_have_become(file);
        let rotated = log.files.iter().filter(|file| file.is_rotated() && self.is_new(file));
        let mut rotated: Vec<_> = rotated.filter(|file| is_free(file)).cloned().collect();
        rotated.sort_by_key(|file| {
            let is_too_old = file.found.stamp.modified.0 < text.modified().0;
            (is_too_old, log.uncompressed(file).is_some())
        });
        if let Some(copy) = self.first_with(text, rotated)? {
            return Ok(Some(copy));
        }
        if text.was_compressed() || !self.copies_of(&text.id, log).is_empty() {
            return Ok(None);
        }
        let unrelated = self.unrelated_candidates(text, log)?;
        self.first_with(text, unrelated.into_iter().filter(is_free))
    }

    fn first_with(
        &self,
        text: &Lost,
        files: impl IntoIterator<Item = LogFile>,
    ) -> io::Result<Option<(LogFile, Likeness)>> {
        for file in files {
            let content = file.content(self.catalog, self.setup);
            let likeness = content.and_then(|it| it.compare(text.bookmark.rotation.fingerprint));
            if let Some(likeness @ (Likeness::Same | Likeness::Longer)) = if_readable(likeness)? {
                return Ok(Some((file, likeness)));
            }
        }
        Ok(None)
    }

    /// The files that could be a copy although their names do not say so. They were made after the
    /// text was last written. They are compressed, unless the original was truncated: a plain file
    /// that turns up when another is deleted is a new file.
    fn unrelated_candidates(&mut self, text: &Lost, log: &Log) -> io::Result<Vec<LogFile>> {
        let truncated = text.cause == Cause::Overwritten;
        let may_be_copy = |found: &&Found| {
            text.is_older_than(found)
                && (truncated || names::uncompressed(file_name(&found.path)).is_some())
                && !self.catalog.known.contains_key(&found.id)
        };
        let nearby = self.neighbours.of(&log.path)?.values().chain(&self.unknown);
        let mut candidates: Vec<_> = nearby.filter(may_be_copy).collect();
        candidates.sort_by_key(|found| (found.stamp.modified, &found.id));
        candidates.dedup_by_key(|found| &found.id);
        // A source may follow only the rotated copies of a log, and take each for a log of its own.
        let own = origins_of(&log.path);
        let has_other_log = |found: &&Found| {
            origins_of(&found.path).iter().any(|origin| !own.contains(origin) && origin.exists())
        };
        let candidates = candidates.into_iter().filter(|found| !has_other_log(found));
        let candidates: Vec<_> = candidates.take(MAX_UNRELATED).cloned().collect();
        let files = candidates.into_iter().map(|found| self.file_of(&log.path, found));
        Ok(files.filter(|file| file.name == Name::Unrelated).collect())
    }

    /// The files of the log that were recognized as copies of this one while it had its text.
    fn copies_of(&self, id: &FileId, log: &Log) -> Vec<FileId> {
        let role = Role::CopyOf(id.clone());
        let is_copy = |copy: &&FileId| {
            self.catalog.known.get(copy).is_some_and(|known| known.bookmark.rotation.role == role)
        };
        log.files.iter().map(LogFile::id).filter(is_copy).cloned().collect()
    }

    /// Reads on in the newest copy that was recognized before the text was lost, if there is one.
    /// It may be shorter than what was read, if lines came between the copying and the truncation.
    fn hand_over_to_reserve(&mut self, text: &Lost, log: &Log) -> bool {
        let Some(id) = self.copies_of(&text.id, log).pop() else { return false };
        if let Some(copy) = self.catalog.known.get_mut(&id) {
            copy.bookmark.offset = text.bookmark.offset;
            copy.bookmark.rotation.role = text.bookmark.rotation.role.clone();
            copy.bookmark.generation = text.bookmark.generation;
            copy.took_over = true;
        }
        self.catalog.store(&id);
        true
    }

    /// Notes that the text of this file will not be read from any of its remaining copies.
    pub(super) fn release_copies_of(&mut self, id: &FileId, log: &Log) {
        for id in self.copies_of(id, log) {
            if let Some(copy) = self.catalog.known.get_mut(&id) {
                copy.bookmark.rotation.role = Role::Duplicate;
            }
            self.catalog.store(&id);
        }
    }

    fn announce_loss(&mut self, text: &Lost, log: &Log) {
        let Bookmark { path, rotation, .. } = &text.bookmark;
        if rotation.role != Role::Read {
            return;
        }
        let (node, shown) = (&self.setup.node, self.setup.relative(path).display());
        // Lines may have come after the last look, even if all that it saw has been read.
        let was_replaced = text.was_live() && log.live().is_some();
        // The copy of a file that was empty when last seen cannot be recognized, and is read whole.
        let may_have_copy = rotation.fingerprint.is_empty()
            && log.files.iter().any(|file| file.is_rotated() && self.is_new(file));
        if text.cause == Cause::Overwritten {
            self.setup.say_rewritten(path);
        }
        let mut is_first = || self.state.warned.insert(log.path.clone());
        if !may_have_copy && (!text.is_read || (was_replaced && is_first())) {
            let fate = if text.cause == Cause::Overwritten { "was truncated" } else { "is gone" };
            tracing::warn!(
                %node,
                "a file that was {shown} {fate} and has no copy, so its last lines may be missing: \
                 if it has one in another folder, make `path` match that"
            );
        }
    }
}

/// What is known about the copy of a lost text.
fn successor(text: &Lost, file: &LogFile, likeness: Likeness) -> Known {
    let original = &text.bookmark;
    let role = match text.cause {
        Cause::StillOpen => Role::CopyOf(text.id.clone()),
        Cause::Overwritten | Cause::Missing => original.rotation.role.clone(),
    };
    let end = original.rotation.fingerprint.end();
    let is_done = likeness == Likeness::Same
        && !text.was_compressed()
        && text.cause != Cause::StillOpen
        && original.complete.is_some_and(|stamp| stamp.size == end);
    let place = file.found.path.clone();
    let mut known = Known::new(Bookmark {
        path: file.matched.as_ref().unwrap_or(&original.path).clone(),
        offset: original.offset,
        digest: Digest::default(),
        complete: is_done.then_some(file.found.stamp),
        generation: original.generation,
        rotation: Rotation { place, examined: None, role, ..original.rotation.clone() },
    });
    known.took_over = true;
    known
}
