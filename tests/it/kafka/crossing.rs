//! `partition-by`: records cross through a topic to the lanes of their values.

mod edits;
mod event_time;
mod topic;

use super::*;

const DELIVERIES: [&str; 2] = ["at-least-once", "exactly-once"];

impl Pipe<'_> {
    /// Adds the node `fresh`, which passes each id once, whichever partition has it.
    pub(super) fn dedupe_all(&mut self) -> &mut Self {
        self.dedupe().flow["processors"]["fresh"]["partition-by"] = json!(".id");
        self
    }

    /// The topic of this kind, `crossing` or `changelog`, that a node's crossing has.
    pub(super) fn topic_of(&self, node: &str, kind: &str) -> Option<String> {
        let start = format!("headrace.state.{}.{node}.{kind}-", self.group);
        self.kafka.topics().into_iter().find(|topic| topic.starts_with(&start))
    }

    fn crossing(&self) -> String {
        self.topic_of("fresh", "crossing").expect("a crossing topic")
    }

    /// Waits until the output has each of so many ids.
    #[track_caller]
    fn await_ids(&self, host: &mut Running, count: usize) {
        self.await_output(host, count as i64);
        host.wait_until(&format!("{count} ids"), || distinct(&self.outputs()).len() >= count);
    }
}

/// Each id once in each of these partitions.
fn copies(ids: Range<u64>, partitions: Range<i32>) -> impl Iterator<Item = Message> {
    ids.flat_map(move |id| {
        partitions.clone().map(move |it| Message { partition: Some(it), ..record(id) })
    })
}

fn distinct(messages: &[Message]) -> BTreeSet<u64> {
    messages.iter().map(id).collect()
}

/// Each of these ids is there once, in any order.
#[track_caller]
fn assert_once(messages: &[Message], expected: Range<u64>) {
    assert_none_lost(messages, expected.clone());
    assert_eq!(messages.len(), expected.count(), "some ids are there twice");
}

#[test]
fn equal_values_meet_from_all_partitions_and_their_state_follows_the_crossing() {
    for delivery in DELIVERIES {
        let mut pipe = Pipe::new(3);
        pipe.dedupe_all().flow["delivery"] = json!(delivery);
        for (round, host) in (1..).zip(["first", "second", "first"]) {
            pipe.produce(copies(0..round * 300, 0..3));
            let log = pipe.run_host(host).succeeds().stderr;
            assert!(!log.contains("ERROR") && !log.contains("another flow"), "{log}");
            assert_once(&pipe.outputs(), 0..round * 300);
        }
        assert_eq!(pipe.kafka.settled_offsets(&pipe.group, &pipe.input).lag(), 0);
    }
}

#[test]
fn equal_values_meet_from_several_topics_and_sources() {
    let mut pipe = Pipe::new(1);
    let [second, third] = ["second", "third"].map(|name| pipe.kafka.topic(name, 2));
    pipe.dedupe_all().source()["until"] = json!("end");
    pipe.flow["sources"]["more"] = pipe.flow["sources"]["in"].clone();
    pipe.flow["sources"]["more"]["kafka"]["topics"] = json!([third]);
    pipe.flow["sources"]["more"]["kafka"]["group"] = json!(unique("group"));
    pipe.source()["topics"] = json!([pipe.input, second]);
    pipe.flow["processors"]["fresh"]["from"] = json!(["in", "more"]);
    pipe.produce(records(0..200));
    pipe.kafka.produce(&second, records(100..300));
    pipe.kafka.produce(&third, records(0..400));
    pipe.run().succeeds();
    assert_once(&pipe.outputs(), 0..400);
}

#[test]
fn hosts_that_read_to_the_end_together_all_end_and_share_the_values() {
    for protocol in ["classic", "consumer"] {
        // The last partition stays empty.
        let mut pipe = Pipe::new(4);
        pipe.dedupe_all().flow["delivery"] = json!("exactly-once");
        pipe.source()["until"] = json!("end");
        pipe.source()["config"] = json!({"group.protocol": protocol});
        pipe.produce(copies(0..3000, 0..3));
        for host in ["a", "b", "c"].map(|data| pipe.start_host(data)) {
            let log = host.finish().succeeds().stderr;
            assert!(!log.contains("another flow"), "{log}");
        }
        assert_once(&pipe.outputs(), 0..3000);
    }
}

