//! `split` on records with more pieces than fit in one trigger.

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_tests::Project;
use serde_json::{Value, json};

use super::Node;

/// A trigger's share of this limit is about 200 short pieces.
fn in_small_steps(with: Value) -> Node {
    Node::new("split", with).set("limits", json!({"output": "256KiB"}))
}

#[test]
fn a_million_short_lines_need_no_settings_and_little_memory() {
    let project = Project::with_flow(
        "
        sources:
          input: {file: {path: in/*, format: whole, follow: true, settle: 0s, after: delete}}
        processors:
          split: {from: input, plugin: split}
        sinks:
          output: {from: split, file: {path: out}}
        ",
    );
    let text: String = (1..=1_000_000).map(|number| format!("{number}\n")).collect();
    let mut run = project.write("in/small", "0\n").start();
    run.wait_until("the plugin to run", || project.list("in").is_empty());
    let before = run.peak_rss();
    project.write("large", &text).rename("large", "in/large");
    run.wait_until("the pieces", || project.list("in").is_empty());
    let growth = run.peak_rss() - before;
    assert!(growth < 80 << 20, "{growth} bytes of memory");
    run.stop().succeeds();
    assert!(project.read("out") == format!("0\n{text}"));
}

#[test]
fn a_record_that_is_cut_in_steps_gives_the_same_pieces_in_the_same_place() {
    let numbers: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    let utf16 = format!("\u{feff}{}", numbers.join("\r\n"));
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let cases = [
        (json!({}), json!(format!("\u{feff}{}\n\n", numbers.join("\n\n"))), "next"),
        (json!({}), json!({"content_base64": BASE64_STANDARD.encode(utf16)}), "next"),
        (json!({"delimiter": "<>"}), json!(numbers.join("<>")), "next"),
        (json!({"format": "json"}), json!(format!("[\n {}\n]", numbers.join(" ,\n "))), "[0]"),
    ];
    for (with, record, next) in cases {
        let outputs = in_small_steps(with).run([record, json!(next)]);
        let mut pieces = outputs.failed(&[]).records("success");
        assert_eq!(pieces.pop().unwrap()["attributes"]["fragment.count"], "1");
        assert_eq!(pieces.len(), numbers.len());
        for (piece, number) in pieces.iter().zip(&numbers) {
            let mut attributes = pieces[0]["attributes"].clone();
            attributes["fragment.index"] = json!(number);
            attributes["fragment.count"] = json!("1000");
            assert_eq!(*piece, json!({"content": number, "attributes": attributes}));
        }
    }
}

#[test]
fn pieces_that_inherit_much_come_in_smaller_steps() {
    let headers = json!([{"name": "h", "value": "x".repeat(2000)}]);
    let record = json!({"content": "a\n".repeat(300), "headers": headers});
    let outputs = in_small_steps(json!({})).run([record]);
    assert_eq!(outputs.failed(&[]).column("success", "/headers"), json!(vec![headers; 300]));
}

#[test]
fn an_array_that_is_malformed_at_its_end_gives_no_piece() {
    let array = |end: &str| format!("[{}{end}", "1,".repeat(1000));
    let records = ["]", "2 3]", "{]", "2", "2] 3"].map(array);
    let outputs = in_small_steps(json!({"format": "json"})).run(records);
    assert_eq!(outputs.contents("success"), json!([]));
    let causes = ["element 1001", "element 1001", "not closed", "not closed", "more follows"];
    outputs.failed(&causes.map(|cause| ("invalid", cause)));
}

#[test]
fn brackets_and_commas_within_an_element_do_not_end_it() {
    let elements = [r#"{"a":[1,{"b":"],\"\\"}]}"#, r#"",""#, "[]", "null"];
    let outputs =
        Node::new("split", json!({"format": "json"})).run([format!("[{}]", elements.join(","))]);
    assert_eq!(outputs.contents("success"), json!(elements));
}

#[test]
fn a_record_cannot_claim_to_be_partly_cut() {
    let record = json!({"content": "a\nb\n", "attributes": {"split.progress": "2 1 2 7 lines"}});
    assert_eq!(Node::new("split", json!({})).run([record]).contents("success"), json!(["a", "b"]));
}

#[test]
fn a_trace_counts_the_pieces_of_all_steps() {
    let outputs = in_small_steps(json!({})).run(["a\n".repeat(500)]);
    let trace = outputs
        .project
        .headrace(&["trace", "flow.yaml", "input.jsonl:1", "--all"])
        .succeeds()
        .stdout;
    assert!((1..=500).all(|nth| trace.contains(&format!("({nth} of 500)"))), "{trace}");
}

#[test]
fn steps_work_between_durable_queues_and_before_a_merge() {
    let project = Project::with_flow(
        "
        defaults: {queue: {durable: true}}
        sources:
          input: {file: {path: in/*, format: whole}}
        processors:
          split: {from: input, plugin: split, limits: {output: 256KiB}}
          merge: {from: split, plugin: merge, batch: {records: 700}}
        sinks:
          output: {from: merge, file: {path: out}}
        ",
    );
    let text = |name| (0..1000).map(|number| format!("{name}{number}\n")).collect::<String>();
    project.write("in/a", text("a")).write("in/b", text("b")).run().succeeds();
    assert!(project.read("out") == text("a") + &text("b"));
}
