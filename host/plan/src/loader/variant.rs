//! Another version of a node's processor, which runs beside the flow and can change nothing.

use std::path::Path;
use std::sync::Arc;

use headrace_core::NodeSpec;
use headrace_sandbox::{Allow, Plugin, Setup};

use super::processor::{Request, Version};
use super::properties::with_arguments;
use super::{setting_keys, settings};
use crate::PluginSource;
use crate::yaml::{Node, Problem};

/// How a variant differs from the node.
pub struct Variant<'a> {
    /// What the log calls it, after the node's name.
    pub label: &'a str,
    pub plugin: Option<(PluginSource, Plugin)>,
    /// `key=value` arguments, which replace the node's properties one by one.
    pub with: &'a [String],
    /// A layer of settings over the node's.
    pub set: &'a Node,
    /// Where relative paths start.
    pub base: &'a Path,
}

impl Variant<'_> {
    /// Configures it. It has the node's capabilities, but no HTTP and no writable folder unless `set`
    /// grants one, and those of the node's properties that its plugin describes.
    pub fn of(self, node: &NodeSpec, own: &Version) -> Result<(NodeSpec, Arc<Version>), Problem> {
        let (source, plugin) =
            self.plugin.unwrap_or_else(|| (own.source.clone(), own.plugin.clone()));
        let description = plugin.description();
        let is_described = |key: &str| description.properties.iter().any(|it| it.name == key);
        let kept = own.with.entries()?.iter().filter(|entry| is_described(&entry.key)).cloned();
        let with = Node::map(kept).overlay(&with_arguments(description, self.with)?);

        self.set.only(&[&setting_keys()])?;
        if let Some(key) = ["batch", "every"].into_iter().find(|key| self.set.get(key).is_some()) {
            return Err(Problem::new(format!("`{key}` cannot be set: {SAME_SESSIONS}")));
        }
        let mut settings = node.settings.clone();
        settings::apply(self.set, &mut settings)?;
        settings::apply_to_guest(self.set, &mut settings)?;

        let granted: Option<Allow> = self.set.get("allow").map(Node::parse).transpose()?;
        let Allow { dirs, http, env, tables } = granted.unwrap_or_default().resolve(self.base);
        let mut allow = own.setup.allow.clone().without_effects();
        allow.dirs.extend(dirs);
        allow.http.extend(http);
        allow.env.extend(env);
        allow.tables.extend(tables.into_iter().filter(|it| !own.setup.allow.tables.contains(it)));

        let name = format!("{} ({})", node.name, self.label);
        own.setup.secrets.share(&node.name, &name);
        let setup = Setup {
            node: name.as_str().into(),
            limits: settings.limits,
            allow,
            is_candidate: true,
            ..own.setup.clone()
        };
        let request = Request { name: &name, base: self.base, with, layers: &[] };
        let version = request.configure(source, plugin, setup, None)?;
        check_sessions_suit(node, own, &version)?;

        let NodeSpec { relationships, stateful, plugin, tables, .. } = request.spec(&version)?;
        Ok((
            NodeSpec { relationships, stateful, plugin, tables, settings, ..node.clone() },
            version,
        ))
    }
}

const SAME_SESSIONS: &str = "a diff gives both versions the same batches and ticks";

/// Refuses a version that the flow would give other sessions than the node's own.
fn check_sessions_suit(node: &NodeSpec, own: &Version, other: &Version) -> Result<(), Problem> {
    let (own, other) = (&own.configured, &other.configured);
    let wish = if other.batch != own.batch {
        "another `batch`"
    } else if other.every != own.every {
        "another `every`"
    } else if other.demands.event_time != own.demands.event_time {
        "other ticks of event time"
    } else if other.demands.inputs.is_some_and(|wanted| {
        wanted != node.own_keying().map_or(&node.inputs, |keying| &keying.inputs).len()
    }) {
        "another number of inputs"
    } else {
        return Ok(());
    };
    Err(Problem::new(format!("the candidate asks for {wish}, and {SAME_SESSIONS}"))
        .help("try it with `headrace test`"))
}
