//! Compiled code, as it leaves the compiler and lies in the cache.

use anyhow::{Context, ensure};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::encode::as_component;

/// The most native code and data that one plugin may become.
const MAX_BYTES: usize = 1024 * 1024 * 1024;
const COMPRESSION_LEVEL: i32 = 3;

/// A precompiled component in one Zstandard frame, which has its size and a checksum.
///
/// Its code is run as it is, so its bytes must come from [`Artifact::compile`] and never from a user.
pub(super) struct Artifact(pub Vec<u8>);

impl Artifact {
    /// Compiles a component, or a core module with embedded WIT. Nothing here bounds the cost.
    pub fn compile(engine: &Engine, plugin: &[u8]) -> anyhow::Result<Self> {
        let code = (engine.precompile_component(&as_component(plugin)?))
            .map_err(anyhow::Error::from)
            .context("the file is cut short or corrupt")?;
        ensure!(code.len() <= MAX_BYTES, "it compiles to more than {} MiB", MAX_BYTES >> 20);
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self(compressor.compress(&code)?))
    }

    #[allow(unsafe_code)]
    pub fn load(&self, engine: &Engine) -> anyhow::Result<Component> {
        let size = zstd::zstd_safe::get_frame_content_size(&self.0).ok().flatten();
        let size = size.filter(|&size| size <= MAX_BYTES as u64).context("it is damaged")?;
        let code = zstd::bulk::decompress(&self.0, size as usize)?;
        // SAFETY: These are the bytes that `precompile_component` made, in this process, in its
        // child or in an earlier run that left them in the cache, which only the user can write.
        // The checksum has ruled out damage, and wasmtime refuses the code of another version or
        // configuration.
        Ok(unsafe { Component::deserialize(engine, code) }?)
    }
}
