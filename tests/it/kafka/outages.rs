//! Answers that Kafka gives only for a moment at the start or the end of an outage. A proxy gives them at will.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use headrace_tests::kafka::proxy::{Answer, api};

use super::*;

/// Kafka's error code. The client sends the same heartbeat again a little later.
const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;

/// Returns a function that has the source's session time out, and waits until the source reads again.
fn with_session_timeout(pipe: &mut Pipe) -> impl Fn(&mut Running) + use<> {
    let is_loading = Arc::<AtomicBool>::default();
    let shared = is_loading.clone();
    let proxy = pipe.kafka.proxy(move |request| match request {
        api::HEARTBEAT if shared.load(SeqCst) => Answer::Error(COORDINATOR_LOAD_IN_PROGRESS),
        _ => Answer::AsGiven,
    });
    pipe.source()["brokers"] = json!(proxy);
    pipe.source()["config"]["session.timeout.ms"] = json!(3000);
    move |host| {
        is_loading.store(true, SeqCst);
        host.wait_for_log("the group went on without this host");
        is_loading.store(false, SeqCst);
        host.wait_for_log_times("reading", 2);
    }
}

/// librdkafka's own recovery fails only in a rare race. It is turned off here, which leaves the client in the same state.
#[test]
fn a_source_that_was_told_of_no_brokers_finds_them_again() {
    let (mut pipe, is_due) = (Pipe::new(1), Arc::<AtomicBool>::default());
    let shared = is_due.clone();
    let proxy = pipe.kafka.proxy(move |request| match request {
        api::METADATA if shared.swap(false, SeqCst) => Answer::NoBrokers,
        _ => Answer::AsGiven,
    });
    pipe.watchful().source()["brokers"] = json!(proxy);
    pipe.source()["config"]["metadata.recovery.strategy"] = json!("none");
    let mut host = pipe.start();
    pipe.produce(records(0..10)).catch_up(&mut host);

    is_due.store(true, SeqCst);
    host.wait_until("a request for metadata", || !is_due.load(SeqCst));
    pipe.produce(records(10..20)).catch_up(&mut host);
    assert_none_lost(&pipe.outputs(), 0..20);
}

/// With heartbeats this frequent, one is sure to follow the timeout before the member has joined again.
#[test]
fn a_member_whose_session_times_out_is_not_taken_for_one_that_another_has_replaced() {
    for instance in [json!({}), json!({"group.instance.id": "given"})] {
        let mut pipe = Pipe::new(1);
        pipe.source()["config"] = instance;
        let time_out = with_session_timeout(&mut pipe);
        pipe.source()["config"]["heartbeat.interval.ms"] = json!(1);
        let mut host = pipe.start();
        pipe.produce(records(0..10)).catch_up(&mut host);

        time_out(&mut host);
        pipe.produce(records(10..20)).catch_up(&mut host);
        let log = host.stop().succeeds().stderr;
        assert!(!log.contains("a copy of this data directory"), "{log}");
        assert_none_lost(&pipe.outputs(), 0..20);
    }
}

#[test]
fn a_run_that_loses_its_partitions_after_reading_them_to_the_end_reads_them_again() {
    let mut pipe = Pipe::new(1);
    let time_out = with_session_timeout(&mut pipe);
    pipe.source()["until"] = json!("end");
    pipe.stage("gate", json!({"plugin": "fault", "with": {"action": "yield"}}));
    let mut host = pipe.produce(records(0..10)).start();
    host.wait_for_log("reading");
    time_out(&mut host);

    pipe.flow["processors"]["gate"]["with"]["action"] = json!("pass");
    pipe.save();
    host.finish().succeeds();
    assert_none_lost(&pipe.outputs(), 0..10);
}
