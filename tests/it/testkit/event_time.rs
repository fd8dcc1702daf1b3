//! `partition-by` and `event-time` in `headrace test`, `try` and `inspect`.

use headrace_tests::Project;

use super::{case, try_on};

/// The keys of a case that counts by the minute, without its input and its expectations.
const COUNT: &str = "with: {size: 1m, values: {n: count}}, \
    settings: {partition-by: .k, event-time: {from: .at, grace: 10s, idle: 5m}}";

fn at(time: &str) -> String {
    format!("{{json: {{k: a, at: '2031-01-01T{time}Z'}}}}")
}

/// The window of the minute after 10:00 with this number.
fn window(minute: u32, count: u32) -> String {
    let time = |minute| format!("'2031-01-01T10:0{minute}:00Z'");
    format!("json: {{key: a, start: {}, end: {}, n: {count}}}", time(minute), time(minute + 1))
}

#[track_caller]
fn gives(input: &[&str], until: &str, windows: &[String]) {
    let windows = Vec::from_iter(windows.iter().map(|it| format!("{{{it}}}"))).join(", ");
    let (input, expect) = (input.join(", "), format!("{{output: {{success: [{windows}]}}}}"));
    case("window", &format!("{COUNT}, input: [{input}], until: {until}, expect: {expect}"))
        .succeeds();
}

#[test]
fn windows_close_by_later_records_by_idleness_and_at_the_end() {
    let (first, wait) = (&at("10:00:05"), "{wait: 1h}");
    gives(&[first, &at("10:01:09"), wait], "1m", &[]);
    gives(&[first, &at("10:01:10"), wait], "1s", &[window(0, 1)]);
    gives(&[first, wait], "299s", &[]);
    gives(&[first, wait], "303s", &[window(0, 1)]);
    gives(&[first, first, "{wait: 2s}"], "1h", &[window(0, 2) + ", after: 2s"]);
}

#[test]
fn a_wait_of_ten_years_ends() {
    gives(&[&at("10:00:05"), "{wait: 3650d}"], "3651d", &[window(0, 1)]);
}

#[test]
fn ahead_applies_to_a_case_that_sets_its_clock() {
    let keys = format!("{COUNT}, input: [{}]", at("10:00:05"));
    let failure = "{failure: [{error: {kind: invalid, message: event-time.ahead}}]}";
    case(
        "window",
        &format!("{keys}, start: '2031-01-01T09:00:00Z', expect: {{output: {failure}}}"),
    )
    .succeeds();
    let success = format!("{{success: [{{{}}}]}}", window(0, 1));
    case(
        "window",
        &format!("{keys}, start: '2031-01-01T09:01:00Z', expect: {{output: {success}}}"),
    )
    .succeeds();
}

#[test]
fn a_flow_takes_the_times_of_any_year_and_counts_only_records_as_queued() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: in.txt}}
        processors:
          count:
            from: in
            plugin: window
            partition-by: .k
            event-time: {from: .at}
            with: {size: 1m, values: {n: count}}
            drop: [late]
            hold: all
        sinks:
          out: {from: count, file: {path: out.txt}}",
    );
    let (record, window) = (at("10:00:05"), window(0, 1));
    let file = format!(
        "flow: flow.yaml
cases:
  - {{name: closes, input: [{record}], expect: {{output: {{out: [{{{window}}}]}}}}}}
  - {{name: holds, input: ['{{}}', {{wait: 1h}}], until: 10m, expect: {{queued: 1}}}}
"
    );
    project.write("a.test.yaml", file).headrace(&["test"]).succeeds();
}

#[test]
fn the_records_of_a_join_name_their_inputs() {
    let keys = "with: {within: 1m}, settings: {from: [l, route.big], partition-by: .k}";
    let record =
        |source, k| format!("{{source: {source}, json: {{k: {k}}}, timestamp: 1735725600000}}");
    let input = [record("route.big", 1), record("l", 1), record("l", 2)].join(", ");
    let output = "{success: [{json: {l: {k: 1}, route.big: {k: 1}}}], unmatched: [{json: {l: {k: 2}, route.big: null}}]}";
    case("join", &format!("{keys}, input: [{input}], expect: {{output: {output}}}")).succeeds();
    case("join", &format!("{keys}, input: ['1']")).exits(2).says("expected `l` or `route.big`");

    case("join", "with: {within: 1m}, expect: {refused: needs 2 inputs}").succeeds();
    let keys = "with: {within: 1m}, settings: {from: [l, r]}";
    case("join", &format!("{keys}, expect: {{refused: needs `partition-by`}}")).succeeds();
}

#[test]
fn a_trial_makes_windows_or_says_what_to_add() {
    let input = "{\"k\":\"a\",\"at\":\"2025-01-01T10:00:05Z\"}\n".repeat(2);
    let window = ["window", "--with", "size=1m", "--with", "values={n: count}"];
    try_on("", &window).exits(2).says("--set 'event-time={from: .at}'");
    let settings = ["--set", "partition-by=.k", "--set", "event-time={from: .at}"];
    assert_eq!(
        try_on(&input, &[&window[..], &settings].concat()).succeeds().stdout,
        "{\"key\":\"a\",\"start\":\"2025-01-01T10:00:00Z\",\"end\":\"2025-01-01T10:01:00Z\",\"n\":2}\n"
    );
    try_on("", &["join", "--with", "within=1m"]).exits(2).says("write a case for `headrace test`");
}

#[test]
fn inspect_says_what_a_plugin_needs_of_its_flow() {
    let shown =
        Project::new().headrace(&["inspect", "join", "--with", "within=1m"]).succeeds().stdout;
    for need in
        ["needs `partition-by`", "works in event time", "its mark less 1m", "exactly 2 nodes"]
    {
        assert!(shown.contains(need), "{shown}");
    }
}
