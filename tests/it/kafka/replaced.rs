//! Topics and changelogs that are deleted and made again under the same name.

use headrace_tests::Signal;

use super::*;

fn replace_input(pipe: &Pipe, ids: Range<u64>) {
    pipe.kafka.delete_topic(&pipe.input);
    pipe.kafka.create_topic(&pipe.input, 1, &[]);
    pipe.produce(records(ids));
}

/// The host is frozen meanwhile, so it never sees the topic missing or too short for its offset.
fn replace_under_a_running_host(pipe: &Pipe) -> Running {
    let mut host = pipe.produce(records(0..10)).start();
    pipe.catch_up(&mut host);
    host.signal(Signal::STOP);
    replace_input(pipe, 10..40);
    host.signal(Signal::CONT);
    host
}

fn a_running_host_reads_the_new_topic_once(delivery: &str, config: Value) {
    let mut pipe = Pipe::new(1);
    pipe.flow["delivery"] = json!(delivery);
    pipe.source()["config"] = config;
    let mut host = replace_under_a_running_host(&pipe);
    host.wait_for_log(&format!("the topic {} was replaced", pipe.input));
    pipe.await_output(&mut host, 40);
    pipe.catch_up(&mut host);
    host.stop().succeeds();
    pipe.run().succeeds();
    assert_eq!(ids(&pipe.outputs()), Vec::from_iter(0..40));
}

#[test]
fn a_running_host_reads_the_new_topic_once_with_the_classic_protocol() {
    a_running_host_reads_the_new_topic_once("at-least-once", json!({"session.timeout.ms": 45_000}));
}

#[test]
fn a_running_static_member_reads_the_new_topic_exactly_once_with_the_consumer_protocol() {
    let config = json!({"group.protocol": "consumer", "group.instance.id": "only"});
    a_running_host_reads_the_new_topic_once("exactly-once", config);
}

#[test]
fn a_replaced_topic_can_stop_the_run() {
    let mut pipe = Pipe::new(1);
    pipe.source()["config"] = json!({"auto.offset.reset": "error"});
    replace_under_a_running_host(&pipe).finish().exits(1).says("was replaced");
    assert_eq!(ids(&pipe.outputs()), Vec::from_iter(0..10));

    pipe.offsets().set(20, "");
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), (0..10).chain(30..40));
}

#[test]
fn a_topic_that_was_replaced_while_no_host_ran_is_reported_and_read_whole() {
    let mut pipe = Pipe::new(1);
    pipe.produce(records(0..10));
    pipe.run().succeeds();
    replace_input(&pipe, 10..40);
    pipe.run().succeeds().says("was replaced");
    assert_once_in_order(&pipe.outputs(), 0..40);
}

#[test]
fn an_offset_of_the_old_topic_is_not_obeyed_by_a_host_that_never_saw_it() {
    let mut pipe = Pipe::new(1);
    pipe.produce(records(0..10));
    pipe.run().succeeds();
    let stamp = pipe.offsets().metadata();
    replace_input(&pipe, 10..40);
    // This is the last commit of a host that had not noticed yet.
    pipe.offsets().set(10, &stamp);
    pipe.run_host("other").succeeds().says("was replaced");
    assert_once_in_order(&pipe.outputs(), 0..40);
}

#[test]
fn a_cache_of_a_deleted_changelog_is_not_trusted() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe().produce(records(0..10));
    pipe.run_host("first").succeeds();

    // The new changelog grows longer than the old one was.
    pipe.kafka.delete_topic(&pipe.changelog());
    pipe.produce(records(10..40));
    pipe.run_host("second").succeeds();

    pipe.produce(records(0..40));
    pipe.run_host("first").succeeds();
    assert_eq!(ids(&pipe.outputs()), Vec::from_iter((0..40).chain(0..10)));
}

#[test]
fn a_changelog_that_is_deleted_under_a_running_host_is_made_again() {
    let mut pipe = Pipe::new(1);
    let mut host = pipe.dedupe().watchful().produce(records(0..10)).start();
    pipe.catch_up(&mut host);
    let (admin, options) = (pipe.kafka.admin(), rdkafka::admin::AdminOptions::new());
    futures::executor::block_on(admin.delete_topics(&[&pipe.changelog()], &options)).unwrap();
    host.wait_for_log("was deleted, and its state is forgotten");

    pipe.produce(records(5..15)).catch_up(&mut host);
    host.stop().succeeds();
    pipe.produce(records(5..20));
    pipe.run_host("other").succeeds();
    assert_eq!(ids(&pipe.outputs()), Vec::from_iter((0..10).chain(5..20)));
}
