//! Limits that the system sets on the process.

use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::*;

/// Starts the flow under this option of `ulimit`, which is given in KiB.
fn start_under(project: &Project, option: &str, bytes: u64) -> Running {
    let script = format!("ulimit -S {option} {} && exec \"$0\" run flow.yaml", bytes / 1024);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).arg(headrace_tests::binary()).current_dir(project.root());
    // On a machine with many cores, the allocator and the compiler would take more than the cap.
    shell.env("MALLOC_CONF", "narenas:1").env("RAYON_NUM_THREADS", "2");
    Running::start(shell.env("HEADRACE_CACHE", headrace_tests::cache()))
}

/// Lets the process map only `spare` bytes more than its status now says under `field`.
fn cap(run: &Running, resource: Resource, field: &str, spare: u64) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
    let current = Some(kib.trim().parse::<u64>().unwrap() * 1024 + spare);
    set_limit(run, resource, Rlimit { current, ..getrlimit(resource) });
}

fn set_limit(run: &Running, resource: Resource, limit: Rlimit) {
    prlimit(Pid::from_raw(run.pid() as i32), resource, limit).unwrap();
}

fn has_thread(pid: u32, name: &str) -> bool {
    let mut names = glob::glob(&format!("/proc/{pid}/task/*/comm")).unwrap().flatten();
    names.any(|path| std::fs::read_to_string(path).is_ok_and(|own| own.trim() == name))
}

const WORK: &str = "(call $hold (i32.const 16)) (call $sleep (i64.const 20))";

#[test]
fn the_default_budget_keeps_a_thousand_instances_within_a_cap_on_data() {
    let project = project("", WIDE, WORK);
    let mut run = start_under(&project, "-d", 900 * MIB);
    await_output(&project, run.send(numbers(200)), 200);
    assert_eq!(await_status(&project, |_| true)["guest_memory"]["budget_bytes"], 300 * MIB);
    assert_eq!(finish(&project, run), numbers(200));
}

#[test]
fn instances_take_turns_under_a_cap_on_address_space() {
    let project = project("", WIDE, WORK);
    let mut run = start_under(&project, "-v", 14 * 1024 * MIB);
    run.send(numbers(50));
    assert_eq!(finish(&project, run), numbers(50));
}

#[test]
fn instances_that_the_system_refuses_wait_for_those_that_it_does_not() {
    let project = project("", "concurrency: 8, order: any, batch: {records: 1}", WORK);
    let mut run = project.start();
    await_output(&project, run.send("first\n"), 1);
    // Each instance reserves 4 GiB, so there is room for one more, and for the host's own needs.
    cap(&run, Resource::As, "VmSize:", 7 * 1024 * MIB);
    run.send(numbers(50));
    assert_eq!(finish(&project, run), numbers(50) + "first\n");
}

#[test]
fn growth_that_the_system_refuses_is_no_trap() {
    let work = "(if (i32.lt_s (memory.grow (i32.const 8192)) (i32.const 0)) (then unreachable))";
    let project = project("guest-memory: 1GiB", "limits: {memory: 1GiB}", work);
    let mut run = project.start();
    await_status(&project, |_| true);
    cap(&run, Resource::Data, "VmData:", 256 * MIB);
    run.send(numbers(1)).wait_for_log("the system refused memory for an instance of 512.");

    set_limit(&run, Resource::Data, getrlimit(Resource::Data));
    assert_eq!(finish(&project, run), numbers(1));
}

#[test]
fn a_thread_that_the_system_refuses_stops_nothing() {
    // Each node has its instance from the start, and wants a thread when the record comes.
    let names = Vec::from_iter((0..12).map(|number| format!("work{number}")));
    let nodes = Vec::from_iter(names.iter().map(|name| (&**name, "from: input")));
    let project = Project::with_flow(&flow("", &nodes, &names.join(", ")));
    let plugin = plugin::doing("(call $sleep (i64.const 200))");
    names.iter().for_each(|name| _ = project.write(&format!("{name}.wasm"), &plugin));
    let mut run = project.start();
    // These are the last of the threads that a flow cannot start without.
    let pid = run.pid();
    run.wait_until("the flow to start", || has_thread(pid, "pipe") && has_thread(pid, "reload"));
    // That is less than a thread's stack. The allocator goes on in the space that it has reserved.
    cap(&run, Resource::As, "VmSize:", 7 * MIB);
    run.send("one\n").wait_for_log("the system refused a thread");
    await_output(&project, &mut run, 12);

    set_limit(&run, Resource::As, getrlimit(Resource::As));
    assert_eq!(finish(&project, run), "one\n".repeat(12));
}
