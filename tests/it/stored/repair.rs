//! Damage that only a checksum or a count gives away, and `headrace repair`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use headrace_tests::{Finished, Project};

use super::{DATA, LARGE, blob_files, failures, gated};

fn flow(action: &str) -> String {
    gated(&format!("with: {{action: {action}}}, queue: {{durable: true}}"))
        .replace("in.txt", "'in*.txt', format: whole, after: delete")
}

/// Each record has an entry of the durable queue to itself, and the host has crashed since.
fn queued(records: &[&str]) -> Project {
    let project = Project::with_flow(&flow("yield"));
    for record in records {
        let mut host = project.write("in.txt", record).start();
        host.wait_until("the record to be stored", || !project.exists("in.txt"));
        host.kill();
    }
    project.flow(&flow("pass"));
    project
}

/// Changes a bit wherever a file of the data directory has this text.
fn damage(project: &Project, file: &str, text: &str) {
    let name = format!("{DATA}/{file}");
    let mut bytes = project.bytes(&name);
    let places = bytes.windows(text.len()).enumerate().filter(|(_, at)| *at == text.as_bytes());
    let places = Vec::from_iter(places.map(|(place, _)| place));
    assert!(!places.is_empty(), "{file} does not have {text:?}");
    places.into_iter().for_each(|place| bytes[place] ^= 1);
    project.write(&name, bytes);
}

fn repair(project: &Project, args: &[&str]) -> Finished {
    project.headrace(&[&["repair", "flow.yaml"], args].concat())
}

/// The one file that the one repair has kept.
fn set_aside(project: &Project) -> String {
    let only = |folder: String| {
        let [name] = &project.list(&folder)[..] else { panic!("{:?}", project.list(&folder)) };
        format!("{folder}/{name}")
    };
    project.read(&only(only(format!("{DATA}/damaged"))))
}

#[test]
fn a_damaged_entry_stops_the_run_until_it_is_set_aside() {
    let project = queued(&["rotten record", "sound record"]);
    // Closing the directory moves what the log has into the database.
    assert!(repair(&project, &[]).succeeds().stdout.starts_with("no queued or failed record"));
    damage(&project, "headrace.db", "rotten");
    project.run().exits(1).says("headrace.db is damaged").says("`headrace repair`");

    let found = "damaged: 1 record of the lane `in`, queued for `gate`";
    assert!(repair(&project, &["--dry-run"]).exits(1).stdout.starts_with(found));
    project.run().exits(1);
    assert!(repair(&project, &[]).succeeds().stdout.starts_with(found));
    assert!(set_aside(&project).contains("sotten record"));
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["sound record"]);
}

#[test]
fn damaged_large_content_is_never_delivered_and_can_be_set_aside() {
    let project = queued(&[&("x".repeat(LARGE) + "rotten end"), "sound record"]);
    let blob = format!("blobs/{}", project.list(&format!("{DATA}/blobs"))[0]);
    damage(&project, &blob, "rotten");
    let mut host = project.start();
    host.wait_for_log(&format!("{blob} is damaged: the content does not match its checksum"));
    repair(&project, &[]).exits(1).says("stop the flow first");
    host.kill();

    assert!(repair(&project, &[]).succeeds().stdout.contains(&blob));
    project.run().succeeds();
    assert_eq!((project.lines("out.txt"), blob_files(&project)), (vec!["sound record".into()], 0));
    let aside = format!("{DATA}/damaged/{}", project.list(&format!("{DATA}/damaged"))[0]);
    assert!(project.read(&format!("{aside}/blob-1")).contains("xsotten end"));
}

#[test]
fn standard_output_gets_no_part_of_damaged_content_and_nothing_twice() {
    let project = queued(&["sound record", &("x".repeat(LARGE) + "rotten end"), "later record"]);
    let blob = format!("blobs/{}", project.list(&format!("{DATA}/blobs"))[0]);
    damage(&project, &blob, "rotten");
    let mut host = project.flow(&flow("pass").replace("out.txt", "'-'")).start();
    host.wait_for_log("the content does not match its checksum");
    // The first record may still be on its way, or may have shared the session that found the damage.
    assert!(["", "sound record\n"].contains(&&*host.stdout()));

    // Changing the bit back lets the next try succeed.
    let file = File::options().write(true).open(project.path(DATA).join(blob)).unwrap();
    file.write_all_at(b"r", LARGE as u64).unwrap();
    let expected = format!("sound record\n{}rotten end\nlater record\n", "x".repeat(LARGE));
    assert!(host.finish().succeeds().stdout == expected);
}

#[test]
fn commits_that_a_damaged_log_has_lost_are_missed() {
    let project = queued(&["sound record", "rotten record", "later record"]);
    damage(&project, "headrace.db-wal", "rotten");
    // Being refused must not be what makes the next try succeed.
    for _ in 0..2 {
        project.run().exits(1).says("headrace.db is damaged: it lacks its last");
        failures(&project, "drop", &["--all"]).exits(1).says("`headrace repair`");
        repair(&project, &["--dry-run"]).exits(1);
    }

    assert!(repair(&project, &[]).succeeds().stdout.starts_with("damaged: whatever was stored"));
    assert!(set_aside(&project).contains("later record"));
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["sound record"]);
}

#[test]
fn a_log_that_was_deleted_after_a_crash_is_missed() {
    let project = queued(&["record"]);
    std::fs::remove_file(project.path(DATA).join("headrace.db-wal")).unwrap();
    project.run().exits(1).says("headrace.db is damaged: it lacks its last");
}
