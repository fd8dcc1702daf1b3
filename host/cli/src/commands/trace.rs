use std::io::Write;
use std::path::PathBuf;

use anyhow::anyhow;
use headrace_core::SUCCESS;
use headrace_sandbox::sanitize;
use headrace_store::{End, Event, Provenance, Wanted};
use serde_json::json;

use crate::exit::{Error, Outcome};
use crate::stored::{Location, headline, stream, timestamp};

const AFTER_HELP: &str = "\
Example:
  headrace trace flow.yaml orders/3@1042
  headrace trace flow.yaml --file orders.csv --line 17";

/// Print all that happened to one record and its descendants
///
/// This reads the flow's provenance, whether or not the flow is running.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(group(clap::ArgGroup::new("what").args(["record", "topic", "file", "tick"]).required(true)))]
#[command(override_usage = "headrace trace [OPTIONS] <FLOW> <RECORD>")]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// TOPIC/PARTITION@OFFSET or FILE:LINE, as logs and `failures list` name a record
    #[arg(value_parser = record)]
    record: Option<Wanted>,
    /// The Kafka topic that the record was read from
    #[arg(long, requires_all = ["partition", "offset"])]
    topic: Option<String>,
    /// Its partition
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<u32>,
    /// Its offset
    #[arg(long, value_name = "N", requires = "topic")]
    offset: Option<u64>,
    /// The file that the record was read from
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// The line on which it starts, counting from 1, unless the file was read whole
    #[arg(long, value_name = "N", requires = "file")]
    line: Option<u64>,
    /// Trace the latest tick of this node instead
    #[arg(long, value_name = "NODE")]
    tick: Option<String>,
    /// Print one JSON object a line for each event
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let kafka = self.topic.zip(self.partition).zip(self.offset);
        let wanted = (self.record)
            .or(kafka.map(|((topic, partition), offset)| Wanted::Kafka {
                topic,
                partition,
                offset,
            }))
            .or(self.file.map(|path| Wanted::File { path, line: self.line }))
            .or(self.tick.map(|node| Wanted::Tick { node }))
            .ok_or_else(|| Error::bad_input(anyhow!("name a record to trace")))?;
        let provenance = self.location.visit()?.map(|visitor| visitor.provenance()).transpose()?;
        let Some(provenance) = provenance.flatten() else {
            return Err(anyhow!("no provenance has been recorded for this flow").into());
        };
        let events = provenance.trace(&wanted)?;
        if events.is_empty() {
            return Err(anyhow!(why_not_found(&provenance, &wanted)?).into());
        }
        stream(|out| if self.json { write_json(&events, out) } else { write_tree(&events, out) })
    }
}

/// Anything that is not an offset or a line is the name of a file that was read whole.
pub(crate) fn record(text: &str) -> Result<Wanted, std::convert::Infallible> {
    let kafka = || {
        let (rest, offset) = text.rsplit_once('@')?;
        let (topic, partition) = rest.split_once('/')?;
        let (partition, offset) = (partition.parse().ok()?, offset.parse().ok()?);
        Some(Wanted::Kafka { topic: topic.into(), partition, offset })
    };
    let line = || {
        let (path, line) = text.rsplit_once(':')?;
        Some(Wanted::File { path: path.into(), line: Some(line.parse().ok()?) })
    };
    Ok(kafka().or_else(line).unwrap_or_else(|| Wanted::File { path: text.into(), line: None }))
}

pub(crate) fn why_not_found(provenance: &Provenance, wanted: &Wanted) -> anyhow::Result<String> {
    let (place, unit) = match wanted {
        Wanted::Kafka { topic, partition, .. } => (format!("{topic}/{partition}"), "offset"),
        Wanted::File { path, .. } => (path.display().to_string(), "line"),
        Wanted::Tick { node } => (format!("the ticks of `{node}`"), "tick"),
    };
    let Some(since) = provenance.since()?.map(timestamp) else {
        return Ok("provenance is empty: all of it has passed its limit on size or age".into());
    };
    Ok(match (wanted, provenance.known(wanted)?) {
        (_, None) => format!("provenance, which goes back to {since}, has nothing from {place}"),
        (Wanted::File { .. }, Some((_, 0))) => format!("{place} was read whole, so give no line"),
        (Wanted::File { line: None, .. }, Some((low, high))) => {
            format!("give a line of {place}, from {low} to {high}, as in {place}:{low}")
        }
        (_, Some((low, high))) => format!(
            "provenance, which goes back to {since}, has no record that starts at that {unit}. It \
             has {unit}s {low} to {high} of {place}"
        ),
    })
}

