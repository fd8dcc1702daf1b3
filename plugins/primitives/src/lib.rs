//! Quicker ways to allocate, compare and copy a few bytes than the sandbox's C library has.
//!
//! A plugin that links this crate gets its allocator and its `memcmp` without asking for them.

#[cfg(any(target_arch = "wasm32", test))]
mod allocator;
mod compare;
mod copy;

pub use compare::are_equal;
pub use copy::append;
