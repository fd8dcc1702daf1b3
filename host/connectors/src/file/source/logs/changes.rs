//! Finding the logs that a look has to survey.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::places::{log_of, resolve};
use super::survey::file_name;
use super::{Expected, Look, names};
use crate::file::FileId;
use crate::file::read::Compression;
use crate::file::source::bookmark::{Bookmark, Role};
use crate::file::source::find::{Found, Stamp};
use crate::file::source::known::Known;

impl Look<'_> {
    /// The logs that may have something new. Finding them takes no reading.
    pub(super) fn changed_logs(&mut self) -> BTreeMap<PathBuf, Expected> {
        let mut unfinished = std::mem::take(&mut self.state.unfinished);
        unfinished.retain(|log| self.state.folders.schemes.log_of(log).is_none());
        let mut changed = BTreeMap::<_, Expected>::new();
        let mut matched = Vec::new();
        for (id, known) in &self.catalog.known {
            let (log, found) = (&known.bookmark.rotation.log, self.matched.get(id).copied());
            if has_changed(id, known, found) || unfinished.contains(log) {
                changed.entry(log.clone()).or_default();
                matched.extend(found);
            }
        }
        changed.extend(unfinished.into_iter().map(|log| (log, Expected::default())));
        let is_known = |found: &Found| self.catalog.known.contains_key(&found.id);
        matched.extend(self.matched.values().filter(|found| !is_known(found)));
        let resolved = |found: &Found| Found { path: resolve(&found.path), ..found.clone() };
        let mut matched: Vec<_> = matched.into_iter().map(resolved).collect();
        matched.retain(|found| is_known(found) || !names::is_being_compressed_into(&found.path));
        if changed.is_empty() && matched.is_empty() {
            return changed;
        }

        let known_logs = self.catalog.known.values().map(|known| &known.bookmark.rotation.log);
        let all = known_logs.chain(matched.iter().map(|found| &found.path)).collect();
        let schemes = &self.state.folders.schemes;
        let log_of = |place| schemes.log_of(place).cloned().unwrap_or_else(|| log_of(place, &all));
        let logs: Vec<_> = matched.iter().map(|found| log_of(&found.path)).collect();
        let mut live_files = None;
        for (found, log) in matched.into_iter().zip(logs) {
            let plain = names::uncompressed(file_name(&found.path));
            let is_own_log = log == found.path || plain == Some(file_name(&log));
            if is_own_log && !self.catalog.known.contains_key(&found.id) {
                let live_files = live_files.get_or_insert_with(|| self.live_files());
                if self.may_be_fresh_copy(&found, live_files) {
                    self.unknown.push(found);
                    continue;
                }
            }
            changed.entry(log.clone()).or_default().places.insert(found.path.clone());
            self.assign(found, log);
        }
        let lookup: HashSet<_> = changed.keys().cloned().collect();
        for (id, Known { bookmark: Bookmark { rotation, .. }, .. }) in &self.catalog.known {
            if lookup.contains(&rotation.log)
                && let Some(expected) = changed.get_mut(&rotation.log)
            {
                expected.places.insert(rotation.place.clone());
                expected.known.insert(id.clone());
            }
        }
        changed
    }

    /// Notes the log that a matched file belongs to, which a rename can change.
    fn assign(&mut self, found: Found, log: PathBuf) {
        let Some(known) = self.catalog.known.get(&found.id) else {
            return self.unknown.push(found);
        };
        if known.bookmark.rotation.log != log {
            // It may be another file with the same inode. The old text then stays with the old log.
            let file = self.file_of(&log, found);
            if self.check(&file).unwrap_or(true)
                && let Some(known) = self.catalog.known.get_mut(file.id())
            {
                known.bookmark.rotation.log = log;
            }
        }
    }
}

/// Whether a known file calls for a survey of its log. `found` is the file, if `path` matches it.
fn has_changed(id: &FileId, known: &Known, found: Option<&Found>) -> bool {
    let Bookmark { path, rotation, .. } = &known.bookmark;
    let is_read = rotation.role == Role::Read;
    let is_unread = is_read && known.visited != rotation.examined;
    if known.overwritten || is_unread || (known.holds_part() && !known.announced) {
        return true;
    }
    let differs = |stamp: Stamp| Some(stamp) != rotation.examined;
    match found {
        Some(found) => {
            differs(found.stamp) || found.path != *path || rotation.role == Role::Unwanted
        }
        None if is_read && rotation.place == rotation.log => true,
        // A writer can go on writing to a log that has been renamed.
        None if is_read && Compression::of_name(&rotation.place) == Compression::None => {
            Found::at(rotation.place.clone()).is_none_or(|now| now.id != *id || differs(now.stamp))
        }
        None => false,
    }
}
