//! What `${...}` stands for reaches no log, error, provenance or API, and other messages stay whole.

use headrace_tests::{Project, Running, free_port};
use serde_json::{Value, json};

use super::{Host, RUN, node};
use crate::plugins::server::{Answer, Server};
use crate::probe;

/// Each of the secrets has this in it, in every spelling.
const TELLTALE: &str = "s3cr3t";

#[track_caller]
fn assert_masked(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(TELLTALE), "{text}");
}

#[test]
fn a_server_that_echoes_the_url_and_the_headers_gives_no_secret_away() {
    let server = Server::start(|request| {
        let status = if request.body == "down" { 503 } else { 400 };
        let (key, token) = (&request.headers["x-key"], &request.headers["x-token"]);
        let encoded = key.replace('/', "%2f").replace('"', "%22");
        Answer::json(status, json!([request.target, key, encoded, token.split(' ').nth(1)]))
    });
    let project = Project::with_flow(&format!(
        "
        sources:
          input: {{file: {{path: '-'}}}}
        processors:
          post:
            from: input
            plugin: http
            with:
              method: POST
              url: ${{HOOK}}
              headers: {{x-key: '${{KEY}}', x-token: '${{file:token}}'}}
            allow: {}
            drop: [success]",
        server.allow()
    ));
    project.write("token", format!("Bearer t0ken-{TELLTALE}\n"));
    let mut run = project.command(&RUN);
    run.args(["--log-level", "debug", "--drain", "1ms"]).env("KEY", format!("k/\"{TELLTALE}"));
    let mut host = Host::start_by(run.env("HOOK", format!("{}/in?sig=a-{TELLTALE}", server.url)));

    host.process.send("bad\n");
    let listed = host.wait_for("failures", |listed| listed["failures"][0].is_object());
    let message = r#"["/in?${HOOK}","${KEY}","${KEY}","${file:token}"]"#;
    let stored = listed["failures"][0]["record"]["attributes"]["error.message"].as_str().unwrap();
    assert!(stored.starts_with(&server.url) && stored.ends_with(message), "{stored}");
    let origin = listed["failures"][0]["origin"].as_str().unwrap().replace(' ', "%20");
    let trace = format!("trace?record={origin}");
    assert_masked(host.wait_for(&trace, |trace| trace.to_string().contains("${KEY}")));

    host.process.send("down\n");
    let says_why = |status: &Value| node(status, "post")["condition"].to_string().contains("503");
    assert_masked(host.wait_for("status", says_why));
    assert_masked(host.get("/api/v1/nodes/post").body);
    assert_masked(host.process.stop().says(message));
    assert_eq!(server.requests()[0].target, format!("/in?sig=a-{TELLTALE}"));
}

#[test]
fn a_variable_that_a_plugin_is_allowed_to_read_is_masked_too() {
    let project = probe::project("allow: {env: [API_KEY]}");
    let key = format!("key-{TELLTALE}");
    let mut run = Running::start(project.command(&["run", "flow.yaml"]).env("API_KEY", &key));
    run.send(format!("log the key is {key}\n"));
    assert_masked(run.finish().succeeds().says("the key is ${API_KEY}"));
}

#[test]
fn a_sinks_refusals_and_outages_are_masked() {
    let project = Project::with_flow(
        "
        sources:
          input: {file: {path: '-'}}
        sinks:
          taken: {from: input, file: {path: out, format: whole, name: '${NAME}'}}
          down: {from: input, sql: {url: 'sqlite:a.db', table: t, setup: 'DELETE FROM ${NAME}'}}
        ",
    );
    let name = format!("name_{TELLTALE}");
    project.write(&format!("out/{name}"), "other content");
    let mut host = Host::start_by(project.command(&RUN).args(["--drain", "1ms"]).env("NAME", name));
    host.process.send("{}\n");
    assert_masked(host.wait_for("failures", |listed| listed.to_string().contains("`${NAME}`")));
    assert_masked(host.wait_for("status", |status| status.to_string().contains("table: ${NAME}")));
    assert_masked(host.process.stop());
}

#[test]
fn what_a_connector_logs_by_itself_is_masked_and_its_places_are_not() {
    let project = Project::with_flow(
        "
        sources:
          input: {file: {path: '-'}}
        sinks:
          output:
            from: input
            kafka: {brokers: '${BROKERS}', topic: t, config: {client.id: '${CLIENT}', debug: broker}}
        ",
    );
    let brokers = format!("127.0.0.1:{}", free_port());
    for format in ["text", "json"] {
        let mut run =
            project.command(&["run", "flow.yaml", "--drain", "1ms", "--log-format", format]);
        run.args(["--log-level", "debug"]).env("CLIENT", format!("id-{TELLTALE}"));
        let mut run = Running::start(run.env("BROKERS", &brokers));
        run.send("one\n").wait_for_log("${CLIENT}").wait_for_log(&brokers);
        let log = run.kill().stderr;
        assert!(
            format == "text" || log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok())
        );
        assert_masked(log);
    }
}

#[test]
fn a_refused_flow_does_not_quote_a_secret_in_the_wrong_place() {
    let project = Project::with_flow(
        "
        sources:
          input: {file: {path: '-'}}
        sinks:
          output: {from: input, sftp: {host: 127.0.0.1, user: me, key: '${file:id}'}}
        ",
    );
    project.write("id", format!("-----BEGIN KEY-----\n{TELLTALE}\n-----END KEY-----\n"));
    assert_masked(project.headrace(&["check", "flow.yaml"]).exits(2).says("${file:id}"));
}

#[test]
fn short_values_defaults_and_the_names_of_places_stay_as_they_are() {
    let project = Project::with_flow(
        r#"
        sources:
          input: {file: {path: '${INPUT}'}}
        processors:
          check:
            from: input
            plugin: jq
            with: {filter: 'error("${N} of 100 in ${HEADRACE_UNSET:-eu-west-1} at 12")'}
            concurrency: ${WORKERS}
            drop: [success]
        "#,
    );
    project.write("orders-2025.txt", "{}\n");
    let mut run = project.command(&["run", "flow.yaml"]);
    run.envs([("INPUT", "orders-2025.txt"), ("N", "1"), ("WORKERS", "12")]);
    let run = Running::start(&mut run).finish().exits(3);
    run.says("1 of 100 in eu-west-1 at 12").says("origin=orders-2025.txt:1");
}
