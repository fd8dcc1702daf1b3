//! Making sure that a live file's new fingerprint is of the text that the survey saw.
//!
//! A log can be copied, truncated and written again between the survey and the fingerprint. The new
//! text would then pass for the old one, and the copy for a file that is not to be read. The copy is
//! always made first, so one more listing shows whether that can have happened.

use std::collections::BTreeSet;

use super::Look;
use super::survey::{Log, Name};
use crate::file::source::bookmark::{Role, Rotation};
use crate::file::source::find::Found;
use crate::file::source::known::Turn;

/// The turns of one log, before they are confirmed.
pub struct Draft {
    /// What was known of the live file before it was examined.
    pub earlier: Option<Rotation>,
    pub turns: Vec<Turn>,
}

impl Look<'_> {
    /// Returns the turns of each log that was not copied meanwhile. `drafts` has an entry for each log.
    pub(super) fn confirm(&mut self, logs: &[Log], drafts: Vec<Draft>) -> Vec<Vec<Turn>> {
        let (doubtful, certain): (Vec<_>, Vec<_>) =
            logs.iter().zip(drafts).partition(|(log, draft)| self.is_in_doubt(log, draft));
        let mut turns: Vec<_> = certain.into_iter().map(|(_, draft)| draft.turns).collect();
        if doubtful.is_empty() {
            return turns;
        }
        let places: Vec<_> =
            doubtful.iter().map(|(log, _)| (log.path.clone(), BTreeSet::new())).collect();
        let listings = self.state.folders.survey(&places);
        for ((log, draft), listing) in doubtful.into_iter().zip(listings) {
            match listing {
                Ok(Some(files)) if !files.iter().any(|now| self.is_fresh_copy(now, log)) => {
                    turns.push(draft.turns);
                }
                listing => {
                    self.restore(log, draft.earlier);
                    self.postpone(&log.path, listing.err());
                }
            }
        }
        turns
    }

    pub(super) fn live_rotation(&self, log: &Log) -> Option<&Rotation> {
        Some(&self.catalog.known.get(log.live()?.id())?.bookmark.rotation)
    }

    /// Whether the live file has a new fingerprint, and has changed since the survey.
    fn is_in_doubt(&self, log: &Log, draft: &Draft) -> bool {
        let fingerprint = |rotation: &Rotation| rotation.fingerprint;
        self.live_rotation(log).map(fingerprint) != draft.earlier.as_ref().map(fingerprint)
            && Found::at(log.path.clone()).map(|now| now.stamp)
                != log.live().map(|live| live.found.stamp)
    }

    /// Whether the survey missed this file, or saw only part of it while it was being copied. A
    /// renamed log that goes on growing is no copy, and must not keep the live one waiting.
    fn is_fresh_copy(&self, now: &Found, log: &Log) -> bool {
        let Some(then) = log.files.iter().find(|file| *file.id() == now.id) else {
            return self.file_of(&log.path, now.clone()).name != Name::Unrelated;
        };
        let role = self.catalog.known.get(&now.id).map(|known| &known.bookmark.rotation.role);
        let may_be_partial = then.found.stamp.size == 0 || matches!(role, Some(Role::CopyOf(_)));
        then.is_rotated()
            && then.is_plain()
            && may_be_partial
            && now.stamp.size != then.found.stamp.size
    }

    fn restore(&mut self, log: &Log, earlier: Option<Rotation>) {
        let Some((live, earlier)) = log.live().zip(earlier) else { return };
        if let Some(known) = self.catalog.known.get_mut(live.id()) {
            known.bookmark.rotation = earlier;
            self.catalog.store(live.id());
        }
    }
}
