//! State is carried over when a source goes from `state: local` to `changelog`, or back.

use super::*;

fn run_with(pipe: &mut Pipe, state: &str, host: &str, ids: Range<u64>) {
    pipe.source()["state"] = json!(state);
    pipe.produce(records(ids));
    pipe.run_host(host).succeeds();
}

#[test]
fn state_survives_each_change_of_its_home_and_reaches_other_hosts() {
    let mut pipe = Pipe::new(2);
    pipe.dedupe();
    let runs = [
        ("local", "first"),
        ("changelog", "first"),
        ("changelog", "second"),
        // This host's cache is behind.
        ("local", "first"),
        ("local", "first"),
        // The changelog is behind.
        ("changelog", "first"),
        ("local", "third"),
    ];
    for (round, (state, host)) in (1..).zip(runs) {
        run_with(&mut pipe, state, host, 0..round * 10);
        assert_once_in_order(&pipe.outputs(), 0..round * 10);
    }
}

#[test]
fn state_of_several_pages_is_carried_over_with_its_expiry() {
    const KEYS: u64 = 45_000;
    let mut pipe = Pipe::new(1);
    pipe.dedupe().flow["processors"]["fresh"]["with"]["window"] = json!("10h");
    let before = now_ms();
    run_with(&mut pipe, "local", "data", 0..KEYS);
    let expiries = before + 36_000_000..=now_ms() + 36_000_000;
    pipe.flow["delivery"] = json!("exactly-once");
    run_with(&mut pipe, "changelog", "data", 0..0);

    let entries = pipe.kafka.read(&pipe.changelog());
    assert_eq!(entries.iter().map(|it| &it.key).collect::<BTreeSet<_>>().len() as u64, KEYS);
    for value in entries.iter().map(|entry| entry.value.as_ref().unwrap()) {
        assert!(expiries.contains(&i64::from_be_bytes(*value.first_chunk().unwrap())));
    }
}

#[test]
fn local_state_is_added_to_a_changelog_that_another_host_has_begun() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe();
    run_with(&mut pipe, "local", "first", 0..10);
    run_with(&mut pipe, "changelog", "second", 10..20);
    run_with(&mut pipe, "changelog", "first", 0..30);
    run_with(&mut pipe, "changelog", "second", 0..40);
    assert_once_in_order(&pipe.outputs(), 0..40);
}

#[test]
fn what_was_forgotten_while_state_was_local_does_not_come_back() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe();
    run_with(&mut pipe, "changelog", "first", 0..10);
    run_with(&mut pipe, "local", "first", 10..20);
    // The partition moves, and leaves its state behind.
    run_with(&mut pipe, "local", "second", 20..30);
    run_with(&mut pipe, "changelog", "second", 0..0);
    run_with(&mut pipe, "changelog", "third", 0..30);
    assert_eq!(ids(&pipe.outputs()), Vec::from_iter((0..30).chain(0..20)));
}

#[test]
fn state_that_was_never_committed_does_not_become_local() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe().flow["delivery"] = json!("exactly-once");
    run_with(&mut pipe, "changelog", "data", 0..10);
    pipe.sink()["topic"] = json!(unique("missing"));
    let mut host = pipe.produce(records(0..20)).start();
    // By now `dedupe` has stored all of them as seen.
    host.wait_for_log("does not exist");
    host.kill();

    pipe.sink()["topic"] = json!(pipe.output);
    pipe.flow["delivery"] = json!("at-least-once");
    run_with(&mut pipe, "local", "data", 0..0);
    assert_once_in_order(&pipe.outputs(), 0..20);
}

#[test]
fn the_state_behind_a_durable_queue_is_carried_over_when_the_queue_is_removed() {
    let mut pipe = Pipe::new(1);
    // The first node passes every record, and keeps a changelog in use all along.
    let by_offset = json!({"key": r#"$attributes["kafka.offset"]"#});
    pipe.stage("each", json!({"plugin": "dedupe", "partition-by": "lane", "with": by_offset, "drop": ["duplicate"]}));
    pipe.dedupe();
    for (round, (durable, host)) in (1..).zip([(true, "data"), (false, "data"), (false, "other")]) {
        pipe.flow["processors"]["fresh"]["queue"] = json!({"durable": durable});
        run_with(&mut pipe, "changelog", host, 0..round * 10);
        assert_once_in_order(&pipe.outputs(), 0..round * 10);
    }
}

#[test]
fn local_state_of_the_first_release_is_carried_over() {
    // This name is in the data directory. A broker that outlives the tests may have the topic.
    let (mut pipe, input) = (Pipe::new(1), "released-local");
    pipe.kafka.delete_topic(input);
    pipe.kafka.create_topic(input, 1, &[]);
    pipe.dedupe().reading(&unique("group"), input).released_data("local");
    pipe.produce(records(0..10)).offsets().set(10, "");
    run_with(&mut pipe, "changelog", "data", 0..20);
    run_with(&mut pipe, "changelog", "other", 0..30);
    assert_once_in_order(&pipe.outputs(), 10..30);
}
