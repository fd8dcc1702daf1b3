//! Tickets: when a source may forget a record.
//!
//! A ticket counts the holds on one source record: one for each live descendant. Holds are taken
//! and released by explicit calls only, so a flowfile that is dropped by accident keeps its record
//! unfinished for ever, which is the safe way to be wrong.
//!
//! A merge's output has a *derived* ticket, which holds its parents until its own count reaches
//! zero. The other tickets, those of source records and ticks, are *roots*. A root also counts
//! *claims*: one for each time that a stateful node has taken it, until a cut has that node's
//! writes. It is *done* when it has neither holds nor claims.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::runs::{Numbered, Run, Runs};
use crate::{Finished, Parents, Position, Time};

/// The bytes that one claim and its entry in a take log count for in the in-flight budget.
const CLAIM_WEIGHT: usize = 32;

/// An index into the counts of one block of a lane's [`Ledger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket {
    block: u32,
    index: u32,
}

impl Numbered for Ticket {
    #[inline]
    fn number(self) -> u64 {
        u64::from(self.block) << 32 | u64::from(self.index)
    }

    #[inline]
    fn with_number(number: u64) -> Self {
        Self { block: (number >> 32) as u32, index: number as u32 }
    }
}

/// Roots that follow one another in one block. There is at least one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Roots {
    first: Ticket,
    count: u32,
}

impl Roots {
    pub fn one(root: Ticket) -> Self {
        Self { first: root, count: 1 }
    }

    /// The different tickets of a run of roots.
    #[inline]
    fn of(Run { first, len, step }: Run<Ticket>) -> Self {
        Self { first, count: if step == 0 { 1 } else { len as u32 } }
    }

    pub fn iter(self) -> impl Iterator<Item = Ticket> {
        self.indexes().map(move |index| Ticket { index: index as u32, ..self.first })
    }

    #[inline]
    fn indexes(self) -> Range<usize> {
        self.first.index as usize..(self.first.index + self.count) as usize
    }
}

/// The tickets that were issued together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Issue(u32);

impl Issue {
    pub fn ticket(self, index: usize) -> Ticket {
        Ticket { block: self.0, index: index as u32 }
    }

    /// The first so many.
    pub fn tickets(self, count: usize) -> Runs<Ticket> {
        Runs::rising(self.ticket(0), count)
    }
}

#[derive(Default)]
struct Block {
    holds: Vec<u32>,
    /// The claims on each ticket. This is empty until the first claim, and then as long as `holds`.
    claims: Vec<u32>,
    /// How many of the block's tickets are not done. At zero, the block is listed in the ledger's
    /// `free` or `unclaimed`.
    live: usize,
    /// How many tickets the lane had issued before this block.
    issued_before: u64,
    kind: Kind,
}

#[derive(Default)]
enum Kind {
    Read(Read),
    Derived {
        parents: Parents<Ticket>,
        /// For each ticket whose roots have been claimed, one of the roots that were claimed together.
        /// Later claims use that one root in place of them all, since they can only join a cut together.
        stand_ins: Vec<Option<Ticket>>,
    },
    #[default]
    Tick,
}

/// The source records that were admitted together in one arrival.
struct Read {
    positions: Vec<Position>,
    /// The position at which the source went on reading after this arrival.
    next: Position,
    /// How many records the lane had read before this arrival.
    preceding: u64,
    at: Time,
}

/// The tickets of one lane.
#[derive(Default)]
pub(crate) struct Ledger {
    blocks: Vec<Block>,
    free: Vec<u32>,
    /// The blocks that `unclaim` has left with no live ticket, and that are not retired yet.
    unclaimed: Vec<u32>,
    /// The live blocks of source records, by their first position.
    unfinished: BTreeMap<Position, u32>,
    /// Where the source reads next, once it has said so.
    next: Option<Position>,
    /// How many source records have been read, and how many of them are done.
    read: u64,
    done: u64,
    issued: u64,
    weight: usize,
    /// For each arrival that has finished, its number of records and when it was read. The flow
    /// drains this list to report latency.
    pub finished: Vec<(usize, Time)>,
}

impl Ledger {
    /// Issues a ticket with one hold for each position.
    pub fn read(&mut self, positions: Vec<Position>, next: Position, at: Time) -> Option<Issue> {
        let floor = self.next.unwrap_or_default();
        assert!(
            positions.array_windows().fold(true, |rise, [a, b]| rise & (a < b))
                && positions.first().is_none_or(|&first| first >= floor)
                && positions.last().is_none_or(|&last| last < next),
            "a source's positions must rise"
        );
        self.next = Some(next.max(floor));
        let (first, count) = (*positions.first()?, positions.len());
        let issue =
            self.issue(count, Kind::Read(Read { positions, next, preceding: self.read, at }));
        self.read += count as u64;
        self.unfinished.insert(first, issue.0);
        Some(issue)
    }

