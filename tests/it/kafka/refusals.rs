//! Kafka refuses a whole batch for one record, and only that record may fail.

use super::*;

pub const SMALL: &[(&str, &str)] = &[("max.message.bytes", "20000")];

/// Every `nth` record of 0..`count` is made unfit. Returns their ids.
pub fn produce_with_unfit(
    pipe: &Pipe,
    count: u64,
    nth: u64,
    spoil: impl Fn(u64) -> Message,
) -> Vec<u64> {
    let unfit = |id: &u64| id % nth == nth / 2;
    pipe.produce((0..count).map(|id| if unfit(&id) { spoil(id) } else { record(id) }));
    (0..count).filter(unfit).collect()
}

pub fn too_large(id: u64) -> Message {
    noted(id, &"x".repeat(30_000))
}

pub fn keyless(id: u64) -> Message {
    Message { key: None, ..record(id) }
}

#[track_caller]
pub fn assert_only_these_failed(pipe: &Pipe, count: u64, unfit: &[u64], cause: &str) {
    let expected: Vec<_> = (0..count).filter(|id| !unfit.contains(id)).collect();
    let outputs = pipe.outputs();
    assert_once_in_order(&outputs, expected);
    let letters = pipe.dead_letters();
    assert_eq!(ids(&letters), unfit);
    let message = letters[0].header("error.message").unwrap();
    assert!(message.contains(&pipe.output) && message.contains(cause), "{message}");
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn a_record_that_is_too_large_fails_alone() {
    let mut pipe = Pipe::new(1);
    let unfit = produce_with_unfit(pipe.output_with(SMALL), 3000, 1400, too_large);
    pipe.run().succeeds();
    assert_only_these_failed(&pipe, 3000, &unfit, "too large");
}

#[test]
fn a_keyless_record_for_a_compacted_topic_fails_alone() {
    let mut pipe = Pipe::new(1);
    let unfit =
        produce_with_unfit(pipe.output_with(&[("cleanup.policy", "compact")]), 3000, 1400, keyless);
    pipe.run().succeeds();
    assert_only_these_failed(&pipe, 3000, &unfit, "without key");
}

#[test]
fn the_good_records_of_a_first_batch_of_few_are_not_overtaken() {
    let cases = [
        (100_000, json!({})),
        (1000, json!({"batch.size": 3000})),
        (10, json!({"batch.num.messages": 2})),
    ];
    for (size, config) in cases {
        let mut pipe = Pipe::new(1);
        pipe.output_with(&[("cleanup.policy", "compact")]).sink()["config"] = config;
        let key = |id| (id != 1).then(|| "one".into());
        pipe.produce((0..20).map(|id| Message { key: key(id), ..noted(id, &"x".repeat(size)) }));
        pipe.run().succeeds();
        assert_only_these_failed(&pipe, 20, &[1], "without key");
    }
}

#[test]
fn large_records_among_small_ones_keep_their_place() {
    let mut pipe = Pipe::new(2);
    let is_large = |id| id % 500 == 1 || (2000..2100).contains(&id) && id % 7 == 0;
    let large = "x".repeat(100_000);
    pipe.produce((0..5000).map(|id| if is_large(id) { noted(id, &large) } else { record(id) }));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..5000);
}

#[test]
fn good_records_get_into_a_topic_whose_limit_is_below_a_batch() {
    let mut pipe = Pipe::new(2);
    pipe.output_with(SMALL).produce(records(0..20_000));
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..20_000);
    assert_eq!(pipe.dead_letters(), []);
}

#[test]
fn a_refused_record_that_is_held_is_not_overtaken_by_its_key() {
    let mut pipe = Pipe::new(1);
    pipe.output_with(SMALL)
        .produce((0..300).map(|id| if id == 5 { too_large(id) } else { record(id) }));
    pipe.flow["sinks"]["out"]["hold"] = json!("all");
    let mut host = pipe.start();
    pipe.await_output(&mut host, 296);
    host.stop().succeeds();
    assert_once_in_order(&pipe.outputs(), (0..300).filter(|id| id % 97 != 5));
    assert_eq!(pipe.offsets().done(), 5);
}

#[test]
fn a_dead_letter_that_is_refused_in_its_turn_is_held() {
    let mut pipe = Pipe::new(1);
    pipe.dead = pipe.kafka.topic_with("dead", 1, SMALL);
    pipe.flow["sinks"]["dead"]["kafka"]["topic"] = json!(pipe.dead);
    pipe.output_with(SMALL).produce([record(0), too_large(1), record(2)]);
    let mut host = pipe.start();
    host.wait_for_log(&format!("the topic {} refused the record", pipe.dead));
    pipe.await_output(&mut host, 2);
    host.stop().succeeds();
    assert_eq!((pipe.offsets().done(), pipe.dead_letters().len()), (1, 0));
}

#[test]
fn a_missing_topic_is_no_records_fault() {
    let mut pipe = Pipe::new(1);
    pipe.output = unique("late");
    pipe.sink()["topic"] = json!(pipe.output);
    let mut host = pipe.produce(records(0..100)).start();
    host.wait_for_log(&format!("the topic {} does not exist", pipe.output));
    assert_eq!(pipe.offsets().done(), 0);

    pipe.kafka.create_topic(&pipe.output, 1, &[]);
    pipe.catch_up(&mut host);
    assert_once_in_order(&pipe.outputs(), 0..100);
    assert_eq!(pipe.dead_letters(), []);
}
