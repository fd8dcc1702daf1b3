//! What becomes of the inputs that a session did not settle: back in the queue, narrowed down,
//! penalized, or sent to `failure`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::health::BROKEN_AFTER;
use super::node::Node;
use super::routing::{Shipment, Tally};
use super::{Flow, Running};
use crate::attribute::{
    ERROR_ATTEMPTS, ERROR_FROM, ERROR_KIND, ERROR_MESSAGE, ERROR_PLUGIN, ERROR_PROCESSOR,
};
use crate::queue::{Isolation, Parcel, Penalty};
use crate::record::{Assembler, Edits};
use crate::session::Fate;
use crate::ticket::Ticket;
use crate::{
    Batch, Consequence, Ending, ErrorKind, Event, FlowFileId, NodeId, NodeSpec, Note, Pairs,
    Parents, Record, RecordError, Report, Shortage, Time, Trouble,
};

/// The most errors that one session tells of. The counts in its node's stats are exact.
const MAX_TROUBLES: usize = 10;

/// A record on its way to `failure`, with the hold on its ticket.
pub(super) struct Failure {
    pub row: usize,
    /// A record that its source could not read has none.
    pub id: Option<FlowFileId>,
    pub ticket: Ticket,
    pub error: RecordError,
    pub attempts: u32,
    pub came_by: Option<Arc<str>>,
}

/// Where a session's unsettled records go.
#[derive(Default)]
pub(super) struct Verdicts {
    pub queued: Vec<Parcel>,
    failed: Vec<(Parcel, RecordError)>,
}

/// What the records of a session had been through before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Past {
    /// Some of them are here for the first time.
    New,
    /// They have trapped alone.
    Trapped,
    /// They are being narrowed down, or tried again after a typed error.
    Other,
}

impl Running {
    /// Whether the session ended because its cutoff had passed.
    pub(super) fn was_interrupted(&self, report: &Report) -> bool {
        self.cutoff.is_some()
            && matches!(&report.ending, Ending::Trap(error) if error.kind == ErrorKind::Timeout)
    }

    /// Whether the records are a `batch.by` group, which is retried and failed whole.
    pub(super) fn is_group(&self) -> bool {
        self.wiring.spec.settings.batch.as_ref().is_some_and(|batch| batch.by.is_some())
    }

    pub(super) fn are_suspects_indivisible(&self, report: &Report) -> bool {
        self.is_group() || report.fates.iter().filter(|&&fate| fate == Fate::Suspect).count() == 1
    }

    fn past(&self) -> Past {
        let is_new = |it: &Parcel| it.label.isolation == Isolation::None && it.label.attempts == 0;
        match self.parcels[0].label.isolation {
            _ if self.parcels.iter().any(is_new) => Past::New,
            Isolation::Alone { fresh: true } | Isolation::Set { fresh: true, .. } => Past::Trapped,
            _ => Past::Other,
        }
    }
}

impl Flow {
    pub(super) fn take_back(&mut self, tally: &mut Tally, running: Running, report: Report) {
        let (past, was_interrupted) = (running.past(), running.was_interrupted(&report));
        let mut verdicts = Verdicts::default();
        let mut suspects = Vec::new();
        let mut start = 0;
        for mut parcel in running.parcels {
            parcel.label.came_back = true;
            let fates = &report.fates[start..start + parcel.len()];
            let part = |wanted: Fate| {
                let rows = (0..fates.len()).filter(move |&row| fates[row] == wanted);
                fates.contains(&wanted).then(|| parcel.select(rows))
            };
            verdicts.queued.extend(part(Fate::Untouched));
            suspects.extend(part(Fate::Suspect));
            if let Some(mut part) = part(Fate::RolledBack) {
                if let Some(Some(penalty)) = report.rolled_back {
                    self.penalize(tally, &mut part, None, tally.now + penalty);
                }
                verdicts.queued.push(part);
            }
            let errors = report.errors.range(start as u32..(start + parcel.len()) as u32);
            let errors = errors.map(|(&input, error)| (input as usize - start, error));
            self.charge_each(tally, &parcel, errors, &mut verdicts);
            start += parcel.len();
        }

        let offered = running.batch.len();
        if was_interrupted {
            self.take_back_interrupted(tally, suspects, offered, &mut verdicts);
            return self.carry_out(tally, verdicts);
        }
        if let Ending::Error(error) | Ending::Trap(error) = &report.ending {
            if suspects.is_empty() {
                self.tell(tally, running.batch.get(0), None, 0, error, Consequence::Narrowing);
            } else {
                self.judge(tally, suspects, error, offered, report.fresh, &mut verdicts);
            }
        }
        self.recover(tally, &report, past, offered);
        self.carry_out(tally, verdicts);
    }

