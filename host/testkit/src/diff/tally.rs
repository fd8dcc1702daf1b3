//! Counting a diff's records, and grouping those that differ. All text of the report is made safe here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_core::{ErrorKind, HIDDEN, Record, RecordError, gist};
use headrace_plan::Version;
use headrace_sandbox::sanitize;

use super::DiffOptions;
use super::compare::{Mismatch, show_content};
use super::outcome::Outcome;
use super::report::{DiffReport, Difference, Example, Failure, PluginName};

/// Of differences, and of failures. Later ones share one group.
const MAX_GROUPS: usize = 200;
const OTHERS: &str = "(others)";
/// The characters of each text in an example.
const EXCERPT: usize = 160;
/// Of a long value, so many characters are shown before the first that differs.
const CONTEXT: usize = 40;

pub struct Tally {
    /// Without its groups.
    pub report: DiffReport,
    versions: [Arc<Version>; 2],
    differences: BTreeMap<(String, Option<String>, String), Difference>,
    failures: BTreeMap<(ErrorKind, String), Failure>,
    /// The CPU time of the running version and of the candidate, each with the inputs that it was for.
    pub cpu: [(Duration, usize); 2],
    pub respelled: u64,
    pub other_state: u64,
    /// The candidate's triggers that trapped, by kind.
    pub traps: BTreeMap<ErrorKind, u64>,
    /// The test cases that have not been fetched yet.
    pub cases: Vec<String>,
    /// One more is being written, for an example that the report has already.
    pub is_writing_case: bool,
    began: Instant,
    limit: Option<u64>,
    duration: Option<Duration>,
    is_stopped: bool,
}

impl Tally {
    pub fn new(node: &str, versions: [Arc<Version>; 2], options: &DiffOptions) -> Self {
        let with = options.with.iter().filter_map(|it| Some(it.split_once('=')?.0.to_owned()));
        let report = DiffReport {
            node: node.to_owned(),
            running: PluginName::of(&versions[0]),
            candidate: PluginName::of(&versions[1]),
            with: Vec::from_iter(with.collect::<BTreeSet<_>>()),
            ..DiffReport::default()
        };
        Self {
            report,
            versions,
            differences: BTreeMap::new(),
            failures: BTreeMap::new(),
            cpu: Default::default(),
            respelled: 0,
            other_state: 0,
            traps: BTreeMap::new(),
            cases: Vec::new(),
            is_writing_case: false,
            began: Instant::now(),
            limit: options.limit,
            duration: options.duration,
            is_stopped: false,
        }
    }

    /// Whether nothing more is to be compared.
    pub fn is_over(&self) -> bool {
        self.is_stopped
            || self.limit.is_some_and(|limit| self.report.compared >= limit)
            || self.duration.is_some_and(|duration| self.began.elapsed() >= duration)
    }

    /// Ends the diff early. `why` completes "The diff ended early, because".
    pub fn stop(&mut self, why: &str) {
        if !self.is_over() {
            self.note(format!("The diff ended early, because {why}."));
        }
        self.is_stopped = true;
    }

    /// Like [`stop`](Self::stop), for a cause that leaves it open whether the versions differ.
    pub fn abort(&mut self, why: &str) {
        self.report.aborted |= !self.is_over();
        self.stop(why);
    }

    /// Ends the diff with no note.
    pub fn end(&mut self) {
        self.is_stopped = true;
    }

    /// Adds a sentence to the report, unless that has it already.
    pub fn note(&mut self, sentence: String) {
        let sentence = sanitize(&self.mask(&sentence));
        if !self.report.notes.contains(&sentence) {
            self.report.notes.push(sentence);
        }
    }

    /// Counts an input that differs. Returns whether it has become an example.
    pub fn add_different(&mut self, input: Record<'_>, mismatches: &[Mismatch]) -> bool {
        self.report.different += 1;
        let (mut counted, mut is_example) = (BTreeSet::new(), false);
        for Mismatch { relationship, candidate_relationship, place, values } in mismatches {
            let path = if input.is_sensitive() { &place.discreet_path } else { &place.path };
            let mut key = (relationship.clone(), candidate_relationship.clone(), path.clone());
            if self.differences.len() >= MAX_GROUPS && !self.differences.contains_key(&key) {
                key = (OTHERS.to_owned(), None, OTHERS.to_owned());
            }
            if !self.differences.contains_key(&key) {
                let group = Difference {
                    relationship: key.0.clone(),
                    candidate_relationship: key.1.clone(),
                    path: excerpt(&self.mask(&key.2), 0),
                    records: 0,
                    example: self.example(input, values),
                };
                self.differences.insert(key.clone(), group);
                is_example = true;
            }
            counted.insert(key);
        }
        for key in counted {
            self.differences.entry(key).and_modify(|group| group.records += 1);
        }
        is_example
    }

