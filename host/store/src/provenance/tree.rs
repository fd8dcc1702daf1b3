//! Turning the steps of sessions into the events of one record and its descendants.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use headrace_core::{ErrorKind, SUCCESS, Time, change};

use super::event::{End, Event, EventType};
use super::step::{StoredError, StoredNote, StoredRole, StoredStep, StoredTransfer};

#[derive(Default)]
pub(super) struct Tree {
    events: Vec<Event>,
    flowfiles: BTreeMap<u64, Track>,
}

/// One descendant. Each of its readers has a copy under the same id.
struct Track {
    made: usize,
    /// The readers that have not finished with it.
    waiting: Vec<String>,
    /// For each node, the event that its next one follows, if not `made`.
    latest: HashMap<String, usize>,
    /// The sinks that put it into the data directory, each with its event.
    stored: Vec<(String, usize)>,
}

/// What a step did with one of its outputs.
struct Output<'a> {
    transfer: &'a StoredTransfer<'a>,
    row: usize,
    changes: u8,
    parents: usize,
    /// Those of its parents that descend from the traced record. Not empty.
    followed: Vec<u64>,
}

impl Tree {
    pub fn follows_any(&self, ids: RangeInclusive<u64>) -> bool {
        self.flowfiles.range(ids).next().is_some()
    }

    pub fn created(&mut self, step: &StoredStep<'_>, id: u64) {
        let event = Event { plugin: None, ..event(step, &[EventType::Create]) };
        self.make(id, event, &[step.node]);
    }

    pub fn received(
        &mut self,
        step: &StoredStep<'_>,
        transfer: &StoredTransfer<'_>,
        row: usize,
        uri: String,
    ) {
        let mut event = Event { uri: Some(uri), ..event(step, &[EventType::Receive]) };
        route(&mut event, transfer, row);
        self.make(transfer.first + row as u64, event, &transfer.readers);
    }

    pub fn follow(&mut self, step: &StoredStep<'_>) {
        let mut failed = HashMap::new();
        for &(id, note) in &step.notes {
            match note {
                _ if !self.flowfiles.contains_key(&id) => {}
                StoredNote::Tick => {}
                StoredNote::Failed { error, attempts } => _ = failed.insert(id, (error, attempts)),
                StoredNote::Retry { error, attempts, until_ms } => {
                    let mut event = event(step, &[EventType::Retry]);
                    event.error = error.map(owned);
                    event.attempts = error.map(|_| attempts);
                    event.penalty =
                        Some(Time::from_millis(until_ms).since(Time::from_millis(step.at_ms)));
                    self.note(id, event);
                }
                StoredNote::Reported { event: name, uri } => {
                    let kind = if name == "SEND" { EventType::Send } else { EventType::Receive };
                    self.note(id, Event { uri: Some(uri.into()), ..event(step, &[kind]) });
                }
            }
        }

        let outputs: Vec<_> = step.transfers.iter().flat_map(|each| self.outputs(each)).collect();
        let mut children = HashMap::<u64, (usize, usize)>::new();
        for output in &outputs {
            children.entry(output.followed[0]).or_default().1 += 1;
        }
        for output in &outputs {
            let (nth, all) = children.get_mut(&output.followed[0]).expect("counted above");
            *nth += 1;
            match step.role {
                StoredRole::Intake => self.came_back(step, output),
                StoredRole::Sink if is_hosts_own(step.node) => {
                    self.stored(output.followed[0], step.node, step.at_ms);
                }
                _ => self.went_on(step, output, (*nth, *all), failed.get(&output.followed[0])),
            }
        }

        for id in step.removed.iter() {
            if self.flowfiles.contains_key(&id) {
                let mut event =
                    Event { end: Some(End::Dropped), ..event(step, &[EventType::Drop]) };
                if let Some(&(error, attempts)) = failed.get(&id) {
                    (event.error, event.attempts) = (Some(owned(error)), Some(attempts));
                }
                event.after = Some(self.settle(id, step.node));
                self.events.push(event);
            }
        }
    }

    pub fn finish(mut self) -> Vec<Event> {
        for track in self.flowfiles.into_values() {
            self.events.extend(track.waiting.iter().map(|node| Event {
                after: Some(*track.latest.get(node).unwrap_or(&track.made)),
                node: node.clone(),
                end: Some(End::Unfinished),
                ..Event::default()
            }));
        }
        self.events
    }

    /// The transfer's outputs that descend from the traced record.
    fn outputs<'a>(&self, transfer: &'a StoredTransfer<'a>) -> Vec<Output<'a>> {
        let (mut parents, mut changes) =
            (transfer.parents.iter().peekable(), transfer.changes.iter());
        let (mut ends, mut outputs, mut row, mut start) =
            (transfer.parent_ends.iter(), Vec::new(), 0, 0);
        while parents.peek().is_some() {
            let end = ends.next().map_or(start + 1, |end| end as usize);
            let own = parents.by_ref().take(end - start);
            let followed: Vec<_> = own.filter(|id| self.flowfiles.contains_key(id)).collect();
            let changes = changes.next().unwrap_or(0) as u8;
            if !followed.is_empty() {
                outputs.push(Output { transfer, row, changes, parents: end - start, followed });
            }
            (row, start) = (row + 1, end);
        }
        outputs
    }

