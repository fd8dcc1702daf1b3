//! Logging what a hidden part of a node says under the node's own name, with the field `part` beside it.
//!
//! Connectors log for themselves under the name that they run as, so this is done where lines are written.

use std::borrow::Cow;
use std::fmt::{self, Debug};

use headrace_core::PartKind;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};

const NODE: &str = "node";

/// Writes the fields of a line of text.
pub struct TextFields;

struct TextVisitor<'a>(DefaultVisitor<'a>);

impl<'writer> FormatFields<'writer> for TextFields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut visitor = TextVisitor(DefaultVisitor::new(writer, true));
        fields.record(&mut visitor);
        visitor.0.finish()
    }
}

impl Visit for TextVisitor<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            NODE => self.record_debug(field, &value),
            _ => self.0.record_str(field, value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let node = (field.name() == NODE).then(|| format!("{value:?}"));
        match node.as_deref().and_then(|node| PartKind::parse(node.trim_matches('"'))) {
            Some((owner, kind)) => {
                self.0.record_debug(field, &format_args!("{owner} part={}", kind.word()));
            }
            None => self.0.record_debug(field, value),
        }
    }
}

/// The subscriber's JSON cannot be given a visitor, so the few lines that may name a part are read again.
pub fn name_owner_in_json(line: Cow<'_, str>) -> Cow<'_, str> {
    let renamed = || {
        let mut fields: Map<String, Value> = serde_json::from_str(&line).ok()?;
        let (owner, kind) = PartKind::parse(fields.get(NODE)?.as_str()?)?;
        fields.extend([(NODE.into(), owner.into()), ("part".into(), kind.word().into())]);
        Some(format!("{}\n", Value::Object(fields)))
    };
    line.contains(")\"").then(renamed).flatten().map_or(line, Cow::Owned)
}
