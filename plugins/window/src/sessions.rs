//! Session windows.
//!
//! Time is cut into slices as long as the gap, so a key's records in one slice are always in one session. A record is
//! added to its slice with no look at any other, whatever sessions it joins together.
//!
//! A slice waits in the agenda at its own end, after which any further record for it would be late. It is then added to
//! the session that leads into it, or begins one, and the session waits at the time when it would end. If the next
//! slice has an earlier record than that, the session goes on to that slice. Otherwise it comes out.
//!
//! For `distinct`, a slice's values are items just before it. Each is counted if its session does not have it yet.

use headrace_agenda::{Agenda, Store, keys};
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::shape::{AGENDA, Advance, Closed, Progress, item_key, key_at};
use crate::summary::{Counts, Summary};
use crate::values::{Values, tag_of};

/// The space of the distinct values that each session has.
const MEMBERS: u8 = b'm';
/// How many of those are deleted in one step.
const FORGOTTEN_AT_ONCE: usize = 1000;
/// The kinds of item.
const CONTINUED: u8 = 0;
const MEMBER: u8 = 1;
const SLICE: u8 = 2;
const ENDING: u8 = 3;
const FORGET: u8 = 4;

#[derive(Serialize, Deserialize)]
enum Item {
    /// The session that the next items belong to.
    Continued(Session),
    /// A distinct value, which is the last `length` bytes of the item's key.
    Member {
        length: usize,
    },
    Slice(Records),
    /// A session that ends in this slot, unless the next slice continues it.
    Ending(Session),
    /// The distinct values of a session that has ended must be deleted, from the key `after` on.
    Forget {
        prefix: Vec<u8>,
        after: Vec<u8>,
        round: u32,
    },
}

#[derive(Serialize, Deserialize)]
struct Records {
    #[serde(with = "serde_bytes")]
    key: Option<Vec<u8>>,
    earliest: i64,
    latest: i64,
    summary: Summary,
}

#[derive(Serialize, Deserialize)]
struct Session {
    /// The slot of its first slice, which tells it from the key's other sessions.
    first_slot: i64,
    /// It has none until its first slice is taken.
    records: Option<Records>,
    distinct: Counts,
}

impl Session {
    fn new(first_slot: i64) -> Self {
        Self { first_slot, records: None, distinct: Counts::default() }
    }
}

impl Records {
    fn merge(&mut self, values: &Values, later: &Self) {
        self.earliest = self.earliest.min(later.earliest);
        self.latest = self.latest.max(later.latest);
        self.summary.merge(values, &later.summary);
    }
}

/// The end of the slice that a time is in.
#[inline]
pub fn slot_of(time: i64, gap: i64) -> i64 {
    (time.div_euclid(gap) + 1) * gap
}

pub fn store(store: impl Store, values: &Values, batch: Batch) {
    let (mut keys, mut slices) = (Vec::new(), Vec::new());
    for group in batch.groups {
        for member in &group.members {
            let key = [&item_key(group.slice.0, group.key, MEMBER)[..], member].concat();
            store.save(&key, &Item::Member { length: member.len() });
        }
        keys.push(item_key(group.slice.0, group.key, SLICE));
        let (key, earliest, latest) = (group.key.map(Vec::from), group.earliest, group.latest);
        slices.push(Records { key, earliest, latest, summary: group.summary });
    }
    store.load_for_update(&keys, |index, stored| {
        if let Item::Slice(stored) = stored {
            let later = std::mem::replace(&mut slices[index], stored);
            slices[index].merge(values, &later);
        }
    });
    keys.iter().zip(slices).for_each(|(key, slice)| store.save(key, &Item::Slice(slice)));
}

pub fn close(
    store: impl Store,
    gap: i64,
    values: &Values,
    advance: Advance,
    progress: &mut Progress,
    emit: &mut dyn FnMut(Closed),
) -> bool {
    let limit = match advance {
        Advance::Mark(mark) => progress.closed.unwrap_or(mark).max(mark).saturating_add(1),
        Advance::End(highest) => {
            progress.closed = progress.closed.max(highest.map(|time| time + gap));
            i64::MAX
        }
    };
    let mut agenda = Agenda::open(store, AGENDA, &mut progress.position, limit);
    // The session whose slice is about to be taken.
    let mut current = None;
    while let Some((key, item)) = agenda.take_next() {
        let slot = keys::slot_of(&key);
        progress.closed = progress.closed.max(Some(slot));
        match item {
            Item::Continued(session) => current = Some(session),
            Item::Member { length } => {
                count_member(
                    store,
                    current.get_or_insert_with(|| Session::new(slot)),
                    &key,
                    length,
                );
            }
            Item::Slice(slice) => {
                let mut session = current.take().unwrap_or_else(|| Session::new(slot));
                let ending = item_key(slice.latest + gap, slice.key.as_deref(), ENDING);
                match &mut session.records {
                    Some(records) => records.merge(values, &slice),
                    None => session.records = Some(slice),
                }
                agenda.defer(ending, Item::Ending(session));
            }
            Item::Ending(session) => {
                if let Some((key, item)) = end_or_continue(store, gap, session, emit) {
                    agenda.defer(key, item);
                }
            }
            Item::Forget { prefix, after, round } => {
                let members = store.scan(prefix.clone(), after).take(FORGOTTEN_AT_ONCE);
                let mut members: Vec<_> = members.map(|(member, _)| member).collect();
                members.iter().for_each(|member| store.put(member, None));
                agenda.spend(members.len());
                if members.len() == FORGOTTEN_AT_ONCE {
                    let (after, round) = (members.pop().unwrap_or_default(), round + 1);
                    let key = [&key[..key.len() - size_of::<u32>()], &round.to_be_bytes()].concat();
                    agenda.defer(key, Item::Forget { prefix, after, round });
                }
            }
        }
    }
    if let Some(session) = current {
        // This tick has stopped short of the session's slice. The next one takes the session first.
        agenda.defer([agenda.position(), &[0]].concat(), Item::Continued(session));
    }
    agenda.finish()
}

/// `key` is that of an [`Item::Member`].
fn count_member(store: impl Store, session: &mut Session, key: &[u8], length: usize) {
    let (start, member) = key.split_at(key.len() - length);
    let partition_value = &start[keys::AT_LENGTH..start.len() - 1];
    let key = [&keys::at(MEMBERS, session.first_slot)[..], partition_value, member].concat();
    if session.records.is_none() || store.load::<()>(&key).is_none() {
        store.save(&key, &());
        session.distinct.add(tag_of(member), 1);
    }
}

/// Returns the item that takes the session's place in the agenda, if any does.
fn end_or_continue(
    store: impl Store,
    gap: i64,
    session: Session,
    emit: &mut dyn FnMut(Closed),
) -> Option<(Vec<u8>, Item)> {
    let records = session.records.as_ref()?;
    let (key, end) = (records.key.as_deref(), records.latest + gap);
    let next_slot = slot_of(end, gap);
    if let Some(Item::Slice(next)) = store.load(&item_key(next_slot, key, SLICE))
        && next.earliest < end
    {
        return Some((item_key(next_slot, key, CONTINUED), Item::Continued(session)));
    }
    emit(Closed {
        key,
        start: records.earliest,
        end,
        summary: &records.summary,
        distinct: &session.distinct,
    });
    (!session.distinct.is_empty()).then(|| {
        let forget = Item::Forget {
            prefix: key_at(MEMBERS, session.first_slot, key),
            after: Vec::new(),
            round: 0,
        };
        ([&item_key(end, key, FORGET)[..], &0_u32.to_be_bytes()].concat(), forget)
    })
}
