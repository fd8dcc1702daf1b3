//! Several hosts, and connections that must stay alive or come back.

use super::*;

const WAITS: &str = "another reader has the slot `test`";

#[test]
fn a_second_host_waits_and_takes_over_in_the_copy_and_after_it() {
    let (postgres, one, other) = (server(""), Project::new(), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY, n int");
    postgres.sql(
        "INSERT INTO items SELECT generate_series(1, 2000), 0; INSERT INTO gate VALUES (1000)",
    );
    let mut flow = replicating(&postgres.url(), &["items"]);
    flow["sinks"]["out"] = envelopes("changes", "out.jsonl");
    let mut first = start(&one, &flow);
    first.wait_for_log("the gate is shut");
    let mut second = start(&other, &flow);
    second.wait_for_log(WAITS);
    assert_eq!(other.read("out.jsonl"), "");
    first.kill();
    postgres.sql("DELETE FROM gate; DELETE FROM items WHERE id = 1");
    assert_replicated(&mut second, &postgres, &["items"]);

    std::fs::remove_file(one.path("out.jsonl")).unwrap();
    let mut first = start(&one, &flow);
    first.wait_for_log(WAITS);
    second.kill();
    postgres.sql("UPDATE items SET n = 1 WHERE id = 2");
    assert_replicated(&mut first, &postgres, &["items"]);
    assert_eq!(summaries(&one.json_lines("out.jsonl")), [r#"update 2 {"id":2,"n":1}"#]);
}

#[test]
fn a_host_that_returns_does_not_pass_over_what_another_may_have_overwritten() {
    let (postgres, one, other) = (server(""), Project::new(), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY, name text");
    let holding = |pattern: &str| {
        let mut flow = replicating(&postgres.url(), &["items"]);
        let fault = json!({"action": "transient", "match": pattern});
        flow["processors"] =
            json!({"hold": {"from": "changes", "plugin": "fault", "penalty": "1h", "with": fault}});
        flow["sinks"]["replica"]["from"] = json!("hold");
        flow
    };
    let mut host = start(&one, &holding("first"));
    host.wait_for_log(COPIED);
    postgres.sql("INSERT INTO items VALUES (1, 'first held'), (2, 'old'); UPDATE items SET name = 'held' WHERE id = 2");
    await_condition(&mut host, &postgres, "name = 'held' FROM replica.items");
    host.stop();
    let mut host = start(&other, &holding("held"));
    await_condition(&mut host, &postgres, "name = 'old' FROM replica.items");
    host.stop();
    assert_replicated(&mut start(&one, &holding("nothing")), &postgres, &["items"]);
}

#[test]
fn a_blocked_flow_keeps_its_connection_and_lets_the_server_shut_down() {
    let (mut postgres, project) = (server("wal_sender_timeout = 6s"), Project::new());
    create(&postgres, "items", "id int PRIMARY KEY");
    let mut host = start(&project, &replicating(&postgres.url(), &["items"]));
    host.wait_for_log(COPIED);
    postgres.sql("INSERT INTO gate VALUES (0); INSERT INTO items SELECT generate_series(1, 2000)");
    host.wait_for_log("the gate is shut");
    let sender =
        "SELECT format('pid = %s AND reply_time > %L', pid, now() + '7s') FROM pg_stat_replication";
    let is_same_and_alive = postgres.sql(sender).concat();
    await_condition(&mut host, &postgres, &format!("{is_same_and_alive} FROM pg_stat_replication"));

    postgres.stop();
    postgres.start_again();
    postgres.sql("DELETE FROM gate");
    assert_replicated(&mut host, &postgres, &["items"]);

    // The slot follows the server while only other tables are written to.
    postgres.sql("CREATE TABLE other AS SELECT generate_series(1, 1000)");
    await_slot(&mut host, &postgres);
}

#[test]
fn the_url_is_read_as_the_sink_reads_it_and_its_password_is_not_shown() {
    let (postgres, project) = (server(""), Project::new());
    postgres.sql("CREATE TABLE items (id int PRIMARY KEY)");
    let (url, certificate) = (postgres.url(), postgres.certificate());
    let verified = format!("?sslmode=verify-full&sslrootcert={}", certificate.display());
    let by_name = url.replace("127.0.0.1", "localhost");
    let second_host = url.replace('@', &format!("@127.0.0.1:{},", headrace_tests::free_port()));
    for (url, is_encrypted) in [
        (format!("{by_name}{verified}&channel_binding=require&hostaddr=127.0.0.1"), true),
        (format!("{second_host}?sslmode=disable"), false),
    ] {
        let mut host = start(&project, &printing(&url, &["items"]));
        await_slot(&mut host, &postgres);
        let ssl =
            format!("ssl = {is_encrypted} FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)");
        await_condition(&mut host, &postgres, &ssl);
        host.stop().succeeds();
    }
    for (url, reason) in [
        (format!("{url}{verified}"), "certificate verify failed"),
        (url.replace("pg-secret", "wrong-secret"), "password authentication failed"),
    ] {
        let mut host = start(&project, &printing(&url, &["items"]));
        host.wait_for_log(reason);
        assert!(!host.stop().stderr.contains("-secret"));
    }
}
