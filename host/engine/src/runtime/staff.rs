//! Giving each node what does its work, at the start and at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context as _;
use headrace_connectors::{Context, Sink, Source};
use headrace_core::{NodeId, Role};

use super::shared::{Shared, State};
use super::{intake, workers};
use crate::stored::{DurableQueue, FailureStore, StoredBookmarks};
use crate::{Behaviour, Instances, Plan};

/// The threads of one processor or sink, and what they run.
pub(super) struct Post {
    pub job: Job,
    /// Counts the changes of `job`. A thread takes the new one up between two sessions.
    pub generation: u64,
    /// One for each thread, by its number: the memory of its instance.
    pub seats: BTreeMap<usize, usize>,
    /// Threads with this number or a higher one leave.
    pub wanted: usize,
}

pub(super) enum Job {
    Process(Arc<dyn Instances>),
    /// Until the thread takes it.
    Write(Option<Box<dyn Sink>>),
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
            state.flow.nodes().map(|(id, spec)| (id, spec.clone())).collect();
        state.posts.retain(|id, _| nodes.contains_key(id));
        for (id, spec) in nodes.into_iter().filter(|(_, spec)| spec.role != Role::Source) {
            let job = match state.flow.stores_for(id) {
                Some(node) if !state.posts.contains_key(&id) => {
                    Some(Job::Write(Some(Box::new(DurableQueue {
                        shared: shared.clone(),
                        node: node.clone(),
                    }))))
                }
                _ => self.jobs.remove(&spec.name),
            };
            match (job, state.posts.get_mut(&id)) {
                (Some(job), Some(post)) => {
                    (post.job, post.generation) = (job, post.generation + 1);
                    state.flow.reloaded(id);
                }
                (Some(job), None) => {
                    state
                        .posts
                        .insert(id, Post { job, generation: 1, seats: BTreeMap::new(), wanted: 0 });
                }
                (None, _) => {}
            }
            let wanted = if spec.role == Role::Sink { 1 } else { spec.settings.concurrency };
            fill_seats(shared, state, id, &spec.name, wanted);
        }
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
            Behaviour::Sink(config) => Job::Write(Some(config.open(&context(Role::Sink))?)),
            Behaviour::FailureStore => Job::Write(Some(Box::new(FailureStore(shared.clone())))),
        };
        self.jobs.insert(name.clone(), job);
        Ok(())
    }
}

fn fill_seats(shared: &Arc<Shared>, state: &mut State, node: NodeId, name: &str, wanted: usize) {
    let post = state.posts.get_mut(&node).expect("a plan has a behaviour for each node");
    post.wanted = wanted;
    for seat in 0..wanted {
        if post.seats.contains_key(&seat) {
            continue;
        }
        post.seats.insert(seat, 0);
        if let Job::Process(_) = post.job {
            shared.spawn(name, move |shared| workers::process(shared, node, seat));
        } else {
            state.connectors += 1;
            shared.spawn(name, move |shared| workers::write(shared, node));
        }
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
