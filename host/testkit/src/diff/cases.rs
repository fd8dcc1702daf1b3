//! An example as a case for `headrace test`, which expects what the running version did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use headrace_connector::envelope;
use headrace_core::{
    ErrorKind, FAILURE, HostFault, NamedRows, NodeSpec, Record, RememberedRows, Scope,
    ScratchState, SessionCopy, SessionResults, StateStore, Write, Writes,
};
use headrace_plan::yaml::{Value as Yaml, from_json, quoted};
use headrace_plan::{Instances, Version};
use parking_lot::Mutex;
use serde_json::{Map, Value as Json, json};

use super::compare::Mismatch;
use super::outcome::Outcome;
use crate::by_node::show_bytes;

/// Of a case's records together, and of its text.
const MAX_BYTES: u64 = 1 << 20;
const TOO_LARGE: &str = "it is larger than 1 MiB";

/// One input of a copied session, and what each version made of it.
pub struct Subject<'a> {
    pub copy: &'a SessionCopy,
    /// Those of the running version.
    pub results: &'a SessionResults,
    pub row: usize,
    pub running: &'a Outcome,
    pub candidate: &'a Outcome,
}

pub struct CaseWriter {
    /// The running version, and the candidate. Neither belongs to the flow.
    versions: [(Arc<NodeSpec>, Arc<Version>); 2],
}

impl CaseWriter {
    pub fn new(versions: [(Arc<NodeSpec>, Arc<Version>); 2]) -> Self {
        Self { versions }
    }

    /// Returns an item of `cases`. The error completes "An example is not exported if".
    pub fn write(
        &mut self,
        subject: &Subject,
        mismatches: &[Mismatch],
        mask: &dyn Fn(&str) -> String,
    ) -> Result<String, &'static str> {
        let &Subject { copy, row, running, .. } = subject;
        let merged = running.outputs.iter().flat_map(|sent| sent.other_parents.iter().copied());
        let rows = Vec::from_iter(merged.chain([row]).collect::<BTreeSet<_>>());
        let inputs = || rows.iter().map(|&row| copy.batch.get(row));
        let outputs = running.outputs.iter().map(|sent| sent.record());
        if copy.batch.has_sensitive() {
            return Err("it is sensitive");
        } else if copy.node.event_time().is_some() || inputs().any(Record::is_tick) {
            return Err("it depends on ticks or on event time, which one record cannot bring back");
        } else if running.is_partial || !running.merged_into.is_empty() {
            return Err("it is only a part of a split or of a merge");
        } else if inputs().chain(outputs).map(|it| it.content().size()).sum::<u64>() > MAX_BYTES {
            return Err(TOO_LARGE);
        }

        let what = mismatches.first().map(|first| format!("keeps its {}", first.place.path));
        let what = what.as_deref().unwrap_or("does not fail");
        let origin = copy.batch.get(row).origin().map_or("a record".into(), |it| it.to_string());
        let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(copy.now.as_nanos());
        let mut lines = vec![
            format!("  - name: {}", quoted(&mask(&format!("{origin} {what}")))),
            format!("    start: {}", humantime::format_rfc3339_millis(start)),
        ];
        for (key, value) in self.surroundings(subject, &rows)? {
            lines.push(format!("    {key}: {}", inline(&value)));
        }
        lines.push("    input:".to_owned());
        lines.extend(inputs().map(|input| format!("      - {}", inline(&self.input(input)))));
        lines.extend(expectation(running, mismatches));

        let case = lines.join("\n") + "\n";
        match case.len() as u64 {
            size if size > MAX_BYTES => Err(TOO_LARGE),
            _ if mask(&case) != case => Err("it has a secret in it"),
            _ => Ok(case),
        }
    }

    fn input(&self, record: Record<'_>) -> Json {
        let mut fields = fields(record);
        if matches!(self.versions[0].1.written().or_null("partition-by").value, Yaml::Map(_)) {
            let entry = record.event().unwrap_or_default().came_from;
            fields.insert("source".into(), String::from_utf8_lossy(entry).into());
        }
        fields.into()
    }

    /// The `state` and the `tables` of the case. Each version is run on these rows alone, to see which
    /// keys it reads.
    fn surroundings(
        &self,
        &Subject { copy, results, candidate, .. }: &Subject,
        rows: &[usize],
    ) -> Result<Vec<(&'static str, Json)>, &'static str> {
        let earlier = results.writes.iter().filter(|(input, _)| (*input as usize) < rows[0]);
        let earlier = earlier.map(|(_, write)| (write.key.clone(), write.clone())).collect();
        let state = Arc::new(NotedState { past: copy.state(), earlier, read: Mutex::default() });
        let tables: Vec<_> = (copy.tables.iter())
            .map(|(name, rows)| (name.clone(), Arc::new(RememberedRows::new(rows.clone()))))
            .collect();
        let readable: NamedRows =
            tables.iter().map(|(name, rows)| (name.clone(), rows.clone() as _)).collect();

        let spins = candidate.error.as_ref().is_some_and(|it| it.kind == ErrorKind::Timeout);
        for (node, version) in &self.versions[..if spins { 1 } else { 2 }] {
            if node.stateful || !node.tables.is_empty() {
                let session =
                    copy.session(node, rows, &ScratchState::over(state.clone()), &readable);
                drop(session.run(&mut *version.processor()));
            }
        }
        if copy.has_lost_state() {
            return Err("the flow has changed its state too much meanwhile");
        }

        let (state, mut keys) = (state.read.lock().clone(), Vec::new());
        keys.extend((!state.is_empty()).then(|| ("state", mapping(state))));
        let tables = tables.iter().map(|(name, rows)| (name.to_string(), mapping(rows.found())));
        keys.extend((!readable.is_empty()).then(|| ("tables", tables.collect())));
        Ok(keys)
    }
}

