//! What the sessions of a node's parts are told about their lanes, and what becomes of their results.

use std::sync::Arc;
use std::time::Duration;

use super::lane::Lane;
use super::node::{Node, Wiring};
use super::routing::Tally;
use super::{Flow, Running};
use crate::keyed::{Roster, TickFacts};
use crate::queue::{Label, Parcel, Tag, Tags};
use crate::session::{Fate, InputTerms, PartResult, Produced};
use crate::{
    Batch, CrossingShape, Entry, Feeder, FlowFileId, Keying, LaneId, NodeId, Parents, PartKind,
    Report, SUCCESS, Stream, Time, Transfer, Transport,
};

/// A lane whose source reports no lag can have none only when it has read nothing for this long.
const READING_PAUSE: Duration = Duration::from_secs(1);

/// How far one lane has got in one input part.
#[derive(Default)]
pub(super) struct InputProgress {
    /// The highest id that has been lined up.
    pub last_id: Option<FlowFileId>,
    /// When the last record was lined up, or else when the lane had its first tick.
    pub last_arrival: Option<Time>,
    has_settled: bool,
    /// The roster that the lane has announced, and the one that its running session announces.
    announced: Option<Arc<Roster>>,
    announcing: Option<Arc<Roster>>,
    /// The facts of the lane's latest tick.
    tick: TickFacts,
}

impl Flow {
    /// Says which lanes a source has on all hosts together.
    pub fn set_extent(&mut self, source: NodeId, streams: Vec<Stream>) {
        if let Some(node) = self.nodes.get_mut(&source) {
            node.extent = Some(streams);
            self.update_rosters();
        }
    }

    /// Says how many records a lane has at its origin beyond its position, or that this is not known.
    pub fn set_lag(&mut self, lane: LaneId, records: Option<u64>) {
        self.lanes.entry(lane).and_modify(|lane| lane.lag = records);
    }

    /// Says whether a source that cannot count its lag has input that it has not admitted yet.
    pub fn set_backlog(&mut self, lane: LaneId, has_backlog: bool) {
        self.lanes.entry(lane).and_modify(|lane| lane.setup.has_backlog = has_backlog);
    }

    pub(super) fn update_rosters(&mut self) {
        for id in self.input_parts.clone() {
            let keying = self.nodes[&id].wiring.keying();
            let is_needed = keying.event_time.is_some() && keying.transport != Transport::SameLane;
            let roster = is_needed.then(|| self.roster(keying)).flatten();
            let node = self.node_mut(id);
            if node.roster.as_deref() != roster.as_ref() {
                node.roster = roster.map(Arc::new);
            }
        }
    }

    /// It is `None` until every source on the way has reported its extent.
    fn roster(&self, keying: &Keying) -> Option<Roster> {
        let mut roster = Roster::default();
        for Feeder { origin, .. } in &keying.feeders {
            if keying.transport == Transport::Local {
                roster.0.insert(origin.to_string(), vec![Some(self.run_number())]);
                continue;
            }
            let source = &self.nodes[&self.node(origin)?];
            let generation = match &source.wiring.spec.keying {
                Some(earlier) => Some(self.roster(earlier)?.0.values().flatten().copied().sum()),
                None => None,
            };
            for Stream { name, ends } in source.extent.as_ref()? {
                let ends = generation.map_or_else(|| ends.clone(), |end| vec![end; ends.len()]);
                roster.0.insert(format!("{origin}/{name}"), ends);
            }
        }
        Some(roster)
    }

    /// It is higher in each run that follows one with any input.
    fn run_number(&self) -> u64 {
        self.resources.first_flowfile.0
    }

    /// Whether this is an input part that cannot send the lane's records yet.
    pub(super) fn awaits_crossing(&self, node: &Node, lane: LaneId) -> bool {
        let lane = &self.lanes[&lane];
        node.wiring.packs(lane)
            && (self.crossing_shape(&node.wiring, lane).is_none()
                || (node.wiring.keying().event_time.is_some() && node.roster.is_none())
                || self.is_local_crossing_full(node.wiring.spec.owner()))
    }

    /// A replay has no source, so its packs go with the cuts of the lane whose name it has.
    fn crossing_shape(&self, wiring: &Wiring, lane: &Lane) -> Option<CrossingShape> {
        if wiring.keying().transport == Transport::Local {
            return Some(CrossingShape::LOCAL);
        }
        let shape = |lane: &Lane| lane.setup.crossings.get(wiring.spec.owner()).copied();
        shape(lane)
            .or_else(|| self.lanes.values().filter(|it| it.name == lane.name).find_map(shape))
    }

