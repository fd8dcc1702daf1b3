//! Write a Headrace processor in Rust: declare its properties, and say what happens to one record.
//!
//! ```
//! use headrace_sdk::{Error, Processor, Record, Refusal, Result, SUCCESS, Setup};
//!
//! headrace_sdk::properties! {
//!     /// Puts a text in front of each record.
//!     struct Prefix {
//!         /// What to put there.
//!         text: String = "> ",
//!     }
//! }
//!
//! impl Processor for Prefix {
//!     type Config = Self;
//!
//!     fn new(config: Self, _: &mut Setup) -> Result<Self, Refusal> {
//!         Ok(config)
//!     }
//!
//!     fn process(&mut self, record: Record) -> Result {
//!         if record.content().is_empty() {
//!             return Err(Error::invalid("the record is empty"));
//!         }
//!         record.emit(SUCCESS, format!("{}{}", self.text, record.text()?));
//!         Ok(())
//!     }
//! }
//!
//! headrace_sdk::export!(Prefix);
//! ```
//!
//! [`SessionProcessor`] gets the whole [`Session`] instead, to merge records or to work on several at once.
//!
//! Only an [`Error`] fails a record in an orderly way. A panic is a trap: its text and place are
//! logged, and the host finds the record that caused it.

// What each record passes through is `#[inline(always)]`: a call in a guest also pays for a stack
// check and a look at the deadline, which came to half of the SDK's time.
mod budget;
mod column;
mod copy;
mod error;
mod events;
mod export;
#[cfg(feature = "http")]
pub mod http;
pub mod log;
mod output;
mod pending;
mod processor;
mod properties;
mod record;
mod session;
mod state;
mod stream;
mod table;
mod timers;

pub use error::{Context, Error, ErrorKind, Refusal, Result};
pub use output::Output;
pub use processor::{Batch, Processor, REMAINDER, Relationship, SUCCESS, SessionProcessor, Setup};
pub use properties::{Json, Map, Properties, Property, Secret, Size};
pub use record::Record;
pub use session::Session;
pub use state::{State, Values};
pub use stream::{Reader, Writer};
pub use table::Table;

/// What the macros expand to. Not part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::copy::append;
    pub use crate::export::{configure, describe, on_trigger};
    pub use crate::properties::{Given, declare, unindent};
    pub use serde_json;

    #[allow(missing_docs)]
    pub mod bindings {
        wit_bindgen::generate!({ path: "wit", world: "processor", pub_export_macro: true, export_macro_name: "__export" });
    }
}

use __private::bindings::headrace::processor as host;
