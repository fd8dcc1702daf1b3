//! The records that wait in state for partners.
//!
//! A record waits in one of two places. [`Groups`] store it by its partition value, which costs the same however many
//! records wait. [`Bundles`] store many records together, which costs far less as long as few triggers need each of
//! them. The buffer looks in both, and gives results in an order that does not show where a record was.

use headrace_agenda::{Store, keys};

use crate::bundles::Bundles;
use crate::groups::Groups;
use crate::progress::Progress;
use crate::waiting::{Details, Side, Times, Unmatched, Waiting, just_after};

/// A record that has come to the node.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub value: &'a [u8],
    pub side: Side,
    pub time: i64,
    pub origin: &'a [u8],
    pub json: &'a [u8],
    /// The position to go on from, if an earlier trigger has made some of its pairs. Otherwise it is empty.
    pub resume: &'a [u8],
}

/// The part of a lane's state that is in memory.
pub struct Buffer {
    within: i64,
    /// About how many bytes there may be in memory.
    limit: usize,
    groups: Groups,
    bundles: Bundles,
    /// Each record is made here, so that it needs no memory of its own.
    scratch: Vec<u8>,
    /// The numbers of the current record's partners in the bundles.
    bundled: Vec<usize>,
}

impl Buffer {
    /// `limit` bounds the memory that it takes, and so the size of its writes.
    pub fn load(store: impl Store, within: i64, limit: usize) -> Self {
        let (groups, scratch, bundled) = Default::default();
        Self {
            within,
            limit,
            groups,
            bundles: Bundles::load(store, within, limit),
            scratch,
            bundled,
        }
    }

    /// Says that about so many records are going to be added.
    pub fn expect(&mut self, progress: &Progress, records: usize) {
        if !progress.economy.is_paused() {
            self.bundles.reserve(records);
        }
    }

    /// About how many bytes there are in memory.
    pub fn size(&self) -> usize {
        self.groups.size() + self.bundles.size()
    }

    /// Whether it must be written before it takes more.
    pub fn is_full(&self) -> bool {
        self.size() > self.limit
    }