    /// Counts an input that the candidate alone has failed. Returns whether it has become an example.
    pub fn add_failed(
        &mut self,
        input: Record<'_>,
        running: &Outcome,
        error: &RecordError,
    ) -> bool {
        self.report.failed += 1;
        let is_hidden = input.is_sensitive() && error.kind.may_quote_record();
        let mut message = if is_hidden { HIDDEN.to_owned() } else { gist(&error.message) };
        // Messages that differ only in their numbers mostly have one cause.
        let mut key = (error.kind, message.replace(|c: char| c.is_ascii_digit(), ""));
        if self.failures.len() >= MAX_GROUPS && !self.failures.contains_key(&key) {
            (key.1, message) = (OTHERS.to_owned(), OTHERS.to_owned());
        }
        if let Some(group) = self.failures.get_mut(&key) {
            group.records += 1;
            return false;
        }
        let output = running.outputs.first().map(|sent| show_content(sent.record().content()));
        let group = Failure {
            relationship: running.route(),
            kind: error.kind.to_string(),
            message: excerpt(&self.mask(&message), 0),
            records: 1,
            example: self.example(input, &[output, None]),
        };
        self.failures.insert(key, group);
        true
    }

    /// `text` without what is secret to either version.
    pub fn mask(&self, text: &str) -> String {
        self.versions[0].mask(&self.versions[1].mask(text))
    }

    pub fn report(&self) -> DiffReport {
        let mut report = self.report.clone();
        report.seconds = self.began.elapsed().as_secs_f64();
        let [running, candidate] = self.cpu.map(|(cpu, inputs)| cpu.as_secs_f64() / inputs as f64);
        report.cpu_ratio = Some(candidate / running).filter(|ratio| ratio.is_finite());
        report.differences = self.differences.values().cloned().collect();
        report.differences.sort_by_key(|group| std::cmp::Reverse(group.records));
        report.failures = self.failures.values().cloned().collect();
        report.failures.sort_by_key(|group| std::cmp::Reverse(group.records));

        let of_same = |count: u64, what: &str| {
            (count > 0).then(|| format!("For {count} of the same records, the candidate {what}."))
        };
        let respelled = "wrote equal JSON with other spacing, order or escapes";
        report.notes.extend(of_same(self.respelled, respelled));
        report
            .notes
            .extend(of_same(self.other_state, "wrote other state, which can change later outputs"));
        if report.failed == 0 && !self.traps.is_empty() {
            let traps = self.traps.iter().map(|(kind, count)| format!("{kind}: {count}"));
            let traps = traps.collect::<Vec<_>>().join(", ");
            report.notes.push(format!("Instances of the candidate died ({traps})."));
        }
        report
    }

    fn example(&self, input: Record<'_>, values: &[Option<String>; 2]) -> Option<Example> {
        if input.is_sensitive() {
            return None;
        }
        let values = values.each_ref().map(|value| value.as_ref().map(|text| self.mask(text)));
        let same_start = match &values {
            [Some(a), Some(b)] => a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count(),
            _ => 0,
        };
        let from = if same_start + CONTEXT > EXCERPT { same_start - CONTEXT } else { 0 };
        let [running, candidate] = values.map(|value| value.map(|text| excerpt(&text, from)));
        Some(Example {
            origin: input.origin().map(|origin| excerpt(&self.mask(&origin.to_string()), 0)),
            input: excerpt(&self.mask(&show_content(input.content())), 0),
            running,
            candidate,
        })
    }
}

/// A part of `text` on one line, from this character on.
fn excerpt(text: &str, from: usize) -> String {
    let mut characters = text.chars().skip(from);
    let part: String = characters.by_ref().take(EXCERPT).collect();
    let [before, after] =
        [from > 0, characters.next().is_some()].map(|cut| if cut { "…" } else { "" });
    sanitize(&format!("{before}{}{after}", part.replace('\n', "\\n").replace('\r', "\\r")))
}
