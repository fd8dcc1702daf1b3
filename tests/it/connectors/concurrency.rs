//! `concurrency` on a sink.

use headrace_tests::Project;
use headrace_tests::postgres::Postgres;
use headrace_tests::sshd::{Sshd, USER};
use serde_json::{Value, json};

use super::{named, row, writing};

fn with_three_instances(sink: &str, records: impl IntoIterator<Item = Value>) -> Project {
    let project = writing(sink, records);
    project.append("flow.yaml", "defaults: {concurrency: 3, order: any}\n");
    project
}

fn files() -> impl Iterator<Item = Value> {
    (0..30).map(|number| named(&format!("a/b/{number}"), "content"))
}

#[test]
fn postgres_is_written_on_that_many_connections_at_once() {
    let postgres = Postgres::start();
    // Each insert waits until three connections are inserting, so fewer would never finish.
    postgres.sql(
        "CREATE SEQUENCE arrived;
         CREATE FUNCTION meet() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             IF current_setting('test.met', true) IS NULL THEN
                 PERFORM set_config('test.met', 'yes', false), nextval('arrived');
                 WHILE (SELECT last_value FROM arrived) < 3 LOOP PERFORM pg_sleep(0.01); END LOOP;
             END IF;
             RETURN pg_backend_pid();
         END $$",
    );
    let setup = "CREATE TABLE IF NOT EXISTS t (id int, pid int DEFAULT meet())";
    let sink = format!("sql: {{url: '{}', table: t, setup: '{setup}'}}", postgres.url());
    let project = with_three_instances(&sink, (0..300).map(|id| row(&format!(r#"{{"id":{id}}}"#))));
    let log = project.run().succeeds().stderr;
    assert!(!log.contains("WARN"), "{log}");
    let counts = "SELECT count(*), count(DISTINCT id), count(DISTINCT pid) FROM t";
    assert_eq!(postgres.sql(counts), ["300|300|3"]);
}

#[test]
fn sftp_is_written_on_that_many_connections_which_share_new_folders() {
    let mut sshd = Sshd::new();
    sshd.start("");
    let (port, key) = (sshd.port(), sshd.files().read("host.pub"));
    let sink = format!(
        "sftp: {{host: 127.0.0.1, port: {port}, user: {USER}, path: in, key: id, host-key: '{}'}}",
        key.trim()
    );
    let project = with_three_instances(&sink, files());
    let log = project.write("id", sshd.files().read("id")).run().succeeds().stderr;
    assert!(!log.contains("WARN"), "{log}");
    assert_eq!(sshd.files().list("in/a/b").len(), 30);
    assert_eq!(sshd.logins(), 3);
}

#[test]
fn instances_that_write_one_folder_do_not_replace_each_others_parts() {
    let part = |index: usize| {
        let attributes = json!({
            "filename": "same", "fragment.identifier": "input", "fragment.index": index.to_string(),
        });
        json!({"content": index.to_string(), "attributes": attributes})
    };
    // Each of the three instances begins with one of the parts.
    let mut records: Vec<_> = files().collect();
    (0..3).for_each(|index| records.insert(11 * index, part(index)));
    let sink = "file: {path: out, format: whole, on-conflict: replace}";
    let project = with_three_instances(sink, records);
    project.run().succeeds();
    assert_eq!((project.list("out/a/b").len(), project.lines("failed.jsonl").len()), (30, 2));
}

#[test]
fn a_sink_with_one_writer_accepts_the_setting_and_writes_each_record_once() {
    let project =
        with_three_instances("file: {path: out.txt}", (0..300).map(|n| row(&n.to_string())));
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), Vec::from_iter((0..300).map(|n| n.to_string())));
}
