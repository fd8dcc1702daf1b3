//! Tumbling and hopping windows.
//!
//! A record is added to one slice, however many windows it is in. The slice waits in the agenda at the number of its
//! first window. Once that has closed, any further record for the slice would be late, so it never changes again. It
//! then joins its key's [`Slices`], which move along the agenda from window to window until they are empty.
//!
//! For `distinct`, state says which windows already have each value. A window's count is that of the window before
//! it, with the values that it gains and without those that the other had for the last time.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use headrace_agenda::{Agenda, Store, keys};
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Group};
use crate::calendar::Calendar;
use crate::shape::{AGENDA, Advance, Closed, Progress, item_key, key_at};
use crate::slices::Slices;
use crate::summary::{Counts, Summary};
use crate::values::{Values, tag_of};

/// The space of the [`Coverage`] of distinct values.
const COVERAGE: u8 = b'c';
/// The kinds of item.
const CARRIED: u8 = 0;
const CHANGES: u8 = 1;

#[derive(Serialize, Deserialize)]
struct Item {
    #[serde(with = "serde_bytes")]
    key: Option<Vec<u8>>,
    body: Body,
}

#[derive(Serialize, Deserialize)]
enum Body {
    Carried(Carried),
    Changes(Changes),
}

/// What a window takes over from the one before it.
#[derive(Default, Serialize, Deserialize)]
struct Carried {
    slices: Slices,
    distinct: Counts,
}

/// How a window differs from its neighbours.
#[derive(Default, Serialize, Deserialize)]
struct Changes {
    /// The slices whose first window this is, each with its last. There are two if `step` does not divide `size`.
    slices: Vec<(i64, Summary)>,
    /// The distinct values that are counted from this window on.
    gained: Counts,
    /// Those that are counted up to this window.
    lost: Counts,
}

/// Which windows of one block do not have a distinct value yet: those in `start..end`.
///
/// A block is as many windows as a record is in. So a record's windows always reach an end of each block that they
/// touch, and what is left of the block is one range.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Coverage {
    start: i64,
    end: i64,
}

/// A batch's changes, for each window and key.
type ChangesByWindow<'a> = HashMap<(i64, Option<&'a [u8]>), Changes, RandomState>;

impl Changes {
    fn add_slice(&mut self, values: &Values, last: i64, summary: Summary) {
        match self.slices.binary_search_by_key(&last, |slice| slice.0) {
            Ok(place) => self.slices[place].1.merge(values, &summary),
            Err(place) => self.slices.insert(place, (last, summary)),
        }
    }

    fn merge(&mut self, values: &Values, later: Self) {
        later.slices.into_iter().for_each(|(last, summary)| self.add_slice(values, last, summary));
        self.gained.add_all(&later.gained, 1);
        self.lost.add_all(&later.lost, 1);
    }
}

pub fn store(
    store: impl Store,
    calendar: &Calendar,
    values: &Values,
    batch: Batch,
    progress: &mut Progress,
) {
    let mut changes =
        ChangesByWindow::with_capacity_and_hasher(batch.groups.len(), RandomState::default());
    cover(store, calendar.overlap(), &batch.groups, &mut changes);
    for Group { key, slice: (first, last), summary, .. } in batch.groups {
        changes.entry((first, key)).or_default().add_slice(values, last, summary);
    }
    let mut changes: Vec<_> = changes.into_iter().collect();
    changes.sort_unstable_by_key(|(place, _)| *place);
    let keys: Vec<_> =
        changes.iter().map(|&((window, key), _)| item_key(window, key, CHANGES)).collect();
    store.load_for_update(&keys, |index, stored: Item| {
        if let Body::Changes(stored) = stored.body {
            let later = std::mem::replace(&mut changes[index].1, stored);
            changes[index].1.merge(values, later);
        }
    });
    for (state_key, ((_, key), changes)) in keys.iter().zip(changes) {
        store.save(state_key, &Item { key: key.map(Vec::from), body: Body::Changes(changes) });
    }
    // The end of input removes the coverage of blocks that still have open windows, and this batch may be in those.
    let open = keys::at(COVERAGE, calendar.first_open(progress.closed));
    if progress.coverage_position > open {
        progress.coverage_position = open;
    }
}

