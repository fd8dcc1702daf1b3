//! Rotated copies in another folder or under unusual names, and other files that have such names.

use headrace_tests::Project;

use super::{expect, following, run_until, shell, write_and_rotate};

const NAMINGS: [&str; 3] = ["olddir old", "extension .log", "addextension .old"];

#[test]
fn rotations_while_the_flow_is_down_are_read_in_order() {
    for naming in NAMINGS {
        for method in ["create", "create, compress", "copytruncate, compress, delaycompress"] {
            let (project, directives) = (following("logs/app.log"), format!("{naming}, {method}"));
            let mut log = run_until(project.write("logs/app.log", "1\n"), "1");
            for line in ["2", "3", "4"] {
                write_and_rotate(&project, line, &directives);
            }
            log += &run_until(&project, "1 2 3 4");
            // The live log is empty now, so only what the last run learned leads to its copies.
            for line in ["5", "6"] {
                write_and_rotate(&project, line, &directives);
            }
            log += &run_until(project.append("logs/app.log", "7\n"), "1 2 3 4 5 6 7");
            assert!(!log.contains("WARN"), "{directives}: {log}");
        }
    }
}

#[test]
fn other_live_logs_with_numbers_are_not_taken_for_copies() {
    let project = following("logs/app.log");
    run_until(project.write("logs/app.log", "1\n").write("logs/app.0.log", "other\n"), "1");
    shell(&project, "cd logs; echo 2 >>app.log; mv app.log app.1.log; sleep 0.02; echo 3 >app.log");
    project.append("logs/app.0.log", "other\n").write("logs/app.2.log", "other\n");
    run_until(&project, "1 2 3");
    project.write("logs/app.2.log", "more\n");
    run_until(project.write("logs/app.log", "4\n"), "1 2 3 4");
}

#[test]
fn the_copies_of_a_log_of_the_same_name_in_a_subfolder_are_left_alone() {
    let project = following("logs/app.log");
    run_until(project.write("logs/app.log", "hi\n"), "hi");
    project.write("logs/web/app.log.1", "hi\nother\n").write("logs/web/app.log", "hi\nother\n");
    let log = run_until(project.write("logs/app.log", "new\n"), "hi new");
    assert!(log.contains("logs/app.log was truncated and has no copy"), "{log}");
}

#[test]
fn copies_that_the_path_matches_until_they_are_compressed_are_read_once() {
    let project = following("logs/*.log");
    let mut run = project.write("logs/app.log", "0\n").start();
    let mut expected = String::from("0");
    expect(&mut run, &project, &expected);
    for line in ["1", "2", "3", "4"] {
        write_and_rotate(&project, line, "create, extension .log, compress, delaycompress");
        expected += &format!(" {line}");
        expect(&mut run, &project, &expected);
    }
    run.stop().succeeds();
    run_until(project.append("logs/app.log", "5\n"), "0 1 2 3 4 5");
}

#[test]
fn copies_in_xz_or_bzip2_are_read() {
    for (program, ending) in [("xz", "xz"), ("bzip2", "bz2")] {
        for method in ["create", "copytruncate, olddir old", "create, extension .log"] {
            let project = following("logs/app.log");
            let directives = format!(
                "{method}, compress, compresscmd /usr/bin/{program}, compressext .{ending}"
            );
            run_until(project.write("logs/app.log", "1\n"), "1");
            for line in ["2", "3"] {
                write_and_rotate(&project, line, &directives);
            }
            let log = run_until(project.append("logs/app.log", "4\n"), "1 2 3 4");
            assert!(!log.contains("WARN"), "{directives}: {log}");
        }
    }
}

#[test]
fn copies_that_the_path_matches_are_read_in_order_whether_it_matches_all_or_some() {
    let cases = NAMINGS.map(|naming| ("logs/**/*", naming));
    let more = [("logs/*.log", "extension .log"), ("*/app.log*", "olddir ../away, createolddir")];
    for (path, naming) in cases.into_iter().chain(more) {
        for method in ["create, compress, delaycompress", "copytruncate, compress, delaycompress"] {
            let (project, directives) = (following(path), format!("{naming}, {method}"));
            let mut log = run_until(project.write("logs/app.log", "1\n"), "1");
            for line in ["2", "3", "4"] {
                write_and_rotate(&project, line, &directives);
            }
            log += &run_until(project.append("logs/app.log", "5\n"), "1 2 3 4 5");
            assert!(!log.contains("WARN"), "{path}, {directives}: {log}");
        }
    }
}

#[test]
fn copies_that_were_read_as_logs_of_their_own_are_not_read_again() {
    let (project, directives) =
        (following("logs/*"), "create, extension .log, compress, delaycompress");
    project.write("logs/app.log", "");
    for line in ["1", "2"] {
        write_and_rotate(&project, line, directives);
    }
    // A compressed file that is a log of its own is read once it has settled.
    shell(&project, "touch -d -2hours logs/*.gz");
    run_until(project.append("logs/app.log", "3\n"), "1 2 3");
    for line in ["4", "5"] {
        write_and_rotate(&project, line, directives);
    }
    run_until(project.append("logs/app.log", "6\n"), "1 2 3 4 5 6");
}

