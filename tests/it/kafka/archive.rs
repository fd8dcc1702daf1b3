//! From Kafka to an archive, and back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use headrace_tests::Signal;
use headrace_tests::s3::S3;

use super::*;
use crate::archive::orders::{Order, assert_has_each_once, download, files};

const SESSION_TIMEOUT: Duration = Duration::from_secs(2);

fn message(id: u64) -> Message {
    let timestamp = Some(Order(id).micros() as i64 / 1000);
    Message { timestamp, ..Message::keyed(id.to_string(), Order(id).json()) }
}

impl Pipe<'static> {
    /// The orders' timestamps are old, so the topic must not expire by them.
    fn for_orders(partitions: i32) -> Self {
        let mut pipe = Self::new(partitions);
        pipe.input = kafka().topic_with("orders", partitions, &[("retention.ms", "-1")]);
        pipe.source()["topics"] = json!([pipe.input]);
        pipe.output_with(&[("retention.ms", "-1")]);
        let config = json!({"transaction.timeout.ms": 5000});
        (pipe.sink()["config"], pipe.flow["sinks"]["dead"]["kafka"]["config"]) =
            (config.clone(), config);
        pipe.source()["config"] = json!({
            "session.timeout.ms": SESSION_TIMEOUT.as_millis(),
            "heartbeat.interval.ms": 200,
            "transaction.timeout.ms": 5000,
        });
        pipe
    }

    /// Adds an archive beside the Kafka sink.
    fn archive(&mut self, archive: Value) {
        self.flow["sinks"]["lake"] =
            json!({"from": self.flow["sinks"]["out"]["from"], "archive": archive});
    }

    fn start_with_keys(&self, data: &str) -> Running {
        Running::start(S3::log_in(&mut self.save().command(&[
            "run",
            "flow.yaml",
            "--data-dir",
            data,
        ])))
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillWithDisk,
    /// The host stops for longer than its session lasts, and then goes on as if it still had its partitions.
    Freeze,
    Restart,
    Outage,
}

