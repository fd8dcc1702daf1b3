//! DuckDB, as a contender and as the judge of outputs.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::measure::{Usage, measure};
use crate::rig::{Rig, repository};

/// Runs SQL on one thread, in the rig's folder.
pub fn duckdb(rig: &Rig, sql: &str) -> Result<Usage> {
    let usual = || Some(std::env::home_dir()?.join(".cache/headrace"));
    let cache = std::env::var_os("HEADRACE_CACHE").map(PathBuf::from).or_else(usual);
    std::fs::write(rig.path("query.sql"), sql)?;
    let mut command =
        Command::new(cache.context("there is no home folder")?.join("duckdb/bin/python"));
    command.arg(repository().join("tests/it/oracle/query.py")).arg("query.sql");
    measure(command.current_dir(rig.path("")))
}