    /// Decides about records of which at least one caused the trigger's error or trap.
    fn judge(
        &mut self,
        tally: &mut Tally,
        mut suspects: Vec<Parcel>,
        error: &RecordError,
        offered: usize,
        fresh: bool,
        verdicts: &mut Verdicts,
    ) {
        let is_trap = error.kind.is_trap();
        let is_group =
            tally.wiring.spec.settings.batch.as_ref().is_some_and(|batch| batch.by.is_some());
        let count: usize = suspects.iter().map(Parcel::len).sum();
        let indivisible = match count {
            1 => Some(Isolation::Alone { fresh: is_trap }),
            _ if is_group => Some(Isolation::Set { set: self.number(), fresh: is_trap }),
            _ => None,
        };
        // A trap on a used instance may be the doing of an earlier record.
        if let Some(isolation) = indivisible.filter(|_| !is_trap || (fresh && offered == count)) {
            return self.charge(tally, suspects, error, isolation, verdicts);
        }

        let (record, id) = (suspects[0].batch.get(0), suspects[0].first_id());
        self.tell(tally, record, Some(id), count, error, Consequence::Narrowing);
        let alone = (error.kind == ErrorKind::Timeout).then_some(Isolation::Alone { fresh: false });
        if let Some(isolation) = indivisible.or(alone) {
            suspects.iter_mut().for_each(|parcel| parcel.label.isolation = isolation);
            return verdicts.queued.append(&mut suspects);
        }
        let halves = [(); 2].map(|()| Isolation::Set { set: self.number(), fresh: false });
        let mut in_first_half = count / 2;
        for parcel in suspects {
            let (first, second) = match in_first_half {
                0 => (None, Some(parcel)),
                rows => {
                    let (first, second) = parcel.split(rows);
                    in_first_half -= first.len();
                    (Some(first), second)
                }
            };
            for (part, isolation) in [first, second].into_iter().zip(halves) {
                verdicts.queued.extend(part.map(|mut part| {
                    part.label.isolation = isolation;
                    part
                }));
            }
        }
    }

    /// Counts an attempt against each of these rows. Those that get the same penalty stay in one
    /// parcel, because a parcel for each would take many times the memory of small records.
    fn charge_each<'a>(
        &mut self,
        tally: &mut Tally,
        parcel: &Parcel,
        errors: impl Iterator<Item = (usize, &'a RecordError)>,
        verdicts: &mut Verdicts,
    ) {
        let mut retries = BTreeMap::new();
        for (row, error) in errors {
            let (record, before) = (parcel.select(std::iter::once(row)), verdicts.queued.len());
            self.charge(tally, vec![record], error, Isolation::None, verdicts);
            for Parcel { label, .. } in verdicts.queued.drain(before..) {
                let alike = (label.attempts, label.penalty.map(|penalty| penalty.until));
                retries.entry(alike).or_insert_with(|| (label, Vec::new())).1.push(row);
            }
        }
        for (label, rows) in retries.into_values() {
            verdicts.queued.push(Parcel { label, ..parcel.select(rows.into_iter()) });
        }
    }

