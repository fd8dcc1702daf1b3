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

use crate::runs::{Run, Runs};
use crate::session::SessionWrites;
use crate::ticket::{Ledger, Roots, Ticket};
use crate::{Finished, LaneId, Pack, WriteList};

/// How many times a cut is shrunk to fit its limit of ranges before it leaves out every log entry.
/// The next save tries again.
const MAX_SHRINKS: usize = 8;

/// The records that one stateful node has taken under one lane name, and that are in no cut yet.
#[derive(Default)]
pub(crate) struct TakeLog {
    takes: VecDeque<Take>,
    /// The writes of `takes` in the order made, with a list and its lane for each session.
    writes: VecDeque<(LaneId, WriteList)>,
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
    /// The tickets of the source records or the tick that the node's inputs descend from. Only
    /// [`TakeLog::record_unit`] makes entries with several.
    roots: Roots,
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

impl Take {
    fn records(self) -> impl Iterator<Item = Root> {
        self.roots.iter().map(move |root| (self.lane, root))
    }
}

/// Consecutive entries of one lane that have left a log for a cut.
pub(crate) struct Taken {
    pub lane: LaneId,
    pub inputs: usize,
    pub writes: Vec<WriteList>,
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
    /// Notes that a session has taken the inputs that have these tickets. `rows` has their rows in order, unless it has
    /// taken all its inputs.
    pub fn record(
        &mut self,
        (lane, ledger): (LaneId, &mut Ledger),
        (rows, tickets): (Option<&[u32]>, &Runs<Ticket>),
        SessionWrites { list, inputs: writers, sorted_inputs }: SessionWrites,
    ) {
        let (mut taken, mut written, mut highest_writer) = (0, 0, 0);
        for (ticket, pieces) in tickets.counts() {
            taken += pieces;
            let (row, before) = (rows.map_or(taken as u32 - 1, |rows| rows[taken - 1]), written);
            while sorted_inputs.get(written).is_some_and(|&writer| writer <= row) {
                highest_writer = highest_writer.max(writers[written]);
                written += 1;
            }
            let last = self.push((lane, ledger), Run::repeating(ticket, 1));
            (last.writes, last.inputs) = ((written - before) as u32, pieces as u32);
            // A cut may end after a row if the rows up to it made exactly the first so many writes.
            last.ends_unit = highest_writer <= row;
        }
        assert_eq!(written, list.len(), "only inputs that were taken keep their writes");
        self.writes.extend((written > 0).then_some((lane, list)));
    }

    /// Like [`record`](Self::record), for inputs that are one unit, and have made the writes and packs together.
    pub fn record_unit(
        &mut self,
        (lane, ledger): (LaneId, &mut Ledger),
        tickets: &Runs<Ticket>,
        writes: WriteList,
        packs: Vec<Pack>,
    ) {
        tickets.runs().for_each(|run| _ = self.push((lane, ledger), run));
        let Some(last) = self.takes.back_mut().filter(|_| !tickets.is_empty()) else { return };
        (last.writes, last.inputs) = (writes.len() as u32, tickets.len() as u32);
        (last.ends_unit, last.has_packs) = (true, !packs.is_empty());
        self.writes.extend((!writes.is_empty()).then_some((lane, writes)));
        self.packs.extend((!packs.is_empty()).then_some(packs));
    }

    /// Adds blank entries that claim the roots of the tickets, and returns the last of them.
    #[inline]
    fn push(&mut self, (lane, ledger): (LaneId, &mut Ledger), of: Run<Ticket>) -> &mut Take {
        ledger.claim_roots(of, |roots| {
            let (writes, inputs, ends_unit, has_packs) = Default::default();
            self.takes.push_back(Take { lane, roots, writes, ends_unit, inputs, has_packs });
        });
        self.takes.back_mut().expect("every ticket has a root")
    }

    pub fn is_empty(&self) -> bool {
        self.takes.is_empty() && self.sealed.is_empty() && self.withheld.is_empty()
    }

    pub fn writes(&self) -> impl Iterator<Item = &WriteList> {
        let joined = self.sealed.iter().chain(&self.withheld).flat_map(|run| &run.writes);
        joined.chain(self.writes.iter().map(|(_, writes)| writes))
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
        self.writes.retain(|(owner, _)| *owner != lane);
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
        let mut runs = Vec::new();
        for run in self.takes.make_contiguous()[..takes].chunk_by(|a, b| a.lane == b.lane) {
            let sum = |of: fn(&Take) -> u32| run.iter().map(|it| of(it) as usize).sum::<usize>();
            let packs = self.packs.drain(..sum(|take| take.has_packs.into())).flatten().collect();
            let (mut writes, mut left) = (Vec::new(), sum(|take| take.writes));
            while let Some((_, whole)) = self.writes.pop_front_if(|(_, it)| it.len() <= left) {
                left -= whole.len();
                writes.push(whole);
            }
            writes.extend((left > 0).then(|| self.writes[0].1.split_off_first(left)));
            runs.push(Taken { lane: run[0].lane, inputs: sum(|take| take.inputs), writes, packs });
        }
        self.takes.drain(..takes);
        runs
    }
}

/// Extends the finished sets of the lanes that share one name as far as the rule allows. Returns
/// what this takes from each of that name's logs.
pub(crate) fn join(lanes: &mut [LaneProgress<'_>], logs: &mut [&mut TakeLog]) -> Vec<Vec<Taken>> {
    let mut draft = Draft::new(lanes, logs);
    let mut shrinks = 0;
    let sets = loop {
        let partly_outside = draft.records_where(|lane, _, roots| !lane.ledger.are_done(roots));
        draft.exclude(partly_outside);
        let sets: Vec<_> = draft.lanes.iter().map(LaneProgress::extended).collect();
        let left_out = draft.records_where(|lane, index, roots| {
            let (set, highest_first) = (&sets[index], lane.ledger.positions(roots).iter().rev());
            highest_first.take_while(|&&it| it >= set.position()).any(|&it| !set.contains(it))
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
                |take: &&Take| !lanes[index_of(lanes, take.lane)].ledger.is_any_held(take.roots);
            let length = log.whole_units(log.takes.iter().take_while(has_finished).count());
            for take in log.takes.range(..length) {
                lanes[index_of(lanes, take.lane)].ledger.unclaim(take.roots);
            }
            lengths.push(length);
        }
        Self { lanes, logs, lengths }
    }

    /// The records of the prefixes' entries that pass a test, which is given the lane and its index.
    fn records_where(&self, test: impl Fn(&LaneProgress<'_>, usize, Roots) -> bool) -> Vec<Root> {
        let mut found = Vec::new();
        for (log, &length) in self.logs.iter().zip(&self.lengths) {
            for take in log.takes.range(..length) {
                let index = index_of(self.lanes, take.lane);
                if test(&self.lanes[index], index, take.roots) {
                    found.extend(take.records());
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
            takes.flat_map(|(place, take)| take.records().map(move |it| (it, place))).collect()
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
                    self.lanes[index_of(self.lanes, take.lane)].ledger.claim(take.roots);
                    excluded.extend(take.records());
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
