//! What the plugins `http` and `poll` share: making a request from templates, and reading its answer.

pub mod body;
mod endpoint;
mod template;
mod verdict;

pub use endpoint::Endpoint;
pub use template::Source;
pub use verdict::{Trouble, accepted, server_of};

use std::time::Duration;

/// A request's `timeout`, cut so that the request ends before a trigger with this time limit does.
pub fn timeout_within(timeout: Duration, limit: Duration) -> Duration {
    timeout.min(limit.mul_f32(0.9))
}
