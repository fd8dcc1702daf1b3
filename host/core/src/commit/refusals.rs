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
    Timestamp(Option<i64>),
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

    fn is_in(self, record: Record<'_>) -> bool {
        match self {
            Self::Size(bytes) => size(record) >= bytes,
            Self::NoKey => record.key().is_none(),
            Self::Timestamp(timestamp) => record.timestamp() == timestamp,
            Self::Content(_) => Self::content_of(record) == self,
        }
    }
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.by_position.is_empty() && self.by_flaw.is_empty()
    }

    pub fn add(&mut self, refusal: Refusal, now: Time) {
        if let Some(position) = refusal.position {
            return self.by_position.entry(position).or_default().push(refusal);
        }
        self.by_flaw.retain(|(old, _)| (&old.sink, old.flaw) != (&refusal.sink, refusal.flaw));
        self.by_flaw.push((refusal, now + MEMORY));
    }

    /// Forgets what a lane that begins at `start` has no use for.
    pub fn forget_before(&mut self, start: Position, now: Time) {
        self.by_position.retain(|&position, _| position >= start);
        self.by_flaw.retain(|(_, until)| now < *until);
    }

    /// The error with which `sink` must fail a record that came from `position`.
    pub(crate) fn find(
        &self,
        sink: &str,
        (record, position): (Record<'_>, Option<Position>),
        now: Time,
    ) -> Option<&RecordError> {
        let is_own = |refusal: &&Refusal| *refusal.sink == *sink;
        let found = match position {
            Some(position) => self.by_position.get(&position)?.iter().find(is_own),
            None => {
                let current = self.by_flaw.iter().filter(|(_, until)| now < *until);
                current.map(|(refusal, _)| refusal).filter(is_own).find(|it| it.flaw.is_in(record))
            }
        };
        found.map(|refusal| &refusal.error)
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

    fn refusals_of(position: Option<Position>) -> Refusals {
        let (flaw, error) = (Flaw::size_of(sized(10).get(0)), RecordError::invalid("too large"));
        let mut refusals = Refusals::default();
        refusals.add(Refusal { sink: "out".into(), position, flaw, error }, Time::default());
        refusals
    }

    #[test]
    fn a_record_is_known_by_its_position_and_only_to_the_sink_that_it_was_refused_from() {
        let (mut refusals, now) = (refusals_of(Some(Position(5))), Time::default());
        let is_refused = |refusals: &Refusals, sink, position| {
            refusals.find(sink, (sized(10).get(0), position), now).is_some()
        };
        assert!(is_refused(&refusals, "out", Some(Position(5))));
        assert!(!is_refused(&refusals, "dead", Some(Position(5))));
        assert!(!is_refused(&refusals, "out", Some(Position(6))));
        assert!(!is_refused(&refusals, "out", None));
        refusals.forget_before(Position(6), now);
        assert!(refusals.is_empty());
    }

    #[test]
    fn a_merge_is_known_by_its_flaw_for_ten_minutes() {
        let refusals = refusals_of(None);
        let is_refused = |bytes, seconds| {
            let now = Time::default() + Duration::from_secs(seconds);
            refusals.find("out", (sized(bytes).get(0), None), now).is_some()
        };
        assert!(is_refused(10, 0) && is_refused(11, 599));
        assert!(!is_refused(9, 0) && !is_refused(10, 600));
    }
}
