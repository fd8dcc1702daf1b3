use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::{Scope, StateStore, Write, Writes, scan_range};
use crate::HostFault;

/// State that ends with the process, for tests and trials.
#[derive(Default)]
pub struct MemoryState(Mutex<Maps>);

type Maps = BTreeMap<Scope, BTreeMap<Bytes, Write>>;

impl MemoryState {
    /// Every entry that is alive at `now_ms`.
    pub fn entries(&self, now_ms: i64) -> Vec<(Scope, Bytes, Bytes)> {
        let mut entries = Vec::new();
        for (scope, map) in self.maps().iter() {
            entries.extend(map.values().filter_map(|write| {
                Some((scope.clone(), write.key.clone(), write.value_at(now_ms)?.clone()))
            }));
        }
        entries
    }

    fn maps(&self) -> MutexGuard<'_, Maps> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StateStore for MemoryState {
    fn get(
        &self,
        scope: &Scope,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault> {
        let maps = self.maps();
        let map = maps.get(scope);
        Ok(keys.iter().map(|&key| map?.get(key)?.value_at(now_ms).cloned()).collect())
    }

    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        let maps = self.maps();
        let all = maps.get(scope).into_iter().flat_map(|map| scan_range(map, prefix, after));
        let alive =
            all.filter_map(|(key, write)| Some((key.clone(), write.value_at(now_ms)?.clone())));
        Ok(alive.take(limit).collect())
    }

    fn export(
        &self,
        scope: &Scope,
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<Write>, HostFault> {
        let maps = self.maps();
        let all = maps.get(scope).into_iter().flat_map(|map| scan_range(map, &[], after));
        let alive = all.map(|(_, write)| write).filter(|write| write.value_at(now_ms).is_some());
        Ok(alive.take(limit).cloned().collect())
    }

    fn store(&self, writes: &[Writes], _now_ms: i64) -> Result<(), HostFault> {
        let mut maps = self.maps();
        for Writes { scope, writes } in writes {
            let map = maps.entry(scope.clone()).or_default();
            for write in writes {
                match write.value {
                    Some(_) => map.insert(write.key.clone(), write.clone()),
                    None => map.remove(&write.key),
                };
            }
        }
        Ok(())
    }

    fn exceeds(&self, _node: &str, _limit: u64, _now_ms: i64) -> bool {
        false
    }
}
