//! The `http` source, with curl as its client.

use std::process::Command;

use headrace_tests::{PATIENCE, Project, Running};

use super::shell;

const LINES: &str = "Content-Type: application/x-ndjson";
const TOKEN: &str = "Authorization: Bearer sesame";

fn receiving(settings: &str, top: &str) -> Project {
    Project::with_flow(&format!(
        "
        sources:
          input:
            http: {{listen: '127.0.0.1:0', {settings}}}
        sinks:
          output:
            from: input
            queue: {{durable: true}}
            yield: 100ms
            file: {{path: out/records.jsonl, format: envelope}}
        {top}
        "
    ))
}

struct Client {
    url: String,
}

impl Client {
    fn of(run: &mut Running) -> Self {
        let log = run.wait_for_log("listening on ").stderr();
        let address = log.split("listening on ").nth(1).unwrap().split_whitespace().next().unwrap();
        Self { url: format!("{address}/events") }
    }

    /// The response's body, a space and its status.
    fn post(&self, headers: &[&str], body: impl AsRef<[u8]>) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "-w",
            " %{http_code}",
            "--data-binary",
            "@-",
            &self.url,
        ]);
        let mut curl = Running::start(curl.args(headers.iter().flat_map(|header| ["-H", header])));
        curl.send(body);
        curl.finish().succeeds().stdout
    }
}

fn contents(project: &Project) -> Vec<String> {
    let records = project.json_lines("out/records.jsonl");
    records.iter().map(|record| record["content"].as_str().unwrap().into()).collect()
}

#[test]
fn what_was_acknowledged_survives_a_kill() {
    let project = receiving("", "");
    // A file in place of its folder keeps the sink down.
    let mut run = project.write("out", "").start();
    let client = Client::of(&mut run);
    assert_eq!(client.post(&["Content-Type: text/plain"], "one\nrecord"), r#"{"records":1} 200"#);
    assert_eq!(client.post(&[LINES], "a\r\n\nb"), r#"{"records":2} 200"#);
    run.kill();

    std::fs::remove_file(project.path("out")).unwrap();
    let mut run = project.start();
    run.wait_until("the records", || contents(&project) == ["one\nrecord", "a", "b"]);
    let attributes = &project.json_lines("out/records.jsonl")[0]["attributes"];
    assert_eq!([&attributes["http.path"], &attributes["mime.type"]], ["/events", "text/plain"]);
    run.stop().succeeds();
}

#[test]
fn a_refused_request_leaves_no_record() {
    let project = receiving("token: sesame, max-body: 300KB", "");
    let mut run = project.start();
    let client = Client::of(&mut run);
    let large = vec![b'x'; 300_001];
    let cases: [(&[&str], &[u8], &str); 7] = [
        (&[], b"x", "401"),
        (&["Authorization: Bearer sesam"], b"x", "401"),
        (&[TOKEN, "Expect: 100-continue"], &large, "413"),
        (&[TOKEN, "Transfer-Encoding: chunked"], &large, "413"),
        (&[TOKEN, LINES], &b"1\n".repeat(100_001), "413"),
        (&[TOKEN, LINES], b"good\n\xff\n", "400"),
        (&[TOKEN, "Content-Encoding: br"], b"x", "415"),
    ];
    for (headers, body, status) in cases {
        let answer = client.post(headers, body);
        assert!(answer.ends_with(status), "{headers:?}: {answer}");
    }
    assert!(client.post(&[TOKEN], "taken").ends_with("200"));
    run.wait_until("the one record", || contents(&project) == ["taken"]);
}

#[test]
fn a_compressed_body_is_taken_whole_or_not_at_all() {
    let project = receiving("max-body: 300KB", "");
    let mut run = project.start();
    let client = Client::of(&mut run);
    let post = |coding: &str, script: &str| {
        shell(&project, &format!("{{ {script}; }} >body"));
        client.post(&[LINES, &format!("Content-Encoding: {coding}")], project.bytes("body"))
    };
    let zlib = "python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(b\"d\"))'";
    let cases = [
        ("gzip", "seq 999 | gzip | head -c -4".to_owned(), "400"),
        ("gzip", "echo plain".into(), "400"),
        ("zstd", "seq 999 | zstd | head -c -1".into(), "400"),
        ("deflate", format!("{zlib} | head -c -4"), "400"),
        ("gzip", "head -c 300001 /dev/zero | gzip".into(), "413"),
        ("zstd", "head -c 50M /dev/zero | zstd".into(), "413"),
        ("gzip, gzip", "echo x | gzip | gzip".into(), "415"),
        ("GZIP", "echo a | gzip; echo b | gzip".into(), "200"),
        ("zstd", "echo c | zstd".into(), "200"),
        ("deflate", zlib.into(), "200"),
    ];
    for (coding, script, status) in cases {
        let answer = post(coding, &script);
        assert!(answer.ends_with(status), "{script}: {answer}");
    }
    run.wait_until("the records", || contents(&project) == ["a", "b", "c", "d"]);
}

#[test]
fn a_small_body_that_makes_huge_records_is_refused() {
    let project = receiving("format: csv", "");
    let mut run = project.start();
    let body = "n".repeat(10_000) + &"\n1".repeat(10_000);
    let answer = Client::of(&mut run).post(&[], body);
    assert!(answer.contains("send fewer") && answer.ends_with("413"), "{answer}");
}

#[test]
fn while_nothing_can_be_stored_one_request_waits_and_the_next_is_turned_away() {
    let project = receiving("", "in-flight: 1MiB");
    let mut run = project.start();
    let client = Client::of(&mut run);
    let database = rusqlite::Connection::open(project.path(".headrace/flow/headrace.db")).unwrap();
    database.busy_timeout(PATIENCE).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();

    let (sender, answers) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| sender.send(client.post(&[], vec![b'x'; 2 << 20])));
        }
        let first = answers.recv_timeout(PATIENCE).unwrap();
        drop(database);
        assert!(first.ends_with("429"), "{first}");
        assert_eq!(answers.recv_timeout(PATIENCE).unwrap(), r#"{"records":1} 200"#);
    });
    run.wait_until("the record", || contents(&project).len() == 1);
}

#[test]
fn without_a_token_a_web_page_cannot_post() {
    let project = receiving("", "");
    let mut run = project.start();
    let answer = Client::of(&mut run).post(&["Origin: http://localhost"], "x");
    assert!(answer.ends_with("403"), "{answer}");
}

#[test]
fn a_reader_that_is_not_durable_is_refused() {
    let project = Project::with_flow(&super::flow("http: {}", "file: {path: out.txt}"));
    project.headrace(&["check", "flow.yaml"]).exits(2).says("durable");
}

#[test]
fn the_sink_for_a_flows_failures_need_not_be_durable() {
    let project = Project::with_flow(
        "
        failures: failed
        sources:
          input: {http: {}}
        sinks:
          output: {from: input, file: {path: out.txt}, queue: {durable: true}}
          failed: {file: {path: failed.txt}}
        ",
    );
    project.headrace(&["check", "flow.yaml"]).exits(0);
}
