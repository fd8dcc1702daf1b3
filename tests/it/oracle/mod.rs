//! Windows, sessions and joins, compared with what DuckDB works out from the same input.
//!
//! `HEADRACE_ORACLE_SEED` gives every test another input, and other faults.

mod examples;
mod files;
mod flow;
mod input;
mod kafka;
mod rows;

/// The test's own seed, unless the environment asks for another.
fn seed(own: u64) -> u64 {
    let asked = std::env::var("HEADRACE_ORACLE_SEED").map_or(0, |seed| seed.parse().unwrap());
    asked * 100 + own
}
