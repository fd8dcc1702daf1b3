//! What a guest can call: one file for each interface.
//!
//! These only convert. The rules are the session's, and an error here is a trap.

mod events;
pub(crate) mod filesystem;
mod gathered;
mod logging;
pub(crate) mod session;
mod state;
mod stdio;
mod streams;
mod tables;
mod types;

pub(crate) use stdio::Stdio;
