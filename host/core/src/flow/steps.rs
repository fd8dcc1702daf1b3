//! Telling provenance what a session did.
//!
//! Steps are about the users' records. Packs are in none, and nor is a mark tick from which nothing came,
//! so a flow that is idle tells no steps.

use super::routing::Tally;
use super::{Flow, Running};
use crate::keyed::SentAs;
use crate::{Event, FlowFileId, Note, Parents, PartKind, Role, Step, Transfer, Transport};

impl Flow {
    pub(super) fn tell_step(&mut self, mut tally: Tally) {
        if !self.tells_steps || tally.wiring.spec.is_part(PartKind::Crossing) {
            return;
        }
        if tally.wiring.spec.is_part(PartKind::Unpack) {
            self.leave_out_packs(&mut tally);
        }
        let Tally { wiring, role, lane, now, transfers, removed, mut notes, .. } = tally;
        if transfers.is_empty() && removed.is_empty() && notes.is_empty() {
            return;
        }
        let offset = self.clock_offset();
        for (_, note) in &mut notes {
            if let Note::Retry { until, .. } = note {
                *until = offset.to_system(*until);
            }
        }
        self.events.push_back(Event::Step(Step {
            at: offset.to_system(now),
            node: wiring.spec.name.clone(),
            role,
            lane: self.lanes[&lane].name.text().clone(),
            plugin: wiring.spec.plugin.clone().filter(|_| role == Role::Processor),
            transfers,
            removed,
            keeps_inputs: wiring.spec.keeps_inputs(),
            notes,
        }));
    }

    /// Makes each unpacked record the child of the flowfile that was packed, and not of its pack. One
    /// that another host has packed gets no parent.
    fn leave_out_packs(&self, tally: &mut Tally) {
        tally.notes.clear();
        let Some(all) = tally.transfers.pop() else { return };
        let is_local = tally.wiring.keying().transport == Transport::Local;
        let is_ours = |sent: &SentAs| is_local || sent.host == self.host_number;
        let mut start = 0;
        for neighbours in tally.sent_as.chunk_by_mut(|a, b| is_ours(a) == is_ours(b)) {
            let count: usize = neighbours.iter().map(|sent| sent.ids.len()).sum();
            let ours = neighbours.iter_mut().filter(|sent| is_ours(sent));
            let parents = ours.map(|sent| std::mem::take(&mut sent.ids)).reduce(|mut all, more| {
                all.extend(more);
                all
            });
            tally.transfers.push(Transfer {
                relationship: all.relationship.clone(),
                readers: all.readers.clone(),
                batch: match count == all.batch.len() {
                    true => all.batch.clone(),
                    false => all.batch.select(start..start + count),
                },
                first: FlowFileId(all.first.0 + start as u64),
                parents: Parents::single(parents.unwrap_or_default()),
                changes: Vec::new(),
                penalties: Default::default(),
            });
            start += count;
        }
    }
}

impl Running {
    /// The mark tick among the inputs, if it has not failed before. Provenance does not know of it yet.
    pub(super) fn new_mark_tick(&self) -> Option<FlowFileId> {
        self.wiring.spec.event_time()?;
        let mut untried = self.parcels.iter().filter(|parcel| parcel.label.attempts == 0);
        untried.find(|parcel| parcel.batch.get(0).is_mark_tick()).map(|parcel| parcel.first_id())
    }
}

impl Tally {
    /// Notes that the host has made this mark tick, if an output or an error came of it.
    pub(super) fn note_mark_tick(&mut self, tick: FlowFileId) {
        let has_output = self.transfers.iter().any(|it| it.parents.all().contains(&tick));
        if has_output || self.notes.iter().any(|(id, _)| *id == tick) {
            self.notes.insert(0, (tick, Note::Tick));
        } else {
            self.removed.retain(|&id| id != tick);
        }
    }
}