#[test]
fn a_matched_copy_that_is_seen_before_the_first_truncation_repeats_nothing() {
    let project = following("logs/*");
    let mut run = project.write("logs/app.log", "1\n").start();
    expect(&mut run, &project, "1");
    shell(&project, "cd logs; cp app.log app.1.log; echo 2 >other.log");
    expect(&mut run, &project, "1 2");
    project.write("logs/app.log", "3\n");
    expect(&mut run, &project, "1 2 3");
}

#[test]
fn nor_does_one_that_is_seen_while_it_is_compressed() {
    let project = following("logs/**/*");
    let mut run = project.write("logs/app.log", "1\n").start();
    expect(&mut run, &project, "1");
    let copy = "cd logs; mkdir old; cp app.log old/app.log.1; gzip -k old/app.log.1";
    shell(&project, &format!("{copy}; echo 2 >other.log"));
    expect(&mut run, &project, "1 2");
    shell(&project, "cd logs; rm old/app.log.1; echo 3 >app.log");
    expect(&mut run, &project, "1 2 3");
    let log = run.stop().succeeds().stderr;
    assert!(!log.contains("WARN"), "{log}");
}

#[test]
fn a_matched_log_that_only_begins_like_another_is_read_whole() {
    let project = following("logs/*");
    let mut run = project.write("logs/app.log", "hi\n").start();
    expect(&mut run, &project, "hi");
    project.write("logs/app.1.log", "hi\nother\n");
    expect(&mut run, &project, "hi hi other");
}

/// Has the flow see `logs/app.log` while it is empty.
fn seen_empty() -> Project {
    let project = following("logs/app.log");
    let mut run = project.write("logs/app.log", "0\n").start();
    expect(&mut run, &project, "0");
    project.write("logs/app.log", "");
    run.wait_for_log("was truncated or rewritten");
    run.stop().succeeds();
    project
}

#[test]
fn a_log_that_was_last_seen_empty_is_followed_through_its_first_rotations() {
    for naming in NAMINGS {
        for method in ["create, compress", "copytruncate", "copytruncate, compress"] {
            let project = seen_empty();
            for line in ["1", "2"] {
                write_and_rotate(&project, line, &format!("{naming}, {method}"));
            }
            run_until(&project, "0 1 2");
        }
    }
}

#[test]
fn a_file_that_may_be_a_copy_of_an_empty_log_or_another_log_is_reported() {
    let project = seen_empty();
    project.write("logs/app.1.log", "other\n").write("logs/app.log", "1\n");
    let log = run_until(&project, "0 1");
    assert!(log.contains("logs/app.1.log is not read"), "{log}");
}

#[test]
fn an_olddir_that_is_a_link_is_searched() {
    let project = following("logs/app.log");
    shell(&project, "mkdir logs away; ln -s ../away logs/old");
    run_until(project.write("logs/app.log", "1\n"), "1");
    for line in ["2", "3"] {
        write_and_rotate(&project, line, "copytruncate, olddir old, compress");
    }
    run_until(&project, "1 2 3");
}

#[test]
fn an_olddir_elsewhere_is_known_once_the_open_log_has_been_moved_there() {
    for method in ["create", "create, compress"] {
        let (project, directives) =
            (following("logs/app.log"), format!("{method}, olddir ../away, createolddir"));
        let mut run = project.write("logs/app.log", "1\n").start();
        expect(&mut run, &project, "1");
        write_and_rotate(&project, "2", &directives);
        project.append("logs/app.log", "3\n");
        expect(&mut run, &project, "1 2 3");
        run.stop().succeeds();
        for line in ["4", "5"] {
            write_and_rotate(&project, line, &directives);
        }
        run_until(&project, "1 2 3 4 5");
    }
}

#[test]
fn a_copy_in_a_folder_that_nothing_leads_to_is_reported_as_missing() {
    let project = following("logs/app.log");
    let mut run = project.write("logs/app.log", "1\n").start();
    expect(&mut run, &project, "1");
    write_and_rotate(&project, "2", "copytruncate, olddir ../away, createolddir");
    run.wait_for_log("if it has one in another folder, make `path` match that");
}

#[test]
fn a_link_that_is_pointed_at_each_new_file_is_one_log() {
    let project = following("app.log");
    let begin = |day| {
        let name = format!("app-2026010{day}.log");
        shell(&project, &format!("sleep 0.02; echo {day} >{name}; ln -sfn {name} app.log"));
    };
    begin(1);
    run_until(&project, "1");
    project.append("app.log", "more\n");
    begin(2);
    begin(3);
    let mut run = project.start();
    expect(&mut run, &project, "1 more 2 3");
    begin(4);
    expect(&mut run, &project, "1 more 2 3 4");
}
