//! Giving each node what does its work, at the start and at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context as _;
use headrace_connectors::{Context, Sink, Source};
use headrace_core::Role;

use super::shared::{Shared, State};
use super::{intake, writers};
use crate::stored::{DurableQueue, FailureStore, StoredBookmarks};
use crate::{Behaviour, Instances, Plan};

enum Job {
    Process(Arc<dyn Instances>),
    Write(Box<dyn Sink>),
}

/// The connectors and plugins that a plan has and the one before it did not.
pub(super) struct Hires {
    jobs: BTreeMap<Arc<str>, Job>,
    sources: BTreeMap<Arc<str>, Box<dyn Source>>,
}

impl Hires {
    pub fn open(shared: &Arc<Shared>, plan: &Plan, before: Option<&Plan>) -> anyhow::Result<Self> {
        let mut hires = Self { jobs: BTreeMap::new(), sources: BTreeMap::new() };
        for (name, behaviour) in &plan.behaviours {
            if !before
                .and_then(|before| before.behaviours.get(name))
                .is_some_and(|old| same(old, behaviour))
            {
                hires
                    .hire(shared, plan, name, behaviour)
                    .with_context(|| format!("cannot open `{name}`"))?;
            }
        }
        Ok(hires)
    }

    /// The nodes that get something new.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.jobs.keys().chain(self.sources.keys())
    }

    pub fn sources(&self) -> Vec<Arc<str>> {
        self.sources.keys().cloned().collect()
    }

    /// Puts the threads of every processor and sink in step with the flow's graph. Called under the
    /// same lock as the change of graph, so that a session runs on the version it was offered for.
    pub fn assign(&mut self, shared: &Arc<Shared>, state: &mut State) {
        let nodes: BTreeMap<_, _> =
            state.flow.nodes().map(|(id, spec)| (id, spec.name.clone())).collect();
        state.sinks.retain(|id, _| nodes.contains_key(id));
        let mut plugins = BTreeMap::new();
        for (id, name) in nodes {
            let job = match state.flow.stores_for(id) {
                Some(node) if !state.sinks.contains_key(&id) => {
                    let queue = DurableQueue { shared: shared.clone(), node: node.clone() };
                    Some(Job::Write(Box::new(queue)))
                }
                _ => self.jobs.remove(&name),
            };
            let had_one = match job {
                None => false,
                Some(Job::Process(instances)) => {
                    plugins.insert(id, instances);
                    state.crew.has(id)
                }
                Some(Job::Write(sink)) => {
                    let has_thread = state.sinks.insert(id, Some(sink)).is_some();
                    if !has_thread {
                        state.connectors += 1;
                        shared.spawn(&name, move |shared| writers::write(shared, id));
                    }
                    has_thread
                }
            };
            if had_one {
                state.flow.reloaded(id);
            }
        }
        state.crew.assign(shared, &state.flow, plugins);
    }

    pub fn start_sources(self, shared: &Arc<Shared>) {
        let mut state = shared.lock();
        for (name, source) in self.sources {
            intake::start(shared, &mut state, name, source);
        }
        state.hiring = false;
    }

    fn hire(
        &mut self,
        shared: &Arc<Shared>,
        plan: &Plan,
        name: &Arc<str>,
        behaviour: &Behaviour,
    ) -> anyhow::Result<()> {
        let context = |role| Context {
            node: name.clone(),
            base: plan.base.clone(),
            bookmarks: Arc::new(StoredBookmarks(shared.data.bookmarks(name, role))),
            blobs: shared.data.blobs(),
        };
        let job = match behaviour {
            Behaviour::Source(config) => {
                self.sources.insert(name.clone(), config.open(&context(Role::Source))?);
                return Ok(());
            }
            Behaviour::Processor(instances) => Job::Process(instances.clone()),
            Behaviour::Sink(config) => Job::Write(config.open(&context(Role::Sink))?),
            Behaviour::FailureStore => Job::Write(Box::new(FailureStore(shared.clone()))),
        };
        self.jobs.insert(name.clone(), job);
        Ok(())
    }
}

fn same(old: &Behaviour, new: &Behaviour) -> bool {
    match (old, new) {
        (Behaviour::Source(old), Behaviour::Source(new)) => old == new,
        (Behaviour::Processor(old), Behaviour::Processor(new)) => Arc::ptr_eq(old, new),
        (Behaviour::Sink(old), Behaviour::Sink(new)) => old == new,
        (Behaviour::FailureStore, Behaviour::FailureStore) => true,
        _ => false,
    }
}
