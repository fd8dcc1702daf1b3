//! `headrace failures` on a dead-letter topic.

use headrace_tests::{PATIENCE, Signal, free_port, wait_until};
use rdkafka::producer::Producer;

use super::records::{odd_messages, timeless_pipe};
use super::refusals::{SMALL, too_large};
use super::*;

const DELIVERIES: [&str; 2] = ["at-least-once", "exactly-once"];

impl Pipe<'_> {
    fn failures(&self, command: &str, args: &[&str]) -> Finished {
        self.failures_on("data", command, args)
    }

    fn failures_on(&self, data: &str, command: &str, args: &[&str]) -> Finished {
        self.spawn_failures(data, command, args).finish()
    }

    fn spawn_failures(&self, data: &str, command: &str, args: &[&str]) -> Running {
        self.project
            .spawn(&[&["failures", command, "flow.yaml", "--data-dir", data], args].concat())
    }

    fn listed(&self, args: &[&str]) -> Vec<Value> {
        objects(self.failures("list", &[&["--json"], args].concat()))
    }

    fn listed_ids(&self, args: &[&str]) -> Vec<String> {
        self.listed(args).iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
    }

    /// Has the `fault` stage pass everything.
    fn mend(&mut self) -> &mut Self {
        self.flow["processors"]["fault"]["with"] = json!({});
        self.save();
        self
    }

    /// The lanes that a running host says that it reads.
    fn lanes(&self, data: &str) -> usize {
        let status = self.project.headrace(&["status", "flow.yaml", "--data-dir", data, "--json"]);
        let status: Value = serde_json::from_str(&status.stdout).unwrap_or_default();
        status["lanes"].as_array().map_or(0, Vec::len)
    }

    fn sorted_output_ids(&self) -> Vec<u64> {
        let mut ids = ids(&self.outputs());
        ids.sort_unstable();
        ids
    }
}

