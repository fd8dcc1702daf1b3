//! The threads of processors and sinks.

use std::sync::Arc;

use anyhow::anyhow;
use headrace_connectors::{Delivery, Sink};
use headrace_core::{NodeId, Processor, Session, Time};

use super::shared::{Locked, Shared, State};
use super::staff::Job;
use super::{GRACE, Stage};

/// Runs one instance of a processor.
pub(super) fn process(shared: &Arc<Shared>, node: NodeId, seat: usize) {
    let mut generation = 0;
    let mut processor: Option<Box<dyn Processor>> = None;
    let mut state = shared.lock();
    loop {
        match next(shared, &mut state, node, seat, generation) {
            Next::Session(session) => {
                drop(state);
                let processor = processor.as_deref_mut().expect("a job comes before any session");
                let report = session.run(processor);
                let memory = processor.memory();
                state = shared.lock();
                state.flow.finish(report, shared.now());
                state.posts.entry(node).and_modify(|post| _ = post.seats.insert(seat, memory));
            }
            Next::Job => {
                let post = &state.posts[&node];
                let Job::Process(instances) = &post.job else {
                    unreachable!("a node keeps its role")
                };
                let instances = instances.clone();
                generation = post.generation;
                drop(state);
                processor = Some(instances.processor());
                state = shared.lock();
            }
            Next::Leave => {
                state.posts.entry(node).and_modify(|post| _ = post.seats.remove(&seat));
                return;
            }
        }
    }
}

/// Runs a sink.
pub(super) fn write(shared: &Arc<Shared>, node: NodeId) {
    let mut generation = 0;
    let mut sink: Option<Box<dyn Sink>> = None;
    loop {
        let mut state = shared.lock();
        match next(shared, &mut state, node, 0, generation) {
            Next::Session(first) => {
                let (name, now) = (first.node().name.clone(), shared.now());
                let others = std::iter::from_fn(|| state.flow.offer(node, now));
                let sessions: Vec<_> = std::iter::once(*first).chain(others).collect();
                drop(state);
                let deliveries = sessions.into_iter().map(|session| delivery(shared, session));
                let sink = sink.as_mut().expect("a job comes before any session");
                sink.write(deliveries.collect());
                if let Some(reason) = sink.closed() {
                    shared.lock().abort(anyhow!("`{name}` stopped: {reason}"));
                    break;
                }
            }
            Next::Job => {
                // What the old sink has sent may yet be confirmed, and then need not be sent again.
                state.wait_until(Some(shared.now() + GRACE), move |state| {
                    !state.flow.is_running(node)
                });
                let Some(post) = state.posts.get_mut(&node) else { continue };
                let Job::Write(new) = &mut post.job else { unreachable!("a node keeps its role") };
                let old = std::mem::replace(&mut sink, new.take());
                generation = post.generation;
                drop(state);
                drop(old);
            }
            Next::Leave => break,
        }
    }
    drop(sink);
    shared.lock().connectors -= 1;
}

fn delivery(shared: &Arc<Shared>, session: Session) -> Delivery {
    let shared = shared.clone();
    Delivery::new(session, move |report| {
        let mut state = shared.lock();
        state.flow.finish(report, shared.now());
    })
}

enum Next {
    Session(Box<Session>),
    Job,
    Leave,
}

/// Waits for the thread's next thing to do.
fn next(
    shared: &Shared,
    state: &mut Locked<'_>,
    node: NodeId,
    seat: usize,
    generation: u64,
) -> Next {
    let change = move |state: &State| match state.posts.get(&node) {
        Some(post) if seat < post.wanted && state.stage < Stage::Stopped => {
            (post.generation != generation).then_some(Next::Job)
        }
        _ => Some(Next::Leave),
    };
    loop {
        if let Some(next) = change(state) {
            return next;
        }
        if state.stage < Stage::Stopping
            && let Some(session) = state.flow.offer(node, shared.now())
        {
            return Next::Session(Box::new(session));
        }
        state.wait(move |state| match change(state) {
            Some(_) => Some(Time::default()),
            None => state.flow.due(node).filter(|_| state.stage < Stage::Stopping),
        });
    }
}
