//! Each flow has a changelog of its own, and one that keeps its state.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::*;

fn deduping(group: &str, input: &str) -> Pipe<'static> {
    let mut pipe = Pipe::new(1);
    pipe.dedupe().reading(group, input);
    pipe
}

/// Each flow sees all the records, and finds its own state again on a host that has none.
fn flows_keep_their_state_apart(flows: [(String, String); 2]) {
    let inputs = BTreeSet::from(flows.clone().map(|(_, input)| input));
    inputs.iter().for_each(|input| kafka().create_topic(input, 2, &[]));
    let mut pipes = flows.map(|(group, input)| deduping(&group, &input));
    for (host, count) in [("first", 10), ("second", 20)] {
        inputs.iter().for_each(|input| kafka().produce(input, records(0..count)));
        for pipe in &mut pipes {
            pipe.run_host(host).succeeds();
            assert_once_in_order(&pipe.outputs(), 0..count);
        }
    }
}

#[test]
fn groups_that_differ_in_a_character_which_no_topic_may_have_share_no_state() {
    let (group, input) = (unique("billing"), unique("orders"));
    flows_keep_their_state_apart([":", "_"].map(|it| (format!("{group}{it}v1"), input.clone())));
}

#[test]
fn flows_whose_group_and_topic_join_to_one_name_share_no_state() {
    let (group, input) = (unique("billing"), unique("orders"));
    flows_keep_their_state_apart([
        (group.clone(), format!("eu.{input}")),
        (format!("{group}.eu"), input),
    ]);
}

#[test]
fn groups_whose_changelogs_kafka_would_not_let_exist_together_both_run() {
    let (group, input) = (unique("billing"), unique("orders"));
    flows_keep_their_state_apart([".", "_"].map(|it| (format!("{group}{it}v1"), input.clone())));
}

/// Leaves Kafka as Headrace 0.1.0 did after these groups had deduplicated the ids 0..10.
fn after_the_first_release(changelog: &str, groups: &[&str], input: &str) {
    let message = |line: &str| {
        let (key, value) = line.split_once(' ').unwrap();
        Message::keyed(STANDARD.decode(key).unwrap(), STANDARD.decode(value).unwrap())
    };
    kafka().create_topic(changelog, 1, &[("cleanup.policy", "compact")]);
    kafka().produce(changelog, include_str!("released/changelog.txt").lines().map(message));
    kafka().create_topic(input, 1, &[]);
    kafka().produce(input, records(0..10));
    groups.iter().for_each(|group| kafka().offsets(group, input).set(10, ""));
}

#[test]
fn a_changelog_of_the_first_release_is_found() {
    let (group, input) = (unique("billing"), unique("orders"));
    after_the_first_release(&format!("headrace.state.{group}.{input}"), &[&group], &input);
    let mut pipe = deduping(&group, &input);
    pipe.produce(records(0..20));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 10..20);
}

#[test]
fn a_changelog_of_the_first_release_stays_with_its_flow_when_a_new_one_has_its_name() {
    let (stem, input) = (unique("billing"), unique("orders"));
    let [old, new] = [":", "_"].map(|it| format!("{stem}{it}v1"));
    after_the_first_release(&format!("headrace.state.{new}.{input}"), &[&old], &input);
    let (mut old, mut new) = (deduping(&old, &input), deduping(&new, &input));
    for (host, count) in [("first", 20), ("second", 30)] {
        old.produce(records(0..count));
        new.run_host(host).succeeds();
        old.run_host(host).succeeds();
        assert_once_in_order(&new.outputs(), 0..count);
        assert_once_in_order(&old.outputs(), 10..count);
    }
}

#[test]
fn of_two_flows_that_shared_a_changelog_the_second_moves_out_with_its_cache() {
    // These names are in the data directory. A broker that outlives the tests may have the topics.
    let (groups, input) = (["released_v1", "released:v1"], "released-cached");
    let left = kafka().topics().into_iter().filter(|topic| topic.contains(input));
    left.for_each(|topic| kafka().delete_topic(&topic));
    after_the_first_release("headrace.state.released_v1.released-cached", &groups, input);
    let [mut first, mut second] = groups.map(|group| deduping(group, input));
    second.released_data("cached");
    for (host, count) in [("data", 20), ("other", 30)] {
        first.produce(records(0..count));
        for pipe in [&mut first, &mut second] {
            pipe.run_host(host).succeeds();
            assert_once_in_order(&pipe.outputs(), 10..count);
        }
    }
}

#[test]
fn a_changelog_that_would_lose_state_is_not_used_until_it_is_compacted() {
    let mut pipe = Pipe::new(1);
    pipe.kafka.create_topic(&pipe.changelog(), 1, &[]);
    let mut host = pipe.dedupe().produce(records(0..10)).start();
    host.wait_for_log(&format!("{} has `cleanup.policy=delete`", pipe.changelog()));
    pipe.kafka.configure_topic(&pipe.changelog(), &[("cleanup.policy", "compact,delete")]);
    host.wait_for_log("has `cleanup.policy=compact,delete` and `retention.ms=");
    assert_eq!(pipe.outputs(), []);

    pipe.kafka.configure_topic(&pipe.changelog(), &[("cleanup.policy", "compact")]);
    pipe.catch_up(&mut host);
    host.stop().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..10);
}
