//! When the crossings of a run have had all their input.

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_core::NodeSpec;

use super::intake::Feed;
use super::state::State;

impl State {
    pub(super) fn may_end_local_crossings(&self) -> bool {
        self.flow.may_end_local_crossings(|source| self.has_ended(source))
    }

    pub(super) fn end_local_crossings(&mut self) {
        let ended = self.ended_sources();
        self.flow.end_local_crossings(|source| ended.contains(source));
    }

    pub(super) fn ended_sources(&self) -> BTreeSet<Arc<str>> {
        let names = self.flow.nodes().map(|(_, spec)| spec.name.clone());
        names.filter(|name| self.has_ended(name)).collect()
    }

    /// Whether all the sources that feed this crossing are exhausted.
    pub(super) fn are_feeders_exhausted(&self, crossing: &str) -> bool {
        let spec = self.flow.nodes().map(|(_, spec)| &**spec).find(|it| *it.name == *crossing);
        let Some(NodeSpec { keying: Some(keying), .. }) = spec else { return false };
        let feeds = |feed: &&Feed| keying.feeders.iter().any(|it| it.origin == feed.name);
        !self.sources.are_starting
            && self.sources.feeds.values().filter(feeds).all(|feed| feed.exhausted)
    }

    /// Whether the source will open no more lanes, and none of its records wait in a durable queue
    /// that has no lane. The feed with no node is the one that reads those queues.
    pub(super) fn has_ended(&self, source: &str) -> bool {
        let matters = |feed: &&Feed| feed.node.is_none() || *feed.name == *source;
        // A source that has failed has no feed either, but it has asked the run to stop.
        self.lifecycle.stop_requests == 0
            && !self.sources.are_starting
            && self.stored.is_empty()
            && self.provisional.is_empty()
            && self.sources.feeds.values().filter(matters).all(|feed| feed.exhausted)
    }
}
