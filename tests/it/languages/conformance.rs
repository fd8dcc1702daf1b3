//! The same behaviour from the same plugin in five languages. Most cases are in the suite's YAML files.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use headrace_tests::{Finished, Project, free_port, repository};

use super::conformance_plugin;

/// `headrace try` of the conformance plugin.
pub fn try_plugin(language: &str, options: &[&str], input: &str) -> Finished {
    let (project, plugin) = (Project::new(), conformance_plugin(language));
    let mut running = project.spawn(&[&["try", &plugin], options].concat());
    running.send(input);
    running.finish()
}

for_languages!(all_cases_pass: c, go, js, python, rust);
fn all_cases_pass(language: &str) {
    let suite = repository().join("tests/conformance").display().to_string();
    Project::new()
        .headrace(&["test", &suite, "--plugin", &conformance_plugin(language)])
        .succeeds();
}

for_languages!(a_trap_names_the_authors_line: c, go, js, python, rust);
fn a_trap_names_the_authors_line(language: &str) {
    let (file, place) = match language {
        "c" => ("processor.c", "processor.c: obey: "),
        "go" => ("processor.go", "processor.go:"),
        "js" => ("processor.ts", "processor.ts:"),
        "python" => ("processor.py", "File \"processor.py\", line "),
        _ => ("src/lib.rs", "src/lib.rs:"),
    };
    let source =
        fs::read_to_string(repository().join("tests/conformance").join(language).join(file))
            .unwrap();
    let line = 1 + source.lines().position(|line| line.contains("trap on purpose")).unwrap();
    try_plugin(language, &["--with=action=obey"], "trap\n")
        .exits(1)
        .says(&format!("{place}{line}"));
}

#[test]
fn a_plain_go_error_is_a_trap_that_names_its_function() {
    let run = try_plugin("go", &["--with=action=obey"], "plain\n");
    run.exits(1).says("failure: trap").says("a plain error").says("obey");
}

for_languages!(claiming_stops_at_half_the_limits: c, go, js, python, rust);
fn claiming_stops_at_half_the_limits(language: &str) {
    // Whole, the first batch would take 12.5 s, and the second would put out 100,000 bytes.
    let (sleeps, letters) = (["sleep"; 125].join(", "), ["{key: null}"; 10].join(", "));
    let cases = format!(
        "plugin: {plugin}
cases:
  - name: time
    with: {{action: obey}}
    settings: {{limits: {{time: 12s}}}}
    input: [{sleeps}]
    expect: {{output: {{success: [{sleeps}]}}, rollbacks: 0}}
  - name: output
    with: {{action: copy}}
    settings: {{limits: {{output: 64KiB}}}}
    input: [{large}]
    expect: {{output: {{success: [{letters}]}}, rollbacks: 0}}
",
        plugin = conformance_plugin(language),
        large = vec!["x".repeat(10_000); 10].join(", "),
    );
    Project::new().write("limits.test.yaml", cases).headrace(&["test"]).succeeds();
}

for_languages!(large_content_is_streamed: c, go, js, python, rust);
fn large_content_is_streamed(language: &str) {
    let plugin = conformance_plugin(language);
    let project = Project::with_flow(&format!(
        "
        sources:
          lines: {{file: {{path: in.txt}}}}
        defaults: {{limits: {{output: 6MiB, time: 2m}}, attempts: 1}}
        processors:
          grow: {{from: lines, plugin: {plugin}, with: {{action: grow, count: 100}}, drop: [other]}}
          copy: {{from: grow, plugin: {plugin}, with: {{action: copy}}, drop: [other]}}
          measure: {{from: copy, plugin: {plugin}, with: {{action: measure}}, drop: [other]}}
        sinks:
          out: {{from: measure, file: {{path: '-'}}}}"
    ));
    project.write_lines("in.txt", ["x".repeat(99_999) + ",", "a,b".to_owned()]);
    assert_eq!(project.run().succeeds().stdout, "10000000 100\n300 100\n");
}

