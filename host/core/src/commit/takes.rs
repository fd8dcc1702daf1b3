//! Which records may join a cut.
//!
//! A record may join when it has finished, together with every record that a stateful node took
//! before it and all that were merged with it on the way there. Readers count as well as writers:
//! one that was read again after later writes had been stored would see another state.
//!
//! So each map of state has a [`TakeLog`] of what its node has taken, in order, and a cut is a
//! prefix of every log such that no record is partly inside and partly outside. Each entry has a
//! *claim* on its record's ticket, which keeps the record out of the lane's finished set until a
//! cut takes the entry.
//!
//! A durable queue in front of a stateful node has such a log too. What it has taken is final only
//! once it is in a cut, or a crash would put those records into the queue twice.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::ticket::{Ledger, Ticket};
use crate::{Finished, LaneId, Pack, Write};

/// How many times a cut is shrunk to fit its limit of ranges before it leaves out every log entry.
/// The next save tries again.
const MAX_SHRINKS: usize = 8;

/// The records that one stateful node has taken under one lane name, and that are in no cut yet.
#[derive(Default)]
pub(crate) struct TakeLog {
    takes: VecDeque<Take>,
    /// The writes of `takes`, in the order made.
    writes: VecDeque<Write>,
    /// The packs of each entry that has any.
    packs: VecDeque<Vec<Pack>>,
    /// What has joined the cuts of rolling lanes, and waits for a roll: first the part for the roll
    /// that is being staged, and then the part for the next.
    sealed: Vec<Taken>,
    withheld: Vec<Taken>,
}

#[derive(Clone, Copy)]
struct Take {
    /// A replay shares the state of the lane that it came from, so a log can have several lanes.
    lane: LaneId,
    /// The ticket of the source record or tick that the node's input descends from.
    root: Ticket,
    /// How many of the log's `writes` belong to this entry.
    writes: u32,
    /// Whether a cut may end after this entry. A *unit* is a run of entries that must join a cut
    /// together: the records of one merge, or records whose writes are interleaved.
    ends_unit: bool,
    /// How many inputs end with this entry. A merged input has an entry for each of its roots, and
    /// neighbours with one ticket, such as the pieces of a split, share theirs.
    inputs: u32,
    has_packs: bool,
}

/// Consecutive entries of one lane that have left a log for a cut.
pub(crate) struct Taken {
    pub lane: LaneId,
    pub inputs: usize,
    pub writes: Vec<Write>,
    pub packs: Vec<Pack>,
}

/// What [`join`] needs of one lane.
pub(crate) struct LaneProgress<'a> {
    pub id: LaneId,
    pub ledger: &'a mut Ledger,
    pub finished: &'a mut Finished,
    pub max_ranges: usize,
}

impl TakeLog {
    /// Notes that a session has taken these inputs, each a row and its ticket, in order of row.
    /// Each write comes with the row that made it.
    pub fn record(
        &mut self,
        lane: LaneId,
        ledger: &mut Ledger,
        inputs: impl Iterator<Item = (u32, Ticket)>,
        writes: Vec<(u32, Write)>,
    ) {
        // A cut may end after a row if the rows up to it made exactly the first so many writes.
        let mut rows: Vec<_> = writes.iter().map(|(row, _)| *row).collect();
        rows.sort_unstable();
        let (mut count, mut highest_writer, mut roots) = (0, 0, Vec::new());
        let mut last_ticket = None;
        for (row, ticket) in inputs {
            let before = count;
            while rows.get(count) == Some(&row) {
                highest_writer = highest_writer.max(writes[count].0);
                count += 1;
            }
            if last_ticket.replace(ticket) != Some(ticket) {
                ledger.claim_roots(ticket, &mut roots);
                for &root in &roots {
                    self.takes.push_back(Take {
                        lane,
                        root,
                        writes: 0,
                        ends_unit: false,
                        inputs: 0,
                        has_packs: false,
                    });
                }
                roots.clear();
            }
            let last = self.takes.back_mut().expect("every ticket has a root");
            last.writes += (count - before) as u32;
            last.inputs += 1;
            last.ends_unit = highest_writer <= row;
        }
        assert_eq!(count, writes.len(), "only inputs that were taken keep their writes");
        self.writes.extend(writes.into_iter().map(|(_, write)| write));
    }