    /// Counts an attempt against records that are at fault together.
    pub(super) fn charge(
        &mut self,
        tally: &mut Tally,
        mut parcels: Vec<Parcel>,
        error: &RecordError,
        isolation: Isolation,
        verdicts: &mut Verdicts,
    ) {
        let (is_tick, is_mark_tick) =
            (parcels[0].batch.get(0).is_tick(), parcels[0].batch.get(0).is_mark_tick());
        let before = parcels.iter().map(|parcel| parcel.label.attempts).max().unwrap_or(0);
        let is_trap = error.kind.is_trap() && !is_tick;
        let health = &mut self.node_mut(tally.node).health;
        let breaks = is_trap && before == 0 && health.trapped_on_first_attempt();
        let excused = is_trap && health.is_broken();
        if excused {
            health.broken_by = Some(error.kind);
            health.backoff_cause = Some(error.shown().to_string().into());
        }
        let attempts = if excused { before } else { before.saturating_add(1) };
        parcels.iter_mut().for_each(|parcel| parcel.label.attempts = attempts);
        if breaks {
            let node = tally.wiring.spec.owner().clone();
            self.events.push_back(Event::Broken {
                node,
                records: BROKEN_AFTER,
                error: error.shown(),
            });
        }

        let settings = &tally.wiring.spec.settings;
        let is_retried = !is_tick && (excused || settings.retries(error.kind, attempts));
        if !is_retried && !is_mark_tick {
            return verdicts
                .failed
                .extend(parcels.into_iter().map(|parcel| (parcel, error.clone())));
        }
        let penalty = error.penalty.unwrap_or_else(|| settings.penalty_after(attempts));
        let held = excused || is_mark_tick || settings.hold.contains(&error.kind);
        let count = parcels.iter().map(Parcel::len).sum();
        self.tell(
            tally,
            parcels[0].batch.get(0),
            Some(parcels[0].first_id()),
            count,
            error,
            Consequence::Retry { attempts, penalty, held },
        );
        for mut parcel in parcels {
            parcel.label.isolation = isolation;
            self.penalize(tally, &mut parcel, Some(error), tally.now + penalty);
            verdicts.queued.push(parcel);
        }
    }

    pub(super) fn penalize(
        &mut self,
        tally: &mut Tally,
        parcel: &mut Parcel,
        error: Option<&RecordError>,
        until: Time,
    ) {
        let node = self.node_mut(tally.node);
        let is_aside = error.is_some_and(|error| node.retries_aside(parcel, error));
        parcel.label.penalty = Some(Penalty { until, after_error: error.is_some(), is_aside });
        parcel.label.gets_whole_time = false;
        node.stats.penalties += parcel.len() as u64;
        if self.tells_steps {
            let error = error.map(RecordError::shown);
            let note = Note::Retry { error, attempts: parcel.label.attempts, until };
            tally.notes.extend(parcel.tags.iter().map(|tag| (tag.id, note.clone())));
        }
    }

    /// What the way that the trigger ended means for the node itself.
    fn recover(&mut self, tally: &Tally, report: &Report, past: Past, offered: usize) {
        let name = tally.wiring.spec.owner().clone();
        let Node { health, stats, load, .. } =
            self.nodes.get_mut(&tally.node).expect("it has a session");
        stats.rollbacks +=
            u64::from(report.ending != Ending::Returned || report.rolled_back.is_some());
        let cause = match &report.ending {
            Ending::Returned | Ending::Error(_) => return,
            Ending::Trap(error) => {
                stats.traps += 1;
                if past == Past::New
                    && offered > 1
                    && matches!(error.kind, ErrorKind::Timeout | ErrorKind::Memory)
                {
                    health.hit_limit(offered);
                }
                if offered == 1 && error.kind == ErrorKind::Timeout {
                    health.timing.record_timed_out(tally.now);
                }
                let are_others_waiting = load.ready > 0;
                let rests = if health.is_broken() {
                    // Good records may wait behind a burst of bad ones, and only trying them tells.
                    !health.may_search_on() || (past == Past::Trapped && !are_others_waiting)
                } else {
                    // Narrowing down and retries start no backoff. If they did, one poison record in
                    // a thousand would keep the node resting most of the time.
                    past == Past::New
                };
                if !rests {
                    return;
                }
                // A burst that spans many batches would otherwise cost the longest backoff for each.
                if are_others_waiting {
                    health.reset_backoff();
                }
                error.shown().to_string()
            }
            Ending::Shortage(Shortage::Displaced) => return,
            // A batch that the present limit has not cut would come back unchanged, without a rest.
            Ending::Shortage(Shortage::NoRoom(_))
                if (2..=health.batch_limit.unwrap_or(usize::MAX)).contains(&offered) =>
            {
                return health.hit_limit(offered);
            }
            Ending::Fault(fault) | Ending::Shortage(Shortage::NoRoom(fault)) => {
                self.events.push_back(Event::Fault { node: name.clone(), fault: fault.clone() });
                fault.to_string()
            }
        };
        let duration = health.back_off(tally.now, tally.wiring.spec.settings.backoff, cause.into());
        self.events.push_back(Event::Backoff { node: name, duration });
    }

