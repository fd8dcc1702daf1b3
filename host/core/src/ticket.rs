//! Tickets: when a source may forget a record.
//!
//! A ticket counts the holds on one source record: one for each live descendant. Holds are taken
//! and released by explicit calls only, so a flowfile that is dropped by accident keeps its record
//! unfinished for ever, which is the safe way to be wrong.
//!
//! A *derived* ticket holds its parents until its own count reaches zero. A merge's output has one
//! over all its parents. A state write has one over the record that made it, which is how the
//! write can tell that its record has finished downstream while still keeping the offset back.

use std::collections::BTreeMap;

use crate::{Parents, Position, Time};

/// An index into the counts of one block of a lane's [`Ledger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    block: u32,
    index: u32,
}

/// The tickets that were issued together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Issue(u32);

impl Issue {
    pub fn ticket(self, index: usize) -> Ticket {
        Ticket { block: self.0, index: index as u32 }
    }
}

#[derive(Default)]
struct Block {
    counts: Vec<u32>,
    /// How many counts are above zero. A block with none is in `free`.
    live: usize,
    kind: Kind,
}

#[derive(Default)]
enum Kind {
    Read {
        positions: Vec<Position>,
        at: Time,
    },
    Derived(Parents<Ticket>),
    #[default]
    Tick,
}

/// The tickets of one lane.
#[derive(Default)]
pub(crate) struct Ledger {
    blocks: Vec<Block>,
    free: Vec<u32>,
    /// The live blocks of source records, by their first position.
    unfinished: BTreeMap<Position, u32>,
    /// Where the source reads next, once it has said so.
    next: Option<Position>,
    weight: usize,
    /// The size and time of each arrival that has finished, until the flow takes them.
    pub finished: Vec<(usize, Time)>,
}

impl Ledger {
    /// Issues a ticket with one hold for each position.
    pub fn read(&mut self, positions: Vec<Position>, next: Position, at: Time) -> Option<Issue> {
        let floor = self.next.unwrap_or_default();
        assert!(
            positions.is_sorted_by(|a, b| a < b)
                && positions.first().is_none_or(|&first| first >= floor)
                && positions.last().is_none_or(|&last| last < next),
            "a source's positions must rise"
        );
        self.next = Some(next.max(floor));
        let first = *positions.first()?;
        let issue = self.issue(positions.len(), Kind::Read { positions, at });
        self.unfinished.insert(first, issue.0);
        Some(issue)
    }

    /// Issues a ticket with one hold, which keeps no position back.
    pub fn tick(&mut self) -> Ticket {
        self.issue(1, Kind::Tick).ticket(0)
    }

    /// Issues a ticket with one hold for each set of parents, of which there must be some.
    pub fn derive(&mut self, parents: Parents<Ticket>) -> Issue {
        parents.all().iter().for_each(|&parent| self.hold(parent, 1));
        self.issue(parents.len(), Kind::Derived(parents))
    }

    #[inline]
    pub fn hold(&mut self, ticket: Ticket, holds: usize) {
        let count = &mut self.blocks[ticket.block as usize].counts[ticket.index as usize];
        assert!(*count > 0, "a finished ticket cannot be held");
        *count += holds as u32;
    }

    #[inline]
    pub fn release(&mut self, ticket: Ticket) {
        if self.count_down(ticket) {
            self.finish(ticket);
        }
    }

    /// Whether the caller's hold is the only one left.
    pub fn is_last_hold(&self, ticket: Ticket) -> bool {
        self.blocks[ticket.block as usize].counts[ticket.index as usize] == 1
    }

    /// The lowest unfinished position, or where the source reads next if all are finished.
    pub fn watermark(&self) -> Option<Position> {
        self.unfinished().next().or(self.next)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Position> {
        self.unfinished.values().flat_map(|&block| {
            let Block { counts, kind, .. } = &self.blocks[block as usize];
            let positions =
                if let Kind::Read { positions, .. } = kind { &positions[..] } else { &[] };
            positions
                .iter()
                .zip(counts)
                .filter(|(_, count)| **count > 0)
                .map(|(&position, _)| position)
        })
    }

    /// The position of the source record, unless the ticket is derived or a tick's.
    pub fn position(&self, ticket: Ticket) -> Option<Position> {
        match &self.blocks[ticket.block as usize].kind {
            Kind::Read { positions, .. } => Some(positions[ticket.index as usize]),
            _ => None,
        }
    }

    /// The position of the one source record that the ticket descends from. A merge's has none.
    pub fn root(&self, mut ticket: Ticket) -> Option<Position> {
        while let Kind::Derived(parents) = &self.blocks[ticket.block as usize].kind {
            let &[parent] = parents.of(ticket.index as usize) else { return None };
            ticket = parent;
        }
        self.position(ticket)
    }

    /// When the oldest unfinished record was read.
    pub fn oldest(&self) -> Option<Time> {
        match self.blocks[*self.unfinished.values().next()? as usize].kind {
            Kind::Read { at, .. } => Some(at),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() == self.blocks.len()
    }

    /// One parked record keeps its whole block, so blocks count against the budget.
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn issue(&mut self, tickets: usize, kind: Kind) -> Issue {
        let block = Block { counts: vec![1; tickets], live: tickets, kind };
        self.weight += block.weight();
        let index = self.free.pop().unwrap_or_else(|| {
            self.blocks.push(Block::default());
            self.blocks.len() as u32 - 1
        });
        self.blocks[index as usize] = block;
        Issue(index)
    }

    /// Returns whether the ticket finished and that has consequences.
    #[inline]
    fn count_down(&mut self, ticket: Ticket) -> bool {
        let block = &mut self.blocks[ticket.block as usize];
        let count = &mut block.counts[ticket.index as usize];
        *count = count.checked_sub(1).expect("a ticket is released once for each hold");
        if *count > 0 {
            return false;
        }
        block.live -= 1;
        block.live == 0 || matches!(block.kind, Kind::Derived(_))
    }

    /// A loop, not recursion: merges on a cycle make chains of any length.
    fn finish(&mut self, mut ticket: Ticket) {
        let mut parents = Vec::new();
        loop {
            let block = &self.blocks[ticket.block as usize];
            let mut only = None;
            if let Kind::Derived(of) = &block.kind {
                match of.of(ticket.index as usize) {
                    [parent] => only = Some(*parent),
                    several => parents.extend_from_slice(several),
                }
            }
            if block.live == 0 {
                self.retire(ticket.block);
            }
            ticket = loop {
                let Some(parent) = only.take().or_else(|| parents.pop()) else { return };
                if self.count_down(parent) {
                    break parent;
                }
            };
        }
    }

    fn retire(&mut self, index: u32) {
        let block = std::mem::take(&mut self.blocks[index as usize]);
        self.weight -= block.weight();
        if let Kind::Read { positions, at } = block.kind {
            self.unfinished.remove(&positions[0]);
            self.finished.push((positions.len(), at));
        }
        self.free.push(index);
    }
}

impl Block {
    fn weight(&self) -> usize {
        let parents = if let Kind::Derived(parents) = &self.kind { parents.all().len() } else { 0 };
        12 * self.counts.len() + 8 * parents
    }
}
