//! Where a poller has got to, as it is kept in the node's state.

use std::collections::HashMap;

use headrace_sdk::Record;
use sha2::{Digest, Sha256};

const CURSOR_KEY: &str = "cursor";
/// So many fit in one value of state.
const ITEMS_IN_A_VALUE: usize = 50_000;

type ItemHash = [u8; 16];

#[derive(PartialEq)]
pub(crate) struct Place {
    /// The page to ask for next.
    pub(crate) cursor: String,
    /// What that page has given already. Only the last page is ever asked for twice.
    items: Vec<ItemHash>,
}

impl Place {
    pub(crate) fn at(cursor: String) -> Self {
        Self { cursor, items: Vec::new() }
    }

    pub(crate) fn stored(tick: Record) -> Option<Self> {
        let state = tick.session().state();
        let cursor = String::from_utf8_lossy(&state.get(CURSOR_KEY)?).into_owned();
        let values = (0..).map_while(|index| state.get(items_key(index)));
        let items = values.flat_map(|value| value.as_chunks().0.to_vec()).collect();
        Some(Self { cursor, items })
    }

    pub(crate) fn store(&self, tick: Record) {
        let state = tick.session().state();
        state.put(tick, CURSOR_KEY, &self.cursor);
        let values = self.items.chunks(ITEMS_IN_A_VALUE);
        // Reading stops at the first key that is missing.
        state.delete(tick, items_key(values.len()));
        for (index, hashes) in values.enumerate() {
            state.put(tick, items_key(index), hashes.as_flattened());
        }
    }

    pub(crate) fn add(&mut self, item: &[u8]) -> ItemHash {
        let hash = *Sha256::digest(item).first_chunk().expect("the digest has 32 bytes");
        self.items.push(hash);
        hash
    }

    pub(crate) fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    pub(crate) fn given(&self) -> Given {
        let mut counts = HashMap::new();
        self.items.iter().for_each(|&hash| *counts.entry(hash).or_default() += 1);
        Given(counts)
    }
}

fn items_key(index: usize) -> String {
    format!("items {index}")
}

/// How often a page has had each item. A page may have equal items, and gain one more of them.
pub(crate) struct Given(HashMap<ItemHash, u32>);

impl Given {
    /// Whether the page had this item before. Each earlier one accounts for only one.
    pub(crate) fn take(&mut self, hash: ItemHash) -> bool {
        self.0.get_mut(&hash).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}