#[test]
fn a_host_that_starts_later_and_sees_more_input_reads_what_the_first_leaves() {
    let mut pipe = Pipe::new(4);
    pipe.fault("${GATE:-yield}", "id", "1ms").dedupe_all().source()["until"] = json!("end");
    pipe.flow["delivery"] = json!("exactly-once");
    let mut early = pipe.produce(copies(0..100, 0..4)).start_host("early");
    early.wait_for_log(&format!("reading {}", pipe.input));

    // The early host is held until the late one has read its partitions. The late one then writes
    // nothing more to the crossing, and its lanes there do not end until all the input is read.
    pipe.produce(copies(100..200, 0..4));
    let mut command = pipe.project.command(&["run", "flow.yaml", "--data-dir", "late"]);
    let mut late = Running::start(command.env("GATE", "pass"));
    let (input, crossing) = (pipe.offsets(), pipe.kafka.offsets(&pipe.group, &pipe.crossing()));
    late.wait_for_log(&format!("reading {}", pipe.crossing()));
    late.wait_until("the late host's own input", || input.done() == 400 && crossing.lag() == 0);
    pipe.flow["processors"]["fault"]["with"]["action"] = json!("pass");
    pipe.save();

    for host in [early, late] {
        host.finish().succeeds();
    }
    assert_once(&pipe.outputs(), 0..200);
    assert_eq!(pipe.offsets().lag(), 0);
}

#[test]
fn a_record_keeps_its_key_headers_and_timestamp_and_its_order_within_a_value() {
    let mut pipe = Pipe::new(2);
    pipe.output_with(&[]).stage("pass", json!({"plugin": "fault", "partition-by": ".id % 7"}));
    let sent = |id: u64| Message {
        key: (!id.is_multiple_of(5)).then(|| vec![0xff, id as u8]),
        headers: vec![("h".into(), None), ("h".into(), Some(id.to_be_bytes().into()))],
        timestamp: Some(now_ms() / 86_400_000 * 86_400_000 - id as i64),
        partition: Some(id as i32 % 2),
        ..record(id)
    };
    let sent: Vec<_> = (0..1000).map(sent).collect();
    pipe.produce(sent.clone());
    pipe.run().succeeds();

    let (outputs, mut latest) = (pipe.outputs(), BTreeMap::new());
    assert_once(&outputs, 0..1000);
    for output in outputs {
        let id = id(&output);
        assert_eq!(output, Message { partition: Some(0), ..sent[id as usize].clone() });
        assert!(latest.insert((id % 2, id % 7), id) < Some(id), "{id} was overtaken");
    }
}

#[test]
fn a_dead_letter_names_the_original_offset_on_either_side_of_the_crossing() {
    for delivery in DELIVERIES {
        let mut pipe = Pipe::new(2);
        pipe.fault("invalid", "poison", "1ms").flow["delivery"] = json!(delivery);
        pipe.flow["processors"]["fault"]["partition-by"] = json!(".id");
        let messages = [record(0), Message::new("{}"), noted(2, "poison"), record(3)];
        pipe.produce(messages.map(|it| Message { partition: Some(1), ..it }));
        pipe.run().succeeds();

        let origin = |letter: &Message| {
            ["error.processor", "kafka.topic", "kafka.partition", "kafka.offset"]
                .map(|name| letter.header(name).unwrap())
                .join(" ")
        };
        let origins: BTreeSet<_> = pipe.dead_letters().iter().map(origin).collect();
        assert_eq!(origins, [1, 2].map(|it| format!("fault {} 1 {it}", pipe.input)).into());
        assert_none_lost(&pipe.outputs(), [0, 3]);
    }
}

#[test]
fn a_record_crosses_once_however_often_the_host_is_killed() {
    for delivery in DELIVERIES {
        let mut pipe = Pipe::new(3);
        pipe.stage("pass", json!({"plugin": "fault", "partition-by": ".id"}));
        // Behind the crossing, `dedupe` sends a record that has crossed twice to the dead letters.
        pipe.stage(
            "seen",
            json!({"plugin": "dedupe", "with": {"key": ".id"}, "partition-by": "lane"}),
        );
        pipe.flow["sinks"]["dead"]["from"] = json!("seen.duplicate");
        pipe.flow["delivery"] = json!(delivery);
        let offsets = pipe.offsets();
        for round in 0..4 {
            let mut host = pipe.start();
            pipe.produce(records(round * 5000..(round + 1) * 5000));
            host.wait_until("a commit", || offsets.done() > round as i64 * 5000);
            host.kill();
        }
        pipe.run().succeeds();
        assert_eq!(pipe.dead_letters(), []);
        match delivery {
            "exactly-once" => assert_once(&pipe.outputs(), 0..20_000),
            _ => assert_none_lost(&pipe.outputs(), 0..20_000),
        }
    }
}

