//! A store for unit tests, with the host's limits.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound;

use crate::{Entry, Store};

const PAGE: usize = 5;

#[derive(Default)]
pub struct Memory {
    pub entries: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    /// How many more times [`Store::has_room`] says yes.
    pub room: Cell<usize>,
    /// The number of keys that have been read or written.
    pub accesses: Cell<usize>,
    /// The size of the values that have been read by key or written.
    pub bytes: Cell<usize>,
}

impl Memory {
    fn count(&self, accesses: usize) {
        self.accesses.set(self.accesses.get() + accesses);
    }
}

impl Store for &Memory {
    fn get_each(self, keys: &[impl AsRef<[u8]>], mut found: impl FnMut(usize, &[u8])) {
        self.count(keys.len());
        for (index, key) in keys.iter().enumerate() {
            let value = self.entries.borrow().get(key.as_ref()).cloned();
            self.bytes.update(|bytes| bytes + value.as_ref().map_or(0, Vec::len));
            value.inspect(|value| found(index, value));
        }
    }

    fn put(self, key: &[u8], stored: Option<&[u8]>) {
        assert!(key.len() <= 4096 && stored.is_none_or(|value| value.len() <= 1 << 20));
        self.count(1);
        self.bytes.update(|bytes| bytes + stored.map_or(0, <[u8]>::len));
        match stored {
            Some(stored) => self.entries.borrow_mut().insert(key.to_vec(), stored.to_vec()),
            None => self.entries.borrow_mut().remove(key),
        };
    }

    fn scan(self, prefix: Vec<u8>, after: Vec<u8>) -> impl Iterator<Item = Entry> {
        let mut start =
            if after < prefix { Bound::Included(prefix.clone()) } else { Bound::Excluded(after) };
        let pages = std::iter::from_fn(move || {
            let entries = self.entries.borrow();
            let range = entries.range((start.clone(), Bound::Unbounded));
            let range = range.take_while(|(key, _)| key.starts_with(&prefix)).take(PAGE);
            let page: Vec<_> = range.map(|(key, value)| (key.clone(), value.clone())).collect();
            self.count(page.len());
            start = Bound::Excluded(page.last()?.0.clone());
            Some(page)
        });
        pages.flatten()
    }

    fn has_room(self) -> bool {
        self.room.replace(self.room.get().saturating_sub(1)) > 0
    }
}
