//! Crossings that stay on the host, for flows with several lanes and no source to carry packs.
//!
//! A cut's packs are stored as state of the crossing, under rising numbers, in the same step as the
//! cut's positions. They then enter the crossing's one lane, with those numbers for positions. The save
//! that cuts a pack there deletes it, so a restart reads exactly the packs that have not finished.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::Flow;
use super::lane::Reading;
use crate::{
    Arrival, BatchBuilder, Content, CrossingShape, Entry, HostFault, LaneId, NodeId, NodeSpec,
    Pack, PartKind, Position, Scope, Time, Transport, Write, WriteList, Writes,
};

/// How many stored packs are read at a time.
const PAGE: usize = 256;

impl CrossingShape {
    pub(super) const LOCAL: Self = Self { partitions: 1, largest_pack: 32 * 1024 * 1024 };
}

pub(super) struct LocalCrossing {
    source: NodeId,
    input: NodeId,
    scope: Scope,
    lane: LaneId,
    next_number: u64,
    /// The numbers of the packs that are stored, or about to be.
    stored: BTreeSet<u64>,
    /// The feeders whose lanes have given the input part their last ticks in this run.
    pub ended_origins: BTreeSet<Arc<str>>,
}

/// A step towards the end of a crossing's lane.
enum Ending {
    /// This feeder has ended without a last tick for this input part, so an empty lane must bring one.
    Tell {
        input: NodeId,
        origin: Arc<str>,
    },
    End(LaneId),
}

impl Flow {
    /// Opens a lane for each local crossing that has none, and gives it the packs that an earlier run
    /// has left. Call it after [`new`](Self::new) and [`rewire`](Self::rewire). It reads the state store.
    pub fn open_local_crossings(&mut self, now: Time) -> Result<(), HostFault> {
        let local = self.nodes().filter(|(_, spec)| is_local_crossing(spec));
        let local: Vec<_> = local.map(|(id, spec)| (id, spec.clone())).collect();
        for (source, spec) in local {
            let (owner, name) = (spec.owner(), &spec.name);
            if self.local_crossings.contains_key(owner) {
                continue;
            }
            let crossing = LocalCrossing {
                source,
                input: self
                    .node(&PartKind::Input.name(owner))
                    .expect("a crossing has an input part"),
                scope: Scope { node: name.clone(), lane: name.clone() },
                lane: self.open(Entry::Source(source), name),
                next_number: 0,
                stored: BTreeSet::new(),
                ended_origins: BTreeSet::new(),
            };
            let scope = crossing.scope.clone();
            self.local_crossings.insert(owner.clone(), crossing);
            let mut after: Option<Bytes> = None;
            loop {
                let page = self.resources.state.scan(&scope, b"", after.as_deref(), PAGE, 0)?;
                let Some((last, _)) = page.last() else { break };
                after = Some(last.clone());
                self.admit_packs(owner, page.iter().map(|(key, pack)| (key, pack)), now);
            }
        }
        Ok(())
    }

    /// Whether [`end_local_crossings`](Self::end_local_crossings) has anything to do.
    pub fn may_end_local_crossings(&self, has_ended: impl Fn(&str) -> bool) -> bool {
        self.next_ending(&has_ended).is_some()
    }

    /// Ends the lanes of local crossings that can get no more packs. `has_ended` says whether a
    /// source will open no more lanes, and none of its records wait in a durable queue without one.
    pub fn end_local_crossings(&mut self, has_ended: impl Fn(&str) -> bool) {
        while let Some(ending) = self.next_ending(&has_ended) {
            let lane = match ending {
                Ending::Tell { input, origin } => self.open(Entry::Stored(input), &origin),
                Ending::End(lane) => lane,
            };
            self.end(lane);
        }
    }

    /// Whether this is the lane of a local crossing, which only the flow may end.
    pub fn is_local_crossing(&self, lane: LaneId) -> bool {
        self.local_crossings.values().any(|crossing| crossing.lane == lane)
    }

    fn next_ending(&self, has_ended: &impl Fn(&str) -> bool) -> Option<Ending> {
        let is_gone = |origin: &str| {
            self.lanes.values().all(|lane| lane.name.source() != origin) && has_ended(origin)
        };
        let open = self.local_crossings.values().filter(|it| !self.has_ended(it.lane));
        open.filter(|_| !self.draining).find_map(|crossing| {
            let keying = self.nodes[&crossing.input].wiring.keying();
            let mut origins = keying.feeders.iter().map(|feeder| &feeder.origin);
            let is_untold = |origin: &&Arc<str>| {
                keying.event_time.is_some()
                    && !crossing.ended_origins.contains(*origin)
                    && is_gone(origin)
            };
            match origins.clone().find(is_untold) {
                Some(origin) => {
                    Some(Ending::Tell { input: crossing.input, origin: origin.clone() })
                }
                None => origins.all(|origin| is_gone(origin)).then_some(Ending::End(crossing.lane)),
            }
        })
    }

