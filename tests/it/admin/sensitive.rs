//! Sensitivity travels with a record, and nothing that an operator reads quotes the record.

use std::process::Command;

use headrace_tests::{Finished, Project, Running, repository};
use serde_json::Value;

use super::{Host, RUN, node};
use crate::probe;

/// Every sensitive record has this in it.
const CARD: &str = "visa-4111";
const DATA: &str = ".headrace/flow";

/// Records that hold `bad` fail in `check`, with an error that quotes them.
const CHECKED: &str = "
sources:
  input: {file: {path: '-'}, sensitive: true}
processors:
  check: {from: input, plugin: jq, with: {filter: 'if .bad then error(.card) end'}}
sinks:
  output: {from: check, file: {path: out.txt}}
";

fn card(more: &str) -> String {
    format!("{{\"card\": \"{CARD}\"{more}}}\n")
}

fn tap(project: &Project, target: &str, records: usize) -> Running {
    let limit = records.to_string();
    let mut tap = project.spawn(&["tap", "flow.yaml", target, "--json", "--limit", &limit]);
    tap.wait_for_log("tapping");
    tap
}

/// Each record's content, or `None` if it is hidden.
fn tapped(tap: Running) -> Vec<Option<String>> {
    let lines = tap.finish().succeeds().stdout;
    assert_hidden(&lines);
    let content = |line| {
        let record: Value = serde_json::from_str(line).unwrap();
        (record["hidden"] == false).then(|| record["content"].as_str().unwrap().to_owned())
    };
    lines.lines().map(content).collect()
}

#[track_caller]
fn assert_hidden(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(CARD), "{text}");
}

fn failures(project: &Project, args: &[&str]) -> Finished {
    project.headrace(&[&["failures", args[0], "flow.yaml"], &args[1..]].concat()).succeeds()
}

impl Host {
    /// Waits for so many failures, and returns them with the traces of their records.
    fn failures_and_traces(&self, count: usize) -> Vec<Value> {
        let listed = self.wait_for("failures", |it| it["failures"][count - 1].is_object());
        let traces = listed["failures"].as_array().unwrap().iter().map(|failure| {
            let origin = failure["origin"].as_str().unwrap().replace(' ', "%20");
            self.wait_for(&format!("trace?record={origin}"), |it| it.to_string().contains("STORE"))
        });
        traces.chain([listed.clone()]).collect()
    }

    fn edit(&self, project: &Project, flow: &str) {
        let applied = |status: &Value| status["reloads"]["applied"].as_u64();
        let before = applied(&self.get("/api/v1/status").json());
        project.flow(flow);
        self.wait_for("status", |status| applied(status) > before);
    }

    /// The first record in the node's queue.
    fn queued(&self, name: &str) -> Value {
        let node = self.wait_for(&format!("nodes/{name}"), |node| node["queued"][0].is_object());
        node["queued"][0]["record"].clone()
    }
}

#[test]
fn records_stay_hidden_through_every_kind_of_node_until_one_makes_new_content_and_says_so() {
    let project = Project::with_flow(
        r#"
        sources:
          input: {file: {path: '-'}, sensitive: true}
        processors:
          route: {from: input, plugin: route, with: {routes: {all: 'true'}}, drop: [unmatched], sensitive: false}
          fork: {from: route.all, plugin: jq, with: {filter: '., .', attributes: {sensitive: '"false"'}}}
          merge: {from: fork, plugin: merge, batch: {records: 2, wait: 1h}, queue: {durable: true}}
          mask: {from: merge, plugin: jq, with: {input: text, filter: '"masked"'}, sensitive: false}
        sinks:
          copy: {from: merge, file: {path: copy.txt}, sensitive: false}
          output: {from: mask, file: {path: out.txt}}
        "#,
    );
    let mut host = Host::start(&project);
    let hidden = ["input", "route", "fork", "merge", "copy"].map(|name| tap(&project, name, 1));
    let shown = ["mask", "output"].map(|name| tap(&project, name, 1));
    host.process.send(card(""));
    assert!(hidden.into_iter().all(|tap| tapped(tap) == [None]));
    assert!(shown.into_iter().all(|tap| tapped(tap)[0].as_ref().unwrap().contains("masked")));
    host.process.finish().succeeds();
    assert_eq!(project.read("copy.txt").matches(CARD).count(), 2);
}

