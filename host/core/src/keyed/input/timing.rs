//! The marks that one session of an input part gives to its records, and tells others of.

use crate::keyed::lane_clock::{LaneClock, Ways};
use crate::keyed::marks::{Closing, LaneStatus, NodeMark};
use crate::session::InputTerms;
use crate::{Abort, EventFields, EventTime, Record, Session};

/// The state key of the [`LaneClock`].
const CLOCK: &[u8] = b"clock";
/// This key is written whenever the wall clock moves the mark of a node that has no crossing. The
/// node is not told of that mark until the write is stored, or a crash could open its windows again.
const IDLE_MOVE: &[u8] = b"idle";

/// The lane's event time during one session.
pub(super) struct Timing<'a> {
    terms: &'a InputTerms,
    rules: EventTime,
    ways: Ways,
    stored: LaneClock,
    clock: LaneClock,
    /// The status at the session's tick, if no record has come since.
    at_tick: Option<LaneStatus>,
    has_ticked: bool,
}

impl<'a> Timing<'a> {
    pub fn load(session: &Session, terms: &'a InputTerms, rules: EventTime) -> Result<Self, Abort> {
        let stored: LaneClock = session.load(CLOCK)?;
        let mut clock = stored.clone();
        if terms.is_first {
            clock.handle_opening();
        }
        let ways = Ways { is_direct: terms.is_direct, is_timed: terms.is_timed };
        Ok(Self { terms, rules, ways, stored, clock, at_tick: None, has_ticked: false })
    }

    pub fn handle_tick(&mut self) {
        let InputTerms { tick, quiet, .. } = self.terms;
        self.at_tick = Some(self.clock.handle_tick(tick, *quiet, self.ways, self.rules));
        self.has_ticked = true;
    }

    /// Gives a record its mark.
    pub fn stamp(&mut self, row: usize, record: Record<'_>, event: &mut EventFields<'_>) {
        let Some(time) = event.time.filter(|_| !self.terms.is_replay) else {
            // A replayed record is not in its lane's order, so only the node's mark applies to it.
            event.mark = self.clock.node_mark.max(self.terms.owner_mark);
            return;
        };
        // A node with only `partition-by` gives a record event fields too, but neither of these.
        let has_passed_time = |event: &EventFields<'_>| event.time.or(event.mark).is_some();
        let own = match record.event().filter(|event| self.ways.is_timed && has_passed_time(event))
        {
            None if self.ways.is_direct => {
                self.clock.handle_direct(self.terms.sequences.get(row), time, self.rules)
            }
            passed => self.clock.handle_passed(time, passed.and_then(|it| it.mark), self.rules),
        };
        event.mark = own.max(self.clock.node_mark);
        self.at_tick = None;
    }

    fn status(&self) -> LaneStatus {
        self.at_tick.unwrap_or_else(|| self.clock.status(self.ways, self.rules))
    }

    /// The lane's status, and whether it goes to every partition or only to those that get records.
    pub fn status_to_send(&mut self) -> Option<(LaneStatus, bool)> {
        let status = self.status();
        // The partitions leave an idle lane out, so they must hear at once that it is back.
        let was_idle = self.clock.sent.is_some_and(|sent| sent.idle_ms.is_some());
        let is_for_all = self.terms.roster.is_some()
            || ((self.has_ticked || was_idle) && self.clock.sent != Some(status));
        if is_for_all {
            self.clock.sent = Some(status);
        }
        (!self.terms.is_replay).then_some((status, is_for_all))
    }

    /// Moves the mark of a node that has no crossing, and returns the mark that it may be told of.
    pub fn node_mark(&mut self, session: &mut Session, input: u32) -> Option<NodeMark> {
        if self.terms.is_replay {
            return None;
        }
        let (status, before) = (self.status(), self.clock.node_mark);
        let is_unstored = session.has_unstored(IDLE_MOVE);
        let closing =
            status.reached.map(|generation| Closing { highest: status.highest, generation });
        let is_idle_move =
            closing.is_none() && self.clock.is_moved_by_wall_clock(status, self.rules);
        if !(is_idle_move && is_unstored) {
            self.clock.node_mark = before.max(status.mark);
        }
        if is_idle_move && self.clock.node_mark != before {
            session.store(input, IDLE_MOVE, &());
        }
        let mark = if is_idle_move { before } else { self.clock.node_mark };
        let is_idle = status.idle_ms.is_some();
        (closing.is_some() || !is_unstored).then_some(NodeMark {
            mark,
            closing,
            is_idle,
            waits_for: None,
        })
    }

    pub fn store(self, session: &mut Session, input: u32) {
        if !self.terms.is_replay && self.clock != self.stored {
            session.store(input, CLOCK, &self.clock);
        }
    }
}
