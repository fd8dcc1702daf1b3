//! One lane's event time at one node, as that node's input part keeps it in its state.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::marks::{LaneStatus, NodeMark};
use crate::EventTime;

/// What the flow knew of a lane when it made a tick for an input part. The tick waits for all that was
/// in the lane by then, so these facts hold for every record that follows it.
#[derive(Clone, Debug, Default)]
pub(crate) struct TickFacts {
    /// The lane had no lag and nothing unfinished.
    pub is_caught_up: bool,
    /// The marks that earlier nodes with `event-time` had passed on in this lane, one for each.
    pub passed: Vec<NodeMark>,
    /// For the last tick, the position that the lane has ended at.
    pub reached: Option<u64>,
}

/// It is stored as postcard, so the fields keep their order for good.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LaneClock {
    /// The highest time among the records that came straight from the source, without `current`.
    earlier: Option<i64>,
    /// The source record that arrived last, by its sequence number, and the highest time among its
    /// children. More of them may follow, and all share one mark, so it does not count yet.
    current: Option<(u64, i64)>,
    /// The highest time among all records.
    highest: Option<i64>,
    /// The lowest of the marks that were passed on by the last tick.
    passed: Option<i64>,
    /// How long the lane had been quiet at its last idle tick, and how much of that was before it last
    /// opened. Without these, each restart would stop an idle lane's mark for as long again.
    quiet_ms: u64,
    quiet_before_ms: u64,
    /// The status that all partitions of the crossing have been sent.
    pub sent: Option<LaneStatus>,
    /// The node's mark, if records stay in their lanes.
    pub node_mark: Option<i64>,
}

/// By which ways a lane's records reach the node.
#[derive(Clone, Copy)]
pub(super) struct Ways {
    /// Some way has no node with `event-time`.
    pub is_direct: bool,
    /// Some way has one.
    pub is_timed: bool,
}

impl LaneClock {
    /// The lane has opened, so its sequence numbers and its time of quiet begin again.
    pub fn handle_opening(&mut self) {
        self.complete_record();
        (self.sent, self.quiet_before_ms) = (None, self.quiet_ms);
    }

    /// Notes that no more children of the last source record can come.
    fn complete_record(&mut self) {
        self.earlier = self.earlier.max(self.current.take().map(|(_, time)| time));
    }

    /// Takes in a record that came straight from the source, and returns its mark.
    pub fn handle_direct(&mut self, sequence: u64, time: i64, rules: EventTime) -> Option<i64> {
        if self.current.is_some_and(|(current, _)| current != sequence) {
            self.complete_record();
        }
        self.current = self.current.max(Some((sequence, time)));
        self.note_record(time);
        self.own_mark(rules)
    }

    /// Takes in a record that has this mark from an earlier node, and returns its mark here.
    pub fn handle_passed(&mut self, time: i64, mark: Option<i64>, rules: EventTime) -> Option<i64> {
        self.note_record(time);
        less(mark, rules.passed_grace)
    }

    fn note_record(&mut self, time: i64) {
        self.highest = self.highest.max(Some(time));
        (self.quiet_ms, self.quiet_before_ms) = (0, 0);
    }

    /// The status of a lane from which a record has just come.
    pub fn status(&self, ways: Ways, rules: EventTime) -> LaneStatus {
        let marks = [(ways.is_direct, self.own_mark(rules)), (ways.is_timed, self.passed)];
        let mark = marks.into_iter().filter(|(counts, _)| *counts).map(|(_, mark)| mark).min();
        LaneStatus { mark: mark.flatten(), highest: self.highest, ..LaneStatus::default() }
    }

    /// Returns the lane's status. `quiet` is how long ago its last record came.
    pub fn handle_tick(
        &mut self,
        facts: &TickFacts,
        quiet: Duration,
        ways: Ways,
        rules: EventTime,
    ) -> LaneStatus {
        self.complete_record();
        // A node that is idle and has never had a mark has nothing open, so it holds nothing up.
        let passed = || facts.passed.iter().filter(|it| !it.is_idle || it.mark.is_some());
        let lowest = passed().map(|it| it.mark).min().flatten();
        self.passed = self.passed.max(less(lowest, rules.passed_grace));

        let quiet_ms = rounded_ms(self.quiet_before_ms + quiet.as_millis() as u64);
        let is_idle = !ways.is_direct || (facts.is_caught_up && quiet >= rules.idle);
        if is_idle && self.earlier.is_some() {
            self.quiet_ms = quiet_ms;
        }
        let own = self.own_mark(rules).map(|mark| match is_idle {
            true => mark.saturating_add_unsigned(quiet_ms),
            false => mark,
        });
        let own_counts = ways.is_direct && (!is_idle || own.is_some());
        let marks = passed().map(|_| self.passed).chain(own_counts.then_some(own));
        let closings = facts.passed.iter().map(|it| it.closing.map(|it| it.generation));
        LaneStatus {
            mark: marks.min().flatten(),
            highest: self.highest,
            idle_ms: (is_idle && passed().next().is_none()).then_some(quiet_ms),
            reached: closings.chain(ways.is_direct.then_some(facts.reached)).min().flatten(),
        }
    }

    /// Whether the status has a mark beyond what records alone have given.
    pub fn is_moved_by_wall_clock(&self, status: LaneStatus, rules: EventTime) -> bool {
        self.own_mark(rules).is_some_and(|own| status.mark > Some(own))
    }

    fn own_mark(&self, rules: EventTime) -> Option<i64> {
        less(self.earlier, rules.grace)
    }
}

fn less(time: Option<i64>, grace: Duration) -> Option<i64> {
    Some(time?.saturating_sub_unsigned(grace.as_millis() as u64))
}

/// Rounds down to about a twentieth of the time, within a quarter of a second and a minute. A status
/// is sent and stored only when it changes, so a lane that stays idle costs less and less.
fn rounded_ms(millis: u64) -> u64 {
    let step = (millis / 32).next_power_of_two().clamp(256, 65_536);
    millis - millis % step
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_mark_goes_on_from_where_it_was_when_the_lane_opens_again() {
        let (zero, step) = (Duration::ZERO, Duration::from_millis(1024));
        let rules =
            EventTime { grace: zero, passed_grace: zero, idle: step, takes_ticks: true, lag: zero };
        let (ways, mut clock) = (Ways { is_direct: true, is_timed: false }, LaneClock::default());
        let facts = TickFacts { is_caught_up: true, ..TickFacts::default() };
        clock.handle_direct(0, 0, rules);
        assert_eq!(clock.handle_tick(&facts, step * 8, ways, rules).mark, Some(8192));
        clock.handle_opening();
        assert_eq!(clock.handle_tick(&facts, step / 2, ways, rules).idle_ms, None);
        assert_eq!(clock.handle_tick(&facts, step, ways, rules).mark, Some(9216));
        clock.handle_direct(0, 100, rules);
        assert_eq!(clock.handle_tick(&facts, step, ways, rules).mark, Some(1124));
    }
}
