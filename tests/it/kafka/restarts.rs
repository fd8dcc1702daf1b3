//! A host's place in its group, through crashes and stops.
//!
//! Sessions here last longer than a test waits, so a test fails if it has to wait for one to end.

use std::time::Duration;

use headrace_tests::wait_until;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::*;

const JOINS_AGAIN: &str = "so the source joins again";

fn with_long_sessions(partitions: i32) -> Pipe<'static> {
    let mut pipe = Pipe::new(partitions);
    let millis = 2 * headrace_tests::PATIENCE.as_millis();
    pipe.source()["config"] = json!({"session.timeout.ms": millis, "max.poll.interval.ms": millis});
    pipe
}

/// Has a host read the first hundred records, and kills it.
fn crash(pipe: &Pipe) {
    let mut host = pipe.produce(records(0..100)).start();
    pipe.catch_up(&mut host);
    host.kill();
}

fn in_partition(partition: i32, ids: Range<u64>) -> impl Iterator<Item = Message> {
    let key = Some(format!("of-{partition}").into_bytes());
    records(ids).map(move |it| Message { partition: Some(partition), key: key.clone(), ..it })
}

fn a_crashed_host_takes_its_place_again(delivery: &str) {
    let mut pipe = with_long_sessions(3);
    pipe.dedupe().flow["delivery"] = json!(delivery);
    crash(&pipe);
    crash(&pipe);
    pipe.produce(records(0..200));
    assert!(!pipe.run().succeeds().stderr.contains(JOINS_AGAIN));
    assert_once_in_order(&pipe.outputs(), 0..200);

    // It has left that place as it stopped.
    pipe.produce(records(0..300));
    pipe.run_host("other").succeeds();
    assert_once_in_order(&pipe.outputs(), 0..300);
}

#[test]
fn a_crashed_host_takes_its_place_again_at_least_once() {
    a_crashed_host_takes_its_place_again("at-least-once");
}

#[test]
fn a_crashed_host_takes_its_place_again_exactly_once() {
    a_crashed_host_takes_its_place_again("exactly-once");
}

#[test]
fn a_crash_and_restart_of_one_host_moves_no_partition_of_another() {
    let pipe = with_long_sessions(2);
    let mut first = pipe.start_host("first");
    first.wait_for_log("reading");
    let mut second = pipe.start_host("second");
    second.wait_for_log("reading");
    second.kill();

    let mut second = pipe.start_host("second");
    pipe.produce(records(0..100)).catch_up(&mut second);
    assert_eq!(first.stderr().matches("gave up").count(), 1);
    assert!(!second.stop().succeeds().stderr.contains(JOINS_AGAIN));
    pipe.produce(records(100..200)).catch_up(&mut first);
    assert_once_in_order(&pipe.outputs(), 0..200);
}

#[test]
fn hosts_that_stop_together_all_leave() {
    let pipe = with_long_sessions(4);
    let mut hosts = ["a", "b", "c", "d"].map(|name| {
        let mut host = pipe.start_host(name);
        host.wait_for_log("reading");
        host
    });
    let [stays, leaving @ ..] = &mut hosts;
    for host in leaving {
        host.signal(headrace_tests::Signal::TERM);
    }
    pipe.produce(records(0..100)).catch_up(stays);
    assert_none_lost(&pipe.outputs(), 0..100);
}

#[test]
fn partitions_that_were_added_while_a_host_was_down_are_read() {
    let mut pipe = with_long_sessions(1);
    crash(&pipe);
    pipe.kafka.grow_topic(&pipe.input, 2);
    pipe.produce(in_partition(1, 100..200));
    pipe.run().succeeds().says(JOINS_AGAIN);
    assert_once_in_order(&pipe.outputs(), 0..200);
}

#[test]
fn a_host_that_comes_back_with_other_topics_reads_only_those() {
    for assignor in ["cooperative-sticky", "range"] {
        let mut pipe = with_long_sessions(1);
        pipe.source()["config"]["partition.assignment.strategy"] = json!(assignor);
        crash(&pipe);
        pipe.produce(records(100..200));
        let (group, other) = (pipe.group.clone(), pipe.kafka.topic("other", 1));
        pipe.reading(&group, &other).produce(records(200..300));
        pipe.run().succeeds().says(JOINS_AGAIN);
        assert_once_in_order(&pipe.outputs(), (0..100).chain(200..300));
    }
}

