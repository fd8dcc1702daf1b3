//! Replaying and dropping dead letters.
//!
//! A replay takes them into the data directory a page at a time, where they wait as stored failures do.
//! Each page is claimed at the letters' own place first, so that no other command, on any host, takes it too.

use std::collections::{BTreeMap, BTreeSet};

use headrace_connector::dead_letters::{ClaimOutcome, LetterId};
use headrace_core::LaneName;
use headrace_plan::LaneHome;
use headrace_sandbox::sanitize;
use headrace_store::{Claims, UnsettledClaim};

use super::letters::{Letter, Letters};
use crate::{output, stored};

const PAGE_RECORDS: usize = 2000;
const PAGE_BYTES: usize = 4 << 20;

pub struct LetterReplay<'a> {
    pub letters: &'a Letters,
    pub claims: &'a Claims<'a>,
    /// The lanes that the host is reading, if it is running.
    pub open_lanes: Option<BTreeSet<String>>,
    pub to: Option<&'a str>,
    /// Whether to replay input that a source could not read.
    pub raw: bool,
}

#[derive(Default)]
pub struct Replayed {
    pub records: u64,
    pub unreadable: u64,
    /// Whether some will wait until this host is given their lane.
    pub may_wait: bool,
    /// For each reason to leave letters where they are, the first of them and their number.
    left: BTreeMap<Obstacle, (LetterId, u64)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    NoLane,
    SourceIsGone(String),
    NotReadHere,
    StateMayBeElsewhere,
    MayBeChanged(String),
}

impl LetterReplay<'_> {
    pub fn run(&self) -> anyhow::Result<Replayed> {
        let (mut replayed, mut page, mut bytes) = (Replayed::default(), Vec::new(), 0);
        for letter in self.letters.matching()? {
            let letter = letter?;
            match self.home(&letter) {
                _ if letter.failure.is_unreadable() && !self.raw => replayed.unreadable += 1,
                Err(obstacle) => replayed.left.entry(obstacle).or_insert((letter.id, 0)).1 += 1,
                Ok(home) => {
                    replayed.may_wait |= home == LaneHome::Group && self.open_lanes.is_none();
                    bytes += letter.failure.record().weight();
                    page.push(letter);
                }
            }
            if page.len() >= PAGE_RECORDS || bytes >= PAGE_BYTES {
                replayed.records += self.take(std::mem::take(&mut page))?;
                bytes = 0;
            }
        }
        if !page.is_empty() {
            replayed.records += self.take(page)?;
        }
        Ok(replayed)
    }

    /// Where the letter's state is, if this host can replay it.
    fn home(&self, Letter { failure, .. }: &Letter) -> Result<LaneHome, Obstacle> {
        let (sink, lane) = (&self.letters.sink, LaneName::from_stored(&failure.lane));
        if failure.lane.is_empty() {
            return Err(Obstacle::NoLane);
        } else if self.to.is_none() && sink.is_indirect(&failure.node) {
            return Err(Obstacle::MayBeChanged(failure.node.clone()));
        }
        let home = sink.home(&lane).ok_or_else(|| Obstacle::SourceIsGone(lane.source().into()))?;
        match (home, &self.open_lanes) {
            (LaneHome::ThisHost, _) | (LaneHome::Group, None) => Ok(home),
            (LaneHome::GroupWithLocalState, None) => Err(Obstacle::StateMayBeElsewhere),
            (_, Some(open)) if open.contains(&failure.lane) => Ok(home),
            (_, Some(_)) => Err(Obstacle::NotReadHere),
        }
    }

    /// Queues the letters that no other command has taken, and returns how many those are.
    fn take(&self, mut page: Vec<Letter>) -> anyhow::Result<u64> {
        let Self { letters, claims, to, .. } = *self;
        let queue = |claim: Option<&str>, page: Vec<Letter>| {
            let count = page.len() as u64;
            let failures = page.into_iter().map(|letter| letter.failure).collect();
            claims.queue(claim, failures, to, stored::now()).map(|()| count)
        };
        if letters.are_handled {
            return Ok(queue(None, page)?);
        }
        let (claim, ids) = (claims.begin()?, Vec::from_iter(page.iter().map(|letter| letter.id)));
        let won = letters.place.claim(&claim, &ids).map_err(|error| letters.sink.explain(error))?;
        let won = BTreeSet::from_iter(won);
        page.retain(|letter| won.contains(&letter.id));
        let queued = queue(Some(&claim), page);
        // The claim is settled by its note even if queuing has failed, as on a full disk.
        settle_claims(letters, claims)?;
        Ok(queued?)
    }
}

/// Confirms each of the data directory's claims whose letters it has queued, and releases the others.
pub fn settle_claims(letters: &Letters, claims: &Claims<'_>) -> anyhow::Result<()> {
    for UnsettledClaim { name, is_queued } in claims.unsettled()? {
        let outcome = if is_queued { ClaimOutcome::Queued } else { ClaimOutcome::Released };
        letters.place.settle(&name, outcome).map_err(|error| letters.sink.explain(error))?;
        claims.forget(&name)?;
    }
    Ok(())
}

/// Marks the letters as handled, and returns how many.
pub fn discard(letters: &Letters) -> anyhow::Result<u64> {
    let (mut ids, mut total) = (letters.matching()?.map(|letter| letter.map(|it| it.id)), 0);
    loop {
        let page: Vec<_> = ids.by_ref().take(PAGE_RECORDS).collect::<Result<_, _>>()?;
        if page.is_empty() {
            return Ok(total);
        }
        letters.place.discard(&page).map_err(|error| letters.sink.explain(error))?;
        total += page.len() as u64;
    }
}

impl Replayed {
    /// How many were left, besides the unreadable ones.
    pub fn left(&self) -> u64 {
        self.left.values().map(|(_, count)| count).sum()
    }

    /// For each reason that letters were left, what it is and what to do.
    pub fn explanations(&self) -> impl Iterator<Item = String> {
        self.left.iter().map(|(obstacle, (first, count))| {
            let letters = output::count(*count as usize, "dead letter");
            format!("left {letters}, beginning with {first}: {}", sanitize(&obstacle.explanation()))
        })
    }
}

impl Obstacle {
    fn explanation(&self) -> String {
        const BY_HAND: &str =
            "Take the records out with `headrace failures export`, and `drop` them";
        match self {
            Self::NoLane => format!(
                "Headrace 0.1.0 or another program wrote it, so it does not say which flow and lane \
                 it is from, and has lost its attributes. {BY_HAND}"
            ),
            Self::SourceIsGone(source) => format!(
                "its lane and state are those of `{source}`, which the flow no longer has. {BY_HAND}"
            ),
            Self::NotReadHere => {
                "this host is not reading its partition, and so does not have its \
                                  state. Run the same command on the flow's other hosts, or here \
                                  once this host has its partitions"
                    .into()
            }
            Self::StateMayBeElsewhere => "its source has `state: local`, so only a running host \
                                          can tell whether it has the partition's state. Start the \
                                          flow, and run the same command"
                .into(),
            Self::MayBeChanged(node) => format!(
                "another node has read it from `{node}.failure`, and may have changed it. Say with \
                 --to where it should enter"
            ),
        }
    }
}
