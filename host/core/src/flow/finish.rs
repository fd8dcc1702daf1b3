//! Applying a session's report.

use std::iter::repeat_n;

use super::bounds::InSessions;
use super::routing::{Shipment, Tally};
use super::schedule::pace;
use super::{Flow, Running};
use crate::queue::{Label, Parcel, Tag, Tags};
use crate::runs::Runs;
use crate::session::{Fate, Produced, all_are};
use crate::ticket::Ticket;
use crate::{Batch, Ending, Event, FAILURE, MAX_COUNTERS, Note, Parents, Report, Role, Time};

/// The relationship that a remainder appears to have come by, as the guest sees it. No real
/// relationship can have this name.
const CAME_BY_REMAINDER: &str = "(remainder)";

impl Flow {
    /// Ends a session and applies its report. The report is ignored if the session's lane was withdrawn.
    pub fn finish(&mut self, report: Report, now: Time) {
        if let Some(report) = self.screen(report, now) {
            self.apply(report, now);
        }
    }

    pub(super) fn apply(&mut self, mut report: Report, now: Time) {
        let Some(running) = self.sessions.remove(&report.session) else { return };
        self.note_writes(&running, &report);
        self.vacate(&running, &report, now);
        self.pass_on_sensitivity(&running, &mut report);
        let mut tally = Tally::new(running.node, running.wiring.clone(), running.lane, now);
        let tags = Tags::of(&running.parcels);
        if self.tells_steps {
            tally.notes.extend(report.reported.drain(..).map(|reported| {
                let note = Note::Reported { event: reported.event, uri: reported.uri };
                (tags.ids.get(reported.input as usize), note)
            }));
        }

        let (settled, records) = self.commit(&mut tally, &running, &tags, &mut report);
        self.note_progress(&running, &report, settled, records, now);
        self.count_dead_letters(&running, &report);
        tally.attempts.passed = records as u64;
        tally.attempts.has_worked = settled > 0;
        tally.attempts.traps = u64::from(
            matches!(report.ending, Ending::Trap(_)) && !running.was_interrupted(&report),
        );
        let (node, version) = (running.node, running.version);
        let mark_tick = running.new_mark_tick().filter(|_| self.tells_steps);
        if settled < tags.len() || report.ending != Ending::Returned {
            self.take_back(&mut tally, running, report);
        }
        mark_tick.into_iter().for_each(|tick| tally.note_mark_tick(tick));
        self.conclude(tally);
        // The node was reloaded during the session, so any failure in it must not count against the
        // new version.
        if self.nodes[&node].version != version {
            self.forgive(node);
        }
    }

    fn vacate(&mut self, running: &Running, report: &Report, now: Time) {
        let lane = self.lane_mut(running.lane);
        lane.running_records -= running.batch.len();
        lane.other_bytes -= running.batch.weight();

        let node = self.node_mut(running.node);
        node.end_session(running.lane, InSessions::of(&running.parcels));
        node.stats.sessions += 1;
        node.stats.busy += now.since(running.began);
        node.health.timing.session_took(now.since(running.began));
        // Records that the guest did not get to are not charged to the rate.
        if let Some(rate) = running.wiring.spec.settings.rate
            && node.paced_until == running.began + pace(running.batch.len(), rate)
        {
            let tried = report.fates.iter().filter(|&&fate| fate != Fate::Untouched).count();
            node.paced_until = running.began + pace(tried, rate);
        }
    }

