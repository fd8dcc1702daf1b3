//! The `http` plugin, against servers on loopback.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use headrace_tests::{free_port, wait_until};
use serde_json::{Value, json};

use super::server::{Answer, Server};
use super::{Node, tombstone};

/// With time enough that a slow machine never makes it send a request twice.
pub(super) fn http(server: &str, mut with: Value) -> Node {
    with["timeout"] = with.get("timeout").cloned().unwrap_or(json!("100s"));
    Node::new("http", with)
        .set("allow", json!({"http": [server]}))
        .set("limits", json!({"time": "600s"}))
}

fn keyed(key: &str, content: &str) -> Value {
    json!({"key": key, "content": content})
}

#[test]
fn it_delivers_each_record_and_sorts_out_the_answers() {
    let server = Server::start(|request| match (request.body.as_str(), request.repeats) {
        ("flaky", 0) | ("broken", _) => Answer::status(500),
        ("refused", _) => Answer::json(422, r#"{"error": "no such user"}"#),
        ("moved", _) => Answer(302, "Location: /elsewhere\r\n", String::new()),
        _ => Answer::status(201),
    });
    let large = "x".repeat(3 << 20);
    let mut records: Vec<_> =
        ["flaky", "broken", "refused", "moved", &large].map(|content| keyed("k", content)).into();
    records.push(tombstone("k"));
    let outputs = http(&server.url, json!({"url": server.url, "token": "s3cret"})).run(records);

    assert!(outputs.contents("success") == json!(["flaky", large, null]));
    assert_eq!(
        outputs.column("success", "/attributes/invokehttp.status.code"),
        json!(["201", "201", null])
    );
    let refused = r#"422 Unprocessable Entity: {"error": "no such user"}"#;
    outputs.failed(&[
        ("transient", "answered 500"),
        ("invalid", refused),
        ("invalid", "answered 302"),
    ]);
    let requests = server.requests();
    assert_eq!(requests.len(), 2 + 3 + 1 + 1 + 1);
    assert!(requests[7].body == large);
    assert_eq!((requests[0].method.as_str(), requests[0].target.as_str()), ("POST", "/"));
    assert_eq!(requests[0].headers["authorization"], "Bearer s3cret");
    assert_eq!(requests[0].headers["content-type"], "application/json");
}

#[test]
fn into_adds_the_response_and_keeps_every_digit() {
    let server = Server::start(|request| match request.target.as_str() {
        "/9007199254740993" => Answer::json(200, r#"{ "credit": 10.10, "limit": 1e3 }"#),
        "/text" => Answer(200, "Content-Type: text/plain\r\n", "42".into()),
        "/torn" => Answer::json(200, "{"),
        _ => Answer::status(200),
    });
    let with =
        json!({"url": format!("{}/{{{{.id}}}}", server.url), "method": "GET", "into": "user"});
    let records = [
        r#"{"id":9007199254740993}"#,
        r#"{"id":"text","user":1,"rate":1.0E-4}"#,
        r#"{"id":"torn"}"#,
        r#"{"id":"empty"}"#,
        "[]",
    ];
    let outputs = http(&server.url, with).run(records);
    let expected = [
        r#"{"id":9007199254740993,"user":{"credit":10.10,"limit":1e3}}"#,
        r#"{"id":"text","user":"42","rate":1.0E-4}"#,
        r#"{"id":"empty","user":null}"#,
    ];
    assert_eq!(outputs.contents("success"), json!(expected));
    outputs.failed(&[("invalid", "the response is not JSON"), ("invalid", "not a JSON object")]);
}

#[test]
fn a_records_values_stay_data_in_the_url_and_headers() {
    let server = Server::start(|_| Answer::status(200));
    let with = json!({"url": server.url.clone() + "/users/{{id}}?q={{id}}&v=1", "headers": {"X-Note": "for {{$key}}"}});
    let record =
        |id: &str, key: &str| json!({"content": "not JSON", "key": key, "attributes": {"id": id}});
    let records = [
        record("a/b?c&d=é #", "ann"),
        record("..", "k"),
        record("", "k"),
        record("1", "a\r\nb: c"),
        json!(""),
    ];
    let outputs = http(&server.url, with).run(records);

    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    let encoded = "a%2Fb%3Fc%26d%3D%C3%A9%20%23";
    assert_eq!(request.target, format!("/users/{encoded}?q={encoded}&v=1"));
    assert_eq!(request.headers["x-note"], "for ann");
    let messages = [
        r#"is "..", which"#,
        r#"is "", which"#,
        "header x-note: it would hold a line break",
        "`id` is missing",
    ];
    outputs.failed(&messages.map(|message| ("invalid", message)));
}

#[test]
fn requests_run_side_by_side_but_one_at_a_time_for_a_key() {
    // With `order: key`, a1 ends only after c1, which is behind it, has come. a2 must wait for a1.
    for (order, last_with_a1) in [("key", "c1"), ("any", "a2")] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let server = Server::start(move |request| {
            log.lock().unwrap().push(request.body.clone());
            if request.body == "a1" {
                wait_until("a later request", || {
                    log.lock().unwrap().iter().any(|body| body == last_with_a1)
                });
                log.lock().unwrap().push("a1 ends".into());
            }
            Answer::status(200)
        });
        let records = [keyed("a", "a1"), keyed("b", "b1"), keyed("c", "c1"), keyed("a", "a2")];
        let outputs =
            http(&server.url, json!({"url": server.url})).set("order", json!(order)).run(records);
        assert_eq!(outputs.contents("success"), json!(["a1", "b1", "c1", "a2"]));
        let place = |event| seen.lock().unwrap().iter().position(|seen| seen == event).unwrap();
        assert_eq!(place("a1 ends") < place("a2"), order == "key");
    }
}

#[test]
fn an_outage_counts_no_attempt_and_repeats_no_finished_request() {
    const OUTAGES: [u16; 6] = [401, 403, 429, 502, 503, 504];
    let server = Server::start(|request| match OUTAGES.get(request.repeats) {
        Some(&status) if request.body == "2" => Answer::status(status),
        _ => Answer::status(200),
    });
    let outputs = http(&server.url, json!({"url": server.url}))
        .set("attempts", json!(1))
        .run(["1", "2", "3"]);
    assert_eq!(outputs.failed(&[]).records("success").len(), 3);
    let mut bodies: Vec<_> = server.requests().into_iter().map(|request| request.body).collect();
    bodies.sort();
    assert_eq!(bodies.concat(), "122222223");
}

#[test]
fn a_request_that_timed_out_or_came_too_early_is_sent_again() {
    let server = Server::start(|request| match request.repeats {
        0 => Answer::status(request.body.parse().unwrap()),
        _ => Answer::status(200),
    });
    let outputs = http(&server.url, json!({"url": server.url})).run(["408", "425"]);
    assert_eq!(outputs.failed(&[]).records("success").len(), 2);
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn it_rests_for_as_long_as_retry_after_says() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let log = times.clone();
    let server = Server::start(move |request| {
        log.lock().unwrap().push(Instant::now());
        if request.repeats == 0 {
            Answer(429, "Retry-After: 2\r\n", String::new())
        } else {
            Answer::status(200)
        }
    });
    http(&server.url, json!({"url": server.url})).run(["1"]).failed(&[]);
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_millis(1900));
}