    pub(super) fn carry_out(&mut self, tally: &mut Tally, verdicts: Verdicts) {
        self.with_queue(tally.node, tally.lane, |queue| queue.insert(verdicts.queued));
        let batch = Batch::concat(verdicts.failed.iter().map(|(parcel, _)| &parcel.batch));
        let mut failures = Vec::with_capacity(batch.len());
        for (Parcel { tags, label, .. }, error) in verdicts.failed {
            for tag in tags.iter() {
                let (row, attempts) = (failures.len(), label.attempts);
                failures.push(Failure {
                    row,
                    id: Some(tag.id),
                    ticket: tag.ticket,
                    error: error.clone(),
                    attempts,
                    came_by: Some(label.came_by.clone()),
                });
            }
        }
        failures.sort_by_key(|failure| failure.id);
        let records = batch.iter().filter(|record| !record.is_tick());
        let stats = &mut self.node_mut(tally.node).stats;
        stats.records_in += records.count() as u64;
        stats.bytes_in += batch.content_size();
        self.fail(tally, &batch, failures);
    }

    /// Sends these rows of `batch` to `failure` with the `error.*` attributes, and drops ticks.
    pub(super) fn fail(&mut self, tally: &mut Tally, batch: &Batch, failures: Vec<Failure>) {
        let spec = tally.wiring.spec.clone();
        let mut assembler = Assembler::new(batch, failures.len());
        let (mut tickets, mut parents, mut quotes_sensitive) = (Vec::new(), Vec::new(), Vec::new());
        for Failure { row, id, ticket, error, attempts, came_by } in &failures {
            if self.tells_steps {
                let note = Note::Failed { error: error.shown(), attempts: *attempts };
                tally.notes.extend(id.map(|id| (id, note)));
            }
            if batch.get(*row).is_tick() {
                if batch.get(*row).is_mark_tick() {
                    self.end_mark_tick(tally.node, tally.lane, false);
                } else {
                    self.drop_failed_tick(tally.node, tally.lane, error);
                }
                self.tell(tally, batch.get(*row), *id, 1, error, Consequence::TickDropped);
                continue;
            }
            // This is the id that the record gets below, on its way to `failure`.
            let failed = FlowFileId(self.next_flowfile + tickets.len() as u64);
            let consequence = Consequence::Failed { attempts: *attempts };
            self.tell(tally, batch.get(*row), Some(failed), 1, error, consequence);
            let mut attributes = Pairs::default();
            attributes.push_row();
            for (name, value) in [
                (ERROR_KIND, Some(error.kind.name())),
                (ERROR_MESSAGE, Some(&*error.message)),
                (ERROR_PROCESSOR, Some(&**spec.owner())),
                (ERROR_PLUGIN, spec.plugin.as_deref()),
                (ERROR_ATTEMPTS, Some(itoa::Buffer::new().format(*attempts))),
            ] {
                attributes.push_entry(name.as_bytes(), value.map(str::as_bytes));
            }
            if let Some(entry) = from_entry(&spec, batch.get(*row), came_by.as_deref()) {
                attributes.push_entry(ERROR_FROM.as_bytes(), Some(entry));
            }
            assembler.push(*row);
            assembler.edit_last(
                &[*row as u32],
                &Edits { first_attributes: Some((&attributes, 0)), ..Edits::default() },
            );
            tickets.push(*ticket);
            parents.extend(*id);
            quotes_sensitive.push(error.is_sensitive);
        }

        let failure = tally.wiring.failure();
        let is_read = !tally.wiring.routes[failure].readers.is_empty();
        assert!(is_read || spec.drops_failure || tickets.is_empty(), "a graph loses no failure");
        // The records of a group fail with one message, which may quote any of them.
        let batch = assembler.finish().marked_sensitive_where(|row| quotes_sensitive[row]);
        let parents = Parents::single(parents);
        self.ship(
            tally,
            failure,
            Shipment {
                batch,
                tickets: tickets.into_iter().collect(),
                parents,
                ..Shipment::default()
            },
        );
        let ledger = &mut self.lane_mut(tally.lane).ledger;
        failures.iter().for_each(|failure| ledger.release(failure.ticket));
    }

