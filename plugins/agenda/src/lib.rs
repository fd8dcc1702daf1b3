//! State in order of time, which `window` and `join` share.
//!
//! An [`Agenda`] is a range of state whose keys start with a *slot*: a time, or the number of a window. A mark tick
//! takes the items that are due in one scan. Unlike a timer an item has a value, so it needs no second key.

pub mod keys;
#[cfg(feature = "memory")]
mod memory;
mod store;

use std::collections::BTreeMap;
use std::iter::Peekable;

#[cfg(feature = "memory")]
pub use memory::Memory;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use store::{Entry, Store, decode, encode, is_split, on_behalf_of};

/// One tick takes at most so many items, or reads about so many bytes, so that a long backlog is committed in pieces.
const MOST_ITEMS: usize = 10_000;
const MOST_BYTES: usize = 4 << 20;

/// Takes the items that are due out of state, in order of key.
pub struct Agenda<'s, S: Store, T> {
    store: S,
    stored: Peekable<Box<dyn Iterator<Item = Entry> + 's>>,
    /// Items that were put back and are due too. Most are taken again before they would have to be written.
    deferred: BTreeMap<Vec<u8>, T>,
    /// The items before this key are due.
    end: Vec<u8>,
    /// The last key that was taken.
    position: &'s mut Vec<u8>,
    items: usize,
    bytes: usize,
    is_unfinished: bool,
}

impl<'s, S: Store + 's, T: Serialize + DeserializeOwned> Agenda<'s, S, T> {
    /// Opens the items in this `space` whose slots are below `limit`.
    ///
    /// The scan starts after `position`, so that it does not walk over deleted keys. The caller keeps that in state,
    /// and must add no item at or before it.
    pub fn open(store: S, space: u8, position: &'s mut Vec<u8>, limit: i64) -> Self {
        let stored: Box<dyn Iterator<Item = Entry>> =
            Box::new(store.scan(vec![space], position.clone()));
        Self {
            store,
            stored: stored.peekable(),
            deferred: BTreeMap::new(),
            end: keys::at(space, limit),
            position,
            items: 0,
            bytes: 0,
            is_unfinished: false,
        }
    }

    /// Removes the next item that is due, unless this tick has done enough.
    pub fn take_next(&mut self) -> Option<(Vec<u8>, T)> {
        self.next_key()?;
        let is_spent = self.items >= MOST_ITEMS || self.bytes >= MOST_BYTES;
        self.is_unfinished = is_spent || (self.items > 0 && !self.store.has_room());
        (!self.is_unfinished).then(|| self.take())
    }

    /// Removes the next item if it has this key, however much this tick has done.
    pub fn take_at(&mut self, key: &[u8]) -> Option<T> {
        (self.next_key()? == key).then(|| self.take().1)
    }

    /// Adds an item, whose key must be later than the last one taken.
    pub fn defer(&mut self, key: Vec<u8>, item: T) {
        debug_assert!(key > *self.position);
        if key < self.end {
            self.deferred.insert(key, item);
        } else {
            self.store.save(&key, &item);
        }
    }

    /// Counts other work against this tick, as so many items.
    pub fn spend(&mut self, items: usize) {
        self.items += items;
    }

    /// The last key that was taken.
    pub fn position(&self) -> &[u8] {
        self.position
    }

    /// Writes what was put back, and says whether all that was due has been taken.
    #[must_use]
    pub fn finish(self) -> bool {
        self.deferred.iter().for_each(|(key, item)| self.store.save(key, item));
        !self.is_unfinished
    }

    /// The key of the next item that is due.
    pub fn next_key(&mut self) -> Option<&[u8]> {
        let stored = self.stored.peek().map(|(key, _)| key).filter(|&key| *key < self.end);
        stored.into_iter().chain(self.deferred.keys().next()).min().map(Vec::as_slice)
    }

    fn take(&mut self) -> (Vec<u8>, T) {
        let deferred = self.deferred.keys().next();
        let (key, item) = match self.stored.next_if(|(key, _)| deferred.is_none_or(|it| key < it)) {
            Some((key, value)) => {
                let bytes = self.store.assemble(&key, &value);
                self.bytes += bytes.len();
                self.store.delete_parts(&key, &value);
                self.store.put(&key, None);
                (key, decode(&bytes))
            }
            None => self.deferred.pop_first().expect("an item is due"),
        };
        self.items += 1;
        self.position.clone_from(&key);
        (key, item)
    }
}
