//! State counts each record once, and a restart passes over what had finished.

use headrace_tests::repository;

use super::refusals::{SMALL, too_large};
use super::*;

/// `fault` holds back each record with the note `stuck`. The others go to the output, and to a node
/// that counts them and writes its counts to a file when the input ends.
pub fn counting(state: &str) -> Pipe<'static> {
    counting_on(kafka(), state)
}

fn counting_on<'a>(kafka: &'a Kafka, state: &str) -> Pipe<'a> {
    let mut pipe = Pipe::on(kafka, 1);
    pipe.fault("transient", "stuck", "1h");
    let plugin = repository().join("tests/guests/counter/counter.wasm");
    pipe.flow["processors"]["count"] =
        json!({"from": "fault", "plugin": plugin, "with": {"grace": "1000d"}});
    pipe.flow["sinks"]["counts"] = json!({"from": "count", "file": {"path": "counts.jsonl"}});
    pipe.source()["state"] = json!(state);
    pipe
}

/// No two have a key in common, so one that is stuck holds back no other.
fn produce_with_stuck(pipe: &Pipe, count: u64, is_stuck: impl Fn(u64) -> bool) {
    let message = |id| if is_stuck(id) { noted(id, "stuck") } else { record(id) };
    pipe.produce((0..count).map(|id| Message { key: Some(id.to_string().into()), ..message(id) }));
}

