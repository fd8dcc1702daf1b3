//! A node's mark, worked out from what the lanes that feed it have said.
//!
//! Nothing here reads a clock, so the same packs always give the same marks. These types are stored
//! in packs and in state as postcard, so their fields keep their order for good.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::LaneName;

/// All the lanes that feed a node, as one host sees them. For each stream, it has the position that
/// each lane will reach before it ends in this run, if it will end. A lane may go a little further.
///
/// A lane that has no such position uses a number that is higher in each run with new input. That is
/// the run's own number for a file, and the [generation](Closing::generation) for a crossing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster(pub BTreeMap<String, Vec<Option<u64>>>);

/// What one lane says about its event time. It holds for all that the lane sends afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LaneStatus {
    pub mark: Option<i64>,
    /// The highest time among its records.
    pub highest: Option<i64>,
    /// If it is idle, roughly how many milliseconds it has been quiet. That makes the status change
    /// now and then, and so be sent again.
    pub idle_ms: Option<u64>,
    /// If its input has ended, the position that it ended at.
    pub reached: Option<u64>,
}

/// How far a node's event time has advanced in one lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeMark {
    pub mark: Option<i64>,
    pub closing: Option<Closing>,
    /// Every lane that feeds the node is idle or has ended.
    pub is_idle: bool,
    /// The lane that keeps the mark from moving.
    pub waits_for: Option<Arc<str>>,
}

/// All input has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Closing {
    pub highest: Option<i64>,
    /// Tells this ending from those of earlier runs. It is the sum of the positions that the lanes have ended
    /// at, or the run's number if that is what they end at.
    pub generation: u64,
}

/// What one lane of a crossing has heard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Senders {
    streams: BTreeMap<String, Vec<Sender>>,
    /// The node's mark, which never goes back.
    mark: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Sender {
    /// The highest end that has been announced for the lane.
    end: Option<u64>,
    status: LaneStatus,
}

impl Sender {
    fn has_ended(&self) -> bool {
        self.end.is_some() && self.status.reached >= self.end
    }
}

impl Senders {
    pub fn mark(&self) -> Option<i64> {
        self.mark
    }

    /// A lane has opened, or has learned of other lanes. Its host may have been down, so no lane is
    /// taken for idle until it says so again.
    pub fn handle_roster(&mut self, Roster(streams): &Roster) {
        self.streams.retain(|name, _| streams.contains_key(name));
        for (name, ends) in streams {
            let senders = self.streams.entry(name.clone()).or_default();
            senders.resize(senders.len().max(ends.len()), Sender::default());
            for (sender, &end) in senders.iter_mut().zip(ends) {
                sender.end = end.and(end.max(sender.end));
                sender.status.idle_ms = None;
            }
        }
    }

    pub fn handle_status(&mut self, (stream, index): (&str, usize), status: LaneStatus) {
        if !self.streams.contains_key(stream) {
            self.streams.insert(stream.to_owned(), Vec::new());
        }
        let senders = self.streams.get_mut(stream).expect("it was added above");
        senders.resize(senders.len().max(index + 1), Sender::default());
        senders[index].status = status;
        let marks = self.all().map(|(_, sender)| sender.status.mark);
        let reached = self.slowest().map_or_else(|| marks.max().flatten(), |(_, mark)| mark);
        self.mark = self.mark.max(reached);
    }

    /// `ends_are_runs` says that every lane ends at the number of its run.
    pub fn node_mark(&self, ends_are_runs: bool) -> NodeMark {
        let senders = || self.all().map(|(_, sender)| sender);
        let ends = || senders().filter_map(|sender| sender.status.reached);
        let is_known = senders().next().is_some();
        let closing = (is_known && senders().all(Sender::has_ended)).then(|| Closing {
            highest: senders().filter_map(|sender| sender.status.highest).max(),
            generation: if ends_are_runs { ends().max().unwrap_or(0) } else { ends().sum() },
        });
        let slowest = self.slowest();
        let waits_for = slowest.map(|((stream, index), _)| match stream.contains('/') {
            true => format!("{stream}/{index}").into(),
            false => stream.into(),
        });
        NodeMark { mark: self.mark, closing, is_idle: is_known && slowest.is_none(), waits_for }
    }