#[test]
fn adding_partitions_to_the_input_moves_no_state() {
    let mut pipe = Pipe::new(1);
    let mut host = pipe.dedupe_all().watchful().produce(records(0..100)).start();
    pipe.await_ids(&mut host, 100);
    pipe.kafka.grow_topic(&pipe.input, 6);
    pipe.produce(copies(0..200, 1..6)).await_ids(&mut host, 200);
    pipe.catch_up(&mut host);
    host.stop().succeeds();

    pipe.produce(copies(0..300, 5..6));
    pipe.run_host("other").succeeds();
    assert_once(&pipe.outputs(), 0..300);
}

#[test]
fn a_chain_of_crossings_comes_to_its_end() {
    let mut pipe = Pipe::new(2);
    let halves = json!({"filter": "{id: (.id / 2 | floor)}"});
    pipe.dedupe_all().stage("halve", json!({"plugin": "jq", "with": halves}));
    let again = pipe.flow["processors"]["fresh"].clone();
    pipe.stage("again", again).source()["until"] = json!("end");
    pipe.flow["delivery"] = json!("exactly-once");
    pipe.produce(copies(0..1000, 0..2));
    ["a", "b"]
        .map(|data| pipe.start_host(data))
        .into_iter()
        .for_each(|it| _ = it.finish().succeeds());
    assert_once(&pipe.outputs(), 0..500);
}

#[test]
fn the_sources_own_start_and_ids_do_not_apply_to_the_crossing() {
    let mut pipe = Pipe::new(2);
    pipe.dedupe_all().source()["start"] = json!("latest");
    pipe.source()["config"] = json!({"group.instance.id": "one", "transactional.id": unique("id")});
    let mut host = pipe.produce(records(0..10)).start();
    pipe.catch_up(&mut host);
    pipe.produce(copies(10..20, 0..2)).await_ids(&mut host, 10);
    host.stop().succeeds();
    assert_once(&pipe.outputs(), 10..20);
}

#[test]
fn a_replayed_failure_reaches_the_lane_of_its_value() {
    let mut pipe = Pipe::new(2);
    pipe.fault("invalid", "poison", "1ms").dedupe_all();
    pipe.flow.as_object_mut().unwrap().remove("failures");
    pipe.flow["sinks"].as_object_mut().unwrap().remove("dead");
    pipe.produce(records(0..20).chain((10..30).map(|id| noted(id, "poison"))));
    pipe.run().exits(3);

    pipe.flow["processors"]["fault"]["with"]["action"] = json!("pass");
    pipe.save().headrace(&["failures", "replay", "flow.yaml", "--data-dir", "data"]).succeeds();
    pipe.run().succeeds();
    assert_once(&pipe.outputs(), 0..30);
}

#[test]
fn check_refuses_what_a_crossing_cannot_commit() {
    let mut pipe = Pipe::without_topics(kafka());
    let sound = pipe.dedupe_all().flow.clone();
    pipe.source()["state"] = json!("local");
    pipe.check().exits(2).says("`in` has `state: local`").says("remove `state: local`");

    pipe.flow = sound.clone();
    pipe.flow["sources"]["more"] = pipe.flow["sources"]["in"].clone();
    pipe.flow["sources"]["more"]["kafka"]["brokers"] = json!("127.0.0.1:1");
    pipe.flow["processors"]["fresh"]["from"] = json!(["in", "more"]);
    pipe.check().exits(2).says("`more` has other `brokers`").says("the same `brokers`");

    pipe.flow = sound;
    pipe.flow["processors"]["side"] = json!({
        "from": "in", "plugin": "dedupe", "with": {"key": ".id"}, "partition-by": "lane",
        "queue": {"durable": true}, "drop": ["success", "duplicate"],
    });
    pipe.check().exits(2).says("`side`").says("durable queue");
}
