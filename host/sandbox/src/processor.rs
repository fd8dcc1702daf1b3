//! A node's instances, and their replacement after a trap.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use headrace_core::{Ending, Grouping, HostFault, Processor, Session, Shortage};
use parking_lot::Mutex;

use crate::Setup;
use crate::budget::{NodeBudget, Parking};
use crate::guest_log::GuestLog;
use crate::instance::{Instance, until_not_displaced};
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
    first: Arc<Mutex<Option<Parking>>>,
}

struct Recipe {
    plugin: Arc<Compiled>,
    setup: Setup,
    log: Arc<GuestLog>,
    budget: Arc<NodeBudget>,
}

impl Recipe {
    fn start(&self) -> anyhow::Result<(Instance, Shape)> {
        let Self { plugin, setup, log, budget } = self;
        let mut instance =
            Instance::start(&plugin.sandbox, &plugin.linked, &plugin.files, setup, log, budget)?;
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
        let budget = NodeBudget::new(plugin.sandbox.budget(), &setup.node, setup.is_candidate);
        let recipe = Arc::new(Recipe { plugin, setup, log, budget });
        let (instance, Shape { relationships, stateful, batch, every, demands }) =
            until_not_displaced(|| recipe.start())?;
        let first = Arc::new(Mutex::new(Some(Parking::new(Box::new(instance)))));
        Ok(Self { relationships, stateful, batch, every, demands, recipe, first })
    }

    /// All but the first start their instance at their first trigger.
    pub fn processor(&self) -> Box<dyn Processor> {
        let parking = self.first.lock().take();
        Box::new(Sandboxed { configured: self.clone(), parking, used: false })
    }

    /// Its place in the budget for all guests' memory.
    pub fn budget(&self) -> &NodeBudget {
        &self.recipe.budget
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
    /// It is empty if the budget has ended the instance since its last trigger.
    parking: Option<Parking>,
    /// The instance has had a trigger.
    used: bool,
}

impl Processor for Sandboxed {
    fn trigger(&mut self, session: Session) -> (Session, Ending) {
        let mut instance = match self.parking.as_ref().and_then(Parking::take) {
            Some(instance) => instance,
            None => {
                self.discard();
                match self.configured.restart() {
                    Ok(instance) => Box::new(instance),
                    Err(error) => return (session, failed_start(&error)),
                }
            }
        };
        let was_used = std::mem::replace(&mut self.used, true);
        let (session, ending) = instance.trigger(session);
        if matches!(ending, Ending::Trap(_) | Ending::Fault(_) | Ending::Shortage(_)) {
            self.discard();
        } else if let Some(parking) = &self.parking {
            parking.put_back(instance);
        } else {
            self.parking = Some(Parking::new(instance));
        }
        match ending {
            // The instance may have leaked, and then a fresh one has room for the same records.
            Ending::Shortage(_) if was_used => (session, Ending::Shortage(Shortage::Displaced)),
            ending => (session, ending),
        }
    }

    fn is_fresh(&self) -> bool {
        !self.used
    }

    fn discard(&mut self) {
        (self.parking, self.used) = (None, false);
    }

    fn memory(&self) -> usize {
        self.parking.as_ref().map_or(0, Parking::memory)
    }
}

/// The instance has seen no record, so none is to blame.
fn failed_start(error: &anyhow::Error) -> Ending {
    match error.downcast_ref() {
        Some(Shortage::Displaced) => Ending::Shortage(Shortage::Displaced),
        _ => Ending::Fault(HostFault(format!("cannot start an instance: {error:#}"))),
    }
}
