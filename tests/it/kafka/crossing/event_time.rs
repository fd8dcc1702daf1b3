//! Marks pass through a crossing, and close its windows.

use super::*;

/// 2026-01-01T00:00:00Z.
const START_MS: u64 = 1_767_225_600_000;

/// Counts the records of each `id % 3` in windows of a second. Late ones are dead letters.
fn counting<'a>(mut pipe: Pipe<'a>, idle: &str) -> Pipe<'a> {
    let window = json!({
        "plugin": "window",
        "partition-by": ".id % 3",
        "event-time": {"from": ".at", "grace": "0s", "idle": idle},
        "with": {"size": "1s", "values": {"records": "count"}},
    });
    // Windows have their event times as timestamps, which are older than the usual retention.
    pipe.output_with(&[("retention.ms", "-1")]);
    pipe.stage("counts", window).flow["sinks"]["dead"]["from"] = json!("counts.late");
    pipe
}

/// Thirty ids make a second.
fn timed(ids: Range<u64>, partitions: u64) -> impl Iterator<Item = Message> {
    ids.map(move |id| Message {
        partition: Some((id % partitions) as i32),
        ..Message::new(json!({"id": id, "at": START_MS + id * 1000 / 30}).to_string())
    })
}

/// Each of the three values has a full window for each of so many seconds, and no record is late.
#[track_caller]
fn assert_full_windows(pipe: &Pipe<'_>, seconds: usize) {
    let windows = pipe.kafka.values(&pipe.output);
    let parse = |text: &String| serde_json::from_str::<Value>(text).unwrap();
    assert!(windows.iter().map(parse).all(|it| it["records"] == 10), "{windows:#?}");
    assert_eq!((BTreeSet::from_iter(&windows).len(), windows.len()), (3 * seconds, 3 * seconds));
    assert_eq!(pipe.dead_letters(), []);
}

#[test]
fn the_last_window_closes_after_traffic_stops() {
    for delivery in DELIVERIES {
        // The last partition stays empty, and the others end in a transaction's marker.
        let mut pipe = counting(Pipe::new(3), "1s");
        pipe.flow["delivery"] = json!(delivery);
        let writer = pipe.kafka.writer(&[("transactional.id", &unique("writer"))]);
        in_transaction(&writer, || writer.write(&pipe.input, timed(0..150, 2)));
        let mut host = pipe.start();
        host.wait_until("all windows", || pipe.outputs().len() >= 15);
        host.stop().succeeds();
        assert_full_windows(&pipe, 5);
    }
}

fn in_transaction(writer: &headrace_tests::kafka::Writer, write: impl FnOnce()) {
    use rdkafka::producer::Producer as _;
    writer.0.init_transactions(headrace_tests::PATIENCE).unwrap();
    writer.0.begin_transaction().unwrap();
    write();
    writer.0.commit_transaction(headrace_tests::PATIENCE).unwrap();
}

#[test]
fn hosts_that_read_to_the_end_close_every_window_though_a_partition_is_empty() {
    let mut pipe = counting(Pipe::new(5), "1h");
    pipe.flow["delivery"] = json!("exactly-once");
    pipe.source()["until"] = json!("end");
    pipe.produce(timed(0..3000, 4));
    for host in ["a", "b", "c"].map(|data| pipe.start_host(data)) {
        let log = host.finish().succeeds().stderr;
        assert!(!log.contains("went back"), "a partition was read twice:\n{log}");
    }
    assert_full_windows(&pipe, 100);

    pipe.produce(timed(3000..3300, 2));
    pipe.run_host("d").succeeds();
    assert_full_windows(&pipe, 110);
}

#[test]
fn a_lane_is_not_idle_while_its_broker_is_out_of_reach() {
    let kafka = Kafka::start(|_| Vec::new());
    let mut pipe = counting(Pipe::on(&kafka, 1), "6s");
    // Without a crossing, and with a file for its output, the node needs no broker to close a window.
    pipe.flow["processors"]["counts"]["partition-by"] = json!("lane");
    pipe.flow["sinks"]["out"] = json!({"from": "counts", "file": {"path": "out.jsonl"}});
    let mut host = pipe.produce(timed(0..45, 1)).start();
    // Records keep coming until the kill, or a slow start would leave the lane idle before it.
    let writer = kafka.writer(&[]);
    host.wait_until("the first window", || {
        writer.write(&pipe.input, timed(44..45, 1));
        !pipe.project.lines("out.jsonl").is_empty()
    });
    writer.write(&pipe.input, timed(44..45, 1));
    kafka.kill();
    // The outage must outlast `idle`.
    std::thread::sleep(std::time::Duration::from_secs(7));
    assert_eq!(pipe.project.lines("out.jsonl").len(), 1);

    kafka.start_again();
    host.wait_until("the last window", || pipe.project.lines("out.jsonl").len() >= 2);
}
