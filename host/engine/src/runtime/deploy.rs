//! Opening each node's plugin or connector and giving it threads, at the start and at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use headrace_connector::{Context, FlowNeeds, Sink, Source};
use headrace_core::{LaneName, Role};
use headrace_plan::{Behaviour, Instances, Plan};

use super::shared::Shared;
use super::state::State;
use super::tables::{TableFeed, TableSink};
use super::{intake, writers};
use crate::stored::{DurableQueue, FailureStore, StoredBookmarks};

enum Job {
    Process(Arc<dyn Instances>),
    Write(Box<dyn Sink>),
}

/// The connectors and plugins that are new or changed in a plan, opened but not yet running.
pub(super) struct OpenedNodes {
    jobs: BTreeMap<Arc<str>, Job>,
    sources: BTreeMap<Arc<str>, Box<dyn Source>>,
    /// New contexts for sources that go on running.
    updates: Vec<Context>,
}

impl OpenedNodes {
    pub fn open(shared: &Arc<Shared>, plan: &Plan, before: Option<&Plan>) -> anyhow::Result<Self> {
        let mut opened =
            Self { jobs: BTreeMap::new(), sources: BTreeMap::new(), updates: Vec::new() };
        for (name, behaviour) in &plan.behaviours {
            match (before.and_then(|before| before.behaviours.get(name)), behaviour) {
                (Some(old), new) if same(old, new) => {}
                // Only the flow's needs have changed, so the source goes on. A new name is not among
                // those, because a source may have given the old one to its server.
                (Some(Behaviour::Source(old, was)), Behaviour::Source(new, needs))
                    if old == new && was.flow_name == needs.flow_name =>
                {
                    opened.updates.push(context(shared, plan, (name, Role::Source), needs));
                }
                _ => opened.open_node(shared, plan, name, behaviour).map_err(|error| {
                    let cause = format!("{error:#}");
                    anyhow!("cannot open `{name}`: {}", shared.secrets.mask(Some(name), &cause))
                })?,
            }
        }
        Ok(opened)
    }

    /// The names of the nodes that get a newly opened plugin or connector.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.jobs.keys().chain(self.sources.keys())
    }

    pub fn sources(&self) -> Vec<Arc<str>> {
        self.sources.keys().cloned().collect()
    }

    /// The sources that will begin new lanes, so that the records of their old ones must finish first.
    pub fn interrupted_sources(&self) -> Vec<Arc<str>> {
        let updated = self.updates.iter().map(|context| &context.node);
        self.sources.keys().chain(updated).cloned().collect()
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
                    state.pool.has(id)
                }
                Some(Job::Write(mut sink)) => {
                    state.add_stager(shared, &name, &mut *sink);
                    let has_thread = state.sinks.insert(id, Some(sink)).is_some();
                    if !has_thread {
                        let write = move |shared: &Arc<Shared>| writers::write(shared, id);
                        state.lifecycle.spawn_connector(shared, &name, write);
                    }
                    has_thread
                }
            };
            if had_one {
                state.flow.reloaded(id);
            }
        }
        state.drop_stagers_of_removed_sinks();
        state.pool.assign(shared, &state.flow, plugins);
        self.updates.drain(..).for_each(|context| state.update_source(context));
    }

    pub fn start_sources(self, shared: &Arc<Shared>) {
        let mut state = shared.lock();
        for (name, source) in self.sources {
            intake::start(shared, &mut state, name, source);
        }
        state.sources.are_starting = false;
    }

    fn open_node(
        &mut self,
        shared: &Arc<Shared>,
        plan: &Plan,
        name: &Arc<str>,
        behaviour: &Behaviour,
    ) -> anyhow::Result<()> {
        let no_needs = FlowNeeds::default();
        let context = |role, needs| context(shared, plan, (name, role), needs);
        let job = match behaviour {
            Behaviour::Source(config, needs) => {
                let mut context = context(Role::Source, needs);
                // A lane that is at its end already would be over before a replay could ask for this.
                context.needs.logs_receipts =
                    needs.transaction.is_some() && has_replays(shared, name)?;
                let source = config.connector().open(&context)?;
                self.sources.insert(name.clone(), source);
                return Ok(());
            }
            Behaviour::TableSource(config, set) => {
                let source =
                    config.connector().open_for_tables(&context(Role::Source, &no_needs))?;
                let feed = TableFeed {
                    shared: shared.clone(),
                    name: name.clone(),
                    set: set.clone(),
                    source,
                };
                self.sources.insert(name.clone(), Box::new(feed));
                return Ok(());
            }
            Behaviour::Table(table) => {
                Job::Write(Box::new(TableSink::new(shared.clone(), table.clone())))
            }
            Behaviour::Processor(instances) => Job::Process(instances.clone()),
            Behaviour::Sink(config, needs) => {
                Job::Write(config.connector().open(&context(Role::Sink, needs))?)
            }
            Behaviour::FailureStore => Job::Write(Box::new(FailureStore(shared.clone()))),
        };
        self.jobs.insert(name.clone(), job);
        Ok(())
    }
}

pub(super) fn context(
    shared: &Shared,
    plan: &Plan,
    (name, role): (&Arc<str>, Role),
    needs: &FlowNeeds,
) -> Context {
    Context {
        node: name.clone(),
        base: plan.base.clone(),
        bookmarks: Arc::new(StoredBookmarks(shared.data.bookmarks(name, role))),
        blobs: shared.data.blobs(),
        scratch: shared.data.path().to_owned(),
        needs: needs.clone(),
    }
}

/// Whether records of the source's lanes wait in the data directory.
fn has_replays(shared: &Shared, source: &str) -> anyhow::Result<bool> {
    let backlog = shared.data.queues().backlog()?;
    let mut lanes = backlog.values().flat_map(BTreeMap::keys);
    Ok(lanes.any(|lane| LaneName::from_stored(lane).source() == source))
}

fn same(old: &Behaviour, new: &Behaviour) -> bool {
    match (old, new) {
        (Behaviour::Source(old, was), Behaviour::Source(new, needs)) => (old, was) == (new, needs),
        (Behaviour::Processor(old), Behaviour::Processor(new)) => Arc::ptr_eq(old, new),
        (Behaviour::Sink(old, was), Behaviour::Sink(new, needs)) => (old, was) == (new, needs),
        (Behaviour::TableSource(_, old), Behaviour::TableSource(_, new)) => old == new,
        (Behaviour::Table(old), Behaviour::Table(new)) => old.set == new.set,
        (Behaviour::FailureStore, Behaviour::FailureStore) => true,
        _ => false,
    }
}
