//! The crossing's topic: how it is made and trimmed, and what happens when others change it.

use super::*;

const KEEPS_ALL: [(&str, &str); 2] = [("retention.ms", "-1"), ("retention.bytes", "-1")];

#[test]
fn it_has_the_partitions_of_the_input_or_at_least_four_and_is_trimmed() {
    for (input, expected) in [(1, 4), (5, 5)] {
        let mut pipe = Pipe::new(input);
        let mut host = pipe.dedupe_all().watchful().produce(records(0..2000)).start();
        pipe.await_ids(&mut host, 2000);
        let crossing = pipe.crossing();
        host.wait_until("the topic to be trimmed", || pipe.kafka.read(&crossing).is_empty());
        let offsets = pipe.kafka.offsets(&pipe.group, &crossing);
        assert_eq!(offsets.commits().len(), expected);
        assert!(offsets.written() < 500, "many records share a message");
    }
}

#[test]
fn it_is_compressed_as_the_source_says_and_the_output_as_the_sink_does() {
    // The low bits of this byte of a batch name its codec: 0 for none, 3 for lz4 and 4 for zstd.
    const CODEC_BYTE: usize = 22;
    for (config, expected) in [(json!({}), 0), (json!({"compression.codec": "zstd"}), 4)] {
        let mut pipe = Pipe::new(1);
        pipe.output_with(&[]).dedupe_all().flow["delivery"] = json!("exactly-once");
        pipe.source()["config"] = config;
        for sink in ["out", "dead"] {
            pipe.flow["sinks"][sink]["kafka"]["config"] = json!({"compression.type": "lz4"});
        }
        pipe.produce((0..200).map(|id| noted(id, &"x".repeat(1000))));
        pipe.run().succeeds();
        let codec = |topic| std::fs::read(pipe.kafka.first_segment(topic)).unwrap()[CODEC_BYTE] & 7;
        assert_eq!((codec(&pipe.crossing()), codec(&pipe.output)), (expected, 3));
        assert_once(&pipe.outputs(), 0..200);
    }
}

#[test]
fn a_pattern_does_not_match_it() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe_all().source()["topics"] = json!([format!("^.*({}|{})", pipe.input, pipe.group)]);
    for round in 1..3 {
        pipe.produce(records(0..round * 10));
        pipe.run().succeeds();
    }
    assert_once(&pipe.outputs(), 0..20);
    assert_eq!(pipe.dead_letters(), []);
    let prefix = format!("headrace.state.{}.", pipe.group);
    let own = pipe.kafka.topics().into_iter().filter(|topic| topic.starts_with(&prefix));
    assert_eq!(own.count(), 3, "each topic that the source reads gets a changelog");
}

#[test]
fn a_record_crosses_even_if_it_fits_the_input_only_when_compressed() {
    let mut pipe = Pipe::new(1);
    pipe.output_with(&[("max.message.bytes", "10000000")]).dedupe_all();
    let large = noted(1, &"x".repeat(5_000_000));
    let writer =
        pipe.kafka.writer(&[("compression.type", "lz4"), ("message.max.bytes", "9000000")]);
    writer.write(&pipe.input, [large.clone()]);
    pipe.run().succeeds();
    assert!(pipe.outputs()[0].value == large.value);
}

#[test]
fn a_record_that_is_too_large_for_it_fails_alone() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe_all().run().succeeds();
    let settings = [&KEEPS_ALL[..], &[("max.message.bytes", "8000")]].concat();
    pipe.kafka.configure_topic(&pipe.crossing(), &settings);
    pipe.produce(records(0..500).chain([noted(9999, &"x".repeat(9000))]).chain(records(500..1000)));
    pipe.run().succeeds();
    assert_once(&pipe.outputs(), 0..1000);
    assert_eq!(ids(&pipe.dead_letters()), [9999]);
}

#[test]
fn it_is_not_used_while_kafka_could_delete_from_it() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe_all().run().succeeds();
    pipe.kafka.configure_topic(&pipe.crossing(), &[("retention.ms", "60000")]);
    pipe.produce(records(0..10));
    let mut host = pipe.start();
    host.wait_for_log("`retention.ms=60000`, so Kafka could delete records");
    assert_eq!(pipe.offsets().done(), 0);

    pipe.kafka.configure_topic(&pipe.crossing(), &KEEPS_ALL);
    host.finish().succeeds();
    assert_once(&pipe.outputs(), 0..10);
}

#[test]
fn partitions_that_are_added_to_it_are_not_used() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe_all().produce(records(0..100));
    pipe.run().succeeds();
    pipe.kafka.grow_topic(&pipe.crossing(), 7);
    pipe.produce(records(0..200));
    pipe.run().succeeds();
    assert_once(&pipe.outputs(), 0..200);
}

#[test]
fn its_deletion_is_an_error_and_it_comes_back_as_it_was() {
    let mut pipe = Pipe::new(1);
    let mut host = pipe.dedupe_all().watchful().produce(records(0..100)).start();
    pipe.await_ids(&mut host, 100);
    let crossing = pipe.crossing();
    host.wait_until("the packs to finish", || pipe.kafka.read(&crossing).is_empty());
    pipe.kafka.grow_topic(&pipe.input, 6);

    futures::executor::block_on(
        pipe.kafka.admin().delete_topics(&[&crossing], &Default::default()),
    )
    .unwrap();
    host.wait_for_log(&format!("the crossing topic {crossing} was deleted, and is made again"));
    pipe.produce(records(0..200)).await_ids(&mut host, 200);
    host.stop().succeeds();
    pipe.run().succeeds();
    assert_once(&pipe.outputs(), 0..200);

    pipe.kafka.delete_topic(&crossing);
    pipe.produce(records(0..300));
    pipe.run_host("other").succeeds().says("was deleted, and is made again");
    assert_once(&pipe.outputs(), 0..300);
}
