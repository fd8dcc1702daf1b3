//! Versions that load and then fail their records, and going back to the previous one.

use headrace_tests::{Project, Signal};
use serde_json::Value;

use super::{Live, PLUGIN};
use crate::probe;

const ROLLED_BACK: &str = "rolled back to its previous version";

/// A flow whose processor is the `fault` plugin, with these keys.
fn faulty(keys: &str) -> String {
    probe::flow(keys).replace(PLUGIN, "fault")
}

fn start_faulty(project: Project, keys: &str) -> Live {
    let mut live = Live { run: project.flow(&faulty(keys)).start(), project };
    live.run.send("first\n");
    live.wait_for_lines("out", 1);
    live
}

fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn node_status(live: &Live) -> Value {
    let status = live.project.headrace(&["status", "flow.yaml", "--json"]).succeeds();
    let status: Value = serde_json::from_str(&status.stdout).unwrap();
    let nodes = status["nodes"].as_array().unwrap();
    nodes.iter().find(|node| node["name"] == "probe").unwrap().clone()
}

#[test]
fn a_version_that_traps_is_rolled_back_until_its_file_changes() {
    let mut live = Live::with("");
    live.deploy("broken");
    assert!(node_status(&live)["probation_until"].is_string());
    let orders: String = (2..=300).map(|count| format!("stamp {count}\n")).collect();
    live.change(ROLLED_BACK, |live| _ = live.run.send(orders));
    let stamps = (2..=300).map(|count| format!("{count} {count} one"));
    assert_eq!(live.wait_for_lines("out", 300)[1..], stamps.collect::<Vec<_>>());
    assert!(live.logged("this version is broken") > 0);

    // Neither another look at the files nor an edit of something else brings the bad version back.
    live.change("no node has changed", |live| _ = live.run.signal(Signal::HUP));
    live.edit("new settings", &probe::flow("attempts: 5"));
    assert_eq!(live.stamp(), "301 one");
    let node = node_status(&live);
    assert!(node["rolled_back"]["automatic"] == true && node["outdated"] == true);
    assert_ne!(node["rolled_back"]["withdrawn"], node["plugin"]["digest"]);
    let shown = live.project.headrace(&["status", "flow.yaml"]).succeeds();
    assert!(shown.stdout.contains(&format!("probe: {ROLLED_BACK}")), "{}", shown.stdout);

    live.deploy("two");
    assert_eq!(live.stamp(), "302 two");
    assert!(node_status(&live)["rolled_back"].is_null());
    live.finish();
}

#[test]
fn properties_that_find_every_record_invalid_fail_fewer_than_a_hundred() {
    let mut live = start_faulty(probe::project(""), "");
    live.edit("new settings", &faulty("with: {action: invalid}"));
    live.change(ROLLED_BACK, |live| _ = live.run.send(numbers(0..20_000)));
    live.edit("its files have the version that it runs", &faulty(""));
    assert!(node_status(&live)["rolled_back"].is_null());

    live.run.finish().succeeds();
    let failed = live.project.lines("dead").len();
    assert!(failed < 100);
    assert_eq!(live.project.read("out"), format!("first\n{}", numbers(failed..20_000)));
}

#[test]
fn a_burst_of_bad_data_does_not_roll_a_good_version_back() {
    let mut live = start_faulty(probe::project(""), "with: {action: invalid, match: bad}");
    live.edit("new settings", &faulty("with: {action: invalid, match: ba}"));
    live.run.send("bad\n".repeat(3000)).send(numbers(0..100));
    live.wait_for_lines("out", 101);
    live.wait_for_lines("dead", 3000);
    assert!(node_status(&live)["rolled_back"].is_null());
}

