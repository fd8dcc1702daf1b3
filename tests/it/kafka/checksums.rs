//! A byte that changes on the broker's disk is never delivered, and never skipped.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::*;

/// Changes the last byte of `text` in the topic's file, and returns what undoes that.
fn damage(topic: &str, text: &[u8]) -> impl FnOnce() + use<> {
    let path = kafka().first_segment(topic);
    let content = fs::read(&path).unwrap();
    let at = content.windows(text.len()).position(|it| it == text).unwrap() + text.len() - 1;
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[content[at] ^ 1], at as u64).unwrap();
    move || file.write_all_at(&[content[at]], at as u64).unwrap()
}

/// Three batches in partition 0, of which the second is damaged.
fn pipe_with_damage(partitions: i32) -> (Pipe<'static>, impl FnOnce()) {
    let pipe = Pipe::new(partitions);
    let first = |id| Message { partition: Some(0), ..record(id) };
    pipe.produce((0..10).map(first)).produce([first(10)]).produce((11..20).map(first));
    let repair = damage(&pipe.input, br#"{"id":10"#);
    (pipe, repair)
}

#[test]
fn a_damaged_batch_stops_its_partition_alone_until_it_is_intact() {
    let (pipe, repair) = pipe_with_damage(2);
    let (mut host, offsets) = (pipe.start(), pipe.offsets());
    host.wait_for_log("failed CRC32C check").wait_for_log("stops at offset 10");
    pipe.produce([Message { partition: Some(1), ..record(20) }]);
    host.wait_until("the other partition", || offsets.committed() == [(0, 10), (1, 1)].into());
    assert_once_in_order(&pipe.outputs(), (0..10).chain([20]));

    repair();
    pipe.catch_up(&mut host);
    host.stop().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..21);
}

#[test]
fn a_damaged_batch_ends_a_run_that_has_an_end_and_can_be_passed_over() {
    let (mut pipe, _) = pipe_with_damage(1);
    pipe.run().exits(1).says("failed CRC32C check").says(&format!("{}/0", pipe.input));
    assert_eq!(pipe.offsets().done(), 10);

    pipe.offsets().set(11, "");
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), (0..10).chain(11..20));
}

#[test]
fn state_is_not_restored_from_a_damaged_changelog() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe().produce(records(0..10));
    pipe.run().succeeds();
    let repair = damage(&pipe.changelog(), b"fresh");

    let mut host = pipe.produce(records(0..20)).start_host("other");
    host.wait_for_log("a batch of a changelog that cannot be read");
    repair();
    host.finish().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..20);
}
