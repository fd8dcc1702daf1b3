//! What `headrace run` does around the engine.

pub mod progress;
pub mod signals;
pub mod summary;
pub mod words;
