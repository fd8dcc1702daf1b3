//! DuckDB, as a contender and as the judge of outputs.

use std::process::Command;

use anyhow::Result;
use headrace_tests::cache;

use crate::measure::{Usage, measure};
use crate::rig::{Rig, repository};

/// Runs SQL on one thread, in the rig's folder.
pub fn duckdb(rig: &Rig, sql: &str) -> Result<Usage> {
    std::fs::write(rig.path("query.sql"), sql)?;
    let mut command = Command::new(cache().join("duckdb/bin/python"));
    command.arg(repository().join("tests/it/oracle/query.py")).arg("query.sql");
    measure(command.current_dir(rig.path("")))
}
