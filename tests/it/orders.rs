//! examples/orders, as its README runs it.

use std::process::Command;

use headrace_tests::kafka::Kafka;
use headrace_tests::{Project, Running, repository};

fn example() -> Project {
    let project = Project::new();
    for name in ["files.yaml", "kafka.yaml", "kafka-hold.yaml", "load.yaml", "orders.jsonl"] {
        project
            .write(name, std::fs::read(repository().join("examples/orders").join(name)).unwrap());
    }
    project
}

/// All but the one that is cut off and the one that traps.
fn good_orders() -> Vec<i64> {
    (1001..=1020).filter(|id| ![1007, 1013].contains(id)).collect()
}

fn persisted(project: &Project) -> Vec<i64> {
    let database = rusqlite::Connection::open(project.path("out/orders.db")).unwrap();
    let mut select = database.prepare("SELECT id FROM orders ORDER BY id").unwrap();
    select.query_map((), |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn published(messages: impl IntoIterator<Item: AsRef<str>>) -> Vec<i64> {
    let order = |text: &str| {
        serde_json::from_str::<serde_json::Value>(text).unwrap()["order"].as_i64().unwrap()
    };
    let mut orders: Vec<_> = messages.into_iter().map(|message| order(message.as_ref())).collect();
    orders.sort();
    orders
}

#[test]
fn the_sample_is_what_its_generator_writes() {
    let generated = Command::new("python3")
        .arg(repository().join("examples/orders/generate.py"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(generated.stdout).unwrap(), example().read("orders.jsonl"));
}

#[test]
fn the_flow_on_files_gives_the_same_result_twice() {
    let project = example();
    let outputs = [(); 2].map(|()| {
        let run = project.headrace(&["run", "files.yaml", "--fresh"]).succeeds();
        assert_eq!(published(run.stdout.lines()), good_orders());
        assert_eq!(persisted(&project), good_orders());
        assert_eq!(project.read("out/rejected/line-7.invalid"), project.lines("orders.jsonl")[6]);
        assert!(project.read("out/rejected/line-14.trap").contains("POISON"));
        assert_eq!(std::fs::read_dir(project.path("out/rejected")).unwrap().count(), 2);
        run.stdout
    });
    assert_eq!(outputs[0], outputs[1]);
}

#[test]
fn the_flows_on_kafka_send_failures_away_or_hold_them() {
    // The example's topics have fixed names, so it gets a broker of its own.
    let kafka = Kafka::start(|_| Vec::new());
    for topic in ["orders", "orders-accepted", "orders-dead"] {
        kafka.create_topic(topic, 4, &[]);
    }
    let project = example();
    let start =
        |flow| Running::start(project.command(&["run", flow]).env("BROKERS", &kafka.address));
    start("load.yaml").finish().succeeds();

    let (mut host, offsets) = (start("kafka.yaml"), kafka.offsets("orders", "orders"));
    host.wait_until("all 22 records to be committed", || offsets.done() == 22);
    host.stop().succeeds();
    assert_eq!(published(kafka.values("orders-accepted")), good_orders());
    assert_eq!(persisted(&project), good_orders());
    let mut kinds: Vec<_> =
        kafka.read("orders-dead").iter().filter_map(|it| it.header("error.kind")).collect();
    kinds.sort();
    assert_eq!(kinds, ["invalid", "trap"]);

    let (mut host, accepted) = (start("kafka-hold.yaml"), kafka.offsets("none", "orders-accepted"));
    host.wait_until("the good orders", || accepted.written() == 36);
    host.stop().succeeds();
    let (input, committed) =
        (kafka.read("orders"), kafka.settled_offsets("orders-held", "orders").committed());
    for partition in 0..4 {
        let records = input.iter().filter(|it| it.partition == Some(partition));
        let good = records.take_while(|it| !matches!(it.key.as_deref(), Some(b"1007" | b"1013")));
        assert_eq!(committed[&partition], good.count() as i64, "partition {partition}");
    }
    assert_eq!(kafka.read("orders-dead").len(), 2);
}
