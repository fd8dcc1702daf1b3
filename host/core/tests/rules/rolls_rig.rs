//! A lane that rolls, with each step of the driver under the test's control.
//!
//! ```text
//! source --> count --+--> archive
//!                    +--> other
//! ```
//!
//! `count` adds 1 to a number in its state for each record, and sends the record on in two pieces.

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_core::{
    Arrival, Cut, Entry, Flow, FlowFileId, Graph, Input, LaneId, LaneName, LaneSetup, MemoryBlobs,
    Position, Resources, Roll, RollId, StateStore,
};

use super::*;

pub const AGE: Duration = Duration::from_secs(60);

pub struct RollsRig {
    pub flow: Flow,
    pub lane: LaneId,
    pub now: Time,
    pub state: Arc<MemoryState>,
    read: u64,
    last_roll: RollId,
    /// For each piece that the archive has written, the number of its source record.
    pub spool: Vec<u64>,
    /// The sinks refuse the pieces of these records for now, and the archive those of `invalid` for good.
    pub troubled: [BTreeSet<u64>; 2],
    pub invalid: BTreeSet<u64>,
    /// The archive asks for a roll when it has so many pieces for one.
    pub full_at: u64,
}

impl RollsRig {
    pub fn new() -> Self {
        Self::with(LaneSetup::default(), 1 << 30, Arc::default())
    }

    pub fn with(setup: LaneSetup, in_flight: usize, state: Arc<MemoryState>) -> Self {
        let node = |name, role, from: Option<&str>| NodeSpec {
            inputs: from.map(|node| Input::new(node, "success")).into_iter().collect(),
            drops_failure: true,
            ..NodeSpec::new(name, role)
        };
        let mut nodes = vec![
            node("source", Role::Source, None),
            NodeSpec { stateful: true, ..node("count", Role::Processor, Some("source")) },
            NodeSpec { rolls_after: Some(AGE), ..node("archive", Role::Sink, Some("count")) },
            node("other", Role::Sink, Some("count")),
        ];
        for node in &mut nodes {
            (node.settings.attempts, node.settings.penalty) = (u32::MAX, vec![SECOND]);
        }
        let resources = Resources {
            state: state.clone(),
            blobs: Arc::new(MemoryBlobs),
            first_flowfile: FlowFileId(0),
        };
        let (now, read) = (Time::default(), setup.finished.position().0);
        let mut flow = Flow::new(&Graph::new(nodes).unwrap(), in_flight, resources, now);
        let entry = Entry::Source(flow.node("source").unwrap());
        let lane = flow.open_with(entry, LaneName::new("source", ""), setup);
        let (last_roll, (spool, troubled, invalid)) =
            (RollId::first(now, 1 << 20), Default::default());
        Self {
            flow,
            lane,
            now,
            state,
            read,
            last_roll,
            spool,
            troubled,
            invalid,
            full_at: u64::MAX,
        }
    }

    pub fn read(&mut self, count: u64) {
        let records = (self.read..self.read + count).map(|it| FlowFile::new(it.to_string()));
        let arrival = Arrival::consecutive(records.collect(), Position(self.read));
        self.read += count;
        self.flow.admit(self.lane, arrival, self.now);
    }

    /// Runs one session of the node, and returns whether it had one.
    pub fn step(&mut self, node: &str) -> bool {
        let Some(mut session) = self.flow.offer(self.flow.node(node).unwrap(), self.now) else {
            return false;
        };
        let rows = 0..session.batch().len() as u32;
        if node == "count" {
            rows.for_each(|row| count(&mut session, row));
            self.flow.finish(session.close(Ending::Returned), self.now);
            return true;
        }
        let (is_archive, place, mut written) =
            (node == "archive", session.roll_place(), Vec::new());
        assert!(!is_archive || place.next == self.spool.len() as u64);
        for row in rows {
            let number = text(&session, row).parse().unwrap();
            if is_archive && self.invalid.contains(&number) {
                session.fail(row, RecordError::invalid("never")).unwrap();
            } else if self.troubled[usize::from(!is_archive)].contains(&number) {
                session.fail(row, RecordError::transient("later")).unwrap();
            } else {
                written.push(row);
                self.spool.extend(is_archive.then_some(number));
            }
        }
        if !is_archive {
            session.leave_to_source(&"there".into());
        } else if self.spool.len() as u64 - place.rolled >= self.full_at {
            session.ask_for_roll();
        }
        self.flow.finish(session.close_delivery(&written), self.now);
        true
    }

    /// Stores one save, and returns the lane's cut in it.
    pub fn save(&mut self) -> Option<Cut> {
        let mut save = self.flow.save(self.now)?;
        self.state.store(&save.writes, 0).unwrap();
        self.flow.stored();
        save.cuts.pop()
    }

    /// Does all that is due now, and returns the cuts that came of it as one.
    pub fn work(&mut self) -> Option<Cut> {
        let mut all: Option<Cut> = None;
        loop {
            while ["count", "archive", "other"].into_iter().any(|node| self.step(node)) {}
            match (self.save(), &mut all) {
                (Some(cut), Some(all)) => all.absorb(cut),
                (cut @ Some(_), None) => all = cut,
                (None, _) => {}
            }
            if self.flow.is_saved() {
                return all;
            }
        }
    }

    /// Stages a roll, and returns its id and the source record of each of its pieces.
    pub fn stage(&mut self, roll: Roll) -> (RollId, Vec<u64>) {
        let [share] = &roll.shares[..] else { panic!("{roll:?}") };
        self.last_roll = self.last_roll.next(7);
        self.flow.roll_staged(self.lane, self.last_roll);
        (
            self.last_roll,
            self.spool[share.records.start as usize..share.records.end as usize].to_vec(),
        )
    }

    /// Stages the roll that must have begun, and returns its pieces and the cut that names it.
    #[track_caller]
    pub fn roll(&mut self) -> (Vec<u64>, Cut) {
        let roll = self.flow.poll_roll().expect("a roll");
        let ((id, pieces), cut) = (self.stage(roll), self.work().expect("a cut"));
        assert_eq!(cut.roll, Some(id));
        (pieces, cut)
    }

    pub fn stored_count(&self) -> u64 {
        self.state.entries(0).first().map_or(0, |(_, _, value)| number(value))
    }
}

fn count(session: &mut Session, row: u32) {
    let before = session.state_get(&column(["count"])).unwrap().get(0).map_or(0, number);
    session.state_put(&[row], column(["count"]), column([&(before + 1).to_string()]), &[]).unwrap();
    let own = text(session, row);
    session
        .emit(Outputs {
            parents: vec![row; 2],
            contents: column([&own, &own]),
            ..Outputs::default()
        })
        .unwrap();
    session.settle(&[row]).unwrap();
}

fn number(text: &[u8]) -> u64 {
    str::from_utf8(text).unwrap().parse().unwrap()
}
