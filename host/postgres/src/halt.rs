//! Why reading has ended.

use std::io;

use headrace_core::HostFault;

#[derive(Debug)]
pub enum Halt {
    /// The flow has told the source to stop.
    Over,
    /// A new connection may get further.
    Unavailable(String),
    /// Nothing can be read until an operator acts. The text says what to do.
    Refused(String),
    /// A table has lost its rows, and the log does not name them. The text says which table, and how.
    Emptied(String),
}

pub type Result<T> = std::result::Result<T, Halt>;

impl Halt {
    /// The server has sent what its protocol does not allow here.
    pub fn unexpected(what: &str) -> Self {
        Self::Unavailable(format!("the server has sent {what}"))
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<HostFault> for Halt {
    fn from(fault: HostFault) -> Self {
        Self::Unavailable(format!("cannot keep the position in the data directory: {fault}"))
    }
}
