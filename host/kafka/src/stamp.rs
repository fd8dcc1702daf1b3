//! What is committed with each offset, as JSON in the offset's metadata. It tells the partition's
//! next owner what the offset means, whether or not that host has a data directory.
//!
//! An offset that Headrace 0.1.0 or another tool committed has no stamp, and is taken as it is. That
//! is how an operator's reset clears the ranges that had finished.

use std::sync::Arc;

use headrace_core::{Finished, Position, RollId};
use serde::{Deserialize, Serialize};

use crate::StateHome;
use crate::client::topic_id::TopicId;

/// The most ranges that are committed beyond an offset. They fit in the 4,096 bytes of metadata that
/// brokers allow by default, unless they are spread over tens of billions of offsets.
pub const MAX_RANGES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The id of the topic that the offset belongs to, which shows if the topic has been replaced since.
    pub topic: TopicId,
    /// Where the state that goes with this offset is kept, if the flow has state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<StateHome>,
    /// With `start: latest`, a digest of the `topics` that the group has begun to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<String>,
    /// If the source also stores its cuts in the data directory, a random number that those cuts have
    /// too. It shows whether a stored cut carries on from the group's offset. A reset removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<u32>,
    /// With both a series and a changelog, the number of the cut that was committed. Each lane then has
    /// a series of its own, so a stored cut with a higher number is one that Kafka has missed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<u64>,
    /// The [tags](crate::crossing::tag) of the crossings that the partition's records were sent to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crossings: Vec<String>,
    /// If the source feeds or reads a crossing, whether this is the last cut of a lane that has ended.
    /// Only then has the lane told the crossings of its end, or closed all its windows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
    /// If the partition has ever fed a rolling sink, the last roll, whose files may not be published yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll: Option<RollId>,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    #[serde(flatten)]
    stamp: Stamp,
    /// The finished set, as [`to_numbers`] encodes it. It is left out if it has no ranges and the
    /// stamp has no `series`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished: Vec<u64>,
}

impl Stamp {
    pub fn new(topic: TopicId) -> Self {
        let (state, started, series, cut, crossings) = Default::default();
        Self { topic, state, started, series, cut, crossings, ended: false, roll: None }
    }

    /// Whether a lane may be read only once Kafka has this stamp. Until then, the next run would not
    /// find the cuts that the lane has stored, or the files that it has staged.
    pub fn must_be_committed_first(&self) -> bool {
        self.series.is_some() || self.roll.is_some()
    }

    pub fn read(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata).ok()
    }

    /// Parses an offset's metadata into its stamp and its finished set. If the metadata has no set
    /// that matches the offset, the set is everything before the offset.
    pub fn read_with_set(offset: u64, metadata: &str) -> (Option<Self>, Finished) {
        let plain = Finished::before(Position(offset));
        let Ok(Metadata { stamp, finished }) = serde_json::from_str(metadata) else {
            return (None, plain);
        };
        match from_numbers(&finished).filter(|set| set.position().0 == offset) {
            Some(set) => (Some(stamp), set),
            // Either no set was committed, or a tool has moved the offset and kept the metadata.
            // Dropping the series makes the latter count as a reset.
            None => (Some(Self { series: None, ..stamp }), plain),
        }
    }

    pub fn metadata(&self, finished: &Finished) -> Arc<str> {
        let is_needed = self.series.is_some() || !finished.ranges().is_empty();
        let finished = if is_needed { to_numbers(finished) } else { Vec::new() };
        let metadata = Metadata { stamp: self.clone(), finished };
        serde_json::to_string(&metadata).expect("a stamp holds only text and numbers").into()
    }
}

/// Encodes a set as its position, followed for each range by the length of the gap before it and
/// its own length.
pub fn to_numbers(set: &Finished) -> Vec<u64> {
    let bounds = set.ranges().iter().flat_map(|range| [range.start, range.end]);
    let mut last = 0;
    let step = |Position(bound)| bound - std::mem::replace(&mut last, bound);
    std::iter::once(set.position()).chain(bounds).map(step).collect()
}

pub fn from_numbers(numbers: &[u64]) -> Option<Finished> {
    let mut last = 0_u64;
    let bound = |&step: &u64| {
        last = last.checked_add(step)?;
        Some(Position(last))
    };
    let bounds: Vec<_> = numbers.iter().map(bound).collect::<Option<_>>()?;
    let (&position, bounds) = bounds.split_first()?;
    Some(Finished::new(position, bounds.chunks_exact(2).map(|pair| pair[0]..pair[1])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local() -> Stamp {
        let (state, started) = (Some(StateHome::Local), Some("0a".into()));
        Stamp { state, started, series: Some(7), ..Stamp::new(TopicId::of("id")) }
    }

    fn with_ranges() -> Finished {
        Finished::new(Position(5), [Position(6)..Position(1000), Position(1002)..Position(1003)])
    }

    #[test]
    fn the_stored_format_is_fixed_and_reads_back() {
        let bare = r#"{"topic":{"cluster":"here","uuid":"id"}}"#;
        let full = r#"{"topic":{"cluster":"here","uuid":"id"},"state":"local","started":"0a","series":7,"finished":[5,1,994,2,1]}"#;
        for (stamp, set, text) in [
            (Stamp::new(TopicId::of("id")), Finished::before(Position(5)), bare),
            (local(), with_ranges(), full),
        ] {
            assert_eq!(&*stamp.metadata(&set), text);
            assert_eq!(Stamp::read(text), Some(stamp.clone()));
            assert_eq!(Stamp::read_with_set(5, text), (Some(stamp), set));
        }
    }

    #[test]
    fn an_offset_that_was_moved_under_its_metadata_has_no_ranges_and_no_series() {
        assert_eq!(
            Stamp::read_with_set(2, &local().metadata(&with_ranges())),
            (Some(Stamp { series: None, ..local() }), Finished::before(Position(2)))
        );
    }

    #[test]
    fn the_most_ranges_fit_in_the_metadata_that_brokers_allow() {
        let (base, step) = (u64::MAX / 2, 99_999_999);
        let range =
            |nth: u64| Position(base + (2 * nth + 1) * step)..Position(base + (2 * nth + 2) * step);
        let set = Finished::new(Position(base), (0..MAX_RANGES as u64).map(range));
        assert!(local().metadata(&set).len() + 100 < 4096);
    }

    #[test]
    fn the_metadata_of_other_programs_is_no_stamp() {
        for metadata in ["", "AgAAAZQ=", r#"{"topic":"orders"}"#] {
            assert_eq!(Stamp::read_with_set(3, metadata), (None, Finished::before(Position(3))));
        }
    }
}
