//! Editing a running flow that has tables.

use super::*;

fn shaped(filter: &str) -> Directory {
    let mut directory = Directory::of_file();
    directory.before_table("shape", json!({"plugin": "jq", "with": {"filter": filter}}));
    directory.replace_file(lines(&[&person("a", "Ada"), &person("b", "Bo")]));
    directory
}

#[test]
fn an_edit_before_the_table_rebuilds_it_and_one_elsewhere_does_not() {
    let mut directory = shaped(".");
    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["b"]), [person("b", "Bo")]);

    directory.flow["processors"]["find"]["with"]["key"] = json!(".id | ascii_downcase");
    directory.save();
    host.wait_for_log("reloaded: new settings");
    assert_eq!(directory.ask(&mut host, &["B"]), [person("b", "Bo")]);
    assert_eq!(directory.records_read(), 2);

    directory.flow["processors"]["shape"]["with"]["filter"] = json!(r#"select(.id == "a") | {id}"#);
    directory.flow["processors"]["shape"]["rate"] = json!(1);
    directory.save();
    host.wait_for_log_times("reloaded: new settings", 2);
    assert_eq!(directory.ask(&mut host, &["a", "b"]), [json!({"id": "a"}), Value::Null]);
    host.wait_until("the old rows to be deleted", || directory.trees().len() == 1);
    host.finish().succeeds();
}

#[test]
fn an_edit_while_no_host_runs_rebuilds_the_table() {
    let mut directory = shaped(".");
    directory.start().finish().succeeds();
    directory.flow["tables"]["people"]["key"] = json!(".name");
    let mut host = directory.start();
    assert_eq!(directory.ask(&mut host, &["a", "Ada"]), [Value::Null, person("a", "Ada")]);
    assert_eq!(directory.trees().len(), 1);
    host.finish().succeeds();
}

#[test]
fn an_edit_can_mend_the_node_that_holds_the_loading_up() {
    let mut directory = shaped("error");
    directory.flow["processors"]["shape"]["hold"] = json!("all");
    directory.flow["processors"]["shape"]["penalty"] = json!("1h");
    let mut host = directory.start();
    directory.await_node("shape", |node| node["queue"]["penalized"] == 2);

    directory.flow["processors"]["shape"]["with"]["filter"] = json!(".");
    directory.save();
    assert_eq!(directory.ask(&mut host, &["a"]), [person("a", "Ada")]);
    host.finish().succeeds();
}

#[test]
fn a_table_can_be_added_and_removed() {
    let mut directory = Directory::of_file();
    let with_table = directory.flow.clone();
    let without = json!({
        "sources": {"in": {"file": {"path": "-"}}},
        "processors": {"find": {"from": "in", "plugin": "jq", "with": {"filter": "{row: 0}"}}},
        "sinks": with_table["sinks"],
    });
    directory.flow = without.clone();
    let mut host = directory.replace_file(lines(&[&person("a", "Ada")])).start();
    assert_eq!(directory.ask(&mut host, &["a"]), [0]);

    directory.flow = with_table;
    directory.save();
    host.wait_for_log("reloaded: added");
    assert_eq!(directory.ask(&mut host, &["a"]), [person("a", "Ada")]);

    directory.flow = without;
    directory.save();
    host.wait_for_log("reloaded: removed");
    assert_eq!(directory.ask(&mut host, &["a"]), [0]);
    host.wait_until("the rows to be deleted", || directory.trees().is_empty());
    host.finish().succeeds();
}
