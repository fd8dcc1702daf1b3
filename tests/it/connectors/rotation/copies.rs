//! Telling a rotated copy from a new file, at each moment of a rotation.

use std::fs::File;
use std::io::Write;

use headrace_tests::{Project, Signal};

use super::{expect, following, run_until, shell, write_and_rotate};
use crate::connectors::{copying, flow};

const PATHS: [&str; 2] = ["logs/app.log", "logs/*"];

#[test]
fn logs_that_begin_alike_or_are_identical_are_all_read() {
    let project = following("logs/*");
    shell(&project, "mkdir logs; echo hi >logs/a.log");
    let mut run = project.start();
    expect(&mut run, &project, "hi");
    shell(&project, "cp logs/a.log logs/b.log");
    expect(&mut run, &project, "hi hi");
    shell(&project, "rm logs/a.log; printf 'hi\nc\n' >logs/c.log");
    expect(&mut run, &project, "hi hi hi c");
}

#[test]
fn rotations_that_all_have_the_same_text_are_all_read() {
    let create = "mv app.log app.log.$n; sleep 0.02; echo ok >app.log; gzip app.log.$n";
    let copytruncate = "cp app.log app.log.$n; sleep 0.02; echo ok >app.log";
    for rotate in [create, copytruncate] {
        let project = following("app.log");
        run_until(project.write("app.log", "ok\n"), "ok");
        // The pauses give the files different times, as rotations that are hours apart do.
        shell(&project, &format!("for n in 3 2 1; do {rotate}; sleep 0.02; done"));
        run_until(&project, "ok ok ok ok");
        run_until(project.append("app.log", "end\n"), "ok ok ok ok end");
    }
}

#[test]
fn the_file_that_the_kubelet_is_compressing_into_is_no_copy_of_a_log_that_was_empty() {
    let project = following("logs/*.log");
    // The other log's line shows that the empty one has been seen.
    run_until(project.write("logs/0.log", "").write("logs/1.log", "up\n"), "up");
    let rotate = "echo 1 >>0.log; mv 0.log $old; gzip <$old >$old.tmp; echo 2 >0.log";
    shell(&project, &format!("cd logs; old=0.log.20260131-120000; sleep 0.02; {rotate}"));
    let mut run = project.start();
    expect(&mut run, &project, "up 1 2");
    let log = run.stop().succeeds().stderr;
    assert!(!log.contains("ERROR"), "{log}");
}

#[test]
fn a_truncation_is_noticed_although_the_log_begins_again_with_all_that_was_read() {
    for path in PATHS {
        let project = following(path);
        run_until(project.write("logs/app.log", "hi\n"), "hi");
        shell(
            &project,
            "cd logs; echo 1 >>app.log; cp app.log app.log.1; printf 'hi\n2\n' >app.log",
        );
        run_until(&project, "hi 1 hi 2");
    }
}

#[test]
fn a_copy_that_is_seen_half_written_and_ends_before_the_original_repeats_nothing() {
    for path in PATHS {
        let project = following(path);
        let mut run = project.write("logs/app.log", "1\n2\n").start();
        expect(&mut run, &project, "1 2");
        shell(&project, "cd logs; : >app.log.1; echo 3 >>app.log");
        expect(&mut run, &project, "1 2 3");
        shell(&project, "cd logs; head -c 3 app.log >>app.log.1; echo 4 >>app.log");
        expect(&mut run, &project, "1 2 3 4");
        shell(&project, "cd logs; tail -c +4 app.log >>app.log.1; echo 5 >>app.log");
        expect(&mut run, &project, "1 2 3 4 5");
        run.stop().succeeds();
        shell(&project, "cd logs; echo 6 >app.log; gzip app.log.1");
        run_until(&project, "1 2 3 4 5 6");
    }
}

#[test]
fn a_compressed_copy_that_is_seen_half_written_is_neither_read_nor_an_error() {
    for path in PATHS {
        let project = following(path);
        let mut run = project.write("logs/app.log", "1\n").start();
        expect(&mut run, &project, "1");
        let begin = "cd logs; echo 2 >>app.log; mv app.log app.log.1; gzip <app.log.1 >../whole
            head -c -9 ../whole >app.log.1.gz; echo 3 >app.log";
        shell(&project, begin);
        expect(&mut run, &project, "1 2 3");
        let mut log = run.stop().succeeds().stderr;
        shell(
            &project,
            "cd logs; tail -c 9 ../whole >>app.log.1.gz; rm app.log.1; echo 4 >>app.log",
        );
        log += &run_until(&project, "1 2 3 4");
        assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");
    }
}

#[test]
fn a_file_that_only_began_like_a_copy_is_read_whole() {
    let project = following("logs/*");
    let mut run = project.write("logs/app.log", "hi\n").start();
    expect(&mut run, &project, "hi");
    shell(&project, "cd logs; echo 1 >>app.log; echo hi >app.log.2; echo 2 >>app.log");
    expect(&mut run, &project, "hi 1 2");
    project.append("logs/app.log.2", "other\n");
    expect(&mut run, &project, "hi 1 2 hi other");
}

