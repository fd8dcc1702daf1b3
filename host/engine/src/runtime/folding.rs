//! Taking the hidden parts out of a snapshot, so that every view of the flow has only the users' nodes.

use headrace_core::{Condition, Entry, NodeId, PartKind, Time, shown_name};

use super::{Lane, Node, Snapshot};

/// The lanes by which records cross to a node, as far as this host reads them. They are counted in
/// messages, each of which has any number of records, or only a mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct CrossingStatus {
    pub lanes: usize,
    /// The messages beyond the committed positions, if the source knows.
    pub lag: Option<u64>,
    /// Those that have been read and have not finished.
    pub unfinished: usize,
    /// When the oldest of those was read.
    pub oldest: Option<Time>,
    /// What the lanes have used of the in-flight budget.
    pub bytes: usize,
}

impl Snapshot {
    pub(super) fn with_parts_folded(mut self) -> Self {
        let parts: Vec<_> =
            self.nodes.extract_if(.., |node| node.status.spec.part_of.is_some()).collect();
        if parts.is_empty() {
            return self;
        }
        for part in &parts {
            let name = part.status.spec.owner();
            if let Some(owner) = self.nodes.iter_mut().find(|it| it.status.spec.name == *name) {
                owner.absorb(part, &mut self.lanes);
            }
        }
        let written = &self.plan.as_written;
        for Node { status, .. } in &mut self.nodes {
            if let Some(index) = written.index_of(&status.spec.name) {
                status.spec = written.nodes()[index].clone();
            }
            status.stores_for = status.stores_for.as_deref().map(|node| shown_name(node).into());
            if let Condition::Blocked { by } = &mut status.condition {
                *by = shown_name(by).into();
            }
        }
        // The nodes behind a crossing have a place of their own in the running flow's order.
        self.nodes.sort_by_key(|Node { status, .. }| {
            written.index_of(status.stores_for.as_ref().unwrap_or(&status.spec.name))
        });
        self
    }
}

impl Node {
    fn absorb(&mut self, part: &Self, lanes: &mut Vec<Lane>) {
        self.status.absorb(&part.status);
        self.memory += part.memory;
        self.awaits_memory |= part.awaits_memory;
        self.waiting_for = self.waiting_for.take().or_else(|| part.waiting_for.clone());
        self.replays_wait_for =
            self.replays_wait_for.take().or_else(|| part.replays_wait_for.clone());

        let enters_here = |lane: &Lane| lane.status.entry.node() == part.status.id;
        if part.status.spec.is_part(PartKind::Crossing) {
            let crossing = self.crossing.insert(CrossingStatus::default());
            lanes.extract_if(.., |lane| enters_here(lane)).for_each(|lane| crossing.add(&lane));
        }
        for lane in lanes.iter_mut().filter(|lane| enters_here(lane)) {
            lane.status.entry = moved_to(lane.status.entry, self.status.id);
        }
    }
}

impl CrossingStatus {
    fn add(&mut self, Lane { status, lag }: &Lane) {
        self.lanes += 1;
        self.lag = self.lag.into_iter().chain(*lag).reduce(u64::saturating_add);
        self.unfinished += status.unfinished;
        self.oldest = self.oldest.into_iter().chain(status.oldest).min();
        self.bytes += status.bytes;
    }
}

fn moved_to(entry: Entry, node: NodeId) -> Entry {
    match entry {
        Entry::Source(_) => Entry::Source(node),
        Entry::Stored(_) => Entry::Stored(node),
        Entry::Replay(_) => Entry::Replay(node),
    }
}