/// The records are over a gigabyte. To reach a limit is a trap, which would start a new instance,
/// and only an instance that has seen every record says how many there were.
#[test]
fn memory_stays_flat_over_5000_full_batches() {
    let nodes = [("c", 8), ("go", 32), ("js", 160), ("python", 48), ("rust", 8)].into_iter().map(
        |(language, mebibytes)| {
            format!(
                "  {language}:
    from: lines
    plugin: {plugin}
    with: {{action: churn, count: 5000000}}
    batch: {{records: 1000}}
    limits: {{memory: {mebibytes}MiB, time: 2m}}
    drop: [success]
",
                plugin = conformance_plugin(language)
            )
        },
    );
    let project = Project::with_flow(&format!(
        "provenance: false
sources:
  lines: {{file: {{path: '-'}}}}
processors:
{}sinks:
  out: {{from: [c.other, go.other, js.other, python.other, rust.other], file: {{path: '-'}}}}",
        nodes.collect::<String>()
    ));
    let (mut running, batch) = (project.start(), ("x".repeat(233) + "\n").repeat(1000));
    for _ in 0..5000 {
        running.send(&batch);
    }
    let run = running.finish().succeeds();
    assert_eq!(run.stdout, "5000000\n".repeat(5), "{run}");
}

for_languages!(json_is_read_after_a_byte_order_mark: go, js, python, rust);
fn json_is_read_after_a_byte_order_mark(language: &str) {
    let cases = format!(
        r#"plugin: {plugin}
cases:
  - name: json
    with: {{action: rewrite}}
    input: ["\uFEFF[ \"é\" ]\r\n", "[\"a\"] ", "[", "[]]"]
    expect: {{output: {{success: ['["é"]', '["a"]'], failure: [{{error: {{kind: invalid}}}}, {{error: {{kind: invalid}}}}]}}}}
"#,
        plugin = conformance_plugin(language),
    );
    Project::new().write("json.test.yaml", cases).headrace(&["test"]).succeeds();
}

for_languages!(a_pure_package_is_built_in: js, python);
fn a_pure_package_is_built_in(language: &str) {
    assert_eq!(
        try_plugin(language, &["--with=action=package"], "HeadRace\n").succeeds().stdout,
        "head_race\n"
    );
}

/// An HTTP server. `answer` gets the method, the path and the length of the body; `None` never answers.
pub fn serve(listener: TcpListener, answer: fn(&str, &str, usize) -> Option<(u16, String)>) {
    thread::spawn(move || {
        let mut waiting = Vec::new();
        for stream in listener.incoming() {
            let mut reader = BufReader::new(stream.unwrap());
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(start) = head.first() else { continue };
            let length = head.iter().find_map(|line| {
                line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
            });
            let received =
                reader.by_ref().take(length.unwrap_or(0)).read_to_end(&mut Vec::new()).unwrap();
            let start: Vec<_> = start.split(' ').collect();
            match answer(start[0], start[1], received) {
                Some((status, body)) => {
                    let head = format!(
                        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}",
                        body.len()
                    );
                    write!(reader.get_mut(), "{head}\r\n\r\n{body}").ok();
                }
                None => waiting.push(reader),
            }
        }
    });
}

for_languages!(network_errors_are_transient: js, python, rust);
fn network_errors_are_transient(language: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let up = format!("http://{}", listener.local_addr().unwrap());
    let down = format!("http://127.0.0.1:{}", free_port());
    serve(listener, |method, path, length| {
        Some((path[1..].parse().ok()?, format!("{method} {length} é")))
    });
    let fetch = |url: &str, allowed: &str, option: &str, input: &str| {
        let (url, allow) =
            (format!("--with=text={url}/"), format!("--set=allow={{http: ['{allowed}']}}"));
        try_plugin(language, &["--with=action=fetch", &url, &allow, option], input)
    };
    let get = "--with=flag=false";

    assert_eq!(fetch(&up, &up, get, "200\n").succeeds().stdout, "GET 0 é\n");
    assert_eq!(fetch(&up, &up, "--with=flag=true", "200\n").succeeds().stdout, "POST 10000 é\n");
    fetch(&up, &up, get, "404\n").exits(1).says("failure: invalid");
    fetch(&up, &up, get, "503\n").exits(1).says("failure: transient");
    fetch(&down, &down, get, "200\n").exits(1).says("failure: transient");
    fetch(&up, &down, get, "200\n").exits(1).says("failure: transient").says("allow");
    fetch(&up, &up, "--set=limits={time: 25s}", "silent\n").exits(1).says("failure: transient");
}