    fn all(&self) -> impl Iterator<Item = ((&str, usize), &Sender)> {
        self.streams.iter().flat_map(|(name, senders)| {
            senders.iter().enumerate().map(|(index, sender)| ((name.as_str(), index), sender))
        })
    }

    /// Of the lanes that are not left out, the one with the lowest mark, and that mark.
    fn slowest(&self) -> Option<((&str, usize), Option<i64>)> {
        let counted = self.all().filter(|(_, it)| !it.has_ended() && it.status.idle_ms.is_none());
        counted.map(|(lane, sender)| (lane, sender.status.mark)).min_by_key(|(_, mark)| *mark)
    }
}

/// A lane's stream and its index there. The one lane of a source is a stream by itself.
pub(super) fn place_in_roster(lane: &LaneName) -> (&str, u32) {
    let numbered = lane.text().rsplit_once('/');
    let numbered = numbered.and_then(|(stream, index)| Some((stream, index.parse().ok()?)));
    numbered.unwrap_or((lane.text(), 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = "in/orders";

    fn senders(ends: &[Option<u64>]) -> Senders {
        let mut senders = Senders::default();
        announce(&mut senders, ends);
        senders
    }

    fn announce(senders: &mut Senders, ends: &[Option<u64>]) {
        senders.handle_roster(&Roster([(STREAM.into(), ends.to_vec())].into()));
    }

    fn say(senders: &mut Senders, lane: usize, status: LaneStatus) -> NodeMark {
        senders.handle_status((STREAM, lane), status);
        senders.node_mark(false)
    }

    fn at(mark: i64) -> LaneStatus {
        LaneStatus { mark: Some(mark), highest: Some(mark + 10), ..LaneStatus::default() }
    }

    #[test]
    fn a_lane_that_has_not_been_heard_holds_the_mark_and_one_added_later_starts_from_it() {
        let senders = &mut senders(&[None, None]);
        let held = say(senders, 0, at(100));
        assert_eq!((held.mark, held.waits_for.as_deref()), (None, Some("in/orders/1")));
        assert_eq!(say(senders, 1, at(70)).mark, Some(70));
        announce(senders, &[None; 3]);
        assert_eq!(say(senders, 1, at(90)).mark, Some(70));
        assert_eq!(say(senders, 2, at(5)).mark, Some(70));
        assert_eq!(say(senders, 2, at(200)).mark, Some(90));
    }

    #[test]
    fn an_idle_lane_is_left_out_until_a_lane_opens_and_of_all_idle_the_highest_counts() {
        let senders = &mut senders(&[None, None]);
        let idle = |status| LaneStatus { idle_ms: Some(1), ..status };
        say(senders, 1, idle(LaneStatus::default()));
        assert_eq!(say(senders, 0, at(100)).mark, Some(100));
        announce(senders, &[None, None]);
        assert_eq!(say(senders, 0, at(150)).mark, Some(100));
        say(senders, 1, idle(at(400)));
        let all_idle = say(senders, 0, idle(at(300)));
        assert_eq!((all_idle.mark, all_idle.is_idle), (Some(400), true));
    }

    #[test]
    fn closing_waits_for_the_highest_end_that_any_host_has_announced() {
        let senders = &mut senders(&[Some(5), Some(9)]);
        announce(senders, &[Some(5), Some(7)]);
        let ended = |position, mark| LaneStatus { reached: Some(position), ..at(mark) };
        say(senders, 0, ended(5, 100));
        let short = say(senders, 1, ended(7, 50));
        assert_eq!((short.mark, short.closing), (Some(50), None));
        let closing = say(senders, 1, ended(9, 60)).closing;
        assert_eq!(closing, Some(Closing { highest: Some(110), generation: 14 }));
        announce(senders, &[None, None]);
        assert_eq!(senders.node_mark(false).closing, None);
    }

    /// A host that has seen the higher end announces that generation to the next crossing, and waits for it there.
    #[test]
    fn a_lane_that_has_gone_beyond_its_announced_end_raises_the_generation() {
        let ended = LaneStatus { reached: Some(6), ..at(100) };
        let closing = say(&mut senders(&[Some(5)]), 0, ended).closing;
        assert_eq!(closing.map(|it| it.generation), Some(6));
    }
}
