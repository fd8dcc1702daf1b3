use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Bound;
use std::sync::OnceLock;

use bytes::Bytes;
use foldhash::HashMap;

/// A map of byte keys that pays for their order only from its first scan on. Most processors
/// never scan, and finding a random key in a tree takes several times as long as in a hash table.
pub struct KeyMap<V> {
    values: HashMap<Bytes, V>,
    order: OnceLock<BTreeSet<Bytes>>,
}

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        Self { values: HashMap::default(), order: OnceLock::new() }
    }
}

impl<V> KeyMap<V> {
    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.values.get(key)
    }

    /// Sets the key's value to what `change` makes of the one that it has. `None` removes it.
    pub fn update(&mut self, key: &Bytes, change: impl FnOnce(Option<&V>) -> Option<V>) {
        match self.values.entry(key.clone()) {
            Entry::Occupied(mut entry) => match change(Some(entry.get())) {
                Some(value) => drop(entry.insert(value)),
                None => {
                    entry.remove();
                    self.order.get_mut().map(|order| order.remove(key));
                }
            },
            Entry::Vacant(entry) => {
                if let Some(value) = change(None) {
                    entry.insert(value);
                    self.order.get_mut().map(|order| order.insert(key.clone()));
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// In order, from `start` on.
    pub fn range<'a>(
        &'a self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&'a Bytes, &'a V)> + use<'a, V> {
        let order = self.order.get_or_init(|| self.values.keys().cloned().collect());
        order.range::<[u8], _>((start, Bound::Unbounded)).map(|key| (key, &self.values[key]))
    }
}
