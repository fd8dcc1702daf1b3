//! The warning about a consumer group that two flows share.

use super::*;

const WARNING: &str = "members that run another flow";

/// Starts a host of the flow as it is now, and waits until it has partitions.
fn join(pipe: &Pipe, file: &str, data: &str) -> Running {
    pipe.project.write(file, format!("{:#}", pipe.flow));
    let mut host = pipe.project.spawn(&["run", file, "--data-dir", data, "--no-watch"]);
    host.wait_for_log("reading");
    host
}

fn only_another_flow_is_reported(config: Value) {
    let mut pipe = Pipe::new(6);
    pipe.source()["config"] = config;
    let mut old = join(&pipe, "orders.yaml", "old");

    // A rolling deploy: the file has another name, another sink and one more node.
    pipe.flow["name"] = json!("orders");
    pipe.output_with(&[]).stage("pass", json!({"plugin": "fault"}));
    let mut edited = join(&pipe, "orders-2.yaml", "edited");

    pipe.flow["name"] = json!("billing");
    let mut other = join(&pipe, "billing.yaml", "other");
    other.wait_for_log(&format!(r#"{WARNING}, "orders" (at 127.0.0.1)"#));
    for host in [&mut old, &mut edited] {
        host.wait_for_log(&format!(r#"{WARNING}, "billing""#));
    }
    assert_eq!(other.stop().succeeds().stderr.matches(WARNING).count(), 1);

    // These two have seen each other in every answer that had `billing`.
    for host in [&mut old, &mut edited] {
        host.wait_for_log(r#"the flow "billing" has left"#);
        assert_eq!(host.stderr().matches(WARNING).count(), 1);
    }
}

#[test]
fn only_another_flow_is_reported_with_the_classic_protocol() {
    only_another_flow_is_reported(json!({"session.timeout.ms": 45_000}));
}

#[test]
fn only_another_flow_is_reported_with_the_consumer_protocol() {
    only_another_flow_is_reported(json!({"group.protocol": "consumer"}));
}

#[test]
fn a_member_with_its_own_client_id_is_not_reported_and_sees_a_rename_by_reload() {
    let mut pipe = Pipe::new(2);
    pipe.source()["config"] = json!({"client.id": "headrace"});
    let mut custom = join(&pipe, "orders.yaml", "custom");
    pipe.source()["config"] = json!({});
    let mut renamed = join(&pipe, "orders.yaml", "renamed");

    pipe.flow["name"] = json!("billing");
    pipe.project.write("orders.yaml", format!("{:#}", pipe.flow));
    renamed.signal(headrace_tests::Signal::HUP);
    custom.wait_for_log(&format!(r#"{WARNING}, "billing""#));
    pipe.produce(records(0..100)).catch_up(&mut renamed);
    assert!(!renamed.stop().succeeds().stderr.contains(WARNING));
    assert_none_lost(&pipe.outputs(), 0..100);
}
