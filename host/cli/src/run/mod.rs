//! What `headrace run` does around the engine.

pub mod outputs;
pub mod progress;
pub mod signals;
pub mod summary;
pub mod words;
