//! From a processor's keys to a configured plugin.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use headrace_core::{ErrorKind, NodeSpec, Processor, Role, Settings};
use headrace_sandbox::{Allow, Configured, Demands, Plugin, Sandbox, Setup};

use super::properties::properties;
use super::settings;
use crate::yaml::{Entry, Node, Problem, Value};
use crate::{Instances, PluginSource};

/// A plugin that has a property of this name is given the node's `attempts` in it.
const NODE_ATTEMPTS: &str = "node-attempts";

/// A plugin with the properties, limits and capabilities of one node.
pub struct Version {
    pub(super) source: PluginSource,
    pub(super) plugin: Plugin,
    pub(super) setup: Setup,
    pub(super) configured: Configured,
    /// The properties as they were given, before the plugin's defaults were filled in.
    pub(super) with: Node,
    written: Node,
}

impl Version {
    /// The bundled name or the file that it was loaded from.
    pub fn source(&self) -> &PluginSource {
        &self.source
    }

    pub fn plugin(&self) -> &Plugin {
        &self.plugin
    }

    /// The layers of settings that it was first configured with, as one.
    pub fn written(&self) -> &Node {
        &self.written
    }

    /// `text` without the flow's secrets and this version's secret properties.
    pub fn mask(&self, text: &str) -> String {
        self.configured.mask(text)
    }

    pub fn demands(&self) -> &Demands {
        &self.configured.demands
    }

    /// Whether its plugin can change anything outside its sessions.
    pub fn has_side_effects(&self) -> bool {
        let Allow { dirs, http, env: _, tables: _ } = &self.setup.allow;
        !http.is_empty() || dirs.values().any(|dir| dir.write)
    }

    pub(super) fn allow(&self) -> &Allow {
        &self.setup.allow
    }

    /// The values of the properties that its plugin declares secret, as JSON.
    pub(super) fn secret_properties(&self) -> impl Iterator<Item = &str> {
        let declared = &self.plugin.description().properties;
        let is_secret = move |name: &str| declared.iter().any(|it| it.secret && it.name == name);
        let properties = self.setup.properties.0.iter();
        properties.filter(move |(name, _)| is_secret(name)).map(|(_, json)| json.as_str())
    }

    /// Whether its source, which this reads again, still holds the same plugin.
    pub fn matches_its_source(&self) -> bool {
        self.source.read().is_ok_and(|bytes| Sandbox::digest(&bytes) == self.plugin.digest())
    }
}

impl Instances for Version {
    fn processor(&self) -> Box<dyn Processor> {
        self.configured.processor()
    }

    fn budget(&self) -> Option<&headrace_sandbox::NodeBudget> {
        Some(self.configured.budget())
    }

    fn may_wait(&self) -> bool {
        let Allow { dirs, http, env: _, tables: _ } = &self.setup.allow;
        !dirs.is_empty() || !http.is_empty()
    }
}

/// What is written about a processor, apart from its plugin.
pub struct Request<'a> {
    pub name: &'a str,
    /// Where relative paths start.
    pub base: &'a Path,
    pub with: Node,
    /// The layers of settings, the weakest first.
    pub layers: &'a [&'a Node],
}