    /// Releases the tickets of the settled inputs, and sends their outputs on. Returns how many
    /// inputs were settled, and how many of those were records and not ticks.
    fn commit(
        &mut self,
        tally: &mut Tally,
        running: &Running,
        tags: &Tags,
        report: &mut Report,
    ) -> (usize, usize) {
        let tickets = &tags.tickets;
        self.record_takes(running, tickets, report);
        self.keep_outputs(running, tickets, report);
        self.count_for_roll(running, report);
        self.apply_part_result(tally, running, tags, report);

        let continued = report.remainder.take().map(|Produced { batch, parents, .. }| {
            let row = parents.of(0)[0] as usize;
            self.queue_remainder(running, row, tags.get(row), batch);
            row
        });

        let lane = &self.lanes[&running.lane];
        let may_have_tick =
            lane.ticking.contains(&running.node) || lane.has_mark_tick(running.node);
        if let [only] = &report.outputs[..]
            && only.parents.is_one_each_of(tags.len())
            && !may_have_tick
            && continued.is_none()
        {
            // Each input's hold passes to its one output, so no count changes.
            let produced = report.outputs.remove(0);
            self.send(tally, produced, tags, tickets.clone(), true);
            let stats = &mut self.node_mut(running.node).stats;
            stats.records_in += tags.len() as u64;
            stats.bytes_in += running.batch.content_size();
            return (tags.len(), tags.len());
        }

        let mut has_output = vec![false; tags.len()];
        for produced in std::mem::take(&mut report.outputs) {
            let repeats = produced.parents.all().chunk_by(|a, b| a == b);
            let parents = repeats.map(|repeats| (repeats[0] as usize, repeats.len()));
            if produced.parents.ends().is_empty() {
                let tickets = tickets.select(parents.inspect(|&(row, _)| has_output[row] = true));
                self.send(tally, produced, tags, tickets, false);
            } else {
                parents.for_each(|(row, _)| has_output[row] = true);
                let of_parents = produced.parents.map(|parent| tickets.get(parent as usize));
                let merges = self.lane_mut(running.lane).ledger.derive(of_parents);
                let tickets = merges.tickets(produced.batch.len());
                self.send(tally, produced, tags, tickets, true);
            }
        }

        let settled = match report.has_settled_all() {
            true => tickets.clone(),
            false => tickets.select(report.settled().map(|row| (row, 1))),
        };
        self.lane_mut(running.lane).ledger.release_all(&settled);
        let records = self.count_inputs(tally, running, report, (&has_output, continued));
        (settled.len(), records)
    }

    /// Notes the settled inputs in the node's statistics, in provenance and, if they are ticks, in the lane. Returns
    /// how many were records. An input that is `continued` counts only when its last remainder is done.
    fn count_inputs(
        &mut self,
        tally: &mut Tally,
        running: &Running,
        report: &Report,
        (has_output, continued): (&[bool], Option<usize>),
    ) -> usize {
        let spec = &running.wiring.spec;
        // What a part settles with no output has gone into a pack, or was a mark, and is not dropped.
        let may_drop = spec.part_of.is_none();
        let packs = running.wiring.packs(&self.lanes[&running.lane]);
        let are_all_done = report.has_settled_all() && continued.is_none();
        let is_done = |row: usize| report.fates[row] == Fate::Settled && continued != Some(row);
        let (mut records, mut bytes, mut without_output) = (0, 0, 0);
        let (mut end, mut had_tick, mut had_mark_tick) = (0, false, false);
        for Parcel { batch, tags, .. } in &running.parcels {
            let start = end;
            end += tags.len();
            let (done, done_bytes) = if are_all_done {
                (tags.len(), batch.content_size())
            } else {
                let done = (start..).zip(batch.iter()).filter(|(row, _)| is_done(*row));
                done.fold((0, 0), |(count, bytes), (_, it)| {
                    (count + 1, bytes + it.content().size())
                })
            };
            // Each tick is a parcel of its own.
            let tick = (tags.len() == 1).then(|| batch.get(0)).filter(|record| record.is_tick());
            match tick {
                None => (records, bytes) = (records + done, bytes + done_bytes),
                Some(tick) if tick.is_mark_tick() => had_mark_tick |= done > 0,
                Some(_) => had_tick |= done > 0,
            }
            if may_drop || (packs && tick.is_none()) {
                let is_dropping = may_drop && tick.is_none() && !spec.keeps_inputs();
                let has_output = &has_output[start..end];
                if are_all_done && all_are(has_output, false) {
                    without_output += if is_dropping { tags.len() } else { 0 };
                    if self.tells_steps {
                        tags.ids.append_to(&mut tally.removed);
                    }
                    continue;
                }
                let ended = (0..tags.len()).filter(|&row| !has_output[row] && is_done(start + row));
                without_output += if is_dropping { ended.clone().count() } else { 0 };
                if self.tells_steps {
                    tally.removed.reserve(tags.len());
                    tally.removed.extend(ended.map(|row| tags.ids.get(row)));
                }
            }
        }

        if had_tick {
            self.lane_mut(running.lane).ticking.remove(&running.node);
            let wants_another = report.wants_tick_again && !had_mark_tick;
            self.note_settled_tick(running.node, wants_another, tally.now);
        }
        if had_mark_tick {
            self.end_mark_tick(running.node, running.lane, !report.wants_tick_again);
        }
        let stats = &mut self.node_mut(running.node).stats;
        stats.records_in += records as u64;
        stats.bytes_in += bytes;
        stats.removed += without_output as u64;
        records
    }