#[test]
fn a_shared_node_shows_its_other_records_and_a_merge_is_as_sensitive_as_any_parent() {
    let project = Project::with_flow(
        "
        sources:
          input: {file: {path: '-'}}
        processors:
          sort: {from: input, plugin: route, with: {routes: {cards: .card}}}
          guard: {from: sort.cards, plugin: fault, sensitive: true}
          both: {from: [guard, sort.unmatched], plugin: fault}
          merge: {from: both, plugin: merge, batch: {records: 2, wait: 1h}}
        sinks:
          output: {from: merge, file: {path: out.txt}}
        ",
    );
    let mut host = Host::start(&project);
    let (both, merge) = (tap(&project, "both", 2), tap(&project, "merge", 1));
    host.process.send("{}\n");
    assert_eq!(host.queued("merge")["content"], "{}");
    host.process.send(card(""));
    assert_eq!(tapped(both), [Some("{}".to_owned()), None]);
    assert_eq!(tapped(merge), [None]);
}

#[test]
fn an_error_that_quotes_a_record_reaches_only_the_failures_command() {
    let project = Project::with_flow(CHECKED);
    let mut host = Host::start_by(project.command(&RUN).args(["--log-level", "debug"]));
    host.process.send(card(", \"bad\": true"));
    host.failures_and_traces(1).iter().for_each(assert_hidden);
    assert_hidden(host.wait_for("nodes/check", |check| check["errors"][0]["kind"] == "invalid"));
    assert_hidden(host.process.finish().exits(3).says("goes to failure: (hidden"));

    let stored: Value =
        serde_json::from_str(&failures(&project, &["show", "--json"]).stdout).unwrap();
    assert!(stored["message"].as_str().unwrap().contains(CARD), "{stored}");
    assert!(stored["record"]["content"].as_str().unwrap().contains(CARD), "{stored}");
    let origin = stored["origin"].as_str().unwrap();
    assert_hidden(project.headrace(&["trace", "flow.yaml", origin]).succeeds());
}

#[test]
fn a_guests_log_output_reasons_and_traps_are_left_out() {
    let project = probe::project("attempts: 1, backoff: 10ms, sensitive: true");
    let mut host = Host::start_by(project.command(&RUN).args(["--log-level", "debug"]));
    for channel in ["log", "print", "eprint", "yield", "fail", "panic"] {
        let settled = |status: &Value| node(status, "probe")["received"]["records"].as_u64();
        let before = settled(&host.get("/api/v1/status").json());
        host.process.send(format!("{channel} {CARD}\n"));
        assert_hidden(host.wait_for("status", |status| settled(status) > before));
    }
    assert_hidden(host.get("/api/v1/nodes/probe").body);
    let run = host.process.finish().succeeds().says("what the plugin logs and prints is left out");
    assert_hidden(run.says("waiting: (hidden"));
    // The dead letters are records, and have the whole message.
    let messages = project.json_lines("dead").into_iter();
    let messages = messages.map(|dead| dead["attributes"]["error.message"].to_string());
    assert_eq!(messages.filter(|message| message.contains(CARD)).count(), 2);
}

