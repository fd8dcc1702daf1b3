//! What the two shapes of window have in common: how far closing has come, and what a closed window is.

use headrace_agenda::{Store, keys};
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Slice};
use crate::calendar::Calendar;
use crate::summary::{Counts, Summary};
use crate::values::Values;
use crate::{fixed, sessions};

/// The space of the agenda, which has all that is open.
pub const AGENDA: u8 = b'a';
/// The key of the [`Progress`].
pub const PROGRESS: &[u8] = b"p";

pub enum Shape {
    Fixed(Calendar),
    Sessions { gap: i64 },
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The properties by which the open windows were laid out, as the flow writes them.
    pub layout: String,
    /// A window that ends by this time may have come out, even if the host's marks are lower in a later run.
    pub closed: Option<i64>,
    /// The last key that was taken from the agenda.
    pub position: Vec<u8>,
    /// The last key that was taken from the record of distinct values, which windows of a fixed size keep.
    pub coverage_position: Vec<u8>,
}

/// What a tick says.
#[derive(Clone, Copy)]
pub enum Advance {
    Mark(i64),
    /// All input has ended, and this was its highest time.
    End(Option<i64>),
}

pub struct Closed<'a> {
    pub key: Option<&'a [u8]>,
    pub start: i64,
    pub end: i64,
    pub summary: &'a Summary,
    pub distinct: &'a Counts,
}

impl Shape {
    /// The slice of a record, unless it is late.
    #[inline]
    pub fn slice_of(&self, time: i64, mark: Option<i64>) -> Option<Slice> {
        match self {
            Self::Fixed(calendar) => {
                let is_open =
                    |slice: &Slice| Some(time) >= mark || slice.0 >= calendar.first_open(mark);
                Some(calendar.windows_of(time)).filter(is_open)
            }
            Self::Sessions { gap } => {
                let slot = sessions::slot_of(time, *gap);
                (Some(time) >= mark).then_some((slot, slot))
            }
        }
    }

    pub fn store(&self, store: impl Store, values: &Values, batch: Batch, progress: &mut Progress) {
        match self {
            Self::Fixed(calendar) => fixed::store(store, calendar, values, batch, progress),
            Self::Sessions { .. } => sessions::store(store, values, batch),
        }
    }

    /// Emits the windows that are due, and says whether that was all of them.
    pub fn close(
        &self,
        store: impl Store,
        values: &Values,
        advance: Advance,
        progress: &mut Progress,
        emit: &mut dyn FnMut(Closed),
    ) -> bool {
        let before = progress.clone();
        let is_finished = match self {
            Self::Fixed(calendar) => fixed::close(store, calendar, values, advance, progress, emit),
            Self::Sessions { gap } => sessions::close(store, *gap, values, advance, progress, emit),
        };
        // Most ticks close nothing, and then nothing need be written.
        if let Advance::Mark(mark) = advance
            && *progress != before
        {
            progress.closed = progress.closed.max(Some(mark));
        }
        is_finished
    }
}

impl Progress {
    /// Takes on a new layout. That fails while windows of the old one are open, since they could not be finished.
    pub fn adopt(&mut self, store: impl Store, layout: &str) -> Result<(), String> {
        if self.layout == layout {
            return Ok(());
        }
        if store.scan(vec![AGENDA], self.position.clone()).next().is_some() {
            return Err(format!(
                "its open windows have `{}`, and cannot go on with `{layout}`; change that back, or give the \
                 node a new name to start without them",
                self.layout
            ));
        }
        *self = Self { layout: layout.to_owned(), closed: self.closed, ..Self::default() };
        Ok(())
    }
}

/// The start of the keys that one partition value has in a slot.
pub fn key_at(space: u8, slot: i64, value: Option<&[u8]>) -> Vec<u8> {
    let mut key = keys::at(space, slot);
    keys::push_value(&mut key, value);
    key
}

/// The key of an item in the agenda. One value's items in a slot are taken in the order of their `kind`.
pub fn item_key(slot: i64, value: Option<&[u8]>, kind: u8) -> Vec<u8> {
    let mut key = key_at(AGENDA, slot, value);
    key.push(kind);
    key
}
