//! Which files the source reads, and what it remembers of them.

use super::*;

#[test]
fn each_file_is_read_once_unless_it_is_replaced() {
    let project = Project::new();
    project
        .write("lake/b/1.jsonl", "b1\n")
        .write("lake/a/2.jsonl", "a2\n")
        .write("lake/a/1.jsonl", "a1\n");
    project
        .write("lake/_headrace/x.part", "staged\n")
        .write("lake/a/.1.crc", "sum\n")
        .write("lake/_SUCCESS", "ok\n");
    save(&project, &from_archive(json!({"url": "lake"}), "lines")).run().succeeds();
    assert_eq!(project.lines("out.txt"), ["a1", "a2", "b1"]);

    project.write("lake/a/0.jsonl", "a0\n").write("lake/b/1.jsonl", "b1 again\n");
    project.run().succeeds().says("skipping 2 files");
    assert_eq!(project.lines("out.txt")[3..], ["a0", "b1 again"]);
}

#[test]
fn a_damaged_file_is_named_and_the_others_are_read() {
    let project = Project::new();
    project.write("lake/a.parquet", "PAR1 and then nothing").write("lake/b.jsonl", "b\n");
    save(&project, &from_archive(json!({"url": "lake"}), "envelope"));
    project.run().exits(1).says("cannot read lake/a.parquet");
    let attributes = json!({"filename": "b.jsonl", "path": "lake", "file.line": "1"});
    assert_eq!(project.json_lines("out.txt"), [json!({"content": "b", "attributes": attributes})]);
}

#[test]
fn a_folder_that_is_missing_ends_the_run() {
    let project = Project::new();
    save(&project, &from_archive(json!({"url": "lkae"}), "lines"))
        .run()
        .exits(1)
        .says("cannot list");
}
