//! Choosing turns where files are not followed as logs: each is read whole, once it is written.

use std::collections::HashSet;

use super::Setup;
use super::bookmark::Bookmark;
use super::catalog::Catalog;
use super::find::Found;
use super::known::{Known, Turn};
use super::writers::{Writers, ends_between_records};

/// Gives a turn to each file that has something new, has settled, and is not half written.
pub fn plan(
    catalog: &mut Catalog,
    mut found: Vec<Found>,
    writers: &mut Writers,
    setup: &Setup,
) -> Vec<Turn> {
    if setup.follow {
        found.sort_by_key(|found| found.stamp.modified);
        forget_missing(catalog, &found);
    }
    let mut turns = Vec::new();
    for Found { id, path, stamp, .. } in found {
        let known =
            catalog.known.entry(id.clone()).or_insert_with(|| Known::new(Bookmark::default()));
        known.bookmark.path.clone_from(&path);
        known.missed = false;
        if known.visited == Some(stamp) || (setup.follow && known.quiet_for(stamp) < setup.settle) {
            continue;
        }
        let may_get_more_lines = (setup.options.multiline.as_ref())
            .is_some_and(|multiline| !setup.follow || known.quiet_for(stamp) < multiline.wait());
        // A single run that keeps its files is asked to read them as they are.
        if (setup.follow || setup.after.is_some())
            && writers.have_open(&path, setup)
            && (may_get_more_lines || !ends_between_records(&path, stamp.size, setup))
        {
            known.say_awaits_writer(setup);
            continue;
        }
        let compression = setup.compression(&path);
        turns.push(Turn { id, path, stamp, compression, complete: true, log: None });
    }
    turns
}

/// Forgets the files that two looks in a row have not found.
fn forget_missing(catalog: &mut Catalog, found: &[Found]) {
    let present: HashSet<_> = found.iter().map(|found| &found.id).collect();
    catalog.known.retain(|id, known| {
        let gone = !present.contains(id) && std::mem::replace(&mut known.missed, true);
        if gone {
            catalog.progress.lock().expect(id, None);
        }
        !gone
    });
}
