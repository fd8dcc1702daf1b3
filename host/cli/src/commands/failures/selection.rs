//! Which failures a command is about.

use std::collections::BTreeSet;

use anyhow::anyhow;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use headrace_core::{ErrorKind, Time};
use headrace_plan::DeadLetterSink;
use headrace_sandbox::sanitize;
use headrace_store::{CommandAccess, Failure, Filter, View};

use super::id::Id;
use super::letters::{Counts, Letters};
use crate::exit::{Error, OrBadInput};
use crate::stored::{Location, parse_time};

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub location: Location,
    /// Only these failures, by the ids that `list` shows
    #[arg(value_name = "ID", value_delimiter = ',')]
    ids: Vec<Id>,
    /// Only what failed in this node. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
    /// Only errors of this kind. May be repeated
    #[arg(long, value_delimiter = ',', value_parser = kinds())]
    kind: Vec<ErrorKind>,
    /// Only what failed from this time on: 2h for two hours ago, or 2025-06-01 or
    /// 2025-06-01T12:00:00Z, in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Time>,
    /// Only what failed before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Time>,
    /// Only what was read here: a topic, a partition, a folder, a file or one record, such as
    /// orders/3 or orders.csv:17
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    origin: Option<String>,
    /// Only those with this text in their message, origin, content, key, headers or attributes, in
    /// upper or lower case
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// Only those with this cause, by the id that `causes` shows
    #[arg(long, value_name = "ID")]
    cause: Option<String>,
    /// Dead letters that have been replayed or dropped, in place of the others
    #[arg(long)]
    pub handled: bool,
}

/// Where a flow's failures are. It may have both, if it had no `failures` sink at first.
pub struct Places {
    /// `None` for a flow that has not run here.
    pub access: Option<CommandAccess>,
    pub letters: Option<Letters>,
}

