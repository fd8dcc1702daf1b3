//! The outputs that a destination has refused in a transaction.
//!
//! By then their records have left the flow, so nothing can be sent to `failure`. The source rewinds
//! the lane instead, and opens the new one with these refusals. Each sink then fails the same
//! records by itself, before they reach another transaction.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::{Position, Record, RecordError, Time};

/// How long a refusal without a position is remembered. The replay that needs it starts at once.
const MEMORY: Duration = Duration::from_secs(600);

/// One output that was refused for its own fault.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub sink: Arc<str>,
    /// What refused it, such as a topic.
    pub destination: Arc<str>,
    /// The position of the source record that it came from. A merge or a tick has none.
    pub position: Option<Position>,
    pub flaw: Flaw,
    pub error: RecordError,
}

/// What was wrong with an output. Merges and ticks may come out differently when the lane is read
/// again, so they are recognized by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Its content, key and headers have this many bytes, which is too many.
    Size(u64),
    NoKey,
    /// Its timestamp is too far from the present.
    Timestamp(i64),
    /// The cause is not known, so only a record with this hash of its key and content has the flaw.
    Content(u64),
}

/// What has been refused of one lane's records.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    by_position: HashMap<Position, Vec<Refusal>>,
    /// Each comes with the system time at which it is forgotten.
    by_flaw: Vec<(Refusal, Time)>,
}

impl Flaw {
    pub fn size_of(record: Record<'_>) -> Self {
        Self::Size(size(record))
    }

    pub fn content_of(record: Record<'_>) -> Self {
        let mut hasher = DefaultHasher::new();
        (record.key(), record.content().load().ok()).hash(&mut hasher);
        Self::Content(hasher.finish())
    }

    fn is_in(self, record: Record<'_>, now: Time) -> bool {
        match self {
            Self::Size(bytes) => size(record) >= bytes,
            Self::NoKey => record.key().is_none(),
            // A timestamp that was taken from the clock is a little different each time.
            Self::Timestamp(refused) => record.timestamp().is_some_and(|own| {
                let distance = |millis: i64| millis as f64 - now.as_millis() as f64;
                distance(own) / distance(refused) >= 0.99
            }),
            Self::Content(_) => Self::content_of(record) == self,
        }
    }
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.by_position.is_empty() && self.by_flaw.is_empty()
    }

    pub fn add(&mut self, refusal: Refusal, now: Time) {
        let is_alike = |old: &Refusal| old.concerns(&refusal.sink, &refusal.destination);
        if let Some(position) = refusal.position {
            let known = self.by_position.entry(position).or_default();
            known.retain(|old| !is_alike(old));
            return known.push(refusal);
        }
        self.by_flaw.retain(|(old, _)| !(is_alike(old) && old.flaw == refusal.flaw));
        self.by_flaw.push((refusal, now + MEMORY));
    }

    /// Forgets the positions before `start`, and the flaws that have expired.
    pub fn forget_before(&mut self, start: Position, now: Time) {
        self.by_position.retain(|&position, _| position >= start);
        self.by_flaw.retain(|(_, until)| now < *until);
    }

    /// Whether [`forget_before`](Self::forget_before) would leave nothing.
    pub(crate) fn are_over(&self, start: Position, now: Time) -> bool {
        self.by_position.keys().all(|&position| position < start)
            && self.by_flaw.iter().all(|(_, until)| *until <= now)
    }

    /// The error with which `sink` must fail a record that came from `position`.
    pub(crate) fn find(
        &self,
        (sink, destination): (&str, &str),
        (record, position): (Record<'_>, Option<Position>),
        now: Time,
    ) -> Option<&RecordError> {
        let is_own = |refusal: &&Refusal| refusal.concerns(sink, destination);
        let found = match position {
            Some(position) => self.by_position.get(&position)?.iter().find(is_own),
            None => {
                let current = self.by_flaw.iter().filter(|(_, until)| now < *until);
                current
                    .map(|(refusal, _)| refusal)
                    .filter(is_own)
                    .find(|it| it.flaw.is_in(record, now))
            }
        };
        found.map(|refusal| &refusal.error)
    }
}

impl Refusal {
    fn concerns(&self, sink: &str, destination: &str) -> bool {
        (&*self.sink, &*self.destination) == (sink, destination)
    }
}

fn size(record: Record<'_>) -> u64 {
    let headers = record.headers().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len));
    record.content().size() + (record.key().map_or(0, <[u8]>::len) + headers.sum::<usize>()) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Batch, Body, FlowFile};

    fn sized(bytes: usize) -> Batch {
        Batch::from_iter([FlowFile { content: Body::Bytes(vec![0; bytes]), ..FlowFile::default() }])
    }

    const OUT: (&str, &str) = ("out", "orders");

    fn refusals_of(position: Option<Position>, flaw: Flaw, now: Time) -> Refusals {
        let (sink, destination, error) = (OUT.0.into(), OUT.1.into(), RecordError::invalid("no"));
        let mut refusals = Refusals::default();
        refusals.add(Refusal { sink, destination, position, flaw, error }, now);
        refusals
    }

    #[test]
    fn a_record_is_known_by_its_position_its_sink_and_its_destination() {
        let now = Time::default();
        let mut refusals = refusals_of(Some(Position(5)), Flaw::Size(10), now);
        let is_refused =
            |to, position| refusals.find(to, (sized(10).get(0), position), now).is_some();
        assert!(is_refused(OUT, Some(Position(5))));
        assert!(!is_refused(("dead", "orders"), Some(Position(5))));
        assert!(!is_refused(("out", "large-orders"), Some(Position(5))));
        assert!(!is_refused(OUT, Some(Position(6))) && !is_refused(OUT, None));

        assert!(!refusals.are_over(Position(5), now) && refusals.are_over(Position(6), now));
        refusals.forget_before(Position(6), now);
        assert!(refusals.is_empty());
    }

    #[test]
    fn a_merge_is_known_by_its_flaw_for_ten_minutes() {
        let refusals = refusals_of(None, Flaw::size_of(sized(10).get(0)), Time::default());
        let is_refused = |bytes, seconds| {
            let now = Time::default() + Duration::from_secs(seconds);
            refusals.find(OUT, (sized(bytes).get(0), None), now).is_some()
        };
        assert!(is_refused(10, 0) && is_refused(11, 599));
        assert!(!is_refused(9, 0) && !is_refused(10, 600));
    }

    #[test]
    fn a_tick_that_gives_the_time_in_seconds_is_known_again_a_moment_later() {
        const NOW: i64 = 1_700_000_000_000;
        let now = Time::from_millis(NOW);
        let refusals = refusals_of(None, Flaw::Timestamp(NOW / 1000), now);
        let is_refused = |millis| {
            let batch =
                Batch::from_iter([FlowFile { timestamp: Some(millis), ..FlowFile::default() }]);
            refusals.find(OUT, (batch.get(0), None), now).is_some()
        };
        assert!(is_refused(NOW / 1000 + 2));
        assert!(!is_refused(NOW) && !is_refused(NOW / 2) && !is_refused(NOW * 1000));
    }
}
