//! A system clock that a test can set, for the processes that it starts. The machine's own clock is
//! not touched, and the processes' monotonic clock is left alone, as it is by a real correction.

use std::path::PathBuf;
use std::process::Command;

use crate::{Project, repository};

const SETTING: &str = "setting";
/// The library that is built from `before_faketime.c`.
const FIRST_LIBRARY: &str = "first.so";

pub struct SystemClock(Project);

impl SystemClock {
    /// `setting` is as for [`set`](Self::set).
    pub fn at(setting: &str) -> Self {
        let clock = Self(Project::new());
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o"]).arg(clock.0.path(FIRST_LIBRARY));
        compiler.arg(repository().join("tests/src/before_faketime.c"));
        assert!(compiler.status().expect("a C compiler").success());
        clock.set(setting);
        clock
    }

    /// Steps the clock to an offset from the true time, such as `+2h`, `-1d` or `+0`, or stops it at
    /// a time in UTC, such as `2025-01-31 00:00:00`. Processes see it at their next reading.
    pub fn set(&self, setting: &str) {
        self.0.write("next", setting).rename("next", SETTING);
    }

    /// Has the command go by this clock.
    pub fn govern<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let libraries = std::env::join_paths([self.0.path(FIRST_LIBRARY), libfaketime()]);
        command
            .env("LD_PRELOAD", libraries.expect("paths without colons"))
            .env("FAKETIME_TIMESTAMP_FILE", self.0.path(SETTING))
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1")
            .env("TZ", "UTC")
    }
}

fn libfaketime() -> PathBuf {
    let mut found = glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1").expect("a valid glob");
    found.find_map(Result::ok).expect("libfaketime, which scripts/setup.d/clock installs")
}
