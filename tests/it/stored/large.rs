//! More than fits in memory. Inputs are sparse files, and outputs go through a pipe, so that only
//! the data directory is written.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use headrace_tests::{Project, Running};
use rustix::fs::{CWD, Mode, mkfifoat};

use super::{MIB, blob_files, queues_size, shell};

const PIECES: u64 = 2048;
const HOST_MEMORY: u64 = 200 * MIB;

/// Each MiB of the input starts with its number and ends with a line feed.
fn piece(nth: u64) -> (String, u64) {
    (format!("piece {nth:04} of a large input"), (nth + 1) * MIB - 1)
}

fn write_input(project: &Project) {
    let file = File::create(project.path("large")).unwrap();
    for nth in 0..PIECES {
        let (start, last) = piece(nth);
        file.write_all_at(start.as_bytes(), nth * MIB).unwrap();
        file.write_all_at(b"\n", last).unwrap();
    }
}

/// Starts the flow, and checks its output and its memory. It cannot end before the last piece is
/// read, so its memory can be asked for until then.
fn run_and_compare(project: &Project) -> (Running, File) {
    mkfifoat(CWD, project.path("pipe"), Mode::RUSR | Mode::WUSR).unwrap();
    let host = Running::start(&mut shell(project, &[], "exec \"$0\" run flow.yaml > pipe"));
    let mut pipe = File::open(project.path("pipe")).unwrap();
    let (mut expected, mut found) = (vec![0; MIB as usize], vec![0; MIB as usize]);
    expected[MIB as usize - 1] = b'\n';
    for nth in 0..PIECES {
        if nth == PIECES - 1 {
            assert!(host.peak_rss() < HOST_MEMORY, "the host took {} MiB", host.peak_rss() / MIB);
        }
        let (start, _) = piece(nth);
        expected[..start.len()].copy_from_slice(start.as_bytes());
        pipe.read_exact(&mut found).unwrap();
        assert!(found == expected, "piece {nth} differs");
    }
    (host, pipe)
}

#[test]
fn a_record_of_2_gib_streams_through_a_guest_of_64_mib() {
    let project = Project::with_flow(
        "
        sources:
          in: {file: {path: large, format: whole}}
        processors:
          copy: {from: in, plugin: fault, limits: {memory: 64MiB, time: 10 min}}
        sinks:
          out: {from: copy, file: {path: '-'}}",
    );
    write_input(&project);
    let (host, _pipe) = run_and_compare(&project);
    host.finish().succeeds();
    assert_eq!(blob_files(&project), 0);
}

#[test]
fn a_backlog_of_2_gib_is_worked_off_after_a_restart_and_a_parked_record_pins_none_of_it() {
    let flow = |source: &str, with: &str| {
        format!(
            "
            sources:
              in: {{file: {source}}}
            processors:
              gate: {{from: in, plugin: fault, with: {with}, penalty: 1h, queue: {{durable: true}}}}
            sinks:
              out: {{from: gate, file: {{path: '-'}}}}"
        )
    };
    let project = Project::with_flow(&flow("{path: 'large*', after: delete}", "{action: yield}"));
    let mut host = project.write("large-parked", "parked\n").start();
    host.wait_until("the small record to be stored", || !project.exists("large-parked"));
    host.kill();
    write_input(&project);
    let mut host = project.start();
    host.wait_until("the backlog to be stored", || !project.exists("large"));
    assert!(host.peak_rss() < HOST_MEMORY, "the host took {} MiB", host.peak_rss() / MIB);
    host.kill();
    assert!(queues_size(&project) > PIECES * MIB);

    project.flow(&flow("{path: '-'}", "{action: transient, match: parked}"));
    let (mut host, _pipe) = run_and_compare(&project);
    host.wait_until("the disk space to come back", || queues_size(&project) < 2 * MIB);
    host.stop().succeeds().says("1 record waits in the data directory for the next run");
}