fn write_json(events: &[Event], out: &mut impl Write) -> anyhow::Result<()> {
    let mut objects = events.iter().enumerate().map(|(index, event)| event_json(index, event));
    Ok(objects.try_for_each(|object| writeln!(out, "{object}"))?)
}

pub(crate) fn event_json(index: usize, event: &Event) -> serde_json::Value {
    let mut object = json!({
        "event": index,
        "after": event.after,
        "time": event.at.map(timestamp),
        "node": event.node,
        "types": event.types.iter().map(|kind| kind.name()).collect::<Vec<_>>(),
        "plugin": event.plugin,
        "uri": event.uri,
        "relationship": event.relationship,
        "children": event.fork.map(|(_, all)| all),
        "parents": event.joined,
        "error": event.error.as_ref().map(|(kind, text)| json!({"kind": kind, "message": text})),
        "attempts": event.attempts,
        "penalty_ms": event.penalty.map(|penalty| penalty.as_millis() as u64),
        "end": event.end.map(|end| ending(end).0),
        "into": if let Some(End::Merged(into)) = event.end { Some(into) } else { None },
    });
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Events that follow one another stand in a column, and only a branch indents.
fn write_tree(events: &[Event], out: &mut impl Write) -> anyhow::Result<()> {
    let (mut roots, mut next) = (Vec::new(), vec![Vec::new(); events.len()]);
    for (index, event) in events.iter().enumerate() {
        event.after.map_or(&mut roots, |after| &mut next[after]).push(index);
    }
    for (nth, &root) in roots.iter().enumerate() {
        if roots.len() > 1 {
            let gap = if nth == 0 { "" } else { "\n" };
            writeln!(out, "{gap}Reading {} of {}", nth + 1, roots.len())?;
        }
        // Each event, what stands before it, and what stands before those that follow it.
        let mut stack = vec![(root, String::new(), String::new())];
        while let Some((index, lead, margin)) = stack.pop() {
            let event = &events[index];
            let time = event.at.map(timestamp).unwrap_or_default();
            writeln!(out, "{time:<24}  {lead}{}", sanitize(&describe(event)))?;
            for (from_last, &child) in next[index].iter().rev().enumerate() {
                let (branch, line) = match (next[index].len(), from_last) {
                    (1, _) => ("", ""),
                    (_, 0) => ("└─ ", "   "),
                    _ => ("├─ ", "│  "),
                };
                stack.push((child, format!("{margin}{branch}"), format!("{margin}{line}")));
            }
        }
    }
    Ok(())
}

fn describe(event: &Event) -> String {
    let short = |digest: &str| digest.trim_start_matches("sha256:").chars().take(12).collect();
    let types = event.types.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" ");
    let parts = [
        Some(event.node.clone()),
        event.plugin.as_deref().map(short).map(|digest: String| format!("[{digest}]")),
        Some(types).filter(|types| !types.is_empty()),
        event.uri.clone(),
        event.fork.map(|(nth, all)| format!("({nth} of {all})")),
        event.joined.map(|parents| format!("(of {parents} records)")),
        event
            .relationship
            .as_ref()
            .filter(|name| *name != SUCCESS)
            .map(|name| format!("to {name}")),
        event.attempts.filter(|&attempts| attempts > 0).map(|nth| format!("after attempt {nth}")),
        event.penalty.map(|wait| format!("with a penalty of {}", humantime::format_duration(wait))),
        event.error.as_ref().map(|(kind, message)| format!("({kind}: {})", headline(message))),
        event.end.map(|end| format!("=> {}", ending(end).1)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// For programs, and for people.
fn ending(end: End) -> (&'static str, &'static str) {
    match end {
        End::Written => ("written", "written"),
        End::Dropped => ("dropped", "dropped"),
        End::InFailureStore => ("failure-store", "kept as a failure"),
        End::InDurableQueue => ("durable-queue", "waits on disk"),
        End::Merged(_) => ("merged", "merged with another branch"),
        End::Unfinished => ("unfinished", "not finished: it is queued here, or the host stopped"),
    }
}