#[test]
fn across_a_changed_allow_pin_or_secret_the_node_is_broken_and_keeps_its_records() {
    let project = || {
        let project = probe::project("");
        project.write("action.txt", "invalid");
        project
    };
    let digest = node_status(&start_faulty(project(), ""))["plugin"]["digest"].clone();
    for (keys, barrier) in [
        ("with: {action: invalid}, allow: {env: [HOME]}", "its `allow` has changed"),
        (&format!("with: {{action: invalid}}, sha256: {digest}"), "its `sha256` has changed"),
        ("with: {action: '${file:action.txt}'}", "one of its secrets has changed"),
    ] {
        let mut live = start_faulty(project(), "");
        live.edit("new settings", &faulty(keys));
        live.change(barrier, |live| _ = live.run.send(numbers(0..500)));
        assert_eq!(node_status(&live)["condition"]["state"], "broken");
        live.project.headrace(&["rollback", "flow.yaml", "probe"]).exits(2).says(barrier);

        live.edit("new settings", &faulty(""));
        live.run.finish().succeeds();
        let failed = live.project.lines("dead").len();
        assert!(failed < 100);
        assert_eq!(live.project.read("out"), format!("first\n{}", numbers(failed..500)));
    }
}

#[test]
fn an_operator_can_roll_back_until_the_new_version_has_written_state() {
    let mut live = Live::with("probation: off");
    let roll_back = |live: &Live, node| live.project.headrace(&["rollback", "flow.yaml", node]);
    roll_back(&live, "probe").exits(2).says("it has no previous version");
    roll_back(&live, "out").exits(2).says("only a processor has versions");
    roll_back(&live, "prob").exits(2).says("did you mean `probe`");

    live.deploy("two");
    assert!(node_status(&live)["probation_until"].is_null());
    live.change("by an operator", |live| _ = roll_back(live, "probe").succeeds());
    assert_eq!(live.stamp(), "2 one");
    roll_back(&live, "probe").exits(2).says("rolled back already");

    live.deploy("three");
    assert_eq!(live.stamp(), "3 three");
    roll_back(&live, "probe").exits(2).says("the new version has written state");
    live.finish();
}

/// The probe counts in its state, so a record that was lost, doubled or overtaken has a wrong count.
/// A file sink may repeat its last records after a kill, and must then repeat their counts too.
#[test]
fn under_load_and_with_kills_a_rollback_loses_doubles_and_reorders_nothing() {
    const ROUND: usize = 5000;
    let flow = probe::flow("").replace("{path: '-'}", "{path: in.txt, follow: true}");
    let project = probe::project("");
    project.flow(&flow).write("in.txt", "");
    let append = |project: &Project, round: usize| {
        let orders = (round * ROUND + 1..=(round + 1) * ROUND).map(|it| format!("stamp {it}\n"));
        project.append("in.txt", orders.collect::<String>());
    };
    let wait_for_record = |live: &mut Live, number: usize| {
        let line = format!("\n{number} ");
        live.run.wait_until(&line, || live.project.read("out").contains(&line));
    };

    let mut live = Live { run: project.start(), project };
    for (round, kill_at) in ["now runs", "waits out a penalty", ROLLED_BACK].into_iter().enumerate()
    {
        append(&live.project, 2 * round);
        wait_for_record(&mut live, 2 * round * ROUND + 2);
        live.deploy("broken");
        append(&live.project, 2 * round + 1);
        live.run.wait_for_log(kill_at);
        let Live { run, project } = live;
        run.kill();
        project.write(PLUGIN, probe::version("one"));
        live = Live { run: project.start(), project };
    }
    // Only the last host can write these, so it has started by the time that it is stopped.
    append(&live.project, 6);
    wait_for_record(&mut live, 7 * ROUND);
    live.run.stop().succeeds();

    let mut next = 1;
    for line in live.project.lines("out") {
        let number: usize = line.split(' ').next().unwrap().parse().unwrap();
        assert!(number <= next && line == format!("{number} {number} one"), "{line} for {next}");
        next = number + 1;
    }
    assert_eq!((next, live.project.read("dead")), (7 * ROUND + 1, String::new()));
}
