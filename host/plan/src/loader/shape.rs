//! Which nodes a flow file has, and whether each has only keys that it may have.

use std::path::Path;

use headrace_connectors::{SinkConfig, SourceConfig};
use headrace_core::Role;

use super::keying::KeyingKeys;
use super::syntax::{
    FlowKeys, GuestKeys, NodeKeys, ProcessorKeys, ReaderKeys, SettingKeys, SinkKeys, StorageKeys,
    TableKeys,
};
use crate::yaml::{Entry, Node, Problem, Value, keys_of};

/// The section of the tables. To the flow, a table is a sink.
pub const TABLES: &str = "tables";
pub const SECTIONS: [(&str, Role); 4] = [
    ("sources", Role::Source),
    (TABLES, Role::Sink),
    ("processors", Role::Processor),
    ("sinks", Role::Sink),
];

/// A node as it is written.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub name: &'a str,
    pub role: Role,
    pub is_table: bool,
    pub node: &'a Node,
}

/// The keys of `defaults`, which are a processor's settings.
pub fn setting_keys() -> Vec<&'static str> {
    [keys_of::<SettingKeys>(), keys_of::<GuestKeys>(), &["allow"]].concat()
}

/// The top-level `name`, or else the file's name without its extension.
pub fn flow_name(given: Option<String>, root: &Node, file: &Path) -> Result<String, Problem> {
    let Some(name) = given else {
        return Ok(file.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    };
    let is_legal = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
    if (1..=100).contains(&name.chars().count()) && name.chars().all(is_legal) {
        return Ok(name);
    }
    let problem = root.near("name").problem("this cannot be a flow's name");
    Err(problem.help("use 1 to 100 letters, digits, `-`, `_` and `.`"))
}

pub fn nodes(root: &Node) -> Result<Vec<Written<'_>>, Problem> {
    let sections = SECTIONS.map(|(section, _)| section);
    root.only(&[&sections, &["defaults"], keys_of::<FlowKeys>(), keys_of::<StorageKeys>()])?;
    root.or_null("defaults").only(&[&setting_keys()])?;

    let mut nodes: Vec<Written> = Vec::new();
    for (section, role) in SECTIONS {
        for Entry { key, key_span, node } in root.get(section).map_or(Ok(&[][..]), Node::entries)? {
            let is_legal = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
            if key.is_empty() || !key.chars().all(is_legal) {
                let problem = Problem::new(format!("`{key}` cannot be a node's name"));
                return Err(problem.at(key_span).help("use letters, digits, `-` and `_`"));
            }
            if nodes.iter().any(|earlier| earlier.name == key) {
                return Err(Problem::new(format!("two nodes are named `{key}`")).at(key_span));
            }
            let is_table = section == TABLES;
            if is_table {
                node.only(&[
                    keys_of::<ReaderKeys>(),
                    keys_of::<TableKeys>(),
                    keys_of::<NodeKeys>(),
                ])?;
            } else {
                node.only(&[connector_keys(role), &own_keys(role)])?;
            }
            nodes.push(Written { name: key, role, is_table, node });
        }
    }
    if nodes.is_empty() {
        let help = "a flow has `sources`, `processors` and `sinks`";
        return Err(Problem::new("the flow has no nodes").help(help));
    }
    Ok(nodes)
}

/// Empties each connector's settings, and leaves its key.
pub fn clear_connectors(root: &mut Node) {
    for section in root.entries_mut() {
        let role = SECTIONS.iter().find(|(name, _)| *name == section.key);
        let connectors = role.map_or(&[][..], |&(_, role)| connector_keys(role));
        let nodes = section.node.entries_mut().iter_mut();
        for entry in nodes.flat_map(|entry| entry.node.entries_mut()) {
            if connectors.contains(&entry.key.as_str()) {
                entry.node.value = Value::Null(String::new());
            }
        }
    }
}

impl<'a> Written<'a> {
    /// The entry of a source or a sink that names its connector.
    pub fn connector(&self) -> Option<&'a Entry> {
        let keys = connector_keys(self.role);
        self.node.entries().ok()?.iter().find(|entry| keys.contains(&entry.key.as_str()))
    }
}

/// A problem that points at the node of this name.
pub fn problem_at(nodes: &[Written], name: &str, message: String) -> Problem {
    let span = nodes.iter().find(|node| node.name == name).map(|node| node.node.span.clone());
    Problem { span, ..Problem::new(message) }
}

fn connector_keys(role: Role) -> &'static [&'static str] {
    match role {
        Role::Source => keys_of::<SourceConfig>(),
        Role::Processor => &[],
        Role::Sink => keys_of::<SinkConfig>(),
    }
}

fn own_keys(role: Role) -> Vec<&'static str> {
    let (node, reader) = (keys_of::<NodeKeys>(), keys_of::<ReaderKeys>());
    match role {
        Role::Source => node.to_vec(),
        Role::Processor => [
            reader,
            keys_of::<ProcessorKeys>(),
            &["with"],
            keys_of::<KeyingKeys>(),
            node,
            &setting_keys(),
        ]
        .concat(),
        Role::Sink => [reader, keys_of::<SinkKeys>(), node, keys_of::<SettingKeys>()].concat(),
    }
}
