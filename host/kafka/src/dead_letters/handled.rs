//! Which dead letters are handled, worked out from the entries of a ledger.
//!
//! All readers apply the same entries in the same order, so they agree on which claim has a letter: the
//! first that finds it not handled.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use headrace_connector::dead_letters::LetterId;
use serde::{Deserialize, Serialize};

/// One message of the ledger, as JSON. `topic` is the id of the dead-letter topic, so that entries about a
/// deleted topic say nothing of one that is made in its place.
#[derive(Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "kebab-case")]
pub enum Entry {
    Claim { claim: String, topic: String, letters: LetterSet },
    Queued { claim: String },
    Released { claim: String },
    Dropped { topic: String, letters: LetterSet },
}

pub struct Handled {
    topic: String,
    /// The offsets that each partition has. Others are of no interest, and take no memory.
    present: Vec<Range<u64>>,
    settled: LetterSet,
    /// What each claim that is not settled has won.
    claims: BTreeMap<String, LetterSet>,
    /// The claims that are settled. That of a command which was killed may arrive after its release.
    ended: BTreeSet<String>,
}

/// Runs of letters: for the partition and the offset of each run's first, the offset after its last. It is
/// written as a list of those three numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u64, u64)>", into = "Vec<(u32, u64, u64)>")]
pub struct LetterSet(BTreeMap<(u32, u64), u64>);

impl Handled {
    pub fn new(topic: String, present: Vec<Range<u64>>) -> Self {
        let (settled, claims, ended) = Default::default();
        Self { topic, present, settled, claims, ended }
    }

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Claim { topic, .. } | Entry::Dropped { topic, .. } if topic != self.topic => {}
            Entry::Claim { claim, letters, .. } => {
                if !self.claims.contains_key(&claim) && !self.ended.contains(&claim) {
                    let won =
                        letters.among(&self.present).filter(|&id| !self.contains(id)).collect();
                    self.claims.insert(claim, won);
                }
            }
            Entry::Queued { claim } => {
                let won = self.claims.remove(&claim).unwrap_or_default();
                won.among(&self.present).for_each(|id| self.settled.insert(id));
                self.ended.insert(claim);
            }
            Entry::Released { claim } => {
                self.claims.remove(&claim);
                self.ended.insert(claim);
            }
            Entry::Dropped { letters, .. } => {
                letters.among(&self.present).for_each(|id| self.settled.insert(id));
            }
        }
    }

    pub fn contains(&self, id: LetterId) -> bool {
        self.settled.contains(id) || self.claims.values().any(|won| won.contains(id))
    }

    pub fn won_by(&self, claim: &str) -> Vec<LetterId> {
        self.claims.get(claim).into_iter().flat_map(|won| won.among(&self.present)).collect()
    }

    pub fn unsettled(&self) -> u64 {
        self.claims.values().map(|won| won.among(&self.present).count() as u64).sum()
    }
}

impl LetterSet {
    fn contains(&self, id: LetterId) -> bool {
        self.run_from(id).is_some_and(|run| id.offset < run.end)
    }

    fn insert(&mut self, id: LetterId) {
        let LetterId { partition, offset } = id;
        let start = match self.run_from(id) {
            Some(run) if offset < run.end => return,
            Some(run) if offset == run.end => run.start,
            _ => offset,
        };
        let end = self.0.remove(&(partition, offset + 1)).unwrap_or(offset + 1);
        self.0.insert((partition, start), end);
    }

    /// The last run of the letter's partition that does not begin after it.
    fn run_from(&self, LetterId { partition, offset }: LetterId) -> Option<Range<u64>> {
        let (&(_, start), &end) = self.0.range((partition, 0)..=(partition, offset)).next_back()?;
        Some(start..end)
    }

    /// The letters whose offsets are within those of their partitions.
    fn among(&self, present: &[Range<u64>]) -> impl Iterator<Item = LetterId> {
        self.0.iter().flat_map(move |(&(partition, start), &end)| {
            let present = present.get(partition as usize).cloned().unwrap_or_default();
            let offsets = start.max(present.start)..end.min(present.end);
            offsets.map(move |offset| LetterId { partition, offset })
        })
    }
}

impl FromIterator<LetterId> for LetterSet {
    fn from_iter<I: IntoIterator<Item = LetterId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}

impl From<Vec<(u32, u64, u64)>> for LetterSet {
    fn from(runs: Vec<(u32, u64, u64)>) -> Self {
        Self(runs.into_iter().map(|(partition, start, end)| ((partition, start), end)).collect())
    }
}

impl From<LetterSet> for Vec<(u32, u64, u64)> {
    fn from(set: LetterSet) -> Self {
        set.0.into_iter().map(|((partition, start), end)| (partition, start, end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(entries: &[&str]) -> Handled {
        let mut handled = Handled::new("t".into(), vec![0..10, 5..10]);
        entries.iter().for_each(|entry| handled.apply(serde_json::from_str(entry).unwrap()));
        handled
    }

    fn won(handled: &Handled, claim: &str) -> Vec<String> {
        handled.won_by(claim).iter().map(LetterId::to_string).collect()
    }

    const A: &str = r#"{"entry":"claim","claim":"a","topic":"t","letters":[[0,1,3],[1,0,6]]}"#;
    const B: &str = r#"{"entry":"claim","claim":"b","topic":"t","letters":[[0,2,4]]}"#;
    const A_QUEUED: &str = r#"{"entry":"queued","claim":"a"}"#;
    const A_RELEASED: &str = r#"{"entry":"released","claim":"a"}"#;

    #[test]
    fn the_first_claim_has_a_letter_until_it_is_released() {
        assert_eq!(won(&after(&[A, A, B]), "a"), ["0@1", "0@2", "1@5"]);
        assert_eq!(won(&after(&[A, B, A_RELEASED]), "b"), ["0@3"]);
        assert_eq!(won(&after(&[A, A_QUEUED, A_RELEASED, B]), "b"), ["0@3"]);
        assert_eq!(won(&after(&[A, A_RELEASED, B]), "b"), ["0@2", "0@3"]);
        assert_eq!(won(&after(&[A_RELEASED, A, B]), "b"), ["0@2", "0@3"]);
    }

    #[test]
    fn neighbours_become_one_run() {
        let ids = [3, 1, 2, 2, 7].map(|offset| LetterId { partition: 0, offset });
        assert_eq!(Vec::<(u32, u64, u64)>::from(LetterSet::from_iter(ids)), [(0, 1, 4), (0, 7, 8)]);
    }
}
