//! What a plugin says: no secrets, no forged lines, no escape codes.

use std::net::TcpListener;
use std::thread;

use headrace_tests::Running;

use super::{failures, obey_with};
use crate::probe;

/// Every way in which a plugin's words reach an operator.
const CHANNELS: [&str; 6] = ["log", "print", "eprint", "yield", "fail", "panic"];
const TOKEN: &str = "hunter2-s3cr3t";

/// Has each channel say its own name and `text`. Returns the log and the failed records' messages.
fn say(text: &str, arguments: &[&str]) -> (String, Vec<String>) {
    let project = probe::project(&format!("attempts: 1, backoff: 10ms, with: {{token: {TOKEN}}}"));
    let mut run = Running::start(project.command(&["run", "flow.yaml"]).args(arguments));
    for channel in CHANNELS {
        run.send(format!("{channel} {channel}-said {text}\n"))
            .wait_for_log(&format!("{channel}-said"));
    }
    let log = run.finish().succeeds().stderr;
    (log, failures(&project).into_iter().map(|[.., message]| message).collect())
}

#[test]
fn a_secret_property_reaches_no_log_and_no_error() {
    let (log, messages) = say("TOKEN", &["--log-level", "debug"]);
    assert!(!log.contains(TOKEN), "{log}");
    assert!(
        CHANNELS.iter().all(|channel| log.contains(&format!("{channel}-said <secret>"))),
        "{log}"
    );
    assert!(messages.len() == 2 && messages.iter().all(|text| text.ends_with("-said <secret>")));
}

#[test]
fn a_secret_property_is_not_shown_when_the_plugin_fails_to_start() {
    for start in ["refuse", "panic"] {
        let project = probe::project(&format!("with: {{token: {TOKEN}, start: {start}}}"));
        let check =
            project.headrace(&["check", "flow.yaml"]).exits(2).says(r#""token":"<secret>""#);
        assert!(!check.stderr.contains(TOKEN), "{check}");
    }
}

/// The server hangs up at once, so the connectors have something to complain of.
#[test]
fn a_connector_that_cannot_log_in_does_not_show_its_password() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    thread::spawn(move || server.incoming().for_each(drop));
    let login = "security.protocol: sasl_plaintext, sasl.mechanism: PLAIN, sasl.username: me";
    for sink in [
        format!("sql: {{url: 'postgres://me:{TOKEN}@{address}/db', table: t}}"),
        format!(
            "kafka: {{brokers: '{address}', topic: t, config: {{{login}, sasl.password: {TOKEN}}}}}"
        ),
    ] {
        let project = probe::project("");
        project.flow(&probe::flow("").replace("file: {path: out}", &sink));
        let mut run =
            project.spawn(&["run", "flow.yaml", "--log-level", "debug", "--drain", "1ms"]);
        run.send("stamp {}\n").wait_for_log("node=out");
        let log = run.stop().stderr;
        assert!(!log.contains(TOKEN), "{log}");
    }
}

#[test]
fn the_plugin_itself_gets_the_secret() {
    let project = probe::project("with: {token: '${API_TOKEN}'}");
    obey_with(project.command(&["run", "flow.yaml"]).env("API_TOKEN", TOKEN), &["stamp TOKEN"]);
    assert_eq!(project.lines("out"), [format!("{TOKEN} 1 one")]);
}

#[test]
fn a_plugin_cannot_forge_a_line_or_send_an_escape_code() {
    let text = "\x1b[2J\u{9b}\rFORGED\\nFORGED ERROR the disk is full";
    let (log, _) = say(text, &[]);
    assert!(!log.contains(['\x1b', '\u{9b}', '\r']), "{log:?}");
    assert!(log.lines().all(|line| !line.starts_with("FORGED")), "{log}");
    assert!(log.contains("\n  | FORGED ERROR") && log.contains("node=probe"), "{log}");

    let (log, _) = say(text, &["--log-format", "json"]);
    for line in log.lines().filter(|line| line.contains("FORGED")) {
        assert_eq!(serde_json::from_str::<serde_json::Value>(line).unwrap()["node"], "probe");
    }
}
