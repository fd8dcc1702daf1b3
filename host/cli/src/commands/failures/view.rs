//! `failures list` and `failures show`.

use std::io::{Read, Write};

use comfy_table::{Table, presets};
use headrace_connector::envelope;
use headrace_core::attribute::{ERROR_ATTEMPTS, ERROR_KIND, ERROR_MESSAGE, ERROR_PLUGIN};
use headrace_core::{Content, Time, gist};
use headrace_sandbox::sanitize;
use headrace_store::{Failure, View};
use serde_json::json;

use super::id::Id;
use super::selection::{Selected, Selection};
use crate::exit::{Outcome, Status};
use crate::stored::{headline, stream, timestamp};

const LISTED: usize = 100;
const SHOWN: usize = 10;
/// Of each record's content.
const SHOWN_BYTES: u64 = 4096;
const LISTED_BYTES: u64 = 40;

/// List failed records, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures list flow.yaml --kind trap --since 2h")]
pub struct List {
    #[command(flatten)]
    selection: Selection,
    /// List at most so many [default: 100, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Show failed records, with their errors, attributes and content
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures show flow.yaml 7")]
pub struct Show {
    #[command(flatten)]
    selection: Selection,
    /// Show at most so many [default: 10, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Show the key and the content in hexadecimal
    #[arg(long, conflicts_with = "json")]
    hex: bool,
    /// Print one JSON object a line, with the whole record under "record"
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> Outcome {
        let places = self.selection.open()?;
        let Some(selected) = self.selection.select(&places)? else { return Ok(Status::Done) };
        if self.json {
            return stream(|out| {
                selected.for_each(self.limit, |id, failure| {
                    Ok(writeln!(out, "{}", summary_under(id, failure))?)
                })
            });
        }
        let limit = self.limit.unwrap_or(LISTED);
        let mut table = table(&["ID", "TIME", "NODE", "KIND", "ORIGIN", "MESSAGE", "CONTENT"]);
        selected.for_each(Some(limit), |id, failure| {
            table.add_row([
                id.to_string(),
                timestamp(failure.at),
                sanitize(&failure.node),
                sanitize(&attribute(failure, ERROR_KIND)),
                origin(failure).map_or_else(|| "-".into(), |origin| sanitize(&origin)),
                headline(&attribute(failure, ERROR_MESSAGE)),
                preview(failure.record().content()),
            ]);
            Ok(())
        })?;
        stream(|out| Ok(writeln!(out, "{}", table.trim_fmt())?))?;
        note_the_rest(&selected, limit)
    }
}

impl Show {
    pub fn run(self) -> Outcome {
        let places = self.selection.open()?;
        let Some(selected) = self.selection.select(&places)? else { return Ok(Status::Done) };
        if self.json {
            return stream(|out| {
                selected.for_each(self.limit, |id, failure| {
                    // The record may be too large for memory, so it is streamed into the object.
                    let summary = summary_under(id, failure).to_string();
                    write!(out, r#"{},"record":"#, &summary[..summary.len() - 1])?;
                    envelope::write(failure.record(), out)?;
                    Ok(writeln!(out, "}}")?)
                })
            });
        }
        let (limit, mut separator) = (self.limit.unwrap_or(SHOWN), "");
        stream(|out| {
            selected.for_each(Some(limit), |id, failure| {
                write!(out, "{}", std::mem::replace(&mut separator, "\n"))?;
                describe(id, failure, self.hex, out)
            })
        })?;
        note_the_rest(&selected, limit)
    }
}

pub(super) fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

/// The start of the content, on one line.
fn preview(content: Content<'_>) -> String {
    let mut start = Vec::new();
    if let Err(error) = content.reader(0).take(LISTED_BYTES).read_to_end(&mut start) {
        return format!("(cannot be read: {error})");
    }
    let start = match content {
        Content::Null => "(null)".into(),
        _ if content.size() > LISTED_BYTES => text(whole_characters(&start)) + "…",
        _ => text(&start),
    };
    sanitize(&start.replace('\n', "\\n").replace('\t', "\\t"))
}

fn note_the_rest(selected: &Selected, limit: usize) -> Outcome {
    if selected.records > limit as u64 {
        tracing::info!(
            "these are the oldest {limit} of {}: see more with --limit",
            selected.records
        );
    }
    Ok(Status::Done)
}

pub(super) fn attribute(failure: &Failure, name: &str) -> String {
    failure.record().attribute(name).unwrap_or_default().into_owned()
}

pub(super) fn origin(failure: &Failure) -> Option<String> {
    failure.record().origin().map(|origin| origin.to_string())
}

pub(crate) fn summary(failure: &Failure, view: View) -> serde_json::Value {
    let record = failure.record();
    json!({
        "id": failure.id,
        "time": timestamp(failure.at),
        "node": failure.node,
        "kind": record.attribute(ERROR_KIND),
        "message": failure.message(view),
        "gist": gist(&failure.message(view)),
        "attempts": record.number(ERROR_ATTEMPTS),
        "plugin": record.attribute(ERROR_PLUGIN),
        "lane": failure.lane,
        "origin": failure.origin(view).map(|origin| origin.to_string()),
        "size": record.content().size(),
        "flowfile": failure.flowfile.0.to_string(),
        "unreadable": failure.is_unreadable(),
    })
}

/// A dead letter has an id of another form, and no flowfile on this host.
fn summary_under(id: Id, failure: &Failure) -> serde_json::Value {
    let mut summary = summary(failure, View::Whole);
    if let Id::Letter(id) = id {
        summary["id"] = json!(id.to_string());
        summary["lane"] = json!(Some(&failure.lane).filter(|lane| !lane.is_empty()));
        summary["flowfile"] = json!(null);
    }
    summary
}

fn describe(id: Id, failure: &Failure, in_hex: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let (record, show) = (failure.record(), if in_hex { hex_dump } else { text });
    let mut fields = vec![
        ("failure", id.to_string()),
        ("time", timestamp(failure.at)),
        ("node", failure.node.clone()),
        ("plugin", attribute(failure, ERROR_PLUGIN)),
        ("origin", origin(failure).unwrap_or_default()),
        ("kind", attribute(failure, ERROR_KIND)),
        ("attempts", attribute(failure, ERROR_ATTEMPTS)),
        ("message", attribute(failure, ERROR_MESSAGE)),
    ];
    fields.retain(|(_, value)| !value.is_empty());
    fields.extend(record.key().map(|key| ("key", show(key))));
    fields.extend(record.timestamp().map(|millis| ("timestamp", moment(millis))));
    fields.extend(record.headers().map(|(name, value)| {
        ("header", format!("{}: {}", text(name), value.map_or_else(|| "(null)".into(), text)))
    }));
    let attributes = failure.original().attributes.into_iter();
    fields.extend(attributes.map(|(name, value)| ("attribute", format!("{name}: {value}"))));

    let (content, mut start) = (record.content(), Vec::new());
    content.reader(0).take(SHOWN_BYTES).read_to_end(&mut start)?;
    let shown = match (content, content.size()) {
        (Content::Null, _) => "(null)".into(),
        (_, ..=SHOWN_BYTES) => show(&start),
        (_, size) => format!("{}… ({size} bytes; `export` has them all)", show(&start)),
    };
    fields.push(("content", shown));
    for (name, value) in fields {
        writeln!(out, "{name:<10} {}", sanitize(&value).replace('\n', "\n         "))?;
    }
    Ok(())
}

/// A record's timestamp is any number, and only some are dates.
fn moment(millis: i64) -> String {
    match Time::from_millis(millis) {
        time if time.as_millis() == millis => format!("{millis} ({})", timestamp(time)),
        _ => millis.to_string(),
    }
}

/// Sixteen bytes a line, after their offset and before their ASCII characters.
fn hex_dump(bytes: &[u8]) -> String {
    let line = |(nth, row): (usize, &[u8])| {
        let digits = Vec::from_iter(row.iter().map(|byte| format!("{byte:02x}"))).join(" ");
        let ascii =
            row.iter().map(|&byte| if (b' '..=b'~').contains(&byte) { byte as char } else { '.' });
        format!("{:04x}  {digits:<47}  {}", 16 * nth, String::from_iter(ascii))
    };
    Vec::from_iter(bytes.chunks(16).enumerate().map(line)).join("\n")
}

/// The start of something longer, without the part of a character that the cut left at its end.
pub(crate) fn whole_characters(start: &[u8]) -> &[u8] {
    match str::from_utf8(start) {
        Err(error) if error.error_len().is_none() => &start[..error.valid_up_to()],
        _ => start,
    }
}

/// Bytes that are not UTF-8 become `\xff`.
pub(crate) fn text(bytes: &[u8]) -> String {
    let piece = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())
    };
    bytes.utf8_chunks().map(piece).collect()
}
