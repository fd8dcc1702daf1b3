//! What the files look like, and which records and settings are refused.

use std::process::Command;

use headrace_tests::Running;

use super::orders::{Order, assert_has_each_once};
use super::*;

fn envelope(content: Value, timestamp: Option<u64>, attributes: Value) -> String {
    json!({"content": content, "timestamp": timestamp, "attributes": attributes}).to_string()
}

fn failures(project: &Project) -> Vec<String> {
    let message = |failed: Value| {
        assert_eq!(failed["attributes"]["error.kind"], "invalid");
        failed["attributes"]["error.message"].as_str().unwrap().to_owned()
    };
    project.json_lines("failed.jsonl").into_iter().map(message).collect()
}

#[test]
fn parquet_has_the_good_records_and_each_bad_one_fails_alone() {
    let good = |id| envelope(json!(Order(id).json()), Some(Order(id).micros() / 1000), json!({}));
    let bad = [
        (envelope(json!(r#"{"big":"many"}"#), Some(0), json!({})), "big"),
        (envelope(json!(r#"{"colour":"red"}"#), Some(0), json!({})), "colour"),
        (envelope(Value::Null, Some(0), json!({})), "tombstone"),
        (envelope(json!(Order(1).json()), None, json!({})), "no timestamp"),
    ];
    let lines = (0..100)
        .map(good)
        .chain(bad.iter().map(|(line, _)| line.clone()))
        .chain((100..200).map(good));
    let project = Project::new();
    project.write_lines("in.txt", lines);
    save(&project, &to_archive("envelope", Order::sink("lake"))).run().succeeds();

    assert_has_each_once(&project, "lake", 0..200);
    assert_eq!(
        project.list("lake"),
        ["_headrace", "day=2026-01-01", "day=2026-01-02", "day=2026-01-03"]
    );
    assert_eq!(files(&project, "lake").len(), 3);
    let failures = failures(&project);
    assert_eq!(failures.len(), bad.len());
    for (message, (_, cause)) in failures.iter().zip(bad) {
        assert!(message.contains(cause), "{message}");
    }

    save(&project, &from_archive(json!({"url": "lake"}), "lines")).run().succeeds();
    let read = project.lines("out.txt");
    assert_eq!(read.len(), 200);
    assert!(
        read[0].contains("9223372036854775807") && read[0].contains("900719925474099301.00"),
        "{}",
        read[0]
    );
}

#[test]
fn an_attribute_cannot_lead_out_of_the_archive_or_hide_a_folder() {
    let with = |area, region| envelope(json!("x"), None, json!({"area": area, "region": region}));
    let project = Project::new();
    let bad = ["..", "a/../..", "/etc", "_headrace", ".git", ""];
    project.write_lines(
        "in.txt",
        bad.iter().map(|area| with(*area, "eu")).chain([with("a/b", "../x=%")]),
    );
    let sink = json!({"url": "lake", "folders": "{{area}}/region={{region}}"});
    save(&project, &to_archive("envelope", sink)).run().succeeds();

    assert_eq!(failures(&project).len(), bad.len());
    let [only] = &files(&project, "lake")[..] else { panic!("{:?}", files(&project, "lake")) };
    assert!(only.starts_with("a/b/region=..%2Fx%3D%25/"), "{only}");
}

#[test]
fn csv_cells_stay_text_and_are_read_back() {
    let project = Project::new();
    let rows = [
        r#"{"n":-5,"text":"=1+1"}"#,
        r#"{"text":"a,\"b\"\nc"}"#,
        r#"{"text":"x;=2","n":9007199254740993}"#,
    ];
    project.write_lines("in.txt", rows);
    let sink = json!({"url": "lake", "format": "csv", "columns": {"text": "string", "n": "int64"}});
    save(&project, &to_archive("lines", sink)).run().succeeds();
    let name = format!("lake/{}", files(&project, "lake")[0]);
    assert_eq!(
        project.read(&name),
        "text,n\n'=1+1,-5\n\"a,\"\"b\"\"\nc\",\n\"x;=2\",9007199254740993\n"
    );

    save(&project, &from_archive(json!({"url": "lake"}), "lines")).run().succeeds();
    assert_eq!(project.json_lines("out.txt")[1], json!({"text": "a,\"b\"\nc", "n": ""}));
}

#[test]
fn compressed_files_are_read_by_the_usual_programs_and_by_the_source() {
    for (compression, ending) in [("gzip", ".jsonl.gz"), ("zstd", ".jsonl.zst")] {
        let project = Project::new();
        project.write_lines("in.txt", numbers(0..1000));
        let sink = json!({"url": "lake", "compression": compression});
        save(&project, &to_archive("lines", sink)).run().succeeds();
        let name = format!("lake/{}", files(&project, "lake")[0]);
        assert!(name.ends_with(ending), "{name}");
        let text =
            Running::start(Command::new(compression).arg("-dc").arg(project.path(&name))).finish();
        assert_eq!(text.succeeds().stdout, project.read("in.txt"));

        save(&project, &from_archive(json!({"url": "lake"}), "lines")).run().succeeds();
        assert_eq!(project.read("out.txt"), project.read("in.txt"));
    }
}

#[test]
fn files_keep_to_their_size_and_their_names_are_in_order() {
    let (project, lines) = (Project::new(), numbers(100_000..150_000));
    project.write_lines("in.txt", &lines);
    save(&project, &to_archive("lines", json!({"url": "lake", "roll": {"size": "16KiB"}})))
        .run()
        .succeeds();
    assert_eq!(archived_lines(&project), lines);
    let largest =
        files(&project, "lake").iter().map(|it| project.bytes(&format!("lake/{it}")).len()).max();
    assert!((8 << 10..=(18 << 10) + 7).contains(&largest.unwrap()), "{largest:?}");
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let parquet = |folders| json!({"url": "lake", "format": "parquet", "columns": {"Day": "string"}, "folders": folders});
    for (archive, message) in [
        (json!({"url": "lake", "format": "parquet"}), "needs `columns`"),
        (json!({"url": "lake", "columns": {"a": "string"}}), "`columns` needs"),
        (parquet("day=%F"), "`Day` is both a column and a key"),
        (parquet("../%Y"), "leads out of `url`"),
        (parquet("_%Y"), "starts with `_`"),
        (parquet("%Q"), "has `%Q`"),
        (json!({"url": "lake", "roll": {"size": "5GiB"}}), "from 1 B to 4 GiB"),
        (json!({"url": "lake", "region": "eu-west-1"}), "starts with `s3://`"),
        (json!({"url": "gs://bucket"}), "must be `s3://BUCKET/PREFIX` or a folder"),
        (json!({"url": "s3://bucket", "endpoint": "s3.example.com"}), "`endpoint` must be"),
    ] {
        let project = Project::new();
        save(&project, &to_archive("lines", archive))
            .headrace(&["check", "flow.yaml"])
            .exits(2)
            .says(message);
    }
}
