//! Lanes whose outputs are committed in the transactions of another lane.
//!
//! A replay has no source that could write its outputs exactly once, so it is *attached* to the source's
//! lane of the same name. Outputs may be committed only by a cut that leaves no record behind, so the two
//! lanes stop and resume together, and the source's lane is drained only when both are.

use super::Flow;
use super::lane::Reading;
use crate::LaneId;

impl Flow {
    /// Has a new lane leave its outputs in the cuts of `source`, if that lane takes outputs. `source`
    /// must not be stopped, and the caller must withdraw the two together.
    pub fn attach(&mut self, lane: LaneId, source: LaneId) {
        let Some(source_lane) = self.lanes.get_mut(&source) else { return };
        if source_lane.setup.takes_outputs {
            source_lane.attached.push(lane);
            self.lanes.entry(lane).and_modify(|lane| lane.attached_to = Some(source));
            self.find_rolling_lanes(source);
        }
    }

    /// Whether the lane must admit nothing now, because the cut that would get its outputs may be
    /// complete already.
    pub fn is_stopped_with_source(&self, lane: LaneId) -> bool {
        let lane = self.lanes.get(&lane);
        lane.is_some_and(|lane| lane.attached_to.is_some() && lane.reading != Reading::On)
    }

    /// The open lanes that are attached to this one.
    pub(super) fn attached(&self, source: LaneId) -> Vec<LaneId> {
        let all = self.lanes.get(&source).into_iter().flat_map(|source| &source.attached);
        all.copied().filter(|lane| self.lanes.contains_key(lane)).collect()
    }

    /// The lane in whose cuts this one's outputs are committed.
    pub(super) fn output_lane(&self, lane: LaneId) -> LaneId {
        let source = self.lanes[&lane].attached_to;
        source.filter(|source| self.lanes.contains_key(source)).unwrap_or(lane)
    }
}