    /// Issues a ticket with one hold for a tick. A tick has no position, so it holds no commit back.
    pub fn tick(&mut self) -> Ticket {
        self.issue(1, Kind::Tick).ticket(0)
    }

    /// Issues a derived ticket with one hold for each set of parents. There must be at least one set.
    pub fn derive(&mut self, parents: Parents<Ticket>) -> Issue {
        parents.all().iter().for_each(|&parent| self.hold(parent, 1));
        self.issue(parents.len(), Kind::Derived { parents, stand_ins: Vec::new() })
    }

    #[inline]
    pub fn hold(&mut self, ticket: Ticket, holds: usize) {
        let count = &mut self.blocks[ticket.block as usize].holds[ticket.index as usize];
        assert!(*count > 0, "a finished ticket cannot be held");
        *count += holds as u32;
    }

    #[inline]
    pub fn release(&mut self, ticket: Ticket) {
        if self.count_down(ticket) {
            self.finish(ticket);
        }
    }

    pub fn hold_all(&mut self, tickets: &Runs<Ticket>, holds: usize) {
        let counts = tickets.runs().flat_map(Run::counts);
        counts.for_each(|(ticket, times)| self.hold(ticket, times * holds));
    }

    /// Like [`release`](Self::release) for each ticket, and much quicker.
    pub fn release_all(&mut self, tickets: &Runs<Ticket>) {
        for run in tickets.runs() {
            let block = &mut self.blocks[run.first.block as usize];
            if !matches!(block.kind, Kind::Read(_)) {
                run.iter().for_each(|ticket| self.release(ticket));
                continue;
            }
            let roots = Roots::of(run);
            block.release(roots, if run.step == 0 { run.len as u32 } else { 1 });
            let done = block.count_done(roots);
            block.live -= done;
            self.done += done as u64;
            if block.live == 0 {
                self.retire(run.first.block);
            }
        }
    }

    /// Claims the roots of tickets that are held, and calls `claimed` with them. Repeats of a ticket are claimed once.
    /// The caller must make sure that all these roots join a cut together.
    #[inline]
    pub fn claim_roots(&mut self, tickets: Run<Ticket>, mut claimed: impl FnMut(Roots)) {
        let mut claim = |ledger: &mut Self, roots| {
            ledger.claim(roots);
            claimed(roots);
        };
        if !self.is_derived(tickets.first) {
            return claim(self, Roots::of(tickets));
        }
        for (ticket, _) in tickets.counts() {
            self.find_roots(ticket).into_iter().for_each(|root| claim(self, Roots::one(root)));
        }
    }

    /// Adds a claim to each root. This can also undo an `unclaim`, as long as
    /// [`retire_unclaimed`](Self::retire_unclaimed) has not been called since.
    #[inline]
    pub fn claim(&mut self, roots: Roots) {
        let block = &mut self.blocks[roots.first.block as usize];
        block.claims.resize(block.holds.len(), 0);
        let undone = block.count_done(roots);
        block.claims[roots.indexes()].iter_mut().for_each(|claims| *claims += 1);
        block.live += undone;
        self.done -= if matches!(block.kind, Kind::Read(_)) { undone as u64 } else { 0 };
        self.weight += CLAIM_WEIGHT * roots.count as usize;
    }

    #[inline]
    pub fn unclaim(&mut self, roots: Roots) {
        let block = &mut self.blocks[roots.first.block as usize];
        block.claims[roots.indexes()].iter_mut().for_each(|claims| *claims -= 1);
        let done = block.count_done(roots);
        block.live -= done;
        self.done += if matches!(block.kind, Kind::Read(_)) { done as u64 } else { 0 };
        self.weight -= CLAIM_WEIGHT * roots.count as usize;
        if block.live == 0 {
            self.unclaimed.push(roots.first.block);
        }
    }

    /// Frees the blocks that `unclaim` has left with no live ticket. Those calls can then no longer
    /// be undone.
    pub fn retire_unclaimed(&mut self) {
        while let Some(index) = self.unclaimed.pop() {
            // A block is listed twice if its last claim was lifted, put back and lifted again.
            let block = &self.blocks[index as usize];
            if block.live == 0 && !block.holds.is_empty() {
                self.retire(index);
            }
        }
    }

    /// Whether a flowfile of any of the roots is still in the flow.
    #[inline]
    pub fn is_any_held(&self, roots: Roots) -> bool {
        let holds = &self.blocks[roots.first.block as usize].holds[roots.indexes()];
        holds.iter().fold(0, |any, holds| any | holds) > 0
    }

    /// Whether roots that have had a claim are all done.
    #[inline]
    pub fn are_done(&self, roots: Roots) -> bool {
        let block = &self.blocks[roots.first.block as usize];
        block.live == 0 || block.count_done(roots) == roots.count as usize
    }