#[test]
fn it_waits_for_a_server_that_is_down_or_silent() {
    let port = free_port();
    let url = format!("http://127.0.0.1:{port}");
    let project =
        http(&url, json!({"url": url, "timeout": "1s"})).set("attempts", json!(1)).project(["1"]);
    let mut run = project.start();
    run.wait_for_log(&format!("cannot reach {url}"));
    let asked = AtomicUsize::new(0);
    let server = Server::on_port(port, move |request| {
        asked.fetch_add(1, SeqCst);
        wait_until("the first request to be given up", || {
            request.repeats > 0 || asked.load(SeqCst) > 1
        });
        Answer::status(200)
    });
    run.finish().succeeds();
    assert!(server.requests().len() > 1);
    assert_eq!(
        (project.lines("success.jsonl").len(), project.lines("failure.jsonl").len()),
        (1, 0)
    );
}

#[test]
fn a_server_that_is_not_allowed_is_never_asked() {
    let server = Server::start(|_| Answer::status(200));
    let project = Node::new("http", json!({"url": server.url})).project(["1"]);
    let mut run = project.start();
    run.wait_for_log("`allow.http` does not allow it");
    run.kill();
    assert!(server.requests().is_empty());
}

#[test]
fn a_dead_server_that_records_name_holds_up_only_its_own() {
    let (live, dead) =
        (Server::start(|_| Answer::status(200)), Server::start(|_| Answer::status(503)));
    let record = |server: &Server, content| json!({"content": content, "attributes": {"host": server.url[7..]}});
    let odd = json!({"content": "", "attributes": {"host": format!("{}/x?", &live.url[7..])}});
    let node = http(&live.url, json!({"url": "http://{{host}}/hook"}))
        .set("allow", json!({"http": [live.url, dead.url]}));
    let outputs = node.run([record(&dead, "1"), record(&live, "2"), odd, record(&live, "3")]);
    assert_eq!(outputs.contents("success"), json!(["2", "3"]));
    outputs.failed(&[("transient", "answered 503"), ("invalid", "cannot stand there")]);
}

#[test]
fn a_bad_url_or_header_is_refused() {
    let url = "http://127.0.0.1";
    http(url, json!({"url": "127.0.0.1/{{id}}"})).is_refused("`url`: the URL");
    http(url, json!({"url": "http://127.0.0.1/{{id"})).is_refused("with no `}}`");
    http(url, json!({"url": url, "headers": {"Host": "x"}}))
        .is_refused("`headers.Host` cannot be set");
    http(url, json!({"url": url, "requests": 33})).is_refused("`requests` is at most 32");
    http(url, json!({"url": url, "timeout": "0s"})).is_refused("must be longer than 0");
}

#[test]
fn a_filter_that_starts_with_a_variable_may_read_the_content_too() {
    let server = Server::start(|_| Answer::status(200));
    let with = json!({"url": server.url.clone() + "/{{$key + .id}}"});
    http(&server.url, with).run([keyed("k", r#"{"id": "7"}"#)]);
    assert_eq!(server.requests()[0].target, "/k7");
}
