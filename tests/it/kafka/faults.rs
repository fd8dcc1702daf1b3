//! The fault harness: three hosts run one flow while a seeded schedule harms them and their broker.
//!
//! `HEADRACE_FAULTS` sets the number of faults, and `HEADRACE_FAULT_SEED` the seed. An odd seed
//! uses the consumer group protocol, and an even one the classic protocol.

mod checker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use checker::{Promise, Topics, check_end, check_midway};
use fastrand::Rng;
use headrace_tests::{Signal, repository, wait_until};

use super::*;

const PARTITIONS: i32 = 6;
/// Of both protocols, here.
const SESSION_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// And it comes back without its data directory.
    KillWithDisk,
    /// Past its session timeout. It wakes while the others are at work.
    Freeze,
    Add,
    Remove,
    RestartBroker,
    SwapPlugin,
}

const FAULTS: [Fault; 7] = {
    use Fault::*;
    [Kill, KillWithDisk, Freeze, Add, Remove, RestartBroker, SwapPlugin]
};

#[test]
fn nothing_is_lost_at_least_once() {
    harass(Promise::AtLeastOnce, 1);
}

#[test]
fn nothing_is_lost_or_doubled_exactly_once() {
    harass(Promise::ExactlyOnce, 2);
}

fn harass(promise: Promise, default_seed: u64) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (faults, seed) = (
        setting("HEADRACE_FAULTS", FAULTS.len() as u64),
        setting("HEADRACE_FAULT_SEED", default_seed),
    );
    let timeout = SESSION_TIMEOUT.as_millis();
    let kafka = Kafka::start(|_| vec![format!("group.consumer.session.timeout.ms={timeout}")]);
    let mut rig = Rig::new(&kafka, promise, seed);
    let (topic, fed_enough) = (rig.pipe.input.clone(), AtomicBool::new(false));

    std::thread::scope(|scope| {
        scope.spawn(|| feed(&kafka, &topic, seed, &fed_enough));
        let _even_after_a_panic = SetOnDrop(&fed_enough);
        (0..3).for_each(|_| rig.add_host());
        // Each kind comes once in each round.
        let mut round = Vec::new();
        for number in 1..=faults {
            rig.await_progress();
            if round.is_empty() {
                round.extend(FAULTS);
                rig.random.shuffle(&mut round);
            }
            let fault = round.pop().unwrap();
            println!("{promise:?}, seed {seed}: fault {number} of {faults} is {fault:?}");
            std::thread::sleep(Duration::from_millis(rig.random.u64(..300)));
            rig.inflict(fault);
        }
        rig.await_progress();
        rig.hosts.clear();
    });

    assert_eq!(check_midway(&rig.topics(), promise), []);
    // So that the last host must take up each partition, and tick out its counts.
    rig.pipe.produce((0..PARTITIONS).map(|partition| {
        let id = u64::from(u32::MAX) + partition as u64;
        Message { partition: Some(partition), ..input(id, &format!("last-{partition}"), 1, "fine") }
    }));
    rig.pipe.run_host("last").succeeds();
    let topics = rig.topics();
    assert_eq!(check_end(&topics, promise), []);
    assert!(!topics.dead.is_empty() && topics.bundles.len() < topics.parts.len());
    println!(
        "{promise:?}, seed {seed}: {faults} faults, {} inputs, {} parts",
        topics.input.len(),
        topics.parts.len()
    );
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A few hundred records a second: some poisoned, some flaky, and some sent again much later.
fn feed(kafka: &Kafka, topic: &str, seed: u64, enough: &AtomicBool) {
    let numbered = |id: u64| {
        let mut random = Rng::with_seed(seed << 32 | id);
        let user = format!("user-{}", random.u8(..40));
        let note = match random.u8(..100) {
            0 => "poison",
            1..=3 => "flaky",
            _ => "fine",
        };
        input(id, &user, random.u8(1..=3), note)
    };
    let (writer, mut random) =
        (kafka.writer(&[("reconnect.backoff.max.ms", "500")]), Rng::with_seed(seed));
    for first in (0..).step_by(25).take_while(|_| !enough.load(Ordering::Relaxed)) {
        let again = [(); 3].map(|()| random.u64(..first + 25));
        writer.write(topic, (first..first + 25).chain(again).map(numbered));
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn input(id: u64, user: &str, parts: u8, note: &str) -> Message {
    let value = json!({"id": id, "user": user, "parts": parts, "note": note});
    // Long ago, so that each tick of `count` writes what it has.
    Message { timestamp: Some(now_ms() - 3_600_000), ..Message::keyed(user, value.to_string()) }
}

struct Rig<'a> {
    pipe: Pipe<'a>,
    bundles: String,
    counts: String,
    totals: String,
    offsets: Offsets,
    random: Rng,
    /// Each with the name of its data directory.
    hosts: Vec<(String, Running)>,
    swapped: bool,
}

impl<'a> Rig<'a> {
    fn new(kafka: &'a Kafka, promise: Promise, seed: u64) -> Self {
        let mut pipe = Pipe::on(kafka, PARTITIONS);
        let [bundles, counts, totals] =
            ["bundles", "counts", "totals"].map(|name| kafka.topic(name, 2));
        pipe.dedupe().fault("trap", "poison", "20ms");
        pipe.flow["processors"]["fault"]["attempts"] = json!(2);
        let flaky = json!({"action": "transient", "match": "flaky", "times": 1});
        pipe.stage("flaky", json!({"plugin": "fault", "with": flaky, "penalty": "30ms"}));
        pipe.stage(
            "split",
            json!({"plugin": "jq", "with": {"filter": "{id, part: range(.parts)}"}}),
        );
        let batch = json!({"records": 20, "wait": "200ms"});
        pipe.flow["processors"]["merge"] =
            json!({"from": "split", "plugin": "merge", "with": {"format": "json"}, "batch": batch});
        pipe.flow["processors"]["count"] =
            json!({"from": "flaky", "plugin": "count.wasm", "every": "700ms"});
        // It writes nothing until the last host reaches the end, so its output shows the state itself.
        pipe.flow["processors"]["total"] =
            json!({"from": "flaky", "plugin": "count.wasm", "with": {"grace": "1000d"}});
        for (sink, from, topic) in [
            ("bundles", "merge", &bundles),
            ("counts", "count", &counts),
            ("totals", "total", &totals),
        ] {
            pipe.flow["sinks"][sink] =
                json!({"from": from, "kafka": {"brokers": kafka.address, "topic": topic}});
        }
        if promise == Promise::ExactlyOnce {
            pipe.flow["delivery"] = json!("exactly-once");
        }
        pipe.source()["config"] = match seed % 2 {
            0 => {
                json!({"session.timeout.ms": SESSION_TIMEOUT.as_millis(), "heartbeat.interval.ms": 500})
            }
            _ => json!({"group.protocol": "consumer"}),
        };
        let offsets = pipe.offsets();
        let mut rig = Self {
            pipe,
            bundles,
            counts,
            totals,
            offsets,
            random: Rng::with_seed(seed),
            hosts: Vec::new(),
            swapped: true,
        };
        rig.swap_plugin();
        rig
    }

    fn inflict(&mut self, fault: Fault) {
        let victim = self.random.usize(..self.hosts.len());
        match fault {
            Fault::Kill | Fault::KillWithDisk => {
                let (data, host) = self.hosts.swap_remove(victim);
                host.kill();
                self.start_host(if matches!(fault, Fault::Kill) { data } else { unique("data") });
            }
            Fault::Freeze => {
                self.hosts[victim].1.signal(Signal::STOP);
                std::thread::sleep(
                    SESSION_TIMEOUT + Duration::from_millis(self.random.u64(500..3000)),
                );
                self.hosts[victim].1.signal(Signal::CONT);
            }
            Fault::Add => self.add_host(),
            Fault::Remove => {
                let (_, mut host) = self.hosts.swap_remove(victim);
                // Until it has started, it would die of the signal.
                host.wait_for_log("reading");
                host.stop().succeeds();
            }
            Fault::RestartBroker => {
                // Kafka 4.3.1 may lose the markers of a commit that it takes while it shuts down
                // as the only replica, and no client can end that transaction. So the hosts find
                // the broker gone, as after a crash.
                self.hosts.iter_mut().for_each(|(_, host)| _ = host.signal(Signal::STOP));
                std::thread::sleep(Duration::from_millis(200));
                self.pipe.kafka.stop();
                self.hosts.iter_mut().for_each(|(_, host)| _ = host.signal(Signal::CONT));

                self.pipe.kafka.start_again();
            }
            Fault::SwapPlugin => self.swap_plugin(),
        }
    }

    fn add_host(&mut self) {
        self.start_host(unique("data"));
    }

    fn start_host(&mut self, data: String) {
        let host = self.pipe.start_host(&data);
        self.hosts.push((data, host));
    }

    /// The other version has an empty custom section more.
    fn swap_plugin(&mut self) {
        self.swapped = !self.swapped;
        let mut plugin = std::fs::read(repository().join("examples/count/count.wasm")).unwrap();
        plugin.extend(if self.swapped { &b"\0\x02\x01x"[..] } else { b"" });
        self.pipe.project.write("next.wasm", plugin).rename("next.wasm", "count.wasm");
    }

    /// Waits until some partition has moved, so that the next fault meets a flow at work, and may
    /// meet other partitions in the middle of their recovery.
    fn await_progress(&mut self) {
        let before = self.offsets.committed();
        wait_until("the group to commit", || {
            assert!(
                self.hosts.iter_mut().all(|(_, host)| host.is_running()),
                "a host has ended by itself"
            );
            let now = self.offsets.committed();
            now.iter().any(|(partition, offset)| before.get(partition).unwrap_or(&0) < offset)
        });
    }

    fn topics(&self) -> Topics {
        let values = |topic| {
            self.pipe
                .kafka
                .values(topic)
                .iter()
                .map(|it| serde_json::from_str(it).unwrap())
                .collect()
        };
        Topics {
            input: values(&self.pipe.input),
            parts: values(&self.pipe.output),
            bundles: values(&self.bundles),
            counts: values(&self.counts),
            totals: values(&self.totals),
            dead: values(&self.pipe.dead),
            lag: self.offsets.lag(),
        }
    }
}
