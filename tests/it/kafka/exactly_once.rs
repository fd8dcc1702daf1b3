//! `delivery: exactly-once`. faults.rs tries it under crashes.

use super::offsets::write_transactions;
use super::refusals::{SMALL, assert_only_these_failed, keyless, produce_with_unfit, too_large};
use super::*;

fn exactly_once(mut pipe: Pipe) -> Pipe {
    pipe.flow["delivery"] = json!("exactly-once");
    pipe
}

#[test]
fn a_record_that_is_too_large_takes_no_other_with_it() {
    let mut pipe = exactly_once(Pipe::new(1));
    let unfit = produce_with_unfit(pipe.dedupe().output_with(SMALL), 10_000, 4000, too_large);
    pipe.run().succeeds();
    assert_only_these_failed(&pipe, 10_000, &unfit, "too large");
}

#[test]
fn many_keyless_records_for_a_compacted_topic_take_no_other_with_them() {
    let mut pipe = exactly_once(Pipe::new(1));
    let unfit =
        produce_with_unfit(pipe.output_with(&[("cleanup.policy", "compact")]), 10_000, 10, keyless);
    pipe.run().succeeds();
    assert_only_these_failed(&pipe, 10_000, &unfit, "without key");
}

#[test]
fn good_records_get_into_a_topic_whose_limit_is_below_a_batch() {
    let mut pipe = exactly_once(Pipe::new(2));
    pipe.output_with(SMALL).produce(records(0..20_000));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..20_000);
}

#[test]
fn a_transaction_may_be_larger_than_the_producers_queue() {
    let mut pipe = exactly_once(Pipe::new(1));
    for sink in ["out", "dead"] {
        pipe.flow["sinks"][sink]["kafka"]["config"] =
            json!({"queue.buffering.max.messages": 10, "queue.buffering.max.kbytes": 1});
    }
    pipe.produce(records(0..5000));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..5000);
}

#[test]
fn a_merge_that_is_refused_becomes_a_dead_letter() {
    let mut pipe = exactly_once(Pipe::new(1));
    pipe.stage(
        "merge",
        json!({"plugin": "merge", "with": {"format": "json"}, "batch": {"records": 10}}),
    );
    produce_with_unfit(pipe.output_with(SMALL), 100, 100, too_large);
    pipe.run().succeeds();
    let merged = |messages: Vec<Message>| -> Vec<u64> {
        let arrays =
            messages.into_iter().map(|it| serde_json::from_str::<Vec<Value>>(&it.text()).unwrap());
        arrays.flatten().map(|it| it["id"].as_u64().unwrap()).collect()
    };
    let (good, dead) = (merged(pipe.outputs()), merged(pipe.dead_letters()));
    assert!(dead.contains(&50) && dead.len() <= 10, "{dead:?}");
    assert_eq!(good, (0..100).filter(|id| !dead.contains(id)).collect::<Vec<_>>());
}

#[test]
fn a_penalty_holds_up_only_its_own_lane() {
    let mut pipe = exactly_once(Pipe::new(2));
    pipe.fault("transient", "stuck", "1h");
    let to = |partition| move |message| Message { partition: Some(partition), ..message };
    pipe.produce([noted(0, "stuck"), record(1)].map(to(0)));
    let (mut host, offsets) = (pipe.start(), pipe.offsets());
    host.wait_for_log("transient");
    for round in 1..=3 {
        pipe.produce(records(round * 100..(round + 1) * 100).map(to(1)));
        host.wait_until("the other lane's commit", || offsets.done() == round as i64 * 100);
    }
    // No transaction is left open, or this reader could not get to the end.
    assert_once_in_order(&pipe.outputs(), 100..400);
    host.stop().succeeds();

    pipe.flow["processors"]["fault"]["with"] = json!({});
    pipe.run().succeeds();
    assert_once_in_order(
        &pipe.outputs().into_iter().filter(|it| id(it) < 100).collect::<Vec<_>>(),
        0..2,
    );
    assert_eq!(pipe.outputs().len(), 302);
}

#[test]
fn transactional_input_ends_at_lag_zero() {
    let pipe = exactly_once(Pipe::new(2));
    write_transactions(&pipe);
    pipe.catch_up(&mut pipe.start());
    assert_once_in_order(&pipe.outputs(), (0..100).chain(200..300));
}

