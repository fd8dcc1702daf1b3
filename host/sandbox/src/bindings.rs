//! Generated from the WIT.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "processor",
    imports: { default: trappable },
    exports: { default: async },
});

pub use headrace::processor::{events, logging, session, state, streams, tables, types};
