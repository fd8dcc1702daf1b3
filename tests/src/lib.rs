//! Support for the black-box tests in `it/`, which run the binary as a user would.
//!
//! Everything here panics on trouble, with the binary's output in the message.

mod clock;
mod daemon;
mod data_files;
pub mod kafka;
mod opensearch;
pub mod postgres;
mod process;
mod project;
pub mod registry;
pub mod s3;
pub mod sshd;
mod wait;

pub use clock::SystemClock;
pub use opensearch::OpenSearch;
pub use process::{Finished, Running, Signal};
pub use project::{Project, binary, cache, free_port, in_repository, repository};
pub use wait::{PATIENCE, wait_for, wait_until};
