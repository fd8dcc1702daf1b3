//! The memory that waiting records really take, measured at the allocator, against the budget.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Arrival, BatchBuilder, Content, Entry, ErrorKind, Flow, FlowFileId, Graph, Grouping, Input,
    MemoryBlobs, MemoryState, NodeSpec, Position, RecordError, Resources, Role, Time,
};

const BUDGET: usize = 8 << 20;
const HOUR: Duration = Duration::from_secs(3600);

thread_local! {
    /// The bytes that this thread has allocated and not freed, and the most that they have been.
    static USED: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Counts a block as glibc sizes it, with its header and padding.
fn count(layout: Layout, sign: isize) {
    let (used, peak) = USED.get();
    let used = used + sign * (layout.size() + 8).next_multiple_of(16).max(32) as isize;
    USED.set((used, peak.max(used)));
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout, 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout, -1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[derive(Clone, Copy)]
struct Case {
    record_bytes: usize,
    /// The most records that the source reads at once.
    per_arrival: usize,
    /// How many different keys there are, if records have any.
    keys: Option<u64>,
    /// One record in so many fails, and the others are removed.
    one_in: u64,
    /// Each record gets a penalty of another length.
    has_jitter: bool,
    /// Each record waits in a `batch.by` group of its own.
    is_grouped: bool,
}

const SMALL: Case = Case {
    record_bytes: 20,
    per_arrival: 1000,
    keys: None,
    one_in: 1,
    has_jitter: false,
    is_grouped: false,
};

fn graph(case: Case) -> Graph {
    let node = |name, role| NodeSpec { drops_failure: true, ..NodeSpec::new(name, role) };
    let mut stage = node("stage", Role::Processor);
    stage.inputs = vec![Input::new("source", "success")];
    stage.settings.hold = vec![ErrorKind::Transient];
    if case.is_grouped {
        let by = Some("kafka.offset".into());
        stage.settings.batch = Some(Grouping { by, wait: HOUR, ..Grouping::default() });
        stage.settings.queue.records = usize::MAX;
    }
    let out = NodeSpec { inputs: vec![Input::new("stage", "success")], ..node("out", Role::Sink) };
    Graph::new(vec![node("source", Role::Source), stage, out]).unwrap()
}

fn arrival(case: Case, first: u64, records: usize) -> Arrival {
    let (mut builder, content) = (BatchBuilder::default(), vec![b'x'; case.record_bytes]);
    builder.share("kafka.topic", "orders").share("kafka.partition", "0");
    for offset in first..first + records as u64 {
        let key = case.keys.map(|keys| (offset % keys).to_be_bytes());
        builder.push(Content::Bytes(&content), key.as_ref().map(|key| &key[..]), Some(0));
        builder.number("kafka.offset", offset);
    }
    Arrival::consecutive(builder.finish(), Position(first))
}

/// Reads until the budget stops the source, and then has every record tried once more.
#[track_caller]
fn assert_within_twice_the_budget(case: Case) {
    USED.set((0, 0));
    let (state, blobs) = (Arc::new(MemoryState::default()), Arc::new(MemoryBlobs));
    let resources = Resources { state, blobs, first_flowfile: FlowFileId(0) };
    let mut flow = Flow::new(&graph(case), BUDGET, resources, Time::default());
    let lane = flow.open(Entry::Source(flow.node("source").unwrap()), "");
    let stage = flow.node("stage").unwrap();
    let work = |flow: &mut Flow, now| {
        while let Some(mut session) = flow.offer(stage, now) {
            let batch = session.batch().clone();
            let mut passed = Vec::new();
            for (row, record) in (0..).zip(batch.iter()) {
                let offset = record.number("kafka.offset").unwrap();
                if offset % case.one_in != 0 {
                    passed.push(row);
                    continue;
                }
                let mut error = RecordError::new(ErrorKind::Transient, "");
                error.penalty = case.has_jitter.then(|| Duration::from_micros(1_000_000 + offset));
                if session.fail(row, error).unwrap() {
                    break;
                }
            }
            flow.finish(session.close_delivery(&passed), now);
            if let Some(written) = flow.offer(flow.node("out").unwrap(), now) {
                let all: Vec<_> = (0..written.batch().len() as u32).collect();
                flow.finish(written.close_delivery(&all), now);
            }
            while flow.poll_event().is_some() {}
        }
    };

    let mut read = 0;
    while !flow.room(lane).is_empty() {
        let records = flow.room(lane).records.min(case.per_arrival);
        flow.admit(lane, arrival(case, read, records), Time::default());
        read += records as u64;
        work(&mut flow, Time::default());
    }
    work(&mut flow, Time::default() + HOUR);

    let share = USED.get().1 as f64 / BUDGET as f64;
    // The lower bound shows that the budget was used, and is not spent on overhead that is not there.
    assert!((0.4..2.0).contains(&share), "{read} records took {share:.2} times the budget");
}

#[test]
fn every_record_is_transient() {
    assert_within_twice_the_budget(SMALL);
    assert_within_twice_the_budget(Case { record_bytes: 233, ..SMALL });
}

#[test]
fn a_part_of_each_batch_is_transient() {
    assert_within_twice_the_budget(Case { record_bytes: 1000, one_in: 3, ..SMALL });
}

#[test]
fn each_record_has_a_penalty_of_its_own() {
    assert_within_twice_the_budget(Case { has_jitter: true, ..SMALL });
    assert_within_twice_the_budget(Case { per_arrival: 1, ..SMALL });
}

#[test]
fn each_penalized_record_holds_a_key_back() {
    assert_within_twice_the_budget(Case { keys: Some(u64::MAX), per_arrival: 100, ..SMALL });
}

#[test]
fn records_are_held_back_under_many_keys() {
    assert_within_twice_the_budget(Case { keys: Some(1000), ..SMALL });
}

#[test]
fn each_record_waits_in_a_group_of_its_own() {
    assert_within_twice_the_budget(Case { is_grouped: true, ..SMALL });
}
