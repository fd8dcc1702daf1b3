//! The build step that is running, so that `headrace dev` need not leave it behind when it stops.

use std::io;
use std::process::{Command, Output};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

/// A build runs one step at a time.
static RUNNING: Mutex<Option<Pid>> = Mutex::new(None);

/// Runs a step to its end. The result has whichever of its outputs were piped.
pub(super) fn run_to_end(command: &mut Command) -> io::Result<Output> {
    let mut running = RUNNING.lock();
    let child = command.spawn()?;
    *running = Some(Pid::from_child(&child));
    drop(running);
    let output = child.wait_with_output();
    *RUNNING.lock() = None;
    output
}

/// Sends SIGTERM to the step that is running, if there is one, and ends this process.
pub fn exit_with_build(status: i32) -> ! {
    // The lock is held to the end, so that no further step can start.
    let running = RUNNING.lock();
    if let Some(step) = *running {
        // It fails only if the step has just ended by itself.
        _ = kill_process(step, Signal::TERM);
    }
    std::process::exit(status)
}
