//! Finding expired keys in a changelog. Compaction keeps each key's last value for ever, so
//! without tombstones for them, the changelog of a `dedupe` would only grow.
//!
//! Entries with about the same lifetime expire in about the order in which they were written. So
//! each class of lifetimes has a cursor, which stops at the first entry of its class that has yet to
//! expire, and a long lifetime never holds up a short one. A further cursor, the *front*, reads ahead
//! without stopping, and starts the cursor of a class where it meets such an entry. Each entry is
//! read once by the front, and once for each class that is in use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use headrace_core::{Time, Write};

use crate::client::native::Run;
use crate::{PartitionId, changelog, now_ms};

/// The least time between two sweeps of one cursor, unless the last stopped short.
const INTERVAL: Duration = Duration::from_secs(60);
/// The time after a sweep that stopped short, at [`KEYS`] or [`ENTRIES`].
const SHORT_REST: Duration = Duration::from_millis(50);
/// How often a wait for an expiry is measured again, since the system clock may have been set.
const REVIEW: Duration = Duration::from_secs(1);
/// The most keys that one sweep collects, and the most entries that it reads.
const KEYS: usize = 20_000;
const ENTRIES: usize = 500_000;

/// Keys that were expired at one point of the changelog. They may have been written again since.
pub struct Expired {
    pub input: PartitionId,
    /// A deletion for each expired key, by node.
    pub deletions: BTreeMap<String, Vec<Write>>,
}

/// Runs one sweep at a time, for the cursor that is due and has waited longest.
#[derive(Default)]
pub struct Sweeper {
    /// The cursors of each input partition. Each partition has a [`Role::Front`] cursor, and no
    /// other cursor is ahead of that one.
    cursors: BTreeMap<PartitionId, BTreeMap<Role, Cursor>>,
    current: Option<Sweep>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Front,
    /// A cursor that follows the entries whose lifetime is in this class. Class 0 is under 4
    /// minutes, and each further class has a limit four times as high.
    Class(u32),
}

/// Where the next sweep begins, and when.
struct Cursor {
    offset: u64,
    due: Due,
    last_swept: Option<Instant>,
}

struct Sweep {
    role: Role,
    found: Expired,
    keys: usize,
    entries: usize,
}

enum Due {
    At(Instant),
    /// The cursor is due one [`INTERVAL`] after this time, at which the entry at its offset
    /// expires. The time is in milliseconds since 1970.
    AfterExpiry(i64),
}

impl Role {
    fn of_lifetime(millis: i64) -> Self {
        Self::Class((millis / 60_000).max(1).ilog(4))
    }
}

impl Due {
    fn after(rest: Duration) -> Self {
        Self::At(Instant::now() + rest)
    }

    fn time_left(&self, now_ms: i64) -> Duration {
        match *self {
            Self::At(at) => at.saturating_duration_since(Instant::now()),
            Self::AfterExpiry(expires_ms) => {
                (Time::from_millis(expires_ms) + INTERVAL).since(Time::from_millis(now_ms))
            }
        }
    }
}

impl Sweeper {
    pub fn add(&mut self, input: PartitionId) {
        self.remove(&input);
        let front = Cursor { offset: 0, due: Due::after(Duration::ZERO), last_swept: None };
        self.cursors.insert(input, [(Role::Front, front)].into());
    }

    pub fn remove(&mut self, input: &PartitionId) {
        self.cursors.remove(input);
        self.current.take_if(|current| current.found.input == *input);
    }

    /// The input partition whose changelog is being swept.
    pub fn current(&self) -> Option<&PartitionId> {
        self.current.as_ref().map(|current| &current.found.input)
    }

    /// When to try again to start a sweep, if none is under way.
    pub fn due(&self) -> Option<Instant> {
        let (cursors, now) = (self.cursors.values().flat_map(BTreeMap::values), now_ms());
        let left = cursors.map(|cursor| cursor.due.time_left(now)).min();
        left.filter(|_| self.current.is_none()).map(|left| Instant::now() + left.min(REVIEW))
    }

    /// Starts a sweep if one is due, and says where to read from.
    pub fn start(&mut self, now_ms: i64) -> Option<(PartitionId, u64)> {
        if self.current.is_some() {
            return None;
        }
        let all = self.cursors.iter().flat_map(|(input, cursors)| {
            cursors.iter().map(move |(&role, cursor)| (input, role, cursor))
        });
        let due = all.filter(|(.., cursor)| cursor.due.time_left(now_ms).is_zero());
        // The cursors take turns, so that a long backlog in one partition does not keep the others waiting.
        let (input, role, cursor) = due.min_by_key(|(.., cursor)| cursor.last_swept)?;
        let found = Expired { input: input.clone(), deletions: BTreeMap::new() };
        self.current = Some(Sweep { role, found, keys: 0, entries: 0 });
        Some((input.clone(), cursor.offset))
    }

