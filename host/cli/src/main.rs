//! Runs data flows whose processors are sandboxed WebAssembly components.

fn main() {}
