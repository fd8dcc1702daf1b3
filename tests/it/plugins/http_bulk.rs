//! The `http` plugin's `bulk` and `results`.

use headrace_tests::OpenSearch;
use serde_json::{Value, json};

use super::http::http;
use super::server::{Answer, Server};
use super::tombstone;

fn keyed(key: &str, content: Value) -> Value {
    json!({"key": key, "content": format!("{content:#}")})
}

fn bodies(server: &Server) -> Vec<String> {
    server.requests().into_iter().map(|request| request.body).collect()
}

#[test]
fn opensearch_gets_what_it_can_take_and_the_rest_fails_alone() {
    let search = OpenSearch::start();
    search.ask("PUT", "/orders", r#"{"mappings": {"properties": {"n": {"type": "long"}}}}"#);
    let url = format!("{}/orders/_bulk", search.url);
    let with = json!({
        "url": url,
        "bulk": "lines",
        "item": "if . then {index: {_id: $key}}, . else {delete: {_id: $key}} end",
        "tombstones": "filter",
    });
    let mut records: Vec<_> = (0..3000).map(|n| keyed(&n.to_string(), json!({"n": n}))).collect();
    records[7] = keyed("7", json!({"n": "seven"}));
    // OpenSearch refuses a whole request for an id that is too long.
    records[2000] = keyed(&"x".repeat(600), json!({"n": 1}));
    records.extend([keyed("1", json!({"n": -1})), tombstone("2"), tombstone("never there")]);
    let outputs = http(&search.url, with).run(records);
    outputs.failed(&[
        ("invalid", r#"answered 400 for it: {"type":"mapper_parsing_exception""#),
        ("invalid", "answered 400 Bad Request"),
    ]);
    assert_eq!(outputs.records("success").len(), 3001);

    search.ask("POST", "/orders/_refresh", "");
    let found =
        search.ask("POST", "/orders/_search", r#"{"aggs": {"n": {"sum": {"field": "n"}}}}"#);
    assert_eq!(found["hits"]["total"]["value"], 2997);
    let sum = (0..3000).sum::<i32>() - 7 - 2000 - 2 - 2;
    assert_eq!(found["aggregations"]["n"]["value"], f64::from(sum));

    // A flow that puts its own requests together loses no item either, however short it has the answers made.
    for query in ["", "?filter_path=errors"] {
        let request = |n: &str| format!("{{\"index\":{{}}}}\n{{\"n\":{n}}}\n");
        let outputs = http(&search.url, json!({"url": format!("{url}{query}")}))
            .run([request("1"), request("1") + &request("\"one\"")]);
        let cause = if query.is_empty() { "mapper_parsing_exception" } else { "refused it" };
        outputs.failed(&[("invalid", cause)]);
        assert_eq!(outputs.contents("success"), json!([request("1")]));
    }
}

#[test]
fn only_what_was_turned_away_is_sent_again_and_a_key_keeps_its_order() {
    let server = Server::start(|request| {
        let items: Vec<String> = serde_json::from_str(&request.body).unwrap();
        let is_first = items.len() > 2;
        let result = |item: &String| match &**item {
            "busy" if is_first => json!(429),
            "flaky" if is_first => json!({"status": 500}),
            "bad" => json!({"status": false, "error": "no such user"}),
            _ => json!(true),
        };
        Answer::json(200, json!({"results": Value::from_iter(items.iter().map(result))}))
    });
    let with = json!({"url": server.url, "bulk": "array", "results": ".results[]"});
    let records = [("a", "busy"), ("b", "good"), ("c", "flaky"), ("d", "bad"), ("a", "later")];
    let outputs = http(&server.url, with).run(records.map(|(key, it)| keyed(key, json!(it))));
    outputs.failed(&[("invalid", "refused it: no such user")]);

    let bodies = bodies(&server);
    assert_eq!(bodies[0], r#"["busy","good","flaky","bad"]"#);
    let again = bodies[1..].iter().flat_map(|it| serde_json::from_str::<Vec<String>>(it).unwrap());
    let (flaky, of_a): (Vec<_>, Vec<_>) = again.partition(|item| item == "flaky");
    assert_eq!((flaky.len(), of_a), (1, vec!["busy".to_owned(), "later".to_owned()]));
    assert_eq!(
        outputs.column("success", "/attributes/invokehttp.status.code"),
        json!(vec!["200"; 4])
    );
}

#[test]
fn a_request_ends_at_another_url_and_at_its_size() {
    let server = Server::start(|_| Answer::status(204));
    let url = format!("{}/{{{{.to}}}}", server.url);
    let with = json!({"url": url, "bulk": "lines", "item": ".n // empty", "bulk-bytes": "6B"});
    let record = |(to, n): (&str, Value)| json!(json!({"to": to, "n": n}).to_string());
    let mut records: Vec<_> = [("a", 1), ("a", 2), ("b", 3), ("b", 4), ("b", 5), ("b", 12345678)]
        .map(|(to, n)| record((to, json!(n))))
        .into();
    records.extend([record(("b", Value::Null)), json!("not JSON"), tombstone("k")]);
    let outputs = http(&server.url, with).run(records);

    outputs.failed(&[("invalid", "not JSON")]);
    assert_eq!(outputs.records("success").len(), 8);
    assert_eq!(bodies(&server), ["1\n2\n", "3\n4\n5\n", "12345678\n"]);
    let [first, second, _] = &server.requests()[..] else { unreachable!() };
    assert_eq!((&*first.target, &*second.target), ("/a", "/b"));
    assert_eq!(first.headers["content-type"], "application/x-ndjson");
}

#[test]
fn an_answer_that_results_cannot_account_for_is_never_a_success() {
    let answers = [
        ("[true]", "gave 1 for 2"),
        ("[true, null]", "`results` gave null"),
        ("7", "Cannot iterate"),
        ("<html>", "the response is not JSON"),
    ];
    for (answer, message) in answers {
        let server = Server::start(move |_| Answer::json(200, answer));
        let with = json!({"url": server.url, "bulk": "array", "results": ".[]"});
        http(&server.url, with).run(["1", "2"]).failed(&[("invalid", message); 2]);
        assert_eq!(bodies(&server), ["[1,2]"]);
    }
}

#[test]
fn properties_that_do_not_go_together_are_refused() {
    let url = "http://127.0.0.1:1";
    for (mut with, message) in [
        (json!({"item": "."}), "are for requests with `bulk`"),
        (json!({"bulk": "lines", "into": "answer"}), "cannot go with `bulk`"),
        (json!({"bulk": "lines", "method": "GET"}), "needs the method POST"),
        (json!({"results": ".["}), "`results` is not a valid jq filter"),
    ] {
        with["url"] = json!(url);
        http(url, with).is_refused(message);
    }
}