/// The failures that a selection matched: those in the store, and then the dead letters.
pub struct Selected<'a> {
    /// Each is `None` if it has no match.
    pub store: Option<&'a CommandAccess>,
    pub letters: Option<&'a Letters>,
    /// For the store.
    pub filter: Filter,
    pub records: u64,
    /// Where they failed.
    pub nodes: BTreeSet<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        let Self { location: _, handled: _, ids, node, kind, since, until, origin, text, cause } =
            self;
        ids.is_empty()
            && node.is_empty()
            && kind.is_empty()
            && since.or(*until).is_none()
            && [origin, text, cause].iter().all(|given| given.is_none())
    }

    pub fn open(&self) -> Result<Places, Error> {
        let (flow, ids) =
            (&self.location.flow, Vec::from_iter(self.ids.iter().flat_map(Id::letter)));
        let needs_letters = self.handled || !ids.is_empty();
        let may_want_letters = needs_letters || (self.ids.is_empty() && flow.is_file());
        let letters = || -> Result<_, Error> {
            let Some(sink) = DeadLetterSink::of(flow).or_bad_input()? else { return Ok(None) };
            let (place, filter) = (sink.open()?, self.filter());
            Ok(Some(Letters { sink, place, ids, filter, are_handled: self.handled }))
        };
        match may_want_letters.then(letters).transpose().map(Option::flatten) {
            // Dead letters can be read on a machine that has never run the flow.
            Ok(letters @ Some(_)) => {
                Ok(Places { access: CommandAccess::open(&self.location.path())?, letters })
            }
            Ok(None) if needs_letters => Err(Error::bad_input(anyhow!(
                "{} has no `failures` sink whose dead letters can be read back",
                flow.display()
            ))),
            Ok(None) => Ok(Places { access: self.location.open_data()?, letters: None }),
            // The store stays within reach while the flow file is broken or a server is down.
            Err(error) => match CommandAccess::open(&self.location.path())? {
                Some(access) if !needs_letters && access.failures().totals()?.records > 0 => {
                    tracing::warn!("only the failure store is read, and no dead letter: {error}");
                    Ok(Places { access: Some(access), letters: None })
                }
                _ => Err(error),
            },
        }
    }

    /// `None`, with a note that says why, if nothing matches.
    pub fn select<'a>(&self, places: &'a Places) -> Result<Option<Selected<'a>>, Error> {
        let filter = self.filter();
        let wants_store = !self.handled && (self.ids.is_empty() || !filter.ids.is_empty());
        let store = places.access.as_ref().filter(|_| wants_store);
        let count = |filter: &Filter| -> Result<Counts, Error> {
            let counts = store.map(|store| store.failures().count(filter)).transpose()?;
            Ok(counts.into_iter().flatten().map(|(node, kind, it)| ((node, kind), it)).collect())
        };
        if store.is_none() && places.letters.is_none() {
            return Ok(None);
        }
        for &id in &filter.ids {
            if count(&Filter { ids: vec![id], ..Filter::default() })?.is_empty() {
                let cause =
                    anyhow!("there is no failure {id}: it may have been replayed or dropped");
                return Err(Error::bad_input(cause));
            }
        }
        let letters = places.letters.as_ref();
        letters.into_iter().for_each(Letters::warn_of_unsettled);
        let (of_letters, all_letters) =
            letters.map(Letters::count).transpose()?.unwrap_or_default();
        let of_store = count(&filter)?;
        if of_store.is_empty() && of_letters.is_empty() {
            let all_stored = count(&Filter::default())?;
            match (letters.map(Letters::name), all_stored.is_empty()) {
                (None, true) => tracing::info!("the failure store is empty"),
                (Some(_), true) => {}
                (_, false) => note_no_match("the store", &all_stored),
            }
            match letters.map(Letters::name) {
                Some(name) if all_letters.is_empty() => {
                    let state = if self.handled { "handled" } else { "unhandled" };
                    tracing::info!("{name} has no {state} dead letter of this flow");
                }
                Some(name) => note_no_match(name, &all_letters),
                None => {}
            }
            return Ok(None);
        }
        let counts = || of_store.iter().chain(&of_letters);
        Ok(Some(Selected {
            store: store.filter(|_| !of_store.is_empty()),
            letters: letters.filter(|_| !of_letters.is_empty()),
            filter,
            records: counts().map(|(_, count)| count).sum(),
            nodes: counts().map(|((node, _), _)| node.clone()).collect(),
        }))
    }

    fn filter(&self) -> Filter {
        Filter {
            ids: self.ids.iter().filter_map(Id::stored).collect(),
            nodes: self.node.clone(),
            kinds: self.kind.clone(),
            since: self.since,
            until: self.until,
            origin: self.origin.clone(),
            text: self.text.clone(),
            cause: self.cause.clone(),
            view: View::Whole,
            ..Filter::default()
        }
    }
}

impl Selected<'_> {
    /// Each place's failures, oldest first.
    pub fn failures(&self) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(Id, Failure)>>> {
        let stored = self.store.map(|store| store.failures().list(&self.filter)).transpose()?;
        let letters = self.letters.map(Letters::matching).transpose()?;
        let stored = stored
            .into_iter()
            .flatten()
            .map(|failure| failure.map(|it| (Id::Stored(it.id), it)).map_err(anyhow::Error::from));
        let letters = letters.into_iter().flatten();
        Ok(stored.chain(letters.map(|letter| letter.map(|it| (Id::Letter(it.id), it.failure)))))
    }

    /// Visits the first `limit`.
    pub fn for_each(
        &self,
        limit: Option<usize>,
        mut visit: impl FnMut(Id, &Failure) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.failures()?.take(limit.unwrap_or(usize::MAX)).try_for_each(|found| {
            let (id, failure) = found?;
            visit(id, &failure)
        })
    }
}

fn note_no_match(place: &str, all: &Counts) {
    let all = all.iter().map(|((node, kind), count)| format!("{count} {kind} in `{node}`"));
    tracing::info!("no failure matches; {place} has {}", sanitize(&Vec::from_iter(all).join(", ")));
}

fn kinds() -> impl TypedValueParser<Value = ErrorKind> {
    PossibleValuesParser::new(ErrorKind::ALL.map(ErrorKind::name))
        .try_map(|name| ErrorKind::from_name(&name).ok_or("not a kind of error"))
}
