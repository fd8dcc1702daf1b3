//! Turning the steps of sessions into the events of one record and its descendants.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use headrace_core::{ErrorKind, FlowFileId, Origin, PartKind, SUCCESS, Time, change, shown_name};

use super::departures::Departure;
use super::event::{End, Event, EventType, Trace};
use super::step::{
    Output, StoredError, StoredNote, StoredRole, StoredStep, StoredTransfer, is_failure_store,
    is_hosts_own, part_kind, queue_of,
};

/// The error that sent a record to `failure`, and its attempts.
type Failed<'a> = (StoredError<'a>, u32);

#[derive(Default)]
pub(super) struct Tree {
    events: Vec<Event>,
    flowfiles: BTreeMap<u64, Track>,
    /// The events of the children that a flowfile has had in a processor. They come from several
    /// steps if the processor left a remainder.
    children: HashMap<(u64, String), Vec<usize>>,
    /// If one flowfile is wanted, its id. The tree then has only its ancestors and descendants.
    subject: Option<u64>,
    ancestors: HashSet<u64>,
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

impl Tree {
    pub fn through(subject: u64, ancestors: &[u64]) -> Self {
        let ancestors = ancestors.iter().copied().collect();
        Self { subject: Some(subject), ancestors, ..Self::default() }
    }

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
        origin: Option<Origin>,
    ) {
        let uri = origin.map(|origin| origin.to_string());
        let has_crossed = part_kind(step.node) == Some(PartKind::Unpack);
        let kind = if has_crossed { EventType::Cross } else { EventType::Receive };
        let mut event = Event { uri, ..event(step, &[kind]) };
        route(&mut event, transfer, row);
        self.make(transfer.id(row), event, &transfer.readers);
    }