impl Request<'_> {
    /// What the plugin will be given, but for its properties. This checks all the settings, so
    /// that a fault in them is not taken for the plugin's.
    pub fn setup(&self) -> Result<Setup, Problem> {
        let limits = self.settings(Settings::default())?.limits;
        let allow = self.layers.iter().rev().find_map(|layer| layer.get("allow"));
        let allow: Allow = allow.map(Node::parse).transpose()?.unwrap_or_default();
        let allow = allow.resolve(self.base);
        Ok(Setup { node: self.name.into(), limits, allow, ..Setup::default() })
    }

    /// Returns one of the `known` versions itself, if the plugin could see no difference from it.
    pub fn configure<'v>(
        &self,
        source: PluginSource,
        plugin: Plugin,
        setup: Setup,
        known: impl IntoIterator<Item = &'v Arc<Version>>,
    ) -> Result<Arc<Version>, Problem> {
        let with = self.with_attempts(&plugin)?;
        let setup = Setup { properties: properties(plugin.description(), &with)?, ..setup };
        let is_same =
            |it: &&Arc<Version>| it.plugin.digest() == plugin.digest() && it.setup == setup;
        if let Some(same) = known.into_iter().find(is_same) {
            return Ok(same.clone());
        }
        let configured = plugin.configure(setup.clone()).map_err(|error| {
            self.with.problem(format!("cannot configure `{}`: {error:#}", self.name))
        })?;
        let mut wanted = configured.demands.tables.iter();
        if let Some(table) = wanted.find(|table| !setup.allow.tables.contains(table)) {
            let message = format!(
                "`{}` reads the table `{table}`, which its `allow.tables` lacks",
                self.name
            );
            let help = format!("give it `allow: {{tables: [{table}]}}`");
            return Err(self.with.problem(message).help(help));
        }
        let written = self.layers.iter().fold(Node::map([]), |all, layer| all.overlay(layer));
        Ok(Arc::new(Version { source, plugin, setup, configured, with, written }))
    }

    /// The node, with no inputs yet.
    pub fn spec(&self, version: &Version) -> Result<NodeSpec, Problem> {
        let Configured { relationships, stateful, batch, every, .. } = version.configured.clone();
        // A server or a folder may not bear several writers at once, so only the user can allow that.
        let usual = if version.has_side_effects() {
            Settings::default()
        } else {
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            Settings::growing_to(cores.min(settings::MAX_CONCURRENCY))
        };
        let settings = self.settings(Settings { batch, every, ..usual })?;
        Ok(NodeSpec {
            relationships,
            stateful,
            // A version that a reload kept goes on with the limits that it was started with.
            settings: Settings { limits: version.setup.limits, ..settings },
            plugin: Some(version.plugin.digest().into()),
            tables: version.setup.allow.tables.iter().map(|table| table.as_str().into()).collect(),
            ..NodeSpec::new(self.name, Role::Processor)
        })
    }

    /// `with`, and for a plugin that asks for it the number of a record's last attempt at a transient error.
    fn with_attempts(&self, plugin: &Plugin) -> Result<Node, Problem> {
        if !plugin.description().properties.iter().any(|it| it.name == NODE_ATTEMPTS) {
            return Ok(self.with.clone());
        }
        self.with.entries()?;
        let Settings { attempts, hold, .. } = self.settings(Settings::default())?;
        let last = if hold.contains(&ErrorKind::Transient) { 0 } else { attempts };
        let last = Entry::detached(NODE_ATTEMPTS, Node::detached(Value::Plain(last.to_string())));
        Ok(Node { span: self.with.span.clone(), ..Node::map([last]).overlay(&self.with) })
    }

    fn settings(&self, mut settings: Settings) -> Result<Settings, Problem> {
        for layer in self.layers {
            settings::apply(layer, &mut settings)?;
            settings::apply_to_guest(layer, &mut settings)?;
        }
        Ok(settings)
    }
}

/// Compiles a node's plugin, which runs its code, only if it has the hash that `sha256` pins.
pub(super) fn load_pinned(
    sandbox: &Sandbox,
    source: &PluginSource,
    written: &Node,
    pin: Option<&str>,
) -> Result<Plugin, Problem> {
    let at_plugin = |problem: Problem| problem.at(&written.near("plugin").span);
    let bytes = source.read().map_err(at_plugin)?;
    if let Some(pin) = pin {
        let hex = |digest: &str| digest.trim().trim_start_matches("sha256:").to_lowercase();
        let actual = hex(&Sandbox::digest(&bytes));
        if hex(pin) != actual {
            let message = format!("the plugin `{source}` does not match its `sha256`");
            return Err(written.near("sha256").problem(message).help(format!("it has {actual}")));
        }
    }
    source.compile(sandbox, &bytes).map_err(at_plugin)
}