    pub fn len(&self) -> usize {
        self.takes.len()
    }

    /// Makes one unit of the entries from `start` on, and gives it these packs.
    pub fn tie(&mut self, start: usize, packs: Vec<Pack>) {
        let mut unit = self.takes.range_mut(start..);
        let Some(last) = unit.next_back() else { return };
        last.has_packs = !packs.is_empty();
        unit.for_each(|take| take.ends_unit = false);
        self.packs.extend(Some(packs).filter(|packs| !packs.is_empty()));
    }

    pub fn is_empty(&self) -> bool {
        self.takes.is_empty() && self.sealed.is_empty() && self.withheld.is_empty()
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.sealed.iter().chain(&self.withheld).flat_map(|run| &run.writes).chain(&self.writes)
    }

    /// Keeps entries that have joined a cut until their lane's next roll.
    pub fn withhold(&mut self, mut run: Taken) {
        match self.withheld.last_mut().filter(|last| last.lane == run.lane) {
            Some(last) => {
                last.inputs += run.inputs;
                last.writes.append(&mut run.writes);
                last.packs.append(&mut run.packs);
            }
            None => self.withheld.push(run),
        }
    }

    /// Sets all that is withheld aside for the roll that begins.
    pub fn seal(&mut self) {
        self.sealed.append(&mut self.withheld);
    }

    pub fn take_sealed(&mut self) -> Vec<Taken> {
        std::mem::take(&mut self.sealed)
    }

    /// Removes the lane's entries and their writes from the log.
    pub fn withdraw(&mut self, lane: LaneId) {
        let mut owners =
            self.takes.iter().flat_map(|take| std::iter::repeat_n(take.lane, take.writes as usize));
        self.writes.retain(|_| owners.next() != Some(lane));
        let mut owners = self.takes.iter().filter(|take| take.has_packs).map(|take| take.lane);
        self.packs.retain(|_| owners.next() != Some(lane));
        self.takes.retain(|take| take.lane != lane);
        self.sealed.retain(|run| run.lane != lane);
        self.withheld.retain(|run| run.lane != lane);
    }

    /// The length of the longest prefix that has at most `takes` entries and splits no unit.
    fn whole_units(&self, takes: usize) -> usize {
        self.takes.range(..takes).rposition(|take| take.ends_unit).map_or(0, |last| last + 1)
    }

    /// Removes the first `takes` entries.
    fn remove(&mut self, takes: usize) -> Vec<Taken> {
        let mut runs: Vec<Taken> = Vec::new();
        for take in self.takes.drain(..takes).filter(|take| take.inputs > 0) {
            if runs.last().is_none_or(|run| run.lane != take.lane) {
                runs.push(Taken { lane: take.lane, inputs: 0, writes: vec![], packs: vec![] });
            }
            let run = runs.last_mut().expect("it was added above");
            run.inputs += take.inputs as usize;
            if take.writes > 0 {
                run.writes.extend(self.writes.drain(..take.writes as usize));
            }
            if take.has_packs {
                run.packs.extend(self.packs.pop_front().into_iter().flatten());
            }
        }
        runs
    }
}

