//! Tables that files fill.

use headrace_tests::Signal;

use super::*;

#[test]
fn a_run_over_files_waits_for_its_table_and_then_ends() {
    let project = Project::with_flow(
        "
        sources:
          country-file: {file: {path: countries.csv, format: csv, settle: 1s}}
          orders: {file: {path: orders.jsonl}}
        tables:
          countries: {from: country-file, key: .code}
        processors:
          enrich:
            from: orders
            plugin: lookup
            allow: {tables: [countries]}
            with: {table: countries, key: .to, into: country}
        sinks:
          out: {from: enrich, file: {path: out.jsonl}}
          rest: {from: enrich.unmatched, file: {path: rest.jsonl}}",
    );
    project.write("countries.csv", "code,name\nDE,Deutschland\n7,Seven\nDE,Germany\n");
    project.write_lines("orders.jsonl", [r#"{"to":"DE"}"#, r#"{"to": "FR"}"#, r#"{"to":7}"#]);
    project.run().succeeds().says("the table has loaded, with 2 rows");
    assert_eq!(
        project.lines("out.jsonl"),
        [
            r#"{"to":"DE","country":{"code":"DE","name":"Germany"}}"#,
            r#"{"to":7,"country":{"code":"7","name":"Seven"}}"#
        ]
    );
    assert_eq!(project.lines("rest.jsonl"), [r#"{"to": "FR"}"#]);
}

#[test]
fn a_replaced_file_replaces_the_rows_in_one_step() {
    const ROWS: usize = 20_000;
    let version = |version| (0..ROWS).map(move |id| json!({"id": id, "v": version}).to_string());
    let mut directory = Directory::of_file();
    // The rate makes the second version take long enough for many lookups to fall within its loading.
    directory
        .before_table("slow", json!({"plugin": "jq", "with": {"filter": "."}, "rate": 10_000}));
    let gone = person("gone", "Bo");
    let mut host = directory.replace_file(version(1).chain([gone.to_string()])).start();
    assert_eq!(directory.ask(&mut host, &["gone"]), [gone]);

    directory.project.headrace(&["pause", "flow.yaml", "slow"]).succeeds();
    directory.replace_file(version(2));
    let table = directory.await_node("people", |node| node["condition"]["state"] == "loading");
    assert_eq!(
        (&table["table"]["rows"], &table["table"]["loaded"]),
        (&json!(ROWS + 1), &json!(true))
    );
    directory.project.headrace(&["resume", "flow.yaml", "slow"]).succeeds();
    let (mut seen, last) = (Vec::new(), (ROWS - 1).to_string());
    while seen.last() != Some(&2) {
        let rows = directory.ask(&mut host, &["0", &last]);
        seen.extend(rows.iter().map(|row| row["v"].as_u64().expect("a row at all times")));
    }
    assert!(seen.is_sorted(), "a new row was seen before an old one: {seen:?}");
    assert_eq!(directory.ask(&mut host, &["gone"]), [Value::Null]);
    host.wait_until("the old rows to be deleted", || directory.trees().len() == 1);
    host.finish().succeeds().says("people.jsonl has changed");
}

#[test]
fn a_restart_reads_the_file_only_if_it_has_changed() {
    let (directory, ada, bo) = (Directory::of_file(), person("a", "Ada"), person("b", "Bo"));
    directory.replace_file(lines(&[&ada])).start().finish().succeeds();

    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["a"]), [ada]);
    assert_eq!(directory.records_read(), 0);
    host.kill();

    let mut host = directory.replace_file(lines(&[&bo])).start();
    assert_eq!(directory.ask(&mut host, &["a", "b"]), [Value::Null, bo]);
    host.finish().succeeds();

    let host = directory.project.spawn(&["run", "flow.yaml", "--fresh"]);
    assert_eq!(directory.records_read(), 1);
    host.finish().succeeds();
}

#[test]
fn rows_of_a_loading_that_a_crash_cut_short_do_not_outlive_their_file() {
    let mut directory = Directory::of_file();
    directory.before_table("slow", json!({"plugin": "jq", "with": {"filter": "."}, "rate": 10}));
    let host = directory.replace_file((0..900).map(|id| json!({"id": id}).to_string())).start();
    directory.await_node("people", |node| node["table"]["rows"].as_u64() > Some(0));
    host.kill();

    let ada = person("a", "Ada");
    let mut host = directory.replace_file(lines(&[&ada])).start();
    assert_eq!(directory.ask(&mut host, &["0", "a"]), [Value::Null, ada]);
    host.finish().succeeds();
}

#[test]
fn a_missing_or_damaged_file_is_waited_for_and_leaves_the_old_rows() {
    let mut directory = Directory::of_file();
    directory.flow["sources"]["log"]["file"]["format"] = json!("json");
    let waits = |name: &str, text: &str| {
        directory.await_node(name, |it| it["condition"]["text"].as_str().unwrap().contains(text));
    };
    let mut host = directory.start();
    waits("log", "there is no file at people.jsonl");
    waits("find", "the table people is loading");
    waits("in", "the table people is loading");

    let (ada, bo) = (person("a", "Ada"), person("b", "Bo"));
    directory.replace_file([json!([ada]).to_string()]);
    assert_eq!(directory.ask(&mut host, &["a"]), std::slice::from_ref(&ada));
    directory.replace_file([format!("[{bo},")]);
    waits("log", "cannot read people.jsonl");
    assert_eq!(directory.ask(&mut host, &["a", "b"]), [ada, Value::Null]);

    directory.replace_file([json!([bo]).to_string()]).await_row(&mut host, "b", &bo);
    host.finish().succeeds();
}

#[test]
fn a_stop_does_not_wait_for_a_table_that_cannot_load() {
    let mut directory = Directory::of_file();
    directory.flow["sources"]["in"] = json!({"file": {"path": "in.jsonl"}});
    directory.save().write("in.jsonl", "{\"id\":\"a\"}\n");
    let mut host = directory.project.spawn(&["run", "flow.yaml", "--drain", "1h"]);
    host.wait_for_log("there is no file at people.jsonl").signal(Signal::TERM);
    host.finish().succeeds();

    directory.replace_file(lines(&[&person("a", "Ada")])).project.run().succeeds();
    assert_eq!(directory.project.json_lines("out.jsonl")[0]["row"]["name"], "Ada");
}

#[test]
fn the_files_of_a_glob_and_of_two_sources_make_one_table() {
    let mut directory = Directory::of_file();
    directory.flow["sources"]["more"] =
        json!({"file": {"path": "more/*.jsonl", "settle": "100ms"}});
    directory.flow["tables"]["people"]["from"] = json!(["log", "more"]);
    let [ada, bo, cy] = [person("a", "Ada"), person("b", "Bo"), person("c", "Cy")];
    directory.project.write_lines("more/1.jsonl", lines(&[&bo]));
    directory.project.write_lines("more/2.jsonl", lines(&[&cy]));
    let mut host = directory.replace_file(lines(&[&ada])).start();
    assert_eq!(directory.ask(&mut host, &["a", "b", "c"]), [ada.clone(), bo, cy.clone()]);

    std::fs::remove_file(directory.project.path("more/1.jsonl")).unwrap();
    directory.await_row(&mut host, "b", &Value::Null);
    assert_eq!(directory.ask(&mut host, &["a", "c"]), [ada, cy]);
    host.finish().succeeds();
}

#[test]
fn rows_and_keys_may_be_larger_than_those_of_state() {
    let mut directory = Directory::of_file();
    directory.flow["sources"]["log"]["file"]["max-record"] = json!("32MiB");
    let long_keys = ["1", "2"].map(|end| "k".repeat(70_000) + end);
    let large = person("large", &"x".repeat(3 << 20));
    let (long, huge) = (person(&long_keys[0], "Ada"), person("huge", &"x".repeat(17 << 20)));
    let mut host = directory.replace_file(lines(&[&large, &long, &huge])).start();
    let rows = directory.ask(&mut host, &["large", &long_keys[0], &long_keys[1], "huge"]);
    assert!(rows == [large, long, Value::Null, Value::Null]);
    host.finish().says("a table's row can have 16 MiB at most");
}

#[test]
fn a_record_without_a_key_fails_alone_and_status_says_so_after_a_restart_too() {
    let directory = Directory::of_file();
    let ada = person("a", "Ada");
    let mut host =
        directory.replace_file([r#"{"name":"?"}"#, "not json", &ada.to_string()]).start();
    assert_eq!(directory.ask(&mut host, &["a"]), [ada]);
    host.finish().says("`key: .id`").says("null or missing");

    let host = directory.start();
    let table = directory.await_node("people", |node| node["table"]["loaded"] == true);
    assert_eq!(
        table["table"],
        json!({"rows": 1, "loaded": true, "loading_rows": null, "failed": 2})
    );
    let status = directory.project.headrace(&["status", "flow.yaml"]).stdout;
    assert!(status.contains("The table people has 1 row. 2 records failed on the way"), "{status}");
    host.finish().succeeds();
}

#[test]
fn sensitive_rows_stay_sensitive_in_what_a_reader_emits() {
    for is_sensitive in [false, true] {
        let mut directory = Directory::of_file();
        directory.flow["sources"]["log"]["sensitive"] = json!(is_sensitive);
        let check = json!({"from": "find", "plugin": "jq", "with": {"filter": "error(.row.name)"}});
        directory.flow["processors"]["check"] = check;
        directory.flow["sinks"]["end"] = json!({"from": "check", "file": {"path": "end.jsonl"}});
        let ada = person("a", "Lovelace");
        let mut host = directory.replace_file(lines(&[&ada])).start();
        assert_eq!(directory.ask(&mut host, &["a"]), [ada]);
        let log = host.finish().stderr;
        let trace =
            directory.project.headrace(&["trace", "flow.yaml", "stdin:1"]).succeeds().stdout;
        for shown in [log, trace] {
            assert_eq!(shown.contains("Lovelace"), !is_sensitive, "{shown}");
        }
    }
}

#[test]
fn a_sensitive_record_that_was_passed_on_unchanged_is_no_row_of_a_plain_table() {
    let mut directory = Directory::of_file();
    directory.flow["sources"]["log"]["sensitive"] = json!(true);
    let with = json!({"routes": {"success": "true"}});
    directory.before_table(
        "pass",
        json!({"plugin": "route", "with": with, "sensitive": false, "drop": ["unmatched"]}),
    );
    let mut host = directory.replace_file(lines(&[&person("a", "Lovelace")])).start();
    assert_eq!(directory.ask(&mut host, &["a"]), [Value::Null]);
    assert_eq!(directory.await_node("people", |_| true)["table"]["failed"], 1);
    host.finish();
}
