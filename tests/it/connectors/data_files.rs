//! Parquet and Avro container files in the `file` source. `host/datafiles` tests each type.

use headrace_tests::Project;

use super::{assert_failed, copying, flow, shell};

/// Writes the rows `{"n": N}` of a range as Parquet, in row groups of 1,000.
fn write_numbers(project: &Project, name: &str, start: u32, end: u32) {
    let script = format!(
        "import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({{'n': range({start}, {end})}}), '{name}', row_group_size=1000)"
    );
    project.python(&["-c", &script]);
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|n| format!(r#"{{"n":{n}}}"#)).collect()
}

#[test]
fn avro_files_in_each_codec_give_what_the_plugin_gives() {
    let project = Project::with_flow(
        "
        sources:
          datums:
            file: {path: datums.jsonl, format: envelope}
          files:
            file: {path: '*.avro', format: avro}
        processors:
          decode:
            from: datums
            plugin: avro
            with: {to: json, framing: none, schema: '${file:schema.avsc}'}
        sinks:
          by-plugin:
            from: decode
            file: {path: plugin.txt}
          by-source:
            from: files
            file: {path: source.txt}
        ",
    );
    project.python(&["-m", "avro_files"]);
    project.run().succeeds();
    let (by_plugin, by_source) = (project.lines("plugin.txt"), project.lines("source.txt"));
    assert_eq!((by_plugin.len(), by_source.len()), (100, 600));
    by_source.iter().zip(by_plugin.iter().cycle()).for_each(|(a, b)| assert_eq!(a, b));
}

#[test]
fn rows_know_their_number_and_one_past_max_record_fails_alone() {
    let source = "file: {path: in.parquet, format: parquet, max-record: 100B}";
    let project = Project::with_flow(&flow(source, "file: {path: out.jsonl, format: envelope}"));
    let make = "import duckdb
duckdb.sql(\"copy (select unnest(['a', repeat('b', 200), 'c']) s) to 'in.parquet'\")";
    project.python(&["-c", make]);
    project.run().succeeds();
    let last = &project.json_lines("out.jsonl")[1];
    assert_eq!(last["content"], r#"{"s":"c"}"#);
    assert_eq!(last["attributes"]["file.line"], "3");
    assert_failed(&project, &["in.parquet:2: the row is 208 B as JSON, larger than `max-record`"]);
    let whole = format!(r#"{{"s":"{}"}}"#, "b".repeat(200));
    assert_eq!(project.json_lines("failed.jsonl")[0]["content"], whole);
}

#[test]
fn a_restart_reads_only_the_unfinished_row_and_a_rewritten_file_is_new() {
    let gated = |action| {
        format!(
            "
            sources:
              input:
                file: {{path: in.parquet, format: parquet}}
            processors:
              gate:
                from: input
                plugin: fault
                with: {{action: {action}, match: ':1500}}'}}
                hold: all
                penalty: 1h
            sinks:
              output:
                from: gate
                file: {{path: out.txt}}
            "
        )
    };
    let project = Project::with_flow(&gated("transient"));
    write_numbers(&project, "in.parquet", 0, 2500);
    let mut run = project.start();
    run.wait_until("all rows but one", || project.lines("out.txt").len() == 2499);
    run.stop();
    project.flow(&gated("pass")).run().succeeds().says("skipping the part of in.parquet");
    let mut expected = [numbers(0..1500), numbers(1501..2500), numbers(1500..1501)].concat();
    assert!(project.lines("out.txt") == expected);

    project.run().succeeds().says("skipping in.parquet");
    write_numbers(&project, "in.parquet", 7, 9);
    project.run().succeeds().says("rewritten");
    expected.extend(numbers(7..9));
    assert!(project.lines("out.txt") == expected);
}

#[test]
fn an_avro_file_that_was_appended_to_is_read_on() {
    let project = copying("path: in.avro, format: avro");
    for range in ["0, 3", "3, 5"] {
        let script = format!(
            "import fastavro
schema = {{'type': 'record', 'name': 'R', 'fields': [{{'name': 'n', 'type': 'int'}}]}}
with open('in.avro', 'a+b') as file:
    fastavro.writer(file, schema, [{{'n': n}} for n in range({range})])"
        );
        project.python(&["-c", &script]);
        project.run().succeeds();
    }
    assert_eq!(project.lines("out.txt"), numbers(0..5));
}

#[test]
fn a_followed_file_that_is_cut_stays_until_it_is_whole() {
    for after in ["keep", "delete"] {
        let project = copying(&format!(
            "path: in/*, format: parquet, follow: true, settle: 100ms, after: {after}"
        ));
        write_numbers(&project, "whole", 0, 1500);
        let whole = project.bytes("whole");
        let mut run = project.write("in/a.parquet", &whole[..5000]).start();
        run.wait_for_log("cannot read in/a.parquet: the file has no Parquet footer");
        project.append("in/a.parquet", &whole[5000..]);
        run.wait_until("the rows", || project.lines("out.txt").len() >= 1500);
        run.wait_until("`after`", || project.exists("in/a.parquet") == (after == "keep"));
        run.stop().succeeds();
        assert!(project.lines("out.txt") == numbers(0..1500));
    }
}

#[test]
fn a_file_that_is_rewritten_while_it_is_read_gives_no_row_of_the_new_version() {
    let source = "file: {path: in.parquet, format: parquet}";
    let project = Project::with_flow(&flow(source, "file: {path: blocked/out.txt}"));
    write_numbers(&project, "in.parquet", 0, 300_000);
    let mut run = project.write("blocked", "").start();
    run.wait_for_log("blocked");
    write_numbers(&project, "in.parquet", 1_000_000, 1_300_000);
    std::fs::remove_file(project.path("blocked")).unwrap();
    run.finish().exits(1).says("cannot read in.parquet: it changed while it was being read");
    let rows = project.lines("blocked/out.txt");
    assert!(rows == numbers(0..rows.len() as u32));
}

#[test]
fn a_compressed_file_and_standard_input_are_read_too() {
    let project = copying("path: in.parquet.gz, format: parquet");
    // It is too large for the spool to keep in memory.
    let make = "import os, pyarrow as pa, pyarrow.parquet as pq
table = pa.table({'n': [0, 1]}).replace_schema_metadata({'padding': 'x' * 5_000_000})
pq.write_table(table, 'in.parquet')";
    project.python(&["-c", make]);
    shell(&project, "gzip -k in.parquet");
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), numbers(0..2));

    let mut run =
        project.flow(&flow("file: {path: '-', format: parquet}", "file: {path: '-'}")).start();
    run.send(project.bytes("in.parquet"));
    assert_eq!(run.finish().succeeds().stdout, numbers(0..2).join("\n") + "\n");
}

#[test]
fn a_file_that_is_read_as_text_says_what_to_set() {
    for format in ["lines", "json", "csv"] {
        let project = copying(&format!("path: in/*, format: {format}"));
        project.write("in/a", b"PAR1\x15\x04\x15\n").write("in/b", b"Obj\x01\x04\x14avro.codec\n");
        project.run().exits(1).says("set `format: parquet`").says("set `format: avro`");
        assert!(project.lines("out.txt").is_empty());
    }
}

#[test]
fn a_parquet_file_fills_a_table() {
    let project = Project::with_flow(
        "
        sources:
          input:
            file: {path: in.jsonl}
          file:
            file: {path: table.parquet, format: parquet, settle: 10ms}
        tables:
          numbers: {from: file, key: .n}
        processors:
          enrich:
            from: input
            plugin: lookup
            allow: {tables: [numbers]}
            with: {table: numbers, key: .id, into: row}
            drop: [unmatched]
        sinks:
          output:
            from: enrich
            file: {path: out.txt}
        ",
    );
    write_numbers(&project, "table.parquet", 0, 2500);
    project.write_lines("in.jsonl", [r#"{"id":2499}"#, r#"{"id":2500}"#]).run().succeeds();
    assert_eq!(project.lines("out.txt"), [r#"{"id":2499,"row":{"n":2499}}"#]);
}
