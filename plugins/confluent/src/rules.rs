//! The rules that a registry attaches to a schema, for Confluent's serializers to run. We run none.
//!
//! Without a rule that encrypts or masks, we would write in clear what must be hidden, or read ciphertext as if it
//! were the value. A schema with a rule that changes the data is therefore refused.

use headrace_sdk::{Error, Result, log};
use serde_json::Value;

/// Whether a node reads data that was written with a schema, or writes such data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Fails if a rule in `rule_set` changes data that goes in this direction. `schema` names it in messages.
pub(crate) fn check(rule_set: &Value, direction: Direction, schema: &str) -> Result {
    // The other values give the rules to a gateway, to the broker or to nobody.
    if !matches!(rule_set["enableAt"].as_str(), None | Some("ALL" | "CLIENT")) {
        return Ok(());
    }
    let (mode, verb) = match direction {
        Direction::Read => ("READ", "read"),
        Direction::Write => ("WRITE", "written"),
    };
    for list in ["domainRules", "encodingRules"] {
        for rule in rule_set[list].as_array().into_iter().flatten() {
            let text = |member: &str| rule[member].as_str().unwrap_or_default();
            if rule["disabled"] == true || ![mode, "WRITEREAD", ""].contains(&text("mode")) {
                continue;
            }
            let found = format!("{schema} has the {} rule `{}`", text("type"), text("name"));
            // An `onFailure` of "ERROR,NONE" is how a schema lets readers without the key see its other fields.
            let is_optional = direction == Direction::Read
                && list == "domainRules"
                && text("onFailure").rsplit(',').next() == Some("NONE");
            if text("kind") != "CONDITION" && !is_optional {
                return Err(Error::invalid(format!(
                    "{found}, which changes the data. Headrace runs no rules, so nothing is {verb} with this schema"
                )));
            }
            log::warn(format_args!("{found}, which Headrace does not run"));
        }
    }
    Ok(())
}
