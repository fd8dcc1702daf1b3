//! What `headrace failures` needs to know of a flow whose `failures` sink can be read back.
//!
//! It loads no plugin, and reads only the settings of that sink and of the sources. So dead letters can
//! be looked at while a plugin is broken, and without the secrets of the other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use headrace_connector::dead_letters::{DeadLetters, FlowIdentity};
use headrace_connector::{Context, FlowNeeds};
use headrace_connectors::{SinkConfig, SourceConfig};
use headrace_core::{FAILURE, LaneName, PartKind, Role};
use headrace_sandbox::Secrets;

use super::shape::{self, Written};
use super::syntax::ReaderKeys;
use super::{keying, needs, secrets};
use crate::yaml::{Document, Node, Problem, Variables};

pub struct DeadLetterSink {
    pub flow: FlowIdentity,
    name: String,
    config: SinkConfig,
    base: PathBuf,
    secrets: Secrets,
    nodes: BTreeSet<String>,
    /// By the name of each node at which lanes can begin.
    homes: BTreeMap<String, LaneHome>,
    /// The nodes whose failures get to the sink only by way of other nodes.
    indirect: BTreeSet<String>,
}

/// Where a lane's state is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneHome {
    /// Only this host has the lane.
    ThisHost,
    /// Hosts share the lanes, and each lane's state follows it. A replay waits for its lane.
    Group,
    /// Hosts share the lanes, and each keeps state of its own. A replay waits for nothing.
    GroupWithLocalState,
}

impl DeadLetterSink {
    /// `None` if the flow has no `failures` sink, or one that cannot be read back.
    pub fn of(path: &Path) -> anyhow::Result<Option<Self>> {
        let (document, root) = Document::read(path)?;
        let secrets = Secrets::default();
        Self::read(&root, path, &secrets).map_err(|problem| {
            anyhow!("{}", secrets.mask(None, &document.explain(&problem).to_string()))
        })
    }

    pub fn open(&self) -> anyhow::Result<Box<dyn DeadLetters>> {
        let context = Context::detached(&self.name, &self.base, FlowNeeds::default());
        self.config.connector().open_dead_letters(&context).map_err(|error| self.explain(error))
    }

    /// An error of the sink's connector, with the sink's name and without its secrets.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let cause = format!("{error:#}");
        anyhow!("the dead letters of `{}`: {}", self.name, self.secrets.mask(None, &cause))
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.contains(name)
    }

    /// `None` if the flow no longer has the source or the crossing at which the lane began.
    pub fn home(&self, lane: &LaneName) -> Option<LaneHome> {
        self.homes.get(lane.source()).copied()
    }

    /// Whether other nodes may have changed what failed in this one, before it became a dead letter.
    pub fn is_indirect(&self, node: &str) -> bool {
        self.indirect.contains(node)
    }

    fn read(root: &Node, path: &Path, secrets: &Secrets) -> Result<Option<Self>, Problem> {
        let Some(failures) = root.get("failures") else { return Ok(None) };
        let folder = path.parent().unwrap_or(Path::new(""));
        let base = std::path::absolute(Path::new(".").join(folder)).map_err(Problem::new)?;
        let expand = |node: &Node| -> Result<_, Problem> {
            let (mut node, overrides, files) = (node.clone(), &BTreeMap::new(), &mut Vec::new());
            let substitutions =
                Variables { base: folder, overrides, files }.replace_in(&mut node)?;
            Ok((node, substitutions))
        };
        let settings = |written: &Written<'_>| -> Result<Node, Problem> {
            let (node, substitutions) = expand(written.node)?;
            secrets::add_of_nodes(secrets, &[Written { node: &node, ..*written }], &substitutions);
            Ok(node)
        };

        let (name, nodes) = (expand(failures)?.0.text()?.to_owned(), shape::nodes(root)?);
        let is_named = |it: &&Written<'_>| it.name == name && it.role == Role::Sink && !it.is_table;
        let sink = nodes.iter().find(is_named);
        let sink = sink.ok_or_else(|| failures.problem(format!("`{name}` is not a sink")))?;
        // A sink that cannot be read back must not need its variables to be set.
        if sink.node.part::<SinkConfig>().is_ok_and(|it| !it.connector().keeps_dead_letters()) {
            return Ok(None);
        }
        let config: SinkConfig = settings(sink)?.part()?;
        if !config.connector().keeps_dead_letters() {
            return Ok(None);
        }

        let (mut sources, mut homes) = (Vec::new(), BTreeMap::new());
        for written in nodes.iter().filter(|it| it.role == Role::Source) {
            let source: SourceConfig = settings(written)?.part()?;
            let home = match source.connector() {
                it if it.group().is_none() => LaneHome::ThisHost,
                it if it.abilities(&base).logs_state => LaneHome::Group,
                _ => LaneHome::GroupWithLocalState,
            };
            homes.insert(written.name.to_owned(), home);
            sources.push(source);
        }
        let given = root.get("name").map(|name| expand(name)?.0.parse()).transpose()?.flatten();
        let flow = needs::identity(&shape::flow_name(given, root, path)?, sources.iter());

        let crossings = if flow.groups.is_empty() { LaneHome::ThisHost } else { LaneHome::Group };
        for Written { name, node, .. } in nodes.iter().filter(|it| it.role == Role::Processor) {
            if node.get("from").is_none() {
                homes.insert((*name).to_owned(), LaneHome::ThisHost);
            }
            if keying::may_cross(node) {
                homes.insert(PartKind::Crossing.name(name).to_string(), crossings);
            }
        }
        let mut indirect: BTreeSet<_> = nodes.iter().flat_map(failures_read_by).collect();
        failures_read_by(sink).iter().for_each(|node| _ = indirect.remove(node));
        let (nodes, secrets) = (nodes.iter().map(|it| it.name.into()).collect(), secrets.clone());
        Ok(Some(Self { flow, name, config, base, secrets, nodes, homes, indirect }))
    }
}

/// The nodes whose `failure` is in this one's `from`.
fn failures_read_by(reader: &Written<'_>) -> Vec<String> {
    let from = reader.node.part().map(|ReaderKeys { from }| from).unwrap_or_default();
    let entries = from.iter().filter_map(|entry| entry.split_once('.'));
    entries
        .filter(|(_, relationship)| *relationship == FAILURE)
        .map(|(node, _)| node.into())
        .collect()
}
