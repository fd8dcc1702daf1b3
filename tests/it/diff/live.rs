//! A diff beside a running flow.

use std::io::{Read, Write};
use std::net::TcpStream;

use headrace_tests::{Signal, free_port, wait_until};

use super::*;

#[test]
fn a_swapped_day_and_month_is_found_by_its_path() {
    let project = flow(DATES);
    let mut host = start(&project);
    let diff = begin_diff(&project, &["--with", SWAPPED, "--limit", "12"]);
    project.headrace(&["diff", "flow.yaml", "work"]).exits(2).says("another diff of `work`");
    host.send(text(&orders()));

    let shown = diff.finish().exits(1).stdout;
    let group = r#"
success  .due.date  in 11 records
  stdin:1  {"id":1,"date":"01/03/2026"}
  - "2026-03-01"
  + "2026-01-03"
"#;
    for part in [group, "different  11   91.7%", "times the CPU", "11 of 12 records would change."]
    {
        assert!(shown.contains(part), "{shown}");
    }
    host.finish().succeeds();
    let published =
        (1..=12).map(|day| json!({"id": day, "due": {"date": format!("2026-03-{day:02}")}}));
    assert_eq!(project.json_lines("out.txt"), Vec::from_iter(published));
}

#[test]
fn dedupe_against_itself_has_no_difference() {
    let project = flow("plugin: dedupe, with: {key: .id}, drop: [duplicate]");
    let mut host = start(&project);
    let wave = |nth: u64| {
        Vec::from_iter((nth * 1000..nth * 1000 + 2000).map(|id| json!({"id": id}).to_string()))
    };
    host.send(text(&wave(0)));
    host.wait_until("the first wave", || project.lines("out.txt").len() == 2000);

    // Half of each wave is in the state already, and the other half is by the time the candidate runs.
    let diff = begin_diff(&project, &["--limit", "12000", "--json"]);
    (1..=6).for_each(|nth| _ = host.send(text(&wave(nth))));
    let found = report(&diff.finish().succeeds());
    assert_eq!((counts(&found), &found["notes"]), ([12_000, 0, 0], &json!([])));
    host.finish().succeeds();
    assert_eq!(project.lines("out.txt").len(), 8000);
}

#[test]
fn a_candidate_too_slow_for_the_state_of_a_whole_batch_is_given_less() {
    let project = flow("plugin: dedupe, with: {key: .id}, drop: [duplicate]");
    let mut host = start(&project);
    let slowly = "key=(reduce range(3000) as $n (0; . + $n)) as $sum | .id";
    let mut diff = begin_diff(&project, &["--with", slowly, "--limit", "100", "--json"]);
    // The flow must write state all the time, so that the past of each batch is soon forgotten.
    let mut lines = (0..).map(|id: u64| format!("{{\"id\":{id}}}\n"));
    wait_until("the diff's limit", || {
        host.send(String::from_iter(lines.by_ref().take(50_000)));
        !diff.is_running()
    });
    assert_eq!(counts(&report(&diff.finish().succeeds())), [100, 0, 0]);
}

#[test]
fn window_against_itself_has_no_difference_in_records_or_mark_ticks() {
    let project = flow(WINDOW);
    let mut host = start(&project);
    host.send(text(&sales(0..30)));
    host.wait_until("two minutes", || project.lines("out.txt").len() == 4);

    let diff = begin_diff(&project, &["--limit", "300", "--json"]);
    for minute in 2..30 {
        host.send(text(&sales(minute * 12 + 6..minute * 12 + 18)));
        let closed = (minute as usize + 1) * 2;
        host.wait_until("the next windows", || project.lines("out.txt").len() == closed);
    }
    let found = report(&diff.finish().succeeds());
    assert_eq!((counts(&found), &found["notes"]), ([300, 0, 0], &json!([])));
    assert!(found["ticks"].as_u64().unwrap() >= 20, "{found}");
}

#[test]
fn a_candidate_reads_the_flows_tables() {
    let project = Project::new();
    project.write("names.csv", "id,name\n1,Ada\n2,Bob\n").flow(
        "
        sources:
          input: {file: {path: '-'}}
          name-file: {file: {path: names.csv, format: csv}}
        tables:
          names: {from: name-file, key: .id}
        processors:
          work:
            from: input
            plugin: lookup
            allow: {tables: [names]}
            with: {table: names, key: .buyer, into: who}
            drop: [unmatched]
        sinks:
          output: {from: work, file: {path: out.txt}}
        ",
    );
    let mut host = start(&project);
    let args = ["--with", "key=.seller", "--limit", "3", "--json", "--export", "work.test.yaml"];
    let diff = begin_diff(&project, &args);
    host.send(text(&[1, 2, 3].map(|seller| json!({"buyer": 1, "seller": seller}).to_string())));
    let found = report(&diff.finish().exits(1));
    assert_eq!(
        (counts(&found), paths(&found)),
        ([1, 2, 0], vec![".who.id", ".who.name", "relationship"])
    );

    project.headrace(&["test"]).exits(1);
    project.write("work.test.yaml", project.read("work.test.yaml").replace(".seller", ".buyer"));
    project.headrace(&["test"]).succeeds();
}

