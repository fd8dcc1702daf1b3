//! Changing the graph while records are in it.

use std::sync::Arc;

use headrace_core::{
    Arrival, Entry, Flow, FlowFile, FlowFileId, Graph, Input, LaneId, MemoryBlobs, MemoryState,
    NodeSpec, Position, Resources, Role, Session, Time,
};

const NOW: Time = Time::from_nanos(0);

/// The source `in`, and sinks that each read the node named with them. A name that ends in `!` has
/// a durable queue.
fn graph(sinks: &[(&str, &str)]) -> Graph {
    let sink = |&(name, from): &(&str, &str)| {
        let mut sink = NodeSpec::new(name.trim_end_matches('!'), Role::Sink);
        sink.inputs = vec![Input::new(from, "success")];
        sink.settings.queue.durable = name.ends_with('!');
        sink.settings.queue.records = 1;
        sink
    };
    let nodes = sinks.iter().map(sink).chain([NodeSpec::new("in", Role::Source)]);
    Graph::new(nodes.map(|node| NodeSpec { drops_failure: true, ..node }).collect()).unwrap()
}

fn start(graph: &Graph, records: usize) -> (Flow, LaneId) {
    let state = Arc::new(MemoryState::default());
    let resources =
        Resources { state, blobs: Arc::new(MemoryBlobs), first_flowfile: FlowFileId(0) };
    let mut flow = Flow::new(graph, 1 << 30, resources, NOW);
    let lane = flow.open(Entry::Source(flow.node("in").unwrap()), "lane");
    let batch = (0..records).map(|_| FlowFile::new("record")).collect();
    flow.admit(lane, Arrival::consecutive(batch, Position(0)), NOW);
    (flow, lane)
}

fn offer(flow: &mut Flow, node: &str) -> Option<Session> {
    flow.offer(flow.node(node).unwrap(), NOW)
}

fn write(flow: &mut Flow, session: Session) {
    let all: Vec<_> = (0..session.batch().len() as u32).collect();
    flow.finish(session.close_delivery(&all), NOW);
}

fn obstacles(flow: &mut Flow, graph: &Graph, stored: usize) -> Vec<(String, usize)> {
    let obstacles =
        flow.prepare_edit(graph, &[], |node| if node == "a" { stored } else { 0 }, Time::default());
    obstacles.into_iter().map(|obstacle| (obstacle.node.to_string(), obstacle.records)).collect()
}

#[test]
fn a_removed_node_gets_nothing_new_and_finishes_first() {
    let (mut flow, lane) = start(&graph(&[("a", "in")]), 0);
    let edited = graph(&[("b", "in")]);
    assert_eq!(obstacles(&mut flow, &edited, 0), []);
    assert!(flow.room(lane).is_empty());
    flow.cancel_edit();
    assert!(!flow.room(lane).is_empty());

    let (mut flow, _) = start(&graph(&[("a", "in")]), 3);
    assert_eq!(obstacles(&mut flow, &edited, 0), [("a".into(), 3)]);
}

#[test]
fn a_node_between_two_that_are_removed_lets_the_first_one_empty() {
    let (mut flow, _) = start(&graph(&[("a", "in"), ("b", "a"), ("c", "b")]), 5);
    let edited = graph(&[("b", "in")]);
    while !obstacles(&mut flow, &edited, 0).is_empty() {
        let session = ["a", "b", "c"].into_iter().find_map(|node| offer(&mut flow, node));
        write(&mut flow, session.expect("the edit is waiting for a node that it has frozen"));
    }
    flow.rewire(&edited, 1 << 30, NOW);
    assert!(flow.node("c").is_none());
}

#[test]
fn a_session_from_before_an_earlier_edit_keeps_its_readers_in_the_flow() {
    let (mut flow, _) = start(&graph(&[("a", "in"), ("b", "a")]), 1);
    let session = offer(&mut flow, "a").unwrap();
    flow.rewire(&graph(&[("a", "in"), ("b", "in")]), 1 << 30, NOW);
    let edited = graph(&[("a", "in")]);
    assert_eq!(obstacles(&mut flow, &edited, 0), [("a".into(), 1)]);
    write(&mut flow, session);
    assert_eq!(obstacles(&mut flow, &edited, 0), [("b".into(), 1)]);
}

#[test]
fn a_durable_queue_is_read_to_its_end_before_it_goes() {
    for edited in [graph(&[("b", "in")]), graph(&[("a", "in")])] {
        let (mut flow, _) = start(&graph(&[("a!", "in")]), 0);
        let stored = flow.open(Entry::Stored(flow.node("a").unwrap()), "lane");
        assert_eq!(obstacles(&mut flow, &edited, 7), [("a".into(), 7)]);
        assert!(!flow.room(stored).is_empty());
        assert_eq!(obstacles(&mut flow, &edited, 0), []);
    }
}

#[test]
fn a_queue_becomes_durable_only_when_it_is_empty() {
    let (mut flow, _) = start(&graph(&[("a", "in")]), 2);
    assert_eq!(obstacles(&mut flow, &graph(&[("a!", "in")]), 0), [("a".into(), 2)]);
}