#[test]
fn lines_that_are_written_to_a_log_after_it_was_compressed_and_deleted_are_read() {
    for path in PATHS {
        let project = following(path);
        let mut run = project.write("logs/app.log", "1\n").start();
        let mut old = File::options().append(true).open(project.path("logs/app.log")).unwrap();
        expect(&mut run, &project, "1");
        shell(&project, "cd logs; mv app.log app.log.1; gzip app.log.1; echo 2 >app.log");
        expect(&mut run, &project, "1 2");
        old.write_all(b"late\n").unwrap();
        expect(&mut run, &project, "1 2 late");
        run.stop().succeeds();
        run_until(project.append("logs/app.log", "3\n"), "1 2 late 3");
    }
}

#[test]
fn a_log_that_is_filled_compressed_and_deleted_between_two_looks_is_read_once() {
    let project = following("logs/*");
    let mut run = project.write("logs/app.log", "").write("logs/other.log", "1\n").start();
    expect(&mut run, &project, "1");
    run.signal(Signal::STOP);
    shell(
        &project,
        "cd logs; echo 2 >>app.log; mv app.log app.log.1; gzip app.log.1; echo 3 >app.log",
    );
    expect(run.signal(Signal::CONT), &project, "1 2 3");
}

#[test]
fn copies_from_before_the_first_run_are_read_only_if_the_path_matches_them() {
    let old = "mkdir logs; cd logs; echo a | gzip >0.log.20260101-000000.gz
        echo b >0.log.20260102-000000; echo c >0.log; echo other >0.log.err; touch -d -1hour *";
    let rotate = "cd logs; gzip <0.log.20260102-000000 >0.log.20260102-000000.gz
        rm 0.log.20260102-000000; echo d >>0.log; mv 0.log 0.log.20260103-000000; echo e >0.log";
    for (path, first, then) in
        [("logs/0.log", "c", "c d e"), ("logs/0.*[!r]", "a b c", "a b c d e")]
    {
        let project = following(path);
        shell(&project, old);
        run_until(&project, first);
        shell(&project, rotate);
        run_until(&project, then);
    }
}

#[test]
fn a_file_with_a_rotated_name_is_left_alone_if_the_log_was_not_rotated() {
    let project = following("orders.csv");
    run_until(project.write("orders.csv", "1\n"), "1");
    project.write("orders-2026-01.csv", "other\n").write("orders.csv.1", "other\n");
    run_until(project.append("orders.csv", "2\n"), "1 2");
}

#[test]
fn a_copy_with_an_unrelated_name_is_found_by_its_content() {
    for rotate in ["mv app.log old; gzip old", "cp app.log old"] {
        for path in PATHS {
            let project = following(path);
            run_until(project.write("logs/app.log", "1\n"), "1");
            let script =
                format!("cd logs; echo 2 >>app.log; {rotate}; sleep 0.02; echo 3 >app.log");
            shell(&project, &script);
            run_until(&project, "1 2 3");
        }
    }
}

#[test]
fn a_copy_that_is_decompressed_is_not_read_again() {
    let project = following("logs/*");
    shell(&project, "mkdir logs; cd logs; echo 1 >app.log.1; gzip app.log.1; echo 2 >app.log");
    run_until(&project, "1 2");
    shell(&project, "cd logs; gunzip app.log.1.gz; echo 3 >>app.log");
    run_until(&project, "1 2 3");
}

#[test]
fn a_log_that_was_replaced_while_the_flow_was_down_and_has_no_copy_is_reported() {
    let project = following("app.log");
    run_until(project.write("app.log", "1\n"), "1");
    shell(&project, "echo 2 >new; mv new app.log");
    let mut run = project.start();
    run.wait_for_log("a file that was app.log is gone and has no copy");
    expect(&mut run, &project, "1 2");
}

#[test]
fn records_of_a_copy_behind_a_link_carry_the_name_of_the_link() {
    let source = "file: {path: containers/*.log, follow: true}";
    let project = Project::with_flow(&flow(source, "file: {path: out.txt, format: envelope}"));
    shell(
        &project,
        "mkdir pod containers; echo 1 >pod/0.log; ln -s ../pod/0.log containers/web.log",
    );
    let run_for = |records| {
        let mut run = project.start();
        run.wait_until("the records", || project.lines("out.txt").len() >= records);
        run.stop().succeeds();
    };
    run_for(1);
    let rotate = "echo $n >>0.log; mv 0.log 0.log.2026010$n-000000; gzip 0.log.2026010$n-000000";
    shell(&project, &format!("cd pod; for n in 2 3; do {rotate}; done; echo 4 >0.log"));
    run_for(4);
    for (record, content) in project.json_lines("out.txt").iter().zip(["1", "2", "3", "4"]) {
        assert_eq!(record["content"], content);
        assert_eq!(record["attributes"]["filename"], "web.log");
    }
}

