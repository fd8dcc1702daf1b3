//! Changing what an output has inherited.

use std::time::Duration;

use crate::Session;
use crate::error::millis;
use crate::host::session as host;

/// A flowfile that this session has made. The methods can be chained.
#[derive(Clone, Copy)]
pub struct Output<'s> {
    session: &'s Session,
    pub(crate) number: u32,
}

impl<'s> Output<'s> {
    #[inline]
    pub(crate) fn new(session: &'s Session, number: u32) -> Self {
        Self { session, number }
    }

    /// Replaces the key.
    pub fn set_key(self, key: impl AsRef<[u8]>) -> Self {
        self.edit_key(Some(key.as_ref()))
    }

    /// Leaves the output with no key.
    pub fn remove_key(self) -> Self {
        self.edit_key(None)
    }

    fn edit_key(self, key: Option<&[u8]>) -> Self {
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(key.map_or(0, <[u8]>::len));
        pending.keys.outputs.push(self.number);
        pending.keys.values.push_nullable(key);
        self
    }

    /// Replaces the timestamp, in milliseconds since 1970, or removes it.
    pub fn set_timestamp(self, timestamp: Option<i64>) -> Self {
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(size_of::<i64>());
        pending.timestamps.outputs.push(self.number);
        pending.timestamps.values.push(timestamp.unwrap_or(-1));
        self
    }

    /// Replaces all the headers. Names may repeat and values may be null.
    pub fn set_headers<N: AsRef<str>, V: AsRef<[u8]>>(
        self,
        headers: impl IntoIterator<Item = (N, Option<V>)>,
    ) -> Self {
        // First, because the iterator may use the session.
        let headers: Vec<_> = headers.into_iter().collect();
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(0);
        for (name, value) in headers {
            let (name, value) = (name.as_ref(), value.as_ref().map(V::as_ref));
            pending.charge(name.len() + value.map_or(0, <[u8]>::len));
            pending.headers.values.push_entry(name, value);
        }
        pending.headers.values.end_row();
        pending.headers.outputs.push(self.number);
        self
    }

    /// Sets one attribute, and keeps the others.
    pub fn set_attribute(self, name: &str, value: impl AsRef<str>) -> Self {
        self.edit_attribute(name, Some(value.as_ref()))
    }

    /// Removes one attribute.
    pub fn remove_attribute(self, name: &str) -> Self {
        self.edit_attribute(name, None)
    }

    fn edit_attribute(self, name: &str, value: Option<&str>) -> Self {
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(name.len() + value.map_or(0, str::len));
        let edits = &mut pending.attributes;
        // Consecutive edits of one output share a row.
        if edits.outputs.last() == Some(&self.number) {
            edits.values.ends.pop();
        } else {
            edits.outputs.push(self.number);
        }
        edits.values.push_entry(name, value.map(str::as_bytes));
        edits.values.end_row();
        self
    }

    /// The output arrives penalized in the next queue, by default for the node's `penalty`.
    pub fn penalize(self, penalty: Option<Duration>) -> Self {
        let mut pending = self.session.pending.borrow_mut();
        pending.charge(0);
        pending.flush_outputs();
        host::penalize(&[self.number], penalty.map(millis));
        self
    }
}
