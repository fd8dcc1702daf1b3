//! `/metrics`, as Prometheus reads it.

use std::collections::BTreeSet;
use std::process::Command;

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Project, Running, cache, repository, wait_for};

use super::{FLOW, Host};

#[track_caller]
pub(super) fn scrape_with(host: &Host, sample: &str) -> String {
    scrape_until(host, sample, |page| has(page, sample))
}

/// Waits for a page that is ready, and has Prometheus's own parser and linter read it.
#[track_caller]
fn scrape_until(host: &Host, what: &str, is_ready: impl Fn(&str) -> bool) -> String {
    let page = wait_for(what, || Some(host.get("/metrics").body).filter(|page| is_ready(page)));
    let mut promtool =
        Running::start(Command::new(cache().join("promtool")).args(["check", "metrics"]));
    promtool.send(&page);
    promtool.finish().succeeds();
    page
}

/// `sample` is written without the label `flow`, which it must have on the page.
pub(super) fn has(page: &str, sample: &str) -> bool {
    let sample = &*match sample.split_once('{') {
        Some((name, rest)) => format!(r#"{name}{{flow="flow",{rest}"#),
        None => sample.replacen(' ', r#"{flow="flow"} "#, 1),
    };
    page.lines().any(|line| line.strip_prefix("headrace_") == Some(sample))
}

#[test]
fn the_counts_equal_what_the_sink_received() {
    let project = Project::with_flow(FLOW);
    let mut host = Host::start(&project);
    let line = |n| format!("{} {n}\n", if n % 1000 == 0 { "bad" } else { "good" });
    host.process.send((0..3000).map(line).collect::<String>());

    let page = scrape_with(&host, "record_latency_seconds_count 3000");
    let written = project.lines("out.txt");
    let (records, bytes) = (written.len(), written.concat().len());
    assert_eq!(records, 2997);
    for sample in [
        r#"records_in_total{node="input"} 3000"#,
        &format!(r#"records_out_total{{node="output",relationship="success"}} {records}"#),
        &format!(r#"out_bytes_total{{node="output",relationship="success"}} {bytes}"#),
        &format!(r#"in_bytes_total{{node="output"}} {bytes}"#),
        r#"records_out_total{node="check",relationship="failure"} 3"#,
        r#"records_out_total{node="output",relationship="failure"} 0"#,
        r#"queue_records{node="check"} 0"#,
        r#"record_latency_seconds_bucket{le="+Inf"} 3000"#,
    ] {
        assert!(has(&page, sample), "no {sample} in\n{page}");
    }
    for zero in ["traps_total", "rollbacks_total", "guest_memory_bytes", "trigger_seconds_total"] {
        assert!(!has(&page, &format!(r#"{zero}{{node="check"}} 0"#)), "{zero} in\n{page}");
    }

    project.flow(&FLOW.replace("match: bad", "match: worse"));
    let page = scrape_with(&host, r#"reloads_total{outcome="applied"} 1"#);
    assert!(has(&page, "failure_store_records 3"), "{page}");
    assert!(has(&page, r#"records_in_total{node="check"} 3000"#), "{page}");
}

#[test]
fn each_metric_is_documented_and_any_name_is_a_valid_label() {
    let (project, flow) = (Project::new(), r#"a"b\c.yaml"#);
    project.write(flow, FLOW);
    let host = Host::start_by(&mut project.command(&["run", flow, "--admin", "0"]));
    let page = scrape_until(&host, "a page", |page| page.contains("storage_fault"));
    for sample in page.lines().filter(|line| !line.starts_with('#')) {
        assert!(sample.contains(r#"{flow="a\"b\\c""#), "{sample}");
    }

    let reference = std::fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    let names = |text: &str, lead: &str| -> BTreeSet<String> {
        let named =
            text.lines().filter_map(|line| line.strip_prefix(lead)?.split([' ', '`']).next());
        named.map(str::to_owned).collect()
    };
    assert_eq!(names(&page, "# TYPE headrace_"), names(&reference, "| `headrace_"));
}

#[test]
fn a_table_reports_its_rows_and_its_loading() {
    let sources = "sources:\n  rows: {file: {path: rows.jsonl, settle: 1h}}\n";
    let flow = FLOW.replace("sources:\n", sources) + "tables: {people: {from: rows, key: .id}}\n";
    let project = Project::with_flow(&flow);
    project.write_lines("rows.jsonl", [r#"{"id":1}"#, r#"{"id":2}"#, "{}"]);
    let host = Host::start(&project);
    let page = scrape_with(&host, r#"table_loading{node="people"} 1"#);
    assert!(has(&page, r#"table_loaded{node="people"} 0"#), "{page}");

    project.flow(&flow.replace("1h", "100ms"));
    let page = scrape_with(&host, r#"table_loaded{node="people"} 1"#);
    for (name, value) in [("rows", 2), ("loading", 0), ("failed_records", 1)] {
        assert!(has(&page, &format!(r#"table_{name}{{node="people"}} {value}"#)), "{page}");
    }
}

#[test]
fn a_kafka_lane_reports_its_lag() {
    let topic = kafka().topic("lag", 1);
    let (brokers, group) = (&kafka().address, unique("lag"));
    let source = format!("kafka: {{brokers: '{brokers}', topics: [{topic}], group: {group}}}");
    let flow = FLOW.replace("file: {path: '-'}", &source) + "defaults: {hold: all}\n";
    let project = Project::with_flow(&flow);
    let host = Host::start_by(project.command(&super::RUN).args(["--data-dir", "data"]));
    host.post("nodes/output/pause", "");
    kafka().produce(&topic, (0..25).map(|n| Message::new(n.to_string())));

    let lag = format!(r#"lane_lag_records{{node="input",lane="input/{topic}/0",entry="source"}}"#);
    scrape_with(&host, &format!("{lag} 25"));
    host.wait_for("history", |points| points.as_array().unwrap().iter().any(|at| at["lag"] == 25));
    host.post("resume", "");
    scrape_with(&host, &format!("{lag} 0"));
}
