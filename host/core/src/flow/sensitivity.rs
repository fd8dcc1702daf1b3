//! How sensitivity travels through the flow.
//!
//! The mark is part of a record's row, so whatever only moves a record keeps it. This module has
//! the places where it changes. A record gains it on entering a node that says `sensitive: true`.
//! An output has the marks of all its parents, and loses them only if its content is new and the
//! node says `sensitive: false`.
//!
//! No [`Event`] and no [`Condition`](crate::Condition) holds text that may quote a sensitive record,
//! so those who log, store or serve them need not know of this. The whole text of an error goes
//! only into the failed record's `error.message`, where the record's own mark hides it.

use super::{Failing, Flow, Running};
use crate::session::Produced;
use crate::{
    Arrival, Batch, Ending, Event, FlowFileId, HIDDEN, NodeId, PartKind, Record, Report, Role,
    Sensitivity, change,
};

impl Flow {
    /// Says that sensitive records of an earlier run may have left something in the node's state.
    pub fn mark_state_sensitive(&mut self, node: NodeId) {
        let node = self.node_mut(node);
        node.may_remember_sensitive |= node.wiring.spec.stateful;
    }

    /// Every flowfile so far has a lower id than this.
    pub fn next_flowfile_id(&self) -> FlowFileId {
        FlowFileId(self.next_flowfile)
    }

    /// An edit has made the node one that sensitive records can reach. The records that it has were
    /// read before anything marked them, so they are all taken to be sensitive.
    pub(super) fn become_sensitive(&mut self, node_id: NodeId) {
        for lane in self.nodes[&node_id].queues.keys().copied().collect::<Vec<_>>() {
            self.with_queue(node_id, lane, |queue| queue.mark_sensitive());
        }
        for running in self.sessions.values_mut().filter(|running| running.node == node_id) {
            running.batch = running.batch.marked_sensitive().into();
            for parcel in &mut running.parcels {
                parcel.batch = parcel.batch.marked_sensitive();
            }
        }
        let next = self.next_flowfile_id();
        let node = self.node_mut(node_id);
        node.sensitive_below = next;
        if node.wiring.spec.role == Role::Processor {
            let said = [&mut node.health.waiting_for, &mut node.health.backoff_cause];
            said.into_iter().flatten().for_each(|text| *text = HIDDEN.into());
        } else {
            // A sink's reason may name a record's attribute. Its next try gives one that does not.
            node.health.waiting_for = None;
        }
        if let Some(Failing { last_error, .. }) = &mut node.health.failing {
            last_error.mark_sensitive();
            *last_error = last_error.shown();
        }
        let node = node.wiring.spec.owner().clone();
        self.events.push_back(Event::BecameSensitive { node });
    }

    /// Marks the records that enter the flow at this node, and the errors of those that are unreadable.
    pub(super) fn mark_arrival(&self, node: NodeId, arrival: &mut Arrival) {
        let (node, Arrival { batch, failed, history, .. }) = (&self.nodes[&node], arrival);
        // A pack may have sensitive records in it. Each gets its own mark back when it is unpacked.
        if node.wiring.spec.is_sensitive() || node.wiring.spec.is_part(PartKind::Crossing) {
            *batch = batch.marked_sensitive();
            failed.iter_mut().for_each(|(_, error)| error.mark_sensitive());
        } else if !history.is_empty() && node.sensitive_below > FlowFileId(0) {
            // They may have been read from the data directory before the edit was noted there.
            *batch = batch.marked_sensitive_where(|row| history[row].id < node.sensitive_below);
        }
    }

    /// Marks a session's outputs and errors, and hides what else its guest has said.
    pub(super) fn pass_on_sensitivity(&mut self, running: &Running, report: &mut Report) {
        let (spec, inputs) = (&running.wiring.spec, &running.batch);
        if spec.is_part(PartKind::Unpack) {
            return;
        }
        let node = self.node_mut(running.node);
        node.may_remember_sensitive |= inputs.has_sensitive();
        let state_is_sensitive = spec.stateful && node.may_remember_sensitive;
        if inputs.has_sensitive() || state_is_sensitive {
            let clears = spec.clears_sensitivity();
            let rule = OutputRule { inputs, clears, taints: state_is_sensitive && !clears };
            for Produced { batch, parents, changes, .. } in &mut report.outputs {
                *batch = batch.with_sensitivity(|row, output| {
                    rule.apply(output, parents.of(row), changes[row])
                });
            }
            // A remainder is the rest of an input, which the node has yet to make anything of.
            if let Some(Produced { batch, parents, .. }) = &mut report.remainder {
                let (rule, all) =
                    (OutputRule { clears: false, ..rule }, change::CONTENT | change::ATTRIBUTES);
                *batch = batch.with_sensitivity(|_, rest| rule.apply(rest, parents.of(0), all));
            }
        }
        if !inputs.has_sensitive() {
            return;
        }

        let is_sensitive = |input: u32| inputs.get(input as usize).is_sensitive();
        for (_, error) in report.errors.iter_mut().filter(|(input, _)| is_sensitive(**input)) {
            error.mark_sensitive();
        }
        if let Ending::Error(error) | Ending::Trap(error) = &mut report.ending {
            error.mark_sensitive();
        }
        for reported in report.reported.iter_mut().filter(|it| is_sensitive(it.input)) {
            reported.uri = HIDDEN.into();
        }
        // A sink yields for an outage, which is no record's fault and is worth seeing. A guest's
        // reason is any text that it likes.
        if let Some(reason) = report.reason_mut().filter(|_| spec.role == Role::Processor) {
            *reason = HIDDEN.into();
        }
    }
}

/// What decides the sensitivity of one session's outputs.
struct OutputRule<'a> {
    inputs: &'a Batch,
    /// New content is not sensitive.
    clears: bool,
    /// Whatever the guest writes into an output is sensitive, since it may come from such state.
    taints: bool,
}

impl OutputRule<'_> {
    /// `changes` has the output's [`change`] bits.
    fn apply(&self, output: Record<'_>, parents: &[u32], changes: u8) -> Sensitivity {
        if self.clears && changes & change::CONTENT != 0 {
            return Sensitivity::None;
        }
        let parent = |&input: &u32| self.inputs.get(input as usize);
        let inherited = parents.iter().map(|input| parent(input).sensitivity()).max();
        let sets_origin =
            || changes & change::ATTRIBUTES != 0 && output.has_new_origin(parent(&parents[0]));
        match inherited.unwrap_or_default() {
            Sensitivity::None if !self.taints || changes == 0 => Sensitivity::None,
            _ if sets_origin() => Sensitivity::ContentAndOrigin,
            inherited => inherited.max(Sensitivity::Content),
        }
    }
}
