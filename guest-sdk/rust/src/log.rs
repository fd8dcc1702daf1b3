//! The host's log. What a processor prints to standard output and error goes there too.

use std::fmt::Display;

use crate::host::logging::log;

/// Logs a detail that is hidden by default.
pub fn debug(message: impl Display) {
    log("debug", &message.to_string());
}

/// Logs something that happened.
pub fn info(message: impl Display) {
    log("info", &message.to_string());
}

/// Logs something that an operator should look at.
pub fn warn(message: impl Display) {
    log("warn", &message.to_string());
}

/// Logs something that went wrong.
pub fn error(message: impl Display) {
    log("error", &message.to_string());
}
