//! Records of several lines, in logs that are rotated between those lines.

use std::thread;

use fastrand::Rng;
use headrace_tests::Project;

use super::{shell, write_and_rotate};
use crate::connectors::multiline::{
    HASTY, PATIENT, enveloping, expect, first_lines, gated, records,
};

const LOG: &str = "logs/app.log";
const DIRECTIVES: [&str; 5] = [
    "create",
    "create, compress",
    "create, compress, delaycompress",
    "copytruncate",
    "copytruncate, compress",
];

fn settings(settle: &str, multiline: &str) -> String {
    format!("path: {LOG}, follow: true, settle: {settle}, {multiline}")
}

#[test]
fn a_record_that_straddles_rotations_is_one_record() {
    for (directives, is_down) in DIRECTIVES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let project = Project::with_flow(&enveloping(&settings("0s", PATIENT)));
        let mut run = project.write(LOG, "A\nB\n 1\n").start();
        expect(&mut run, &project, &["A"]);
        let mut running = Some(run);
        if let Some(run) = running.take_if(|_| is_down) {
            run.stop().succeeds();
        }
        write_and_rotate(&project, " 2\n", directives);
        write_and_rotate(&project, " 3", directives);
        write_and_rotate(&project, "\n 4\nC\n 5", directives);
        project.append(LOG, "D\nE\n");
        let mut run = running.unwrap_or_else(|| project.start());
        let expected = ["A", "B\n 1\n 2\n\n 3\n\n 4", "C\n 5", "D", "E"];
        expect(&mut run, &project, &expected[..4]);
        run.stop().succeeds();

        let mut run = project.append(LOG, "F\n").start();
        expect(&mut run, &project, &expected);
        assert_eq!(first_lines(&project), ["1", "2", "3", "1", "2"], "{directives}");
    }
}

#[test]
fn the_last_record_of_a_rotated_log_goes_out_after_wait() {
    for directives in DIRECTIVES {
        let project = Project::with_flow(&enveloping(&settings("1h", PATIENT)));
        let mut run = project.write(LOG, "A\nB\n").start();
        expect(&mut run, &project, &["A"]);
        run.stop().succeeds();
        write_and_rotate(&project, " 1", directives);
        project.append(LOG, " 2\n").flow(&enveloping(&settings("1h", HASTY)));
        let mut run = project.start();
        expect(&mut run, &project, &["A", "B\n 1\n 2"]);
        run.stop().succeeds();

        let mut run = project.append(LOG, "C\n").start();
        expect(&mut run, &project, &["A", "B\n 1\n 2", "C"]);
    }
}

#[test]
fn an_open_record_outlasts_a_log_that_is_truncated_or_deleted_with_no_copy() {
    for script in [": >logs/app.log", "rm logs/app.log"] {
        let project = Project::with_flow(&enveloping(&settings("0s", PATIENT)));
        let mut run = project.write(LOG, "A\nB\n 1\n").start();
        expect(&mut run, &project, &["A"]);
        shell(&project, script);
        project.append(LOG, "C\n 2\nD\n");
        expect(&mut run, &project, &["A", "B\n 1", "C\n 2"]);
        run.stop().succeeds();

        let mut run = project.append(LOG, "E\n").start();
        expect(&mut run, &project, &["A", "B\n 1", "C\n 2", "D"]);
    }
}

#[test]
fn a_straddling_record_finishes_in_both_its_files_or_in_neither() {
    let cases = [("A\nB\n stuck", "A", "B\n stuck\n 1"), ("A stuck\nB", "B\n 1", "A stuck")];
    for directives in ["create", "copytruncate, compress"] {
        for (text, finished, unfinished) in cases {
            let project = Project::with_flow(&gated(&settings("1h", PATIENT), true));
            let mut run = project.write(LOG, "First\nSecond\n").start();
            expect(&mut run, &project, &["First"]);
            write_and_rotate(&project, text, directives);
            project.append(LOG, " 1\nC\nD\n");
            expect(&mut run, &project, &["First", "Second", finished, "C"]);
            run.stop();

            project.flow(&gated(&settings("1h", PATIENT), false)).append(LOG, "E\n");
            let expected = ["First", "Second", finished, "C", unfinished, "D"];
            expect(&mut project.start(), &project, &expected);
        }
    }
}

/// Writes, rotates, stops and kills at random, mostly in the middle of a record.
fn run_schedule(directives: &str, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let settle = rng.choice(["0s", "300ms", "1h"]).unwrap();
    let project = Project::with_flow(&enveloping(&settings(settle, PATIENT)));
    let mut written = vec!["Record 0".to_owned()];
    project.write(LOG, "Record 0\n");
    // The first run must have seen the log before it is rotated, and the last must catch up.
    let actions = [vec![6], Vec::from_iter((0..24).map(|_| rng.usize(..9))), vec![7]].concat();
    let (mut running, mut rotations) = (Some(project.start()), 0);
    // Each place in the output where a kill allows earlier records to come again.
    let mut kills = Vec::new();

    for (step, action) in actions.into_iter().enumerate() {
        let line = format!("{} at step {step}", if rng.bool() { "\n" } else { "" });
        *written.last_mut().unwrap() += &format!("\n{line}");
        // logrotate keeps nine copies.
        if action < 3 && rotations < 9 {
            rotations += 1;
            write_and_rotate(&project, &line, directives);
            continue;
        }
        project.append(LOG, format!("{line}\n"));
        if action >= 5 {
            written.push(format!("Record {}", written.len()));
            project.append(LOG, format!("{}\n", written.last().unwrap()));
        }
        let mut run = running.take().unwrap_or_else(|| project.start());
        if matches!(action, 6 | 7) {
            let head = format!("Record {}\n", written.len() - 2);
            run.wait_until(&head, || records(&project).iter().any(|it| it.starts_with(&head)));
        }
        match action {
            7 => drop(run.stop().succeeds()),
            8 => {
                run.kill();
                kills.push(records(&project).len());
            }
            _ => running = Some(run),
        }
    }

    let mut next = 0;
    for (index, record) in records(&project).iter().enumerate() {
        let number = written.iter().position(|whole| whole == record);
        let number = number.unwrap_or_else(|| panic!("{record:?} is not in {written:#?}"));
        assert!(
            number == next || (number < next && kills.contains(&index)),
            "{number}, not {next}"
        );
        next = number + 1;
    }
    assert_eq!(next, written.len() - 1);
}

#[test]
fn no_schedule_of_rotations_stops_and_kills_splits_or_loses_a_record() {
    let seeds = std::env::var("ROTATION_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    for round in 0..seeds {
        thread::scope(|scope| {
            for (seed, directives) in (round * 100..).zip(DIRECTIVES) {
                let thread = thread::Builder::new().name(format!("{directives}, seed {seed}"));
                thread.spawn_scoped(scope, move || run_schedule(directives, seed)).unwrap();
            }
        });
    }
}
