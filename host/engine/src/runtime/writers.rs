//! The threads of sinks. Each sink has one, and more while it writes with a `concurrency` above 1.

use std::sync::Arc;

use anyhow::anyhow;
use headrace_connector::{Delivery, Sink};
use headrace_core::{NodeId, NodeSpec, Session, Time};
use headrace_threads::STACK;

use super::masking::mask_report;
use super::shared::Shared;
use super::state::State;
use super::{GRACE, Stage};

/// Runs a sink, for as long as the node is in [`State::sinks`].
pub(super) fn write(shared: &Arc<Shared>, node: NodeId) {
    let must_leave = move |state: &State| {
        state.lifecycle.stage == Stage::Stopped || !state.sinks.contains_key(&node)
    };
    let has_new = move |state: &State| state.sinks.get(&node).is_some_and(Option::is_some);
    let mut instances: Vec<Box<dyn Sink>> = Vec::new();
    let mut state = shared.lock();
    while !must_leave(&state) {
        if has_new(&state) {
            // Wait for the old sink's deliveries first. Records that are still confirmed need not
            // be sent again by the new sink.
            state.wait_until(Some(shared.now() + GRACE), move |state| !state.flow.is_running(node));
            let new = state.sinks.get_mut(&node).and_then(Option::take);
            let old = std::mem::replace(&mut instances, Vec::from_iter(new));
            drop(state);
            drop(old);
            state = shared.lock();
        } else if state.lifecycle.stage < Stage::Stopping
            && let Some(first) = state.flow.offer(node, shared.now())
        {
            let (spec, now) = (first.node().clone(), shared.now());
            let others = std::iter::from_fn(|| state.flow.offer(node, now));
            let sessions: Vec<_> = std::iter::once(first).chain(others).collect();
            drop(state);
            let deliveries = sessions.into_iter().map(|session| delivery(shared, session));
            write_side_by_side(&mut instances, deliveries.collect(), &spec);
            let (name, closed) = (&spec.name, instances.iter().find_map(|sink| sink.closed()));
            let closed = closed.map(|reason| shared.secrets.mask(Some(name), reason));
            state = shared.lock();
            if let Some(reason) = closed {
                state.lifecycle.abort(anyhow!("`{name}` stopped: {reason}"));
                break;
            }
        } else {
            state.wait(move |state| {
                if must_leave(state) || has_new(state) {
                    return Some(Time::default());
                }
                state.flow.due(node).filter(|_| state.lifecycle.stage < Stage::Stopping)
            });
        }
    }
    drop(state);
    drop(instances);
    shared.lock().lifecycle.connector_threads -= 1;
}

/// Shares the deliveries out among up to `concurrency` instances, which are made as they are needed,
/// and returns when each has written its share.
fn write_side_by_side(
    instances: &mut Vec<Box<dyn Sink>>,
    deliveries: Vec<Delivery>,
    node: &NodeSpec,
) {
    instances.truncate(node.settings.concurrency);
    let wanted = node.settings.concurrency.min(deliveries.len());
    while instances.len() < wanted
        && let Some(another) = instances[0].another()
    {
        instances.push(another);
    }
    let count = instances.len().min(wanted);
    let mut shares: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for (index, delivery) in deliveries.into_iter().enumerate() {
        shares[index % count].push(delivery);
    }
    // A panic in one of these threads is passed on to this one, which is supervised.
    std::thread::scope(|scope| {
        let mut work = instances.iter_mut().zip(shares);
        let (first, first_share) = work.next().expect("a sink comes before any session");
        for (sink, share) in work {
            let thread = std::thread::Builder::new().name(node.name.to_string()).stack_size(STACK);
            let spawned = thread.spawn_scoped(scope, move || sink.write(share));
            spawned.expect("the system can start a thread");
        }
        first.write(first_share);
    });
}

fn delivery(shared: &Arc<Shared>, session: Session) -> Delivery {
    let shared = shared.clone();
    let (node, batch) = (session.node().clone(), session.batch().clone());
    Delivery::new(session, move |mut report| {
        mask_report(&shared.secrets, &node.name, &batch, &mut report);
        drop(batch);
        let mut state = shared.lock();
        state.flow.finish(report, shared.now());
    })
}
