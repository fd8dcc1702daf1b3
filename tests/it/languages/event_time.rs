//! Event time and tables in each SDK, where a case needs a whole flow or more than one run.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_tests::Project;
use serde_json::{Value, json};

use super::{LANGUAGES, conformance_plugin};

for_languages!(a_record_says_where_it_came_from: c, go, js, python, rust);
fn a_record_says_where_it_came_from(language: &str) {
    let names = ["k", "j", "i", "h", "g", "f", "e", "d", "c", "b", "a"];
    let steps = names.map(|name| {
        format!(
            "  {name}: {{from: lines, plugin: jq, with: {{filter: 'select(.to == \"{name}\")'}}}}\n"
        )
    });
    let project = Project::with_flow(&format!(
        "sources:
  lines: {{file: {{path: in.jsonl}}}}
processors:
{steps}  events:
    from: [{inputs}]
    plugin: {plugin}
    partition-by: .to
    with: {{action: events}}
    drop: [other]
sinks:
  out: {{from: events, file: {{path: out.jsonl, format: envelope}}}}",
        steps = steps.concat(),
        inputs = names.join(", "),
        plugin = conformance_plugin(language),
    ));
    let order = ["a", "k", "e"];
    project.write_lines("in.jsonl", order.map(|name| format!(r#"{{"to": "{name}"}}"#)));
    project.run().succeeds();

    let outputs = project.json_lines("out.jsonl");
    let contents: Vec<_> = outputs.iter().map(|it| it["content"].as_str().unwrap()).collect();
    assert_eq!(contents, order.map(|name| format!("{name} - - - {name} {}", names.join(" "))));
    // The key is the record's origin.
    let origins: Vec<_> = outputs.iter().map(key_of).collect();
    assert!(origins.is_sorted_by(|earlier, later| earlier < later), "{origins:?}");
}

fn key_of(envelope: &Value) -> Vec<u8> {
    match envelope["key"].as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(envelope["key_base64"].as_str().unwrap()).unwrap(),
    }
}

for_languages!(a_flow_must_give_what_the_plugin_declares: c, go, js, python, rust);
fn a_flow_must_give_what_the_plugin_declares(language: &str) {
    let check = |settings: &str| {
        let flow = format!(
            "sources:
  one: {{file: {{path: one.txt}}}}
  two: {{file: {{path: two.txt}}}}
processors:
  node: {{from: [one, two], plugin: {plugin}, drop: [success, other], {settings}}}",
            plugin = conformance_plugin(language),
        );
        let project = Project::with_flow(&flow);
        project.write("one.txt", "").write("two.txt", "").headrace(&["check", "flow.yaml"])
    };
    check("with: {action: declares, count: 2}, partition-by: lane").succeeds();
    check("with: {action: declares, count: 2}").exits(2).says("partition-by");
    check("with: {action: declares, count: 3}, partition-by: lane").exits(2).says("`from`");
    check("with: {action: lookup-all}").exits(2).says("prices");
}

for_languages!(the_mark_lag_holds_later_nodes_back: c, go, js, python, rust);
fn the_mark_lag_holds_later_nodes_back(language: &str) {
    let project = Project::with_flow(&format!(
        "sources:
  lines: {{file: {{path: in.txt}}}}
processors:
  lagging:
    from: lines
    plugin: {plugin}
    event-time: {{unit: ms, grace: 0s}}
    with: {{action: declares, count: 1, wait: 300ms}}
    drop: [other]
  later:
    from: lagging
    plugin: {plugin}
    event-time: {{unit: ms, grace: 0s}}
    with: {{action: declares, count: 1}}
    drop: [other]
sinks:
  out: {{from: later, file: {{path: '-'}}}}",
        plugin = conformance_plugin(language),
    ));
    let cases = r#"flow: flow.yaml
cases:
  - name: the later node's mark is 300 ms behind
    input: [{content: a, timestamp: 1000}, wait: 1s, {content: b, timestamp: 2000}]
    expect:
      output:
        out: ["- 1000 - - lagging lagging", "- 2000 1000 700 lagging lagging"]
"#;
    project.write("lag.test.yaml", cases).headrace(&["test"]).succeeds();
}

for_languages!(a_run_after_closing_goes_on_in_another_language: c, go, js, python, rust);
fn a_run_after_closing_goes_on_in_another_language(language: &str) {
    let project = Project::new();
    let run = |language: &str, file: &str, commands: &[&str]| {
        project.flow(&format!(
            "sources:
  commands: {{file: {{path: 'in/*.jsonl', format: envelope}}}}
processors:
  timers:
    from: commands
    plugin: {plugin}
    event-time: {{unit: ms, grace: 0s}}
    with: {{action: timers}}
    drop: [other]
sinks:
  out: {{from: timers, file: {{path: '-'}}}}",
            plugin = conformance_plugin(language),
        ));
        let envelope = |command| format!(r#"{{"content": "{command}", "timestamp": 5}}"#);
        project.write_lines(file, commands.iter().map(envelope));
        project.headrace(&["run", "flow.yaml", "--data-dir", "data"]).succeeds().stdout
    };
    let first = run(language, "in/1.jsonl", &["set 100 set 500 left over"]);
    assert_eq!(first, "100: set 500 left over\n");

    let next = LANGUAGES.iter().cycle().skip_while(|it| **it != language).nth(1).unwrap();
    let second = run(next, "in/2.jsonl", &["mark", "set 50 in the past"]);
    assert_eq!(second, "mark 100\n50: in the past\n500: left over\n");
}

/// What the conformance plugin's `set` and `cancel` should come to, with all the timers in memory.
#[derive(Default)]
struct Model {
    timers: BTreeSet<(i64, String)>,
    outputs: Vec<String>,
}

impl Model {
    fn run(&mut self, command: &str) {
        if let [word, time, key] = command.splitn(3, ' ').collect::<Vec<_>>()[..] {
            let timer = (time.parse().unwrap(), key.to_owned());
            _ = if word == "set" { self.timers.insert(timer) } else { self.timers.remove(&timer) };
        }
    }

    fn fire_up_to(&mut self, mark: i64) {
        while self.timers.first().is_some_and(|(time, _)| *time <= mark) {
            let (time, key) = self.timers.pop_first().unwrap();
            self.outputs.push(format!("{time}: {key}"));
            self.run(&key);
        }
    }
}

/// A command for a time near `mark`, whose timer may run another command.
fn random_command(random: &mut fastrand::Rng, mark: i64) -> String {
    let time = mark + random.i64(-30..60);
    match random.u8(..10) {
        0..3 => format!("set {time} {}", random_command(random, mark)),
        3..7 => format!("set {time} {}", random.char('a'..='b')),
        _ => format!("cancel {time} {}", random.char('a'..='b')),
    }
}

for_languages!(random_timers_fire_as_in_a_model: c, go, js, python, rust);
fn random_timers_fire_as_in_a_model(language: &str) {
    let (mut random, mut model, mut input) =
        (fastrand::Rng::with_seed(15), Model::default(), vec![]);
    for mark in (100..300).step_by(25) {
        for _ in 0..150 {
            let command = random_command(&mut random, mark);
            model.run(&command);
            input.push(json!({"content": command, "timestamp": mark}));
        }
        input.push(json!({"wait": "10s"}));
        model.fire_up_to(mark);
    }
    model.fire_up_to(model.timers.last().unwrap().0);

    // With the small limit, most marks take several ticks.
    for limit in ["12KiB", "4MiB"] {
        let project = Project::with_flow(&format!(
            "sources:
  commands: {{file: {{path: in.txt}}}}
processors:
  timers:
    from: commands
    plugin: {plugin}
    event-time: {{unit: ms, grace: 0s}}
    limits: {{output: {limit}}}
    with: {{action: timers}}
    drop: [other]
sinks:
  out: {{from: timers, file: {{path: '-'}}}}",
            plugin = conformance_plugin(language),
        ));
        let expect = json!({"output": {"out": model.outputs}, "rollbacks": 0});
        let suite = json!({"flow": "flow.yaml", "cases": [{"name": limit, "input": input, "expect": expect}]});
        project.write("random.test.yaml", suite.to_string()).headrace(&["test"]).succeeds();
    }
}
