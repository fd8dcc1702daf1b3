//! State and counters, which a flow's test lists by processor and a plugin's test lists alone.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use headrace_plan::yaml::{Entry, Node, Problem};

use super::subject::Subject;

const BASE64: &str = "base64:";

/// A processor's name and its values.
type Group<'a, T> = (Arc<str>, &'a [T]);

/// Each group has the entry that names its processor, in a flow's test.
pub struct ByNode<T>(Vec<(Option<Entry>, Vec<T>)>);

impl<T> ByNode<T> {
    pub fn read(
        node: &Node,
        is_flow: bool,
        read: impl Fn(&Entry) -> Result<T, Problem>,
    ) -> Result<Self, Problem> {
        let group = |node: &Node| node.entries()?.iter().map(&read).collect::<Result<_, _>>();
        if !is_flow {
            return Ok(Self(vec![(None, group(node)?)]));
        }
        let named = |entry: &Entry| Ok((Some(entry.clone()), group(&entry.node)?));
        node.entries()?.iter().map(named).collect::<Result<_, _>>().map(Self)
    }

    /// The processors that are listed, each with its values.
    pub fn groups(&self, subject: &Subject) -> Result<Vec<Group<'_, T>>, Problem> {
        let names: Vec<_> = subject.versions.keys().collect();
        let mut groups = Vec::new();
        for (entry, values) in &self.0 {
            let name = match entry {
                None => names[0],
                Some(Entry { key, key_span, .. }) => (names.iter().find(|name| ****name == **key))
                    .ok_or_else(|| Problem::unknown("processor", key, &names).at(key_span))?,
            };
            groups.push((Arc::clone(name), &values[..]));
        }
        Ok(groups)
    }
}

pub fn state_entry(entry: &Entry) -> Result<(Bytes, Bytes), Problem> {
    let key = read_bytes(&entry.key).map_err(|problem| problem.at(&entry.key_span))?;
    Ok((key, read_bytes(entry.node.text()?).map_err(|problem| problem.at(&entry.node.span))?))
}

pub fn read_bytes(text: &str) -> Result<Bytes, Problem> {
    let bytes =
        text.strip_prefix(BASE64).map_or(Ok(text.into()), |code| BASE64_STANDARD.decode(code));
    bytes.map(Bytes::from).map_err(|error| Problem::new(format!("this is not base64: {error}")))
}

/// As a test file would write them.
pub fn show_bytes(bytes: &[u8]) -> serde_json::Value {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with(BASE64) => text.into(),
        _ => format!("{BASE64}{}", BASE64_STANDARD.encode(bytes)).into(),
    }
}
