//! How the `http` plugin reads a response's body: compressed, in another charset, too large or cut short.

use std::collections::HashMap;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_tests::Project;
use serde_json::{Value, json};

use super::http::http;
use super::server::{Answer, Server};
use super::{Node, Outputs};

/// "Zürich", from Python's `zlib.compress`.
const DEFLATED: &str = "eJyLOrynKDM5AwAO7AOA";
/// "Zürich, Zürich, Zürich, Zürich", from Node's `zlib.brotliCompressSync`.
const BROTLI: &str = "GyEA+B2pV580dA2iJccrx9KGiwUt+AkGzi8B";

/// A name, and the status, headers and body of the answer to the record with that name.
type Case = (&'static str, u16, &'static str, Vec<u8>);

fn compressed(program: &str, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let folder = Project::new();
    let file = folder.write("plain", bytes).path("plain");
    let output = Command::new(program).arg("-c").arg(file).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn chunked(bytes: usize) -> Vec<u8> {
    format!("{bytes:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(bytes)).into()
}

/// Posts a record for each case, and returns the outputs and the names that the server was sent.
fn post(cases: &[Case], into: Value, adjust: fn(Node) -> Node) -> (Outputs, Vec<String>) {
    let answers: HashMap<_, _> = cases.iter().map(|case| (case.0, case.clone())).collect();
    let server = Server::start(move |request| {
        let (_, status, headers, body) = answers[&request.target[1..]].clone();
        Answer(status, headers, body)
    });
    let mut with = json!({"url": server.url.clone() + "/{{.name}}"});
    if !into.is_null() {
        with["into"] = into;
    }
    let records = cases.iter().map(|case| json!({"name": case.0}).to_string());
    let outputs = adjust(http(&server.url, with)).run(records);
    let mut names: Vec<_> = server.requests().iter().map(|it| it.target[1..].to_owned()).collect();
    names.sort();
    (outputs, names)
}

fn answers(outputs: &Outputs) -> Value {
    let answer = |record: &Value| {
        serde_json::from_str::<Value>(record["content"].as_str().unwrap()).unwrap()["answer"].take()
    };
    outputs.records("success").iter().map(answer).collect()
}

#[test]
fn a_compressed_answer_is_decompressed_or_refused() {
    let decoded = |text| BASE64_STANDARD.decode(text).unwrap();
    let halves = |program| [compressed(program, "Zür"), compressed(program, "ich")].concat();
    let (gzip, zstd) = ("Content-Encoding: gzip\r\n", "Content-Encoding: zstd\r\n");
    let json = "Content-Encoding: GZIP\r\nContent-Type: application/json\r\n";
    let mut damaged = compressed("zstd", "Zürich");
    *damaged.iter_mut().rfind(|byte| **byte == b'Z').unwrap() = b'B';
    let cases = [
        ("json", 200, json, compressed("gzip", r#"{"city": "Zürich"}"#)),
        ("members", 200, gzip, halves("gzip")),
        ("frames", 200, zstd, halves("zstd")),
        ("deflate", 200, "Content-Encoding: deflate\r\n", decoded(DEFLATED)),
        ("brotli", 200, "Content-Encoding: br\r\n", decoded(BROTLI)),
        ("both", 200, "Content-Encoding: zstd, gzip\r\n", compressed("gzip", halves("zstd"))),
        ("identity", 200, "Content-Encoding: identity\r\n", "Zürich".into()),
        ("empty", 200, gzip, Vec::new()),
        ("cut", 200, gzip, compressed("gzip", "Zürich")[..20].into()),
        ("damaged", 200, zstd, damaged),
        ("unknown", 200, "Content-Encoding: compress\r\n", "?".into()),
        ("huge", 200, gzip, compressed("gzip", vec![b' '; 1 << 20]).repeat(65)),
        ("refused", 422, gzip, compressed("gzip", "no such city")),
    ];
    let (outputs, _) = post(&cases, json!("answer"), |node| node);
    let (city, cities) = ("Zürich", ["Zürich"; 4].join(", "));
    assert_eq!(
        answers(&outputs),
        json!([{"city": city}, city, city, city, cities, city, city, null])
    );
    outputs.failed(&[
        ("invalid", "its checksum is wrong"),
        ("invalid", "cannot be decompressed"),
        ("invalid", "unknown content encoding `compress`"),
        ("invalid", "larger than 64 MiB when it is decompressed"),
        ("invalid", "422 Unprocessable Entity: no such city"),
    ]);
}

#[test]
fn an_answer_is_read_in_its_charset_or_refused() {
    let latin = "Content-Type: text/plain; charset=ISO-8859-1\r\n";
    let latin_json = "Content-Type: application/json;Charset=\"latin1\"\r\n";
    let wide = "\"Zurich\"".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases = [
        ("latin", 200, latin, b"Z\xfcrich".into()),
        ("latin-json", 200, latin_json, b"\"Z\xfcrich\"".into()),
        ("mislabelled-json", 200, latin_json, "\"Zürich\"".into()),
        ("marked", 200, "", "\u{feff}Zürich".into()),
        ("wide", 200, "Content-Type: application/json; charset=utf-16le\r\n", wide),
        (
            "kanji",
            200,
            "Content-Type: text/html; charset=Shift_JIS\r\n",
            b"\x93\x8c\x8b\x9e".into(),
        ),
        ("unlabelled", 200, "Content-Type: text/plain\r\n", b"Z\xfcrich".into()),
        ("unknown", 200, "Content-Type: text/plain; charset=cp037\r\n", b"\xe9".into()),
        ("refused", 404, latin, b"no Z\xfcrich".into()),
    ];
    let (outputs, _) = post(&cases, json!("answer"), |node| node);
    assert_eq!(
        answers(&outputs),
        json!(["Zürich", "Zürich", "Zürich", "Zürich", "Zurich", "東京"])
    );
    outputs.failed(&[
        ("invalid", "the response is not UTF-8 text"),
        ("invalid", "unknown charset `cp037`"),
        ("invalid", "404 Not Found: no Zürich"),
    ]);
}

#[test]
fn a_record_whose_answer_is_too_large_is_sent_once() {
    let cases = [
        ("announced", 200, "Content-Length: 99999999999\r\n", vec![b'x'; 100]),
        ("chunked", 200, "Transfer-Encoding: chunked\r\n", chunked(2 << 20)),
        ("headers", 200, "X-Many: 1\r\n".repeat(200).leak(), Vec::new()),
        ("refused", 400, "Transfer-Encoding: chunked\r\n", chunked(2 << 20)),
    ];
    let limited = |node: Node| node.set("limits", json!({"time": "600s", "output": "1MiB"}));
    let always = [("invalid", "the response's headers are too large"), ("invalid", "answered 400")];

    let (delivered, sent) = post(&cases, Value::Null, limited);
    assert_eq!(sent, cases.each_ref().map(|case| case.0));
    assert_eq!(delivered.failed(&always).records("success").len(), 2);

    let (enriched, sent) = post(&cases, json!("answer"), limited);
    assert_eq!(sent, cases.each_ref().map(|case| case.0));
    let unread = [
        ("invalid", "answered 200 OK: the response is larger than 64 MiB"),
        ("invalid", "answered 200 OK: the response is larger than the node's `limits.output`"),
    ];
    enriched.failed(&[always, unread].concat());
}

#[test]
fn an_answer_past_the_default_limit_fails_its_record_without_a_trap() {
    let cases = [("large", 200, "Transfer-Encoding: chunked\r\n", chunked(65 << 20))];
    let (outputs, sent) = post(&cases, json!("answer"), |node| node);
    outputs.failed(&[("invalid", "the response is larger than")]);
    assert_eq!(sent, ["large"]);
}

#[test]
fn an_answer_that_always_breaks_off_uses_up_the_records_attempts() {
    let cases = [("cut", 200, "Content-Length: 100\r\n", "short".into())];
    let (outputs, sent) = post(&cases, Value::Null, |node| node.set("attempts", json!(2)));
    outputs.failed(&[("transient", "answered 200 OK: the response broke off")]);
    assert_eq!(sent, ["cut", "cut"]);
}

#[test]
fn a_record_that_is_too_large_to_send_fails_alone() {
    let server = Server::start(|_| Answer::status(200));
    let outputs = http(&server.url, json!({"url": server.url}))
        .set("limits", json!({"time": "600s", "output": "64KiB"}))
        .run(["x".repeat(100_000), "small".into()]);
    outputs.failed(&[("invalid", "the request is larger than the node's `limits.output`")]);
    assert_eq!(outputs.contents("success"), json!(["small"]));
}
