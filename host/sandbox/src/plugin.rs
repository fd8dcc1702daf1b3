//! A compiled plugin, before it has properties.

use std::sync::Arc;

use headrace_core::Limits;
use serde_json::{Value, json};

use crate::bindings::ProcessorPre;
use crate::budget::NodeBudget;
use crate::carried::CarriedFiles;
use crate::guest::Guest;
use crate::guest_log::GuestLog;
use crate::instance::{Instance, until_not_displaced};
use crate::secrets::GuestSecrets;
use crate::{Allow, Configured, Description, Sandbox, Secrets, sanitize};

/// No node's `limits.memory` is known yet when a plugin describes itself.
const DESCRIBE_MEMORY: usize = 1024 * 1024 * 1024;

#[derive(Clone)]
pub struct Plugin(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub sandbox: Sandbox,
    pub linked: ProcessorPre<Guest>,
    pub files: Arc<CarriedFiles>,
    digest: String,
    description: Description,
    imports: Vec<String>,
}

/// What a node gives its plugin. It has no `Debug`, since properties may be secret.
#[derive(Clone, Default, PartialEq)]
pub struct Setup {
    pub node: Arc<str>,
    /// Checked against the description, coerced, and filled with the defaults.
    pub properties: Properties,
    pub limits: Limits,
    pub allow: Allow,
    /// What the flow took from outside its file. The plugin is not given it, and may not say it.
    pub secrets: Secrets,
    /// It runs only for a diff, so it gets only the memory that the flow does not want.
    pub is_candidate: bool,
}

/// Each property's name and its value as JSON text. Unlike a parsed value, the text keeps every digit of a number.
#[derive(Clone, Default, PartialEq)]
pub struct Properties(pub Vec<(String, String)>);

impl Properties {
    /// The JSON object that the plugin is given.
    pub fn to_json(&self) -> String {
        let members = self.0.iter().map(|(name, json)| format!("{}:{json}", json!(name)));
        format!("{{{}}}", Vec::from_iter(members).join(","))
    }

    fn get(&self, name: &str) -> Option<Value> {
        let (_, json) = self.0.iter().find(|(known, _)| known == name)?;
        json.parse().ok()
    }
}

impl Compiled {
    /// Asks an instance that is allowed nothing.
    pub fn describe(
        sandbox: Sandbox,
        linked: ProcessorPre<Guest>,
        files: Arc<CarriedFiles>,
        digest: String,
    ) -> anyhow::Result<Self> {
        let limits = Limits { memory: DESCRIBE_MEMORY, ..Limits::default() };
        let setup = Setup { node: "(loading)".into(), limits, ..Setup::default() };
        let log = Arc::new(GuestLog::new(setup.node.clone(), GuestSecrets::default()));
        let budget = NodeBudget::new(sandbox.budget(), &setup.node, false);
        let description = until_not_displaced(|| {
            Instance::start(&sandbox, &linked, &files, &setup, &log, &budget)?.describe()
        })?;
        let kind = linked.instance_pre().component().component_type();
        let imports = kind.imports(linked.engine()).map(|(name, _)| sanitize(name)).collect();
        Ok(Self { sandbox, linked, files, digest, description, imports })
    }
}

impl Plugin {
    /// `sha256:` and the file's hash, in lower-case hexadecimal.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    pub fn description(&self) -> &Description {
        &self.0.description
    }

    /// The interfaces that it imports, such as `wasi:http/outgoing-handler@0.2.0`.
    pub fn imports(&self) -> &[String] {
        &self.0.imports
    }

    /// Starts an instance and gives it its properties.
    pub fn configure(&self, setup: Setup) -> anyhow::Result<Configured> {
        for name in &setup.allow.env {
            if let Ok(value) = std::env::var(name) {
                setup.secrets.add(&setup.node, &format!("${{{name}}}"), &value);
            }
        }
        let mut secrets = GuestSecrets::new(setup.node.clone(), setup.secrets.clone());
        (self.description().properties.iter())
            .filter(|property| property.secret)
            .filter_map(|property| setup.properties.get(&property.name))
            .for_each(|value| secrets.add_property(&value));
        Configured::new(self.0.clone(), setup, secrets)
    }
}
