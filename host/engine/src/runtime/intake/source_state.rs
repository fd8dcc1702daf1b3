//! Access to the stored state, for a source that also keeps a log of that state, such as a Kafka changelog.

use std::sync::Arc;

use bytes::Bytes;
use headrace_connector::{BookmarkChange, SourceState};
use headrace_core::{HostFault, LaneId, LaneName, Scope, StateStore, Write, Writes};

use super::Inlet;

/// The stored state of one source's lanes. The source names its lanes without its own name in
/// front, and this adds that prefix.
pub(super) struct StateOfSource {
    pub inlet: Arc<Inlet>,
    pub all: Arc<dyn StateStore>,
}

impl StateOfSource {
    fn scope(&self, own: &Scope) -> Scope {
        Scope {
            node: own.node.clone(),
            lane: LaneName::new(&self.inlet.name, &own.lane).text().clone(),
        }
    }
}

impl SourceState for StateOfSource {
    fn committed(&self, cuts: &[(LaneId, u64)]) -> Vec<LaneId> {
        let mut state = self.inlet.shared.lock();
        let open = cuts.iter().filter(|&&(lane, number)| state.flow.committed(lane, number));
        open.map(|&(lane, _)| lane).collect()
    }

    fn save_after_writes(&self, bookmarks: Vec<BookmarkChange>) {
        let mut state = self.inlet.shared.lock();
        // A source that a reload has given up on must not overwrite what its successor saves.
        if state.sources.feeds.contains_key(&self.inlet.feed) && !bookmarks.is_empty() {
            state.sources.bookmarks.push((self.inlet.name.clone(), bookmarks));
            state.flow.next_save();
        }
    }

    fn has_unstored(&self, scope: &Scope, keys: &[&[u8]]) -> Vec<bool> {
        self.inlet.shared.lock().flow.has_unstored(&self.scope(scope), keys)
    }

    fn request_save(&self) -> u64 {
        let mut state = self.inlet.shared.lock();
        let number = state.flow.next_save();
        state.sources.feeds.entry(self.inlet.feed).and_modify(|feed| feed.awaited = Some(number));
        number
    }

    fn has_saved(&self, number: u64) -> bool {
        self.inlet.shared.lock().flow.has_saved(number)
    }
}

impl StateStore for StateOfSource {
    fn get(
        &self,
        scope: &Scope,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault> {
        self.all.get(&self.scope(scope), keys, now_ms)
    }

    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        self.all.scan(&self.scope(scope), prefix, after, limit, now_ms)
    }

    fn export(
        &self,
        scope: &Scope,
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<Write>, HostFault> {
        self.all.export(&self.scope(scope), after, limit, now_ms)
    }

    fn store(&self, writes: &[Writes], now_ms: i64) -> Result<(), HostFault> {
        let renamed =
            |own: &Writes| Writes { scope: self.scope(&own.scope), writes: own.writes.clone() };
        self.all.store(&writes.iter().map(renamed).collect::<Vec<_>>(), now_ms)
    }

    fn exceeds(&self, node: &str, limit: u64, now_ms: i64) -> bool {
        self.all.exceeds(node, limit, now_ms)
    }
}