fn mapping(entries: impl IntoIterator<Item = (Bytes, Bytes)>) -> Json {
    let text = |bytes: &[u8]| show_bytes(bytes).as_str().unwrap_or_default().to_owned();
    entries.into_iter().map(|(key, value)| (text(&key), text(&value))).collect()
}

fn fields(record: Record<'_>) -> Map<String, Json> {
    let mut json = Vec::new();
    envelope::write(record, &mut json).expect("a record of this size is in memory");
    serde_json::from_slice(&json).expect("an envelope is a JSON object")
}

/// The lines of `expect`.
fn expectation(running: &Outcome, mismatches: &[Mismatch]) -> Vec<String> {
    let is_empty = running.relationships().is_empty();
    let mut lines = vec![
        "    expect:".to_owned(),
        format!("      output:{}", if is_empty { " {}" } else { "" }),
    ];
    for relationship in running.relationships() {
        let records = match &running.error {
            Some(error) if relationship == FAILURE => {
                vec![json!({"error": {"kind": error.kind.name()}})]
            }
            _ => running
                .sent_to(relationship)
                .into_iter()
                .map(|it| expected(it, mismatches))
                .collect(),
        };
        lines.push(format!("        {}:", quoted(relationship)));
        lines.extend(records.iter().map(|record| format!("          - {}", inline(record))));
    }
    lines
}

/// The value as YAML on one line.
fn inline(json: &Json) -> String {
    from_json(&json.to_string())
}

/// An output's content, and of its other parts those in which the candidate differed.
fn expected(record: Record<'_>, mismatches: &[Mismatch]) -> Json {
    let (whole, mut expected) = (fields(record), Map::new());
    let paths = || mismatches.iter().map(|mismatch| mismatch.place.path.as_str());
    for part in ["content", "key", "headers", "timestamp"] {
        if part == "content" || paths().any(|path| path.split('.').next() == Some(part)) {
            let found = whole.iter().find(|(name, _)| name.trim_end_matches("_base64") == part);
            let absent = (part.to_owned(), if part == "headers" { json!([]) } else { Json::Null });
            expected.extend([found.map_or(absent, |(name, value)| (name.clone(), value.clone()))]);
        }
    }
    // As `json` it is easier to read, and spacing does not count. It must lose no digit that way.
    if let Some(Json::String(text)) = expected.get("content")
        && let Ok(json @ (Json::Object(_) | Json::Array(_))) = text.parse::<Json>()
        && serde_json::to_string(&json).is_ok_and(|written| written == *text)
    {
        expected.shift_remove("content");
        expected.shift_insert(0, "json".into(), json);
    }
    let names = paths().filter_map(|path| path.strip_prefix("attributes."));
    let attributes: Map<_, _> =
        names.map(|it| (it.to_owned(), whole["attributes"][it].clone())).collect();
    expected.extend((!attributes.is_empty()).then(|| ("attributes".to_owned(), attributes.into())));
    expected.into()
}

/// The state as one input found it, which notes the entries that are read.
struct NotedState {
    past: Arc<dyn StateStore>,
    /// What the inputs before it wrote in the same session.
    earlier: BTreeMap<Bytes, Write>,
    read: Mutex<BTreeMap<Bytes, Bytes>>,
}

impl StateStore for NotedState {
    fn get(
        &self,
        scope: &Scope,
        keys: &[&[u8]],
        now_ms: i64,
    ) -> Result<Vec<Option<Bytes>>, HostFault> {
        let mut values = self.past.get(scope, keys, now_ms)?;
        for (&key, value) in keys.iter().zip(&mut values) {
            if let Some(write) = self.earlier.get(key) {
                *value = write.value_at(now_ms).cloned();
            }
            self.read
                .lock()
                .extend(value.clone().map(|value| (Bytes::copy_from_slice(key), value)));
        }
        Ok(values)
    }

    fn scan(
        &self,
        scope: &Scope,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<(Bytes, Bytes)>, HostFault> {
        let (page, mut read) =
            (self.past.scan(scope, prefix, after, limit, now_ms)?, self.read.lock());
        read.extend(page.iter().cloned());
        for write in self.earlier.values().filter(|write| write.key.starts_with(prefix)) {
            match write.value_at(now_ms) {
                Some(value) => read.insert(write.key.clone(), value.clone()),
                None => read.remove(&write.key),
            };
        }
        Ok(page)
    }

    fn export(
        &self,
        scope: &Scope,
        after: Option<&[u8]>,
        limit: usize,
        now_ms: i64,
    ) -> Result<Vec<Write>, HostFault> {
        self.past.export(scope, after, limit, now_ms)
    }

    fn store(&self, _: &[Writes], _: i64) -> Result<(), HostFault> {
        Err(HostFault("the state of an example cannot be written".into()))
    }

    fn exceeds(&self, _: &str, _: u64, _: i64) -> bool {
        false
    }
}
