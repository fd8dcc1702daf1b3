//! YAML whose every value remembers where it was written.
//!
//! serde-saphyr parses a file into a tree of [`Node`]s, whose scalars are still text. What a
//! scalar means is settled later by whoever reads it, after `${...}` has been replaced. So `007`
//! stays `007` where text is expected, and `${PORT}` can stand where a number is.

mod de;
mod document;
mod interpolate;
mod keys;
mod node;
mod problem;
mod write;

pub use document::Document;
pub use interpolate::{Substitution, Variables};
pub use keys::keys_of;
pub use node::{Entry, Node, Value};
pub use problem::Problem;
pub use write::{from_json, quoted};
