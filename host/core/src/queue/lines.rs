//! The lines of one queue, indexed so that the next to be offered is found without a search.
//!
//! With `batch.by` there is a line for each value, and the flow asks what is due after every change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Isolation, Line, Parcel};
use crate::{FlowFileId, Grouping, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LineKey {
    /// The value of `batch.by`, if there is one.
    Records(Option<Arc<str>>),
    /// Ticks join no group, so a node with `batch` keeps them in a line of their own.
    Ticks,
}

/// Every line has at least one record, and is in exactly one of the two indexes.
#[derive(Default)]
pub(crate) struct Lines {
    all: BTreeMap<LineKey, Line>,
    /// The lines that waiting would add nothing to, by the id of their first record.
    complete: BTreeMap<FlowFileId, LineKey>,
    /// The partial groups, by the arrival and the id of their first record.
    partial: BTreeMap<(Time, FlowFileId), LineKey>,
}

impl Lines {
    pub fn iter(&self) -> impl Iterator<Item = (&LineKey, &Line)> {
        self.all.iter()
    }

    pub fn into_parcels(self) -> impl Iterator<Item = Parcel> {
        self.all.into_values().flat_map(Line::into_parcels)
    }

    /// The time from which some line may be offered, if a partial group waits for `wait`.
    pub fn due(&self, wait: Option<Duration>) -> Option<Time> {
        if !self.complete.is_empty() {
            return Some(Time::default());
        }
        let &(arrived, _) = self.partial.keys().next()?;
        Some(wait.map_or(Time::default(), |wait| arrived + wait))
    }

    /// The line to offer now: the first complete one, or the oldest partial group if its wait is
    /// over and it began earlier.
    pub fn next(&self, wait: Option<Duration>, now: Time) -> Option<&LineKey> {
        let complete = self.complete.first_key_value().map(|(&id, key)| (id, key));
        let has_waited = |arrived: Time| wait.is_none_or(|wait| arrived + wait <= now);
        let partial = self.partial.first_key_value().filter(|((at, _), _)| has_waited(*at));
        let partial = partial.map(|(&(_, id), key)| (id, key));
        complete.into_iter().chain(partial).min().map(|(_, key)| key)
    }

    /// The only way to change a line, since it keeps the indexes right. A missing line is made,
    /// and one that is left empty is removed.
    pub fn change<T>(
        &mut self,
        key: &LineKey,
        grouping: Option<&Grouping>,
        change: impl FnOnce(&mut Line) -> T,
    ) -> T {
        let line = self.all.entry(key.clone()).or_default();
        let mut indexed_key = None;
        if !line.is_empty() {
            let (arrived, id) = place(line);
            indexed_key = self.complete.remove(&id).or_else(|| self.partial.remove(&(arrived, id)));
        }
        let result = change(line);
        if line.is_empty() {
            self.all.remove(key);
            return result;
        }
        // The index and the map share one copy of the group's value.
        let (key, (arrived, id)) = (indexed_key.unwrap_or_else(|| key.clone()), place(line));
        let may_grow = key != LineKey::Ticks && line.head().label.isolation == Isolation::None;
        if may_grow && grouping.is_some_and(|grouping| !line.fills(grouping)) {
            self.partial.insert((arrived, id), key);
        } else {
            self.complete.insert(id, key);
        }
        result
    }
}

fn place(line: &Line) -> (Time, FlowFileId) {
    let head = line.head();
    (head.label.arrived, head.first_id())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::line::LINES_LOOKED_AT;
    use crate::{
        Arrival, Entry, Flow, FlowFile, FlowFileId, Graph, Input, MemoryBlobs, MemoryState,
        NodeSpec, Position, Resources, Role,
    };

    /// Counts the looks at a line that it takes to complete and write one group among so many.
    fn looks_for_one_group(open_groups: usize) -> usize {
        let inputs = vec![Input::new("in", "success")];
        let mut sink = NodeSpec { inputs, drops_failure: true, ..NodeSpec::new("out", Role::Sink) };
        let by = Some("group".into());
        sink.settings.batch = Some(Grouping { records: Some(2), by, ..Grouping::default() });
        sink.settings.queue.records = usize::MAX;
        let source = NodeSpec { drops_failure: true, ..NodeSpec::new("in", Role::Source) };
        let (state, blobs) = (Arc::new(MemoryState::default()), Arc::new(MemoryBlobs));
        let resources = Resources { state, blobs, first_flowfile: FlowFileId(0) };
        let now = Time::from_millis(1);
        let mut flow = Flow::new(&Graph::new(vec![source, sink]).unwrap(), 1 << 30, resources, now);
        let (lane, sink) =
            (flow.open(Entry::Source(flow.node("in").unwrap()), ""), flow.node("out").unwrap());
        let arrival = |groups: std::ops::Range<usize>, position| {
            let record = |group: usize| FlowFile {
                attributes: [("group".into(), group.to_string())].into(),
                ..FlowFile::new("")
            };
            Arrival::consecutive(groups.map(record).collect(), Position(position))
        };
        flow.admit(lane, arrival(0..open_groups, 0), now);

        LINES_LOOKED_AT.set(0);
        assert_eq!(flow.due(sink), Some(now + Grouping::default().wait));
        flow.admit(lane, arrival(7..8, open_groups as u64), now);
        let session = flow.offer(sink, now).unwrap();
        assert!(session.batch().iter().all(|record| record.attribute("group").unwrap() == "7"));
        flow.finish(session.close_delivery(&[0, 1]), now);
        assert!(flow.offer(sink, now).is_none());
        LINES_LOOKED_AT.get()
    }

    #[test]
    fn the_work_for_a_group_does_not_depend_on_how_many_are_open() {
        assert_eq!(looks_for_one_group(100_000), looks_for_one_group(10));
    }
}
