//! What a case expects. That and what happened are both written out as lines, in the same words
//! wherever they agree, so the diff that is shown is also the comparison.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use headrace_connector::units::Span;
use headrace_core::{PartKind, Time};
use headrace_plan::yaml::{Entry, Node, Problem, keys_of};
use serde::Deserialize;
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use super::by_node::{ByNode, show_bytes, state_entry};
use super::record::{Pattern, show_unexpected};
use super::simulation::Simulation;
use super::subject::Subject;

const CONTEXT_LINES: usize = 3;

#[derive(Deserialize)]
struct ExpectKeys {
    #[serde(default)]
    queued: usize,
    penalties: Option<Vec<Span>>,
    yields: Option<Vec<Span>>,
    rollbacks: Option<u64>,
    #[serde(default)]
    logs: Vec<String>,
    refused: Option<String>,
}

pub struct Expect {
    keys: ExpectKeys,
    output: Vec<(Entry, Vec<Pattern>)>,
    state: Option<ByNode<(Bytes, Bytes)>>,
    counters: ByNode<(String, u64)>,
}

impl Expect {
    pub fn read(node: &Node, is_flow: bool) -> Result<Self, Problem> {
        node.only(&[&["output", "state", "counters"], keys_of::<ExpectKeys>()])?;
        let outlet = |entry: &Entry| {
            let records = entry.node.items().iter().map(Pattern::read);
            Ok((entry.clone(), records.collect::<Result<_, Problem>>()?))
        };
        let counter = |entry: &Entry| Ok((entry.key.clone(), entry.node.parse()?));
        let state = node.get("state").map(|state| ByNode::read(state, is_flow, state_entry));
        Ok(Self {
            keys: node.part()?,
            output: node
                .or_null("output")
                .entries()?
                .iter()
                .map(outlet)
                .collect::<Result<_, _>>()?,
            state: state.transpose()?,
            counters: ByNode::read(&node.or_null("counters"), is_flow, counter)?,
        })
    }

    pub fn refusal(&self) -> Option<&str> {
        self.keys.refused.as_deref()
    }

    /// Empty if all is as expected.
    pub fn differences(
        &self,
        subject: &Subject,
        simulation: &Simulation,
        start: Time,
        logs: &[String],
    ) -> Result<Vec<String>, Problem> {
        let mut diff = Diff::default();
        self.compare_output(subject, simulation, start, &mut diff)?;

        let (keys, seen, statuses) = (&self.keys, &simulation.seen, simulation.statuses());
        // An unpack part has packs, which are not records.
        let with_records = statuses.iter().filter(|status| !status.spec.is_part(PartKind::Unpack));
        let queued: usize = with_records.map(|status| status.queue.records()).sum();
        diff.section("queued", [keys.queued], [queued]);
        let spans = |all: &[Duration]| all.iter().copied().map(Span).collect::<Vec<_>>();
        if let Some(penalties) = &keys.penalties {
            diff.section("penalties", penalties, spans(&seen.penalties));
        }
        if let Some(yields) = &keys.yields {
            diff.section("yields", yields, spans(&seen.yields));
        }
        if let Some(rollbacks) = keys.rollbacks {
            let actual: u64 = statuses.iter().map(|status| status.stats.rollbacks).sum();
            diff.section("rollbacks", [rollbacks], [actual]);
        }

        let state = simulation.state();
        let show = |key: &[u8], value: &[u8]| format!("{}: {}", show_bytes(key), show_bytes(value));
        for (node, entries) in
            self.state.as_ref().map_or(Ok(Vec::new()), |all| all.groups(subject))?
        {
            let expected: BTreeSet<_> =
                entries.iter().map(|(key, value)| show(key, value)).collect();
            let own = state.iter().filter(|(scope, ..)| scope.node == node);
            let actual: BTreeSet<_> = own.map(|(_, key, value)| show(key, value)).collect();
            diff.section(format!("state of {node}"), expected, actual);
        }
        for (node, counters) in self.counters.groups(subject)? {
            let status = statuses.iter().find(|status| status.spec.name == node);
            let total =
                |name: &str| *status.and_then(|own| own.stats.counters.get(name)).unwrap_or(&0);
            let expected = counters.iter().map(|(name, total)| format!("{name}: {total}"));
            let actual = counters.iter().map(|(name, _)| format!("{name}: {}", total(name)));
            diff.section(format!("counters of {node}"), expected, actual);
        }
        let logged = keys.logs.iter().filter(|part| logs.iter().any(|line| line.contains(*part)));
        diff.section(
            "logs",
            keys.logs.iter().map(|part| json!(part)),
            logged.map(|part| json!(part)),
        );
        Ok(diff.0)
    }

    fn compare_output(
        &self,
        subject: &Subject,
        simulation: &Simulation,
        start: Time,
        diff: &mut Diff,
    ) -> Result<(), Problem> {
        let outlets: Vec<&str> = subject.outlets.values().map(|outlet| &**outlet).collect();
        let mut listed = self.output.iter().map(|(entry, _)| entry);
        if let Some(entry) = listed.find(|entry| !outlets.contains(&entry.key.as_str())) {
            return Err(Problem::unknown("output", &entry.key, &outlets).at(&entry.key_span));
        }
        for outlet in outlets {
            let patterns = self.output.iter().find(|(entry, _)| entry.key == outlet);
            let patterns = patterns.map_or(&[][..], |(_, patterns)| patterns);
            let outputs = simulation.seen.outputs.iter().filter(|output| *output.outlet == *outlet);
            let records = outputs.flat_map(|output| {
                output.batch.iter().map(|record| (record, output.at.since(start)))
            });
            let actual =
                records.enumerate().map(|(nth, (record, after))| match patterns.get(nth) {
                    Some(pattern) => pattern.show_actual(record, after),
                    None => show_unexpected(record),
                });
            diff.section(format!("output to {outlet}"), patterns.iter().map(Pattern::show), actual);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Diff(Vec<String>);

impl Diff {
    fn section(
        &mut self,
        title: impl Display,
        expected: impl IntoIterator<Item: Display>,
        actual: impl IntoIterator<Item: Display>,
    ) {
        let expected: String = expected.into_iter().map(|line| format!("{line}\n")).collect();
        let actual: String = actual.into_iter().map(|line| format!("{line}\n")).collect();
        if expected == actual {
            return;
        }
        self.0.push(format!("{title} (- expected, + actual):"));
        let diff = TextDiff::from_lines(&expected, &actual);
        for (nth, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            self.0.extend((nth > 0).then(|| "  ...".to_owned()));
            for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
                let sign = match change.tag() {
                    ChangeTag::Equal => ' ',
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                };
                self.0.push(format!("{sign} {}", change.value().trim_end()));
            }
        }
    }
}