    fn went_on(
        &mut self,
        step: &StoredStep<'_>,
        output: &Output<'_>,
        (nth, children): (usize, usize),
        failed: Option<&(StoredError<'_>, u32)>,
    ) {
        let Output { transfer, row, changes, parents, ref followed } = *output;
        let mut event =
            Event { after: Some(self.settle(followed[0], step.node)), ..event(step, &[]) };
        let index = self.events.len();
        let confirmed = step.role == StoredRole::Sink && failed.is_none();
        (event.fork, event.joined) =
            ((children > 1).then_some((nth, children)), (parents > 1).then_some(parents));
        let expired = failed.is_some_and(|(error, _)| error.kind == ErrorKind::Expired.name());
        let types = [
            (confirmed, EventType::Send),
            (expired, EventType::Expire),
            (children > 1, EventType::Fork),
            (parents > 1, EventType::Join),
            (changes & change::CONTENT != 0, EventType::ContentModified),
            (changes & change::ATTRIBUTES != 0, EventType::AttributesModified),
        ];
        event.types.extend(types.into_iter().filter_map(|(applies, kind)| applies.then_some(kind)));
        if let Some(&(error, attempts)) = failed {
            (event.error, event.attempts) = (Some(owned(error)), Some(attempts));
        }
        if confirmed && transfer.readers.is_empty() {
            event.end = Some(End::Written);
        } else {
            route(&mut event, transfer, row);
        }
        self.make(transfer.first + row as u64, event, &transfer.readers);

        for &other in &followed[1..] {
            let (after, end) = (Some(self.settle(other, step.node)), Some(End::Merged(index)));
            self.events.push(Event { after, end, ..self::event(step, &[EventType::Join]) });
        }
    }

    /// Notes that one of the host's own sinks has put the flowfile into the data directory.
    fn stored(&mut self, id: u64, sink: &str, at_ms: i64) {
        if self.track(id).stored.iter().any(|(own, _)| own == sink) {
            return;
        }
        let end = if queue_of(sink).is_some() { End::InDurableQueue } else { End::InFailureStore };
        let (after, index) = (self.settle(id, sink), self.events.len());
        self.track(id).stored.push((sink.into(), index));
        self.events.push(Event {
            after: Some(after),
            at: Some(Time::from_millis(at_ms)),
            node: sink.into(),
            types: vec![EventType::Store],
            end: Some(end),
            ..Event::default()
        });
    }

    /// A record leaves the data directory under a new id. After a crash it may do so again.
    fn came_back(&mut self, step: &StoredStep<'_>, output: &Output<'_>) {
        let (parent, id) = (output.followed[0], output.transfer.first + output.row as u64);
        let Track { waiting, stored, .. } = self.track(parent);
        let sinks = waiting.iter().chain(stored.iter().map(|(sink, _)| sink));
        let sinks = sinks.filter(|sink| is_hosts_own(sink));
        let queue = sinks.clone().find(|sink| queue_of(sink) == Some(step.node));
        let failure_store = sinks.clone().find(|sink| queue_of(sink).is_none());
        let Some(sink) = queue.or(failure_store).cloned() else { return };
        // It can be read back before the step that stored it has ended, or a crash may lose that.
        self.stored(parent, &sink, step.at_ms);
        let stored = &self.track(parent).stored;
        let (_, after) = *stored.iter().find(|(own, _)| *own == sink).expect("just stored");
        self.events[after].end = None;
        if queue_of(&sink).is_some() {
            self.flowfiles.insert(id, Track::new(after, &output.transfer.readers));
        } else {
            let event = Event { after: Some(after), ..event(step, &[EventType::Replay]) };
            self.make(id, event, &output.transfer.readers);
        }
    }

    fn make(&mut self, id: u64, event: Event, readers: &[&str]) {
        self.flowfiles.insert(id, Track::new(self.events.len(), readers));
        self.events.push(event);
    }

    /// Adds an event after which the flowfile is still in the node.
    fn note(&mut self, id: u64, mut event: Event) {
        let index = self.events.len();
        let track = self.track(id);
        event.after = Some(track.latest.insert(event.node.clone(), index).unwrap_or(track.made));
        self.events.push(event);
    }

    /// The node has finished with the flowfile. Returns the event that its outputs follow.
    fn settle(&mut self, id: u64, node: &str) -> usize {
        let track = self.track(id);
        track.waiting.retain(|reader| reader != node);
        *track.latest.get(node).unwrap_or(&track.made)
    }

    fn track(&mut self, id: u64) -> &mut Track {
        self.flowfiles.get_mut(&id).expect("only flowfiles that are followed get events")
    }
}

impl Track {
    fn new(made: usize, readers: &[&str]) -> Self {
        let waiting = readers.iter().map(|&reader| reader.to_owned()).collect();
        Self { made, waiting, latest: HashMap::new(), stored: Vec::new() }
    }
}

fn event(step: &StoredStep<'_>, types: &[EventType]) -> Event {
    Event {
        at: Some(Time::from_millis(step.at_ms)),
        node: step.node.into(),
        plugin: step.plugin.map(String::from),
        types: types.to_vec(),
        ..Event::default()
    }
}

fn route(event: &mut Event, transfer: &StoredTransfer<'_>, row: usize) {
    event.relationship = Some(transfer.relationship.into());
    let penalty = transfer.penalties.iter().find(|(penalized, _)| *penalized == row);
    event.penalty = penalty.map(|&(_, millis)| Duration::from_millis(millis));
    if transfer.relationship != SUCCESS || event.types.is_empty() {
        event.types.push(EventType::Route);
    }
    match transfer.readers.len() {
        0 => {
            event.types.push(EventType::Drop);
            event.end = Some(End::Dropped);
        }
        1 => {}
        _ => event.types.push(EventType::Clone),
    }
}

/// `NODE (queue)` and `(failure store)` are names that no flow file can give.
fn is_hosts_own(sink: &str) -> bool {
    sink.ends_with(')')
}

fn queue_of(sink: &str) -> Option<&str> {
    sink.strip_suffix(" (queue)")
}

fn owned(error: StoredError<'_>) -> (String, String) {
    (error.kind.into(), error.message.into())
}
