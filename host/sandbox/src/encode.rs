//! Making components of core modules.

use std::borrow::Cow;

use anyhow::{Context, ensure};
use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as ADAPTER_NAME;
pub(crate) use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER;
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

const WIT: &str = include_str!("../../../wit/processor.wit");

/// Marks a core module as a processor, for toolchains that cannot embed the WIT themselves.
pub fn embed_wit(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    ensure!(Parser::is_core_wasm(module), "it is not a core WebAssembly module");
    let mut resolve = Resolve::new();
    let package = resolve.push_source("processor.wit", WIT)?;
    let world = resolve.select_world(&[package], Some("processor"))?;
    let mut module = module.to_vec();
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    Ok(module)
}

/// A component as it is, or a core module wrapped in one.
pub(crate) fn as_component(bytes: &[u8]) -> anyhow::Result<Cow<'_, [u8]>> {
    ensure!(!bytes.is_empty(), "the file is empty");
    if Parser::is_component(bytes) {
        return Ok(bytes.into());
    }
    ensure!(Parser::is_core_wasm(bytes), "the file is not WebAssembly");
    ensure!(
        has_wit(bytes).context("the file is cut short or corrupt")?,
        "the file is a core WebAssembly module with no WIT embedded, so it is not a processor. \
         Build it with `headrace build`"
    );
    // The encoder leaves the adapter out of a module that imports nothing from WASI 0.1.
    let encode =
        || ComponentEncoder::default().module(bytes)?.adapter(ADAPTER_NAME, ADAPTER)?.encode();
    Ok(encode().context("the module does not match the WIT that is embedded in it")?.into())
}

fn has_wit(module: &[u8]) -> wasmparser::Result<bool> {
    Parser::new(0).parse_all(module).try_fold(false, |found, payload| {
        let is_wit = |name: &str| name.starts_with("component-type");
        Ok(found | matches!(payload?, Payload::CustomSection(section) if is_wit(section.name())))
    })
}