#[test]
fn an_idle_host_that_comes_back_with_another_topic_reads_it() {
    let mut pipe = with_long_sessions(1);
    let mut busy = pipe.save().spawn(&["run", "flow.yaml", "--no-watch", "--data-dir", "busy"]);
    busy.wait_for_log("reading");
    // Only librdkafka's own log shows that an empty assignment has come.
    pipe.source()["config"]["debug"] = json!("cgrp");
    let mut idle = pipe.start();
    idle.wait_for_log("-> steady");
    idle.kill();

    let (group, other) = (pipe.group.clone(), pipe.kafka.topic("other", 1));
    let mut host = pipe.reading(&group, &other).produce(records(0..100)).start();
    pipe.catch_up(&mut host);
    host.stop().succeeds().says(JOINS_AGAIN);
    assert_once_in_order(&pipe.outputs(), 0..100);
}

#[test]
fn two_hosts_with_copies_of_one_data_directory_both_go_on() {
    let mut pipe = with_long_sessions(2);
    pipe.dedupe().flow["delivery"] = json!("exactly-once");
    crash(&pipe);
    pipe.copy_data("copy");

    let mut first = pipe.start();
    pipe.produce(records(0..200)).catch_up(&mut first);
    let mut second = pipe.start_host("copy");
    first.wait_for_log("a copy of this data directory").wait_for_log_times("reading", 2);
    pipe.produce(records(0..300)).catch_up(&mut second);
    assert!(!second.stop().succeeds().stderr.contains("a copy of this"));
    first.stop().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..300);
}

#[test]
fn an_empty_instance_id_makes_members_that_do_not_replace_each_other() {
    let mut pipe = with_long_sessions(2);
    pipe.source()["config"]["group.instance.id"] = json!("");
    let mut first = pipe.start_host("first");
    first.wait_for_log("reading");
    let mut second = pipe.start_host("second");
    second.wait_for_log("reading");
    first.stop().succeeds();
    pipe.produce(records(0..100)).catch_up(&mut second);
    assert_once_in_order(&pipe.outputs(), 0..100);
}

/// The host learns that it is out of the group by asking to join, and not by a heartbeat. librdkafka
/// then joins a static member again with its old partitions, as if nothing had happened.
#[test]
fn a_host_that_the_group_has_dropped_commits_nothing_that_it_read_meanwhile() {
    let mut pipe = with_long_sessions(1);
    let later = unique("later");
    pipe.watchful().flow["delivery"] = json!("exactly-once");
    pipe.source()["topics"] = json!([pipe.input, format!("^{later}")]);
    pipe.source()["config"]["group.instance.id"] = json!("dropped");
    pipe.source()["config"]["heartbeat.interval.ms"] = json!(headrace_tests::PATIENCE.as_millis());
    let mut dropped =
        pipe.save().spawn(&["run", "flow.yaml", "--no-watch", "--data-dir", "dropped"]);
    pipe.produce(records(0..100)).catch_up(&mut dropped);

    remove_member(&pipe, "dropped");
    pipe.produce(records(100..200));
    pipe.source()["config"] = json!({"group.instance.id": ""});
    pipe.source()["topics"] = json!([pipe.input]);
    pipe.run_host("other").succeeds();

    // A new topic makes the host ask to join.
    pipe.kafka.create_topic(&later, 1, &[]);
    dropped.wait_for_log(&format!("{later}/0"));
    pipe.produce(records(200..300)).catch_up(&mut dropped);
    let stopped = dropped.stop().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..300);
    stopped.says("the group went on without this host");
}

/// Takes a static member's place in the group, and gives it up.
fn remove_member(pipe: &Pipe, instance: &str) {
    let mut config = pipe.kafka.client();
    config.set("group.id", &pipe.group).set("group.instance.id", instance);
    config.set("partition.assignment.strategy", "cooperative-sticky");
    let successor: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    let poll_until = |what, is_done: &dyn Fn() -> bool| {
        wait_until(what, || {
            successor.poll(Duration::from_millis(10));
            is_done()
        })
    };
    successor.subscribe(&[&pipe.input]).unwrap();
    poll_until("the member's partitions", &|| successor.assignment().unwrap().count() > 0);
    successor.unsubscribe();
    poll_until("an empty group", &|| {
        let groups =
            successor.fetch_group_list(Some(&pipe.group), headrace_tests::PATIENCE).unwrap();
        groups.groups().iter().all(|group| group.members().is_empty())
    });
}
