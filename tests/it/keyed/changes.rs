//! Changing a node's `partition-by` over the state in a data directory.

use headrace_tests::Signal;

use super::*;

const REFUSAL: &str = "would be in the wrong lanes";

/// `source` has more keys of the file source, and `node` is all of the node `fresh` but its `from`.
fn flow(source: &str, node: &str) -> String {
    format!(
        "
        sources:
          in: {{file: {{path: in.jsonl, {source}}}}}
        processors:
          fresh: {{from: in, {node}}}
        sinks:
          out: {{from: fresh, file: {{path: out.jsonl}}}}"
    )
}

fn dedupe(partition_by: &str) -> String {
    format!("plugin: dedupe, with: {{key: .user}}, drop: [duplicate], {partition_by}")
}

fn append(project: &Project, user: &str) {
    project.append("in.jsonl", event(user, 0) + "\n");
}

#[test]
fn a_change_is_refused_until_the_flow_starts_afresh() {
    let [lane, user, at] = ["lane", ".user", ".at"].map(|it| format!("partition-by: {it}"));
    for (before, after) in [("", &user), (&user, &lane), (&user, &at)] {
        let project = Project::with_flow(&flow("", &dedupe(before)));
        project.write_lines("in.jsonl", [event("ann", 0)]).run().succeeds();
        append(&project, "bob");
        project.flow(&flow("", &dedupe(after))).run().exits(1).says(REFUSAL).says("`--fresh`");
        assert_eq!(project.lines("out.jsonl").len(), 1);

        project.headrace(&["run", "flow.yaml", "--fresh"]).succeeds();
        append(&project, "bob");
        project.run().succeeds();
        assert_eq!(project.lines("out.jsonl").len(), 3);
    }
}

#[test]
fn lane_is_what_a_node_had_without_the_key_and_event_time_changes_nothing() {
    let project = Project::new();
    project.write("in.jsonl", "");
    for keys in ["", "partition-by: lane", "partition-by: lane, event-time: {from: .at}", ""] {
        append(&project, "ann");
        project.flow(&flow("", &dedupe(keys))).run().succeeds();
    }
    assert_eq!(project.lines("out.jsonl").len(), 1);
}

#[test]
fn a_reload_is_refused_only_once_the_node_has_state() {
    let following = |filter| flow("follow: true", &dedupe(&format!("partition-by: {filter}")));
    let project = Project::with_flow(&following(".at"));
    // This record fails, which shows that the flow runs, and stores no state.
    let mut host = project.write("in.jsonl", "{}\n").start();
    host.wait_for_log("invalid");
    project.flow(&following(".user"));
    host.signal(Signal::HUP).wait_for_log("reloaded: new settings");
    append(&project, "ann");
    host.wait_until("the record", || project.lines("out.jsonl").len() == 1);

    project.flow(&following("lane"));
    host.signal(Signal::HUP).wait_for_log(REFUSAL);
    ["ann", "bob"].into_iter().for_each(|user| append(&project, user));
    host.wait_until("the new user", || project.lines("out.jsonl").len() >= 2);
    host.stop().exits(3);
    assert_eq!(project.lines("out.jsonl"), [event("ann", 0), event("bob", 0)]);

    // The data directory has the filter that was hot-loaded.
    project.flow(&flow("", &dedupe("partition-by: .at"))).run().exits(1).says(REFUSAL);
    project.flow(&flow("", &dedupe("partition-by: .user"))).run().succeeds();
}
