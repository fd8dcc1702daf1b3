//! Bringing the bookmarks of a log up to date, and giving a turn to each file with unread text.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::survey::{Log, LogFile, Name};
use super::{Look, if_readable, is_as_examined};
use crate::file::source::bookmark::{Generation, Role};
use crate::file::source::find::Found;
use crate::file::source::handle::changed;
use crate::file::source::known::Turn;

/// How long a compressor is given to write enough for its file to be recognized as a copy, however
/// short `settle` is.
const COMPRESSOR_DELAY: Duration = Duration::from_secs(60);

impl Look<'_> {
    pub(super) fn turns(&mut self, log: &Log) -> io::Result<Vec<Turn>> {
        // What the earlier steps decided is stored together, even if a file changes under this one.
        let examined = log.files.iter().try_for_each(|file| self.examine(file, log));
        for file in &log.files {
            if self
                .catalog
                .known
                .get_mut(file.id())
                .is_some_and(|it| std::mem::take(&mut it.unstored))
            {
                self.catalog.store(file.id());
            }
        }
        examined?;

        if log.files.last().is_some_and(|newest| !newest.is_followed_live()) {
            self.state.dormant.insert(log.path.clone());
        }
        let path = Rc::from(log.path.as_path());
        let is_own_text = |file: &LogFile| file.is_rotated() && log.uncompressed(file).is_none();
        let last_rotated = log.files.iter().rposition(is_own_text).unwrap_or(0);
        let mut turns = Vec::new();
        for (index, file) in log.files.iter().enumerate() {
            let complete = self.is_complete(file, log, index < last_rotated);
            turns.extend(self.turn(file, log, &path, complete));
        }
        Ok(turns)
    }

    /// Notes where the file is, and extends its fingerprint to what it has now.
    fn examine(&mut self, file: &LogFile, log: &Log) -> io::Result<()> {
        let Some(known) = self.catalog.known.get(file.id()) else { return Ok(()) };
        let (stamp, before) = (file.found.stamp, known.bookmark.clone());
        let is_unchanged = is_as_examined(&before.rotation, file);
        let mut fingerprint = before.rotation.fingerprint;
        if !is_unchanged && (file.is_plain() || fingerprint.is_empty()) {
            let taken = file.content(self.catalog, self.setup);
            let taken = if_readable(
                taken.and_then(|content| content.fingerprint(stamp.size, fingerprint)),
            )?;
            // A compressor may have begun since its file was found empty, and so was not compared
            // with the original. With a fingerprint, the file would never be compared again.
            let has_grown = || {
                Found::at(file.found.path.clone()).is_none_or(|now| now.stamp.size != stamp.size)
            };
            // Only if the old text is there after this does the new fingerprint belong to it.
            if !self.check(file)? || (!file.is_plain() && has_grown()) {
                return Err(changed());
            }
            fingerprint = taken.filter(|it| it.end() >= fingerprint.end()).unwrap_or(fingerprint);
        }
        // Such a copy has been judged by its beginning alone, and is judged again when it settles.
        let is_provisional = self.is_being_compressed(file, log);

        let Some(known) = self.catalog.known.get_mut(file.id()) else { return Ok(()) };
        if is_unchanged && known.visited == before.rotation.examined {
            known.visited = Some(stamp);
            known.bookmark.complete = before.complete.map(|_| stamp);
        }
        // A stored bookmark of an empty log may be older than several texts that the log has had.
        if before.rotation.fingerprint.is_empty() && !fingerprint.is_empty() {
            known.bookmark.generation = Generation::default();
        }
        let rotation = &mut known.bookmark.rotation;
        rotation.log.clone_from(&log.path);
        rotation.place.clone_from(&file.found.path);
        (rotation.fingerprint, rotation.examined) = (fingerprint, Some(stamp));
        if is_provisional && matches!(rotation.role, Role::CopyOf(_)) {
            rotation.examined = None;
            self.state.unfinished.insert(log.path.clone());
        }
        if let Some(matched) = &file.matched {
            known.bookmark.path.clone_from(matched);
            // A link can be pointed at a file that was taken for a copy, because it began alike.
            let is_live_copy = file.name == Name::Live && matches!(rotation.role, Role::CopyOf(_));
            if rotation.role == Role::Unwanted || is_live_copy {
                rotation.role = Role::Read;
            }
        }
        known.missed = false;
        known.unstored |= known.bookmark != before;
        Ok(())
    }

    /// Whether no more text is expected in the file. `is_superseded` says that a newer file of the
    /// log has been rotated too.
    fn is_complete(&mut self, file: &LogFile, log: &Log, is_superseded: bool) -> bool {
        let (stamp, settle) = (file.found.stamp, self.setup.settle);
        let Some(known) = self.catalog.known.get_mut(file.id()) else { return false };
        if !file.is_plain() {
            let has_original = log.uncompressed(file).is_some();
            let is_blank = known.bookmark.rotation.fingerprint.is_empty();
            let settle =
                if has_original && is_blank { settle.max(COMPRESSOR_DELAY) } else { settle };
            let is_whole = known.took_over || (file.is_rotated() && !has_original);
            return is_whole || known.quiet_for(stamp) >= settle;
        }
        if file.is_followed_live() {
            return false;
        }
        // A matched file may be a live log whose name only looks rotated.
        let is_old =
            is_superseded && file.is_rotated() && (file.matched.is_none() || stamp.age() >= settle);
        // Otherwise its writer may still have it open, however old its last line is.
        known.took_over || is_old || known.watched_for(stamp) >= settle
    }

    fn turn(&mut self, file: &LogFile, log: &Log, path: &Rc<Path>, complete: bool) -> Option<Turn> {
        let known = self.catalog.known.get_mut(file.id());
        let known = known.filter(|known| known.bookmark.rotation.role == Role::Read)?;
        // A restart needs the bookmark of a file whose last record is still open.
        let may_retire = complete && !known.has_open_record;
        if !may_retire && !file.is_followed_live() {
            self.state.unfinished.insert(log.path.clone());
        }
        let stamp = file.found.stamp;
        let is_unread = known.visited != Some(stamp) && (complete || file.is_plain());
        if is_unread || (complete && known.holds_part()) {
            let (id, compression, log) = (file.id().clone(), file.compression, Some(path.clone()));
            let path = file.found.path.clone();
            return Some(Turn { id, path, stamp, compression, complete, log });
        }
        if may_retire {
            self.retire(file, log);
        } else if known.holds_part()
            && known.quiet_for(stamp) >= self.setup.settle
            && !std::mem::replace(&mut known.announced, true)
        {
            let shown = self.setup.relative(&known.bookmark.path).display();
            tracing::info!(node = %self.setup.node, "{shown} ends within a line: waiting for the rest");
        }
        None
    }

    /// Lets go of a file that has been read to its end and is not expected to grow.
    fn retire(&mut self, file: &LogFile, log: &Log) {
        let Some(known) = self.catalog.known.get_mut(file.id()) else { return };
        known.file = None;
        match file.name {
            _ if file.matched.is_some() => {}
            // Its bookmark must stay, or it would be taken for new text.
            Name::Rotated(_) => {}
            // The link that led to it is gone, or leads elsewhere.
            Name::Live => {
                known.close();
                known.bookmark.rotation.role = Role::Unwanted;
                self.catalog.store(file.id());
            }
            Name::Unrelated | Name::Gone => {
                self.catalog.remove(file.id());
                self.release_copies_of(file.id(), log);
            }
        }
    }
}
