//! Offsets are committed last, and reach the end.

use std::time::{Duration, Instant};

use headrace_tests::{PATIENCE, wait_until};
use rdkafka::producer::Producer;

use super::*;

/// Offsets 0 to 999 of one partition, with no key in common. Offset 5 is `stuck`.
fn thousand_with_one_stuck(pipe: &Pipe) {
    let message = |id| if id == 5 { noted(id, "stuck") } else { record(id) };
    pipe.produce((0..1000).map(|id| Message { key: Some(id.to_string().into()), ..message(id) }));
}

#[track_caller]
fn assert_offset_stays_at_five(pipe: &Pipe, mut host: Running) {
    let offsets = pipe.offsets();
    pipe.await_output(&mut host, 999);
    host.wait_until("a commit", || offsets.done() >= 5);
    assert_eq!(offsets.done(), 5);
    host.stop().succeeds();
    assert_eq!(offsets.done(), 5);
    assert_once_in_order(&pipe.outputs(), (0..1000).filter(|&id| id != 5));
}

#[test]
fn a_penalized_record_holds_the_offset_while_later_ones_finish() {
    let mut pipe = Pipe::new(1);
    thousand_with_one_stuck(pipe.fault("transient", "stuck", "1h"));
    assert_offset_stays_at_five(&pipe, pipe.start());

    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..1000);
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn a_record_whose_sink_is_down_holds_the_offset_while_later_ones_finish() {
    let mut pipe = Pipe::new(1);
    thousand_with_one_stuck(pipe.fault("invalid", "stuck", "1h"));
    // Ours, and never answering.
    let down = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    pipe.flow["sinks"]["dead"]["kafka"]["brokers"] = json!(down.local_addr().unwrap().to_string());
    let host = pipe.save().spawn(&["run", "flow.yaml", "--drain", "1s"]);
    assert_offset_stays_at_five(&pipe, host);
}

#[test]
fn twenty_kills_over_200_000_records_lose_none() {
    const RECORDS: u64 = 200_000;
    let mut pipe = Pipe::new(4);
    // The rate spreads the kills over the input, however fast the machine is.
    pipe.stage("pass", json!({"plugin": "fault", "rate": 20_000}));
    // A static member takes its own place again, without waiting for its session to end.
    let output = pipe.kafka.offsets(&pipe.group, &pipe.output);
    let seed = fastrand::u64(..);
    let mut random = fastrand::Rng::with_seed(seed);
    println!("seed {seed}");

    for round in 0..20 {
        pipe.produce(records(round * RECORDS / 20..(round + 1) * RECORDS / 20));
        let moment = output.written() + random.i64(1..RECORDS as i64 / 20);
        let mut host = pipe.start();
        host.wait_until("the moment to kill", || output.written() >= moment);
        host.kill();
    }
    pipe.flow["processors"]["pass"]["rate"] = json!(1_000_000);
    pipe.run().succeeds();
    assert_none_lost(&pipe.outputs(), 0..RECORDS);
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn sigterm_and_a_restart_give_no_duplicates() {
    let mut pipe = Pipe::new(4);
    // The input lasts for 100 seconds, so it outlasts the stops however late they come.
    pipe.stage("pass", json!({"plugin": "fault", "rate": 1000, "queue": {"records": 300}}));
    pipe.produce(records(0..100_000));
    let output = pipe.kafka.offsets(&pipe.group, &pipe.output);
    for _ in 0..3 {
        let mut host = pipe.start();
        pipe.await_output(&mut host, output.written() + 300);
        host.stop().succeeds();
        assert_eq!(pipe.offsets().done(), output.written());
    }
    pipe.flow["processors"]["pass"]["rate"] = json!(1_000_000);
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..100_000);
    assert_eq!(pipe.offsets().lag(), 0);
}

