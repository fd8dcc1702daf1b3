//! An edit that the flow does not run, as the status shows it.

use std::fmt;

use headrace_core::ClockOffset;
use headrace_core::gist;
use headrace_engine::Refusal;
use serde::{Deserialize, Serialize};

use crate::stored::timestamp;

#[derive(Serialize, Deserialize)]
pub struct Refused {
    /// Nothing of the edit was applied. Otherwise this is about one processor's new version.
    pub whole_edit: bool,
    /// The nodes that do not run what the files say, those that the edit adds included.
    pub nodes: Vec<String>,
    /// For people: what was refused, and which nodes that concerns.
    pub text: String,
    #[serde(flatten)]
    pub cause: Cause,
    pub since: String,
}

/// A reload's error, without the lines of the flow file that it quotes: one may hold a password.
#[derive(Serialize, Deserialize)]
pub struct Cause {
    pub error: String,
    /// Such as `flow.yaml:7:3`.
    pub place: Option<String>,
    pub help: Option<String>,
}

impl Refused {
    pub fn new(refusal: &Refusal, clock: ClockOffset) -> Self {
        let nodes: Vec<_> = refusal.nodes.iter().map(ToString::to_string).collect();
        let names = nodes.join(", ");
        let text = match (refusal.is_whole_edit, nodes.len()) {
            (false, _) => format!("The new version of {names} is refused, and its old one goes on"),
            (true, 0) => "The edit is refused, and the flow goes on as it was".to_owned(),
            (true, 1) => format!("The edit is refused, so {names} does not run what the file says"),
            (true, _) => format!("The edit is refused, so {names} do not run what the file says"),
        };
        Self {
            whole_edit: refusal.is_whole_edit,
            nodes,
            text,
            cause: Cause::of(&refusal.cause),
            since: timestamp(clock.to_system(refusal.since)),
        }
    }
}

impl Cause {
    /// `logged` is the error as the log has it.
    pub fn of(logged: &str) -> Self {
        let after = |lead| logged.lines().rev().find_map(|line| line.trim().strip_prefix(lead));
        let message = logged.lines().take_while(|line| !line.trim().starts_with("--> "));
        Self {
            error: gist(&message.collect::<Vec<_>>().join("\n")),
            place: after("--> ").map(str::to_owned),
            help: after("= help: ").map(str::to_owned),
        }
    }
}

/// The error and its place, on one line.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error)?;
        self.place.iter().try_for_each(|place| write!(f, " (at {place})"))
    }
}
