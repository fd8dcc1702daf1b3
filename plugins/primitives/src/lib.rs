//! Quicker ways to allocate, compare, copy and parse a few bytes than the sandbox's C library has.
//!
//! A plugin that links this crate gets its allocator and its `memcmp` without asking for them.

#[cfg(any(target_arch = "wasm32", test))]
mod allocator;
mod compare;
mod digits;

pub use compare::are_equal;
pub use digits::small_integer;
pub use headrace_sdk::__private::append;
