//! What a durable queue's sink is told, and when its records join a cut.

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Arrival, Batch, Ending, Entry, Flow, FlowFile, FlowFileId, Graph, Input, MemoryBlobs,
    MemoryState, NodeSpec, Position, Resources, Role, SUCCESS, Session, Time,
};

const QUEUE: &str = "count (queue)";

/// `source` feeds `side`, and through `stage` the durable queue of `count`. It has read three records.
fn flow(configure: impl FnOnce(&mut NodeSpec, &mut NodeSpec)) -> Flow {
    let node = |name, role, from: Option<&str>| NodeSpec {
        inputs: from.map(|from| Input::new(from, SUCCESS)).into_iter().collect(),
        drops_failure: true,
        ..NodeSpec::new(name, role)
    };
    let mut stage = node("stage", Role::Processor, Some("source"));
    let mut count = node("count", Role::Processor, Some("stage"));
    (count.stateful, count.settings.queue.durable) = (true, true);
    configure(&mut stage, &mut count);
    let nodes = vec![
        node("source", Role::Source, None),
        stage,
        count,
        node("side", Role::Sink, Some("source")),
    ];
    let (state, blobs) = (Arc::new(MemoryState::default()), Arc::new(MemoryBlobs));
    let resources = Resources { state, blobs, first_flowfile: FlowFileId(0) };
    let mut flow = Flow::new(&Graph::new(nodes).unwrap(), 1 << 30, resources, Time::default());

    let lane = flow.open(Entry::Source(flow.node("source").unwrap()), "source");
    let batch = Batch::from_iter(["a", "b", "c"].map(FlowFile::new));
    flow.admit(lane, Arrival::consecutive(batch, Position(0)), Time::default());
    let report = offer(&mut flow, "stage").close_delivery(&[0, 1, 2]);
    assert_eq!(*report.ending(), Ending::Returned);
    flow.finish(report, Time::default());
    flow
}

fn offer(flow: &mut Flow, node: &str) -> Session {
    flow.offer(flow.node(node).unwrap(), Time::default()).unwrap()
}

fn write(flow: &mut Flow, sink: &str, rows: &[u32]) {
    let report = offer(flow, sink).close_delivery(rows);
    flow.finish(report, Time::default());
}

/// Takes a save, and returns how many queued records it makes final.
fn save(flow: &mut Flow) -> usize {
    let save = flow.save(Time::default()).unwrap();
    flow.stored();
    save.appends.iter().map(|append| append.records).sum()
}

#[test]
fn queued_records_are_final_in_order_as_the_other_branch_finishes_them() {
    let mut flow = flow(|_, _| {});
    write(&mut flow, QUEUE, &[0, 1, 2]);
    assert_eq!(save(&mut flow), 0);
    write(&mut flow, "side", &[0, 2]);
    assert_eq!(save(&mut flow), 1);
    write(&mut flow, "side", &[0]);
    assert_eq!(save(&mut flow), 2);
}

#[test]
fn a_queue_that_leads_to_no_state_waits_for_no_cut() {
    assert!(!offer(&mut flow(|_, count| count.stateful = false), QUEUE).waits_for_cut());
}

#[test]
fn only_a_node_with_state_makes_the_output_of_its_ticks_again() {
    for is_stateful in [false, true] {
        let mut flow = flow(|stage, _| {
            (stage.stateful, stage.settings.every) = (is_stateful, Some(Duration::from_secs(1)));
        });
        assert_eq!(offer(&mut flow, QUEUE).is_made_again(), is_stateful);
    }
}