    /// Counts the records that a sink has written and that another node has counted as failed.
    fn count_dead_letters(&mut self, running: &Running, report: &Report) {
        if running.wiring.spec.role != Role::Sink {
            return;
        }
        let (mut start, mut written) = (0, 0);
        for parcel in &running.parcels {
            if running.wiring.gets_only_failures || *parcel.label.came_by == *FAILURE {
                let fates = &report.fates[start..start + parcel.len()];
                written += fates.iter().filter(|&&fate| fate == Fate::Settled).count() as u64;
            }
            start += parcel.len();
        }
        self.node_mut(running.node).stats.dead_letters += written;
    }

    /// Queues what is left of the input in `row` under that input's id, which gives it the input's
    /// place in the queue and makes it the same record to provenance.
    fn queue_remainder(&mut self, running: &Running, row: usize, tag: Tag, batch: Batch) {
        let mut labels =
            running.parcels.iter().flat_map(|parcel| repeat_n(&parcel.label, parcel.len()));
        let arrived = labels.nth(row).expect("each input is in a parcel").arrived;
        let label = Label::new(CAME_BY_REMAINDER.into(), arrived);
        self.lane_mut(running.lane).ledger.hold(tag.ticket, 1);
        let parcel = Parcel { batch: batch.unpinned(), tags: Tags::one(tag), label };
        self.with_queue(running.node, running.lane, |queue| queue.insert([parcel]));
    }

    fn send(
        &mut self,
        tally: &mut Tally,
        produced: Produced,
        tags: &Tags,
        tickets: Runs<Ticket>,
        gives_holds: bool,
    ) {
        let Produced { relationship, batch, parents, changes, penalties } = produced;
        // Provenance leaves packs out, so what comes out of them gets other parents.
        let parents = if !self.tells_steps || !tally.sent_as.is_empty() {
            Parents::default()
        } else if parents.is_one_each_of(tags.len()) {
            let mut ids = Vec::new();
            tags.ids.append_to(&mut ids);
            Parents::single(ids)
        } else {
            parents.map(|parent| tags.ids.get(parent as usize))
        };
        self.ship(
            tally,
            relationship,
            Shipment { batch, tickets, gives_holds, penalties, parents, changes },
        );
    }

    fn note_progress(
        &mut self,
        running: &Running,
        report: &Report,
        settled: usize,
        records: usize,
        now: Time,
    ) {
        let name = || running.wiring.spec.owner().clone();
        let node = self.nodes.get_mut(&running.node).expect("a node with a session is not removed");
        let counters = &mut node.stats.counters;
        for (name, amount) in &report.counters {
            if counters.len() < MAX_COUNTERS || counters.contains_key(name) {
                let count = counters.entry(name.clone()).or_default();
                *count = count.saturating_add(*amount);
            }
        }

        let health = &mut node.health;
        if records > 0 && health.got_through(records) {
            self.events.push_back(Event::Recovered { node: name() });
        }
        let progressed = settled > 0 || !report.errors.is_empty();
        if progressed {
            health.reset_backoff();
        }
        if report.ending == Ending::Returned {
            health.completed_batch(running.batch.len());
        }

        if let Some(rest) = &report.rest {
            health.yield_until = health.yield_until.max(now + rest.duration);
            node.stats.yields += 1;
        }
        match report.rest.as_ref().and_then(|rest| rest.reason.as_ref()) {
            Some(reason) if health.waiting_for.as_ref() != Some(reason) => {
                health.waiting_for = Some(reason.clone());
                self.events.push_back(Event::Waiting { node: name(), reason: reason.clone() });
            }
            None if progressed && health.waiting_for.take().is_some() => {
                self.events.push_back(Event::Resumed { node: name() });
            }
            _ => {}
        }
    }
}