    /// Gives `pair` the time and JSON of each of the record's partners, in order of time and origin, and then keeps the
    /// record. If `pair` returns false or the buffer is full, this stops and returns the record's [`Arrival::resume`].
    /// `upcoming` has the partition values of the records that come next.
    pub fn add<'a, A: Iterator<Item = (&'a str, &'a str)>>(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        (arrival, attributes): (Arrival<'a>, impl FnOnce() -> A),
        mut upcoming: impl Iterator<Item = &'a [u8]>,
        mut pair: impl FnMut(i64, &[u8]) -> bool,
    ) -> Option<Vec<u8>> {
        let Arrival { value, side, time, origin, json, resume } = arrival;
        let Self { within, limit, groups, bundles, scratch, bundled } = self;
        let (other, times) = (1 - side, Times { first: time - *within, last: time + *within });
        if !bundles.find(store, (value, other, times), bundled) {
            return Some(resume.to_vec());
        }
        let may_be_grouped =
            progress.grouped[usize::from(other)].is_some_and(|it| it.overlap(times));
        let group = may_be_grouped.then(|| groups.open(store, value, &mut upcoming));

        let mut is_matched = !resume.is_empty();
        let mut visit = |partner: Waiting<&[u8]>, size: usize| {
            is_matched = true;
            pair(partner.time(), partner.json()) && size <= *limit
        };
        let (earliest, end) = (keys::sortable(times.first), keys::sortable(times.last + 1));
        let mut start = if resume.is_empty() { &earliest } else { resume };
        let records = bundles.records();
        let bundled = bundled.iter().map(|&number| (number, records.get(number).1));
        let mut bundled =
            bundled.skip_while(|(_, it)| !resume.is_empty() && it.position() < resume);
        loop {
            let next = bundled.next();
            if let Some(group) = group {
                let positions = (start, next.map_or(&end[..], |(_, partner)| partner.position()));
                if let Some(resume) = groups.pair(store, (group, other), positions, &mut visit) {
                    return Some(resume);
                }
            }
            let Some((number, partner)) = next else { break };
            records.note_partner(number);
            start = partner.position();
            if !visit(partner, groups.size()) {
                return Some(just_after(start));
            }
        }

        let details = (!is_matched).then(|| Details { value, attributes: attributes().collect() });
        let record = Waiting::new(scratch, (time, origin, progress.next_serial()), json, details);
        if !bundles.insert(progress, (value, side), record) {
            let group = group.unwrap_or_else(|| groups.open(store, value, upcoming));
            groups.insert(store, progress, (group, side), record);
        }
        None
    }

    /// Removes the records that the mark has passed by more than `within`, in order of time, and gives `unmatched` each
    /// that had no partner. It says whether that was all of them. The buffer must be written before and after.
    pub fn expire(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        mark: i64,
        unmatched: impl FnMut(Unmatched),
    ) -> bool {
        let end = mark.saturating_sub(self.within);
        self.remove_before(store, progress, progress.kept_from.unwrap_or(end).max(end), unmatched)
    }

    /// Like [`Self::expire`], for all records, when the input has ended with this as its highest time.
    pub fn expire_all(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        highest: Option<i64>,
        unmatched: impl FnMut(Unmatched),
    ) -> bool {
        progress.kept_from = progress.kept_from.max(highest.map(|time| time + 1));
        self.remove_before(store, progress, i64::MAX, unmatched)
    }

    fn remove_before(
        &mut self,
        store: impl Store,
        progress: &mut Progress,
        end: i64,
        mut unmatched: impl FnMut(Unmatched),
    ) -> bool {
        let Self { limit, groups, bundles, .. } = self;
        let reach = bundles.read_before(store, end);
        let mut bundled = bundles.unmatched_before(reach).into_iter().peekable();
        // Gives out the bundled records that come before this grouped one, and then that. It returns false if it has
        // run out of room. The first record always has room, so that every tick gets on.
        let (mut is_first, mut last_given) = (true, None);
        let mut give_up_to = |grouped: Option<Unmatched>| {
            let is_earlier = |(_, it): &(_, Unmatched)| {
                grouped.as_ref().is_none_or(|grouped| it.order(grouped).is_lt())
            };
            while bundled.peek().is_some_and(is_earlier) {
                if !std::mem::take(&mut is_first) && !store.has_room() {
                    return false;
                }
                let (number, record) = bundled.next().expect("there is a next one");
                // It stays in its bundle if others with its time do. It then passes for one that has had a partner, so
                // that it does not go out again.
                last_given = Some(record.record.time());
                bundles.records().note_partner(number);
                unmatched(record);
            }
            grouped.into_iter().for_each(&mut unmatched);
            true
        };
        let is_finished = groups
            .remove_before(store, progress, (reach, *limit), |it| give_up_to(Some(it)))
            && give_up_to(None);
        let given_before = bundled.next().map_or(reach, |(_, next)| next.record.time());
        drop(bundled);
        last_given.into_iter().for_each(|time| progress.note_removed(time));
        bundles.remove_before(progress, given_before);
        is_finished && reach == end
    }

    /// Writes all that has changed, and leaves the buffer empty.
    pub fn write(&mut self, store: impl Store, progress: &mut Progress) {
        let Self { limit, groups, bundles, .. } = self;
        // A record or a tick that needs more bundles than `limit` allows can do nothing. It gets on in a later trigger
        // only because reading so much is always a loss, which moves some of their records to groups.
        bundles.regroup_if_costly(progress, |progress, side, records, numbers| {
            let (value, record) = records.get(numbers.start);
            let group = groups.open(store, value, numbers.skip(1).map(|it| records.get(it).0));
            groups.insert(store, progress, (group, side), record);
            groups.size() <= *limit / 2
        });
        bundles.write(store, progress);
        groups.write(store, progress);
    }
}
