//! A compiled plugin, before it has properties.

use std::sync::Arc;

use headrace_core::Limits;
use serde_json::{Map, Value};

use crate::bindings::ProcessorPre;
use crate::guest::Guest;
use crate::instance::Instance;
use crate::text::Secrets;
use crate::voice::Voice;
use crate::{Allow, Configured, Description, Sandbox, sanitize};

/// No node's `limits.memory` is known yet when a plugin describes itself.
const DESCRIBE_MEMORY: usize = 1024 * 1024 * 1024;

#[derive(Clone)]
pub struct Plugin(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub sandbox: Sandbox,
    pub linked: ProcessorPre<Guest>,
    digest: String,
    description: Description,
    imports: Vec<String>,
}

/// What a node gives its plugin. It has no `Debug`, since properties may be secret.
#[derive(Clone, Default, PartialEq)]
pub struct Setup {
    pub node: Arc<str>,
    /// Checked against the description, coerced, and filled with the defaults.
    pub properties: Map<String, Value>,
    pub limits: Limits,
    pub allow: Allow,
}

impl Compiled {
    /// Asks an instance that is allowed nothing.
    pub fn describe(
        sandbox: Sandbox,
        linked: ProcessorPre<Guest>,
        digest: String,
    ) -> anyhow::Result<Self> {
        let limits = Limits { memory: DESCRIBE_MEMORY, ..Limits::default() };
        let setup = Setup { node: "(loading)".into(), limits, ..Setup::default() };
        let voice = Arc::new(Voice::new(setup.node.clone(), Secrets::default()));
        let description = Instance::start(&sandbox, &linked, &setup, &voice)?.describe()?;
        let kind = linked.instance_pre().component().component_type();
        let imports = kind.imports(linked.engine()).map(|(name, _)| sanitize(name)).collect();
        Ok(Self { sandbox, linked, digest, description, imports })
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
        let mut secrets = Secrets::default();
        (self.description().properties.iter())
            .filter(|property| property.secret)
            .filter_map(|property| setup.properties.get(&property.name))
            .for_each(|value| secrets.add(value));
        Configured::new(self.0.clone(), setup, secrets)
    }
}
