//! Rotated copies in a subfolder or under unusual names, and other files that have such names.

use super::{expect, following, run_until, shell, write_and_rotate};

#[test]
fn rotations_while_the_flow_is_down_are_read_in_order() {
    for naming in ["olddir old", "extension .log", "addextension .old"] {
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