#[test]
fn the_hole_of_a_writer_that_does_not_append_is_skipped_however_large() {
    let project = following("app.log");
    shell(&project, "truncate -s 66M app.log; echo 1 >>app.log");
    run_until(&project, "1");
    // The zeros of this copy expand to far more than `max-expansion` allows.
    let rotate = "echo 2 >>app.log; gzip <app.log >app.log.1.gz
        : >app.log; truncate -s 1T app.log; echo 3 >>app.log";
    shell(&project, rotate);
    run_until(&project, "1 2 3");
}

#[test]
fn a_hole_is_skipped_without_follow_too_but_a_binary_file_is_refused() {
    let project = copying("path: in/*");
    project.write("in/a.log", "\0".repeat(100) + "1\n").write("in/b.mp4", b"\0\0\0\x18ftyp");
    project.run().exits(1).says("in/b.mp4: line 1: the file has zero bytes");
    assert_eq!(project.lines("out.txt"), ["1"]);
}

#[test]
fn a_copy_is_a_new_file_unless_logs_are_followed() {
    let project = copying("path: in/*");
    project.write("in/a", "1\n").run().succeeds();
    shell(&project, "cp in/a in/a.1; gzip in/a");
    project.run().succeeds();
    assert_eq!(project.lines("out.txt"), ["1", "1", "1"]);

    for settings in ["after: delete", "format: whole"] {
        let project = copying(&format!("path: in/*, follow: true, settle: 0s, {settings}"));
        let mut run = project.write("in/a", "1\n").start();
        expect(&mut run, &project, "1");
        project.write("next", "1\n").rename("next", "in/a.1");
        expect(&mut run, &project, "1 1");
    }
}

/// Follows `path`, and penalizes the line `poison` for longer than any test takes.
fn penalizing(path: &str) -> Project {
    let flow = "
        sources:
          input: {file: {path: PATH, follow: true, settle: 1h}}
        processors:
          gate: {from: input, plugin: fault, with: {action: transient, match: poison}, penalty: 1h}
        sinks:
          output: {from: gate, file: {path: out.txt}}
        ";
    Project::with_flow(&flow.replace("PATH", path))
}

#[test]
fn lines_that_finished_behind_a_penalized_one_are_not_read_again_from_a_copy() {
    for rotate in ["mv app.log app.log.1; gzip app.log.1", "cp app.log app.log.1"] {
        let project = penalizing("app.log");
        run_until(project.write("app.log", "1\npoison\n2\n3\n"), "1 2 3");
        shell(&project, &format!("echo 4 >>app.log; {rotate}; echo 5 >app.log"));
        run_until(&project, "1 2 3 4 5");
        shell(&project, "[ -e app.log.1.gz ] || gzip app.log.1; echo 6 >>app.log");
        run_until(&project, "1 2 3 4 5 6");

        project.flow(&project.read("flow.yaml").replace("transient", "pass"));
        run_until(project.append("app.log", "7\n"), "1 2 3 4 5 6 poison 7");
    }
}

#[test]
fn nor_are_they_read_again_from_a_copy_that_was_seen_before_the_truncation() {
    let project = penalizing("app.log");
    run_until(project.write("app.log", "1\n"), "1");
    shell(&project, "printf 'poison\n2\n' >>app.log; cp app.log app.log.1");
    // The copy's bookmark is stored at once, because no record comes before it.
    run_until(&project, "1 2");
    run_until(project.write("app.log", "3\n"), "1 2 3");
}

#[test]
fn lines_that_finished_after_a_truncation_do_not_hide_those_of_the_copy() {
    let project = penalizing("app.log");
    let mut run = project.write("app.log", "1\npoison\n").start();
    expect(&mut run, &project, "1");
    shell(&project, "cp app.log app.log.1; printf '2\nlonger\n' >app.log");
    expect(&mut run, &project, "1 2 longer");
    run.stop().succeeds();

    project.flow(&project.read("flow.yaml").replace("transient", "pass"));
    run_until(project.append("app.log", "end\n"), "1 2 longer poison end");
}

#[test]
fn no_line_is_read_again_however_often_the_log_is_rotated_while_one_is_unfinished() {
    for directives in ["copytruncate", "copytruncate, compress", "create, compress, delaycompress"]
    {
        let project = penalizing("logs/app.log");
        let mut run = project.write("logs/app.log", "1\npoison\n2\n").start();
        let mut expected = String::from("1 2");
        expect(&mut run, &project, &expected);
        // The texts begin alike, and two of them are the same.
        for last in ["3", "4", "4"] {
            write_and_rotate(&project, last, directives);
            project.append("logs/app.log", "hi\n");
            expected += &format!(" {last} hi");
            expect(&mut run, &project, &expected);
        }
        run.stop().succeeds();
        write_and_rotate(&project, "5", directives);
        run_until(project.append("logs/app.log", "hi\n"), &format!("{expected} 5 hi"));

        project.flow(&project.read("flow.yaml").replace("transient", "pass"));
        run_until(project.append("logs/app.log", "6\n"), &format!("{expected} 5 hi poison 6"));
        write_and_rotate(&project, "7", directives);
        run_until(
            project.append("logs/app.log", "hi\n"),
            &format!("{expected} 5 hi poison 6 7 hi"),
        );
    }
}
