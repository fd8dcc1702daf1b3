//! The flow on Kafka: live and as a backfill, on one host and on three, and with faults.
//!
//! No result depends on timing. `idle` is short only where all input is there from the start, so
//! that a lane which is rightly idle gets no further record.

use std::time::Instant;

use fastrand::Rng;
use headrace_tests::kafka::{Message, Offsets, kafka, unique};
use headrace_tests::{PATIENCE, Project, Running, wait_until};
use serde_json::{Value, json};

use super::flow::flow;
use super::input::{Input, Kind, Layout, Record};
use super::rows::{Expected, Repeats, Row};
use super::seed;

/// The lanes below this are the partitions of the orders, and the others those of the payments.
const ORDER_LANES: usize = 4;
const LANES: usize = 6;
const ONE_EMPTY: Layout = Layout { orders: &[3, 0, 0, 0, 0, 0, 2], payments: &[4, 4, 4, 5] };
const NONE_EMPTY: Layout = Layout { orders: &[3, 0, 0, 0, 0, 1, 2], payments: &[4, 4, 4, 5] };
const NEVER: &str = "1000d";
/// A host that is killed leaves its partitions and its transactions waiting this long.
const TIMEOUT_MS: u32 = 6000;

#[test]
fn a_backfill_on_one_host() {
    let mut run = Run::new(seed(3), "at-least-once", NEVER);
    let input = Input::new(run.seed, &ONE_EMPTY);
    run.produce(&input.records);
    run.stop_at_end();
    run.start_host();
    run.finish();
    input.expected(&run.project).assert_matches(&run.rows(), Repeats::Forbidden);
}

#[test]
fn a_backfill_on_three_hosts_with_faults_exactly_once() {
    let mut run = Run::new(seed(4), "exactly-once", "100ms");
    let input = Input::new(run.seed, &ONE_EMPTY);
    run.produce(&input.records);
    run.stop_at_end();
    // A record in the middle is held until the faults are over, so that they come before the end.
    let mut later = input.records[input.records.len() / 2..].iter();
    let held = &later.find(|record| record.lane == 0).unwrap().content;
    let with = json!({"action": "transient", "match": held});
    run.flow["processors"]["orders"]["from"] = json!("gate");
    run.flow["processors"]["gate"] =
        json!({"from": "a", "plugin": "fault", "with": with, "hold": "all", "penalty": "200ms"});
    (0..3).for_each(|_| run.start_host());
    run.await_more_output_than(0);
    run.kill_host();
    run.replace_host();
    // The last fault is over only when the new host has joined the group.
    run.hosts.iter_mut().for_each(|(_, host)| _ = host.wait_for_log("reading"));
    run.flow["processors"]["gate"]["with"]["action"] = json!("pass");
    run.save();
    run.finish();
    input.expected(&run.project).assert_matches(&run.rows(), Repeats::Forbidden);
}

#[test]
fn live_on_one_host_with_kills_exactly_once() {
    let faults = [Run::kill_host, Run::kill_host_with_disk];
    live(Run::new(seed(5), "exactly-once", NEVER), 1, &faults, Repeats::Forbidden);
}

#[test]
fn live_on_three_hosts_with_faults_at_least_once() {
    let faults = [Run::kill_host, Run::replace_host, Run::kill_host_with_disk];
    live(Run::new(seed(6), "at-least-once", NEVER), 3, &faults, Repeats::Allowed);
}

#[test]
fn quiet_and_empty_partitions_do_not_keep_windows_open() {
    let mut run = Run::new(seed(7), "at-least-once", "1s");
    let mut input = Input::new(run.seed, &ONE_EMPTY);
    // Only one lane gets this far. The next window ends 45 minutes after its mark.
    let mark = input.add_last(0, Kind::Order);
    run.produce(&input.records);
    run.start_host();
    run.await_rows(&input.expected(&run.project).due_by(mark), Repeats::Forbidden);
}

/// Writes the input in parts while the hosts run, with a fault as each part's outputs begin to come.
fn live(mut run: Run, hosts: usize, faults: &[fn(&mut Run)], repeats: Repeats) {
    let mut input = Input::new(run.seed, &NONE_EMPTY);
    let kind = |lane| if lane < ORDER_LANES { Kind::Order } else { Kind::Payment };
    let mark = (0..LANES).map(|lane| input.add_last(lane, kind(lane))).min().unwrap();
    let expected = input.expected(&run.project);

    (0..hosts).for_each(|_| run.start_host());
    let mut parts = input.records.chunks(input.records.len() / (faults.len() + 1) + 1);
    for (fault, part) in faults.iter().zip(&mut parts) {
        let before = run.written.written();
        run.produce(part);
        run.await_more_output_than(before);
        fault(&mut run);
    }
    parts.for_each(|part| run.produce(part));
    run.await_rows(&expected.due_by(mark), repeats);

    // A last run closes the windows of the last records, from the state in the changelogs.
    run.hosts.drain(..).for_each(|(_, host)| drop(host.stop().succeeds()));
    run.stop_at_end();
    run.start_host();
    run.finish();
    expected.assert_matches(&run.rows(), repeats);
}

