//! A file for each record, and a record for each file.

use headrace_tests::Project;
use serde_json::json;

use super::{assert_failed, flow, named, writing};

#[test]
fn files_of_any_size_are_copied_exactly_in_little_memory() {
    let source = "file: {path: 'in/**/*', format: whole, follow: true, settle: 0s}";
    let project = Project::with_flow(&flow(
        source,
        "file: {path: out, format: whole, name: '{{path}}/{{filename}}'}",
    ));
    let (odd, size) = (b"\xff\xfe\r\n\0", 200 << 20);
    project.write("in/empty", "").write("in/deep/odd.gz", odd).write("in/large", "start");
    std::fs::File::options()
        .append(true)
        .open(project.path("in/large"))
        .unwrap()
        .set_len(size)
        .unwrap();
    project.append("in/large", "end");

    let mut run = project.start();
    let names = ["empty", "deep/odd.gz", "large"].map(|name| format!("out/in/{name}"));
    run.wait_until("the copies", || names.iter().all(|name| project.exists(name)));
    assert!(run.peak_rss() < size / 2, "{} bytes of memory", run.peak_rss());
    run.stop().succeeds();
    assert_eq!(project.list("out/in"), ["deep", "empty", "large"]);
    for name in names {
        assert!(project.bytes(&name) == project.bytes(&name["out/".len()..]), "{name}");
    }
}

#[test]
fn no_name_leaves_the_folder() {
    let elsewhere = Project::new();
    let absolute = elsewhere.path("absolute").display().to_string();
    let names = ["../up", &absolute, "link/through", "", "a/", &"n".repeat(300), "ok", "ok/below"];
    let mut envelopes = names.map(|name| named(name, "x")).to_vec();
    envelopes.push(json!({"content": null}));
    let project = writing("file: {path: out, format: whole}", envelopes);
    std::fs::create_dir(project.path("out")).unwrap();
    std::os::unix::fs::symlink(elsewhere.root(), project.path("out/link")).unwrap();

    project.run().succeeds();
    let (out, no_name) = ("leads out", "not a file's name");
    assert_failed(
        &project,
        &[out, out, out, no_name, no_name, "too long", "Not a directory", "tombstone"],
    );
    assert_eq!(project.list("out"), ["link", "ok"]);
    assert!(elsewhere.list(".").is_empty() && !project.exists("up"));
}

#[test]
fn on_conflict_fails_replaces_or_skips() {
    for (choice, kept, failed) in [
        ("fail", "old", &["already exists"][..]),
        ("replace", "new", &[]),
        ("skip", "old", &["with other content"]),
    ] {
        let sink = format!("file: {{path: out, format: whole, on-conflict: {choice}}}");
        let project = writing(&sink, [named("a", "new")]);
        project.write("out/a", "old").run().succeeds();
        assert_eq!((project.list("out"), project.read("out/a")), (vec!["a".into()], kept.into()));
        assert_failed(&project, failed);
    }
}

#[test]
fn only_a_file_with_the_same_content_is_skipped() {
    let (large, sink) =
        ("x".repeat(600_000), "file: {path: out, format: whole, on-conflict: skip}");
    let content = large.clone() + "a";
    let project =
        writing(sink, ["same", "end", "short", "folder"].map(|name| named(name, &content)));
    project.write("out/same", &content).write("out/end", large.clone() + "b");
    project.write("out/short", &large).write("out/folder/file", "").run().succeeds();
    assert_failed(&project, &["`end` already", "`short` already", "`folder` already"]);
}

#[test]
fn a_conflict_that_loops_back_is_tried_again_while_others_go_on() {
    let project = Project::with_flow(
        "
        sources:
          input:
            file: {path: in/*, format: whole}
        sinks:
          output:
            from: [input, output.failure]
            penalty: 200ms
            file: {path: out, format: whole}
        ",
    );
    let mut run = project.write("in/a", "new").write("in/b", "other").write("out/a", "old").start();
    run.wait_until("the other file", || project.exists("out/b"));
    assert_eq!(project.read("out/a"), "old");
    std::fs::remove_file(project.path("out/a")).unwrap();
    run.finish().succeeds();
    assert_eq!(project.read("out/a"), "new");
}
