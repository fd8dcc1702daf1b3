//! The fault harness: hosts run one flow on three brokers, while a seeded schedule harms both.
//!
//! Faults overlap. A frozen host wakes, a removed one drains and a killed broker comes back while
//! later faults are dealt. Three rules keep the run meaningful:
//!
//! - A fault waits until the group has committed since the last one, so it meets a flow at work.
//! - A broker is killed only when all replicas are in sync, so Kafka itself may lose nothing.
//! - Before that, every partition must have moved since the last broker was killed, so none can
//!   sit out the run.
//!
//! `HEADRACE_FAULTS` sets the number of faults, and `HEADRACE_FAULT_SEED` the seed. An odd seed
//! uses the consumer group protocol, and an even one the classic protocol. A run that fails keeps
//! its logs, and says where.

mod checker;
mod flow;
mod hosts;
mod logs;
mod schedule;

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use checker::{Promise, Violation, check_end, check_midway};
use fastrand::Rng;
use flow::{Flow, PARTITIONS, SESSION_TIMEOUT};
use headrace_tests::kafka::Cluster;
use headrace_tests::wait_until;
use hosts::Hosts;
use logs::Logs;
use schedule::{Fault, HOSTS, HostFault, Role};

use super::*;

#[test]
fn nothing_is_lost_at_least_once() {
    harass(Promise::AtLeastOnce, 1);
}

#[test]
fn nothing_is_lost_or_doubled_exactly_once() {
    harass(Promise::ExactlyOnce, 2);
}

fn harass(promise: Promise, default_seed: u64) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seed = setting("HEADRACE_FAULT_SEED").unwrap_or(default_seed);
    let count = setting("HEADRACE_FAULTS").map_or(schedule::KINDS, |count| count as usize);
    let mut random = Rng::with_seed(seed);
    let faults = schedule::draw(count, &mut random);

    // Six brokers beside other tests leave the hosts too little CPU to keep their short sessions.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let (started, logs) = (Instant::now(), Logs::new(format!("{promise:?}, seed {seed}")));
    let cluster = Cluster::start(logs.folder(), &flow::broker_properties());
    let mut flow = Flow::new(&cluster.kafka, promise, seed);

    let under_faults = thread::scope(|scope| {
        // The feed ends when the sender is dropped, which a panic does too.
        let (_feeding, until) = channel();
        let (kafka, topic) = (&cluster.kafka, &flow.pipe.input);
        scope.spawn(move || flow::feed(kafka, topic, seed, until));
        let mut run = Run {
            scope,
            cluster: &cluster,
            flow: &flow,
            logs: &logs,
            hosts: Hosts::start(HOSTS, &flow.pipe.project, &logs, random.fork()),
            offsets: flow.pipe.offsets(),
            windows: cluster.kafka.offsets(&flow.pipe.group, &flow.windows),
            at_last_broker_fault: Committed::new(),
            recovery: None,
            plugin_version: 0,
            random,
        };
        run.await_every_partition();
        let started = Instant::now();
        for (number, &fault) in (1..).zip(&faults) {
            run.prepare(fault);
            logs.note(format!("fault {number} of {count} is {fault:?}"));
            run.inflict(fault);
        }
        run.finish();
        started.elapsed()
    });

    let topics = flow.topics();
    assert_none(check_midway(&topics, promise));
    assert!(!topics.windows.is_empty(), "no mark has closed a window");
    flow.run_to_end(&logs);
    let topics = flow.topics();
    assert_none(check_end(&topics, promise));
    assert!(!topics.dead.is_empty() && topics.bundles.len() < topics.parts.len());

    let mut kinds = BTreeMap::<_, usize>::new();
    faults.iter().for_each(|fault| *kinds.entry(fault).or_default() += 1);
    logs.note(format!("faults of each kind: {kinds:?}"));
    logs.note(format!(
        "passed {count} faults in {under_faults:.0?} ({:.0?} in all), with {} inputs and {} parts",
        started.elapsed(),
        topics.input.len(),
        topics.parts.len()
    ));
}

#[track_caller]
fn assert_none(violations: Vec<Violation>) {
    let first = &violations[..violations.len().min(50)];
    assert!(first.is_empty(), "{} violations, which begin with {first:?}", violations.len());
}

