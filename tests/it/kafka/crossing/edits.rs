//! Adding, removing and changing a node's `partition-by`.

use headrace_tests::Signal;

use super::*;

const FILTERS: [&str; 3] = ["lane", ".id", ".id + 1"];

fn partition_by<'a, 'b>(pipe: &'a mut Pipe<'b>, filter: &str) -> &'a mut Pipe<'b> {
    pipe.flow["processors"]["fresh"]["partition-by"] = json!(filter);
    pipe
}

#[test]
fn a_crossing_is_hot_loaded_in_and_out_under_traffic_and_loses_nothing() {
    for delivery in DELIVERIES {
        let mut pipe = Pipe::new(2);
        pipe.flow["delivery"] = json!(delivery);
        let (plain, offsets) = (pipe.flow.clone(), pipe.offsets());
        let mut host = pipe.start();
        for (round, change) in (0..).zip(["added", "removed", "added", "removed"]) {
            pipe.produce(records(round * 1000..(round + 1) * 1000));
            host.wait_until("the input to be read", || offsets.lag() == 0);
            pipe.flow = plain.clone();
            if change == "added" {
                // The rate keeps records waiting in the crossing when the next edit comes.
                pipe.dedupe_all().flow["processors"]["fresh"]["rate"] = json!(500);
            }
            let before = host.stderr().matches(&format!("reloaded: {change}")).count();
            pipe.save();
            host.signal(Signal::HUP).wait_for_log_times(&format!("reloaded: {change}"), before + 1);
        }
        pipe.await_ids(&mut host, 4000);
        let log = host.stop().succeeds().stderr;
        assert!(!log.contains("ERROR") && !log.contains("not processed"), "{log}");
        assert_once(&pipe.outputs(), 0..4000);
    }
}

#[test]
fn records_that_a_restart_without_the_node_leaves_in_its_crossing_are_reported() {
    let mut pipe = Pipe::new(1);
    let plain = pipe.flow.clone();
    pipe.fault("transient", "id", "1h").flow["processors"]["fault"]["partition-by"] = json!(".id");
    let mut host = pipe.produce(records(0..10)).start();
    pipe.catch_up(&mut host);
    host.stop().succeeds();

    pipe.flow = plain;
    let crossing = pipe.topic_of("fault", "crossing").unwrap();
    pipe.start().wait_for_log(&format!("{crossing} has records that were not processed"));
}

#[test]
fn a_change_over_stored_state_is_refused_with_or_without_a_data_directory() {
    for before in &FILTERS[..2] {
        let mut pipe = Pipe::new(2);
        partition_by(pipe.dedupe(), before).produce(records(0..20));
        pipe.run().succeeds();
        pipe.produce(records(0..40));
        for after in FILTERS.iter().filter(|after| *after != before) {
            for data in ["data", &unique("empty")] {
                let refusal = partition_by(&mut pipe, after).run_host(data).exits(1);
                refusal.says("would be in the wrong lanes").says("give the node a new name");
                assert_eq!(pipe.offsets().done(), 20, "{before} to {after} on {data}");
            }
        }
        // The attempts have left nothing that is in the way.
        partition_by(&mut pipe, before).run_host("last").succeeds();
        assert_once(&pipe.outputs(), 0..40);

        let node = pipe.flow["processors"].as_object_mut().unwrap().remove("fresh").unwrap();
        pipe.flow["sinks"]["out"]["from"] = json!("in");
        pipe.stage("renamed", node).flow["processors"]["renamed"]["partition-by"] =
            json!(".id + 1");
        pipe.produce(records(0..10));
        pipe.run().succeeds();
        assert_eq!(pipe.outputs().len(), 50);
    }
}

#[test]
fn a_change_is_refused_even_after_the_offsets_were_reset() {
    let mut pipe = Pipe::new(1);
    pipe.dedupe_all().produce(records(0..20));
    pipe.run().succeeds();
    pipe.offsets().set(0, "");
    partition_by(&mut pipe, ".id + 1").run_host("empty").exits(1).says("in the wrong lanes");
    partition_by(&mut pipe, ".id").run_host("other").succeeds();
    assert_once(&pipe.outputs(), 0..20);
}

#[test]
fn a_reload_that_changes_it_is_refused_and_the_flow_goes_on() {
    let mut pipe = Pipe::new(2);
    let mut host = pipe.dedupe_all().produce(records(0..20)).start();
    pipe.await_ids(&mut host, 20);
    for (times, after) in (1..).zip(["lane", ".id + 1"]) {
        partition_by(&mut pipe, after).save();
        host.signal(Signal::HUP).wait_for_log_times("would be in the wrong lanes", times);
    }
    pipe.produce(copies(0..40, 0..2)).await_ids(&mut host, 40);
    host.stop().succeeds();
    assert_once(&pipe.outputs(), 0..40);
}

#[test]
fn a_filter_that_has_stored_no_state_may_be_corrected() {
    let mut pipe = Pipe::new(2);
    partition_by(pipe.dedupe(), ".misspelt").produce(records(0..5));
    pipe.run().succeeds();
    assert_eq!(pipe.dead_letters().len(), 5);

    partition_by(&mut pipe, ".id").produce(copies(0..5, 0..2));
    pipe.run().succeeds();
    assert_once(&pipe.outputs(), 0..5);
    partition_by(&mut pipe, ".misspelt").run_host("empty").exits(1).says("in the wrong lanes");
}

#[test]
fn a_node_without_state_may_change_it_freely() {
    let mut pipe = Pipe::new(2);
    pipe.stage("fresh", json!({"plugin": "fault"}));
    for (round, filter) in (0..).zip([".id", ".id + 1", "lane", ".id"]) {
        partition_by(&mut pipe, filter).produce(records(round * 10..(round + 1) * 10));
        let log = pipe.run().succeeds().stderr;
        assert!(!log.contains("not processed"), "{log}");
    }
    assert_once(&pipe.outputs(), 0..40);
}
