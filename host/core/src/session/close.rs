//! Deciding what a session's calls come to, once its trigger has ended.

use foldhash::HashSet;

use super::{Abort, Decision, Fate, Produced, REMAINDER, Report, Rest, Session, Status, require};
use crate::Ending;

impl Session {
    pub fn close(mut self, mut ending: Ending) -> Report {
        if ending == Ending::Returned
            && let Err(broken) = self.commit_all()
        {
            ending = broken.into();
        }
        let mut fates = self.fates(&ending);
        if let Err(broken) = self.keep_key_order(&mut fates) {
            ending = broken.into();
            fates.fill(Fate::Suspect);
            self.counters.clear();
        }

        let settled = |input: u32| fates[input as usize] == Fate::Settled;
        self.errors.retain(|&input, _| fates[input as usize] == Fate::Failed);
        self.writes.retain(settled);
        // A guest that only writes would otherwise leave its table's backlog to grow.
        self.offer.table.iter().for_each(|table| table.apply_backlog());
        self.reported.retain(|reported| reported.forced || settled(reported.input));

        // Asking again at once would get the same answer.
        let got_nowhere = fates.iter().all(|&fate| fate == Fate::Untouched);
        if ending == Ending::Returned && (got_nowhere || self.rolled_back == Some(None)) {
            let duration = self.offer.node.settings.yield_for;
            self.rest.get_or_insert(Rest { duration, reason: None });
        }

        if self.offer.marks_forks {
            self.mark_forks();
        }
        let (outputs, remainder) = (self.produce(&fates), self.produce_remainder(&fates));
        let part_result = self.part_result.take().filter(|_| ending == Ending::Returned);
        let retried =
            self.errors.iter().filter(|(row, error)| self.will_retry(**row as usize, error));
        let retried = retried.map(|(&row, _)| row).collect();
        let counters = self.counters.into_iter().map(|(name, count)| (name, count.checkpointed));
        Report {
            session: self.offer.id,
            outputs,
            remainder,
            fates,
            errors: self.errors,
            retried,
            writes: self.writes.into(),
            counters: counters.filter(|(_, amount)| *amount > 0).collect(),
            reported: self.reported,
            rolled_back: self.rolled_back.filter(|_| ending == Ending::Returned),
            rest: self.rest,
            ending,
            fresh: true,
            destination: self.destination,
            full_at: self.full_at,
            wants_tick_again: self.wants_tick_again,
            part_result,
        }
    }

    /// Closes a sink's session. The `written` inputs go to `success`, and those that are neither
    /// written nor failed stay queued, wherever in the batch they are.
    pub fn close_delivery(mut self, written: &[u32]) -> Report {
        let outcome = self.transfer(written).and_then(|()| self.commit());
        self.claimed = 0;
        self.close(outcome.map_or_else(Ending::from, |()| Ending::Returned))
    }

    fn commit_all(&mut self) -> Result<(), Abort> {
        let forgotten =
            self.status[..self.claimed].iter().position(|status| status.decision.is_none());
        if let Some(input) = forgotten.filter(|_| self.rolled_back.is_none()) {
            return Err(Abort::Contract(format!(
                "input {input} was claimed, and then neither transferred, removed nor failed"
            )));
        }
        self.commit()
    }

    fn fates(&self, ending: &Ending) -> Vec<Fate> {
        // Usually every input is settled. This pass has no branches, so it finds that out quickly.
        let is_settled = |it: &Status| it.checkpointed & (it.decision == Some(Decision::Settled));
        if self.status.iter().fold(true, |all, status| all & is_settled(status)) {
            return vec![Fate::Settled; self.status.len()];
        }
        let fate = |(input, status): (usize, &Status)| match (status.decision, ending) {
            (Some(Decision::Settled), _) if status.checkpointed => Fate::Settled,
            (Some(Decision::Failed), _) if status.checkpointed => Fate::Failed,
            // SDKs claim in bulk, so the guest may have died of a record that it had not claimed.
            (_, Ending::Error(_) | Ending::Trap(_)) => Fate::Suspect,
            (_, Ending::Returned) if input < self.claimed => Fate::RolledBack,
            _ => Fate::Untouched,
        };
        self.status.iter().enumerate().map(fate).collect()
    }