    /// Passes fetched entries to the current sweep. If they end the sweep, returns the expired keys
    /// that it found.
    pub fn read(&mut self, run: &Run, now_ms: i64) -> Option<Expired> {
        let sweep = self.current.as_mut()?;
        let cursors = self.cursors.get_mut(&sweep.found.input)?;
        let front = cursors[&Role::Front].offset;
        for (record, offset) in run.batch.iter().zip(&run.offsets) {
            if sweep.role != Role::Front && offset.0 >= front {
                return self.reached_end(offset.0);
            }
            let Some((node, write)) = changelog::read(record) else { continue };
            let Some(expiry) = write.expires_ms else { continue };
            let class = Role::of_lifetime(expiry.saturating_sub(record.timestamp().unwrap_or(0)));
            let owner = if cursors.contains_key(&class) { class } else { Role::Front };
            if owner != sweep.role {
                continue;
            }
            if expiry <= now_ms {
                let deletion = Write { key: write.key, value: None, expires_ms: None };
                sweep.found.deletions.entry(node.to_owned()).or_default().push(deletion);
                sweep.keys += 1;
            } else if owner == Role::Front {
                let due = Due::AfterExpiry(expiry);
                cursors.insert(class, Cursor { offset: offset.0, due, last_swept: None });
            } else {
                return self.finish(Some(offset.0), Due::AfterExpiry(expiry));
            }
        }
        sweep.entries += run.offsets.len();
        let is_enough = sweep.keys >= KEYS || sweep.entries >= ENTRIES;
        let next = run.offsets.last().filter(|_| is_enough)?.0 + 1;
        self.finish(Some(next), Due::after(SHORT_REST))
    }

    /// Ends the current sweep, which has read all that its cursor is responsible for, up to
    /// `offset`. Returns the expired keys that it found.
    pub fn reached_end(&mut self, offset: u64) -> Option<Expired> {
        let Some(sweep) = self.current.take_if(|sweep| sweep.role != Role::Front) else {
            return self.finish(Some(offset), Due::after(INTERVAL));
        };
        // The class has caught up with the front, which starts it again at its next live entry.
        self.cursors.get_mut(&sweep.found.input)?.remove(&sweep.role);
        Some(sweep.found)
    }

    /// Ends a sweep that could not read anything. Its cursor tries again later from the same place.
    pub fn postpone(&mut self) {
        self.finish(None, Due::after(INTERVAL));
    }

    fn finish(&mut self, offset: Option<u64>, due: Due) -> Option<Expired> {
        let Sweep { role, found, .. } = self.current.take()?;
        let cursor = self.cursors.get_mut(&found.input)?.get_mut(&role)?;
        let offset = offset.unwrap_or(cursor.offset);
        *cursor = Cursor { offset, due, last_swept: Some(Instant::now()) };
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use headrace_core::{BatchBuilder, Content, Position};

    use super::*;

    const MINUTE_MS: i64 = 60_000;

    /// Writes an entry of each lifetime every minute, and sweeps as the reader would. Returns how
    /// many entries were read, and checks that each is deleted once, soon after it expires.
    fn entries_read(lifetimes_ms: &[i64], minutes: i64) -> usize {
        let input = PartitionId { topic: "orders".into(), number: 0 };
        let mut sweeper = Sweeper::default();
        sweeper.add(input);
        let (mut log, mut live, mut read) = (Vec::new(), BTreeMap::new(), 0);
        for now in (0..minutes).map(|minute| minute * MINUTE_MS) {
            for lifetime in lifetimes_ms {
                let (key, expiry) = (log.len().to_string().into(), now + lifetime);
                let write = Write { key, value: Some("".into()), expires_ms: Some(expiry) };
                let (mut buffers, mut batch) = (Default::default(), BatchBuilder::default());
                let (key, value) = changelog::encode("node", &write, &mut buffers);
                batch.push(Content::from(value), Some(key), Some(now));
                log.push(Run { batch: batch.finish(), offsets: vec![Position(log.len() as u64)] });
                live.insert(write.key, expiry);
            }
            // A minute has passed on the steady clock too.
            for cursor in sweeper.cursors.values_mut().flat_map(BTreeMap::values_mut) {
                if let Due::At(at) = &mut cursor.due {
                    *at = Instant::now();
                }
            }
            while let Some((_, offset)) = sweeper.start(now) {
                let mut runs = log[offset as usize..].iter().inspect(|_| read += 1);
                let found = runs.find_map(|run| sweeper.read(run, now));
                let found = found.or_else(|| sweeper.reached_end(log.len() as u64)).unwrap();
                for deletion in found.deletions.into_values().flatten() {
                    assert!(live.remove(&deletion.key).is_some_and(|expiry| expiry <= now));
                }
            }
            assert!(live.values().all(|expiry| now - expiry <= 2 * MINUTE_MS), "at {now}");
        }
        read
    }

    #[test]
    fn a_long_lifetime_does_not_hold_up_short_ones_and_reading_stays_in_proportion() {
        let lifetimes = [365 * 24 * 60 * MINUTE_MS, 60 * MINUTE_MS, 10 * MINUTE_MS, 1000, 0];
        for minutes in [200, 2000] {
            let entries = lifetimes.len() * minutes as usize;
            assert!(entries_read(&lifetimes, minutes) <= 5 * entries);
        }
    }
}
