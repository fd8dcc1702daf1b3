//! `headrace test` and `headrace try`.

mod event_time;

use headrace_tests::{Finished, Project, repository, wait_until};
use serde_json::{Value, json};

/// Runs one case, given as YAML in flow style without its braces.
fn case(plugin: &str, keys: &str) -> Finished {
    let file = format!("plugin: {plugin}\ncases:\n  - {{name: it, {keys}}}\n");
    Project::new().write("a.test.yaml", file).headrace(&["test"])
}

#[track_caller]
fn fails_with(finished: Finished, lines: &[&str]) {
    let finished = finished.exits(1);
    let shown: Vec<_> = finished.stdout.lines().map(str::trim).collect();
    assert!(shown.windows(lines.len()).any(|window| window == lines), "{lines:#?}{finished}");
}

fn try_on(input: &str, arguments: &[&str]) -> Finished {
    let project = Project::new();
    let mut running = project.spawn(&[&["try"], arguments].concat());
    running.send(input);
    let finished = running.finish();
    assert!(!project.exists(".headrace"));
    finished
}

#[test]
fn every_part_of_a_record_can_be_given_and_expected() {
    let records = "[{content_base64: AP8=, key_base64: /w==, timestamp: 5, attributes: {a: 007}, \
        headers: [{name: h, value: null}, {name: h, value_base64: /w==}]}, '', null, 'né ${x}']";
    case("fault", &format!("input: {records}, expect: {{output: {{success: {records}}}}}"))
        .succeeds();
}

