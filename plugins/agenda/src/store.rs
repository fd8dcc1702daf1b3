//! A lane's state as a map of typed values, which may be larger than the host allows one value to be.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};

use headrace_sdk::Record;
use postcard::ser_flavors::Flavor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::keys;

/// A key and its stored value.
pub type Entry = (Vec<u8>, Vec<u8>);

/// A value that is longer is split into parts of this length. The host's limit is 1 MiB.
const PART: usize = 512 << 10;
/// The space of the parts' keys.
const PARTS: u8 = b'x';
/// The first byte of a stored value. The value itself follows `WHOLE`, and the number of its parts follows `SPLIT`.
const WHOLE: u8 = 0;
const SPLIT: u8 = 1;

thread_local! {
    /// Values are encoded here, so that each does not grow a buffer of its own.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// An ordered map of bytes. Plugins use the methods that it provides, for which a value has no limit.
pub trait Store: Copy {
    /// Calls `found` with the index and the stored value of each key that has one.
    fn get_each(self, keys: &[impl AsRef<[u8]>], found: impl FnMut(usize, &[u8]));

    /// `None` deletes the key.
    fn put(self, key: &[u8], stored: Option<&[u8]>);

    /// The entries whose keys start with `prefix` and sort after `after`. It may or may not show later writes.
    fn scan(self, prefix: Vec<u8>, after: Vec<u8>) -> impl Iterator<Item = Entry>;

    /// Whether this trigger may do more.
    fn has_room(self) -> bool;

    /// Writes a key that has no value, or whose value was read by [`Self::load_for_update`].
    fn save(self, key: &[u8], value: &impl Serialize) {
        let mut stored = SPARE_BUFFER.take();
        stored.clear();
        stored.push(WHOLE);
        encode(value, &mut stored);
        if stored.len() <= PART {
            self.put(key, Some(&stored));
            return SPARE_BUFFER.set(stored);
        }
        let parts = stored[1..].chunks(PART);
        let head = [&[SPLIT][..], &(parts.len() as u32).to_be_bytes()].concat();
        part_keys(key, &head).zip(parts).for_each(|(key, part)| self.put(&key, Some(part)));
        self.put(key, Some(&head));
    }

    fn load<T: DeserializeOwned>(self, key: &[u8]) -> Option<T> {
        let mut value = None;
        self.get_each(&[key], |_, stored| value = Some(decode(&self.assemble(key, stored))));
        value
    }

    /// Reads values that the caller will then save again or delete.
    fn load_for_update<T: DeserializeOwned>(
        self,
        keys: &[impl AsRef<[u8]>],
        mut found: impl FnMut(usize, T),
    ) {
        self.get_each(keys, |index, stored| {
            let key = keys[index].as_ref();
            found(index, decode(&self.assemble(key, stored)));
            self.delete_parts(key, stored);
        });
    }

    /// Reads a value and deletes it.
    fn remove<T: DeserializeOwned>(self, key: &[u8]) -> Option<T> {
        let mut value = None;
        self.load_for_update(&[key], |_, found| value = Some(found));
        self.put(key, None);
        value
    }

    /// The bytes to [`decode`], given what is stored under the key itself.
    fn assemble<'a>(self, key: &[u8], stored: &'a [u8]) -> Cow<'a, [u8]> {
        if !is_split(stored) {
            return stored[1..].into();
        }
        let mut whole = Vec::new();
        for key in part_keys(key, stored) {
            self.get_each(&[key], |_, part| whole.extend_from_slice(part));
        }
        whole.into()
    }

    fn delete_parts(self, key: &[u8], stored: &[u8]) {
        if is_split(stored) {
            part_keys(key, stored).for_each(|key| self.put(&key, None));
        }
    }
}

/// Whether this stored value has parts under other keys.
pub fn is_split(stored: &[u8]) -> bool {
    stored.first() == Some(&SPLIT)
}

/// Appends the value in postcard.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appender(out)).expect("a vector has room");
}

/// Most of what postcard writes at once is a few bytes, which its own writers copy slowly in the sandbox.
struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        headrace_primitives::append(self.0, bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> T {
    postcard::from_bytes(bytes).expect("the node's state was written by this plugin")
}

fn part_keys(key: &[u8], head: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
    let count = u32::from_be_bytes(*head.last_chunk().expect("a split value has a count"));
    let hash = keys::hash(key);
    (0..count).map(move |part| [&[PARTS][..], &hash, &part.to_be_bytes()].concat())
}

/// The store for writes that come from the records `first` to `last` together, and must not be stored without them all.
pub fn on_behalf_of<'s>(first: Record<'s>, last: Record<'s>) -> Record<'s> {
    /// A key that never has a value. Deleting it is the smallest write there is.
    const UNUSED: &[u8] = b"u";
    first.session().state().write_together(first, last, [(UNUSED, None::<&[u8]>)]);
    first
}

/// The lane's state, written on behalf of this record.
impl Store for Record<'_> {
    fn get_each(self, keys: &[impl AsRef<[u8]>], mut found: impl FnMut(usize, &[u8])) {
        // The host refuses an answer that is larger than the node's output limit, so a few are asked for at a time.
        const KEYS: usize = 64;
        for (chunk, keys) in keys.chunks(KEYS).enumerate() {
            for (row, value) in self.session().state().get_many(keys).iter().enumerate() {
                if let Some(value) = value {
                    found(chunk * KEYS + row, value);
                }
            }
        }
    }

    fn put(self, key: &[u8], stored: Option<&[u8]>) {
        match stored {
            Some(stored) => self.session().state().put(self, key, stored),
            None => self.session().state().delete(self, key),
        }
    }

    fn scan(self, prefix: Vec<u8>, after: Vec<u8>) -> impl Iterator<Item = Entry> {
        self.session().state().scan_after(prefix, after)
    }

    fn has_room(self) -> bool {
        /// The steps between two calls are short, so the clock is read only at one call in so many.
        const CALLS_FOR_EACH_READING: u8 = 16;
        static CALLS: AtomicU8 = AtomicU8::new(0);
        match CALLS.fetch_add(1, Ordering::Relaxed) % CALLS_FOR_EACH_READING {
            0 => self.session().has_room(),
            _ => self.session().has_room_for_output(),
        }
    }
}
