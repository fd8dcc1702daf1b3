//! Flows in which Headrace cannot know what `partition-by` or `event-time` is to mean.

use headrace_tests::{Finished, Project};

/// No command here connects to this broker.
const SOURCES: &str = "
  a: {file: {path: a.jsonl}}
  b: {file: {path: b.jsonl}}
  k: {kafka: {brokers: '127.0.0.1:1', topics: [orders], group: g}}";

/// Checks a flow with these processors, of which the last is `fresh`, and a `dedupe` with these keys.
fn check(before: &str, keys: &str) -> Finished {
    let flow = format!(
        "sources:{SOURCES}\nprocessors:\n  {before}\n  \
         fresh: {{plugin: dedupe, with: {{key: '[.user, .day]'}}, drop: [duplicate], {keys}}}\n\
         sinks:\n  out: {{from: [fresh, a, b, k], file: {{path: out.txt}}}}\n"
    );
    let project = Project::new();
    project.write("flow.yaml", flow).headrace(&["check", "flow.yaml", "--data-dir", "data"])
}

#[test]
fn dedupe_must_choose_only_if_several_lanes_reach_it_and_the_lines_shown_can_be_pasted() {
    check("", "from: a").succeeds();
    for from in ["[a, b]", "k"] {
        let refusal =
            check("", &format!("from: {from}")).exits(2).says("needs `partition-by`").stderr;
        let lines = refusal.lines().filter_map(|line| line.trim().strip_prefix("partition-by: "));
        let values: Vec<_> = lines.map(|line| line.split(" #").next().unwrap().trim()).collect();
        assert_eq!(values, [r#""[.user, .day]""#, "lane"]);
        for value in values {
            check("", &format!("from: {from}, partition-by: {value}")).succeeds();
        }
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let mixer = "mix: {from: k, plugin: fault, partition-by: .id}";
    let timed = "timed: {from: a, plugin: fault, event-time: {}}";
    for (before, keys, cause) in [
        ("", "from: [a, b], partition-by: {a: .id}", "`partition-by` has no filter for `b`"),
        ("", "from: a, partition-by: {a: .id, c: .id}", "for `c`, which is not in `from`"),
        ("", "from: a, partition-by: []", "needs at least one filter"),
        ("", "from: [a, b], partition-by: {a: lane, b: .id}", "`lane` is not a filter"),
        ("", "from: a, partition-by: '.id |'", "`partition-by"),
        ("", "from: a, event-time: .at", "write `event-time: {from: .at}`"),
        ("", "from: a, event-time: {from: '.at |'}", "`event-time.from"),
        ("", "from: a, event-time: {grcae: 1s}", "did you mean `grace`?"),
        (
            "",
            "from: [a, k], partition-by: .id",
            "it also reads `a`, whose records stay on this host",
        ),
        ("", "from: k, partition-by: .id, queue: {durable: true}", "the durable queue of `fresh`"),
        ("", "from: [a, fresh.failure], partition-by: .id", "lies on a cycle"),
        (
            timed,
            "from: timed, event-time: {}, queue: {durable: true}",
            "needs the marks of `timed`",
        ),
        (mixer, "from: mix, partition-by: .id, event-time: {}", "give `mix` the same `event-time`"),
    ] {
        check(before, keys).exits(2).says(cause).says("flow.yaml:");
    }
}
