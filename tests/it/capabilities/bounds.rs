//! What a plugin can make the host spend, and arguments that make no sense.

use headrace_tests::Project;

use super::{failures, obey};
use crate::probe;

const IMPATIENT: &str = "attempts: 1, backoff: 10ms";

/// Each misbehaviour fails its own record, with this kind and cause, and no neighbour.
#[track_caller]
fn expect_failures(limits: &str, cases: &[(&str, &str, &str)]) {
    let project = probe::project(&format!("{IMPATIENT}, limits: {{{limits}}}"));
    let orders = cases.iter().flat_map(|(how, ..)| [format!("misbehave {how}"), "stamp it".into()]);
    obey(&project, &orders.collect::<Vec<_>>());

    let failures = failures(&project);
    assert_eq!(failures.len(), cases.len(), "{failures:#?}");
    for (how, kind, cause) in cases {
        let order = format!("misbehave {how}");
        let [_, found, message] = failures.iter().find(|[content, ..]| *content == order).unwrap();
        assert!(found == kind && message.contains(cause), "{how}: {found}: {message}");
    }
    let stamps: Vec<_> = (1..=cases.len()).map(|count| format!("it {count} one")).collect();
    assert_eq!(project.lines("out"), stamps);
}

#[test]
fn all_that_a_plugin_can_pile_up_has_a_limit() {
    expect_failures(
        "memory: 16MiB, output: 256KiB",
        &[
            ("memory", "memory", "limits.memory"),
            ("handles", "memory", "more than 512 files, streams and requests"),
            ("bytes", "memory", "limits.output"),
            ("records", "memory", "limits.output"),
            ("attributes", "memory", "limits.output"),
            ("state", "memory", "limits.output"),
            ("events", "memory", "limits.output"),
            ("streams", "contract", "are not attached"),
            ("counters", "contract", "more than 100 counters"),
        ],
    );
}

#[test]
fn a_stream_may_reach_its_limit_and_not_pass_it() {
    let flow = probe::flow(&format!("{IMPATIENT}, limits: {{stream: 6MiB}}"))
        .replace("plugin/probe.wasm", "fault")
        .replace("path: '-'", "path: 'in/*', format: whole");
    let project = Project::with_flow(&flow);
    let most = "x".repeat(6 << 20);
    project.write("in/fits", &most).write("in/over", format!("{most}y")).run().succeeds();

    assert!(project.lines("out") == [most]);
    let [[_, kind, message]] = &failures(&project)[..] else { panic!("one failure") };
    assert!(kind == "memory" && message.contains("limits.stream"), "{kind}: {message}");
}

#[test]
fn a_node_whose_state_is_at_its_limit_keeps_its_records_until_that_is_raised() {
    let flow = |limit| probe::flow(&format!("{IMPATIENT}, limits: {{state: {limit}}}"));
    let project = probe::project("");
    obey(project.flow(&flow("1B")), &["stamp first"]);
    let mut run = project.start();
    run.send("stamp second\n").wait_for_log("its state has reached limits.state");
    assert_eq!(project.lines("out"), ["first 1 one"]);

    project.flow(&flow("1MiB"));
    run.finish().succeeds();
    assert_eq!(project.lines("out"), ["first 1 one", "second 2 one"]);
    assert_eq!(project.read("dead"), "");
}

#[test]
fn a_malformed_column_is_a_contract_trap() {
    expect_failures(
        "",
        &[
            ("ends-out-of-order", "contract", "its ends are out of order"),
            ("ends-out-of-range", "contract", "its last end is 4294967295"),
            ("mark", "contract", "the mark 9"),
            ("parent", "contract", "there is no input 4294967295"),
            ("relationship", "contract", "there is no relationship 7"),
            ("utf-8", "contract", "not UTF-8"),
        ],
    );
}

#[test]
fn a_plugin_that_sleeps_is_cut_off() {
    let project = probe::project(&format!("{IMPATIENT}, limits: {{time: 200ms}}"));
    obey(&project, &["misbehave sleep"]);
    let [[_, kind, message]] = &failures(&project)[..] else { panic!("one failure") };
    assert!(kind == "timeout" && message.contains("200ms (limits.time)"), "{kind}: {message}");
}

#[test]
fn a_panic_names_the_authors_file_and_line() {
    let project = probe::project(IMPATIENT);
    obey(&project, &["panic no such customer"]);
    let [[_, kind, message]] = &failures(&project)[..] else { panic!("one failure") };
    assert_eq!(kind, "trap");
    assert!(message.contains("src/lib.rs:") && message.ends_with("no such customer"), "{message}");
}

#[test]
fn a_plugin_cannot_flood_the_log() {
    let project = probe::project("");
    let started = std::time::Instant::now();
    let run = obey(&project, &["misbehave shout", "misbehave chatter"]).says("logs too much");
    let allowance = 1000 + started.elapsed().as_millis() as usize / 10 + 1;
    assert!((900..=allowance).contains(&run.stderr.matches("chatter").count()));
    assert!(run.stderr.lines().count() < allowance + 100);
    assert!(run.stderr.contains("xxx...") && run.stderr.lines().all(|line| line.len() < 5000));
}

/// It leaks a gigabyte in all, so it passes its limit again and again.
#[test]
fn a_plugin_that_leaks_on_every_record_handles_a_million() {
    const RECORDS: usize = 1_000_000;
    let project = probe::project("limits: {memory: 32MiB}");
    let mut run = project.start();
    run.send("misbehave leak\n".repeat(RECORDS));
    run.finish().succeeds().says("limits.memory");
    assert_eq!(project.read("dead"), "");
    assert!(project.read("out") == "done\n".repeat(RECORDS));
}
