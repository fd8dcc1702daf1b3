//! Telling new text from a copy whose original is still there.
//!
//! Rotation makes such a copy just before it truncates or deletes the original, so the copy is often
//! seen half written. It is not read, and is compared again each time it changes.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use super::names::Suffix;
use super::survey::{Log, LogFile, Name};
use super::{Look, if_readable, is_as_examined};
use crate::file::FileId;
use crate::file::source::bookmark::{Bookmark, Role, Rotation};
use crate::file::source::find::Found;
use crate::file::source::fingerprint::{Fingerprint, Likeness};
use crate::file::source::handle::changed;
use crate::file::source::known::Known;

enum Verdict {
    /// Its text has not been seen before, or it has none so far.
    NewText,
    /// All that it has is the beginning of that file.
    CopyOf(FileId, Fingerprint),
}

impl Look<'_> {
    /// Gives each new file a bookmark. Returns false if the live file turns out to be overwritten.
    pub(super) fn sort_out_new(&mut self, log: &Log) -> io::Result<bool> {
        let Some(label) = self.label(log) else { return Ok(true) };
        let mut verdicts = Vec::new();
        // The copies of the live file are the newest rotated files. An older one only begins alike.
        let mut live = log.live().filter(|live| live.is_plain() && self.is_tracked(live));
        for file in log.files.iter().rev() {
            let uncompressed = log.uncompressed(file).filter(|plain| self.is_tracked(plain));
            let original = uncompressed.or(live.filter(|live| may_be_copy(file, live)));
            let is_open_question = self.is_new(file) || self.is_changed_copy(file, original);
            if !is_open_question || !self.is_tracked(file) {
                continue;
            }
            let verdict = match original {
                Some(original) => self.compare(file, original, log)?,
                None => Verdict::NewText,
            };
            if matches!(verdict, Verdict::NewText) && file.is_rotated() {
                if let Some(live) = log.live().filter(|_| uncompressed.is_none())
                    && self.was_truncated_into(live, file)?
                {
                    self.mark_overwritten(live.id());
                    return Ok(false);
                }
                live.take_if(|_| file.found.stamp.size > 0);
            }
            verdicts.push((file, verdict));
        }

        let wanted = self.wanted(log);
        for (file, verdict) in &verdicts {
            let (role, fingerprint) = match verdict {
                Verdict::CopyOf(id, fingerprint) => (Role::CopyOf(id.clone()), *fingerprint),
                Verdict::NewText if wanted.contains(file.id()) => {
                    (Role::Read, Fingerprint::default())
                }
                Verdict::NewText => (Role::Unwanted, Fingerprint::default()),
            };
            let (log, place) = (log.path.clone(), file.found.path.clone());
            let rotation = Rotation { fingerprint, role, ..Rotation::new(log, place) };
            let path = file.matched.as_ref().unwrap_or(&label).clone();
            // The last step of the look stores it, with its fingerprint.
            let mut known = Known::new(Bookmark { path, rotation, ..Bookmark::default() });
            known.unstored = true;
            self.catalog.known.insert(file.id().clone(), known);
        }
        // If the original is truncated from here on, that must show even if it was never examined.
        for (_, verdict) in &verdicts {
            if let Verdict::CopyOf(id, copied) = verdict
                && let Some(original) = self.catalog.known.get_mut(id)
                && original.bookmark.rotation.fingerprint.end() < copied.end()
            {
                original.bookmark.rotation.fingerprint = *copied;
                original.unstored = true;
            }
        }
        Ok(true)
    }

    /// The path for the records of files that the source's `path` does not match. A log has none
    /// if no file of it is matched or known.
    fn label(&self, log: &Log) -> Option<PathBuf> {
        let known = |file: &LogFile| Some(self.catalog.known.get(file.id())?.bookmark.path.clone());
        log.files.iter().rev().find_map(|file| file.matched.clone().or_else(|| known(file)))
    }

    /// Whether the file has or gets a bookmark. A live file gets none until `path` has matched it.
    fn is_tracked(&self, file: &LogFile) -> bool {
        file.matched.is_some() || file.is_rotated() || !self.is_new(file)
    }

    /// A file that began like another may have gone on differently since.
    fn is_changed_copy(&self, file: &LogFile, original: Option<&LogFile>) -> bool {
        let (Some(known), Some(original)) = (self.catalog.known.get(file.id()), original) else {
            return false;
        };
        let rotation = &known.bookmark.rotation;
        rotation.role == Role::CopyOf(original.id().clone()) && !is_as_examined(rotation, file)
    }

    fn compare(&mut self, file: &LogFile, original: &LogFile, log: &Log) -> io::Result<Verdict> {
        let Some((fingerprint, likeness)) = if_readable(self.likeness(file, original, log))? else {
            return Ok(Verdict::NewText);
        };
        // A live log that was written to after it was copied, and is no longer than the copy, was
        // truncated and given the same text again.
        let was_written_again = likeness == Likeness::Same
            && original.name == Name::Live
            && original.found.stamp.modified > file.found.stamp.modified
            && self.was_modified(original);
        if !fingerprint.is_empty() && likeness != Likeness::Different && !was_written_again {
            return Ok(Verdict::CopyOf(original.id().clone(), fingerprint));
        }
        // They also differ if the original has been truncated in the last moment.
        if self.check(original)? { Ok(Verdict::NewText) } else { Err(changed()) }
    }

    /// The fingerprint of `file`, and how `original` compares with it.
    fn likeness(
        &self,
        file: &LogFile,
        original: &LogFile,
        log: &Log,
    ) -> io::Result<(Fingerprint, Likeness)> {
        let copy = file.content(self.catalog, self.setup)?;
        let original = original.content(self.catalog, self.setup)?;
        let fingerprint = copy.fingerprint(file.found.stamp.size, Fingerprint::default())?;
        let likeness = original.compare(fingerprint)?;
        // A compressed copy is judged by its beginning for as long as it may be half written.
        if likeness != Likeness::Different
            && !file.is_plain()
            && !self.is_being_compressed(file, log)
            && let Ok(whole) = copy.whole_fingerprint()
        {
            return Ok((whole, original.compare(whole)?));
        }
        Ok((fingerprint, likeness))
    }

    /// Whether the file has been written to since it was last examined.
    fn was_modified(&self, file: &LogFile) -> bool {
        let known = self.catalog.known.get(file.id());
        let examined = known.and_then(|known| known.bookmark.rotation.examined);
        examined.is_none_or(|then| then.modified != file.found.stamp.modified)
    }

    /// Whether the known text of the live file goes on in this new file. The live file was then
    /// truncated, although it has been given the same beginning again and so seems intact.
    fn was_truncated_into(&self, live: &LogFile, file: &LogFile) -> io::Result<bool> {
        let Some(known) = self.catalog.known.get(live.id()) else { return Ok(false) };
        let Rotation { fingerprint, examined, .. } = known.bookmark.rotation;
        let is_later = examined.is_none_or(|then| file.found.stamp.modified >= then.modified);
        if fingerprint.is_empty()
            || !is_later
            || !may_be_copy(file, live)
            || !self.was_modified(live)
        {
            return Ok(false);
        }
        let likeness =
            file.content(self.catalog, self.setup).and_then(|it| it.compare(fingerprint));
        Ok(if_readable(likeness)?.is_some_and(|likeness| likeness != Likeness::Different))
    }

    /// The files that are to be read if they have new text.
    ///
    /// One that `path` does not match must have been rotated out of the log since the source began
    /// to follow it. So the live file must have begun anew or another file must have gone, and
    /// the file must be recent or come after a file that is read.
    fn wanted<'a>(&self, log: &'a Log) -> HashSet<&'a FileId> {
        let rotation = |file: &LogFile| {
            let known = self.catalog.known.get(file.id()).filter(|known| !known.overwritten);
            known.map(|known| &known.bookmark.rotation)
        };
        let was_rotated = !log.missing.is_empty()
            || log.live().and_then(rotation).is_none_or(|live| live.fingerprint.is_empty());
        let is_read = |file: &LogFile| rotation(file).is_some_and(|it| it.role == Role::Read);
        let has_read_copy = log.files.iter().any(|file| file.is_rotated() && is_read(file));
        let (mut wanted, mut comes_later) = (HashSet::new(), false);
        for file in &log.files {
            let is_read = is_read(file);
            let is_rotated =
                file.is_rotated() && file.name != Name::Rotated(Suffix::OnlyCompressed);
            // Under a learned name, a file that comes before the copies that are read may have
            // been read before the name was learned, or be another program's log.
            let goes_by_time = file.learned.is_none() || !has_read_copy;
            let is_recent =
                comes_later || (goes_by_time && file.found.stamp.modified >= self.state.since);
            if is_read || file.matched.is_some() || (was_rotated && is_rotated && is_recent) {
                wanted.insert(file.id());
            }
            comes_later |= is_read;
        }
        wanted
    }
}

/// A copy is younger than its original. A rotated file that is older was once the live file itself.
fn may_be_copy(file: &LogFile, live: &LogFile) -> bool {
    // Compressing makes a new file, but mostly gives it the time of the old one.
    let Found { born, stamp, .. } = file.found;
    let made = born.map(|born| if file.is_plain() { born } else { born.min(stamp.modified) });
    file.is_rotated() && made.zip(live.found.born).is_none_or(|(made, born)| made > born)
}
