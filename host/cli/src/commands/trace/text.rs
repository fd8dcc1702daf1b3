//! A trace for a terminal: where everything ended, and then the tree.

use std::collections::HashMap;
use std::io::{self, Write};

use headrace_core::SUCCESS;
use headrace_sandbox::sanitize;
use headrace_store::{End, Ending, Endings, Event, Line, Reading, Trace, Unfold};
use indicatif::HumanCount;

use super::words;
use crate::run::words::records;
use crate::stored::{headline, timestamp};

/// Of the records that went into a merge, so many are named unless everything is unfolded.
const NAMED: usize = 5;

pub fn write(trace: &Trace, unfold: Unfold, out: &mut impl Write) -> io::Result<()> {
    let endings = Endings::of(&trace.events);
    for ending in &endings.all {
        writeln!(out, "{}", sanitize(&summary(ending)))?;
    }
    if !trace.merged_from.is_empty() {
        writeln!(out, "{}", sanitize(&merged_from(&trace.merged_from, unfold)))?;
    }
    let lines = trace.outline(&endings, unfold);
    write_tree(&trace.events, &endings, &lines, out)?;
    if lines.len() < trace.events.len() {
        let (shown, all) = (HumanCount(lines.len() as u64), HumanCount(trace.events.len() as u64));
        writeln!(out, "\nThese are {shown} of {all} events: see more with --piece N or --all.")?;
    }
    if trace.is_partial {
        writeln!(out, "\nBranches that do not lead to this record are left out.")?;
    }
    Ok(())
}

fn summary(ending: &Ending) -> String {
    let merged = match ending.pieces > ending.records {
        true => format!(", merged from {} pieces,", HumanCount(ending.pieces as u64)),
        false => String::new(),
    };
    format!("{}{merged} {}", records(ending.records as u64), words::ending(ending))
}

fn merged_from(readings: &[Reading], unfold: Unfold) -> String {
    let name = |Reading { flowfile, origin }: &Reading| match origin {
        Some(origin) => origin.to_string(),
        None => format!("flowfile {}", flowfile.0),
    };
    let names: Vec<_> = match readings {
        [first @ .., last] if readings.len() > NAMED && unfold != Unfold::Everything => {
            first[..NAMED - 1].iter().map(name).chain(["…".into(), name(last)]).collect()
        }
        all => all.iter().map(name).collect(),
    };
    format!(
        "It begins as a merge of what came from {}: {}",
        records(readings.len() as u64),
        names.join(", ")
    )
}

/// Events that follow one another stand in a column, and only a branch indents.
fn write_tree(
    events: &[Event],
    endings: &Endings,
    lines: &[Line],
    out: &mut impl Write,
) -> io::Result<()> {
    let mut following = HashMap::<Option<usize>, Vec<usize>>::new();
    lines.iter().for_each(|line| following.entry(line.after).or_default().push(line.event));
    // For each event that is written, what stands before those that follow it.
    let mut margins = HashMap::<usize, String>::new();
    for line in lines {
        let siblings = &following[&line.after];
        let (branch, bar) = match line.after {
            None => {
                let nth = siblings.partition_point(|&root| root <= line.event);
                match siblings.len() {
                    1 => writeln!(out)?,
                    all => writeln!(out, "\nReading {nth} of {all}")?,
                }
                ("", "")
            }
            Some(_) if siblings.len() == 1 => ("", ""),
            Some(_) if siblings.last() == Some(&line.event) => ("└─ ", "   "),
            Some(_) => ("├─ ", "│  "),
        };
        let margin = line.after.map_or("", |after| &margins[&after]);
        if line.retries_before > 0 {
            let retries = HumanCount(line.retries_before as u64);
            writeln!(out, "{:<24}  {margin}… {retries} more retries", "")?;
        }
        let event = &events[line.event];
        let time = event.at.map(timestamp).unwrap_or_default();
        writeln!(out, "{time:<24}  {margin}{branch}{}", sanitize(&describe(event, line, endings)))?;
        margins.insert(line.event, format!("{margin}{bar}"));
    }
    Ok(())
}

fn describe(event: &Event, line: &Line, endings: &Endings) -> String {
    let short = |digest: &str| digest.trim_start_matches("sha256:").chars().take(12).collect();
    let types = event.types.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" ");
    let parts = [
        Some(event.node.clone()),
        event.plugin.as_deref().map(short).map(|digest: String| format!("[{digest}]")),
        Some(types).filter(|types| !types.is_empty()),
        event.uri.clone(),
        event.fork.map(|(nth, all)| format!("({nth} of {all})")),
        (line.alike > 0).then(|| format!("and {} more like it", HumanCount(line.alike as u64))),
        event.joined.map(|parents| format!("(of {parents} records)")),
        event
            .relationship
            .as_ref()
            .filter(|name| *name != SUCCESS)
            .map(|name| format!("to {name}")),
        event.attempts.filter(|&attempts| attempts > 0).map(|nth| format!("after attempt {nth}")),
        event.penalty.map(|wait| format!("with a penalty of {}", humantime::format_duration(wait))),
        event.error.as_ref().map(|(kind, message)| format!("({kind}: {})", headline(message))),
        event.end.map(|end| format!("=> {}", end_of(event, end, line, endings))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn end_of(event: &Event, end: End, line: &Line, endings: &Endings) -> String {
    match (end, event.failure) {
        (End::Written, _) => "written".into(),
        (End::Dropped, _) => "dropped".into(),
        (End::InState, _) => "taken into state".into(),
        (End::InFailureStore, Some(id)) => format!("kept as failure {id}"),
        (End::InFailureStore, None) => "kept as a failure".into(),
        (End::LeftFailureStore, _) => "no longer there: it was replayed or dropped".into(),
        (End::InDurableQueue, _) => "waits on disk".into(),
        (End::Crossed, _) => {
            "left its lane: it went on in another host, or has yet to arrive".into()
        }
        (End::Unfinished, _) => "not finished: it is queued here, or the host stopped".into(),
        (End::Merged(_), _) => {
            let reached = endings.reached_from(line.event).iter();
            let ends: Vec<_> = reached.map(|&nth| words::ending(&endings.all[nth])).collect();
            format!("merged with another branch, then {}", ends.join("; "))
        }
    }
}