    pub(super) fn expiry_due(&self, node: &Node) -> Option<Time> {
        let settings = node.settings();
        let expire =
            settings.queue.expire.filter(|_| !settings.hold.contains(&ErrorKind::Expired))?;
        let mut readers = node.wiring.routes[node.wiring.failure()].readers.iter();
        let is_blocked =
            readers.any(|reader| !reader.closes_cycle && self.nodes[&reader.node].is_full());
        let oldest = node.queues.values().filter_map(|queue| queue.oldest).min()?;
        (!is_blocked && node.edit != super::node::Edit::Frozen).then_some(oldest + expire)
    }

    pub(super) fn expire(&mut self, node_id: NodeId, now: Time) {
        let node = &self.nodes[&node_id];
        let Some(expire) = node.settings().queue.expire else { return };
        if self.expiry_due(node).is_none_or(|due| now < due) {
            return;
        }
        let error =
            RecordError::new(ErrorKind::Expired, format!("it was queued for more than {expire:?}"));
        let limit = Time::from_nanos(now.as_nanos().saturating_sub(expire.as_nanos() as u64));
        let wiring = node.wiring.clone();
        let old = node
            .queues
            .iter()
            .filter(|(_, queue)| queue.oldest.is_some_and(|oldest| oldest <= limit));
        for lane in old.map(|(&lane, _)| lane).collect::<Vec<_>>() {
            let old = self.with_queue(node_id, lane, |queue| queue.take_arrived_by(limit));
            let failed = old.into_iter().map(|parcel| (parcel, error.clone())).collect();
            let mut tally = Tally::new(node_id, wiring.clone(), lane, now);
            self.carry_out(&mut tally, Verdicts { queued: Vec::new(), failed });
            self.conclude(tally);
        }
    }

    fn tell(
        &mut self,
        tally: &mut Tally,
        record: Record<'_>,
        flowfile: Option<FlowFileId>,
        records: usize,
        error: &RecordError,
        consequence: Consequence,
    ) {
        match consequence {
            Consequence::Failed { .. } => tally.attempts.failed += records as u64,
            Consequence::Retry { .. } => tally.attempts.retried += records as u64,
            Consequence::TickDropped => tally.attempts.failed_ticks += 1,
            Consequence::Narrowing => {}
        }
        tally.troubles += 1;
        if tally.troubles <= MAX_TROUBLES {
            let (node, origin) = (tally.wiring.spec.owner().clone(), record.shown_origin());
            let trouble =
                Trouble { node, error: error.shown(), origin, flowfile, records, consequence };
            tally.last_error = Some(trouble.error.clone());
            return self.events.push_back(Event::Trouble(trouble));
        }
        match consequence {
            Consequence::Failed { .. } => tally.untold_failed += records,
            Consequence::Retry { .. } => tally.untold_penalized += records,
            Consequence::Narrowing | Consequence::TickDropped => {}
        }
    }
}

/// The `from` entry by which a record came to a node with `partition-by` or `event-time`, if the node
/// has several. A replay needs it to choose the filters.
fn from_entry<'a>(
    node: &NodeSpec,
    record: Record<'a>,
    came_by: Option<&'a str>,
) -> Option<&'a [u8]> {
    let inputs = &node.keying.as_ref().filter(|keying| keying.inputs.len() > 1)?.inputs;
    let entry =
        if node.part_of.is_some() { came_by?.as_bytes() } else { record.event()?.came_from };
    inputs.iter().any(|input| input.entry().as_bytes() == entry).then_some(entry)
}
