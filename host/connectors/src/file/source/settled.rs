//! Choosing turns where files are not followed as logs: each is read whole, once it is written.

use std::collections::HashSet;

use super::Setup;
use super::bookmark::Bookmark;
use super::catalog::Catalog;
use super::find::Found;
use super::known::{Known, Turn};

/// Gives a turn to each file that has something new and has settled.
pub fn plan(catalog: &mut Catalog, mut found: Vec<Found>, setup: &Setup) -> Vec<Turn> {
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
        if known.visited != Some(stamp) && (!setup.follow || known.quiet_for(stamp) >= setup.settle)
        {
            let compression = setup.compression(&path);
            turns.push(Turn { id, path, stamp, compression, complete: true, log: None });
        }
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
