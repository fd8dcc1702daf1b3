//! A node's instances, and their replacement after a trap.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use headrace_core::{Ending, Grouping, HostFault, Processor, Session};
use parking_lot::Mutex;

use crate::Setup;
use crate::guest_log::GuestLog;
use crate::instance::Instance;
use crate::plugin::Compiled;
use crate::secrets::GuestSecrets;
use crate::shape::{Demands, Shape};

/// A plugin that has accepted a node's properties.
#[derive(Clone)]
pub struct Configured {
    /// All but `failure`.
    pub relationships: Vec<Arc<str>>,
    pub stateful: bool,
    /// The plugin's default, as is `every`.
    pub batch: Option<Grouping>,
    pub every: Option<Duration>,
    pub demands: Demands,
    recipe: Arc<Recipe>,
    /// The instance that was configured, so that the first processor is ready at once.
    first: Arc<Mutex<Option<Instance>>>,
}

struct Recipe {
    plugin: Arc<Compiled>,
    setup: Setup,
    log: Arc<GuestLog>,
}

impl Recipe {
    fn start(&self) -> anyhow::Result<(Instance, Shape)> {
        let Self { plugin, setup, log } = self;
        let mut instance =
            Instance::start(&plugin.sandbox, &plugin.linked, &plugin.files, setup, log)?;
        let shape = instance.configure(&setup.properties.to_json())?;
        Ok((instance, shape))
    }
}

impl Configured {
    pub(crate) fn new(
        plugin: Arc<Compiled>,
        setup: Setup,
        secrets: GuestSecrets,
    ) -> anyhow::Result<Self> {
        let log = Arc::new(GuestLog::new(setup.node.clone(), secrets));
        let recipe = Arc::new(Recipe { plugin, setup, log });
        let (instance, Shape { relationships, stateful, batch, every, demands }) =
            recipe.start()?;
        let first = Arc::new(Mutex::new(Some(instance)));
        Ok(Self { relationships, stateful, batch, every, demands, recipe, first })
    }

    /// All but the first start their instance at their first trigger.
    pub fn processor(&self) -> Box<dyn Processor> {
        let instance = self.first.lock().take();
        Box::new(Sandboxed { configured: self.clone(), instance, used: false })
    }

    /// `text` without the secrets that the guest must not say.
    pub fn mask(&self, text: &str) -> String {
        self.recipe.log.secrets.mask(text)
    }

    fn restart(&self) -> anyhow::Result<Instance> {
        let (instance, shape) = self.recipe.start()?;
        ensure!(
            shape.relationships == self.relationships && shape.stateful == self.stateful,
            "the plugin's relationships or its use of state changed, though its properties did not"
        );
        Ok(instance)
    }
}

struct Sandboxed {
    configured: Configured,
    instance: Option<Instance>,
    /// `instance` has had a trigger.
    used: bool,
}

impl Processor for Sandboxed {
    fn trigger(&mut self, session: Session) -> (Session, Ending) {
        let instance = match &mut self.instance {
            Some(instance) => instance,
            None => match self.configured.restart() {
                Ok(instance) => self.instance.insert(instance),
                // It has seen no record, so none is to blame.
                Err(error) => {
                    let fault = HostFault(format!("cannot start an instance: {error:#}"));
                    return (session, Ending::Fault(fault));
                }
            },
        };
        self.used = true;
        let (session, ending) = instance.trigger(session);
        if matches!(ending, Ending::Trap(_) | Ending::Fault(_)) {
            self.discard();
        }
        (session, ending)
    }

    fn is_fresh(&self) -> bool {
        !self.used
    }

    fn discard(&mut self) {
        (self.instance, self.used) = (None, false);
    }

    fn memory(&self) -> usize {
        self.instance.as_ref().map_or(0, Instance::memory)
    }
}
