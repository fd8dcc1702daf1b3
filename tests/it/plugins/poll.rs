//! The `poll` plugin, against servers on loopback.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use headrace_tests::{Project, wait_for};
use serde_json::{Value, json};

use super::server::{Answer, Server};

fn project(server: &Server, every: &str, mut with: Value) -> Project {
    with["timeout"] = json!("100s");
    let items = json!({
        "plugin": "poll", "every": every, "with": with, "allow": server.allow(), "limits": {"time": "600s"},
    });
    let output = json!({"from": "items", "file": {"path": "out.jsonl", "format": "envelope"}});
    let flow = json!({"processors": {"items": items}, "sinks": {"output": output}});
    Project::with_flow(&format!("{flow:#}"))
}

fn paged(server: &Server) -> Value {
    let url = format!("{}/items?after={{{{cursor}}}}", server.url);
    json!({"url": url, "items": ".items[]", "cursor": ".next", "start": "0"})
}

fn contents(project: &Project) -> Vec<String> {
    let records = project.json_lines("out.jsonl");
    records.iter().map(|record| record["content"].as_str().unwrap().to_owned()).collect()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Serves the numbers below `count` in pages of ten. Only a full page names a next one.
fn number_server(count: &Arc<AtomicU16>) -> Server {
    let count = count.clone();
    Server::start(move |request| {
        let after: u16 = request.target.rsplit('=').next().unwrap().parse().unwrap();
        let items = Vec::from_iter(after..count.load(SeqCst).min(after + 10));
        Answer::json(
            200,
            json!({"next": (items.len() == 10).then_some(after + 10), "items": items}),
        )
    })
}

#[test]
fn a_round_reads_every_page_and_the_next_run_goes_on_from_the_last() {
    let count = Arc::new(AtomicU16::new(995));
    let server = number_server(&count);
    let project = project(&server, "1h", paged(&server));
    let mut run = project.start();
    run.wait_until("the first round", || project.lines("out.jsonl").len() >= 995);
    run.stop().succeeds();
    assert_eq!(server.requests().len(), 100);

    count.store(1012, SeqCst);
    let mut run = project.start();
    run.wait_until("the second round", || project.lines("out.jsonl").len() >= 1012);
    run.stop().succeeds();
    assert_eq!(contents(&project), numbers(1012));
    assert_eq!(server.requests()[100].target, "/items?after=990");
}

#[test]
fn kills_lose_no_item() {
    let server = number_server(&Arc::new(AtomicU16::new(3005)));
    let project = project(&server, "10ms", paged(&server));
    for requests in [40, 120, 200] {
        let mut run = project.start();
        run.wait_until("more pages", || server.requests().len() >= requests);
        run.kill();
    }
    let mut run = project.start();
    let last_pages = || server.requests().iter().filter(|it| it.target.ends_with("=3000")).count();
    let before = last_pages();
    run.wait_until("two rounds at the end", || last_pages() >= before + 2);
    run.stop().succeeds();
    let mut seen = std::collections::HashSet::new();
    let first_times = contents(&project).into_iter().filter(|item| seen.insert(item.clone()));
    assert_eq!(Vec::from_iter(first_times), numbers(3005));
}

#[test]
fn the_last_page_gives_only_its_new_items_and_an_api_with_no_cursor_gives_all() {
    let pages = ["[1,1]", "[1,1]", "", "[1,1,1,2]", "[2]"];
    let start = || {
        let answers = Mutex::new(pages.into_iter().chain(std::iter::repeat("[]")));
        Server::start(move |_| Answer::json(200, answers.lock().unwrap().next().unwrap()))
    };
    for (has_cursor, expected) in [(true, "1 1 1 2"), (false, "1 1 1 1 1 1 1 2 2")] {
        let server = start();
        let mut with = json!({"url": server.url, "items": ".[]"});
        if has_cursor {
            (with["cursor"], with["headers"]) = (json!("null"), json!({"After": "{{cursor}}"}));
        }
        let project = project(&server, "10ms", with);
        let mut run = project.start();
        run.wait_until("all the answers", || server.requests().len() > pages.len());
        run.stop().succeeds();
        assert_eq!(contents(&project).join(" "), expected);
    }
}

#[test]
fn a_cursor_stays_data_and_may_come_from_a_header() {
    let server = Server::start(|request| match &*request.target {
        "/items?after=0" => Answer(200, "X-Next: a&b=c d\r\n", r#"[{"id":9007199254740993}]"#),
        _ => Answer(200, "", r#"[{"id":"last"}]"#),
    });
    let mut with = paged(&server);
    (with["items"], with["key"]) = (json!(".[]"), json!(".id"));
    with["cursor"] = json!(r#"$headers["x-next"]"#);
    let project = project(&server, "1h", with);
    let mut run = project.start();
    run.wait_until("both pages", || project.lines("out.jsonl").len() >= 2);
    run.stop().succeeds();
    assert_eq!(server.requests()[1].target, "/items?after=a%26b%3Dc%20d");
    let keys = Value::from_iter(project.json_lines("out.jsonl").iter().map(|it| it["key"].clone()));
    assert_eq!(keys, json!(["9007199254740993", "last"]));
}

#[test]
fn a_cursor_that_never_stands_still_does_not_make_a_round_endless() {
    let time = AtomicU16::new(0);
    let server = Server::start(move |_| {
        Answer::json(200, json!({"items": [], "next": time.fetch_add(1, SeqCst) + 1}))
    });
    let project = project(&server, "1h", paged(&server));
    let mut run = project.start();
    run.wait_until("ten pages", || server.requests().len() >= 10);
    wait_for("the round to end", || {
        (node(&project)?["condition"]["state"] == "idle").then_some(())
    });
    run.stop().succeeds();
    assert_eq!(server.requests().len(), 10);
}

fn node(project: &Project) -> Option<Value> {
    let status = project.headrace(&["status", "flow.yaml", "--json"]).stdout;
    Some(serde_json::from_str::<Value>(&status).ok()?["nodes"][0].take())
}

#[test]
fn a_tick_that_fails_shows_in_the_status_until_one_succeeds() {
    let status = Arc::new(AtomicU16::new(503));
    let answered = status.clone();
    let server = Server::start(move |_| Answer::json(answered.load(SeqCst), r#"{"items": [1]}"#));
    let project = project(&server, "20ms", paged(&server));
    let mut run = project.start();
    let failing = wait_for("failed ticks", || {
        node(&project).filter(|node| node["failed_ticks"].as_u64() >= Some(2))
    });
    assert_eq!(failing["condition"]["state"], "tick-failed");
    let text = |part: &str| failing[part]["text"].as_str().unwrap().to_owned();
    assert!(text("condition").contains("answered 503 Service Unavailable"), "{failing}");
    assert!(text("failing").contains(" failed ticks in the last "), "{failing}");

    status.store(200, SeqCst);
    run.wait_until("the item", || project.lines("out.jsonl").len() == 1);
    assert_ne!(node(&project).unwrap()["condition"]["state"], "tick-failed");
    run.stop().succeeds().says("(ticks)");
}

#[test]
fn a_flow_that_could_not_poll_is_refused() {
    let server = Server::start(|_| Answer::status(200));
    let at = |path: &str| format!("{}/{path}", server.url);
    for (with, message) in [
        (json!({"url": at("{{cursor}}")}), "needs a `cursor` filter"),
        (json!({"url": at(""), "cursor": ".next"}), "`cursor` is never sent"),
        (json!({"url": at("{{page}}"), "cursor": ".next"}), "`{{page}}` has no value here"),
        (json!({"url": "{{cursor}}", "cursor": ".next"}), "`start`: the URL"),
    ] {
        project(&server, "1s", with).headrace(&["check", "flow.yaml"]).exits(2).says(message);
    }
    super::Node::new("poll", json!({"url": server.url})).is_refused("is a source");
}