#[test]
fn a_candidate_that_traps_spins_or_leaks_changes_no_output() {
    let project = flow("plugin: fault");
    let (mut host, mut sent) = (start(&project), Vec::new());
    for (action, limits, kind) in [
        ("trap", "limits={}", "trap"),
        ("spin", "limits={time: 1s}", "timeout"),
        ("allocate", "limits={memory: 16MiB}", "memory"),
        ("forget", "limits={}", "contract"),
        ("yield", "limits={}", "transient"),
    ] {
        let with = format!("action={action}");
        let diff = begin_diff(
            &project,
            &["--with", &with, "--with", "match=bad", "--set", limits, "--limit", "9", "--json"],
        );
        let lines = Vec::from_iter(
            (0..9).map(|nth| format!("{action} {}", if nth == 8 { "bad" } else { "good" })),
        );
        host.send(text(&lines));
        sent.extend(lines);
        let found = report(&diff.finish().exits(1));
        assert_eq!((counts(&found), &found["failures"][0]["kind"]), ([8, 0, 1], &json!(kind)));
        assert_eq!(found["failures"][0]["example"]["input"], format!("{action} bad"));
    }
    host.finish().succeeds();
    assert_eq!(project.lines("out.txt"), sent);
}

#[test]
fn the_flow_does_not_wait_for_a_candidate_that_hangs() {
    let project = flow("plugin: fault");
    let mut host = start(&project);
    let args = ["--with", "action=sleep", "--set", "limits={time: 1h}", "--for", "1h", "--json"];
    let mut diff = begin_diff(&project, &args);
    let lines = vec!["x".repeat(100_000); 300];
    host.send(text(&lines));
    host.wait_until("the output", || {
        project.path("out.txt").metadata().is_ok_and(|it| it.len() == 300 * 100_001)
    });

    diff.signal(Signal::INT);
    let found = report(&diff.finish().exits(1));
    assert_eq!(counts(&found), [0, 0, 0]);
    assert!(found["skipped"].as_u64().unwrap() > 0, "{found}");
    host.finish().succeeds();
}

#[test]
fn a_diff_ends_at_its_time_at_a_reload_and_with_the_flow() {
    let project = flow("plugin: fault");
    let mut host = start(&project);
    let idle = project.headrace(&["diff", "flow.yaml", "work", "--for", "10ms"]).exits(1);
    assert!(idle.stdout.contains("No record was compared."), "{idle}");

    let diff = begin_diff(&project, &["--for", "1h", "--json"]);
    project.flow(&project.read("flow.yaml").replace("fault", "fault, with: {match: x}"));
    host.wait_for_log("reloaded").send("one\n");
    let found = report(&diff.finish().exits(1));
    assert_eq!((counts(&found), &found["aborted"]), ([0, 0, 0], &json!(true)));

    let diff = begin_diff(&project, &["--for", "1h"]);
    host.finish().succeeds();
    let ended = diff.finish().exits(1);
    assert!(ended.stdout.contains("the flow has stopped"), "{ended}");
}

#[test]
fn what_cannot_be_compared_is_refused_and_the_flow_goes_on() {
    let project = flow("plugin: fault");
    let diff = |args: &[&str]| project.headrace(&[&["diff", "flow.yaml"], args].concat());
    diff(&["work"]).exits(1).says("is not running");
    let mut host = start(&project);
    project.write("broken.wasm", "\0asm");
    for (args, message) in [
        (&["wrok"][..], "did you mean `work`?"),
        (&["input"], "is no processor"),
        (&["work", "missing.wasm"], "cannot read the plugin"),
        (&["work", "broken.wasm"], "cannot load the plugin `broken.wasm`"),
        (&["work", "--with", "actoin=trap"], "did you mean `action`?"),
        (&["work", "--set", "batch={records: 2}"], "the same batches and ticks"),
        (&["work", "--set", "allow={tables: [names]}"], "no table `names`"),
        (&["work", "--ignore", "date"], "such as `.date`"),
        (&["work", "--export", "missing/a.test.yaml"], "--export cannot write"),
    ] {
        diff(args).exits(2).says(message);
    }
    host.send("one\n");
    host.finish().succeeds();
    assert_eq!(project.lines("out.txt"), ["one"]);
}

#[test]
fn code_is_not_loaded_over_the_admin_address() {
    let (project, address) = (flow("plugin: fault"), format!("127.0.0.1:{}", free_port()));
    let _host = await_socket(&project, project.spawn(&["run", "flow.yaml", "--admin", &address]));
    let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
    let headers = format!("Host: {address}\r\nContent-Type: application/json\r\nContent-Length: 2");
    let request = format!("POST /api/v1/nodes/work/diff HTTP/1.0\r\n{headers}\r\n\r\n{{}}");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 404"), "{answer}");
}

#[test]
fn nothing_of_a_sensitive_record_is_shown_or_exported() {
    let project = flow("plugin: jq, with: {filter: '{amount}'}, sensitive: true");
    let mut host = start(&project);
    let filter = "filter=if .amount > 1 then error(.name) else {amount: .name, (.name): 1} end";
    let diff =
        begin_diff(&project, &["--with", filter, "-n", "2", "--json", "--export", "a.test.yaml"]);
    host.send(text(
        &[1, 2].map(|amount| json!({"amount": amount, "name": "Lovelace"}).to_string()),
    ));
    let finished = diff.finish().exits(1);
    let found = report(&finished);
    assert_eq!((counts(&found), paths(&found)), ([0, 1, 1], vec![".*", ".amount"]));
    let log = host.finish().succeeds().stderr;
    assert!(!format!("{finished}{log}").contains("Lovelace"), "{finished}{log}");
    assert!(!project.exists("a.test.yaml"));
}
