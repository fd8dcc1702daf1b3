//! Runs processors as WebAssembly components, within limits and capabilities.
//!
//! A [`Sandbox`] compiles a file into a [`Plugin`]. Given a node's [`Setup`], that becomes
//! [`Configured`], which makes the node's instances. Every call blocks its thread until the guest
//! returns, traps or runs out of time.
//!
//! Nothing that a guest says leaves this crate as it was said: text is bounded, [`sanitize`]d and
//! rid of secrets, and columns are checked.

mod allow;
mod bindings;
mod budget;
mod call_timer;
mod carried;
mod compile;
mod description;
mod encode;
mod guest;
mod guest_log;
mod host;
mod http;
mod instance;
mod memory;
mod plugin;
mod processor;
mod sandbox;
mod secrets;
mod shape;
mod text;
mod ticker;
mod trap;

pub use allow::{Allow, Dir};
pub use budget::{BudgetUse, GuestBudget, NodeBudget, ProposedLimit};
pub use carried::{MAX_CARRIED_BYTES, carry_files};
pub use compile::{Cancellation, CompileLimits, Compiling, TransientFailure, serve_as_compiler};
pub use description::{Description, Property, PropertyKind, identity};
pub use encode::embed_wit;
pub use http::Endpoint;
pub use plugin::{Plugin, Properties, Setup};
pub use processor::Configured;
pub use sandbox::{MAX_PLUGIN_BYTES, Sandbox};
pub use secrets::{Secrets, mask_quoted};
pub use shape::Demands;
pub use text::sanitize;
