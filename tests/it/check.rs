//! A flow that cannot run gets one clear message and status 2, before any record is read.

use std::net::TcpListener;

use headrace_tests::{Finished, Project, Running};
use serde_json::Value;

/// Copies `in.txt` to `out.txt` through a processor, whose keys start on line 7.
fn flow(processor: &[&str]) -> String {
    let keys: String = processor.iter().map(|line| format!("    {line}\n")).collect();
    format!(
        "sources:\n  in:\n    file: {{path: in.txt}}\nprocessors:\n  work:\n    from: in\n{keys}\
        sinks:\n  out:\n    from: work\n    file: {{path: out.txt}}\n"
    )
}

fn project(flow: impl AsRef<[u8]>) -> Project {
    let project = Project::new();
    project.write("flow.yaml", flow).write("in.txt", "a record\n");
    project
}

/// An address for a connector that should never get as far as using it.
fn silent_server() -> (TcpListener, String) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    (server, address)
}

fn check(project: &Project) -> Finished {
    without_progress(project.headrace(&["check", "flow.yaml"]))
}

/// Whether a compile is logged depends on the cache and on how busy the machine is.
fn without_progress(finished: Finished) -> Finished {
    let is_progress = |line: &&str| line.contains(" INFO ") && line.contains(" compil");
    let stderr = finished.stderr.split_inclusive('\n').filter(|line| !is_progress(line)).collect();
    Finished { stderr, ..finished }
}

/// `check` and `run` must say the same, once, and leave nothing behind.
#[track_caller]
fn refused(project: &Project) -> Finished {
    let (checked, run) = (check(project).exits(2), without_progress(project.run().exits(2)));
    assert_eq!(checked.stderr, run.stderr);
    assert_eq!(run.stderr.matches("error: ").count(), 1, "{run}");
    assert!(run.stdout.is_empty() && !project.exists("out.txt") && !project.exists(".headrace"));
    checked
}

#[test]
fn a_good_flow_is_valid_and_checking_it_changes_nothing() {
    let project = project(flow(&["plugin: fault"]));
    let checked = check(&project).succeeds();
    assert_eq!(checked.stdout, "flow.yaml is valid: 1 source, 1 processor, 1 sink\n");
    assert!(!project.exists("out.txt") && !project.exists(".headrace"));
}

#[test]
fn an_unknown_key_is_shown_with_its_place_and_the_nearest_valid_key() {
    let expected = "\
error: unknown key `recods`
 --> flow.yaml:8:25
  |
8 |     queue: {bytes: …, recods: …}
  |                       ^^^^^^
  = help: did you mean `records`?
";
    let project = project(flow(&["plugin: fault", "queue: {bytes: 1MB, recods: 5}"]));
    assert_eq!(refused(&project).stderr, expected);
}

#[test]
fn a_bad_setting_or_property_is_refused_at_its_place() {
    for (line, column, cause) in [
        ("penalty: [1s, 30]", 19, "`30` needs a unit, such as `30s`"),
        ("penalty: []", 5, "at least one duration"),
        ("limits: {memory: 64}", 22, "`64` needs a unit, such as `64MiB`"),
        ("limits: {output: 2GiB}", 22, "at most 1GiB"),
        ("attempts: 0", 15, "the least is 1"),
        ("attempts: many", 15, "`many` is not a whole number"),
        ("rate: -1", 11, "must be above 0"),
        ("every: 0s", 12, "at least 1ms"),
        ("hold: trpa", 11, "did you mean `trap`?"),
        ("drop: [sucess]", 12, "did you mean `success`?"),
        ("attempts: ${HEADRACE_UNSET}", 15, "`${HEADRACE_UNSET}` is not set"),
        ("attempts: ${file:absent.txt}", 15, "cannot read `absent.txt`"),
        ("with: {acton: trap}", 12, "did you mean `action`?"),
        ("with: {action: explode}", 20, "unknown value `explode`"),
        ("with: {times: twice}", 19, "the property `times`: `twice` is not a whole number"),
        ("sha256: 00ff", 13, "does not match its `sha256`"),
        ("plugin: jq", 5, "duplicate mapping key `plugin`"),
    ] {
        let project = project(flow(&["plugin: fault", line]));
        refused(&project).says(cause).says(&format!("flow.yaml:8:{column}\n"));
    }
}

