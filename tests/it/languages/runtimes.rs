//! What a language's runtime would take from the system, or would get wrong only for some records.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use headrace_tests::Project;
use serde_json::Value;

use super::conformance::try_plugin;
use super::{build, lend_tools};

fn output(language: &str, action: &str, input: &str) -> String {
    try_plugin(language, &[&format!("--with=action={action}")], input).succeeds().stdout
}

for_languages!(any_time_zone_can_be_loaded: go, python);
fn any_time_zone_can_be_loaded(language: &str) {
    assert_eq!(
        output(language, "noon", "Europe/Oslo\nAsia/Kathmandu\nAmerica/St_Johns\n"),
        "2024-07-01T12:00:00+02:00\n2024-07-01T12:00:00+05:45\n2024-07-01T12:00:00-02:30\n"
    );
}

for_languages!(large_integers_in_json_keep_their_digits: go, js, python);
fn large_integers_in_json_keep_their_digits(language: &str) {
    let json = "[9007199254740993,{\"id\":[-123456789012345678901]},\"9007199254740993\",7,0.1234567890123456]\n";
    assert_eq!(output(language, "rewrite", json), json);
}

#[test]
fn go_reads_every_other_number_as_a_float() {
    let json = r#"{"any": 1, "list": [9007199254740991, 9007199254740993], "map": {"a": 1e30}, "kept": 2}"#;
    assert_eq!(output("go", "types", json), "float64 float64 json.Number float64 2\n");
}

for_languages!(a_response_is_decompressed_and_read_in_its_character_set: js, python);
fn a_response_is_decompressed_and_read_in_its_character_set(language: &str) {
    // printf 'caf\xe9' | gzip -n
    const BODY: &[u8] = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b\x4e\x4c\x7b\x09\x00\x1b\xb0\xb3\xab\x04\x00\x00\x00";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
        let kind = "content-type: text/plain; charset=ISO-8859-1\r\ncontent-encoding: gzip";
        write!(stream, "HTTP/1.1 200 OK\r\n{kind}\r\ncontent-length: {}\r\n\r\n", BODY.len())
            .unwrap();
        stream.write_all(BODY).unwrap();
    });
    let (text, allow) = (format!("--with=text={url}/"), format!("--set=allow={{http: ['{url}']}}"));
    let run = try_plugin(language, &["--with=action=fetch", &text, &allow], "menu\n");
    assert_eq!(run.succeeds().stdout, "café\n");
}

#[test]
fn a_null_pointer_traps_in_c() {
    try_plugin("c", &["--with=action=obey"], "null\n")
        .exits(1)
        .says("failure: trap")
        .says("in obey at");
}

#[test]
fn the_top_level_of_javascript_sees_the_clock_and_random_numbers_of_its_instance() {
    super::conformance_plugin("js");
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let [one, other]: [Value; 2] =
        [(); 2].map(|()| serde_json::from_str(&output("js", "started", "x\n")).unwrap());
    assert!(one["time"].as_u64().unwrap() >= now, "{one}");
    assert!(one["id"] != other["id"] && one["random"] != other["random"], "{one} {other}");
}

#[test]
fn javascript_does_not_ignore_a_locale_or_a_time_zone() {
    let code = "new Date(0).toLocaleString('de', {timeZone: 'Europe/Berlin'})\n";
    try_plugin("js", &["--with=action=evaluate"], code).exits(1).says("a plugin has no Intl");
}

#[test]
fn javascript_compares_text_as_an_engine_with_intl_does_or_throws() {
    let code =
        "['b', 'A1', 'B', 'a', 'a_', 'a-', 'A'].sort((a, b) => a.localeCompare(b)).join(' ')\n";
    assert_eq!(output("js", "evaluate", code), "a A a_ a- A1 b B\n");
    try_plugin("js", &["--with=action=evaluate"], "'ä'.localeCompare('b')\n")
        .exits(1)
        .says("a plugin has no Intl");
}

#[test]
fn javascript_imports_by_a_pattern() {
    assert_eq!(output("js", "word", "no\nde\n"), "hei\nhallo\n");
}

#[test]
fn a_javascript_import_that_could_only_trap_fails_the_build() {
    let project = Project::new();
    project.headrace(&["new", "greet", "--lang", "js"]).succeeds();
    lend_tools("js", &project.path("greet"));
    project.append("greet/processor.js", "export const tick = (record) => import(record.text);\n");
    build(&project.path("greet"))
        .exits(1)
        .says("processor.js:18")
        .says("Import each one by its name");
}
