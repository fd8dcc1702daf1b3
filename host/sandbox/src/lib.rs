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
mod description;
mod encode;
mod guest;
mod host;
mod http;
mod instance;
mod memory;
mod plugin;
mod processor;
mod sandbox;
mod shape;
mod text;
mod ticker;
mod trap;
mod voice;

pub use allow::{Allow, Dir};
pub use description::{Description, Property, PropertyKind};
pub use encode::embed_wit;
pub use http::Endpoint;
pub use plugin::{Plugin, Setup};
pub use processor::Configured;
pub use sandbox::Sandbox;
pub use text::sanitize;
