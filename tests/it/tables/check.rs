//! What `check` refuses in a flow with tables, and how `graph` draws one.

use super::*;

#[track_caller]
fn refuses(change: impl FnOnce(&mut Directory), message: &str) {
    let mut directory = Directory::of_file();
    change(&mut directory);
    directory.save().headrace(&["check", "flow.yaml"]).exits(2).says(message).says("flow.yaml:");
}

/// `check` connects to no broker.
fn topic() -> Value {
    json!({"kafka": {"brokers": "localhost:9092", "topics": ["people"]}})
}

#[test]
fn a_reader_must_be_allowed_a_table_that_exists() {
    let allow = |tables| {
        move |it: &mut Directory| it.flow["processors"]["find"]["allow"]["tables"] = tables
    };
    refuses(allow(json!([])), "`find` reads the table `people`, which its `allow.tables` lacks");
    refuses(allow(json!(["people", "peeple"])), "`peeple`, which is not a table");
    refuses(
        |it| it.flow["sinks"]["out"]["from"] = json!(["find", "people"]),
        "cannot have the table",
    );
}

#[test]
fn nothing_before_a_table_may_wait_for_its_readers_or_outlast_a_rebuild() {
    refuses(
        |it| it.flow["sinks"]["out"]["from"] = json!(["find", "log"]),
        "`log` feeds a table, so it cannot feed `out`",
    );
    let before = |processor| move |it: &mut Directory| _ = it.before_table("early", processor);
    let with = json!({"filter": "."});
    let reader = json!({"plugin": "jq", "with": with, "allow": {"tables": ["people"]}});
    refuses(before(reader), "so it cannot read a table");
    refuses(
        before(json!({"plugin": "jq", "with": with, "queue": {"durable": true}})),
        "durable queue",
    );
    let dedupe = json!({"plugin": "dedupe", "with": {"key": ".id"}, "drop": ["duplicate"]});
    refuses(before(json!({"plugin": "jq", "with": with, "partition-by": ".id"})), "`partition-by`");
    refuses(before(dedupe), "so it cannot keep state");
    refuses(
        |it| it.flow["processors"]["find"]["from"] = json!(["in", "log.failure"]),
        "`find` gets the records of `log`, which feeds a table, so it cannot read a table",
    );
}

#[test]
fn a_kafka_source_omits_its_group_if_and_only_if_it_feeds_tables() {
    refuses(|it| it.flow["sources"]["in"] = topic(), "only a source that feeds tables has none");
    for (key, value) in [("group", "people"), ("start", "latest")] {
        let mut source = topic();
        source["kafka"][key] = json!(value);
        refuses(|it| it.flow["sources"]["log"] = source, &format!("remove its `{key}`"));
    }
    let checked = Directory::new(topic()).save().headrace(&["check", "flow.yaml"]).succeeds();
    assert_eq!(checked.stdout, "flow.yaml is valid: 2 sources, 1 processor, 1 sink, 1 table\n");
}

#[test]
fn a_table_needs_keys_and_a_source_that_can_be_read_again() {
    refuses(|it| it.flow["tables"]["people"]["key"] = Value::Null, "`people` needs a `key`");
    refuses(
        |it| it.flow["tables"]["people"]["key"] = json!(".["),
        "`key` is not a valid jq filter",
    );
    refuses(|it| it.flow["tables"]["people"]["keys"] = json!(".id"), "did you mean `key`?");
    refuses(|it| it.flow["sources"]["log"]["file"]["path"] = json!("-"), "cannot be read again");
    refuses(
        |it| it.flow["sources"]["log"]["file"]["after"] = json!("delete"),
        "cannot have `after`",
    );
    let server = json!({"http": {"listen": "127.0.0.1:0"}});
    refuses(|it| it.flow["sources"]["log"] = server, "cannot feed a table");
}

#[test]
fn the_graph_joins_a_table_to_its_readers() {
    let graph = Directory::of_file().save().headrace(&["graph", "flow.yaml"]).succeeds().stdout;
    let id = |label: &str| {
        let line = graph.lines().find(|line| line.contains(label)).expect(&graph);
        line.trim().split_once('[').unwrap().0.to_owned()
    };
    let edge = format!("{} -.-o|rows| {}", id("people<br><i>table</i>"), id("find<br>"));
    assert!(graph.contains(&edge), "{graph}");
}
