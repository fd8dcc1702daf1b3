//! Choosing failures.
//!
//! SQLite tests what a row has columns for. The origin, the text and the cause are in the record, so
//! those are tested on each record that passes the rest.

use std::io::{self, Read};
use std::ops::RangeInclusive;

use headrace_core::attribute::ERROR_KIND;
use headrace_core::{Content, ErrorKind, Time};
use rusqlite::{Connection, named_params};

use super::{Failure, causes};
use crate::error::Cause;

/// Large content is searched in pieces of this size.
const WINDOW: u64 = 1 << 20;

/// Failures that match all of this. An empty list matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub ids: Vec<u64>,
    /// Only those with a lower id.
    pub before: Option<u64>,
    pub nodes: Vec<String>,
    pub kinds: Vec<ErrorKind>,
    pub since: Option<Time>,
    /// Exclusive.
    pub until: Option<Time>,
    /// A whole origin, or whole parts of one, such as `orders`, `orders/3` or `orders.csv`.
    pub origin: Option<String>,
    /// Occurs in the message, the origin, the content, the key, a header or an attribute's value,
    /// in upper or lower case.
    pub text: Option<String>,
    /// The id of a [`CauseGroup`](super::CauseGroup).
    pub cause: Option<String>,
    /// Whether it is input that its source could not read.
    pub unreadable: Option<bool>,
    /// What `origin`, `text` and `cause` get to see.
    pub view: View,
}

/// How much of a sensitive failure someone may learn, by reading it or by searching for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// Only what the log shows too.
    #[default]
    Masked,
    /// All of it, for someone who can read the data directory anyway.
    Whole,
}

impl Filter {
    /// Tests a failure that is [kept elsewhere](Failure::kept_elsewhere), on all but its id.
    pub fn matches(&self, failure: &Failure) -> io::Result<bool> {
        let kind = failure.record().attribute(ERROR_KIND).unwrap_or_default();
        Ok((self.nodes.is_empty() || self.nodes.contains(&failure.node))
            && (self.kinds.is_empty() || self.kinds.iter().any(|it| it.name() == kind))
            && self.since.is_none_or(|since| since <= failure.at)
            && self.until.is_none_or(|until| failure.at < until)
            && self.unreadable.is_none_or(|wanted| wanted == failure.is_unreadable())
            && self.matches_record(failure)?)
    }

    /// Whether [`matches_record`](Self::matches_record) has anything to test.
    pub(super) fn needs_record(&self) -> bool {
        self.origin.is_some() || self.text.is_some() || self.cause.is_some()
    }

    pub(super) fn matches_record(&self, failure: &Failure) -> io::Result<bool> {
        let is_from = |wanted: &str| {
            failure.origin(self.view).is_some_and(|origin| has_parts(&origin.to_string(), wanted))
        };
        let matches = self.origin.as_deref().is_none_or(is_from)
            && self.cause.as_ref().is_none_or(|cause| *cause == causes::id_of(failure, self.view));
        match &self.text {
            Some(text) if matches => has_text(failure, self.view, &text.to_lowercase()),
            _ => Ok(matches),
        }
    }

