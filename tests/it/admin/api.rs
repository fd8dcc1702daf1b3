//! The JSON API.

use headrace_tests::{Project, Signal, wait_until};
use serde_json::Value;

use super::{FLOW, Host, node};

#[test]
fn a_failure_is_listed_traced_and_replayed_into_the_fixed_node() {
    let project = Project::with_flow(FLOW);
    let mut host = Host::start(&project);
    host.process.send("bad 1\ngood\n");
    host.wait_for("failures", |listed| listed["counts"][0]["records"] == 1);
    host.process.send("bad 2\n");
    let listed = host.wait_for("failures", |listed| listed["counts"][0]["records"] == 2);
    let latest = &listed["failures"][0];
    assert_eq!((&latest["node"], &latest["record"]["content"]), (&"check".into(), &"bad 2".into()));
    let older = host.get(&format!("/api/v1/failures?before={}", latest["id"])).json();
    assert_eq!(older["failures"][0]["record"]["content"], "bad 1");

    let error = &host.wait_for("nodes/check", |check| check["errors"][0]["outcome"] == "failed");
    assert!(error["errors"][0]["message"].as_str().unwrap().contains("trap on purpose"), "{error}");
    let origin = latest["origin"].as_str().unwrap().replace(' ', "%20");
    host.wait_for(&format!("trace?record={origin}"), |trace| {
        trace["events"].as_array().unwrap().last().unwrap()["end"] == "failure-store"
    });

    project.flow(&FLOW.replace("action: trap", "action: pass"));
    host.wait_for("nodes/check", |check| check["reloads"][0]["change"] == "new settings");
    assert_eq!(host.post("failures/replay", "{}").status / 100, 4);
    assert_eq!(host.post("failures/replay", r#"{"ids": []}"#).json()["replayed"], 0);
    let one = format!(r#"{{"ids": [{}]}}"#, latest["id"]);
    assert_eq!(host.post("failures/replay", &one).json()["replayed"], 1);
    host.process.wait_until("the replay", || project.lines("out.txt") == ["good", "bad 2"]);
    assert_eq!(host.get("/api/v1/status").json()["failure_store"]["records"], 1);
}

#[test]
fn a_counted_selection_takes_in_no_later_failure() {
    let project = Project::with_flow(FLOW);
    let mut host = Host::start(&project);
    host.process.send("bad apple\nbad pear\n");
    host.wait_for("failures/causes", |counted| counted["records"] == 2);
    let counted = host.get("/api/v1/failures/causes?text=apple&since=1h").json();
    host.process.send("bad apple\n");
    host.wait_for("failures/causes?text=apple", |counted| counted["records"] == 2);
    for everything in ["{}", r#"{"text": ""}"#, r#"{"node": null}"#, r#"{"txet": "apple"}"#] {
        assert_eq!(host.post("failures/drop", everything).status / 100, 4, "{everything}");
    }
    assert_eq!(host.post("failures/drop", &counted["selection"].to_string()).json()["dropped"], 1);
    assert_eq!(host.post("failures/drop", r#"{"all": true}"#).json()["dropped"], 2);
}

#[test]
fn a_penalized_record_is_shown_in_its_queue_with_its_time() {
    let waiting = "action: transient, match: bad}, penalty: 1h";
    let project =
        Project::with_flow(&FLOW.replace("action: trap, match: bad}, attempts: 1", waiting));
    let mut host = Host::start(&project);
    host.process.send("bad\n");
    let check = host.wait_for("nodes/check", |check| check["queued"][0]["attempts"] == 1);
    assert_eq!(check["queued"][0]["record"]["content"], "bad");
    let condition = |status: &Value| node(status, "check")["condition"].clone();
    let status = host.wait_for("status", |status| condition(status)["state"] == "penalized");
    assert_eq!(condition(&status)["until"], check["queued"][0]["penalized_until"]);
}

#[test]
fn a_draining_flow_is_alive_and_not_ready() {
    let stuck = "action: sleep}, limits: {time: 10m}";
    let project = Project::with_flow(&FLOW.replace("action: trap, match: bad}", stuck));
    let mut host = Host::start_by(project.command(&super::RUN).args(["--drain", "10m"]));
    host.process.send("one\n");
    host.wait_for("status", |status| node(status, "check")["in_sessions"] == 1);
    host.process.signal(Signal::TERM);
    wait_until("the drain", || host.get("/readyz").body == "not ready: draining\n");
    assert_eq!((host.get("/readyz").status, host.get("/healthz").status), (503, 200));
}

#[test]
fn a_refused_edit_is_reported_without_the_lines_that_may_hold_a_password() {
    let project = Project::with_flow(FLOW);
    let host = Host::start(&project);
    project.flow(&format!(
        "{FLOW}  db: {{from: check, sql: {{url: 'postgres://me:hunter2@db.test'}} ]\n"
    ));
    let status = host.wait_for("status", |status| status["reloads"]["refused"] == 1);
    assert!(status["reload_fault"].as_str().unwrap().contains("flow.yaml:7"), "{status}");
    assert!(!status.to_string().contains("hunter2"), "{status}");
}

#[test]
fn the_time_that_threads_sleep_does_not_count_as_holding_the_lock() {
    let project = Project::with_flow(FLOW);
    let host = Host::start(&project);
    let seconds = |status: &serde_json::Value, name: &str| status[name].as_f64().unwrap();
    // Several threads sleep all the while, so their times would add up to more than the uptime.
    let status = host.wait_for("status", |status| seconds(status, "uptime_seconds") > 1.0);
    let held = seconds(&status, "lock_seconds");
    assert!(held > 0.0 && held < seconds(&status, "uptime_seconds"), "{status}");
}

#[test]
fn a_bad_request_is_refused_in_json_with_its_cause() {
    let project = Project::with_flow(FLOW);
    let host = Host::start(&project);
    for (path, status, cause) in [
        ("nodes/chek", 404, "did you mean `check`"),
        ("nodes/check/tap?rate=0", 400, "from 1 to"),
        ("failures?before=soon", 400, "before"),
        ("failures?since=soon", 400, "such as 2h"),
        ("failures/causes?kind=bad", 400, "invalid, transient"),
        ("failures?text=", 400, "empty"),
        ("failures/7", 404, "no failure 7"),
        ("trace", 400, "record"),
        ("nothing", 404, "no such route"),
    ] {
        let response = host.get(&format!("/api/v1/{path}"));
        assert_eq!(response.status, status, "{path}");
        assert!(response.json()["error"].as_str().unwrap().contains(cause), "{}", response.body);
    }
}
