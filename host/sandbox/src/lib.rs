//! Runs processors as WebAssembly components, within limits and capabilities.