    /// The positions of the roots, in order. A tick has none.
    #[inline]
    pub fn positions(&self, roots: Roots) -> &[Position] {
        match &self.blocks[roots.first.block as usize].kind {
            Kind::Read(read) => &read.positions[roots.indexes()],
            _ => &[],
        }
    }

    /// The set of source records that are done, cut off after `max_ranges` ranges. Returns `None`
    /// until the source has said where it reads.
    pub fn done(&self, max_ranges: usize) -> Option<Finished> {
        let next = self.next?;
        // The first run, from position 0, becomes the set's position.
        let (mut runs, mut run_start) = (Vec::new(), Some(Position(0)));
        // For the blocks visited so far: how many records the lane had read by the end of the last
        // one, how many of those are done, and the position at which that block ends.
        let (mut passed, mut passed_done, mut end) = (0, 0, Position(0));
        for (block, read) in self.reads() {
            if read.preceding > passed {
                run_start = run_start.or(Some(end));
            }
            if run_start.is_none() && passed_done == self.done {
                return Some(Finished::new(Position(0), runs));
            }
            // If all of a block's records are done, or none is, only the first can begin or end a run.
            let is_uniform = block.live == 0 || block.live == block.holds.len();
            let rows = if is_uniform { 1 } else { block.holds.len() };
            for (row, &position) in read.positions[..rows].iter().enumerate() {
                if block.is_done(row) {
                    run_start = run_start.or(Some(position));
                } else if let Some(start) = run_start.take() {
                    runs.push(start..position);
                    if runs.len() > max_ranges {
                        return Some(Finished::new(Position(0), runs));
                    }
                }
            }
            passed_done += read.preceding - passed + (block.holds.len() - block.live) as u64;
            (passed, end) = (read.preceding + block.holds.len() as u64, read.next);
        }
        let last = run_start.or((self.read > passed).then_some(end));
        runs.extend(last.map(|start| start..next));
        Some(Finished::new(Position(0), runs))
    }

    /// How many source records are done.
    pub fn done_count(&self) -> u64 {
        self.done
    }

    /// Where the source reads next, once it has said so.
    pub fn next(&self) -> Option<Position> {
        self.next
    }

    /// The lowest position that is not done, or where the source reads next if all are.
    pub fn first_position(&self) -> Option<Position> {
        self.unfinished().next().or(self.next)
    }

    /// The positions that are not done, in order.
    pub fn unfinished(&self) -> impl Iterator<Item = Position> {
        self.reads().flat_map(|(block, read)| {
            let positions = read.positions.iter().enumerate();
            positions.filter(|(row, _)| !block.is_done(*row)).map(|(_, &position)| position)
        })
    }

    /// The position of the source record, unless the ticket is derived or a tick's.
    #[inline]
    pub fn position(&self, ticket: Ticket) -> Option<Position> {
        match &self.blocks[ticket.block as usize].kind {
            Kind::Read(read) => Some(read.positions[ticket.index as usize]),
            _ => None,
        }
    }

    /// The position of the one source record that the ticket descends from, or `None` if it
    /// descends from a tick or from a merge of several records.
    pub fn root(&self, mut ticket: Ticket) -> Option<Position> {
        while let Kind::Derived { parents, .. } = &self.blocks[ticket.block as usize].kind {
            let (&first, others) = parents.of(ticket.index as usize).split_first()?;
            ticket = Some(first).filter(|_| others.iter().all(|&other| other == first))?;
        }
        self.position(ticket)
    }

    /// A number that rises with the order in which source records and ticks entered the lane. All
    /// that descends from one of them has its number, and a merge has that of its first parent.
    #[inline]
    pub fn sequence(&self, mut ticket: Ticket) -> u64 {
        loop {
            let block = &self.blocks[ticket.block as usize];
            match &block.kind {
                Kind::Derived { parents, .. } => ticket = parents.of(ticket.index as usize)[0],
                _ => return block.issued_before + u64::from(ticket.index),
            }
        }
    }

    /// The [sequence numbers](Self::sequence) of the tickets.
    pub fn sequences(&self, tickets: &Runs<Ticket>) -> impl Iterator<Item = Run<u64>> {
        tickets.runs().flat_map(|run| {
            let of_roots = (!self.is_derived(run.first)).then(|| Run {
                first: self.sequence(run.first),
                len: run.len,
                step: run.step,
            });
            let derived = run.counts().take(if of_roots.is_some() { 0 } else { run.len });
            let of_derived = derived.map(|(it, times)| Run::repeating(self.sequence(it), times));
            of_roots.into_iter().chain(of_derived)
        })
    }