#[test]
fn a_sinks_refusal_and_a_rewritten_origin_are_hidden() {
    let project = Project::with_flow(
        r#"
        sources:
          input: {file: {path: '-'}, sensitive: true}
        processors:
          name: {from: input, plugin: jq, with: {attributes: {filename: '"../" + .card'}}}
        sinks:
          output: {from: name, file: {path: out, format: whole, name: '{{filename}}'}}
        "#,
    );
    let mut host = Host::start(&project);
    host.process.send(card(""));
    assert_hidden(host.wait_for("failures", |listed| listed["failures"][0]["node"] == "output"));
    assert_hidden(host.wait_for("nodes/output", |output| output["errors"][0].is_object()));
    assert_hidden(host.process.finish().exits(3));
    assert!(failures(&project, &["list"]).stdout.contains(&format!("`../{CARD}` leads out")));
}

#[test]
fn input_that_a_sensitive_source_cannot_read_is_hidden() {
    let project = Project::with_flow(&CHECKED.replace("'-'", "'-', format: csv"));
    let mut host = Host::start(&project);
    host.process.send(format!("id,card\n1,a\n2,{CARD},surplus\n"));
    let run = host.process.finish().exits(3).says("goes to failure: (hidden");
    assert_hidden(run);
    let listed = Host::start(&project).get("/api/v1/failures").json();
    assert_eq!(listed["failures"][0]["record"]["hidden"], true);

    let mut headless = project.start();
    headless.send(format!("{CARD},{CARD}\n"));
    assert_hidden(headless.finish().exits(1).says("column 2 of the header"));
}

#[test]
fn a_sinks_outage_is_shown_without_what_a_template_took_from_the_record() {
    let project = Project::with_flow(
        "
        sources:
          input: {file: {path: '-'}, sensitive: true}
        processors:
          name: {from: input, plugin: jq, with: {attributes: {card: .card}}}
        sinks:
          output: {from: name, sql: {url: 'sqlite:cards.db', table: 'of_{{card}}', setup: 'SELECT 1'}}
        ",
    );
    let mut host = Host::start(&project);
    host.process.send(card(""));
    let outage = "there is no table `of_<sensitive>`";
    let says_why =
        |status: &Value| node(status, "output")["condition"].to_string().contains(outage);
    assert_hidden(host.wait_for("status", says_why));
    assert_hidden(host.wait_for("nodes/output", |output| output["errors"][0]["kind"] == "outage"));
    assert_hidden(host.process.wait_for_log(outage).stderr());
}

#[test]
fn no_edit_uncovers_a_stored_failure_or_its_replay() {
    let project = Project::with_flow(CHECKED);
    let mut host = Host::start(&project);
    host.process.send(card(", \"bad\": true"));
    host.failures_and_traces(1);

    let open = CHECKED.replace(", sensitive: true", "").replace("check", "renamed");
    host.edit(&project, &open);
    host.failures_and_traces(1).iter().for_each(assert_hidden);
    host.post("nodes/renamed/pause", "");
    failures(&project, &["replay", "--to", "renamed"]);
    assert_eq!(host.queued("renamed")["hidden"], true);

    // The replay waits on disk through a restart, and then fails again.
    host.process.kill();
    let mut host = Host::start(&project);
    assert_hidden(host.wait_for("failures", |listed| listed["failures"][0]["node"] == "renamed"));
    host.process.send("{\"card\": \"public\", \"bad\": true}\n");
    host.wait_for("failures", |listed| listed["failures"][0]["record"]["hidden"] == false);
    assert_hidden(host.process.finish());
}

#[test]
fn an_edit_that_makes_a_source_sensitive_hides_what_was_read_before_for_good() {
    let open = CHECKED.replace(", sensitive: true", "");
    let project = Project::with_flow(&open);
    let mut host = Host::start(&project);
    host.post("nodes/output/pause", "");
    host.process.send(card(", \"bad\": true")).send(card(""));
    assert!(host.failures_and_traces(1).iter().all(|shown| shown.to_string().contains(CARD)));
    assert_eq!(host.queued("output")["hidden"], false);

    for flow in [CHECKED, &open] {
        host.edit(&project, flow);
        host.failures_and_traces(1).iter().for_each(assert_hidden);
        assert_hidden(host.get("/api/v1/nodes/check").body);
        assert_hidden(host.get("/api/v1/status").body);
        assert_eq!(host.queued("output")["hidden"], true);
    }
}