    /// Whether the lane has read and finished all that its origin has.
    fn is_caught_up(&self, lane_id: LaneId, now: Time) -> bool {
        let lane = &self.lanes[&lane_id];
        let is_unread = |entry: &Node| entry.paused || self.missing_table_from(entry).is_some();
        let is_paused = self.nodes.get(&lane.entry.node()).is_some_and(is_unread);
        let has_no_lag = match lane.setup.reports_lag {
            true => lane.lag == Some(0),
            // The silence of a source that has no room says nothing about its input.
            false => {
                !lane.setup.has_backlog
                    && (lane.ended || !self.room(lane_id).is_empty())
                    && now.since(lane.last_admitted) >= READING_PAUSE
            }
        };
        has_no_lag && !is_paused && lane.ledger.oldest().is_none()
    }

    /// Whether this is a part whose tick could tell nobody anything new. With many lanes, such ticks would be a good
    /// share of all sessions.
    pub(super) fn is_tick_of_no_use(&self, node_id: NodeId, lane_id: LaneId, now: Time) -> bool {
        let (node, lane) = (&self.nodes[&node_id], &self.lanes[&lane_id]);
        let Node { wiring, roster, .. } = node;
        if !lane.up_to_date.contains(&node_id) {
            return false;
        }
        if wiring.spec.is_part(PartKind::Unpack) {
            return true;
        }
        let (Some(progress), Some(rules)) = (lane.inputs.get(&node_id), wiring.keying().event_time)
        else {
            return false;
        };
        let is_recent = progress.last_arrival.is_some_and(|at| now.since(at) < rules.idle);
        let has_kept_a_lag = || !progress.tick.is_caught_up && !self.is_caught_up(lane_id, now);
        // Only records move the mark of a lane that is not idle and has no marks passed on to it.
        wiring.packs(lane)
            && wiring.feeder(lane).is_some_and(|feeder| feeder.timed.is_empty())
            && progress.announced.as_ref().map(Arc::as_ptr) == roster.as_ref().map(Arc::as_ptr)
            && !node.has(lane_id)
            && (is_recent || has_kept_a_lag())
    }

    /// Notes what a tick that is being made for an input part can rely on.
    pub(super) fn note_tick_facts(&mut self, node: NodeId, lane_id: LaneId, last: bool, now: Time) {
        let (wiring, lane) = (&self.nodes[&node].wiring, &self.lanes[&lane_id]);
        // A lane behind a durable queue has all the lag of the source lane that it continues.
        let is_continued = |it: &Lane| {
            matches!((lane.entry, it.entry), (Entry::Stored(_), Entry::Source(_)))
                && it.name == lane.name
        };
        let mut continued = self.lanes.iter().filter(|(_, it)| is_continued(it));
        let is_caught_up =
            self.is_caught_up(lane_id, now) && continued.all(|(&id, _)| self.is_caught_up(id, now));
        let timed = wiring.feeder(lane).into_iter().flat_map(|feeder| &feeder.timed);
        let passed = |name: &Arc<str>| Some(lane.marks.get(&self.node(name)?)?.passed.clone());
        let end = match lane.setup.reports_lag {
            true => lane.ledger.next().unwrap_or_default().max(lane.setup.finished.position()).0,
            false => self.run_number(),
        };
        let tick = TickFacts {
            is_caught_up,
            passed: timed.map(|name| passed(name).unwrap_or_default()).collect(),
            reached: last.then_some(end),
        };
        if last && let Some(crossing) = self.local_crossings.get_mut(wiring.spec.owner()) {
            crossing.ended_origins.insert(lane.name.source().into());
        }
        let progress = self.lane_mut(lane_id).inputs.entry(node).or_default();
        progress.tick = tick;
        progress.last_arrival.get_or_insert(now);
    }