    /// Puts back each input that would overtake an earlier one with its key.
    fn keep_key_order(&self, fates: &mut [Fate]) -> Result<(), Abort> {
        if all_are(fates, Fate::Settled) {
            return Ok(());
        }
        let leaves = |row: usize, fate: Fate| match fate {
            Fate::Settled => true,
            Fate::Failed => !self.will_retry(row, &self.errors[&(row as u32)]),
            _ => false,
        };
        let decided = |fate: &Fate| matches!(fate, Fate::Settled | Fate::Failed);
        let end = fates.iter().rposition(decided).map_or(0, |last| last + 1);
        let mut staying = HashSet::default();
        let mut put_back = HashSet::default();
        for (row, fate) in fates[..end].iter_mut().enumerate() {
            if staying.is_empty() && leaves(row, *fate) {
                continue;
            }
            let Some(key) = self.ordering_key(row) else { continue };
            if staying.contains(key) && decided(fate) {
                if std::mem::replace(fate, Fate::Untouched) == Fate::Settled {
                    put_back.insert(row as u32);
                }
            } else if !leaves(row, *fate) {
                staying.insert(key);
            }
        }
        if put_back.is_empty() {
            return Ok(());
        }

        let parents = &self.outputs.parents;
        let merged = (0..parents.len()).map(|output| parents.of(output)).filter(|of| of.len() > 1);
        let mut entangled = merged.flatten().chain(self.writes.all.iter().map(|(input, _)| input));
        require!(
            !entangled.any(|input| put_back.contains(input)),
            "an input was merged or wrote state ahead of an earlier one with its key, which stays queued"
        );
        Ok(())
    }

    fn produce_remainder(&self, fates: &[Fate]) -> Option<Produced> {
        let (staged, output) = (&self.outputs, [self.outputs.remainder?]);
        let parents = staged.parents.select(&output);
        (fates[parents.of(0)[0] as usize] == Fate::Settled).then(|| {
            let (batch, changes) = staged.assemble(self.batch(), &output);
            let (relationship, penalties) = (REMAINDER as usize, Default::default());
            Produced { relationship, batch, parents, changes, penalties }
        })
    }

    fn produce(&self, fates: &[Fate]) -> Vec<Produced> {
        let staged = &self.outputs;
        let mut kept = vec![Vec::new(); self.offer.node.relationships.len()];
        match staged.relationships[..] {
            [only, ..]
                if only != REMAINDER
                    && all_are(&staged.relationships, only)
                    && all_are(fates, Fate::Settled) =>
            {
                kept[only as usize].extend(0..staged.relationships.len() as u32);
            }
            _ => {
                for (output, &relationship) in staged.relationships.iter().enumerate() {
                    if relationship != REMAINDER
                        && fates[staged.parents.of(output)[0] as usize] == Fate::Settled
                    {
                        kept[relationship as usize].push(output as u32);
                    }
                }
            }
        }
        let produce = |(relationship, outputs): (usize, Vec<u32>)| {
            let (batch, changes) = staged.assemble(self.batch(), &outputs);
            let parents = staged.parents.select(&outputs);
            let penalized = staged.penalties.iter();
            let penalties = penalized
                .filter_map(|(output, &penalty)| {
                    Some((outputs.binary_search(output).ok()?, penalty))
                })
                .collect();
            Produced { relationship, batch, parents, changes, penalties }
        };
        kept.into_iter()
            .enumerate()
            .filter(|(_, outputs)| !outputs.is_empty())
            .map(produce)
            .collect()
    }
}

/// It has no early exit, so that it is vectorized.
pub(crate) fn all_are<T: Copy + PartialEq>(values: &[T], wanted: T) -> bool {
    values.iter().fold(true, |all, &value| all & (value == wanted))
}
