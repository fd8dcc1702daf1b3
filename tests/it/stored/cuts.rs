//! State counts each record of a file or of a durable queue once.

use headrace_tests::{Project, Running, repository};

use super::size;

/// `gate` holds back lines with `stuck`. The others go to `out.txt`, and to a node that counts them
/// and writes its counts when the input ends.
fn counting(source: &str, gate: &str) -> String {
    let plugin = repository().join("tests/guests/counter/counter.wasm");
    format!(
        "
        sources:
          in: {{file: {{path: 'in/*', {source}}}}}
        processors:
          gate: {{from: in, plugin: fault, penalty: 1h, {gate}}}
          count: {{from: gate, plugin: {plugin:?}, with: {{grace: 1000d}}}}
        sinks:
          out: {{from: gate, file: {{path: out.txt}}}}
          counts: {{from: count, file: {{path: counts.jsonl}}}}"
    )
}

pub const HOLDS: &str = "with: {action: transient, match: stuck}";

fn lines(file: &str, count: usize, stuck: Option<usize>) -> impl Iterator<Item = String> {
    (0..count)
        .map(move |nth| format!("{file} {nth} {}", if Some(nth) == stuck { "stuck" } else { "" }))
}

pub fn await_lines(project: &Project, host: &mut Running, count: usize) {
    host.wait_until("output", || {
        project.exists("out.txt") && project.lines("out.txt").len() >= count
    });
}

/// Runs to the end with nothing held back, and returns the sum of the counts.
fn final_count(project: &Project, gate: &str) -> u64 {
    project.flow(&counting("", gate)).run().succeeds();
    total(project)
}

