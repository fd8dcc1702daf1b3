//! Several hosts in one group, and staying in it under back pressure.

use super::*;

const MIB: u64 = 1024 * 1024;
/// With so many, a source has threads that fetch them.
const MANY_PARTITIONS: i32 = 40;

fn hosts_share_and_hand_over(config: Value) {
    let mut pipe = Pipe::new(6);
    pipe.source()["config"] = config;
    // Partial batches wait for an hour, unless a revoke sends them out.
    pipe.stage("pass", json!({"plugin": "fault", "batch": {"records": 50, "wait": "1h"}}));
    let mut first = pipe.start_host("first");
    pipe.produce(records(0..3000)).await_output(&mut first, 2000);

    let mut second = pipe.start_host("second");
    pipe.produce(records(3000..6000));
    second.wait_for_log("reading");
    pipe.produce(records(6000..9000)).await_output(&mut first, 8000);
    first.stop().succeeds().says("gave up");

    pipe.produce(records(9000..12_000)).await_output(&mut second, 11_700);
    second.stop().succeeds();
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..12_000);
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn a_rebalance_doubles_nothing_with_the_classic_protocol() {
    hosts_share_and_hand_over(json!({"session.timeout.ms": 45_000}));
}

#[test]
fn a_rebalance_doubles_nothing_with_an_eager_assignor() {
    hosts_share_and_hand_over(
        json!({"partition.assignment.strategy": "range", "session.timeout.ms": 45_000}),
    );
}

#[test]
fn a_rebalance_doubles_nothing_with_the_consumer_protocol() {
    hosts_share_and_hand_over(json!({"group.protocol": "consumer"}));
}

/// The hosts are slow, so each rebalance finds records that are fetched and not yet admitted.
#[test]
fn rebalances_in_a_backlog_of_many_partitions_lose_and_double_nothing() {
    const RECORDS: u64 = 60_000;
    let mut pipe = Pipe::new(MANY_PARTITIONS);
    pipe.flow["delivery"] = json!("exactly-once");
    pipe.stage("slow", json!({"plugin": "fault", "rate": 3000, "queue": {"records": 100}}));
    pipe.produce((0..RECORDS).map(|id| noted(id, &"x".repeat(400))));
    let mut first = pipe.start_host("first");
    pipe.await_output(&mut first, 1000);
    for data in ["second", "third"] {
        let mut other = pipe.start_host(data);
        other.wait_for_log("reading");
        other.stop().succeeds();
    }
    pipe.flow["processors"]["slow"] = json!({"plugin": "fault", "from": "in"});
    pipe.save();
    pipe.catch_up(&mut first);
    let log = first.stop().succeeds().says("gave up").stderr;
    assert!(!log.contains("went back"), "{log}");
    assert_once_in_order(&pipe.outputs(), 0..RECORDS);
}

#[test]
fn a_revoke_withdraws_its_partitions_records_and_leaves_the_others_alone() {
    let mut pipe = Pipe::new(2);
    pipe.fault("transient", "stuck", "1h");
    pipe.produce([0, 1].map(|id| Message { partition: Some(id as i32), ..noted(id, "stuck") }));
    pipe.produce([2, 3].map(|id| Message { partition: Some(id as i32 - 2), ..record(id) }));
    let mut first = pipe.save().spawn(&["run", "flow.yaml", "--no-watch"]);
    pipe.await_output(&mut first, 2);

    pipe.flow["processors"]["fault"]["with"] = json!({});
    let mut second = pipe.start_host("second");
    let offsets = pipe.offsets();
    second.wait_until("one partition to finish", || offsets.done() == 2);
    // Or the one would take over from the other.
    second.kill();
    first.kill();

    // Only the moved partition's stuck record has come out, and the one behind it not again.
    let moved = *offsets.committed().iter().find(|(_, offset)| **offset == 2).unwrap().0 as u64;
    let mut seen = ids(&pipe.outputs());
    seen.sort();
    assert_eq!(seen, [moved, 2, 3]);
}

fn padded(id: u64) -> Message {
    noted(id, &"x".repeat(2000))
}