struct Run {
    seed: u64,
    random: Rng,
    /// Of the orders and of the payments.
    topics: [String; 2],
    output: String,
    written: Offsets,
    flow: Value,
    /// Each with the name of its data directory.
    hosts: Vec<(String, Running)>,
    project: Project,
}

impl Run {
    fn new(seed: u64, delivery: &str, idle: &str) -> Self {
        let (kafka, mut flow) = (kafka(), flow("a", "b", idle));
        let partitions = [("a", ORDER_LANES), ("b", LANES - ORDER_LANES)];
        let topics = partitions.map(|(source, count)| {
            let (topic, group) = (kafka.topic(source, count as i32), unique("group"));
            let config = json!({"session.timeout.ms": TIMEOUT_MS, "heartbeat.interval.ms": 200});
            flow["sources"][source]["kafka"] =
                json!({"brokers": kafka.address, "topics": topic, "group": group, "config": config});
            topic
        });
        // The outputs' timestamps are old enough for the usual retention to delete them.
        let output = kafka.topic_with("out", 1, &[("retention.ms", "-1")]);
        for sink in ["out", "dead"] {
            flow["sinks"][sink]["kafka"] = json!({"brokers": kafka.address, "topic": output});
        }
        // Transactions take their properties from the sinks if they carry outputs.
        let writers = if delivery == "exactly-once" { "sinks" } else { "sources" };
        for node in flow[writers].as_object_mut().unwrap().values_mut() {
            node["kafka"]["config"]["transaction.timeout.ms"] = json!(2 * TIMEOUT_MS);
        }
        flow["delivery"] = json!(delivery);
        let (random, written) = (Rng::with_seed(seed), kafka.offsets("none", &output));
        Self {
            seed,
            random,
            topics,
            output,
            written,
            flow,
            hosts: Vec::new(),
            project: Project::new(),
        }
    }

    fn produce(&self, records: &[Record]) {
        let writer = kafka().writer(&[]);
        for Record { lane, content } in records {
            let partition = Some((lane % ORDER_LANES) as i32);
            let message = Message { partition, ..Message::new(content.as_str()) };
            writer.send(&self.topics[lane / ORDER_LANES], [message]);
        }
        writer.confirm();
    }

    /// Gives the hosts that start from now on `until: end`.
    fn stop_at_end(&mut self) {
        for source in ["a", "b"] {
            self.flow["sources"][source]["kafka"]["until"] = json!("end");
        }
    }

    fn save(&self) {
        self.project.flow(&format!("{:#}", self.flow));
    }

    fn start_host(&mut self) {
        self.save();
        self.start_host_on(unique("data"));
    }

    fn start_host_on(&mut self, data: String) {
        let host = self.project.spawn(&["run", "flow.yaml", "--data-dir", &data]);
        self.hosts.push((data, host));
    }

    /// Takes a host that has started up, so that it obeys signals.
    fn take_victim(&mut self) -> (String, Running) {
        let (data, mut host) = self.hosts.swap_remove(self.random.usize(..self.hosts.len()));
        host.wait_for_log("reading");
        (data, host)
    }

    fn kill_host(&mut self) {
        let (data, host) = self.take_victim();
        assert_eq!(host.kill().code, None, "the host had ended by itself");
        self.start_host_on(data);
    }

    fn kill_host_with_disk(&mut self) {
        assert_eq!(self.take_victim().1.kill().code, None, "the host had ended by itself");
        self.start_host();
    }

    /// One host leaves the group and a new one joins, which makes two rebalances.
    fn replace_host(&mut self) {
        self.take_victim().1.stop().succeeds();
        self.start_host();
    }

    fn finish(&mut self) {
        self.hosts.drain(..).for_each(|(_, host)| drop(host.finish().succeeds()));
    }

    fn await_more_output_than(&mut self, count: i64) {
        wait_until("more output", || {
            assert_all_run(&mut self.hosts);
            self.written.written() > count
        });
    }

    fn await_rows(&mut self, expected: &Expected, repeats: Repeats) {
        // If rows stay missing, the comparison says which, where a timeout would not.
        let (start, mut read, mut rows) = (Instant::now(), 0, Vec::new());
        wait_until("all the rows", || {
            assert_all_run(&mut self.hosts);
            let written = self.written.written();
            if std::mem::replace(&mut read, written) != written {
                rows = self.rows();
            }
            expected.is_decided_by(&rows) || start.elapsed() > PATIENCE * 3 / 4
        });
        expected.assert_matches(&rows, repeats);
    }

    fn rows(&self) -> Vec<Row> {
        let row = |message: &Message| {
            let failure = || format!("{}.failure", message.header("error.processor").unwrap());
            let key = message.key.as_deref().map(|key| str::from_utf8(key).unwrap());
            let output = message.header("output").unwrap_or_else(failure);
            Row::new(&output, key, message.timestamp, &message.text())
        };
        kafka().read(&self.output).iter().map(row).collect()
    }
}

fn assert_all_run(hosts: &mut [(String, Running)]) {
    assert!(hosts.iter_mut().all(|(_, host)| host.is_running()), "a host has ended by itself");
}
