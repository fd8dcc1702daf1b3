//! The real jq, as a library for the bundled plugins.
//!
//! The `build` script compiles jq's own source with the changes in `c/jq.patch`. This crate wraps it safely
//! ([`Program`] and [`Json`]), and holds the code that those changes call.

mod bytes;
mod ffi;
mod functions;
mod hooks;
mod integers;
mod json;
mod program;
mod time;
mod url;

pub use bytes::start_record;
pub use json::{Json, View};
pub use program::Program;