    /// Visits the rows among `ids` whose columns match, while `visit` returns true.
    pub(super) fn select(
        &self,
        db: &Connection,
        columns: &str,
        ids: &RangeInclusive<u64>,
        arrangement: &str,
        mut visit: impl FnMut(&rusqlite::Row<'_>) -> Result<bool, Cause>,
    ) -> Result<(), Cause> {
        // A lane's name begins with its source's, and a source fails only what it cannot read.
        let mut select = db.prepare_cached(&format!(
            "SELECT {columns} FROM failures
             WHERE id BETWEEN :first AND :last AND at >= :since AND at < :until
             AND (:ids = '[]' OR id IN (SELECT value FROM json_each(:ids)))
             AND (:nodes = '[]' OR node IN (SELECT value FROM json_each(:nodes)))
             AND (:kinds = '[]' OR kind IN (SELECT value FROM json_each(:kinds)))
             AND (:unreadable IS NULL OR :unreadable = (instr(lane || '/', node || '/') = 1))
             {arrangement}"
        ))?;
        let id = |id: &u64| i64::try_from(*id).unwrap_or(i64::MAX);
        let last = id(ids.end()).min(self.before.map_or(i64::MAX, |before| id(&before) - 1));
        let kinds: Vec<_> = self.kinds.iter().map(|kind| kind.name()).collect();
        let mut rows = select.query(named_params! {
            ":first": id(ids.start()).max(self.ids.iter().min().map_or(0, id)),
            ":last": last.min(self.ids.iter().max().map_or(i64::MAX, id)),
            ":since": self.since.map_or(i64::MIN, Time::as_millis),
            ":until": self.until.map_or(i64::MAX, Time::as_millis),
            ":ids": serde_json::json!(self.ids).to_string(),
            ":nodes": serde_json::json!(self.nodes).to_string(),
            ":kinds": serde_json::json!(kinds).to_string(),
            ":unreadable": self.unreadable,
        })?;
        while let Some(row) = rows.next()? {
            if !visit(row)? {
                break;
            }
        }
        Ok(())
    }
}

/// Whether `wanted` is a run of the origin's parts, so that `a.csv:2` is not found in `aa.csv:20`.
fn has_parts(origin: &str, wanted: &str) -> bool {
    let wanted = wanted.trim_end_matches('/');
    let mut starts = std::iter::once(0).chain(origin.match_indices('/').map(|(at, _)| at + 1));
    starts.any(|start| {
        let rest = origin[start..].strip_prefix(wanted);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ':', '@', '[', '#']))
    })
}

/// `text` is in lower case.
fn has_text(failure: &Failure, view: View, text: &str) -> io::Result<bool> {
    let is_in = |bytes: &[u8]| occurs(text, bytes);
    let origin = failure.origin(view).map(|origin| origin.to_string());
    if is_in(failure.message(view).as_bytes()) || origin.is_some_and(|it| is_in(it.as_bytes())) {
        return Ok(true);
    } else if failure.is_hidden(view) {
        return Ok(false);
    }
    let record = failure.record();
    let mut found = record.key().is_some_and(is_in)
        || record.headers().any(|(name, value)| is_in(name) || value.is_some_and(is_in));
    // A short text would be found in the plugin's digest by chance.
    record.for_each_attribute(|name, value| {
        found = found || (!super::ERROR_ATTRIBUTES.contains(&name) && is_in(value.as_bytes()));
    });
    match record.content() {
        _ if found => Ok(true),
        Content::Bytes(bytes) => Ok(is_in(bytes)),
        content => occurs_in_stream(text, content.reader(0)),
    }
}

fn occurs(text: &str, bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).to_lowercase().contains(text)
}

fn occurs_in_stream(text: &str, mut stream: impl Read) -> io::Result<bool> {
    // A match may lie across two windows, and its characters take at most four bytes each.
    let (overlap, mut window) = (4 * text.chars().count(), Vec::new());
    while stream.by_ref().take(WINDOW).read_to_end(&mut window)? > 0 {
        if occurs(text, &window) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(overlap));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_matched_by_whole_parts() {
        for wanted in ["in", "in/", "a.csv", "in/a.csv", "a.csv:20", "in/a.csv:20"] {
            assert!(has_parts("in/a.csv:20", wanted), "{wanted}");
        }
        for wanted in ["a.csv:2", "a", "n/a.csv", "20", "out/a.csv"] {
            assert!(!has_parts("in/a.csv:20", wanted), "{wanted}");
        }
        assert!(has_parts("orders/3@1042", "orders/3") && !has_parts("orders/31@4", "orders/3"));
    }

    #[test]
    fn text_is_found_across_two_windows() {
        let content = [&vec![b'.'; WINDOW as usize - 3][..], "GRÜN".as_bytes()].concat();
        assert!(occurs_in_stream("grün", &content[..]).unwrap());
        assert!(!occurs_in_stream("grüne", &content[..]).unwrap());
    }
}
