//! `${NAME}`, `${NAME:-default}` and `${file:PATH}`. They are replaced in the parsed tree, so
//! what they stand for cannot change its structure, and is not searched again.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::document::read_text;
use super::{Node, Problem, Value};

const LITERAL: &str = "write `$${` for a literal `${`";

pub struct Variables<'a> {
    /// Where relative paths start.
    pub base: &'a Path,
    /// These come before the environment.
    pub overrides: &'a BTreeMap<String, String>,
    /// Gains each file that is asked for, even one that cannot be read.
    pub files: &'a mut Vec<PathBuf>,
}

/// A value that came from the environment or a file. Defaults and overrides are written in a file
/// that the operator reads, so they make none.
pub struct Substitution {
    /// Of the scalar that it went into.
    pub span: Range<usize>,
    /// Such as `${TOKEN}` or `${file:token.txt}`.
    pub reference: String,
    pub value: String,
}

/// References, each with the value from outside that it stood for.
type Found = Vec<(String, String)>;

impl Variables<'_> {
    pub fn replace_in(&mut self, node: &mut Node) -> Result<Vec<Substitution>, Problem> {
        let (mut found, span) = (Found::new(), &node.span);
        if let Value::Plain(text) | Value::Quoted(text) = &mut node.value {
            *text = self.expand(text, &mut found).map_err(|problem| problem.at(span))?;
        }
        let substitution =
            |(reference, value)| Substitution { span: span.clone(), reference, value };
        let mut substitutions: Vec<_> = found.into_iter().map(substitution).collect();
        for child in node.children_mut() {
            substitutions.append(&mut self.replace_in(child)?);
        }
        Ok(substitutions)
    }

    fn expand(&mut self, mut text: &str, found: &mut Found) -> Result<String, Problem> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                text = after;
                continue;
            }
            let end = closing_brace(after)
                .ok_or_else(|| Problem::new("`${` is not closed by a `}`").help(LITERAL))?;
            expanded.extend([before, &self.look_up(&after[..end], found)?]);
            text = &after[end + 1..];
        }
        Ok(expanded + text)
    }

    fn look_up(&mut self, reference: &str, found: &mut Found) -> Result<String, Problem> {
        if let Some(path) = reference.strip_prefix("file:") {
            let path = self.base.join(self.expand(path, &mut Found::new())?);
            self.files.push(path.clone());
            // Editors and `echo` end a file with a newline that is no part of a password.
            let value = read_text(&path)?.trim_end_matches(['\r', '\n']).to_owned();
            found.push((format!("${{{reference}}}"), value.clone()));
            return Ok(value);
        }
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let forms = "expected `${NAME}`, `${NAME:-default}` or `${file:PATH}`";
            return Err(Problem::new(forms).help(LITERAL));
        }
        let value = self.overrides.get(name).cloned().map_or_else(|| env::var(name), Ok);
        match (value, default) {
            (Ok(value), Some(default)) if value.is_empty() => self.expand(default, found),
            (Ok(value), _) => {
                if !self.overrides.contains_key(name) {
                    found.push((format!("${{{name}}}"), value.clone()));
                }
                Ok(value)
            }
            (Err(VarError::NotPresent), Some(default)) => self.expand(default, found),
            (Err(VarError::NotPresent), None) => {
                Err(Problem::new(format!("`${{{name}}}` is not set in the environment"))
                    .help(format!("set it, or give a default: `${{{name}:-default}}`")))
            }
            (Err(VarError::NotUnicode(_)), _) => {
                Err(Problem::new(format!("the value of `${{{name}}}` is not UTF-8")))
            }
        }
    }
}

/// A default may have braces of its own, as a template or another reference does.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String, Problem> {
        let overrides = [("A", "1"), ("EMPTY", ""), ("TRICK", "${A}")];
        let overrides = overrides.map(|(name, value)| (name.into(), value.into())).into();
        Variables { base: Path::new(""), overrides: &overrides, files: &mut Vec::new() }
            .expand(text, &mut Found::new())
    }

    #[test]
    fn references_are_replaced_once() {
        for (text, expected) in [
            ("a${A}b${A}", "a1b1"),
            ("${HEADRACE_UNSET:-host:9092}", "host:9092"),
            ("${EMPTY:-x}${EMPTY}", "x"),
            ("${HEADRACE_UNSET:-${A}-{{id}}}!", "1-{{id}}!"),
            ("${TRICK}", "${A}"),
            ("$${A} $A $$", "${A} $A $$"),
        ] {
            assert_eq!(expand(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_malformed_reference_is_not_quoted_since_it_may_be_a_password() {
        for text in ["pa${ssword", "pa${ss word}"] {
            assert!(!expand(text).unwrap_err().to_string().contains("word"));
        }
    }
}