/// The group's offset in each partition that has one.
type Committed = BTreeMap<i32, i64>;

/// The part of a run in which faults are dealt.
struct Run<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    cluster: &'env Cluster,
    flow: &'env Flow<'env>,
    logs: &'env Logs,
    hosts: Hosts<'env>,
    offsets: Offsets,
    /// Those of the topic that windows are written to.
    windows: Offsets,
    at_last_broker_fault: Committed,
    /// The thread that brings the last killed broker back.
    recovery: Option<ScopedJoinHandle<'scope, ()>>,
    plugin_version: usize,
    random: Rng,
}

impl Run<'_, '_> {
    /// Waits until the rules at the head of this file allow the fault.
    fn prepare(&mut self, fault: Fault) {
        match fault {
            Fault::Host(_) => self.hosts.await_one_reading(),
            Fault::KillBroker(_) => self.await_recovery(),
            Fault::SwapPlugin => {}
        }
        self.await_commit();
        // Without this, every fault would come just after a commit.
        thread::sleep(Duration::from_millis(self.random.u64(..150)));
    }

    fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::Host(HostFault::Kill) => self.hosts.kill(),
            Fault::Host(HostFault::KillWithDisk) => self.hosts.kill_with_disk(),
            Fault::Host(HostFault::Freeze) => {
                let longer = Duration::from_millis(self.random.u64(300..2000));
                self.hosts.freeze(SESSION_TIMEOUT + longer);
            }
            Fault::Host(HostFault::Add) => self.hosts.add(),
            Fault::Host(HostFault::Remove) => self.hosts.remove(),
            Fault::SwapPlugin => {
                self.plugin_version += 1;
                self.flow.install_plugin(self.plugin_version);
            }
            Fault::KillBroker(role) => self.kill_broker(role),
        }
    }

    /// Kills the broker that has this role. It is started again once another has taken the role.
    fn kill_broker(&mut self, role: Role) {
        let (cluster, logs) = (self.cluster, self.logs);
        let (changelog, partition) = (self.flow.pipe.changelog(), self.random.i32(0..PARTITIONS));
        let holder = move || match role {
            Role::GroupCoordinator => cluster.group_coordinator(),
            Role::TransactionCoordinator => cluster.transaction_coordinator(),
            Role::Controller => cluster.controller(),
            Role::ChangelogLeader => cluster.leader(&changelog, partition),
        };
        let victim = holder();
        cluster.kill(victim);
        logs.note(format!("broker {victim} is killed"));
        self.recovery = Some(self.scope.spawn(move || {
            wait_until("the role to move", || holder() != victim);
            logs.note(format!("the role {role:?} has left broker {victim}"));
            cluster.start_again(victim);
            logs.note(format!("broker {victim} is back"));
        }));
        self.at_last_broker_fault = self.offsets.committed();
    }

    /// Shows that the flow gets over the last faults, and then kills all hosts at work.
    fn finish(mut self) {
        self.hosts.await_all_awake();
        self.at_last_broker_fault = self.offsets.committed();
        self.await_recovery();
        let before = self.windows.written();
        self.hosts.wait_until("a mark to close a window", || self.windows.written() > before);
    }

    /// Waits until both the cluster and the flow are over the last broker fault.
    fn await_recovery(&mut self) {
        if let Some(recovery) = self.recovery.take() {
            self.hosts.wait_until("the broker to come back", || recovery.is_finished());
            recovery.join().expect("a broker that comes back");
        }
        self.await_every_partition();
        self.hosts.wait_until("all replicas to be in sync", || self.cluster.is_in_sync());
    }

    fn await_every_partition(&mut self) {
        let before = &self.at_last_broker_fault;
        self.hosts.wait_until(&format!("every partition to move on from {before:?}"), || {
            moved(before, &self.offsets.committed()) == PARTITIONS as usize
        });
    }

    /// One partition is enough, so that a fault may meet others in the middle of their recovery.
    fn await_commit(&mut self) {
        let before = self.offsets.committed();
        self.hosts
            .wait_until("the group to commit", || moved(&before, &self.offsets.committed()) > 0);
    }
}

/// The number of partitions whose offsets have risen.
fn moved(before: &Committed, now: &Committed) -> usize {
    now.iter().filter(|&(partition, offset)| before.get(partition).unwrap_or(&0) < offset).count()
}
