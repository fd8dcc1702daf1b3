//! Plugins are compiled in a child process, within limits. `reload::compiling` has the tests in which
//! a flow is running meanwhile.

pub mod hostile;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use headrace_tests::{Finished, Project, Running, Signal, binary};

use self::hostile::Compiler;
use crate::probe;

const PLUGIN: &str = "plugin/probe.wasm";
pub const MEMORY: &str = "HEADRACE_COMPILE_MEMORY";
const TIME: &str = "HEADRACE_COMPILE_TIME";
/// A compiler that a test fails to stop does not end by itself, and so make the test pass.
pub const NO_TIME_LIMIT: (&str, &str) = (TIME, "1h");

fn project(plugin: Vec<u8>) -> Project {
    let project = probe::project("");
    project.write(PLUGIN, plugin);
    project
}

fn with_variable(project: &Project, (name, value): (&str, &str), args: &[&str]) -> Running {
    Running::start(project.command(args).env(name, value))
}

fn start_slowly() -> (Project, Running, Compiler) {
    let project = project(hostile::slow());
    let mut host = with_variable(&project, NO_TIME_LIMIT, &["run", "flow.yaml"]);
    let compiler = Compiler::of(&mut host, PLUGIN);
    (project, host, compiler)
}

#[test]
fn a_huge_file_is_refused_before_it_is_read() {
    let project = project(Vec::new());
    let file = fs::File::options().write(true).open(project.path(PLUGIN)).unwrap();
    file.set_len(100 << 30).unwrap();
    project.headrace(&["check", "flow.yaml"]).exits(2).says("the file is larger than 256 MiB");
}

#[test]
fn every_command_refuses_a_plugin_that_passes_the_memory_limit() {
    let project = project(hostile::greedy());
    let case = "cases: [{name: any, input: [a], expect: {output: {success: [a]}}}]";
    project.write("in.txt", "a\n").write("plugin.test.yaml", format!("plugin: {PLUGIN}\n{case}"));
    for command in [
        &["run", "flow.yaml"][..],
        &["check", "flow.yaml"],
        &["graph", "flow.yaml"],
        &["test", "plugin.test.yaml"],
        &["try", PLUGIN],
        &["inspect", PLUGIN],
        &["diff", "flow.yaml", "probe", "--with", "label=x", "--input", "in.txt"],
    ] {
        let refused = with_variable(&project, (MEMORY, "100MiB"), command).finish().exits(2);
        refused.says("compiling it passed the memory limit of 100.0 MiB").says(PLUGIN);
    }
    assert!(!project.exists(".headrace"));
}

#[test]
fn a_plugin_that_passes_the_time_limit_is_refused() {
    let project = project(hostile::slow());
    let check = with_variable(&project, (TIME, "500ms"), &["check", "flow.yaml"]);
    check.finish().exits(2).says("compiling it passed the time limit of ").says(TIME);
}

#[test]
fn a_limit_that_cannot_be_read_is_an_error() {
    let check = with_variable(&probe::project(""), (MEMORY, "512"), &["check", "flow.yaml"]);
    check.finish().exits(1).says("HEADRACE_COMPILE_MEMORY: `512` needs a unit");
}

#[test]
fn a_cold_start_says_what_it_compiles_and_an_edit_cancels_that() {
    let (project, mut host, compiler) = start_slowly();
    let starting = format!("the flow is starting, and has been compiling the plugin `{PLUGIN}`");
    project.headrace(&["status", "flow.yaml"]).exits(1).says(&starting);
    let mut watch = project.spawn(&["status", "flow.yaml", "--watch"]);
    watch.wait_for_log(&starting);

    project.write("next", probe::version("one")).rename("next", PLUGIN);
    compiler.await_end();
    host.send("stamp it\n").wait_until("a record", || project.lines("out") == ["it 1 one"]);
    host.wait_until("the status", || watch.stdout().contains("flow: running"));
    host.wait_until("one socket", || project.list(".headrace/flow/control") == ["socket"]);
    host.finish().succeeds();
}

#[test]
fn the_compiler_ends_with_its_host() {
    for (signal, code) in [(Signal::TERM, Some(0)), (Signal::INT, Some(0)), (Signal::KILL, None)] {
        let (_project, mut host, compiler) = start_slowly();
        host.signal(signal);
        assert_eq!(host.finish().code, code);
        compiler.await_end();
    }
}

#[test]
fn the_compiler_has_no_secrets_and_is_the_kernels_first_choice() {
    let (_project, host, compiler) = start_slowly();
    let environment = compiler.read("environ");
    let names = environment.split_terminator('\0').map(|it| it.split('=').next().unwrap());
    let names: Vec<_> = names.filter(|name| !name.ends_with("LD_LIBRARY_PATH")).collect();
    assert_eq!(names, ["RAYON_NUM_THREADS"]);
    assert_eq!(compiler.read("oom_score_adj"), "1000\n");
    host.stop().succeeds();
}

#[test]
fn a_host_whose_program_was_replaced_still_compiles() {
    let project = probe::project("");
    // Another process copies it, because a file that any thread has open for writing cannot be run.
    let copy = Command::new("cp").arg(binary()).arg(project.path("headrace")).status();
    assert!(copy.unwrap().success());
    let mut command = Command::new(project.path("headrace"));
    command.args(["run", "flow.yaml"]).current_dir(project.root()).env("HEADRACE_CACHE", "cache");
    let mut host = Running::start(&mut command);
    host.send("stamp a\n").wait_until("a record", || project.lines("out").len() == 1);

    project.write("upgrade", "not a program").rename("upgrade", "headrace");
    project.write("next", probe::version("two")).rename("next", PLUGIN);
    host.wait_for_log("now runs").send("stamp b\n");
    host.finish().succeeds();
    assert_eq!(project.lines("out"), ["a 1 one", "b 2 two"]);
}

#[test]
fn the_cache_spares_a_compile_and_a_damaged_entry_is_replaced() {
    let project = probe::project("");
    let check = |cache| -> Finished {
        with_variable(&project, ("HEADRACE_CACHE", cache), &["check", "flow.yaml"]).finish()
    };
    check("cache").succeeds();
    let [name] = &project.list("cache/compiled")[..] else { panic!("not one entry") };
    let entry = format!("cache/compiled/{name}");
    let inode = || fs::metadata(project.path(&entry)).unwrap().ino();
    let first = inode();
    check("cache").succeeds();
    assert_eq!(inode(), first);

    let mut damaged = project.bytes(&entry);
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    project.write(&entry, &damaged);
    check("cache").succeeds();
    assert!(project.bytes(&entry) != damaged);

    check("flow.yaml").succeeds().says("cannot use the cache");
}