#[test]
fn a_property_that_the_plugin_refuses_is_reported_in_its_words() {
    let project = project(flow(&["plugin: jq", "with: {filter: '.a |'}"]));
    refused(&project).says("cannot configure `work`").says("not a valid jq filter");
}

#[test]
fn a_missing_or_corrupt_plugin_is_named() {
    for (plugin, cause) in [
        ("falt", "did you mean `fault`?"),
        ("absent.wasm", "cannot read the plugin `absent.wasm`"),
        ("in.txt", "not WebAssembly"),
        ("cut.wasm", "cannot load the plugin `cut.wasm`"),
    ] {
        let project = project(flow(&[&format!("plugin: {plugin}")]));
        project.write("cut.wasm", b"\0asm\x0d\0\x01\0\x01\x7f");
        refused(&project).says(cause).says("flow.yaml:7:13");
    }
}

#[test]
fn the_hash_that_a_mismatch_reports_is_accepted() {
    let mismatch = check(&project(flow(&["plugin: fault", "sha256: 00"]))).exits(2);
    let hash = mismatch.stderr.split_whitespace().last().unwrap().to_uppercase();
    check(&project(flow(&["plugin: fault", &format!("sha256: {hash}")]))).succeeds();
}

#[test]
fn nodes_that_do_not_fit_together_are_refused() {
    let good = flow(&["plugin: fault"]);
    for (from, to, cause) in [
        ("from: work", "from: wrok", "did you mean `work`?"),
        ("from: work", "from: work.odd", "expected `work.success` or `work.failure`"),
        ("from: work", "from: in", "nothing reads `work.success`"),
        ("    from: work\n", "", "`out` reads nothing"),
        ("  out:", "  work:", "two nodes are named `work`"),
        ("  out:", "  my.out:", "`my.out` cannot be a node's name"),
        ("sinks:", "failures: work\nsinks:", "`work`, which is not a sink"),
        ("sinks:", "sink:", "did you mean `sinks`?"),
        ("    file: {path: out.txt}\n", "", "expected one of the keys `archive`, `file`"),
        ("{path: in.txt}", "{}", "the key `path` is missing"),
        ("{path: in.txt}", "{path: in.txt, after: move}", "`in`: `after: move` needs a folder"),
        ("{path: in.txt}", "{path: *.txt}", "a value that starts with `*` needs quotes"),
        ("{path: in.txt}", "{path: ${IN}}", "a value with `${...}` needs quotes"),
        (&good, "# nothing yet\n", "the flow has no nodes"),
    ] {
        refused(&project(good.replace(from, to))).says(cause);
    }
}

