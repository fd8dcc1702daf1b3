//! Pushes plugins to OCI registries, and pulls and caches them.
//!
//! A plugin is stored as a Wasm artifact, which has two digests. The *manifest's* digest is the one in a
//! reference. The *plugin's* digest is the hash of the .wasm file, and the manifest lists it as its layer.

mod artifact;
mod cache;
mod connection;
mod credentials;
mod digest;
mod error;
mod explain;
mod pull;
mod push;
mod reference;
mod token_server;

pub use error::Error;
pub use pull::Puller;
pub use push::push;
pub use reference::{Reference, SCHEME};