#[test]
fn what_a_node_emits_from_sensitive_state_is_hidden_until_that_state_is_forgotten() {
    let count = repository().join("tests/guests/counter/counter.wasm");
    let flow = |sensitive: &str| {
        format!(
            "
            sources:
              input: {{file: {{path: '-'}}{sensitive}}}
            processors:
              key: {{from: input, plugin: jq, with: {{key: .card, timestamp: .at}}}}
              count: {{from: key, plugin: {count:?}, every: 20ms, with: {{grace: GRACE}}}}
            sinks:
              output: {{from: count, file: {{path: out.txt}}}}"
        )
    };
    let emitted = |host: &mut Host, project: &Project, flow: String, record: &str| {
        let tap = tap(project, "count", 1);
        host.edit(project, &flow.replace("GRACE", "0s"));
        host.process.send(record);
        tapped(tap).remove(0)
    };
    // With a grace of a century, the count stays in the state.
    let project = Project::with_flow(&flow(", sensitive: true").replace("GRACE", "36500d"));
    let mut host = Host::start(&project);
    host.process.send(card(", \"at\": 60000"));
    host.wait_for("status", |status| node(status, "count")["received"]["records"] == 1);
    host.process.stop().succeeds();

    project.flow(&flow("").replace("GRACE", "36500d"));
    let mut host = Host::start(&project);
    assert_eq!(emitted(&mut host, &project, flow(""), ""), None);
    host.process.stop().succeeds();
    assert!(project.read("out.txt").contains(CARD));

    project.flow(&flow("").replace("GRACE", "36500d"));
    let mut host = Host::start_by(project.command(&RUN).arg("--fresh"));
    let shown = emitted(&mut host, &project, flow(""), "{\"card\": \"public\", \"at\": 60000}\n");
    assert!(shown.unwrap().contains("public"));
}

/// Release 0.1.0 wrote the fixture, by running its `flow.yaml` and before that one with a node `removed`.
#[test]
fn what_format_1_hid_opens_whole_and_stays_hidden() {
    let project = Project::new();
    let fixture = repository().join("host/store/tests/fixtures/format-1-sensitive");
    let mut copy = Command::new("sh");
    copy.args([
        "-c",
        "mkdir .headrace && cp -R \"$0/data\" .headrace/flow && cp \"$0/flow.yaml\" .",
    ]);
    assert!(copy.arg(fixture).current_dir(project.root()).status().unwrap().success());
    let (flow, before) =
        (project.read("flow.yaml"), failures(&project, &["show", "--json"]).stdout);
    assert_eq!(project.read(&format!("{DATA}/format")), "1\n");
    // The sink has no database, so its record stays queued.
    Host::start(&project).process.stop().succeeds();
    assert_eq!(project.read(&format!("{DATA}/format")), "2\n");
    assert_eq!(failures(&project, &["show", "--json"]).stdout, before);

    let flow = flow.replace("    sensitive: true\n", "").replace(", sensitive: true", "");
    let host = Host::start(project.flow(&flow));
    let seen = host.failures_and_traces(3);
    seen.iter().for_each(assert_hidden);
    let failures = seen.last().unwrap()["failures"].as_array().unwrap();
    let hidden =
        failures.iter().map(|it| (it["node"].as_str().unwrap(), it["record"]["hidden"] == true));
    assert_eq!(Vec::from_iter(hidden), [("cards", true), ("public", false), ("removed", true)]);
    assert_eq!(host.queued("output")["hidden"], true);

    host.edit(
        &project,
        &flow.replace("sql: {url: 'sqlite:cards.db', table: cards}", "file: {path: out.txt}"),
    );
    headrace_tests::wait_until("the queued record", || project.read("out.txt").contains(CARD));
}