pub fn total(project: &Project) -> u64 {
    project.json_lines("counts.jsonl").iter().map(|line| line["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_clean_stop_behind_a_penalized_line_counts_and_writes_nothing_twice() {
    let project = Project::with_flow(&counting("", HOLDS));
    project
        .write_lines("in/a", lines("a", 2500, Some(5)))
        .write_lines("in/b", lines("b", 500, None));
    let mut host = project.start();
    await_lines(&project, &mut host, 2999);
    host.stop();

    // What the first run had finished must also outlast a run that gets no further.
    let mut host = project.start();
    host.wait_for_log("transient");
    host.stop();

    assert_eq!(final_count(&project, ""), 3000);
    assert_eq!(project.lines("out.txt").len(), 3000);
}

#[test]
fn a_file_that_was_rewritten_meanwhile_is_read_whole() {
    let project = Project::with_flow(&counting("", HOLDS));
    project.write_lines("in/a", lines("a", 100, Some(0)));
    let mut host = project.start();
    await_lines(&project, &mut host, 99);
    host.stop();

    let text: String = lines("b", 100, Some(0)).map(|line| line + "\n").collect();
    std::fs::write(project.path("in/a"), text).unwrap();
    assert_eq!(final_count(&project, ""), 99 + 100);
}

fn kill_again_and_again(project: &Project) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..6 {
        let moment = size(&project.path("out.txt")) + random.u64(1000..8000);
        let mut host = project.start();
        host.wait_until("the moment to kill", || size(&project.path("out.txt")) >= moment);
        host.kill();
    }
}

#[test]
fn kills_leave_the_counts_of_a_file_exact() {
    let project = Project::with_flow(&counting("follow: true", &format!("rate: 2000, {HOLDS}")));
    project.write_lines("in/a", lines("a", 200_000, Some(5)));
    kill_again_and_again(&project);
    assert_eq!(final_count(&project, ""), 200_000);
}

#[test]
fn kills_leave_the_counts_behind_a_durable_queue_exact() {
    // The first run puts every line into the queue, and lets hardly any out.
    let project = Project::with_flow(&counting("after: delete", &format!("rate: 1, {DURABLE}")));
    project.write_lines("in/a", lines("a", 200_000, None));
    let mut host = project.start();
    host.wait_until("the file to be queued", || !project.exists("in/a"));
    host.stop();

    project.flow(&counting("follow: true", &format!("rate: 2000, {DURABLE}")));
    kill_again_and_again(&project);
    assert_eq!(final_count(&project, DURABLE), 200_000);
}

#[test]
fn kills_while_a_durable_queue_fills_leave_the_counts_behind_it_exact() {
    // With every queue durable, one queue also fills the next.
    for (before, after) in [
        ("with: {grace", "queue: {durable: true}, with: {grace"),
        ("sources:", "defaults: {queue: {durable: true}}\n        sources:"),
    ] {
        let flow = |source, gate| counting(source, gate).replace(before, after);
        let project = Project::with_flow(&flow("follow: true", "rate: 2000"));
        project.write_lines("in/a", lines("a", 50_000, None));
        kill_again_and_again(&project);
        project.flow(&flow("", "")).run().succeeds();
        assert_eq!(total(&project), 50_000, "{after}");
    }
}

#[test]
fn a_queue_gives_back_the_lines_that_another_branch_has_not_finished() {
    let flow = |gate| beside_the_gate(DURABLE, "", gate);
    let project = Project::with_flow(&flow(HOLDS));
    project.write_lines("in/a", lines("a", 100, Some(40)));
    let mut host = project.start();
    await_lines(&project, &mut host, 99);
    host.stop();

    project.flow(&flow("")).run().succeeds();
    assert_eq!(total(&project), 100);
}

/// [`counting`], but `count` reads the source itself, with these settings.
pub fn beside_the_gate(count: &str, source: &str, gate: &str) -> String {
    counting(source, gate).replace("count: {from: gate", &format!("count: {{{count} from: in"))
}

pub const DURABLE: &str = "queue: {durable: true},";

#[test]
fn an_edit_cannot_take_the_queue_away_from_a_count_while_a_line_waits_on_another_branch() {
    let flow = |queue, gate| beside_the_gate(queue, "follow: true", gate);
    let project = Project::with_flow(&flow(DURABLE, HOLDS));
    project.write_lines("in/a", lines("a", 100, Some(40)));
    let mut host = project.start();
    await_lines(&project, &mut host, 99);
    project.flow(&flow("", HOLDS));
    host.wait_for_log("the edit is refused").wait_for_log("(1 penalized)");
    host.kill();

    project.flow(&beside_the_gate(DURABLE, "", "")).run().succeeds();
    assert_eq!(total(&project), 100);
}

#[test]
fn an_edit_can_take_a_count_away_with_its_queue_while_a_line_waits_on_another_branch() {
    let flow = beside_the_gate(DURABLE, "follow: true", HOLDS);
    let project = Project::with_flow(&flow);
    project.write_lines("in/a", lines("a", 100, Some(40)));
    let mut host = project.start();
    await_lines(&project, &mut host, 99);
    let others: Vec<_> = flow.lines().filter(|line| !line.contains("count")).collect();
    project.flow(&others.join("\n"));
    host.wait_for_log("reloaded: removed");
}

#[test]
fn an_edit_that_takes_a_queue_away_lets_the_pieces_of_a_line_follow_those_in_it() {
    let plugin = repository().join("tests/guests/counter/counter.wasm");
    let flow = |queue: &str, source: &str| {
        format!(
            "
            sources:
              in: {{file: {{path: 'in/*', {source}}}}}
            processors:
              pieces: {{from: in, plugin: jq, with: {{filter: 'range(.)'}}}}
              gate: {{from: pieces, plugin: fault, rate: 100}}
              count: {{{queue} from: gate, plugin: {plugin:?}, with: {{grace: 1000d}}}}
            sinks:
              out: {{from: gate, file: {{path: out.txt}}}}
              counts: {{from: count, file: {{path: counts.jsonl}}}}"
        )
    };
    let project = Project::with_flow(&flow(DURABLE, "follow: true"));
    let mut host = project.write("in/a", "300\n").start();
    await_lines(&project, &mut host, 1);
    project.flow(&flow("", "follow: true"));
    host.wait_for_log("reloaded: new settings");
    host.kill();

    project.flow(&flow("", "")).run().succeeds();
    assert_eq!(total(&project), 300);
}
