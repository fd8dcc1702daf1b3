//! The ways of a sensitive record that a black-box test cannot time.

use std::sync::Arc;

use headrace_core::attribute::ERROR_MESSAGE;
use headrace_core::{
    Arrival, Batch, Ending, Entry, ErrorKind, Event, Flow, FlowFile, FlowFileId, Graph, HIDDEN,
    History, Input, MemoryBlobs, MemoryState, NodeSpec, Position, RecordError, Resources, Role,
    SUCCESS, Sensitivity, Session, Time,
};

const NOW: Time = Time::from_nanos(0);

/// `source`, then `stage`, whose failures go to `dead`.
fn graph(source_is_sensitive: bool) -> Graph {
    let node = |name, role| NodeSpec { drops_failure: true, ..NodeSpec::new(name, role) };
    let mut nodes =
        [node("source", Role::Source), node("stage", Role::Processor), node("dead", Role::Sink)];
    nodes[0].sensitive = source_is_sensitive.then_some(true);
    nodes[1].inputs = vec![Input::new("source", SUCCESS)];
    nodes[1].settings.attempts = 1;
    nodes[1].settings.batch = Some(headrace_core::Grouping {
        by: Some("group".into()),
        wait: Default::default(),
        ..Default::default()
    });
    nodes[2].inputs = vec![Input::new("stage", "failure")];
    Graph::new(nodes.into()).unwrap()
}

/// A flow that has read this batch, and the session in which `stage` has it.
fn holding(batch: Batch) -> (Flow, Session) {
    let (state, blobs) = (Arc::new(MemoryState::default()), Arc::new(MemoryBlobs));
    let resources = Resources { state, blobs, first_flowfile: FlowFileId(100) };
    let mut flow = Flow::new(&graph(false), 1 << 20, resources, NOW);
    let lane = flow.open(Entry::Source(flow.node("source").unwrap()), "lane");
    flow.admit(lane, Arrival::consecutive(batch, Position(0)), NOW);
    let session = flow.offer(flow.node("stage").unwrap(), NOW).unwrap();
    (flow, session)
}

fn records(count: usize) -> Batch {
    (0..count).map(|_| FlowFile::new("visa-4111")).collect()
}

fn only_the_last_sensitive(batch: &Batch) -> Batch {
    let mark = |is_last| if is_last { Sensitivity::Content } else { Sensitivity::None };
    batch.with_sensitivity(|row, _| mark(row + 1 == batch.len()))
}

fn marks(flow: &Flow, node: &str) -> Vec<bool> {
    let queued = flow.peek(flow.node(node).unwrap(), 10);
    queued.iter().map(|queued| queued.record.has_sensitive()).collect()
}

/// Ends the session with an error, and returns the message that the flow tells of.
fn fail(flow: &mut Flow, session: Session, ending: Ending) -> Arc<str> {
    flow.finish(session.close(ending), NOW);
    let message = |event| match event {
        Event::Trouble(trouble) => Some(trouble.error.message),
        _ => None,
    };
    std::iter::from_fn(|| flow.poll_event()).find_map(message).unwrap()
}

#[test]
fn a_record_that_is_copied_out_of_a_large_batch_keeps_its_mark_and_its_weight() {
    let all = only_the_last_sensitive(&records(1000));
    let copy = all.select([0, 999]).unpinned();
    assert_eq!(Vec::from_iter(copy.iter().map(|record| record.is_sensitive())), [false, true]);
    assert_eq!(copy.weight(), records(2).weight());
}

#[test]
fn a_session_that_began_before_the_edit_ends_sensitive() {
    let (mut flow, session) = holding(records(1));
    flow.rewire(&graph(true), 1 << 20, NOW);
    assert_eq!(
        &*fail(&mut flow, session, Ending::Error(RecordError::invalid("visa-4111"))),
        HIDDEN
    );
    assert_eq!(marks(&flow, "dead"), [true]);
}

#[test]
fn a_record_that_left_the_disk_before_the_edit_enters_sensitive() {
    let (mut flow, _session) = holding(records(1));
    flow.rewire(&graph(true), 1 << 20, NOW);
    let history = [FlowFileId(7), flow.next_flowfile_id()].map(|id| History {
        id,
        attempts: 0,
        came_by: SUCCESS.into(),
        arrived: NOW,
        penalized_until: None,
    });
    let lane = flow.open(Entry::Stored(flow.node("stage").unwrap()), "lane");
    let arrival = Arrival::consecutive(records(2), Position(0));
    flow.admit(lane, Arrival { history: history.into(), ..arrival }, NOW);
    assert_eq!(marks(&flow, "stage"), [true, false]);
}

#[test]
fn a_groups_error_makes_each_record_that_carries_it_sensitive() {
    let (mut flow, session) = holding(only_the_last_sensitive(&records(2)));
    assert_eq!(
        &*fail(&mut flow, session, Ending::Error(RecordError::invalid("visa-4111"))),
        HIDDEN
    );
    assert_eq!(marks(&flow, "dead"), [true, true]);
    let dead = flow.peek(flow.node("dead").unwrap(), 1);
    assert_eq!(dead[0].record.get(0).attribute(ERROR_MESSAGE).unwrap(), "visa-4111");
}

#[test]
fn the_hosts_own_message_is_shown() {
    let (mut flow, session) = holding(records(1).marked_sensitive());
    let timeout = Ending::Trap(RecordError::new(ErrorKind::Timeout, "too slow"));
    assert_eq!(&*fail(&mut flow, session, timeout), "too slow");
}
