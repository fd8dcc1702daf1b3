//! A flow's dead letters, as failures.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use headrace_connector::dead_letters::{DeadLetter, DeadLetters, LetterId};
use headrace_core::attribute::ERROR_KIND;
use headrace_plan::DeadLetterSink;
use headrace_store::{Failure, Filter};

use crate::exit::Error;
use crate::output;

/// The dead letters that a command is about.
pub struct Letters {
    pub sink: DeadLetterSink,
    pub place: Box<dyn DeadLetters>,
    /// With none, any letter may match.
    pub ids: Vec<LetterId>,
    pub filter: Filter,
    /// Whether to select those that have been replayed or dropped, in place of the others.
    pub are_handled: bool,
}

pub struct Letter {
    pub id: LetterId,
    /// Its `lane` is empty if the letter does not say where it failed.
    pub failure: Failure,
}

/// Numbers of failures, by node and kind.
pub type Counts = BTreeMap<(String, String), u64>;

impl Letters {
    pub fn name(&self) -> &str {
        self.place.name()
    }

    /// Those that match, oldest first.
    pub fn matching(&self) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Letter>>> {
        let if_matching = |letter: anyhow::Result<Letter>| -> anyhow::Result<_> {
            let letter = letter?;
            Ok(self.filter.matches(&letter.failure)?.then_some(letter))
        };
        Ok(self.candidates()?.map(if_matching).filter_map(Result::transpose))
    }

    /// Counts those that match, and those that would with no filter. An id that names none is an error.
    pub fn count(&self) -> Result<(Counts, Counts), Error> {
        let (mut matching, mut all) = (Counts::new(), Counts::new());
        let mut missing = BTreeSet::from_iter(&self.ids);
        for letter in self.candidates()? {
            let Letter { id, failure } = letter?;
            missing.remove(&id);
            let kind = failure.record().attribute(ERROR_KIND).unwrap_or_default().into_owned();
            let key = (failure.node.clone(), kind);
            if self.filter.matches(&failure)? {
                *matching.entry(key.clone()).or_default() += 1;
            }
            *all.entry(key).or_default() += 1;
        }
        if let Some(&&id) = missing.first() {
            let name = self.name();
            return Err(Error::bad_input(match (self.place.is_handled(id), self.are_handled) {
                (true, false) => anyhow!(
                    "the dead letter {id} has been replayed or dropped. Give --handled to select it \
                     all the same"
                ),
                (false, true) => anyhow!("{name} has no handled dead letter {id} of this flow"),
                _ => anyhow!("{name} has no dead letter {id} of this flow"),
            }));
        }
        Ok((matching, all))
    }

    pub fn warn_of_unsettled(&self) {
        if let unsettled @ 1.. = self.place.unsettled() {
            tracing::warn!(
                "a `headrace failures replay` is still running or was interrupted, and has claimed \
                 {}. They count as handled until it is run again with the same data directory",
                output::count(unsettled as usize, "dead letter")
            );
        }
    }

    /// The flow's letters that `ids` and `are_handled` select.
    fn candidates(&self) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Letter>>> {
        let all = self.place.read(&self.ids).map_err(|error| self.sink.explain(error))?;
        let ids = BTreeSet::from_iter(&self.ids);
        Ok(all.filter_map(move |letter| match letter {
            Err(error) => Some(Err(self.sink.explain(error))),
            Ok(letter) if !ids.is_empty() && !ids.contains(&letter.id) => None,
            Ok(letter) if self.place.is_handled(letter.id) != self.are_handled => None,
            Ok(letter) => self.own(letter).map(Ok),
        }))
    }

    /// A letter that does not say whose it is counts as this flow's if the flow has its node.
    fn own(&self, DeadLetter { id, at, record, sender }: DeadLetter) -> Option<Letter> {
        let is_own = sender.as_ref().map(|sender| sender.flow.is_same_flow(&self.sink.flow));
        let failure =
            Failure::kept_elsewhere(at, sender.map(|it| it.lane).unwrap_or_default(), record);
        is_own
            .unwrap_or_else(|| self.sink.has_node(&failure.node))
            .then_some(Letter { id, failure })
    }
}