/// Notes the windows that have a distinct value for the first time.
fn cover<'a>(
    store: impl Store,
    block: i64,
    groups: &[Group<'a>],
    changes: &mut ChangesByWindow<'a>,
) {
    // For each key of a coverage: the first window of its block, and the groups that have the value.
    let mut wanted = HashMap::<_, (i64, Vec<_>), RandomState>::default();
    for group in groups.iter().filter(|group| !group.members.is_empty()) {
        for start in
            (group.slice.0.div_euclid(block)..=group.slice.1.div_euclid(block)).map(|it| it * block)
        {
            let prefix = key_at(COVERAGE, start + block - 1, group.key);
            for member in &group.members {
                let entry = wanted.entry([&prefix[..], member].concat());
                entry.or_insert((start, Vec::new())).1.push((group, tag_of(member)));
            }
        }
    }
    let (keys, wanted): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
    let mut stored = vec![None; keys.len()];
    store.load_for_update(&keys, |index, coverage: Coverage| stored[index] = Some(coverage));

    for ((key, (start, groups)), stored) in keys.iter().zip(wanted).zip(stored) {
        let mut left = stored.unwrap_or(Coverage { start, end: start + block });
        for (group, tag) in groups {
            let (first, last) = (group.slice.0.max(left.start), group.slice.1.min(left.end - 1));
            if first <= last {
                changes.entry((first, group.key)).or_default().gained.add(tag, 1);
                changes.entry((last, group.key)).or_default().lost.add(tag, 1);
                if first == left.start { left.start = last + 1 } else { left.end = first }
            }
        }
        if stored != Some(left) {
            store.save(key, &left);
        }
    }
}

pub fn close(
    store: impl Store,
    calendar: &Calendar,
    values: &Values,
    advance: Advance,
    progress: &mut Progress,
    emit: &mut dyn FnMut(Closed),
) -> bool {
    let limit = match advance {
        Advance::Mark(mark) => calendar.first_open(Some(mark).max(progress.closed)),
        Advance::End(highest) => {
            let end = highest.map(|time| calendar.end(calendar.windows_of(time).1));
            progress.closed = progress.closed.max(end);
            i64::MAX
        }
    };
    let mut agenda = Agenda::open(store, AGENDA, &mut progress.position, limit);
    // The last window's number, start and end, since many keys share them.
    let mut bounds = (i64::MIN, 0, 0);
    while let Some((mut state_key, Item { key, body })) = agenda.take_next() {
        let window = keys::slot_of(&state_key);
        let (mut carried, changes) = match body {
            Body::Changes(changes) => (Carried::default(), changes),
            Body::Carried(carried) => {
                *state_key.last_mut().expect("a key ends with its kind") = CHANGES;
                match agenda.take_at(&state_key) {
                    Some(Item { body: Body::Changes(changes), .. }) => (carried, changes),
                    _ => (carried, Changes::default()),
                }
            }
        };
        for (last, summary) in changes.slices {
            carried.slices.push(store, values, key.as_deref(), last, summary);
        }
        carried.distinct.add_all(&changes.gained, 1);
        if bounds.0 != window {
            bounds = (window, calendar.start(window), calendar.end(window));
        }
        let (_, start, end) = bounds;
        progress.closed = progress.closed.max(Some(end));
        if let Some(summary) = carried.slices.total(values) {
            emit(Closed {
                key: key.as_deref(),
                start,
                end,
                summary: &summary,
                distinct: &carried.distinct,
            });
        }
        carried.distinct.add_all(&changes.lost, -1);
        carried.slices.expire(store, key.as_deref(), window);
        if !carried.slices.is_empty() {
            let next = item_key(window + 1, key.as_deref(), CARRIED);
            agenda.defer(next, Item { key, body: Body::Carried(carried) });
        }
    }
    if !agenda.finish() {
        return false;
    }
    let mut expired =
        Agenda::<_, Coverage>::open(store, COVERAGE, &mut progress.coverage_position, limit);
    while expired.take_next().is_some() {}
    expired.finish()
}