/// Extends the finished sets of the lanes that share one name as far as the rule allows. Returns
/// what this takes from each of that name's logs.
pub(crate) fn join(lanes: &mut [LaneProgress<'_>], logs: &mut [&mut TakeLog]) -> Vec<Vec<Taken>> {
    let mut draft = Draft::new(lanes, logs);
    let mut shrinks = 0;
    let sets = loop {
        let partly_outside = draft.records_where(|lane, _, root| !lane.ledger.is_done(root));
        draft.exclude(partly_outside);
        let sets: Vec<_> = draft.lanes.iter().map(LaneProgress::extended).collect();
        let left_out = draft.records_where(|lane, index, root| {
            let is_missing = |position| !sets[index].contains(position);
            lane.ledger.position(root).is_some_and(is_missing)
        });
        if left_out.is_empty() {
            break sets;
        }
        shrinks += 1;
        let excluded =
            if shrinks < MAX_SHRINKS { left_out } else { draft.records_where(|_, _, _| true) };
        draft.exclude(excluded);
    };

    let lengths = draft.lengths;
    for (lane, set) in lanes.iter_mut().zip(sets) {
        *lane.finished = set;
        lane.ledger.retire_unclaimed();
    }
    logs.iter_mut().zip(lengths).map(|(log, length)| log.remove(length)).collect()
}

impl LaneProgress<'_> {
    fn extended(&self) -> Finished {
        match self.ledger.done(self.max_ranges) {
            Some(done) => self.finished.extended(&done, self.max_ranges),
            None => self.finished.clone(),
        }
    }
}

/// A cut that is being worked out. The claims of the entries in its prefixes are lifted, so the
/// ledgers show what the cut would finish.
struct Draft<'a, 'b> {
    lanes: &'a mut [LaneProgress<'b>],
    logs: Vec<&'a TakeLog>,
    /// The length of each log's prefix.
    lengths: Vec<usize>,
}

/// A source record or a tick.
type Root = (LaneId, Ticket);

impl<'a, 'b> Draft<'a, 'b> {
    /// Starts with the largest possible cut: each prefix has the whole units before the first
    /// record that still has a flowfile in the flow.
    fn new(lanes: &'a mut [LaneProgress<'b>], logs: &'a [&mut TakeLog]) -> Self {
        let logs: Vec<&TakeLog> = logs.iter().map(|log| &**log).collect();
        let mut lengths = Vec::new();
        for log in &logs {
            let has_finished =
                |take: &&Take| !lanes[index_of(lanes, take.lane)].ledger.is_held(take.root);
            let length = log.whole_units(log.takes.iter().take_while(has_finished).count());
            for take in log.takes.range(..length) {
                lanes[index_of(lanes, take.lane)].ledger.unclaim(take.root);
            }
            lengths.push(length);
        }
        Self { lanes, logs, lengths }
    }

    /// The records in the prefixes that pass a test, which is given the lane and its index.
    fn records_where(&self, test: impl Fn(&LaneProgress<'_>, usize, Ticket) -> bool) -> Vec<Root> {
        let mut found = Vec::new();
        for (log, &length) in self.logs.iter().zip(&self.lengths) {
            for take in log.takes.range(..length) {
                let index = index_of(self.lanes, take.lane);
                if test(&self.lanes[index], index, take.root) {
                    found.push((take.lane, take.root));
                }
            }
        }
        found
    }

    /// Removes these records from the cut. A cut is a prefix of each log, so every later entry goes
    /// too, and the records of those entries are then removed from the other logs in turn.
    fn exclude(&mut self, mut excluded: Vec<Root>) {
        if excluded.is_empty() {
            return;
        }
        let first_places = |(log, &length): (&&TakeLog, &usize)| {
            let takes = log.takes.range(..length).enumerate().rev();
            takes.map(|(place, take)| ((take.lane, take.root), place)).collect()
        };
        let first_places: Vec<HashMap<Root, usize>> =
            self.logs.iter().zip(&self.lengths).map(first_places).collect();
        while let Some(root) = excluded.pop() {
            for (index, log) in self.logs.iter().enumerate() {
                let length = &mut self.lengths[index];
                let Some(&place) = first_places[index].get(&root).filter(|&&it| it < *length)
                else {
                    continue;
                };
                let shorter = log.whole_units(place);
                for take in log.takes.range(shorter..*length) {
                    self.lanes[index_of(self.lanes, take.lane)].ledger.claim(take.root);
                    excluded.push((take.lane, take.root));
                }
                *length = shorter;
            }
        }
    }
}

/// A linear search is enough, because a name usually has one lane and never more than a few.
#[inline]
fn index_of(lanes: &[LaneProgress<'_>], id: LaneId) -> usize {
    lanes.iter().position(|lane| lane.id == id).expect("a lane's takes end with it")
}