    /// Starts a root at an output whose parents are not followed, because it has several or because
    /// provenance no longer has them.
    pub fn began(&mut self, step: &StoredStep<'_>, output: &Output<'_>) {
        let failed = step.notes.iter().find_map(|&(id, note)| match note {
            StoredNote::Failed { error, attempts } if id == output.followed[0] => {
                Some((error, attempts))
            }
            _ => None,
        });
        let event = outcome(step, output, None, failed);
        self.make(output.transfer.id(output.row), event, &output.transfer.readers);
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
                _ if part_kind(step.node).is_some() && output.transfer.relationship == SUCCESS => {
                    self.passed_part(step, output);
                }
                _ => {
                    let fork = (*all > 1).then_some((*nth, *all));
                    self.went_on(step, output, fork, failed.get(&output.followed[0]).copied());
                }
            }
        }

        for id in step.removed.iter() {
            if !self.flowfiles.contains_key(&id) {
                continue;
            }
            if part_kind(step.node) == Some(PartKind::Input) {
                self.crossed(id, step.node, step.at_ms);
            } else {
                let is_kept =
                    step.role == StoredRole::KeepingProcessor && !failed.contains_key(&id);
                let end = if is_kept { End::InState } else { End::Dropped };
                let mut event = Event { end: Some(end), ..event(step, &[EventType::Drop]) };
                if let Some(&(error, attempts)) = failed.get(&id) {
                    (event.error, event.attempts) = (Some(owned(error)), Some(attempts));
                }
                event.after = Some(self.settle(id, step.node));
                self.events.push(event);
            }
        }
    }

    /// The flowfiles that were last seen in the failure store, or on their way into it.
    pub fn in_failure_store(&self) -> Vec<FlowFileId> {
        let is_there = |track: &Track| {
            let mut stored = track.stored.iter().map(|&(_, index)| self.events[index].end);
            track.waiting.iter().any(|sink| is_failure_store(sink))
                || stored.any(|end| end == Some(End::InFailureStore))
        };
        self.flowfiles
            .iter()
            .filter(|(_, track)| is_there(track))
            .map(|(&id, _)| FlowFileId(id))
            .collect()
    }

    /// The failure store has the flowfile now, as this failure.
    pub fn is_kept(&mut self, id: FlowFileId, failure: u64, at: Time) {
        if let Some(stored) = self.stored_as_failure(id.0, Some(at)) {
            self.events[stored].failure = Some(failure);
        }
    }

    /// The failure store does not have the flowfile now.
    pub fn is_not_kept(&mut self, id: FlowFileId, departure: Option<&Departure>) {
        let Some(stored) = self.stored_as_failure(id.0, departure.map(|it| it.at)) else { return };
        let Some(Departure { at, replayed_to }) = departure else {
            self.events[stored].end = Some(End::LeftFailureStore);
            return;
        };
        let (node, kind, end) = match replayed_to {
            Some(node) => (node, EventType::Replay, End::Unfinished),
            None => (&self.events[stored].node, EventType::Drop, End::Dropped),
        };
        let (node, types) = (node.clone(), vec![kind]);
        let (after, at, end) = (Some(stored), Some(*at), Some(end));
        self.events[stored].end = None;
        self.events.push(Event { after, at, node, types, end, ..Event::default() });
    }

    /// The event that put the flowfile into the failure store. With `known_at`, it is known to have
    /// happened by then, even if its step is yet to be written or was lost in a crash.
    fn stored_as_failure(&mut self, id: u64, known_at: Option<Time>) -> Option<usize> {
        let sink = self.track(id).waiting.iter().find(|sink| is_failure_store(sink)).cloned();
        if let Some((sink, at)) = sink.zip(known_at) {
            self.stored(id, &sink, at.as_millis());
        }
        let stored = &self.track(id).stored;
        stored.iter().find(|(sink, _)| is_failure_store(sink)).map(|&(_, index)| index)
    }

    pub fn finish(mut self) -> Trace {
        let subject = self.subject.and_then(|id| self.flowfiles.get(&id)).map(|track| track.made);
        for children in self.children.into_values().filter(|children| children.len() > 1) {
            for (nth, &child) in (1..).zip(&children) {
                let event = &mut self.events[child];
                if event.fork.replace((nth, children.len())).is_none() {
                    event.types.insert(0, EventType::Fork);
                }
            }
        }
        for track in self.flowfiles.into_values() {
            self.events.extend(track.waiting.iter().map(|node| Event {
                after: Some(*track.latest.get(node).unwrap_or(&track.made)),
                node: node.clone(),
                end: Some(End::Unfinished),
                ..Event::default()
            }));
        }
        for event in &mut self.events {
            event.node = shown_name(&event.node).into_owned();
        }
        let all = self.events.len();
        let events = match subject {
            Some(subject) => only_through(subject, self.events),
            None => self.events,
        };
        Trace { is_partial: events.len() < all, events, merged_from: Vec::new() }
    }

    /// The transfer's outputs that descend from the traced record.
    fn outputs<'a>(&self, transfer: &'a StoredTransfer<'a>) -> Vec<Output<'a>> {
        let mut outputs = transfer.outputs(|id| self.flowfiles.contains_key(&id));
        // A merge of the subject with one of its own ancestors must stand on the subject's branch.
        for Output { followed, .. } in &mut outputs {
            followed.sort_by_key(|id| self.ancestors.contains(id));
        }
        outputs
    }

    fn went_on(
        &mut self,
        step: &StoredStep<'_>,
        output: &Output<'_>,
        fork: Option<(usize, usize)>,
        failed: Option<Failed<'_>>,
    ) {
        let Output { transfer, row, ref followed, .. } = *output;
        let after = Some(self.settle(followed[0], step.node));
        let index = self.events.len();
        if matches!(step.role, StoredRole::Processor | StoredRole::KeepingProcessor)
            && failed.is_none()
        {
            self.children.entry((followed[0], step.node.into())).or_default().push(index);
        }
        let event = Event { after, ..outcome(step, output, fork, failed) };
        self.make(transfer.id(row), event, &transfer.readers);
        if self.leads_away(followed[0], transfer.id(row)) {
            self.flowfiles.remove(&transfer.id(row));
        }

        for &other in &followed[1..] {
            let (after, end) = (Some(self.settle(other, step.node)), Some(End::Merged(index)));
            self.events.push(Event { after, end, ..self::event(step, &[EventType::Join]) });
        }
    }

    /// A hidden part gives a record a new id, and does nothing to it that a trace would show.
    fn passed_part(&mut self, step: &StoredStep<'_>, output: &Output<'_>) {
        let (parent, id) = (output.followed[0], output.transfer.id(output.row));
        let after = match PartKind::parse(step.node) {
            Some((owner, PartKind::Unpack)) => {
                // A crash may have lost the step that packed it.
                let crossed = self.crossed(parent, &PartKind::Input.name(owner), step.at_ms);
                self.events[crossed].end = None;
                crossed
            }
            _ => self.settle(parent, step.node),
        };
        if !self.leads_away(parent, id) {
            self.flowfiles.insert(id, Track::new(after, &output.transfer.readers));
        }
    }

    /// The event by which an input part has sent the flowfile to another lane, which is added if it is new.
    fn crossed(&mut self, id: u64, part: &str, at_ms: i64) -> usize {
        let latest = self.settle(id, part);
        if self.events[latest].node == part && self.events[latest].types == [EventType::Cross] {
            return latest;
        }
        let (at, end) = (Some(Time::from_millis(at_ms)), Some(End::Crossed));
        let types = vec![EventType::Cross];
        self.note(id, Event { at, node: part.into(), types, end, ..Event::default() });
        self.events.len() - 1
    }

    /// Whether the child branches off the way to the subject. It is then only counted as a sibling.
    fn leads_away(&self, parent: u64, child: u64) -> bool {
        self.ancestors.contains(&parent)
            && !self.ancestors.contains(&child)
            && self.subject != Some(child)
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
        let (parent, id) = (output.followed[0], output.transfer.id(output.row));
        let Track { waiting, stored, .. } = self.track(parent);
        let sinks = waiting.iter().chain(stored.iter().map(|(sink, _)| sink));
        let sinks = sinks.filter(|sink| is_hosts_own(sink));
        let queue = sinks.clone().find(|sink| queue_of(sink) == Some(step.node));
        let failure_store = sinks.clone().find(|sink| is_failure_store(sink));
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
        if self.leads_away(parent, id) {
            self.flowfiles.remove(&id);
        }
    }

    fn make(&mut self, id: u64, event: Event, readers: &[&str]) {
        self.flowfiles.insert(id, Track::new(self.events.len(), readers));
        self.events.push(Event { flowfile: Some(FlowFileId(id)), ..event });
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

/// Keeps the events that lead to `subject` and those that follow from it.
fn only_through(subject: usize, events: Vec<Event>) -> Vec<Event> {
    let mut is_kept = vec![false; events.len()];
    for index in subject..events.len() {
        is_kept[index] =
            index == subject || events[index].after.is_some_and(|after| is_kept[after]);
    }
    for index in std::iter::successors(Some(subject), |&index| events[index].after) {
        is_kept[index] = true;
    }
    let (mut kept, mut places) = (Vec::new(), Vec::with_capacity(events.len()));
    for (mut event, is_kept) in events.into_iter().zip(is_kept) {
        places.push(kept.len());
        if is_kept {
            event.after = event.after.map(|after| places[after]);
            if let Some(End::Merged(into)) = &mut event.end {
                *into = places[*into];
            }
            kept.push(event);
        }
    }
    kept
}

/// The event that made an output. `fork` is its place among its parent's outputs, if there are more.
fn outcome(
    step: &StoredStep<'_>,
    output: &Output<'_>,
    fork: Option<(usize, usize)>,
    failed: Option<Failed<'_>>,
) -> Event {
    let Output { transfer, row, changes, parents, .. } = *output;
    let confirmed = step.role == StoredRole::Sink && failed.is_none();
    let expired = failed.is_some_and(|(error, _)| error.kind == ErrorKind::Expired.name());
    let types = [
        (confirmed, EventType::Send),
        (expired, EventType::Expire),
        (fork.is_some(), EventType::Fork),
        (parents > 1, EventType::Join),
        (changes & change::CONTENT != 0, EventType::ContentModified),
        (changes & change::ATTRIBUTES != 0, EventType::AttributesModified),
    ];
    let mut event = Event {
        types: types.into_iter().filter_map(|(applies, kind)| applies.then_some(kind)).collect(),
        fork,
        joined: (parents > 1).then_some(parents),
        error: failed.map(|(error, _)| owned(error)),
        attempts: failed.map(|(_, attempts)| attempts),
        ..event(step, &[])
    };
    if confirmed && transfer.readers.is_empty() {
        event.end = Some(End::Written);
    } else {
        route(&mut event, transfer, row);
    }
    event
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

fn owned(error: StoredError<'_>) -> (String, String) {
    (error.kind.into(), error.message.into())
}
