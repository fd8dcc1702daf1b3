//! `allow.dirs` and `allow.env`.

use std::os::unix::fs::symlink;

use super::{expect, obey_with, run_command};
use crate::probe;

#[test]
fn without_a_grant_there_are_no_files() {
    let project = probe::project("");
    let absolute = format!("read {}", project.path("flow.yaml").display());
    expect(
        &project,
        &[
            ("read flow.yaml", "error"),
            (&absolute, "error"),
            ("write new", "error"),
            ("stdin", "\"\""),
        ],
    );
    assert!(!project.exists("new"));
}

#[test]
fn a_folder_is_read_only_unless_it_says_otherwise() {
    let project = probe::project("allow: {dirs: {data: tables, spool: {path: tmp, write: true}}}");
    project.write("tables/a", "alpha").write("tmp/old", "");
    expect(
        &project,
        &[
            ("read /data/a", "alpha"),
            ("write /data/a", "error"),
            ("write /data/b", "error"),
            ("delete /data/a", "error"),
            ("write /spool/b", "done"),
            ("delete /spool/old", "done"),
        ],
    );
    assert_eq!(
        (project.read("tables/a"), project.read("tmp/b")),
        ("alpha".into(), "written".into())
    );
    assert!(!project.exists("tables/b") && !project.exists("tmp/old"));
}

#[test]
fn no_path_or_link_leads_out_of_a_folder() {
    let project = probe::project("allow: {dirs: {data: {path: tables, write: true}}}");
    project.write("tables/a", "alpha").write("private/b", "beta");
    symlink("a", project.path("tables/inside")).unwrap();
    symlink("../private", project.path("tables/relative")).unwrap();
    symlink(project.path("private/b"), project.path("tables/absolute")).unwrap();
    expect(
        &project,
        &[
            ("read /data/inside", "alpha"),
            ("read /data/../private/b", "error"),
            ("read /data/relative/b", "error"),
            ("read /data/relative/./b/", "error"),
            ("read /data/absolute", "error"),
            ("write /data/absolute", "error"),
            ("delete /data/relative/b", "error"),
        ],
    );
    assert_eq!(project.read("private/b"), "beta");
}

#[test]
fn a_folder_is_found_from_the_flow_file_and_must_exist() {
    let project = probe::project("allow: {dirs: {data: tables}}");
    let check = || {
        let mut command = project.command(&["check", "../flow.yaml"]);
        headrace_tests::Running::start(command.current_dir(project.path("plugin"))).finish()
    };
    check().exits(2).says("allow.dirs.data: cannot open the folder");
    project.write("tables/a", "");
    check().succeeds();
}

#[test]
fn a_mistake_in_allow_is_refused_with_a_hint() {
    for (allow, hint) in [
        ("{dirs: {data: {path: plugin, writable: true}}}", "unknown key `writable`"),
        ("{dirs: {./plugin: plugin}}", "`data: ./plugin`"),
        ("{env: [REGION=north]}", "write `REGION`"),
        ("{http: ['https://example.com/v1']}", "leave out the path"),
        ("{sockets: true}", "unknown key `sockets`"),
    ] {
        let project = probe::project(&format!("allow: {allow}"));
        project.headrace(&["check", "flow.yaml"]).exits(2).says(hint);
    }
}

#[test]
fn only_the_named_variables_are_seen() {
    for (keys, seen) in [("", "[]"), ("allow: {env: [REGION, UNSET]}", r#"[("REGION", "north")]"#)]
    {
        let project = probe::project(keys);
        let variables = [("REGION", "north"), ("PRIVATE", "no")];
        obey_with(run_command(&project).envs(variables).env_remove("UNSET"), &["variables"]);
        assert_eq!(project.lines("out"), [seen]);
    }
}