/// Writes each order `copies` times while hosts and S3 fail, and checks the archive. `HEADRACE_FAULTS`
/// and `HEADRACE_FAULT_SEED` make for longer and other runs. Returns how many orders there were.
fn archive_through_faults(pipe: &mut Pipe<'static>, seed: u64, copies: usize) -> u64 {
    let setting = |name| std::env::var(name).ok().map(|it: String| it.parse::<u64>().unwrap());
    let (mut s3, mut random) =
        (S3::start(), Rng::with_seed(setting("HEADRACE_FAULT_SEED").unwrap_or(seed)));
    let kinds = [Fault::Kill, Fault::KillWithDisk, Fault::Freeze, Fault::Restart, Fault::Outage];
    let count = setting("HEADRACE_FAULTS").map_or(kinds.len(), |it| it as usize);
    let mut faults: Vec<_> = kinds.into_iter().cycle().take(count).collect();
    random.shuffle(&mut faults);
    let mut sink = Order::sink("s3://lake/orders");
    (sink["endpoint"], sink["roll"]) = (json!(s3.endpoint()), json!({"age": "200ms"}));
    pipe.archive(sink);

    let (offsets, is_over, input) = (pipe.offsets(), AtomicBool::new(false), pipe.input.clone());
    let mut hosts = ["a", "b"].map(|data| (data, Some(pipe.start_with_keys(data))));
    let orders = thread::scope(|scope| {
        let producer = scope.spawn(|| {
            let (writer, mut next) = (kafka().writer(&[]), 0);
            while !is_over.load(Ordering::Relaxed) {
                writer.write(&input, (next..next + 20).flat_map(|id| vec![message(id); copies]));
                next += 20;
                sleep(Duration::from_millis(20));
            }
            next
        });
        let _ends_producer = SetOnDrop(&is_over);
        for fault in faults {
            let (before, (data, host)) = (offsets.done(), &mut hosts[random.usize(..2)]);
            let mut victim = host.take().unwrap();
            victim.wait_for_log("reading").wait_until("a commit", || offsets.done() > before);
            sleep(Duration::from_millis(random.u64(..300)));
            println!("{fault:?} of {data}");
            *host = Some(match fault {
                Fault::Kill | Fault::KillWithDisk => {
                    victim.kill();
                    if matches!(fault, Fault::KillWithDisk) {
                        std::fs::remove_dir_all(pipe.project.path(data)).unwrap();
                    }
                    pipe.start_with_keys(data)
                }
                Fault::Restart => {
                    victim.stop().succeeds();
                    pipe.start_with_keys(data)
                }
                Fault::Freeze => {
                    victim.signal(Signal::STOP);
                    sleep(SESSION_TIMEOUT * 2);
                    victim.signal(Signal::CONT);
                    victim
                }
                Fault::Outage => {
                    s3.kill();
                    s3.start_again();
                    victim
                }
            });
        }
        is_over.store(true, Ordering::Relaxed);
        producer.join().unwrap()
    });

    // The last host has no data directory, and must finish what the others were killed in.
    drop(hosts);
    pipe.source()["until"] = json!("end");
    pipe.start_with_keys("last").finish().succeeds();
    download(&s3, "orders", &pipe.project);
    assert_has_each_once(&pipe.project, "orders", 0..orders);
    println!("{orders} orders are in {} files", files(&pipe.project, "orders").len());
    orders
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn each_order_is_archived_once_through_faults_at_least_once() {
    archive_through_faults(&mut Pipe::for_orders(4), 1, 1);
}

#[test]
fn each_order_is_archived_and_sent_once_through_faults_behind_state() {
    let mut pipe = Pipe::for_orders(4);
    pipe.flow["delivery"] = json!("exactly-once");
    let orders = archive_through_faults(pipe.dedupe(), 2, 2);
    let sent = pipe.kafka.values(&pipe.output);
    assert_eq!((sent.len(), BTreeSet::from_iter(&sent).len()), (orders as usize, orders as usize));
}

#[test]
fn another_host_publishes_what_was_committed_and_a_held_record_follows_later() {
    let mut pipe = Pipe::for_orders(1);
    let mut sink = Order::sink("lake");
    sink["roll"] = json!({"age": "100ms"});
    pipe.fault("transient", r#""o5""#, "1h").archive(sink);
    // One of the folders cannot be made while a file has its name.
    pipe.produce((0..30).map(message)).project.write("lake/day=2026-01-02", "");
    let mut host = pipe.start_host("first");
    host.wait_for_log("cannot publish files");
    host.kill();
    assert!(pipe.offsets().done() <= 5);

    std::fs::remove_file(pipe.project.path("lake/day=2026-01-02")).unwrap();
    pipe.flow["processors"]["fault"]["with"]["match"] = json!("nothing");
    pipe.run_host("second").succeeds();
    assert_has_each_once(&pipe.project, "lake", 0..30);
}

#[test]
fn local_state_and_the_archive_stay_in_step_through_kills() {
    let (mut pipe, mut random) = (Pipe::for_orders(2), Rng::with_seed(3));
    let mut sink = Order::sink("lake");
    sink["roll"] = json!({"age": "30ms"});
    pipe.dedupe().archive(sink);
    pipe.source()["state"] = json!("local");
    pipe.flow["sinks"]["lake"]["rate"] = json!(5000);
    pipe.produce((0..6000).flat_map(|id| [message(id), message(id)]));
    let offsets = pipe.offsets();
    for _ in 0..3 {
        let (before, mut host) = (offsets.done(), pipe.start());
        host.wait_until("a commit", || offsets.done() > before || offsets.lag() == 0);
        sleep(Duration::from_millis(random.u64(..100)));
        host.kill();
    }
    pipe.run().succeeds();
    assert_has_each_once(&pipe.project, "lake", 0..6000);
    assert!(!pipe.kafka.topics().iter().any(|topic| topic.contains(&pipe.group)));
}

#[test]
fn envelopes_restore_a_topic_byte_for_byte() {
    let (mut pipe, s3, mut random) = (Pipe::for_orders(3), S3::start(), Rng::with_seed(4));
    let mut bytes =
        || (random.u8(..8) > 0).then(|| (0..random.u8(..40)).map(|_| random.u8(..)).collect());
    let messages = (0..3000).map(|number| Message {
        key: bytes().or(Some(Vec::new())),
        value: bytes(),
        headers: (0..number % 3).map(|_| ("h".to_owned(), bytes())).collect(),
        timestamp: Some(1_700_000_000_000 + number),
        partition: None,
    });
    pipe.kafka.writer(&[("partitioner", "murmur2_random")]).write(&pipe.input, messages);
    pipe.output = pipe.kafka.topic_with("restored", 3, &[("retention.ms", "-1")]);
    pipe.sink()["topic"] = json!(pipe.output);
    let (place, to_kafka) = (
        json!({"url": "s3://lake/backup", "endpoint": s3.endpoint()}),
        pipe.flow["sinks"]["out"].clone(),
    );
    let mut archive = place.clone();
    (archive["format"], archive["compression"]) = (json!("envelope"), json!("zstd"));
    archive["roll"] = json!({"size": "32KiB"});
    pipe.flow["sinks"]["out"] = json!({"from": "in", "archive": archive});
    pipe.source()["until"] = json!("end");
    pipe.start_with_keys("backup").finish().succeeds();

    (pipe.flow["sources"]["in"], pipe.flow["sinks"]["out"]) = (json!({"archive": place}), to_kafka);
    pipe.start_with_keys("restore").finish().succeeds();
    let original = pipe.kafka.read(&pipe.input);
    assert_eq!(original.len(), 3000);
    assert!(pipe.kafka.read(&pipe.output) == original);
}

#[test]
fn archives_before_and_behind_a_crossing_have_each_record() {
    let mut pipe = Pipe::for_orders(3);
    pipe.dedupe().archive(Order::sink("lake"));
    pipe.flow["processors"]["fresh"]["partition-by"] = json!(".id");
    pipe.flow["sinks"]["raw"] = json!({"from": "in", "archive": {"url": "raw"}});
    let in_partition = |id, partition| Message { partition: Some(partition), ..message(id) };
    pipe.produce((0..500).flat_map(|id| [in_partition(id, 0), in_partition(id, 2)]));
    pipe.run().succeeds();
    assert_has_each_once(&pipe.project, "lake", 0..500);
    let raw = files(&pipe.project, "raw")
        .into_iter()
        .map(|it| pipe.project.lines(&format!("raw/{it}")).len());
    assert_eq!(raw.sum::<usize>(), 1000);
}
