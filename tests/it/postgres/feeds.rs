//! A source that feeds a table.

use super::*;

#[test]
fn a_table_follows_its_rows_through_a_truncate_and_restarts_and_leaves_no_slot() {
    let (mut postgres, project) = (server(""), Project::new());
    postgres.sql(
        "CREATE TABLE prices (shop int, item varchar(9), cents int, PRIMARY KEY (shop, item));
         INSERT INTO prices VALUES (1, 'tea', 100)",
    );
    let lookup =
        json!({"table": "prices", "key": "{shop: 1, item}", "into": "price", "missing": "keep"});
    let mut flow = json!({
        "sources": {
            "in": {"file": {"path": "-"}},
            "changes": {"postgres": {"url": postgres.url(), "tables": ["prices"]}},
        },
        "tables": {"prices": {"from": "changes"}},
        "processors": {"find": {
            "from": "in", "plugin": "lookup", "allow": {"tables": ["prices"]}, "with": lookup, "drop": ["unmatched"],
        }},
        "sinks": {"out": {"from": "find", "file": {"path": "out.jsonl"}}},
    });
    let price = |host: &mut Running| {
        let before = project.lines("out.jsonl").len();
        host.send("{\"item\": \"tea\"}\n");
        await_records(host, &project, before + 1)[before]["price"]["cents"].as_u64()
    };
    let mut host = start(&project, &flow);
    assert_eq!(price(&mut host), Some(100));
    for (change, expected) in [
        ("UPDATE prices SET cents = 200", Some(200)),
        ("DELETE FROM prices", None),
        ("INSERT INTO prices VALUES (1, 'tea', 300)", Some(300)),
        ("TRUNCATE prices", None),
    ] {
        postgres.sql(change);
        headrace_tests::wait_until(change, || price(&mut host) == expected);
    }
    postgres.stop();
    postgres.start_again();
    postgres.sql("INSERT INTO prices VALUES (1, 'tea', 400)");
    headrace_tests::wait_until("a new copy", || price(&mut host) == Some(400));
    host.finish().succeeds();
    headrace_tests::wait_until("the slot to go", || {
        holds(&postgres, "count(*) = 0 FROM pg_replication_slots")
    });

    postgres.sql("DELETE FROM prices");
    assert_eq!(price(&mut start(&project, &flow)), None);
    assert!(holds(&postgres, "count(*) = 1 FROM pg_publication"));

    settings(&mut flow)["slot"] = json!("mine");
    start(&project, &flow).finish().exits(2).says("remove `slot`");
}
