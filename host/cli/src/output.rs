//! Standard output, for what a command was asked to print.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub fn print(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// "1 sink", "2 sinks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
