//! A pattern in `topics` means the same under both group protocols.

use super::*;

fn a_pattern_matches_the_start_of_a_name_and_no_changelog(protocol: &str) {
    let (mut pipe, stem) = (Pipe::new(1), unique("ord"));
    pipe.dedupe().watchful().source()["config"]["group.protocol"] = json!(protocol);
    // The second would also match the changelogs of both.
    pipe.source()["topics"] = json!([format!(r"^{stem}-\d"), format!("^.*{stem}.*-eu")]);
    let mut host = pipe.start();
    host.wait_for_log(&format!(r"none matches ^{stem}-\d"));

    for (suffix, ids) in [("x", 90..100), ("1-eu", 0..10), ("x-eu-west", 10..20)] {
        pipe.kafka.create_topic(&format!("{stem}-{suffix}"), 1, &[]);
        pipe.kafka.produce(&format!("{stem}-{suffix}"), records(ids));
    }
    pipe.await_output(&mut host, 20);
    host.stop().succeeds();

    let log = pipe.run().succeeds().stderr;
    assert!(log.contains("reading") && !log.contains("headrace.state."), "{log}");
    assert_once_in_order(&pipe.outputs(), 0..20);
    assert_eq!(pipe.dead_letters(), []);
}

#[test]
fn a_pattern_matches_the_start_of_a_name_and_no_changelog_with_the_classic_protocol() {
    a_pattern_matches_the_start_of_a_name_and_no_changelog("classic");
}

#[test]
fn a_pattern_matches_the_start_of_a_name_and_no_changelog_with_the_consumer_protocol() {
    a_pattern_matches_the_start_of_a_name_and_no_changelog("consumer");
}

#[test]
fn a_pattern_that_matches_nothing_has_no_end_to_read_to() {
    let mut pipe = Pipe::new(1);
    pipe.source()["topics"] = json!([format!("^{}", unique("never"))]);
    pipe.run().exits(1).says("none matches ^never");
}