/// Lets the stuck records through, runs to the end, and returns the sum of all counts so far.
pub fn final_count(pipe: &mut Pipe, data: &str) -> u64 {
    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe.run_host(data).succeeds();
    let counts = pipe.project.json_lines("counts.jsonl");
    counts.iter().map(|line| line["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_clean_stop_behind_a_penalized_record_counts_and_writes_nothing_twice() {
    for (state, next_host) in [("changelog", "data"), ("changelog", "other"), ("local", "data")] {
        let mut pipe = counting(state);
        produce_with_stuck(&pipe, 1000, |id| id == 5);
        let mut host = pipe.start();
        pipe.await_output(&mut host, 999);
        host.stop().succeeds();
        assert!(pipe.offsets().metadata().contains(r#""finished":[5,1,994]"#));

        assert_eq!(final_count(&mut pipe, next_host), 1000, "{state} on {next_host}");
        assert_once_in_order(&pipe.outputs(), 0..1000);
    }
}

#[test]
fn a_flow_without_state_repeats_nothing_that_finished_behind_a_penalized_record() {
    let mut pipe = Pipe::new(1);
    pipe.fault("transient", "stuck", "1h");
    produce_with_stuck(&pipe, 1000, |id| id == 5);
    let (mut host, offsets) = (pipe.start(), pipe.offsets());
    host.wait_until("the ranges", || offsets.metadata().contains(r#""finished":[5,1,994]"#));
    host.kill();

    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..1000);
}

#[test]
fn a_cut_with_more_ranges_than_fit_shrinks_and_counts_stay_exact() {
    let mut pipe = counting("changelog");
    produce_with_stuck(&pipe, 3000, |id| id % 3 == 0);
    let mut host = pipe.start();
    pipe.await_output(&mut host, 2000);
    host.stop().succeeds();
    let stamp: Value = serde_json::from_str(&pipe.offsets().metadata()).unwrap();
    assert_eq!(stamp["finished"].as_array().unwrap().len(), 1 + 2 * 200);

    assert_eq!(final_count(&mut pipe, "data"), 3000);
    // The first 400 that finished were in the cut.
    assert_eq!(pipe.outputs().len(), 3000 + 1600);
}

#[test]
fn a_broker_that_allows_little_metadata_gets_offsets_without_ranges() {
    let kafka = Kafka::start(|_| vec!["offset.metadata.max.bytes=250".into()]);
    for has_state in [false, true] {
        let mut pipe = Pipe::on(&kafka, 1);
        pipe.fault("transient", "stuck", "1h");
        if has_state {
            pipe.dedupe();
        }
        produce_with_stuck(&pipe, 1000, |id| id >= 100 && id % 3 == 1);
        let (mut host, offsets) = (pipe.start(), pipe.offsets());
        host.wait_until("a commit", || offsets.done() == 100);
        host.stop().succeeds();
        pipe.flow["processors"]["fault"]["with"] = json!({});
        pipe.run().succeeds();
        assert_none_lost(&pipe.outputs(), 0..1000);
    }
}

#[test]
fn an_offset_reset_reads_everything_again() {
    for (state, keeps_metadata) in [("changelog", false), ("local", false), ("local", true)] {
        let mut pipe = counting(state);
        produce_with_stuck(&pipe, 100, |id| id == 5);
        let mut host = pipe.start();
        pipe.await_output(&mut host, 99);
        host.stop().succeeds();

        let offsets = pipe.offsets();
        offsets.set(0, &if keeps_metadata { offsets.metadata() } else { String::new() });
        assert_eq!(final_count(&mut pipe, "data"), 99 + 100, "{state}");
    }
}

/// Kills the host again and again while it reads, and checks the counts in the end.
fn assert_exact_through_kills(mut pipe: Pipe, case: &str) {
    const ROUNDS: u64 = 6;
    pipe.flow["processors"]["fault"]["rate"] = json!(2000);
    let output = pipe.kafka.offsets(&pipe.group, &pipe.output);
    let mut random = fastrand::Rng::with_seed(1);
    pipe.produce([Message { key: None, ..noted(1000 * ROUNDS, "stuck") }]);
    for round in 0..ROUNDS {
        pipe.produce(records(1000 * round..1000 * (round + 1)));
        let moment = output.written() + random.i64(1..1000);
        let mut host = pipe.start();
        pipe.await_output(&mut host, moment);
        host.kill();
    }
    assert_eq!(final_count(&mut pipe, "data"), 1000 * ROUNDS + 1, "{case}");
}

#[test]
fn kills_at_random_moments_leave_the_counts_exact() {
    for state in ["changelog", "local"] {
        assert_exact_through_kills(counting(state), state);
    }
}

#[test]
fn kills_leave_the_counts_behind_a_durable_queue_exact() {
    let mut pipe = counting("changelog");
    pipe.flow["processors"]["count"]["queue"] = json!({"durable": true});
    assert_exact_through_kills(pipe, "with plain offsets");
}

#[test]
fn kills_leave_the_counts_exact_behind_both_a_changelog_and_a_durable_queue() {
    assert_exact_through_kills(with_both_kinds_of_state(kafka()), "with transactions");
}

fn node_status(pipe: &Pipe, name: &str) -> Value {
    let status = pipe.project.headrace(&["status", "flow.yaml", "--data-dir", "data", "--json"]);
    let status: Value = serde_json::from_str(&status.succeeds().stdout).unwrap();
    status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap().clone()
}

/// `fresh` has a changelog, and `count` is behind it and a durable queue.
fn with_both_kinds_of_state(kafka: &Kafka) -> Pipe<'_> {
    let mut pipe = counting_on(kafka, "changelog");
    let count = &mut pipe.dedupe().flow["processors"]["count"];
    (count["from"], count["queue"]) = (json!("fresh"), json!({"durable": true}));
    pipe
}

#[test]
fn state_that_a_crash_kept_out_of_the_changelog_is_taken_up_by_the_next_run() {
    let kafka = Kafka::start(|_| Vec::new());
    let mut pipes = [(); 3].map(|()| with_both_kinds_of_state(&kafka));
    for pipe in &mut pipes {
        // The records are held until Kafka is down. It is then in no transaction, which could hang.
        pipe.flow["processors"]["fault"]["with"] = json!({"action": "transient"});
        pipe.source()["config"] = json!({"session.timeout.ms": 120_000});
        pipe.flow["sinks"]["out"] = json!({"from": "fresh", "file": {"path": "seen.jsonl"}});
        pipe.produce(records(0..300));
    }
    let mut hosts = pipes.each_ref().map(Pipe::start);
    let seen = |pipe: &Pipe| {
        pipe.project.exists("seen.jsonl").then(|| pipe.project.lines("seen.jsonl").len())
    };
    for (pipe, host) in pipes.iter().zip(&mut hosts) {
        host.wait_for_log("transient");
        host.wait_until("all to be read", || node_status(pipe, "in")["received"]["records"] == 300);
    }
    kafka.kill();
    for (pipe, mut host) in pipes.iter_mut().zip(hosts) {
        pipe.flow["processors"]["fault"]["with"] = json!({});
        pipe.save();
        host.wait_until("all records", || seen(pipe) == Some(300));
        // `count` gets only records whose cut is stored.
        host.wait_until("their cut", || node_status(pipe, "count")["received"]["records"] != 0);
        host.kill();
    }

    kafka.start_again();
    let [same, local, without] = &mut pipes;
    local.source()["state"] = json!("local");
    for pipe in [same, local] {
        pipe.produce(records(0..310));
        assert_eq!(final_count(pipe, "data"), 310, "{}", pipe.source()["state"]);
    }
    without.flow["processors"]["fresh"] = json!({"from": "fault", "plugin": "fault"});
    assert_eq!(final_count(without, "data"), 300);
}

#[test]
fn no_tick_runs_before_kafka_knows_of_a_lane_with_local_cuts() {
    let mut pipe = with_both_kinds_of_state(kafka());
    let mut ticker = pipe.flow["processors"]["count"].clone();
    (ticker["queue"], ticker["every"]) = (json!({}), json!("1ms"));
    ticker["drop"] = json!(["success"]);
    pipe.flow["processors"]["ticker"] = ticker;
    let sessions = |pipe: &Pipe| node_status(pipe, "ticker")["sessions"].as_u64().unwrap();
    // The broker allows no transaction this long, so nothing can be committed.
    pipe.source()["config"] = json!({"transaction.timeout.ms": 3_600_000});
    let mut host = pipe.start();
    host.wait_for_log("waiting");
    assert_eq!(sessions(&pipe), 0);
    host.kill();

    pipe.source()["config"] = json!({});
    let mut host = pipe.start();
    host.wait_for_log("reading").wait_until("a tick", || sessions(&pipe) > 0);
}

/// The changelog's head is deleted, so a host that read it all again would know none of its keys.
#[test]
fn after_a_crash_only_the_tail_of_the_changelog_is_read() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe();
    pipe.produce(records(0..100));
    pipe.run().succeeds();
    let head = pipe.kafka.offsets(&pipe.group, &pipe.changelog()).written() - 1;

    pipe.source().as_object_mut().unwrap().remove("until");
    let mut host = pipe.produce(records(100..200)).start();
    pipe.catch_up(&mut host);
    host.kill();
    pipe.kafka.configure_topic(&pipe.changelog(), &[("cleanup.policy", "delete")]);
    pipe.kafka.delete_records(&pipe.changelog(), head);
    pipe.kafka.configure_topic(&pipe.changelog(), &[("cleanup.policy", "compact")]);

    pipe.produce(records(0..300));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..300);
}

#[test]
fn a_refused_record_rewinds_only_its_own_partition() {
    let mut pipe = Pipe::new(2);
    pipe.dedupe().output_with(SMALL).flow["delivery"] = json!("exactly-once");
    let message = |id: u64| if id == 101 { too_large(id) } else { record(id) };
    let placed = |id: u64| Message { partition: Some(id as i32 % 2), key: None, ..message(id) };
    pipe.produce((0..1000).map(placed));
    let finished = pipe.run().succeeds().says(&format!("reading {}/1 again", pipe.input));
    assert_eq!(finished.stderr.matches("again from the committed offsets").count(), 1);
    assert_none_lost(&pipe.outputs(), (0..1000).filter(|&id| id != 101));
    assert_eq!((pipe.outputs().len(), ids(&pipe.dead_letters())), (999, vec![101]));
}
