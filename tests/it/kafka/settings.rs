//! Where to start, which topics, and what is refused.

use futures::executor::block_on;
use rdkafka::admin::AdminOptions;
use rdkafka::{Offset, TopicPartitionList};

use super::*;

#[test]
fn latest_skips_what_is_there_and_nothing_that_comes_after_a_crash() {
    let mut pipe = Pipe::new(2);
    pipe.source()["start"] = json!("latest");
    let mut host = pipe.produce(records(0..100)).start();
    pipe.catch_up(&mut host);
    host.kill();

    pipe.produce(records(100..200));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 100..200);
}

#[test]
fn a_new_group_starts_at_a_time() {
    let mut pipe = Pipe::new(1);
    pipe.input = pipe.kafka.topic_with("in", 2, &[("retention.ms", "-1")]);
    pipe.source()["topics"] = json!([pipe.input]);
    pipe.output_with(&[("retention.ms", "-1")]);
    // One a second from 2025-01-01T00:00:00Z. The second partition ends before the start.
    let at = |id: u64| Message {
        timestamp: Some(1_735_689_600_000 + id as i64 * 1000),
        partition: Some((id < 10).into()),
        ..record(id)
    };
    pipe.produce((0..100).map(at));
    pipe.source()["start"] = json!("2025-01-01T00:01:00Z");
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 60..100);
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn a_pattern_reads_the_topics_that_match_and_a_template_chooses_the_output() {
    let mut pipe = Pipe::new(1);
    let stem = unique("events");
    for (number, topic) in (0..).zip(["a", "b", "other"]) {
        pipe.kafka.create_topic(&format!("{stem}.{topic}"), 2, &[]);
        pipe.kafka.create_topic(&format!("copy.{stem}.{topic}"), 1, &[]);
        pipe.kafka.produce(&format!("{stem}.{topic}"), records(number * 10..(number + 1) * 10));
    }
    pipe.source()["topics"] = json!([format!(r"^{stem}\.[ab]$")]);
    pipe.sink()["topic"] = json!("copy.{{kafka.topic}}");
    pipe.run().succeeds();
    for (topic, expected) in [("a", 0..10), ("b", 10..20), ("other", 0..0)] {
        assert_once_in_order(&pipe.kafka.read(&format!("copy.{stem}.{topic}")), expected);
    }
}

#[test]
fn a_record_that_gives_no_topics_name_is_invalid() {
    let mut pipe = Pipe::new(1);
    pipe.stage("name", json!({"plugin": "jq", "with": {"attributes": {"to": ".note"}}}));
    pipe.sink()["topic"] = json!("{{to}}");
    pipe.produce([noted(0, "no such/name"), record(1), noted(2, &pipe.output)]);
    pipe.run().succeeds();
    assert_eq!(ids(&pipe.outputs()), [2]);
    let causes: Vec<_> =
        pipe.dead_letters().iter().map(|it| it.header("error.message").unwrap()).collect();
    assert!(
        causes[0].contains("not a topic's name") && causes[1].contains("no attribute `to`"),
        "{causes:?}"
    );
}

#[test]
fn an_unknown_topic_is_named_and_waited_for() {
    let mut pipe = Pipe::new(1);
    pipe.input = unique("late");
    pipe.source()["topics"] = json!([pipe.input]);
    pipe.source()["config"] = json!({"topic.metadata.refresh.interval.ms": 500});
    let mut host = pipe.start();
    host.wait_for_log("a topic does not exist").wait_for_log(&pipe.input);

    pipe.kafka.create_topic(&pipe.input, 1, &[]);
    pipe.produce(records(0..10)).catch_up(&mut host);
    host.stop().succeeds();

    pipe.source()["topics"] = json!([unique("never")]);
    pipe.run().exits(1).says("a topic does not exist");
}

/// The group has read 0..10, and 10..50 are deleted before it comes back.
fn pipe_with_deleted_records() -> Pipe<'static> {
    let mut pipe = Pipe::new(1);
    pipe.produce(records(0..10));
    pipe.run().succeeds();
    pipe.produce(records(10..60));
    let mut before = TopicPartitionList::new();
    before.add_partition_offset(&pipe.input, 0, Offset::Offset(50)).unwrap();
    block_on(pipe.kafka.admin().delete_records(&before, &AdminOptions::new())).unwrap();
    pipe
}

#[test]
fn an_offset_out_of_range_is_reported_and_can_stop_the_run() {
    let mut pipe = pipe_with_deleted_records();
    pipe.source()["config"] = json!({"auto.offset.reset": "error"});
    pipe.run().exits(1).says("an offset is out of range").says(&pipe.input);

    pipe.source()["config"] = json!({});
    pipe.run().succeeds().says("an offset is out of range").says(&pipe.input);
    assert_once_in_order(&pipe.outputs(), (0..10).chain(50..60));
}

#[test]
fn bad_settings_are_refused_before_anything_is_read() {
    let source = [
        (json!({"config": {"enable.auto.commit": true}}), "before their records are done"),
        (json!({"config": {"auto.commit.enable": true}}), "before their records are done"),
        (json!({"config": {"auto.offset.reset": "latest"}}), "`start: latest`"),
        (json!({"config": {"topic.auto.offset.reset": "end"}}), "records would be skipped"),
        (json!({"config": {"group.id": "other"}}), "use a source's `group`"),
        (json!({"config": {"sesion.timeout.ms": 1}}), "sesion.timeout.ms"),
        (json!({"config": {"session.timeout.ms": "soon"}}), "session.timeout.ms"),
        (json!({"config": {"fetch.max.bytes": 10}}), "message.max.bytes"),
        (json!({"config": {"ssl.ca.location": "missing.pem"}}), "missing.pem"),
        (json!({"config": {"security.protocol": "SASL_SSL"}}), "`sasl.mechanism`"),
        (json!({"token-file": "token"}), "OAUTHBEARER"),
        (json!({"start": "yesterday"}), "2025-01-31T00:00:00Z"),
        (json!({"topics": "a,b"}), "as a list"),
        (json!({"topics": ["^orders-("]}), "unclosed group"),
        (json!({"topics": []}), "`topics` is empty"),
        (json!({"brokers": ""}), "`host:port`"),
    ];
    let sink = [
        (json!({"config": {"acks": 1}}), "could be lost"),
        (json!({"config": {"request.required.acks": 0}}), "could be lost"),
        (json!({"config": {"enable.idempotence": false}}), "change their order"),
        (json!({"config": {"queue.buffering.backpressure.threshold": 2}}), "could be overtaken"),
        (json!({"config": {"max.in.flight": 6}}), "max.in.flight"),
        (json!({"config": {"transactional.id": "mine"}}), "exactly-once"),
        (json!({"topic": "two words"}), "not a topic's name"),
    ];
    let cases = source.map(|case| (true, case)).into_iter().chain(sink.map(|case| (false, case)));
    for (is_source, (change, message)) in cases {
        let mut pipe = Pipe::without_topics(kafka());
        let node = if is_source { pipe.source() } else { pipe.sink() };
        node.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        pipe.check().exits(2).says(message);
    }
}
