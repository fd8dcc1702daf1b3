//! What the node's `partition-by` and `event-time` say about a record.

use std::cell::OnceCell;

use crate::column::{self, Column, TextColumn};
use crate::host::events as host;
use crate::{Record, Session};

/// Stands for a missing time, as it does in the interface.
pub(crate) const NO_TIME: i64 = i64::MIN;

/// Each column is fetched when it is first needed.
#[derive(Default)]
pub(crate) struct EventColumns {
    partition_values: OnceCell<Column>,
    times: OnceCell<Vec<i64>>,
    marks: OnceCell<Vec<i64>>,
    came_from: OnceCell<TextColumn>,
    origins: OnceCell<Column>,
    inputs: OnceCell<Vec<String>>,
}

impl<'s> Record<'s> {
    #[inline]
    fn events(self) -> &'s EventColumns {
        &self.session().columns.events
    }

    /// What the node's `partition-by` filter gave: a string's bytes, or any other value as JSON with its members
    /// sorted. There is none for a tick, or with `partition-by: lane`.
    #[inline]
    pub fn partition_value(self) -> Option<&'s [u8]> {
        self.events().partition_values.get_or_init(host::partition_values).get(self.row())
    }

    /// The time that the node's `event-time` found, in milliseconds since 1970. That of a mark tick is its mark.
    ///
    /// # Panics
    ///
    /// If the record has none. After [`Setup::event_time`](crate::Setup::event_time) every record has one, except
    /// for the ticks of `every`. Otherwise use [`Self::try_event_time`].
    #[inline]
    #[track_caller]
    pub fn event_time(self) -> i64 {
        self.try_event_time().expect("the record has no event time; see `Setup::event_time`")
    }

    /// Like [`Self::event_time`], for a node that may have no `event-time`.
    #[inline]
    pub fn try_event_time(self) -> Option<i64> {
        known(self.events().times.get_or_init(host::times)[self.row()])
    }

    /// How far event time had advanced when this record came. A timer up to this time may have fired, and no later
    /// one has. There is none for the first record of a lane.
    #[inline]
    pub fn mark(self) -> Option<i64> {
        let mark = self.events().marks.get_or_init(host::marks)[self.row()];
        known(mark.max(self.session().timer_cursor()))
    }

    /// The entry of the node's `from` by which the record came, as [`Session::inputs`] spells it. There is none for
    /// a tick, or if the node has neither a `partition-by` filter nor `event-time`.
    pub fn came_from(self) -> Option<&'s str> {
        self.events().came_from.get_or_init(|| host::came_from().into()).get(self.row())
    }

    /// Bytes that sort as the records' origins do, such as topic, partition and offset. They break ties between equal
    /// times in the same way in every run, and are empty for a record that has no origin.
    pub fn origin(self) -> &'s [u8] {
        self.events().origins.get_or_init(host::origins).bytes(self.row())
    }

    /// Whether this tick says that the node's mark has moved. The closing tick is one too.
    #[inline(always)]
    pub fn is_mark_tick(self) -> bool {
        matches!(self.content_mark(), column::MARK_TICK | column::CLOSING_TICK)
    }

    /// Whether this tick says that all input has ended, so that whatever is open must be closed.
    pub fn is_closing_tick(self) -> bool {
        self.content_mark() == column::CLOSING_TICK
    }

    /// Asks for another tick of this kind at once, because this one has more to do than fits in one trigger. Records
    /// may come between the two. [`Self::fire_timers`] calls it when it needs to.
    pub fn tick_again(self) {
        host::tick_again(self.index);
    }
}

impl Session {
    /// The entries of the node's `from` in the order written, such as `orders` and `route.big`.
    pub fn inputs(&self) -> &[String] {
        self.columns.events.inputs.get_or_init(host::inputs)
    }

    /// The mark of the last mark tick that was settled in this lane, since the lane opened.
    pub fn node_mark(&self) -> Option<i64> {
        host::node_mark()
    }
}

#[inline]
fn known(time: i64) -> Option<i64> {
    (time != NO_TIME).then_some(time)
}
