//! Which failures a command is about.

use std::collections::BTreeSet;

use anyhow::anyhow;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use headrace_connectors::units::Span;
use headrace_core::{ErrorKind, Time};
use headrace_store::{Failure, Filter, Visitor};

use crate::exit::Error;
use crate::stored::{self, Location};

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
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Only what failed before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
}

/// At least one failure.
pub struct Selected {
    pub visitor: Visitor,
    pub filter: Filter,
    pub records: u64,
    /// Where they failed.
    pub nodes: BTreeSet<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        let Self { location: _, ids, node, kind, since, until } = self;
        ids.is_empty() && node.is_empty() && kind.is_empty() && since.or(*until).is_none()
    }

    /// `None`, with a note that says why, if nothing matches.
    pub fn select(&self) -> Result<Option<Selected>, Error> {
        let Some(visitor) = self.location.visit()? else { return Ok(None) };
        let failures = visitor.failures();
        for &id in &self.ids {
            if failures.count(&Filter { ids: vec![id], ..Filter::default() })?.is_empty() {
                let cause =
                    anyhow!("there is no failure {id}: it may have been replayed or dropped");
                return Err(Error::bad_input(cause));
            }
        }
        let (ids, nodes, kinds) = (self.ids.clone(), self.node.clone(), self.kind.clone());
        let filter = Filter { ids, nodes, kinds, since: self.since, until: self.until };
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
        let records = counts.iter().map(|(.., count)| count).sum();
        let nodes = counts.into_iter().map(|(node, ..)| node).collect();
        Ok(Some(Selected { visitor, filter, records, nodes }))
    }
}

impl Selected {
    /// Visits the first `limit`, oldest first.
    pub fn for_each(
        &self,
        limit: Option<usize>,
        mut visit: impl FnMut(&Failure) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let failures = self.visitor.failures().list(&self.filter)?;
        failures.take(limit.unwrap_or(usize::MAX)).try_for_each(|failure| visit(&failure?))
    }
}

fn kinds() -> impl TypedValueParser<Value = ErrorKind> {
    PossibleValuesParser::new(ErrorKind::ALL.map(ErrorKind::name))
        .try_map(|name| ErrorKind::from_name(&name).ok_or("not a kind of error"))
}

fn time(text: &str) -> Result<Time, &'static str> {
    let moment = ["", ":00", "T00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok());
    if let Some(moment) = moment {
        return Ok(moment.into());
    }
    let Span(ago) = text.trim_end_matches(" ago").parse().map_err(
        |_| "write how long ago, such as 2h, or a time in UTC, such as 2025-06-01T12:00:00Z",
    )?;
    Ok(Time::default() + stored::now().since(Time::default() + ago))
}
