//! The sink and the source on S3: logins, outages, and memory.

use headrace_tests::Running;
use headrace_tests::s3::{S3, SECRET};

use super::orders::download;
use super::*;

fn start(project: &Project, flow: &Value, secret: &str) -> Running {
    let mut command = save(project, flow).command(&["run", "flow.yaml"]);
    Running::start(S3::log_in(&mut command).env("AWS_SECRET_ACCESS_KEY", secret))
}

#[test]
fn a_denied_login_and_an_outage_are_waited_out_and_a_large_file_comes_back() {
    let (project, mut s3) = (Project::new(), S3::start());
    // This takes three parts.
    project.write_lines("in.txt", (0..2000).map(|number| format!("{number:010000}")));
    let archive = json!({"url": "s3://lake/big", "endpoint": s3.endpoint()});
    let flow = to_archive("lines", archive.clone());

    let mut run = start(&project, &flow, "not-the-secret");
    run.wait_for_log("SignatureDoesNotMatch");
    assert!(project.headrace(&["status", "flow.yaml"]).stdout.contains("yielding"));
    assert!(!run.kill().stderr.contains("not-the-secret"));

    s3.kill();
    let mut run = start(&project, &flow, SECRET);
    run.wait_for_log("Connection refused");
    let reader = Project::new();
    let mut reading = start(
        &reader,
        &from_archive(
            json!({"url": "s3://lake/big", "endpoint": s3.endpoint(), "follow": true, "interval": "200ms"}),
            "lines",
        ),
        SECRET,
    );
    reading.wait_for_log("cannot list s3://lake/big");
    s3.start_again();
    run.finish().succeeds();
    assert_eq!(project.read("failed.jsonl"), "");

    let size = project.bytes("in.txt").len() as u64;
    reading.wait_until("all lines", || {
        reader.path("out.txt").metadata().is_ok_and(|it| it.len() >= size)
    });
    reading.stop().succeeds();
    assert!(reader.bytes("out.txt") == project.bytes("in.txt"));
    start(&reader, &from_archive(archive, "lines"), SECRET)
        .finish()
        .succeeds()
        .says("skipping 1 file");
    download(&s3, "big", &project);
    assert_eq!(files(&project, "big").len(), 1);
}

#[test]
fn two_hundred_open_files_take_little_memory() {
    const RECORDS: u64 = 30_000;
    let (project, s3, mut random) = (Project::new(), S3::start(), fastrand::Rng::with_seed(1));
    // The records have 300 MB, which compress to about three quarters of that.
    let texts: Vec<String> =
        (0..10_000).map(|_| (0..500).map(|_| random.alphanumeric()).collect()).collect();
    let record = |number: u64| {
        let text: String = (0..20).map(|_| &*texts[random.usize(..texts.len())]).collect();
        let hour = number % 200 * 3_600_000;
        format!(r#"{{"content":"{{\"text\":\"{text}\"}}","timestamp":{hour}}}"#)
    };
    project.write_lines("in.txt", (0..RECORDS).map(record));
    let mut flow = to_archive(
        "envelope",
        json!({
            "url": "s3://lake/wide", "endpoint": s3.endpoint(), "folders": "day=%F/hour=%H",
            "format": "parquet", "columns": {"text": "string"}, "roll": {"age": "1h"},
        }),
    );
    // The end of the input rolls the lane, and the other source keeps the run alive after that.
    flow["sources"]["in"]["file"]["after"] = json!("delete");
    flow["sources"]["more"] = json!({"file": {"path": "more/*", "follow": true}});
    flow["sinks"]["lake"]["from"] = json!(["in", "more"]);
    let mut run = start(&project, &flow, SECRET);
    run.wait_until("the files to be published", || !project.exists("in.txt"));
    let peak = run.peak_rss();
    run.stop().succeeds();

    println!("the peak was {} MiB", peak >> 20);
    assert!(peak < 250 << 20, "{} MiB", peak >> 20);
    download(&s3, "wide", &project);
    assert_eq!(files(&project, "wide").len(), 200);
}
