//! Swapping versions while records pour in.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Signal, wait_until};

use super::{Live, PLUGIN};
use crate::probe;

const MIB: u64 = 1024 * 1024;

/// Stops the load when it is dropped, even by a panic.
struct Load<'a>(&'a AtomicBool);

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

#[test]
fn two_hundred_swaps_under_full_load_lose_nothing_and_leak_nothing() {
    // The queues are small, so that they have long been full by the tenth swap.
    let project = probe::project("");
    project.flow(&(probe::flow("queue: {records: 1000}") + "in-flight: 4MiB"));
    let mut live = Live::start(project, &["--no-watch"]);
    let versions = [probe::version("two"), probe::version("one")];
    let mut input =
        File::options().write(true).open(format!("/proc/{}/fd/0", live.run.pid())).unwrap();
    let (loading, mut memory) = (AtomicBool::new(true), Vec::new());

    let sent = thread::scope(|scope| {
        // It writes as fast as the pipe takes it, so the processor never runs out of work.
        // The toil keeps the output small enough to check on a fast machine.
        let feeder = scope.spawn(|| {
            let mut sent = 1;
            while loading.load(Ordering::SeqCst) {
                let orders: String =
                    (sent + 1..=sent + 100).map(|n| format!("toil {n}\n")).collect();
                input.write_all(orders.as_bytes()).unwrap();
                sent += 100;
            }
            drop(input);
            sent
        });
        let load = Load(&loading);
        for swap in 0..200 {
            live.put(&versions[swap % 2]);
            live.change("now runs", |live| _ = live.run.signal(Signal::HUP));
            let ending = [" two\n", " one\n"][swap % 2];
            wait_until("the new version's output", || tail(&live).contains(ending));
            memory.push(live.run.rss());
        }
        drop(load);
        feeder.join().unwrap()
    });
    let out = live.finish().read("out");

    // A record's number equals the count in state only if none was lost, doubled or reordered.
    let (mut stamped, mut swaps, mut current) = (1, 0, "one");
    for line in out.lines().skip(1) {
        stamped += 1;
        let version = line.strip_prefix(&format!("{stamped} {stamped} "));
        let version = version.unwrap_or_else(|| panic!("record {stamped} is {line:?}"));
        swaps += usize::from(std::mem::replace(&mut current, version) != version);
    }
    assert_eq!((stamped, swaps), (sent, 200));
    assert!(memory[199] < memory[9] + 20 * MIB, "{memory:?}");
    println!("{sent} records; memory went from {} to {} KiB", memory[9] / 1024, memory[199] / 1024);
}

/// The last line or so of the output, which is too long to read again and again.
fn tail(live: &Live) -> String {
    let mut file = File::open(live.project.path("out")).unwrap();
    let start = file.metadata().unwrap().len().saturating_sub(24);
    std::io::Seek::seek(&mut file, std::io::SeekFrom::Start(start)).unwrap();
    std::io::read_to_string(std::io::Read::take(file, 24)).unwrap()
}

#[test]
fn a_swap_keeps_the_kafka_assignment_and_its_offsets() {
    let (kafka, group) = (kafka(), unique("swaps"));
    let topic = kafka.topic("swaps", 1);
    let source =
        format!("kafka: {{brokers: '{}', topics: [{topic}], group: {group}}}", kafka.address);
    let project = probe::project("");
    project.flow(&probe::flow("").replace("file: {path: '-'}", &source));
    let mut run = project.spawn(&["run", "flow.yaml", "--data-dir", "data"]);
    let produce = || kafka.produce(&topic, vec![Message::new("stamp it"); 100]);

    produce();
    run.wait_until("the first records", || project.lines("out").len() == 100);
    project.write("next", probe::version("two")).rename("next", PLUGIN);
    run.wait_for_log("now runs");
    produce();
    let offsets = kafka.offsets(&group, &topic);
    run.wait_until("all to be committed", || offsets.done() == 200);

    let log = run.stderr();
    assert!(log.matches("reading ").count() == 1 && !log.contains("gave up"), "{log}");
    let stamp = |count| format!("it {count} {}", if count <= 100 { "one" } else { "two" });
    assert_eq!(project.lines("out"), (1..=200).map(stamp).collect::<Vec<_>>());
    run.stop().succeeds();
}
