//! The tree of a YAML file.

use std::ops::Range;

use serde::de::DeserializeOwned;

use super::Problem;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub value: Value,
    /// What a message about it points at: a scalar's own text, and otherwise the key above it.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// With its spelling, which is empty if nothing was written.
    Null(String),
    /// Unquoted, so it may be a number or a boolean where any type will do.
    Plain(String),
    Quoted(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub node: Node,
}

impl Entry {
    pub fn detached(key: &str, node: Node) -> Self {
        Self { key: key.to_owned(), key_span: 0..0, node }
    }
}

impl Node {
    /// A value that comes from no file.
    pub fn detached(value: Value) -> Self {
        Self { value, span: 0..0 }
    }

    pub fn map(entries: impl IntoIterator<Item = Entry>) -> Self {
        Self::detached(Value::Map(entries.into_iter().collect()))
    }

    /// The entries of both mappings. Those of `top` replace others with their key.
    pub fn overlay(&self, top: &Self) -> Self {
        let entries = |node: &Self| node.entries().unwrap_or_default().to_vec();
        let below = entries(self).into_iter().filter(|entry| top.get(&entry.key).is_none());
        Self { value: Value::Map(below.chain(entries(top)).collect()), span: top.span.clone() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        T::deserialize(self).map_err(|problem| problem.at(&self.span))
    }

    pub fn problem(&self, message: impl std::fmt::Display) -> Problem {
        Problem::new(message).at(&self.span)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null(_))
    }

    /// A scalar as it was typed.
    pub fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Null(text) if text.is_empty() => Err(self.problem("the value is missing")),
            Value::Null(text) | Value::Plain(text) | Value::Quoted(text) => Ok(text),
            Value::List(_) => Err(self.problem("expected one value, not a list").help(QUOTE)),
            Value::Map(_) => Err(self.problem("expected one value, not a mapping").help(QUOTE)),
        }
    }

    /// A single value is a list of one, and null a list of none.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null(_) => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Null is an empty mapping.
    pub fn entries(&self) -> Result<&[Entry], Problem> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null(_) => Ok(&[]),
            Value::List(_) => Err(self.problem("expected `key: value` pairs, not a list")),
            _ => Err(self.problem("expected `key: value` pairs, not one value")),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let entries = self.entries().ok()?;
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// The value under `key`, or this node: the nearest place for a message.
    pub fn near(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(self)
    }

    /// The value under `key`, or null at this node's place.
    pub fn or_null(&self, key: &str) -> Self {
        let null = || Self { value: Value::Null(String::new()), span: self.span.clone() };
        self.get(key).cloned().unwrap_or_else(null)
    }

    pub fn entries_mut(&mut self) -> &mut [Entry] {
        match &mut self.value {
            Value::Map(entries) => entries,
            _ => &mut [],
        }
    }

    /// Refuses a key that is in none of the lists.
    pub fn only(&self, known: &[&[&str]]) -> Result<(), Problem> {
        let known = known.concat();
        match self.entries()?.iter().find(|entry| !known.contains(&entry.key.as_str())) {
            Some(entry) => Err(Problem::unknown("key", &entry.key, &known).at(&entry.key_span)),
            None => Ok(()),
        }
    }

    /// Reads a `T` from those entries that are its own. Unlike serde's `flatten`, this keeps
    /// places, and leaves scalars as text until their type is known.
    pub fn part<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let keys = super::keys_of::<T>();
        let own = self.entries()?.iter().filter(|entry| keys.contains(&entry.key.as_str()));
        Self { value: Value::Map(own.cloned().collect()), span: self.span.clone() }.parse()
    }

    /// Whether this node is the scalar that was written at `span`, or has that one within it.
    pub fn has_scalar_at(&self, span: &Range<usize>) -> bool {
        match &self.value {
            Value::List(items) => items.iter().any(|item| item.has_scalar_at(span)),
            Value::Map(entries) => entries.iter().any(|entry| entry.node.has_scalar_at(span)),
            _ => self.span == *span,
        }
    }

    pub(super) fn children_mut(&mut self) -> Vec<&mut Node> {
        match &mut self.value {
            Value::List(items) => items.iter_mut().collect(),
            Value::Map(entries) => entries.iter_mut().map(|entry| &mut entry.node).collect(),
            _ => Vec::new(),
        }
    }
}

const QUOTE: &str = "text that starts with `{` or `[`, or has `: ` in it, needs quotes";
