//! Which failures a command is about.

use std::collections::BTreeSet;

use anyhow::anyhow;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use headrace_core::{ErrorKind, Time};
use headrace_store::{CommandAccess, Failure, Filter, View};

use crate::exit::Error;
use crate::stored::{Location, parse_time};

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub location: Location,
    /// Only these failures, by the ids that `list` shows
    #[arg(value_name = "ID", value_delimiter = ',')]
    ids: Vec<u64>,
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
}

/// The failures that a selection matched.
pub struct Selected {
    pub access: CommandAccess,
    pub filter: Filter,
    pub records: u64,
    /// Where they failed.
    pub nodes: BTreeSet<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        let Self { location: _, ids, node, kind, since, until, origin, text, cause } = self;
        ids.is_empty()
            && node.is_empty()
            && kind.is_empty()
            && since.or(*until).is_none()
            && [origin, text, cause].iter().all(|given| given.is_none())
    }

    /// `None`, with a note that says why, if nothing matches.
    pub fn select(&self) -> Result<Option<Selected>, Error> {
        let Some(access) = self.location.open_data()? else { return Ok(None) };
        let failures = access.failures();
        for &id in &self.ids {
            if failures.count(&Filter { ids: vec![id], ..Filter::default() })?.is_empty() {
                let cause =
                    anyhow!("there is no failure {id}: it may have been replayed or dropped");
                return Err(Error::bad_input(cause));
            }
        }
        let filter = Filter {
            ids: self.ids.clone(),
            nodes: self.node.clone(),
            kinds: self.kind.clone(),
            since: self.since,
            until: self.until,
            origin: self.origin.clone(),
            text: self.text.clone(),
            cause: self.cause.clone(),
            view: View::Whole,
            ..Filter::default()
        };
        let counts = failures.count(&filter)?;
        if counts.is_empty() {
            let all = failures.count(&Filter::default())?;
            let all: Vec<_> = all
                .iter()
                .map(|(node, kind, count)| format!("{count} {kind} in `{node}`"))
                .collect();
            match all.is_empty() {
                true => tracing::info!("the failure store is empty"),
                false => tracing::info!("no failure matches; the store has {}", all.join(", ")),
            }
            return Ok(None);
        }
        Ok(Some(Selected::new(access, filter, counts)))
    }
}

impl Selected {
    fn new(access: CommandAccess, filter: Filter, counts: Vec<(String, String, u64)>) -> Self {
        let records = counts.iter().map(|(.., count)| count).sum();
        let nodes = counts.into_iter().map(|(node, ..)| node).collect();
        Self { access, filter, records, nodes }
    }

    /// Leaves out the input that sources could not read, and returns how much of it there was.
    pub fn without_unreadable(self) -> Result<(Self, u64), Error> {
        let part = |unreadable| Filter { unreadable: Some(unreadable), ..self.filter.clone() };
        let unreadable = self.access.failures().count(&part(true))?;
        let counts = self.access.failures().count(&part(false))?;
        let filter = part(false);
        Ok((
            Self::new(self.access, filter, counts),
            unreadable.iter().map(|(.., count)| count).sum(),
        ))
    }

    /// Visits the first `limit`, oldest first.
    pub fn for_each(
        &self,
        limit: Option<usize>,
        mut visit: impl FnMut(&Failure) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let failures = self.access.failures().list(&self.filter)?;
        failures.take(limit.unwrap_or(usize::MAX)).try_for_each(|failure| visit(&failure?))
    }
}

fn kinds() -> impl TypedValueParser<Value = ErrorKind> {
    PossibleValuesParser::new(ErrorKind::ALL.map(ErrorKind::name))
        .try_map(|name| ErrorKind::from_name(&name).ok_or("not a kind of error"))
}