#[test]
fn memory_stays_flat_while_no_transaction_can_commit() {
    const RECORDS: u64 = 150_000;
    let kafka = Kafka::start(|_| Vec::new());
    let mut pipe = exactly_once(Pipe::on(&kafka, 4));
    // 300 MB, which the flow could take in much faster than it may commit.
    kafka
        .writer(&[("compression.type", "lz4")])
        .write(&pipe.input, (0..RECORDS).map(|id| noted(id, &"x".repeat(2000))));
    pipe.output = unique("late");
    pipe.sink()["topic"] = json!(pipe.output);
    for sink in ["out", "dead"] {
        pipe.flow["sinks"][sink]["kafka"]["config"] = json!({"compression.type": "lz4"});
    }
    // The limit is on compressed bytes, and these shrink a hundredfold.
    pipe.source()["config"] = json!({"max.partition.fetch.bytes": 10_000});
    let mut host = pipe.start();
    host.wait_for_log("does not exist");
    // A broker that is shutting down can lose the marker of a transaction that ends meanwhile.
    host.signal(headrace_tests::Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(200));
    kafka.stop();
    host.signal(headrace_tests::Signal::CONT).wait_for_log("cannot reach Kafka");
    kafka.start_again();
    assert!(host.peak_rss() < 250 << 20, "{} MiB", host.peak_rss() >> 20);

    kafka.create_topic(&pipe.output, 1, &[]);
    let offsets = pipe.offsets();
    host.wait_until("a commit", || offsets.done() > 0);
    host.stop().succeeds();
    let outputs = pipe.outputs();
    assert_once_in_order(&outputs, ids(&outputs));
    assert_eq!(outputs.len() as i64, kafka.settled_offsets(&pipe.group, &pipe.input).done());
}

/// With `rebootstrap`, librdkafka's producer never returns from sending its next offsets.
#[test]
fn hosts_that_were_idle_during_an_outage_commit_again() {
    let kafka = Kafka::start(|_| Vec::new());
    let configs = [json!({}), json!({"metadata.recovery.strategy": "rebootstrap"})];
    let pipes = configs.map(|config| {
        let mut pipe = exactly_once(Pipe::on(&kafka, 1));
        for sink in ["out", "dead"] {
            pipe.flow["sinks"][sink]["kafka"]["config"] = config.clone();
        }
        pipe.produce(records(0..10));
        pipe
    });
    let mut hosts = pipes.each_ref().map(|pipe| (pipe, pipe.start()));
    hosts.iter_mut().for_each(|(pipe, host)| pipe.catch_up(host));

    kafka.stop();
    kafka.start_again();
    for (pipe, mut host) in hosts {
        pipe.produce(records(10..20)).catch_up(&mut host);
        assert_once_in_order(&pipe.outputs(), 0..20);
    }
}

#[test]
fn a_transaction_does_not_linger_past_a_timeout() {
    // Lingering would outlast the transaction, and the usual linger would not be allowed.
    for config in [json!({"linger.ms": 900_000}), json!({"message.timeout.ms": 500})] {
        let mut pipe = exactly_once(Pipe::on(kafka(), 2));
        for sink in ["out", "dead"] {
            pipe.flow["sinks"][sink]["kafka"]["config"] = config.clone();
        }
        pipe.produce(records(0..10)).catch_up(&mut pipe.start());
        assert_eq!(pipe.outputs().len(), 10);
    }
}

#[test]
fn check_refuses_a_flow_that_cannot_keep_the_promise_and_names_the_node() {
    let file_sink = json!({"from": "in", "file": {"path": "copy"}});
    let cases = [
        ("/sinks", json!({"copy": file_sink}), "`copy` is a `file` sink, which writes outside"),
        ("/sources", json!({"in": {"file": {"path": "-"}}}), "`in` cannot commit what it has read"),
        ("/sinks/out", json!({"queue": {"durable": true}}), "`out` has a durable queue"),
        ("/sinks/out/kafka", json!({"config": {"linger.ms": 1}}), "`out` differs from `dead`"),
        ("/sources/in/kafka", json!({"brokers": "127.0.0.1:1"}), "`in` has other `brokers`"),
        ("/sources/in/kafka", json!({"state": "local"}), "leaves the state of `fresh`"),
        (
            "/sources/in/kafka",
            json!({"config": {"isolation.level": "read_uncommitted"}}),
            "aborted",
        ),
        (
            "/processors/fresh",
            json!({"from": null, "every": "1s"}),
            "`fresh` cannot commit what it has read",
        ),
    ];
    for (place, change, message) in cases {
        let mut pipe = exactly_once(Pipe::without_topics(kafka()));
        pipe.dedupe().flow["sinks"]["out"]["from"] = json!(["in", "fresh"]);
        let node = pipe.flow.pointer_mut(place).unwrap().as_object_mut().unwrap();
        node.extend(change.as_object().unwrap().clone());
        node.retain(|_, value| !value.is_null());
        pipe.check().exits(2).says(message);
    }

    let mut pipe = exactly_once(Pipe::without_topics(kafka()));
    pipe.flow["sinks"]["copy"] = file_sink;
    pipe.flow["sinks"]["copy"]["delivery"] = json!("at-least-once");
    pipe.check().succeeds();

    pipe.flow.as_object_mut().unwrap().remove("failures");
    pipe.flow["sinks"].as_object_mut().unwrap().remove("dead");
    pipe.check().exits(2).says("sends what fails to the failure store");
}
