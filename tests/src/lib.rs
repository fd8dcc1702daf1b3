//! Support for the black-box tests in `it/`, which run the binary as a user would.
//!
//! Everything here panics on trouble, with the binary's output in the message.

pub mod kafka;
mod process;
mod project;
mod wait;

pub use process::{Finished, Running, Signal};
pub use project::{Project, binary, cache, free_port, repository};
pub use wait::{PATIENCE, wait_for, wait_until};
