//! The threads of sinks, one for each.

use std::sync::Arc;

use anyhow::anyhow;
use headrace_connectors::{Delivery, Sink};
use headrace_core::{NodeId, Session, Time};

use super::shared::{Shared, State};
use super::{GRACE, Stage};

/// Runs a sink, for as long as the node is in [`State::sinks`].
pub(super) fn write(shared: &Arc<Shared>, node: NodeId) {
    let must_leave =
        move |state: &State| state.stage == Stage::Stopped || !state.sinks.contains_key(&node);
    let has_new = move |state: &State| state.sinks.get(&node).is_some_and(Option::is_some);
    let mut sink: Option<Box<dyn Sink>> = None;
    let mut state = shared.lock();
    while !must_leave(&state) {
        if has_new(&state) {
            // What the old sink has sent may yet be confirmed, and then need not be sent again.
            state.wait_until(Some(shared.now() + GRACE), move |state| !state.flow.is_running(node));
            let old =
                std::mem::replace(&mut sink, state.sinks.get_mut(&node).and_then(Option::take));
            drop(state);
            drop(old);
            state = shared.lock();
        } else if state.stage < Stage::Stopping
            && let Some(first) = state.flow.offer(node, shared.now())
        {
            let (name, now) = (first.node().name.clone(), shared.now());
            let others = std::iter::from_fn(|| state.flow.offer(node, now));
            let sessions: Vec<_> = std::iter::once(first).chain(others).collect();
            drop(state);
            let deliveries = sessions.into_iter().map(|session| delivery(shared, session));
            let sink = sink.as_mut().expect("a sink comes before any session");
            sink.write(deliveries.collect());
            let closed = sink.closed();
            state = shared.lock();
            if let Some(reason) = closed {
                state.abort(anyhow!("`{name}` stopped: {reason}"));
                break;
            }
        } else {
            state.wait(move |state| {
                if must_leave(state) || has_new(state) {
                    return Some(Time::default());
                }
                state.flow.due(node).filter(|_| state.stage < Stage::Stopping)
            });
        }
    }
    drop(state);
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
