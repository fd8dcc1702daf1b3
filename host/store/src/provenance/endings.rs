//! Where everything in a trace ended, counted by the way in which it did.

use std::collections::HashMap;

use headrace_core::{FAILURE, SUCCESS};

use super::event::{End, Event, EventType};
use super::step::{is_failure_store, queue_of};

/// All the branches of a trace that ended in one way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ending {
    /// Never [`End::Merged`], since a merged record ends where the merge does.
    pub end: End,
    /// Where they ended, or `None` for the failure store. A durable queue goes by its node's name.
    pub node: Option<String>,
    /// The relationship that dropped them, unless that is `success` or `failure`.
    pub relationship: Option<String>,
    /// The node that last failed them and the kind of its error, unless they were replayed since.
    pub failed: Option<(String, Option<String>)>,
    pub records: usize,
    /// How many pieces of the traced record are in them, which a merge makes more than `records`.
    pub pieces: usize,
    /// How many of those pieces have failed. Only a merge makes that some and not all.
    pub failed_pieces: usize,
    /// Whether they were split from a merge that also held other records, and so may be parts of those.
    pub is_uncertain: bool,
}

pub struct Endings {
    /// In the order in which each first happened.
    pub all: Vec<Ending>,
    /// For each event, the sorted indexes into `all` of the endings that it leads to.
    reached: Vec<Vec<usize>>,
}

impl Endings {
    pub fn of(events: &[Event]) -> Self {
        let (mut all, mut known) = (Vec::<Ending>::new(), HashMap::new());
        let mut reached = vec![Vec::new(); events.len()];
        let shares = shares(events);
        for (index, event) in events.iter().enumerate() {
            let Some(end) = event.end.filter(|end| !matches!(end, End::Merged(_))) else {
                continue;
            };
            let Share { pieces, failed_pieces, failure, is_uncertain, .. } = shares[index];
            let failed = failure.map(|failed| &events[failed]);
            let ending = Ending { is_uncertain, ..Ending::new(end, event, failed) };
            let nth = *known.entry(ending).or_insert_with_key(|ending| {
                all.push(ending.clone());
                all.len() - 1
            });
            all[nth].records += 1;
            all[nth].pieces += pieces;
            all[nth].failed_pieces += failed_pieces;
            reached[index].push(nth);
        }

        // Whatever follows a merge comes after all the events that went into it.
        for (index, event) in events.iter().enumerate().rev() {
            if let Some(End::Merged(into)) = event.end {
                reached[index] = reached[into].clone();
            }
            let Some(after) = event.after else { continue };
            let (earlier, own) = reached.split_at_mut(index);
            for &nth in &own[0] {
                if let Err(place) = earlier[after].binary_search(&nth) {
                    earlier[after].insert(place, nth);
                }
            }
        }
        Self { all, reached }
    }

    /// The indexes into [`all`](Self::all) of the endings that an event leads to, through merges too.
    pub fn reached_from(&self, event: usize) -> &[usize] {
        &self.reached[event]
    }
}

impl Ending {
    fn new(end: End, event: &Event, failed: Option<&Event>) -> Self {
        let node = queue_of(&event.node).unwrap_or(&event.node);
        let relationship = event.relationship.as_deref();
        let kind = |failed: &Event| failed.error.as_ref().map(|(kind, _)| kind.clone());
        Self {
            end,
            node: (!is_failure_store(node)).then(|| node.into()),
            relationship: relationship
                .filter(|it| ![SUCCESS, FAILURE].contains(it))
                .map(Into::into),
            failed: failed.map(|failed| (failed.node.clone(), kind(failed))),
            records: 0,
            pieces: 0,
            failed_pieces: 0,
            is_uncertain: false,
        }
    }
}

/// What an event's flowfile holds of the traced record.
#[derive(Clone, Copy)]
struct Share {
    /// Each output of a split is one piece.
    pieces: usize,
    /// How many of the pieces went to `failure` on their way, and were not replayed since.
    failed_pieces: usize,
    /// The event at which one of those last went there.
    failure: Option<usize>,
    /// How many records that are not in the trace were merged into it.
    others: usize,
    /// Whether it was split from a merge that had such records, so that it may be a part of one.
    is_uncertain: bool,
}

impl Share {
    const WHOLE: Self =
        Self { pieces: 1, failed_pieces: 0, failure: None, others: 0, is_uncertain: false };

    /// The share of one output of a split. It has failed only if all that was split had.
    fn piece(self) -> Self {
        let failure = self.failure.filter(|_| self.failed_pieces == self.pieces);
        let is_uncertain = self.is_uncertain || self.others > 0;
        Self { failed_pieces: failure.is_some().into(), failure, is_uncertain, ..Self::WHOLE }
    }

    /// Adds another of a merge's parents, which had been counted among the `others`.
    fn join(&mut self, parent: Self) {
        self.pieces = self.pieces.saturating_add(parent.pieces);
        self.failed_pieces = self.failed_pieces.saturating_add(parent.failed_pieces);
        self.failure = self.failure.or(parent.failure);
        self.others = self.others.saturating_sub(1).saturating_add(parent.others);
        self.is_uncertain |= parent.is_uncertain;
    }
}

/// The share of each event.
fn shares(events: &[Event]) -> Vec<Share> {
    let mut shares = Vec::<Share>::with_capacity(events.len());
    for (index, event) in events.iter().enumerate() {
        let mut share = event.after.map_or(Share::WHOLE, |after| shares[after]);
        if event.fork.is_some() {
            share = share.piece();
        }
        // A trace that begins at a merge is of the whole merged record.
        if let (Some(parents), Some(_)) = (event.joined, event.after) {
            share.others = share.others.saturating_add(parents.saturating_sub(1));
        }
        if event.relationship.as_deref() == Some(FAILURE) {
            (share.failure, share.failed_pieces) = (Some(index), share.pieces);
        } else if event.types.contains(&EventType::Replay) {
            (share.failure, share.failed_pieces) = (None, 0);
        }
        if let Some(End::Merged(into)) = event.end {
            shares[into].join(share);
        }
        shares.push(share);
    }
    shares
}