#[test]
fn long_back_pressure_at_200_partitions_keeps_the_member_and_bounds_its_memory() {
    const RECORDS: u64 = 150_000;
    let mut pipe = Pipe::new(200);
    pipe.flow["in-flight"] = json!("16MiB");
    pipe.source()["config"] = json!({"session.timeout.ms": 15_000, "max.poll.interval.ms": 15_000});
    pipe.produce((0..RECORDS).map(|id| Message {
        partition: Some(id as i32 % 200),
        key: None,
        ..padded(id)
    }));
    pipe.output = unique("late");
    pipe.sink()["topic"] = json!(pipe.output);

    pipe.flow["sinks"]["out"]["queue"] = json!({"records": 100});

    let mut host = pipe.start();
    host.wait_for_log("does not exist");
    // On a busy machine, taking up 200 partitions may itself outlast so short a poll interval.
    let joins = host.stderr().matches("reading").count();
    let blocked = std::time::Instant::now();
    host.wait_until("twice the poll interval", || blocked.elapsed().as_secs() >= 30);
    // The input is 300 MB.
    assert!(host.peak_rss() < 200 * MIB, "{} MiB", host.peak_rss() / MIB);

    pipe.kafka.create_topic(&pipe.output, 1, &[]);
    pipe.await_output(&mut host, 1);
    let log = host.stop().succeeds().stderr;
    assert_eq!(log.matches("reading").count(), joins, "{log}");
    assert_eq!(pipe.outputs().len() as i64, pipe.offsets().done());
}

#[test]
fn a_partition_that_is_stuck_does_not_stop_the_others() {
    stuck_partition_is_paused_and_resumed(2);
}

#[test]
fn a_partition_that_is_stuck_does_not_stop_the_others_of_its_fetching_thread() {
    stuck_partition_is_paused_and_resumed(MANY_PARTITIONS);
}

fn stuck_partition_is_paused_and_resumed(partitions: i32) {
    let mut pipe = Pipe::new(partitions);
    pipe.flow["in-flight"] = json!(format!("{partitions}MiB"));
    pipe.fault("transient", "stuck", "200ms").flow["processors"]["fault"]["hold"] = json!("all");
    let to = |partition: i32, message| Message {
        partition: Some(partition),
        key: Some(vec![partition as u8]),
        ..message
    };
    pipe.produce([to(0, noted(0, "stuck"))]).produce((1..20_000).map(|id| to(0, padded(id))));
    let mut host = pipe.start();
    host.wait_for_log("transient");

    pipe.produce((20_000..21_000).map(|id| to(1, padded(id))));
    pipe.await_output(&mut host, 1000);

    // The paused partition goes on from the right offset.
    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe.save();
    pipe.catch_up(&mut host);
    assert_once_in_order(&pipe.outputs(), 0..21_000);
}

#[test]
fn a_node_may_be_removed_while_its_guest_still_works_on_a_revoked_partition() {
    let mut pipe = Pipe::new(1);
    // This assignor gives the partition to the member whose name sorts first.
    let member = |name| json!({"partition.assignment.strategy": "range", "client.id": name});
    pipe.source()["config"] = member("b");
    pipe.fault("sleep", "stuck", "1h").produce([noted(0, "stuck")]);
    pipe.flow["processors"]["fault"]["limits"] = json!({"time": "12s"});
    let mut first = pipe.save().spawn(&["run", "flow.yaml", "--no-watch"]);
    first.wait_for_log("reading");
    let guest_has_returned = now_ms() + 15_000;

    pipe.flow.as_object_mut().unwrap().remove("processors");
    pipe.flow["sinks"]["out"]["from"] = json!("in");
    pipe.source()["config"] = member("a");
    let mut second = pipe.start_host("second");
    pipe.catch_up(&mut second);
    pipe.source()["config"] = member("b");
    pipe.save();
    first.signal(headrace_tests::Signal::HUP).wait_for_log("reloaded");
    first.wait_until("the guest's time limit", || now_ms() > guest_has_returned);
    first.stop().succeeds();
    assert_eq!(ids(&pipe.outputs()), [0]);
}
