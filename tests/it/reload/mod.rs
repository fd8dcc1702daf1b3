//! Replacing a plugin or editing the flow while it runs.

mod compiling;
mod edits;
mod load;
mod noticing;
mod probation;
mod versions;

use headrace_tests::{Project, Running};

use crate::probe;

const PLUGIN: &str = "plugin/probe.wasm";

/// A running flow whose probe has stamped its first record.
struct Live {
    run: Running,
    project: Project,
}

impl Live {
    fn start(project: Project, arguments: &[&str]) -> Self {
        let run = Running::start(project.command(&["run", "flow.yaml"]).args(arguments));
        let mut live = Self { run, project };
        assert_eq!(live.stamp(), "1 one");
        live
    }

    fn with(keys: &str) -> Self {
        Self::start(probe::project(keys), &[])
    }

    /// Sends a record through, and returns its count and the version that stamped it.
    #[track_caller]
    fn stamp(&mut self) -> String {
        let before = self.project.lines("out").len();
        self.run.send("stamp it\n");
        self.wait_for_lines("out", before + 1)[before].replace("it ", "")
    }

    #[track_caller]
    fn wait_for_lines(&mut self, file: &str, count: usize) -> Vec<String> {
        let what = format!("{count} lines in {file}");
        self.run.wait_until(&what, || self.project.lines(file).len() >= count);
        self.project.lines(file)
    }

    fn logged(&self, text: &str) -> usize {
        self.run.stderr().matches(text).count()
    }

    /// Makes a change, and waits until the log has `text` once more than before.
    #[track_caller]
    fn change<T>(&mut self, text: &str, change: impl FnOnce(&mut Self) -> T) {
        let before = self.logged(text);
        change(self);
        headrace_tests::wait_until(text, || {
            assert!(self.run.is_running(), "the flow has ended");
            self.logged(text) > before
        });
    }

    /// Replaces the plugin in one step.
    fn put(&self, bytes: impl AsRef<[u8]>) {
        self.project.write("next", bytes).rename("next", PLUGIN);
    }

    #[track_caller]
    fn deploy(&mut self, version: &str) {
        self.change("now runs", |live| live.put(probe::version(version)));
    }

    #[track_caller]
    fn edit(&mut self, text: &str, flow: &str) {
        self.change(text, |live| _ = live.project.flow(flow));
    }

    /// Ends the input. No record may have failed.
    #[track_caller]
    fn finish(self) -> Project {
        self.run.finish().succeeds();
        assert_eq!(self.project.read("dead"), "");
        self.project
    }
}