#[test]
fn no_message_shows_a_password() {
    let (_server, address) = silent_server();
    for keys in [
        "{url: 'postgres://me:hunter2@HOST/x', tabel: t}",
        "{url: 'postgres://me:hunter2@HOSTx/x', table: t}",
        "{url: 'oracle://me:hunter2@HOST/x', table: t}",
        "{url: 'postgres://me:hunter2@HOST/x', table: t",
        "{url: 'postgres://me:${hunter2@HOST/x', table: t}",
        "{url: [hunter2], table: t}",
        "{pasword: hunter2}",
        "{password:hunter2}",
        "{url: abc,hunter2}",
        "hunter2",
        "\n      url: *hunter2",
        "\n      url: !hunter2",
        "\n      url: &hunter2",
        "\n      url: #hunter2",
        "\n      url: \"hunter2",
        "\n      pasword: |\n        hunter2",
    ] {
        let keys = keys.replace("HOST", &address);
        let flow =
            flow(&["plugin: fault"]).replace("file: {path: out.txt}", &format!("sql: {keys}"));
        let refusal = refused(&project(flow));
        assert!(!refusal.stderr.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_variable_cannot_change_the_structure_of_the_file() {
    let project = project(flow(&["plugin: jq", "with:", "  input: text", "  filter: ${FILTER}"]));
    let filter = "{a: 1}\n    # attempts: 0\n | .a";
    let mut run = project.command(&["run", "flow.yaml"]);
    Running::start(run.env("FILTER", filter)).finish().succeeds();
    assert_eq!(project.read("out.txt"), "1\n");
}

#[test]
fn a_flow_file_reads_the_same_however_it_was_saved() {
    let encodings: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{}", text.trim_end()).into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let faulty = flow(&["plugin: fault", "with: {match: né, times: x}"]);
    let message = check(&project(&faulty)).exits(2).says("flow.yaml:8:30").stderr;
    for encode in encodings {
        check(&project(encode(&flow(&["plugin: fault"])))).succeeds();
        assert_eq!(check(&project(encode(&faulty))).stderr, message);
    }
    refused(&project(b"# caf\xe9\n")).says("not UTF-8");
}

#[test]
fn aliases_cannot_expand_without_bound() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n}, ").repeat(9));
    let flow = "a0: &a0 x\n".to_owned() + &(0..12).map(level).collect::<String>();
    check(&project(flow)).exits(2).says("too many values");
}

#[test]
fn paths_start_from_the_flow_file() {
    let project = Project::new();
    let flow = flow(&["plugin: fault", "attempts: ${file:attempts}"]);
    project.write("sub/flow.yaml", flow).write("sub/attempts", "1\n").write("sub/in.txt", "x\n");
    project.headrace(&["run", "sub/flow.yaml"]).succeeds();
    assert_eq!(project.read("sub/out.txt"), "x\n");
}

#[test]
fn a_kafka_flow_that_could_store_records_needs_an_explicit_data_directory() {
    let (_server, address) = silent_server();
    let kafka = &format!("kafka: {{brokers: '{address}', topics: [t], group: g}}");
    let flow = |keys: &[&str]| flow(keys).replace("file: {path: in.txt}", kafka);
    let storing = project(flow(&["plugin: fault"]));
    refused(&storing).says("needs `--data-dir`").says("`failures: SINK`");
    storing.headrace(&["check", "flow.yaml", "--data-dir", "data"]).succeeds();

    for top in ["failures: out", "defaults: {hold: all}"] {
        check(&project(flow(&["plugin: fault"]) + top)).succeeds();
        let durable = flow(&["plugin: fault", "queue: {durable: true}"]) + top;
        refused(&project(durable)).says("`work` keeps records in a durable queue");
    }
}

#[test]
fn what_reads_an_http_source_needs_a_durable_queue() {
    let flow = |keys: &[&str]| flow(keys).replace("file: {path: in.txt}", "http: {}");
    check(&project(flow(&["plugin: fault"]))).exits(2).says("`work` needs a durable queue");
    check(&project(flow(&["plugin: fault", "queue: {durable: true}"]))).succeeds();
}

#[test]
fn with_json_logs_the_refusal_is_one_json_line() {
    let refusal = project("sorces:").headrace(&["check", "flow.yaml", "--log-format", "json"]);
    let line: Value = serde_json::from_str(&refusal.exits(2).stderr).unwrap();
    assert!(line["message"].as_str().unwrap().starts_with("unknown key `sorces`"));
}

#[test]
fn the_graph_is_mermaid_and_needs_no_connector_settings() {
    let flow = flow(&["plugin: fault", "hold: all"]).replace("out.txt", "'${HEADRACE_UNSET}'");
    let graph = project(flow).headrace(&["graph", "flow.yaml"]).succeeds().stdout;
    let expected = r#"flowchart LR
    n0(["in"])
    n1["work<br><i>fault</i>"]
    n2[("out")]
    n3[("failure store")]
    n0 --> n1
    n1 --> n2
    n0 -.->|failure| n3
    n2 -.->|failure| n3
"#;
    assert_eq!(graph, expected);
}

#[test]
fn the_schema_has_the_keys_that_the_reader_takes() {
    let schema = Project::new().headrace(&["schema"]).succeeds().stdout;
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let node = |section: &str| &schema["properties"][section]["additionalProperties"];
    for (yaml, described) in [
        ("qqq: 1", &schema),
        ("defaults: {qqq: 1}", &schema["properties"]["defaults"]),
        ("sources: {a: {qqq: 1}}", node("sources")),
        ("processors: {a: {qqq: 1}}", node("processors")),
        ("sinks: {a: {qqq: 1}}", node("sinks")),
    ] {
        let refusal = check(&project(yaml)).exits(2).stderr;
        let (_, listed) = refusal.split_once("help: expected").unwrap();
        let mut read: Vec<_> = listed.split('`').skip(1).step_by(2).collect();
        let mut described: Vec<_> = described["properties"].as_object().unwrap().keys().collect();
        read.sort();
        described.sort();
        assert_eq!(described, read);
    }
}

#[test]
fn completions_know_the_commands() {
    let script = Project::new().headrace(&["completions", "bash"]).succeeds().stdout;
    assert!(script.contains("--data-dir") && script.contains("check"));
}