#[test]
fn every_part_of_a_record_is_really_compared() {
    let input = "input: [{content: '', key: k, timestamp: 5, attributes: {a: b}}]";
    for (expected, shown, actual) in [
        ("null", r#"{"content":null}"#, r#"{"content":""}"#),
        ("{json: 1}", r#"{"json":1}"#, r#"{"content":""}"#),
        ("{key: null}", r#"{"key":null}"#, r#"{"key":"k"}"#),
        ("{key_base64: /w==}", r#"{"key_base64":"/w=="}"#, r#"{"key":"k"}"#),
        ("{timestamp: 6}", r#"{"timestamp":6}"#, r#"{"timestamp":5}"#),
        (
            "{headers: [{name: h}]}",
            r#"{"headers":[{"name":"h","value":null}]}"#,
            r#"{"headers":[]}"#,
        ),
        ("{attributes: {a: null}}", r#"{"attributes":{"a":null}}"#, r#"{"attributes":{"a":"b"}}"#),
        ("{error: {kind: trap}}", r#"{"error":{"kind":"trap"}}"#, r#"{"error":null}"#),
        ("{after: 1s}", r#"{"after":"1s"}"#, r#"{"after":"0s"}"#),
    ] {
        let keys = format!("{input}, expect: {{output: {{success: [{expected}]}}}}");
        fails_with(case("fault", &keys), &[&format!("- {shown}"), &format!("+ {actual}")]);
    }
}

#[test]
fn every_other_expectation_is_really_compared() {
    let keys = "with: {action: transient, times: 1}, input: [x]";
    for (expected, lines) in [
        ("queued: 1", ["queued (- expected, + actual):", "- 1", "+ 0"]),
        ("penalties: [1s]", ["penalties (- expected, + actual):", "- 1s", "+ 30s"]),
        ("rollbacks: 2", ["rollbacks (- expected, + actual):", "- 2", "+ 0"]),
        ("counters: {c: 1}", ["counters of fault (- expected, + actual):", "- c: 1", "+ c: 0"]),
        ("yields: [1s]", ["yields (- expected, + actual):", "- 1s", ""]),
        ("state: {k: v}", ["state of fault (- expected, + actual):", r#"- "k": "v""#, ""]),
        ("logs: [hi]", ["logs (- expected, + actual):", r#"- "hi""#, ""]),
        ("refused: bad", ["refusal (- expected, + actual):", "- bad", "+ accepted"]),
    ] {
        let keys = format!("{keys}, expect: {{output: {{success: [x]}}, {expected}}}");
        fails_with(case("fault", &keys), &lines);
    }
}

#[test]
fn a_record_that_goes_astray_is_shown_with_its_error() {
    let keys =
        "with: {action: invalid, match: b}, input: [a, b], expect: {output: {success: [a, b]}}";
    let error = r#"{"kind":"invalid","message":"fault: invalid on purpose","attempts":1}"#;
    let lines = [
        "FAIL  it",
        "output to failure (- expected, + actual):",
        &format!(r#"+ {{"content":"b","error":{error}}}"#),
        "output to success (- expected, + actual):",
        r#"{"content":"a"}"#,
        r#"- {"content":"b"}"#,
    ];
    fails_with(case("fault", keys), &lines);
}

#[test]
fn penalties_of_days_take_no_time() {
    let keys = "with: {action: trap}, settings: {penalty: 1 day}, input: [x], expect: {output: \
        {failure: [{after: 2 days, error: {kind: trap, message: on purpose, attempts: 3}}]}, \
        penalties: [24h, 24h], rollbacks: 3}";
    case("fault", keys).succeeds();
}

#[test]
fn ticks_follow_virtual_time_and_state_can_be_given_and_expected() {
    let plugin = repository().join("tests/guests/counter/counter.wasm");
    // The plugin's key for `k` in the first minute of 1970, and counts of 2 and 3.
    let (key, two, three) =
        ("'base64:AAAAAAAAAABr'", "'base64:AAAAAAAAAAI='", "'base64:AAAAAAAAAAM='");
    let given = format!(
        "start: '1970-01-01T00:00:00Z', state: {{{key}: {two}}}, \
        input: [{{content: x, key: k}}, {{wait: 1h}}]"
    );
    let count = "{json: {count: 3, key: k, minute: 0}, after: 65s}";
    for keys in [
        format!("{given}, until: 1m, expect: {{state: {{{key}: {three}}}}}"),
        format!("{given}, expect: {{state: {{}}, output: {{success: [{count}]}}}}"),
    ] {
        case(plugin.to_str().unwrap(), &keys).succeeds();
    }
}

#[test]
fn a_case_that_would_never_end_is_stopped() {
    let yielding = "with: {action: yield}, input: [x]";
    let stuck = case("fault", yielding).exits(1);
    assert!(stuck.stdout.contains("`fault` got no record any further in 100 tries"), "{stuck}");
    case("fault", &format!("{yielding}, expect: {{queued: 1}}")).succeeds();
    let bounded = format!("{yielding}, until: 2s, expect: {{queued: 1, yields: [1s, 1s, 1s]}}");
    case("fault", &bounded).succeeds();
}

#[test]
fn a_plugin_that_always_traps_is_reported_as_broken() {
    let broken = "`fault` is broken: 100 records in a row trapped";
    let tested = case("fault", &format!("with: {{action: trap}}, input: [{}]", "x, ".repeat(200)));
    assert!(tested.exits(1).stdout.contains(broken));
    let tried =
        try_on(&"x\n".repeat(200), &["fault", "--with", "action=trap"]).exits(1).says(broken);
    assert_eq!(tried.stderr.matches("failure: trap").count(), 1, "{tried}");
}

#[test]
fn a_flow_is_tested_with_its_connectors_replaced() {
    let project = Project::with_flow(
        "
        sources:
          a: {kafka: {brokers: '${HEADRACE_UNSET}', topics: [a], group: g}}
          b: {file: {path: absent.txt}}
        processors:
          work:
            from: [a, b, work.failure]
            plugin: fault
            with: {action: invalid, match: '${BAD}'}
            queue: {durable: true}
        sinks:
          out: {from: work, file: {path: out.txt}}
        ",
    );
    let cases = "flow: flow.yaml\nenv: {BAD: poison}\ncases:
  - name: two sources
    input: [{source: a, content: one}, {wait: 1m}, {source: b, content: two}]
    expect: {output: {out: [one, {content: two, after: 1m}]}}
  - name: an endless loop
    env: {BAD: one}
    input: [{source: a, content: one}]
    expect: {queued: 1}";
    let tested = project.write("flow.test.yaml", cases).headrace(&["test"]).succeeds();
    assert!(tested.stdout.ends_with("2 passed, 0 failed\n") && !project.exists("out.txt"));
}

#[test]
fn files_and_cases_can_be_chosen_and_the_plugin_replaced() {
    let file = "plugin: absent.wasm\ncases: [{name: empty}, {name: wrong, input: [x]}]";
    let project = Project::new();
    project.write("deep/a.test.yaml", file).write("node_modules/b.test.yaml", "]");
    project.headrace(&["test"]).exits(2).says("cannot read the plugin `deep/absent.wasm`");
    let all = project.headrace(&["test", "--plugin", "fault"]).exits(1);
    assert!(all.stdout.ends_with("1 passed, 1 failed\n"), "{all}");
    project.headrace(&["test", "deep", "--plugin", "fault", "--case", "emp"]).succeeds();
    project.headrace(&["test", "--plugin", "fault", "--case", "none"]).exits(2).says("no case");
    Project::new().headrace(&["test"]).exits(2).says("no *.test.yaml");
}

#[test]
fn a_faulty_test_file_is_refused_at_its_place() {
    for (keys, cause) in [
        ("expct: {}", "did you mean `expect`?"),
        ("expect: {output: {sucess: []}}", "did you mean `success`?"),
        ("input: [{id: 1}]", "in quotes, or under `json:`"),
        ("input: [{content_base64: '!'}]", "not base64"),
        ("input: [{wait: 5}]", "needs a unit"),
        ("settings: {attemps: 1}", "did you mean `attempts`?"),
    ] {
        case("fault", keys).exits(2).says(cause).says("a.test.yaml:3:");
    }
}

#[test]
fn try_prints_successes_and_tells_of_the_rest() {
    let input = "{\"id\":1}\n{\"id\":1}\noops\n{\"id\":2}\n";
    let tried = try_on(input, &["dedupe", "--with", "key=.id"]).exits(1);
    assert_eq!(tried.stdout, "{\"id\":1}\n{\"id\":2}\n");
    tried.says("duplicate: {\"id\":1}\n").says("failure: invalid: ").says("stdin:3: oops");
}

#[test]
fn try_gives_one_attempt_unless_told_otherwise() {
    let flaky = ["fault", "--with", "action=transient", "--with", "times=1"];
    try_on("x\n", &flaky).exits(1).says("failure: transient");
    let retried = try_on("x\n", &[&flaky[..], &["--set", "attempts=2"]].concat()).succeeds();
    assert_eq!(retried.stdout, "x\n");
}

#[test]
fn try_answers_each_line_as_it_is_typed() {
    let project = Project::new();
    let mut running = project.spawn(&["try", "fault"]);
    running.send("first\n");
    wait_until("the first answer", || running.stdout() == "first\n");
    running.finish().succeeds();
}

#[test]
fn try_reads_and_writes_other_formats() {
    let tried = try_on("id;name\n007;Bond\n", &["fault", "--input", "csv", "--output", "envelope"]);
    let record: Value = serde_json::from_str(&tried.succeeds().stdout).unwrap();
    assert_eq!(record["content"], json!({"id": "007", "name": "Bond"}).to_string());
}

#[test]
fn try_refuses_bad_arguments() {
    try_on("", &["fault", "--with", "acton=trap"]).exits(2).says("did you mean `action`?");
    try_on("", &["fault", "--with", "trap"]).exits(2).says("KEY=VALUE");
    try_on("", &["fault", "--input", "cvs"]).exits(2).says("did you mean `csv`?");
    try_on("", &["fault", "--set", "limits={time: 5}"]).exits(2).says("needs a unit");
}