    /// When the oldest unfinished record was read.
    pub fn oldest(&self) -> Option<Time> {
        self.reads().next().map(|(_, read)| read.at)
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() == self.blocks.len()
    }

    /// The bytes that the ledger counts for in the in-flight budget. It must count, because one
    /// waiting record keeps its whole block in memory.
    pub fn weight(&self) -> usize {
        self.weight
    }

    #[inline]
    fn is_derived(&self, ticket: Ticket) -> bool {
        matches!(self.blocks[ticket.block as usize].kind, Kind::Derived { .. })
    }

    fn reads(&self) -> impl Iterator<Item = (&Block, &Read)> {
        self.unfinished.values().filter_map(|&index| {
            let block = &self.blocks[index as usize];
            if let Kind::Read(read) = &block.kind { Some((block, read)) } else { None }
        })
    }

    /// The roots of a derived ticket. Each derived ticket is expanded only once,
    /// and later calls get its stand-in. So when a merge is split again, each further piece costs
    /// one root and not all of them.
    fn find_roots(&mut self, ticket: Ticket) -> Vec<Ticket> {
        let mut stand_in = ticket;
        while let Kind::Derived { parents, stand_ins } = &self.blocks[stand_in.block as usize].kind
        {
            let index = stand_in.index as usize;
            stand_in = stand_ins.get(index).copied().flatten().unwrap_or(parents.of(index)[0]);
        }
        let (mut open, mut roots) = (vec![ticket], Vec::new());
        while let Some(next) = open.pop() {
            let Kind::Derived { parents, stand_ins } = &mut self.blocks[next.block as usize].kind
            else {
                roots.push(next);
                continue;
            };
            stand_ins.resize(parents.len(), None);
            let index = next.index as usize;
            match stand_ins[index] {
                Some(root) => roots.push(root),
                None => {
                    stand_ins[index] = Some(stand_in);
                    open.extend_from_slice(parents.of(index));
                }
            }
        }
        roots
    }

    fn issue(&mut self, tickets: usize, kind: Kind) -> Issue {
        let (holds, issued_before) = (vec![1; tickets], self.issued);
        let block = Block { holds, claims: Vec::new(), live: tickets, issued_before, kind };
        self.issued += tickets as u64;
        self.weight += block.weight();
        let index = self.free.pop().unwrap_or_else(|| {
            self.blocks.push(Block::default());
            self.blocks.len() as u32 - 1
        });
        self.blocks[index as usize] = block;
        Issue(index)
    }

    /// Releases one hold. Returns whether the caller must now call `finish`, because the ticket is
    /// done and either has parents to release or was the last live one of its block.
    #[inline]
    fn count_down(&mut self, ticket: Ticket) -> bool {
        let block = &mut self.blocks[ticket.block as usize];
        block.release(Roots::one(ticket), 1);
        if !block.is_done(ticket.index as usize) {
            return false;
        }
        block.live -= 1;
        self.done += u64::from(matches!(block.kind, Kind::Read(_)));
        block.live == 0 || matches!(block.kind, Kind::Derived { .. })
    }

    /// Releases the parents of a ticket that is done, and frees the blocks that this empties. It
    /// loops and does not recurse, because merges on a cycle make chains of any length.
    fn finish(&mut self, mut ticket: Ticket) {
        let mut parents = Vec::new();
        loop {
            let block = &self.blocks[ticket.block as usize];
            let mut only = None;
            if let Kind::Derived { parents: of, .. } = &block.kind {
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
        if let Kind::Read(Read { positions, at, .. }) = block.kind {
            self.unfinished.remove(&positions[0]);
            self.finished.push((positions.len(), at));
        }
        self.free.push(index);
    }
}

impl Block {
    #[inline]
    fn release(&mut self, tickets: Roots, times: u32) {
        let holds = &mut self.holds[tickets.indexes()];
        let are_held = holds.iter().fold(true, |all, &holds| all & (holds >= times));
        assert!(are_held, "a ticket is released once for each hold");
        holds.iter_mut().for_each(|holds| *holds -= times);
    }

    #[inline]
    fn count_done(&self, roots: Roots) -> usize {
        let holds = self.holds[roots.indexes()].iter();
        let done: u32 = match self.claims.get(roots.indexes()) {
            Some(claims) => {
                holds.zip(claims).map(|(holds, claims)| u32::from(holds | claims == 0)).sum()
            }
            None => holds.map(|&holds| u32::from(holds == 0)).sum(),
        };
        done as usize
    }

    #[inline]
    fn is_done(&self, index: usize) -> bool {
        self.holds[index] == 0 && self.claims.get(index).is_none_or(|&claims| claims == 0)
    }

    fn weight(&self) -> usize {
        let parents = match &self.kind {
            Kind::Derived { parents, .. } => parents.all().len(),
            _ => 0,
        };
        12 * self.holds.len() + 8 * parents
    }
}
