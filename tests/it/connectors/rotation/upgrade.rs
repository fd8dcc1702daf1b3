//! Going on from the positions that release 0.1.0 stored. `released/make` wrote the fixture.

use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use headrace_tests::{Project, repository};

use super::shell;

/// The logs and the data directory as the release left them. It had read the rows 1, 2, 3 and é.
fn released() -> Project {
    let project = Project::new();
    let fixture = repository().join("tests/it/connectors/rotation/released");
    shell(&project, &format!("cp -r {fixture:?}/* .; tar -xzof data.tar.gz"));
    // A position is stored under its file's inode and time of birth, which no fixture can keep.
    let database = rusqlite::Connection::open(project.path(".headrace/flow/headrace.db")).unwrap();
    for name in project.list("logs") {
        let file = project.path(&format!("logs/{name}")).metadata().unwrap();
        let born = file.created().map(|born| born.duration_since(UNIX_EPOCH).unwrap().as_nanos());
        let id = format!("{}-{}", file.ino(), born.unwrap_or(file.dev().into()));
        let rename = "UPDATE bookmarks SET name = ? WHERE instr(value, CAST(? AS BLOB))";
        assert_eq!(database.execute(rename, (id, format!("/{name}\""))).unwrap(), 1);
    }
    project
}

/// Asserts the rows that a run gives. A last, new log shows that it has dealt with all the others.
#[track_caller]
fn assert_rows(project: &Project, expected: &[&str]) {
    let mut run = project.start();
    let given = |run: &headrace_tests::Running| run.stdout().lines().count();
    headrace_tests::wait_until("the rows", || given(&run) >= expected.len() || !run.is_running());
    project.write("logs/z.csv", "n\nend\n");
    headrace_tests::wait_until("the last row", || {
        run.stdout().contains("end") || !run.is_running()
    });
    let rows = expected.iter().chain(&["end"]).map(|value| format!("{{\"n\":\"{value}\"}}\n"));
    assert_eq!(run.stop().succeeds().stdout, rows.collect::<String>());
}

#[test]
fn released_positions_resume_exactly() {
    let project = released();
    project.append("logs/a.csv", "4\n").append("logs/b.csv", b"5\0\n\0");
    assert_rows(&project, &["44", "5"]);
}

#[test]
fn released_positions_resume_exactly_after_two_rotations() {
    let project = released();
    let rotate = "cd logs; mv a.csv.2.gz a.csv.4.gz; mv a.csv.1 a.csv.3; gzip a.csv.3
        echo 4 >>a.csv; mv a.csv a.csv.2; gzip a.csv.2
        printf 'n\n5\n' >a.csv.1; printf 'n\n6\n' >a.csv";
    shell(&project, rotate);
    assert_rows(&project, &["44", "5", "6"]);
}
