//! Every part of a record passes through, and a guest can replace each.

use super::*;

const THEN: i64 = 1_700_000_000_000;

fn header(name: &str, value: Option<&[u8]>) -> (String, Option<Vec<u8>>) {
    (name.into(), value.map(Vec::from))
}

/// Each mix of a null, empty and binary key and value, with and without headers.
pub fn odd_messages() -> Vec<Message> {
    let kinds: [Option<&[u8]>; 3] = [None, Some(b""), Some(b"\x00\xff\xfe\n")];
    let repeated =
        kinds.map(|value| header("again", value)).into_iter().chain([header("", Some(b"x"))]);
    let mut messages = Vec::new();
    for headers in [Vec::new(), repeated.collect()] {
        for (key, value) in kinds.iter().flat_map(|key| kinds.map(|value| (key, value))) {
            messages.push(Message {
                key: key.map(Vec::from),
                value: value.map(Vec::from),
                headers: headers.clone(),
                timestamp: Some(THEN - messages.len() as i64),
                partition: Some(0),
            });
        }
    }
    messages
}

/// Retention would take records with such old timestamps while the test runs.
pub fn timeless_pipe() -> Pipe<'static> {
    let mut pipe = Pipe::without_topics(kafka());
    for topic in [&pipe.input, &pipe.output] {
        pipe.kafka.create_topic(topic, 1, &[("retention.ms", "-1")]);
    }
    pipe.kafka.create_topic(&pipe.dead, 1, &[]);
    pipe.source()["until"] = json!("end");
    pipe
}

#[test]
fn null_empty_and_binary_parts_pass_through_a_guest_unchanged() {
    let mut pipe = timeless_pipe();
    pipe.stage("rewrite", json!({"plugin": "fault"})).produce(odd_messages());
    pipe.run().succeeds();
    assert_eq!(pipe.outputs(), odd_messages());
}

#[test]
fn a_timestamp_of_zero_does_not_become_the_present() {
    let mut pipe = timeless_pipe();
    pipe.stage("edit", json!({"plugin": "jq", "with": {"timestamp": "0"}}));
    pipe.produce([Message::keyed("key", "{}")]);
    pipe.run().succeeds();
    assert_eq!(pipe.outputs()[0].timestamp, Some(1));
}

#[test]
fn a_guest_replaces_the_value_key_headers_and_timestamp() {
    let mut pipe = timeless_pipe();
    let with = json!({
        "filter": "if .value == null then tombstone else .value end",
        "output": "text",
        "tombstones": "filter",
        "key": "$input.key",
        "timestamp": "$timestamp + 1",
        "headers": {"again": "$input.header", "offset": "$attributes[\"kafka.offset\"]"},
    });
    pipe.stage("edit", json!({"plugin": "jq", "with": with}));
    let inputs = [
        json!({"value": "v", "key": "k", "header": "h"}),
        json!({"value": "", "key": ""}),
        json!({}),
    ];
    pipe.produce(inputs.map(|input| Message {
        headers: vec![
            header("again", Some(b"1")),
            header("kept", None),
            header("again", Some(b"2")),
        ],
        timestamp: Some(THEN),
        ..Message::keyed(b"\xff", input.to_string())
    }));
    pipe.run().succeeds();

    let expected =
        |offset: &str, key: Option<&str>, value: Option<&str>, again: Option<&[u8]>| Message {
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            headers: [header("kept", None)]
                .into_iter()
                .chain(again.map(|again| header("again", Some(again))))
                .chain([header("offset", Some(offset.as_bytes()))])
                .collect(),
            timestamp: Some(THEN + 1),
            partition: Some(0),
        };
    let expected = [
        expected("0", Some("k"), Some("v"), Some(b"h")),
        expected("1", Some(""), Some(""), None),
        expected("2", None, None, None),
    ];
    assert_eq!(pipe.outputs(), expected);
}

#[test]
fn a_dead_letter_keeps_its_parts_and_says_what_failed_where_and_when() {
    let mut pipe = timeless_pipe();
    let poison = Message {
        headers: vec![header("trace", Some(b"\x01"))],
        timestamp: Some(THEN),
        ..Message::keyed(b"\xff", b"poison \xfe")
    };
    pipe.fault("trap", "poison", "10ms").produce([record(0), poison.clone(), record(2)]);
    let started = now_ms();
    pipe.run().succeeds();

    assert_eq!(ids(&pipe.outputs()), [0, 2]);
    let [letter] = &pipe.dead_letters()[..] else { panic!("one dead letter") };
    assert_eq!(
        (&letter.key, &letter.value, &letter.headers[0]),
        (&poison.key, &poison.value, &poison.headers[0])
    );
    assert!(letter.timestamp >= Some(started));
    assert!(letter.header("error.message").unwrap().contains("trap on purpose"));
    assert!(letter.header("error.plugin").is_some());
    for (name, value) in [
        ("error.kind", "trap"),
        ("error.processor", "fault"),
        ("error.attempts", "3"),
        ("kafka.topic", &pipe.input),
        ("kafka.partition", "0"),
        ("kafka.offset", "1"),
        ("kafka.timestamp", &THEN.to_string()),
    ] {
        assert_eq!(letter.header(name).as_deref(), Some(value), "{name}");
    }
}

#[test]
fn every_codec_is_read_and_written() {
    const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
    let mut pipe = Pipe::new(1);
    for (round, codec) in (0..).zip(CODECS) {
        let writer = pipe.kafka.writer(&[("compression.type", codec)]);
        writer.write(&pipe.input, records(round * 500..(round + 1) * 500));
        pipe.sink()["config"] = json!({"compression.type": codec});
        pipe.run().succeeds();
    }
    assert_once_in_order(&pipe.outputs(), 0..2500);
}

#[test]
fn keys_go_to_the_partitions_that_javas_producer_chooses() {
    let mut pipe = Pipe::new(4);
    pipe.produce(records(0..97));
    pipe.run().succeeds();
    let places = |topic| {
        pipe.kafka.read(topic).into_iter().map(|it| (it.key, it.partition)).collect::<Vec<_>>()
    };
    assert_eq!(places(&pipe.output), places(&pipe.input));
}
