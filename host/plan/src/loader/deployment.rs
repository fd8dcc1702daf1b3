//! A processor's version together with the terms on which it is trusted, which decide whether a node
//! may go back to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_core::{Barrier, Graph, NodeSpec};

use super::Version;
use crate::yaml::{Node, Substitution};
use crate::{Behaviour, Plan};

/// What the flow's files said about a processor's plugin. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Deployment {
    pub version: Arc<Version>,
    /// A node with a `sha256` runs only that digest, so the pin itself need not be kept.
    is_pinned: bool,
    /// What `${...}` stood for in `with`, and the properties that the plugin declares secret.
    secrets: BTreeSet<String>,
}

impl Deployment {
    pub(super) fn new(
        version: Arc<Version>,
        is_pinned: bool,
        with: &Node,
        substitutions: &[Substitution],
    ) -> Self {
        let substituted = substitutions.iter().filter(|it| with.has_scalar_at(&it.span));
        let substituted = substituted.map(|it| it.value.clone());
        let secrets = substituted.chain(version.secret_properties().map(str::to_owned)).collect();
        Self { version, is_pinned, secrets }
    }

    /// What forbids a node to go back from this to `previous`, as far as the flow file does.
    pub fn barrier_to(&self, previous: &Self) -> Option<Barrier> {
        if self.version.allow() != previous.version.allow() {
            Some(Barrier::Allow)
        } else if self.pin() != previous.pin() {
            Some(Barrier::Pin)
        } else {
            (self.secrets != previous.secrets).then_some(Barrier::Secret)
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.version, &other.version) && self.barrier_to(other).is_none()
    }

    fn pin(&self) -> Option<&str> {
        self.is_pinned.then(|| self.version.plugin().digest())
    }
}

impl Plan {
    /// The plan after a processor has gone back to `previous`, as which the flow now runs `restored`.
    #[must_use]
    pub fn rolled_back(&self, restored: &NodeSpec, previous: Deployment) -> Self {
        let (mut plan, name) = (self.clone(), &restored.name);
        for graph in [&mut plan.graph, &mut plan.as_written] {
            let nodes = graph.nodes().iter().map(|spec| {
                let mut spec = NodeSpec::clone(spec);
                if spec.name == *name {
                    spec.plugin.clone_from(&restored.plugin);
                    spec.relationships.clone_from(&restored.relationships);
                    spec.settings = restored.settings.clone();
                }
                spec
            });
            *graph =
                Graph::new(nodes.collect()).expect("both versions have the same relationships");
        }
        plan.behaviours.insert(name.clone(), Behaviour::Processor(previous.version.clone()));
        plan.versions.insert(name.clone(), previous.version.clone());
        let withdrawn = plan.deployments.insert(name.clone(), previous);
        plan.withdrawn.extend(withdrawn.map(|withdrawn| (name.clone(), withdrawn)));
        plan
    }
}
