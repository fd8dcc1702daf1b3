//! Asking DuckDB for the expected outputs, and comparing a run's with them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use headrace_tests::{Project, Running, cache, repository};
use serde_json::Value;
use serde_json::value::RawValue;

/// One record that has come out of a flow, or should.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// The node and relationship that it left by.
    output: String,
    key: Option<String>,
    timestamp: Option<i64>,
    content: String,
}

impl Row {
    pub fn new(output: &str, key: Option<&str>, timestamp: Option<i64>, content: &str) -> Self {
        // These records keep the timestamp of their input, which is the time of the test.
        let is_input = output.ends_with(".late") || output.ends_with(".failure");
        Self {
            output: output.into(),
            key: key.map(Into::into),
            timestamp: timestamp.filter(|_| !is_input),
            content: canonical(content),
        }
    }
}

/// JSON with its members sorted and no zeros at the end of a fraction. Numbers stay text, so that
/// every digit is compared.
fn canonical(json: &str) -> String {
    match json.as_bytes()[0] {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap();
            let members =
                members.iter().map(|(name, it)| format!("{name}:{}", canonical(it.get())));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).unwrap();
            format!("[{}]", Vec::from_iter(items.iter().map(|it| canonical(it.get()))).join(","))
        }
        b'"' => format!("'{}'", serde_json::from_str::<String>(json).unwrap()),
        _ if json.contains('.') && !json.contains(['e', 'E']) => {
            json.trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => json.into(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    Forbidden,
    /// At-least-once delivery may repeat a record after a crash, but never with another value.
    Allowed,
}

/// The rows that must come out, each with the mark at which it does.
pub struct Expected(Vec<(i64, Row)>);

impl Expected {
    /// Runs one of this folder's SQL files on the project's files.
    pub fn by_duckdb(project: &Project, script: &str) -> Self {
        let (python, folder) =
            (cache().join("duckdb/bin/python"), repository().join("tests/it/oracle"));
        assert!(python.exists(), "DuckDB is missing: run scripts/setup.d/duckdb");
        let mut query = Command::new(python);
        query.arg(folder.join("query.py")).arg(folder.join(script)).current_dir(project.root());
        let answer = Running::start(&mut query).finish().succeeds().stdout;
        let rows = answer.lines().map(|line| {
            let row: Value = serde_json::from_str(line).unwrap();
            let [output, content] = ["output", "content"].map(|name| row[name].as_str().unwrap());
            let due = row["due"].as_i64().unwrap();
            (due, Row::new(output, row["key"].as_str(), row["timestamp"].as_i64(), content))
        });
        Self(rows.collect())
    }

    /// Those that have come out once the mark has reached this time.
    pub fn due_by(&self, mark: i64) -> Self {
        Self(self.0.iter().filter(|(due, _)| *due <= mark).cloned().collect())
    }

    pub fn count(&self, output: &str) -> usize {
        self.0.iter().filter(|(_, row)| row.output == output).count()
    }

    /// Whether more waiting is of no use, because all rows have come or a wrong one has.
    pub fn is_decided_by(&self, actual: &[Row]) -> bool {
        let expected = BTreeSet::from_iter(self.0.iter().map(|(_, row)| row));
        let actual = BTreeSet::from_iter(actual);
        actual.len() >= expected.len() || !actual.is_subset(&expected)
    }

    #[track_caller]
    pub fn assert_matches(&self, actual: &[Row], repeats: Repeats) {
        let mut counts = BTreeMap::<&Row, (usize, usize)>::new();
        self.0.iter().for_each(|(_, row)| counts.entry(row).or_default().0 += 1);
        actual.iter().for_each(|row| counts.entry(row).or_default().1 += 1);
        let mut wrong = BTreeMap::<&str, Vec<String>>::new();
        for (row, (wanted, got)) in counts {
            let is_repeat = repeats == Repeats::Allowed && 0 < wanted && wanted < got;
            if wanted != got && !is_repeat {
                let Row { output, key, timestamp, content } = row;
                let line = format!("  wanted {wanted}, got {got}: {key:?} {timestamp:?} {content}");
                wrong.entry(output).or_default().push(line);
            }
        }
        let report = wrong.iter().map(|(output, lines)| {
            let first = lines[..lines.len().min(6)].join("\n");
            format!("{output}: {} rows differ, of {}\n{first}\n", lines.len(), self.count(output))
        });
        assert!(wrong.is_empty(), "DuckDB disagrees\n{}", String::from_iter(report));
    }
}

#[test]
fn a_missing_an_extra_or_a_slightly_different_row_is_noticed() {
    let row = |sum: &str| Row::new("hours", Some("a"), Some(1), &format!(r#"{{"sum":{sum}}}"#));
    let (right, near) = (row("12345678901234567890.10"), row("12345678901234567890.11"));
    let expected = Expected(vec![(0, row("12345678901234567890.1"))]);
    let passes = |rows: &[&Row], repeats| {
        let rows = Vec::from_iter(rows.iter().copied().cloned());
        std::panic::catch_unwind(|| expected.assert_matches(&rows, repeats)).is_ok()
    };
    assert!(passes(&[&right], Repeats::Forbidden) && passes(&[&right, &right], Repeats::Allowed));
    assert!(!passes(&[&right, &right], Repeats::Forbidden));
    for rows in [&[][..], &[&near], &[&right, &near]] {
        assert!(!passes(rows, Repeats::Allowed));
    }
}
