//! `start: latest` skips what exists when the group first runs, and nothing that appears later.

use super::*;

fn latest(partitions: i32) -> Pipe<'static> {
    let mut pipe = Pipe::new(partitions);
    pipe.watchful().source()["start"] = json!("latest");
    pipe
}

fn to(partition: i32, ids: Range<u64>) -> impl Iterator<Item = Message> {
    records(ids).map(move |message| Message { partition: Some(partition), ..message })
}

/// Makes a topic of one partition that has these records.
fn fill(topic: &str, ids: Range<u64>) {
    kafka().create_topic(topic, 1, &[]);
    kafka().produce(topic, records(ids));
}

fn partitions_and_topics_that_appear_are_read_whole(protocol: &str) {
    let mut pipe = latest(1);
    pipe.source()["config"]["group.protocol"] = json!(protocol);
    pipe.source()["topics"] = json!([format!("^{}", pipe.input)]);
    let mut host = pipe.produce(records(0..10)).start();
    pipe.catch_up(&mut host);

    // The host is frozen, so that the records are there before it can notice their partitions.
    host.signal(headrace_tests::Signal::STOP);
    pipe.kafka.grow_topic(&pipe.input, 2);
    pipe.produce(to(1, 10..20));
    fill(&format!("{}-second", pipe.input), 20..30);
    host.signal(headrace_tests::Signal::CONT);
    pipe.await_output(&mut host, 20);
    host.stop().succeeds();

    pipe.kafka.grow_topic(&pipe.input, 3);
    pipe.produce(to(2, 30..40));
    fill(&format!("{}-third", pipe.input), 40..50);
    let mut other = pipe.start_host("other");
    other.wait_until("all the new records", || {
        ids(&pipe.outputs()).iter().collect::<BTreeSet<_>>().len() >= 40
    });
    other.stop().succeeds();
    assert_none_lost(&pipe.outputs(), 10..50);
}

#[test]
fn partitions_and_topics_that_appear_are_read_whole_with_the_classic_protocol() {
    partitions_and_topics_that_appear_are_read_whole("classic");
}

#[test]
fn partitions_and_topics_that_appear_are_read_whole_with_the_consumer_protocol() {
    partitions_and_topics_that_appear_are_read_whole("consumer");
}

#[test]
fn hosts_that_start_together_all_skip_what_is_there() {
    let pipe = latest(6);
    pipe.produce(records(0..300)).save();
    let mut hosts =
        ["a", "b", "c"].map(|data| pipe.project.spawn(&["run", "flow.yaml", "--data-dir", data]));
    hosts.iter_mut().for_each(|host| _ = host.wait_for_log("reading"));
    pipe.produce(records(300..400)).catch_up(&mut hosts[0]);
    hosts.into_iter().for_each(|host| _ = host.stop().succeeds());
    assert_none_lost(&pipe.outputs(), 300..400);
}

#[test]
fn a_named_topic_that_was_missing_is_read_whole_on_another_host() {
    let (mut pipe, late) = (latest(1), unique("late"));
    pipe.source()["topics"] = json!([pipe.input, late]);
    let mut host = pipe.produce(records(0..10)).start();
    pipe.catch_up(&mut host);
    host.stop().succeeds();

    fill(&late, 10..20);
    pipe.run_host("other").succeeds();
    assert_once_in_order(&pipe.outputs(), 10..20);
}

#[test]
fn a_host_remembers_a_first_run_that_found_no_topic() {
    let (mut pipe, late) = (latest(1), unique("late"));
    pipe.source()["topics"] = json!([late]);
    pipe.run().exits(1).says("a topic does not exist");

    fill(&late, 0..10);
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..10);
}

/// The group has a member, so Kafka takes the new topic's ends only once the second host has joined.
#[test]
fn a_topic_that_is_added_to_a_running_group_starts_at_its_end() {
    let (mut pipe, added) = (latest(1), unique("added"));
    fill(&added, 0..10);
    let mut first = pipe.save().spawn(&["run", "flow.yaml", "--no-watch"]);
    first.wait_for_log("reading");

    pipe.source()["topics"] = json!([pipe.input, added]);
    let (mut second, offsets) =
        (pipe.start_host("second"), pipe.kafka.offsets(&pipe.group, &added));
    second.wait_until("the first offset", || offsets.lag() == 0);
    pipe.kafka.produce(&added, records(10..20));
    second.wait_until("a lag of 0", || offsets.lag() == 0);
    second.stop().succeeds();
    first.stop().succeeds();
    assert_none_lost(&pipe.outputs(), 10..20);
}

#[test]
fn a_topic_that_was_replaced_is_read_whole_on_any_host() {
    let mut pipe = latest(1);
    pipe.produce(records(0..10));
    pipe.run().succeeds();
    // A group with no offsets is known by the first host's bookmark, and by its existence.
    for (host, ids) in [("data", 10..20), ("other", 20..30)] {
        pipe.kafka.delete_topic(&pipe.input);
        fill(&pipe.input, ids);
        pipe.run_host(host).succeeds();
    }
    assert_once_in_order(&pipe.outputs(), 10..30);
}
