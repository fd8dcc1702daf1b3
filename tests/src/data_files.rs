//! Parquet and Avro files, as pyarrow, DuckDB and fastavro write and read them.

use std::process::Command;

use crate::{Project, Running, cache, repository};

impl Project {
    /// Runs Python with those libraries in the project's folder, and returns what it prints.
    #[track_caller]
    pub fn python(&self, args: &[&str]) -> String {
        let python = cache().join("duckdb/bin/python");
        assert!(python.exists(), "pyarrow is missing: run scripts/setup.d/duckdb");
        let mut command = Command::new(python);
        command.arg("-B").args(args).env("PYTHONPATH", repository().join("tests/formats"));
        Running::start(command.current_dir(self.root())).finish().succeeds().stdout
    }
}