    pub(super) fn is_local_crossing_full(&self, owner: &str) -> bool {
        let lane = self.local_crossings.get(owner).and_then(|it| self.lanes.get(&it.lane));
        lane.is_some_and(|lane| lane.weight() >= self.share())
    }

    pub(super) fn has_stored_packs(&self, owner: &str) -> bool {
        self.local_crossings.get(owner).is_some_and(|crossing| !crossing.stored.is_empty())
    }

    pub(super) fn forget_removed_crossings(&mut self) {
        self.local_crossings.retain(|_, crossing| {
            self.nodes.get(&crossing.source).is_some_and(|it| is_local_crossing(&it.wiring.spec))
        });
    }

    /// The writes that delete the packs which have joined a cut, each with its crossing's lane.
    pub(super) fn finished_packs(&mut self) -> Vec<(LaneId, Writes)> {
        let deletions = |crossing: &mut LocalCrossing| {
            let finished = &self.lanes.get(&crossing.lane)?.setup.finished;
            let is_finished = |number: &u64| finished.contains(Position(*number));
            let numbers = crossing.stored.extract_if(..finished.end().0, is_finished);
            let writes: WriteList = numbers.map(|number| write(number, None)).collect();
            (!writes.is_empty())
                .then(|| (crossing.lane, Writes { scope: crossing.scope.clone(), writes }))
        };
        self.local_crossings.values_mut().filter_map(deletions).collect()
    }

    /// Gives the crossings' lanes the packs among writes that have just been stored. A flow that is
    /// draining leaves them for the next run.
    pub(super) fn admit_stored_packs(&mut self, Writes { scope, writes }: &Writes, now: Time) {
        let crossing = self.local_crossings.iter().find(|(_, crossing)| crossing.scope == *scope);
        if let Some(owner) = crossing.map(|(owner, _)| owner.clone()).filter(|_| !self.draining) {
            let packs = writes.iter().filter_map(|write| Some((&write.key, write.value.as_ref()?)));
            self.admit_packs(&owner, packs, now);
        }
    }

    fn admit_packs<'a>(
        &mut self,
        owner: &str,
        packs: impl Iterator<Item = (&'a Bytes, &'a Bytes)>,
        now: Time,
    ) {
        let (mut batch, mut positions) = (BatchBuilder::default(), Vec::new());
        for (key, pack) in packs {
            batch.push(Content::Bytes(pack), None, None);
            positions
                .push(Position(key.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))));
        }
        let Some(next) = positions.last().map(|last| Position(last.0 + 1)) else { return };
        let LocalCrossing { source, mut lane, ref scope, .. } = self.local_crossings[owner];
        // A failure can be replayed after the crossing's lane has ended.
        if self.lanes.get(&lane).is_none_or(|lane| lane.reading == Reading::Over) {
            lane = self.open(Entry::Replay(source), &scope.lane.clone());
            self.end(lane);
        }
        let crossing = self.local_crossings.get_mut(owner).expect("it was read above");
        (crossing.lane, crossing.next_number) = (lane, crossing.next_number.max(next.0));
        crossing.stored.extend(positions.iter().map(|position| position.0));
        self.admit(
            lane,
            Arrival { batch: batch.finish(), positions, next, ..Arrival::default() },
            now,
        );
    }
}

impl LocalCrossing {
    /// The writes that store these packs.
    pub fn store(&mut self, packs: Vec<Pack>) -> Writes {
        let numbers = self.next_number..self.next_number + packs.len() as u64;
        self.next_number = numbers.end;
        self.stored.extend(numbers.clone());
        let writes = numbers.zip(packs).map(|(number, pack)| write(number, Some(pack.bytes)));
        Writes { scope: self.scope.clone(), writes: writes.collect() }
    }
}

fn is_local_crossing(spec: &NodeSpec) -> bool {
    spec.is_part(PartKind::Crossing)
        && spec.keying.as_ref().is_some_and(|keying| keying.transport == Transport::Local)
}

fn write(number: u64, value: Option<Bytes>) -> Write {
    Write { key: Bytes::copy_from_slice(&number.to_be_bytes()), value, expires_ms: None }
}