/// A real broker cannot be made to refuse just the commits, so this is librdkafka's mock.
#[test]
fn a_commit_that_fails_is_reported_and_tried_again() {
    let kafka = Kafka::start(|_| Vec::new());
    let pipe = Pipe::on(&kafka, 1);
    let mut host = pipe.start();
    pipe.produce(records(0..1)).catch_up(&mut host);

    // No commit fits then, and librdkafka does not retry that error itself.
    let limit_commits = |bytes| {
        let config = [("cleanup.policy", "compact"), ("max.message.bytes", bytes)];
        kafka.configure_topic("__consumer_offsets", &config);
    };
    limit_commits("70");
    // The broker applies the limit a moment after it has answered.
    let mut count = 1;
    wait_until("a commit to fail", || {
        pipe.produce(records(count..count + 1));
        count += 1;
        host.stderr().contains("an offset commit failed, and will be tried again")
    });
    limit_commits("1000000");
    pipe.catch_up(&mut host);
    host.stop().succeeds().says("offsets are being committed again");
    assert_once_in_order(&pipe.outputs(), 0..count);
}

#[test]
fn a_topic_of_committed_and_aborted_transactions_ends_at_lag_zero() {
    let pipe = Pipe::new(2);
    write_transactions(&pipe);
    let mut host = pipe.start();
    pipe.catch_up(&mut host);
    host.stop().succeeds();
    assert_once_in_order(&pipe.outputs(), (0..100).chain(200..300));
}

/// Commits 0..100 and 200..300, and aborts a hundred after each.
pub fn write_transactions(pipe: &Pipe) {
    let writer = pipe.kafka.writer(&[("transactional.id", &unique("writer"))]);
    writer.0.init_transactions(PATIENCE).unwrap();
    for round in 0..4 {
        writer.0.begin_transaction().unwrap();
        writer.write(&pipe.input, records(round * 100..(round + 1) * 100));
        match round % 2 {
            0 => writer.0.commit_transaction(PATIENCE).unwrap(),
            _ => writer.0.abort_transaction(PATIENCE).unwrap(),
        }
    }
}

#[test]
fn a_compacted_topic_ends_at_lag_zero() {
    let mut pipe = Pipe::new(1);
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    pipe.input = pipe.kafka.topic_with("compacted", 1, &eager);
    pipe.source()["topics"] = json!([pipe.input]);
    pipe.produce(records(0..1000));
    // A later timestamp closes the segment, and only closed ones are compacted.
    pipe.produce([record(1000)]);
    headrace_tests::wait_until("compaction", || pipe.kafka.read(&pipe.input).len() <= 98);

    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 903..1001);
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn until_end_stops_at_the_ends_seen_at_the_start() {
    let mut pipe = Pipe::new(3);
    pipe.run().succeeds();

    // Each output comes back as input, so the topic never stops growing.
    pipe.produce(records(0..500));
    pipe.sink()["topic"] = json!(pipe.input);
    pipe.run().succeeds();
    let offsets = pipe.offsets();
    assert_eq!((offsets.done(), offsets.written()), (500, 1000));
}

#[test]
fn an_outage_loses_nothing_and_sigterm_ends_the_run_during_one() {
    let kafka = Kafka::start(|_| Vec::new());
    let mut pipe = Pipe::on(&kafka, 2);
    pipe.stage("pass", json!({"plugin": "fault", "rate": 1000}));
    pipe.produce(records(0..5000));
    let mut host = pipe.save().spawn(&["run", "flow.yaml", "--drain", "2s"]);
    pipe.await_output(&mut host, 1);

    kafka.stop();
    host.wait_for_log("cannot reach Kafka");
    kafka.start_again();
    pipe.catch_up(&mut host);
    assert_none_lost(&pipe.outputs(), 0..5000);

    pipe.produce(records(5000..100_000));
    pipe.await_output(&mut host, pipe.outputs().len() as i64 + 1);
    kafka.stop();
    let asked = Instant::now();
    host.stop().succeeds();
    // The promise is `--drain` and ten seconds. The rest is for a slow machine.
    assert!(asked.elapsed() < Duration::from_secs(30), "it took {:?}", asked.elapsed());
}