    pub(super) fn input_terms(
        &mut self,
        node_id: NodeId,
        lane_id: LaneId,
        parcels: &[Parcel],
        now: Time,
    ) -> Option<InputTerms> {
        let Node { wiring, roster, .. } = &self.nodes[&node_id];
        if !wiring.spec.is_part(PartKind::Input) {
            return None;
        }
        let (lane, blank) = (&self.lanes[&lane_id], InputProgress::default());
        let progress = lane.inputs.get(&node_id).unwrap_or(&blank);
        let (feeder, is_replay) = (wiring.feeder(lane), matches!(lane.entry, Entry::Replay(_)));
        let is_announced = |roster: &Arc<Roster>| {
            is_replay || progress.announced.as_ref().is_some_and(|it| Arc::ptr_eq(it, roster))
        };
        let sequences = parcels.iter().flat_map(|it| lane.ledger.sequences(&it.tags.tickets));
        let owner_mark = || {
            let (owner, shared) = (self.node(wiring.spec.owner())?, self.lanes.values());
            shared.filter(|it| it.name == lane.name).find_map(|it| it.marks.get(&owner)?.mark())
        };
        let terms = InputTerms {
            is_first: !progress.has_settled,
            is_replay,
            is_direct: feeder.is_none_or(|feeder| feeder.is_direct),
            is_timed: feeder.is_some_and(|feeder| !feeder.timed.is_empty()),
            sequences: sequences.collect(),
            crossing: wiring.packs(lane).then(|| self.crossing_shape(wiring, lane)).flatten(),
            roster: roster.clone().filter(|roster| !is_announced(roster)),
            tick: progress.tick.clone(),
            quiet: now.since(progress.last_arrival.unwrap_or(now)),
            owner_mark: is_replay.then(owner_mark).flatten(),
            host: self.host_number,
        };
        self.lane_mut(lane_id).inputs.entry(node_id).or_default().announcing = terms.roster.clone();
        Some(terms)
    }

    /// Turns the records that a part has made into the session's outputs, and takes up its mark.
    pub(super) fn apply_part_result(
        &mut self,
        tally: &mut Tally,
        running: &Running,
        tags: &Tags,
        report: &mut Report,
    ) {
        let Some(PartResult { records, parents, mark, sent_as, .. }) = report.part_result.take()
        else {
            return;
        };
        tally.sent_as = sent_as;
        // An unpack part passes its mark on in every session, and an input part tells all partitions only on a tick.
        let last = report.fates.iter().rposition(|&fate| fate == Fate::Settled);
        let has_ticked = last.is_some_and(|row| running.batch.get(row).is_tick());
        let up_to_date = &mut self.lane_mut(running.lane).up_to_date;
        if has_ticked || running.wiring.spec.is_part(PartKind::Unpack) {
            up_to_date.insert(running.node);
        } else {
            up_to_date.remove(&running.node);
        }
        if let Some(progress) = self.lane_mut(running.lane).inputs.get_mut(&running.node) {
            progress.has_settled = true;
            progress.announced = progress.announcing.take().or(progress.announced.take());
        }
        let Some(owner) = self.node(running.wiring.spec.owner()) else { return };
        if let Some(mark) = mark {
            self.set_mark(owner, running.lane, mark);
        }
        if records.is_empty() {
            return;
        }
        if running.wiring.spec.relationships.is_empty() {
            let tags = parents.all().iter().map(|&parent| tags.get(parent as usize)).collect();
            return self.queue_replayed(tally, owner, records, tags);
        }
        let (changes, penalties) = (vec![0; records.len()], Default::default());
        report.outputs.push(Produced {
            relationship: 0,
            batch: records,
            parents,
            changes,
            penalties,
        });
    }

    /// Queues failures that are replayed in the lane to which they had crossed. No edge leads from an
    /// input part to its owner if there is a crossing.
    fn queue_replayed(&mut self, tally: &mut Tally, owner: NodeId, batch: Batch, inputs: Vec<Tag>) {
        let first = self.flowfile_ids(batch.len());
        let ledger = &mut self.lane_mut(tally.lane).ledger;
        inputs.iter().for_each(|input| ledger.hold(input.ticket, 1));
        let tags = Tags::new(first, inputs.iter().map(|input| input.ticket).collect());
        let label = Label::new(SUCCESS.into(), tally.now);
        let parcel = Parcel { batch: batch.clone(), tags, label };
        self.with_queue(owner, tally.lane, |queue| queue.insert([parcel]));
        tally.transfers.push(Transfer {
            relationship: SUCCESS.into(),
            readers: Arc::new([self.nodes[&owner].name().clone()]),
            batch,
            first,
            parents: Parents::single(inputs.iter().map(|input| input.id).collect()),
            changes: Vec::new(),
            penalties: Default::default(),
        });
    }
}

impl Wiring {
    pub(super) fn keying(&self) -> &Keying {
        self.spec.keying.as_deref().expect("a part has its owner's keying")
    }

    fn feeder(&self, lane: &Lane) -> Option<&Feeder> {
        self.keying().feeders.iter().find(|feeder| *feeder.origin == *lane.name.source())
    }

    /// Whether this is an input part that puts the lane's records into packs. It does not for a failure
    /// that is replayed in a lane of its own crossing, since that is the lane of its value already.
    pub(super) fn packs(&self, lane: &Lane) -> bool {
        self.own_crossing.as_ref().is_some_and(|crossing| **crossing != *lane.name.source())
    }
}
