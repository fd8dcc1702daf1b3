//! The `archive` sink and source, between files. Those with Kafka are in `kafka::archive`.

mod crashes;
mod formats;
pub mod orders;
mod outages;
mod source;

use headrace_tests::Project;
use serde_json::{Value, json};

use self::orders::files;

/// A flow from `in.txt` to an archive, whose failures go to `failed.jsonl`.
fn to_archive(format: &str, archive: Value) -> Value {
    json!({
        "sources": {"in": {"file": {"path": "in.txt", "format": format}}},
        "sinks": {
            "lake": {"from": "in", "archive": archive},
            "dead": {"file": {"path": "failed.jsonl", "format": "envelope"}},
        },
        "failures": "dead",
    })
}

/// A flow from an archive to `out.txt`.
fn from_archive(archive: Value, format: &str) -> Value {
    json!({
        "sources": {"lake": {"archive": archive}},
        "sinks": {"out": {"from": "lake", "file": {"path": "out.txt", "format": format}}},
    })
}

fn save<'a>(project: &'a Project, flow: &Value) -> &'a Project {
    project.flow(&format!("{flow:#}"))
}

/// The lines of all the published files in `lake`, in the order of their names.
fn archived_lines(project: &Project) -> Vec<String> {
    let published = files(project, "lake").into_iter().filter(|name| !name.starts_with('_'));
    published.flat_map(|name| project.lines(&format!("lake/{name}"))).collect()
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