fn objects(finished: Finished) -> Vec<Value> {
    finished.succeeds().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bad(id: u64) -> Message {
    noted(id, "bad")
}

fn into(partition: i32, message: Message) -> Message {
    Message { partition: Some(partition), ..message }
}

#[test]
fn a_replay_meets_the_state_of_its_lane_once_even_from_a_new_data_directory() {
    for (delivery, crosses) in
        [("at-least-once", true), ("exactly-once", true), ("exactly-once", false)]
    {
        let mut pipe = Pipe::new(2);
        pipe.flow["delivery"] = json!(delivery);
        // A replay that began at the source would be dropped here, as seen.
        let by = if crosses { ".id" } else { "lane" };
        let first = json!({"plugin": "dedupe", "partition-by": by, "with": {"key": "."}, "drop": ["duplicate"]});
        pipe.stage("first", first).fault("invalid", "bad", "1ms").dedupe();
        pipe.produce([into(1, record(1)), into(i32::from(!crosses), bad(1)), into(0, bad(2))]);
        pipe.run().succeeds();
        assert_eq!(pipe.listed(&[]).len(), 2);

        pipe.mend().run_host("new").succeeds();
        let replay = pipe.failures_on("new", "replay", &[]).succeeds();
        assert_eq!(
            replay.stdout,
            "replayed 2 records, to enter `fault` at the next `headrace run`\n"
        );
        for data in ["new", "data"] {
            pipe.failures_on(data, "replay", &[]).succeeds().says("no unhandled dead letter");
        }
        pipe.run_host("new").succeeds();
        assert_eq!(pipe.sorted_output_ids(), [1, 2], "{delivery}");

        // The replay's own writes have reached the changelog.
        pipe.produce([into(0, record(2))]);
        pipe.run().succeeds();
        assert_eq!(pipe.sorted_output_ids(), [1, 2], "{delivery}");
    }
}

#[test]
fn every_part_of_a_record_comes_back_as_it_was_also_after_it_has_failed_again() {
    let (mut pipe, mut messages) = (timeless_pipe(), odd_messages());
    messages[0].headers.push(("error.kind".into(), Some(b"its own".into())));
    pipe.stage("fault", json!({"plugin": "fault", "with": {"action": "invalid"}}));
    pipe.flow["sinks"]["copy"] =
        json!({"from": "fault", "file": {"path": "copy.jsonl", "format": "envelope"}});
    pipe.produce(messages.clone());
    pipe.run().succeeds();
    pipe.failures("replay", &[]).succeeds();
    pipe.run().succeeds();
    let again = messages.len()..2 * messages.len();
    assert_eq!(pipe.listed_ids(&[]), Vec::from_iter(again.map(|offset| format!("0@{offset}"))));

    pipe.mend().failures("replay", &[]).succeeds();
    pipe.run().succeeds();
    assert_eq!(pipe.outputs(), messages);
    let attributes =
        json!({"kafka.topic": pipe.input, "kafka.partition": "0", "kafka.offset": "0"});
    assert_eq!(pipe.project.json_lines("copy.jsonl")[0]["attributes"], attributes);
}

#[test]
fn attributes_and_sensitivity_travel_with_a_dead_letter() {
    let mut pipe = Pipe::new(1);
    pipe.flow["sources"]["in"]["sensitive"] = json!(true);
    pipe.stage("label", json!({"plugin": "jq", "with": {"attributes": {"note": ".note"}}}));
    pipe.fault("invalid", "bad", "1ms").produce([bad(1)]);
    pipe.run().succeeds();
    let shown = objects(pipe.failures("show", &["0@0", "--json"]));
    assert_eq!(shown[0]["record"]["attributes"]["note"], "bad");

    // Neither the flow nor the new data directory knows that the record was sensitive.
    pipe.flow["sources"]["in"].as_object_mut().unwrap().remove("sensitive");
    pipe.run_host("new").succeeds();
    pipe.failures_on("new", "replay", &[]).succeeds();
    pipe.run_host("new").succeeds().says("may quote a sensitive record");
    let trace = ["trace", "flow.yaml", &format!("{}/0@0", pipe.input), "--data-dir", "new"];
    assert!(pipe.project.headrace(&trace).succeeds().stdout.contains("written by dead"));
}

#[test]
fn only_this_flows_committed_letters_are_selected_shown_exported_and_dropped() {
    let mut pipe = Pipe::new(1);
    pipe.fault("invalid", "bad", "1ms").produce([bad(1), record(2), bad(3)]);
    pipe.run().succeeds();
    // It has the same name, nodes and input, and only its group differs.
    let (group, input) = (pipe.group.clone(), pipe.input.clone());
    pipe.reading(&unique("other"), &input).run_host("other").succeeds();
    pipe.reading(&group, &input).save();
    let letter = pipe.dead_letters().remove(0);
    let mut released = letter.clone();
    released.headers.retain(|(name, _)| name != "error.replay");
    pipe.kafka.produce(&pipe.dead, [Message::new("no dead letter"), released]);
    let writer = pipe.kafka.writer(&[("transactional.id", &unique("writer"))]);
    writer.0.init_transactions(PATIENCE).unwrap();
    writer.0.begin_transaction().unwrap();
    writer.write(&pipe.dead, [letter]);
    writer.0.abort_transaction(PATIENCE).unwrap();

    assert_eq!(pipe.listed_ids(&[]), ["0@0", "0@1", "0@5"]);
    assert_eq!(pipe.listed_ids(&["--origin", &format!("{input}/0@2"), "--since", "1h"]), ["0@1"]);
    assert_eq!(pipe.listed_ids(&["0@1,0@5", "--text", r#""id":1"#, "--node", "fault"]), ["0@5"]);
    pipe.failures("list", &["--kind", "trap"]).succeeds().says("has 3 invalid in `fault`");
    pipe.failures("show", &["0@2"]).exits(2).says("has no dead letter 0@2 of this flow");
    let listed = &pipe.listed(&["--limit", "1"])[0];
    assert_eq!(
        (&listed["lane"], &listed["attempts"]),
        (&json!(format!("in/{input}/0")), &json!(1))
    );
    // No data directory is needed to look.
    let shown = pipe.failures_on("none", "show", &["0@1"]).succeeds().stdout;
    assert!(shown.contains("failure    0@1") && shown.contains(&bad(3).text()), "{shown}");
    pipe.failures_on("none", "replay", &[]).exits(2).says("there is none at");
    assert_eq!(objects(pipe.failures("causes", &["--json"]))[0]["records"], 3);
    let exported = pipe.failures("export", &["0@5", "--format", "content"]).succeeds();
    assert_eq!(exported.stdout, bad(1).text());

    pipe.failures("replay", &["0@5"]).exits(2).says("does not say which flow and lane");
    assert_eq!(pipe.failures("drop", &["0@1"]).succeeds().stdout, "dropped 1 record\n");
    pipe.failures("replay", &["0@1"]).exits(2).says("has been replayed or dropped");
    let replay = objects(pipe.failures("replay", &["--json"]));
    assert_eq!(replay, [json!({"replayed": 1, "unreadable": 0, "left": 1})]);
    assert_eq!(pipe.listed_ids(&["--handled"]), ["0@0", "0@1"]);
    pipe.failures("replay", &["--handled"]).exits(2).says("say which");
    pipe.failures("replay", &["0@1", "--handled"]).succeeds();
    pipe.mend().run().succeeds();
    assert_eq!(pipe.sorted_output_ids(), [1, 2, 2, 3]);
}

#[test]
fn kills_of_the_command_and_of_an_exactly_once_host_double_nothing() {
    const BAD: u64 = 9000;
    let mut pipe = Pipe::new(2);
    pipe.flow["delivery"] = json!("exactly-once");
    pipe.fault("invalid", "bad", "1ms").produce((0..BAD).map(bad));
    pipe.run().succeeds();
    pipe.source().as_object_mut().unwrap().remove("until");
    pipe.mend().flow["processors"]["fault"]["rate"] = json!(4000);
    let mut host = pipe.start();
    host.wait_until("its partitions", || pipe.lanes("data") == 2);

    let first = &pipe.listed_ids(&["--limit", "1"])[0];
    pipe.failures("replay", &[first]).succeeds();
    pipe.await_output(&mut host, 1);
    let ledger = format!("headrace.state.handled.{}", pipe.dead);
    let ledger = pipe.kafka.topics().into_iter().find(|it| it.starts_with(&ledger)).unwrap();
    let (entries, output) =
        [ledger, pipe.output.clone()].map(|it| pipe.kafka.offsets(&pipe.group, &it)).into();
    for more in [1, 2] {
        let (wanted, mut command) =
            (entries.written() + more, pipe.spawn_failures("data", "replay", &[]));
        wait_until("a claim", || entries.written() >= wanted || !command.is_running());
        command.kill();
    }
    pipe.produce(records(BAD..BAD + 2000));
    let commands = [(); 2].map(|()| pipe.spawn_failures("data", "replay", &[]));
    commands.into_iter().for_each(|command| _ = command.finish());
    for written in [3000, 6000] {
        host.wait_until("some output", || output.written() >= written).signal(Signal::KILL);
        host.finish();
        host = pipe.start();
    }
    host.wait_until("its partitions", || pipe.lanes("data") >= 2);
    host.stop().succeeds();
    // This takes any letter that was left because its partition was starting again.
    pipe.failures("replay", &[]).succeeds();
    pipe.run().succeeds();
    assert_eq!(pipe.sorted_output_ids(), Vec::from_iter(0..BAD + 2000));
    assert_eq!(pipe.listed(&[]), [Value::Null; 0]);
}

#[test]
fn a_replay_that_the_broker_refuses_again_becomes_one_new_letter() {
    for delivery in DELIVERIES {
        let mut pipe = Pipe::new(1);
        pipe.flow["delivery"] = json!(delivery);
        let large = Message {
            value: Some(too_large(2).text().replacen('x', "bad", 1).into()),
            ..record(2)
        };
        pipe.output_with(SMALL).fault("invalid", "bad", "1ms").produce([bad(1), large, bad(3)]);
        pipe.run().succeeds();
        pipe.mend().failures("replay", &[]).succeeds();
        pipe.run().succeeds();
        assert_eq!(ids(&pipe.outputs()), [1, 3], "{delivery}");
        assert_eq!(ids(&pipe.dead_letters()), [1, 2, 3, 2], "{delivery}");
        assert_eq!(Vec::from_iter(pipe.listed(&[]).iter().map(|it| it["node"].clone())), ["out"]);
    }
}

#[test]
fn each_running_host_takes_the_letters_of_its_own_partitions() {
    let mut pipe = Pipe::new(2);
    pipe.fault("invalid", "bad", "1ms").dedupe();
    let own =
        |partition| [record(10), bad(10), bad(partition as u64)].map(|it| into(partition, it));
    pipe.produce((0..2).flat_map(own));
    pipe.run().succeeds();
    pipe.source().as_object_mut().unwrap().remove("until");
    let [mut host, other] = ["data", "other"].map(|data| pipe.mend().start_host(data));
    host.wait_until("a partition each", || {
        ["data", "other"].map(|data| pipe.lanes(data)) == [1, 1]
    });

    let replay = pipe.failures("replay", &["--json"]).says("on the flow's other hosts");
    assert_eq!(objects(replay), [json!({"replayed": 2, "unreadable": 0, "left": 2})]);
    pipe.failures("replay", &[]).exits(2).says("left 2 dead letters");
    let replay = pipe.failures_on("other", "replay", &[]).succeeds();
    assert_eq!(replay.stdout, "replayed 2 records, to enter `fault` now\n");
    pipe.await_output(&mut host, 4);
    [host, other].into_iter().for_each(|host| _ = host.stop().succeeds());
    assert_eq!(pipe.sorted_output_ids(), [0, 1, 10, 10]);
}

#[test]
fn a_topic_that_cannot_be_read_is_an_error_that_says_why() {
    let mut pipe = Pipe::without_topics(kafka());
    pipe.save();
    pipe.failures("list", &[]).exits(1).says(&format!("the topic {} does not exist", pipe.dead));
    pipe.flow["sinks"]["dead"]["kafka"]["brokers"] = json!(format!("127.0.0.1:{}", free_port()));
    pipe.save();
    pipe.failures("list", &[]).exits(1).says("cannot reach Kafka");
    pipe.flow["sinks"]["dead"]["kafka"]["topic"] = json!("dead-{{kafka.topic}}");
    pipe.save();
    pipe.failures("list", &[]).exits(1).says("is the template");
}
