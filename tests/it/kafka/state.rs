//! State follows its partition through the changelog.

use super::*;

fn state_follows_its_partition(delivery: &str) {
    let mut pipe = Pipe::new(3);
    pipe.dedupe().flow["delivery"] = json!(delivery);
    // The second host has never seen the state, and the first comes back to a cache that is behind.
    for (round, host) in (1..).zip(["first", "second", "first", "first"]) {
        pipe.produce(records(0..round * 500));
        pipe.run_host(host).succeeds();
        assert_once_in_order(&pipe.outputs(), 0..round * 500);
    }
    assert_eq!(pipe.kafka.settled_offsets(&pipe.group, &pipe.input).lag(), 0);
    assert_eq!(pipe.kafka.read(&pipe.changelog()).len(), 2000);
}

#[test]
fn state_follows_its_partition_at_least_once() {
    state_follows_its_partition("at-least-once");
}

#[test]
fn state_follows_its_partition_exactly_once() {
    state_follows_its_partition("exactly-once");
}

#[test]
fn state_that_was_never_committed_is_not_kept() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe().flow["delivery"] = json!("exactly-once");
    pipe.sink()["topic"] = json!(unique("missing"));
    let mut host = pipe.produce(records(0..100)).start();
    // By now `dedupe` has marked all of them as seen.
    host.wait_for_log("does not exist");
    host.kill();

    pipe.sink()["topic"] = json!(pipe.output);
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..100);
}

#[test]
fn a_cache_does_not_claim_what_another_host_wrote_unknown_to_it() {
    let mut pipe = Pipe::new(1);
    let mut host = pipe.dedupe().produce(records(0..10)).start();
    pipe.catch_up(&mut host);

    // Another group's changelog stands in for a host that took over while this one was frozen.
    let mut other = Pipe::new(1);
    other.dedupe().produce(records(10..20));
    other.run().succeeds();
    pipe.kafka.produce(&pipe.changelog(), other.kafka.read(&other.changelog()));
    host.stop().succeeds();

    pipe.produce(records(0..30));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), (0..10).chain(20..30));
}

#[test]
fn local_state_stays_on_its_host_and_needs_no_topic() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe().source()["state"] = json!("local");
    for host in ["first", "first", "second"] {
        pipe.produce(records(0..10));
        pipe.run_host(host).succeeds();
    }
    assert_eq!(pipe.outputs().len(), 20);
}

#[test]
fn check_warns_when_lanes_of_several_topics_would_not_share_state() {
    let mut pipe = Pipe::without_topics(kafka());
    let counter = headrace_tests::repository().join("tests/guests/counter/counter.wasm");
    pipe.stage("fresh", json!({"plugin": counter}));
    assert!(!pipe.check().succeeds().stderr.contains("keeps state"));
    pipe.source()["topics"] = json!(["a", "b"]);
    pipe.check().succeeds().says("`fresh` keeps state and is fed by several topics of `in`");

    pipe.flow["sources"]["more"] = pipe.flow["sources"]["in"].clone();
    pipe.flow["processors"]["fresh"]["from"] = json!(["in", "more"]);
    pipe.check().succeeds().says("is fed by both");
}

/// The search for them assigns a partition that the restore has just given up. That races with
/// librdkafka, most often on a busy machine, so several hosts try at once.
#[test]
fn keys_that_have_expired_leave_the_changelog_and_live_ones_stay() {
    std::thread::scope(|scope| (0..12).for_each(|_| drop(scope.spawn(sweep_a_changelog))));
}

/// How many keys of the changelog have a value that no tombstone follows.
fn live_keys(pipe: &Pipe) -> usize {
    let latest: BTreeMap<_, _> =
        pipe.kafka.read(&pipe.changelog()).into_iter().map(|it| (it.key, it.value)).collect();
    latest.values().flatten().count()
}

fn sweep_a_changelog() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe();
    // 0..10 expire, and 5..10 are then seen again.
    for (window, ids) in [("1ms", 0..10), ("1h", 5..10)] {
        pipe.flow["processors"]["fresh"]["with"]["window"] = json!(window);
        pipe.produce(records(ids));
        pipe.run().succeeds();
    }
    pipe.source().as_object_mut().unwrap().remove("until");
    // The second run may have swept already, so the tombstones alone do not show that this host is
    // up. A new record does, and its key is the sixth that must stay.
    let mut host = pipe.produce([record(10)]).start();
    pipe.catch_up(&mut host);
    host.wait_until("tombstones", || live_keys(&pipe) <= 6);
    host.stop().succeeds();
    assert_eq!(live_keys(&pipe), 6);
}

#[test]
fn a_key_that_lasts_long_does_not_keep_later_ones_in_the_changelog() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe();
    for (window, ids) in [("30d", 0..1), ("1ms", 1..10)] {
        pipe.flow["processors"]["fresh"]["with"]["window"] = json!(window);
        pipe.produce(records(ids));
        pipe.run().succeeds();
    }
    pipe.source().as_object_mut().unwrap().remove("until");
    pipe.start().wait_until("tombstones", || live_keys(&pipe) <= 1);
    assert_eq!(live_keys(&pipe), 1);
}

#[test]
fn adding_and_removing_a_stateful_node_keeps_the_partitions() {
    for delivery in ["at-least-once", "exactly-once"] {
        let mut pipe = Pipe::new(2);
        pipe.flow["delivery"] = json!(delivery);
        let plain = pipe.flow.clone();
        let mut host = pipe.produce(records(0..10)).start();
        pipe.catch_up(&mut host);
        // The node comes, goes, and comes back to the state that it had.
        for (change, times) in [("added", 1), ("removed", 1), ("added", 2)] {
            pipe.flow = plain.clone();
            if change == "added" {
                pipe.dedupe();
            }
            pipe.save();
            host.signal(headrace_tests::Signal::HUP);
            host.wait_for_log_times(&format!("reloaded: {change}"), times);
            pipe.produce(records(10..20).chain(records(10..20))).catch_up(&mut host);
        }
        let log = host.stop().succeeds().stderr;
        assert_eq!(log.matches(&format!("reading {}/0", pipe.input)).count(), 1, "{log}");
        assert_eq!(pipe.outputs().len(), 10 + 10 + 20, "{delivery}");
    }
}
