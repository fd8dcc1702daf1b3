//! New versions that are costly to compile, while the old one works.

use headrace_tests::{Running, Signal};
use serde_json::{Value, json};

use super::{Live, PLUGIN};
use crate::compiling::hostile::{self, Compiler};
use crate::compiling::{MEMORY, NO_TIME_LIMIT};
use crate::probe;

const REFUSED: &str = "is refused";

impl Live {
    fn with_variable((name, value): (&str, &str)) -> Self {
        let project = probe::project("");
        // This fills the cache, so that only a later version's compile is in the log.
        project.headrace(&["check", "flow.yaml"]).succeeds();
        let run = Running::start(project.command(&["run", "flow.yaml"]).env(name, value));
        let mut live = Self { run, project };
        assert_eq!(live.stamp(), "1 one");
        live
    }

    fn compiling_slowly() -> (Self, Compiler) {
        let mut live = Self::with_variable(NO_TIME_LIMIT);
        live.put(hostile::slow());
        let compiler = Compiler::of(&mut live.run, PLUGIN);
        (live, compiler)
    }

    fn status(&self, options: &[&str]) -> String {
        self.project.headrace(&[&["status", "flow.yaml"], options].concat()).succeeds().stdout
    }

    fn json_status(&self) -> Value {
        serde_json::from_str(&self.status(&["--json"])).unwrap()
    }
}

/// The user and system time of the host's children that have ended, in ticks.
fn time_of_children(host: &Running) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", host.pid())).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    after_name.skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_version_that_needs_gigabytes_is_refused_and_costs_the_host_nothing() {
    let mut live = Live::with_variable((MEMORY, "300MiB"));
    let before = live.run.peak_rss();
    live.change("passed the memory limit of 300.0 MiB", |live| live.put(hostile::greedy()));
    assert_eq!(live.stamp(), "2 one");
    assert!(live.run.peak_rss() < before + (50 << 20));
    assert!(live.status(&[]).contains("passed the memory limit"));

    // The file stays in place, and is not compiled again for an edit of something else.
    let spent = time_of_children(&live.run);
    live.edit("new settings", &probe::flow("").replace("path: dead,", "path: failed,"));
    assert!(spent > 0 && time_of_children(&live.run) == spent);
    live.deploy("two");
    assert_eq!((live.stamp(), live.logged(REFUSED)), ("3 two".into(), 1));
    live.finish();
}

#[test]
fn putting_the_good_file_back_cancels_a_compile_that_the_status_shows() {
    let (mut live, compiler) = Live::compiling_slowly();
    assert_eq!(live.stamp(), "2 one");
    assert_eq!(live.json_status()["compiling"][0]["plugin"], PLUGIN);
    assert!(live.status(&[]).contains(&format!("has been compiling the plugin `{PLUGIN}`")));

    live.change("stopped compiling", |live| live.put(probe::version("one")));
    compiler.await_end();
    live.run.wait_for_log("no node has changed");
    assert_eq!(live.json_status()["compiling"], json!([]));
    assert_eq!((live.stamp(), live.logged(REFUSED)), ("3 one".into(), 0));
    live.finish();
}

#[test]
fn a_plugin_under_a_new_name_can_be_replaced_while_it_compiles() {
    let mut live = Live::with_variable(NO_TIME_LIMIT);
    live.project.write("new.wasm", hostile::slow());
    live.project.flow(&probe::flow("").replace(PLUGIN, "new.wasm"));
    let compiler = Compiler::of(&mut live.run, "new.wasm");
    live.project.write("next", probe::version("two")).rename("next", "new.wasm");
    live.run.wait_for_log("now runs");
    compiler.await_end();
    assert_eq!(live.stamp(), "2 two");
    live.finish();
}

#[test]
fn an_edit_of_something_else_does_not_start_a_compile_again() {
    let (mut live, compiler) = Live::compiling_slowly();
    // The reload that this starts opens the pipe, which tells the test that it has begun.
    let pipe = live.project.path("attempts");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    live.project.flow(&probe::flow("attempts: '${file:attempts}'"));
    std::fs::write(pipe, "5").unwrap();
    // Only a reload that has taken the compile over can report how it ends.
    live.change("the compiler was killed", |_| compiler.signal(Signal::KILL));
    assert_eq!((live.logged("new settings"), live.logged("stopped compiling")), (1, 0));
    live.finish();
}

#[test]
fn a_compiler_that_dies_is_reported_with_the_cause_and_tried_again() {
    let (mut live, compiler) = Live::compiling_slowly();
    live.change("most likely because the machine", |_| compiler.signal(Signal::KILL));
    live.change("INFO compiling the plugin", |live| _ = live.run.signal(Signal::HUP));
    let compiler = Compiler::of(&mut live.run, PLUGIN);
    live.change("crashed with signal: 6 (SIGABRT)", |_| compiler.signal(Signal::ABORT));
    assert_eq!(live.stamp(), "2 one");
    live.finish();
}

#[test]
fn a_stop_does_not_wait_for_a_compile() {
    let (live, compiler) = Live::compiling_slowly();
    live.run.stop().succeeds();
    compiler.await_end();
}

#[test]
fn the_candidate_of_a_diff_is_compiled_within_the_limits_and_only_while_it_is_wanted() {
    let mut live = Live::with_variable((MEMORY, "300MiB"));
    live.project.write("greedy.wasm", hostile::greedy());
    let refused = live.project.headrace(&["diff", "flow.yaml", "probe", "greedy.wasm"]);
    refused.exits(2).says("passed the memory limit");
    live.finish();

    live = Live::with_variable(NO_TIME_LIMIT);
    live.project.write("slow.wasm", hostile::slow());
    let diff = live.project.spawn(&["diff", "flow.yaml", "probe", "slow.wasm"]);
    let compiler = Compiler::of(&mut live.run, "slow.wasm");
    live.change("stopped compiling", |_| _ = diff.kill());
    compiler.await_end();
    assert_eq!(live.stamp(), "2 one");
    live.finish();
}
