use std::path::Path;
use std::time::{Duration, SystemTime};

use headrace_core::attribute::{KAFKA_OFFSET, KAFKA_PARTITION, KAFKA_TOPIC};
use headrace_core::{
    BatchBuilder, Content, FlowFileId, Origin, Parents, Role, SUCCESS, Step, Time, Transfer,
};
use headrace_store::{CommandAccess, DataDir, End, Event, Limits, Options, Retention, Wanted};
use tempfile::tempdir;

use crate::open;

/// A step with one transfer to `success`, whose outputs have the ids from `first`.
pub fn step(node: &str, role: Role, parents: &[&[u64]], first: u64, readers: &[&str]) -> Step {
    let mut all = Parents::default();
    parents.iter().for_each(|own| all.push(&Vec::from_iter(own.iter().copied().map(FlowFileId))));
    let transfer = Transfer {
        relationship: SUCCESS.into(),
        readers: readers.iter().map(|&reader| reader.into()).collect(),
        batch: Default::default(),
        first: FlowFileId(first),
        parents: all,
        changes: Vec::new(),
        penalties: Default::default(),
    };
    Step {
        at: SystemTime::now().into(),
        node: node.into(),
        role,
        lane: "in/orders/3".into(),
        plugin: None,
        transfers: vec![transfer],
        removed: Vec::new(),
        keeps_inputs: false,
        notes: Vec::new(),
    }
}

pub fn read(offsets: impl IntoIterator<Item = u64>, first: u64, readers: &[&str]) -> Step {
    let mut batch = BatchBuilder::default();
    batch.share(KAFKA_TOPIC, "orders").share(KAFKA_PARTITION, "3");
    for offset in offsets {
        batch.push(Content::Null, None, None).number(KAFKA_OFFSET, offset);
    }
    let mut step = step("in", Role::Source, &[], first, readers);
    step.transfers[0].batch = batch.finish();
    step
}

pub fn trace(folder: impl AsRef<Path>, offset: u64) -> Vec<Event> {
    let provenance =
        CommandAccess::open(folder.as_ref()).unwrap().unwrap().provenance().unwrap().unwrap();
    provenance.trace(&Wanted::Origin(Origin::kafka("orders", 3, offset))).unwrap().events
}

fn outline(events: &[Event]) -> Vec<(Option<usize>, &str, Option<End>)> {
    events.iter().map(|event| (event.after, &*event.node, event.end)).collect()
}

#[test]
fn steps_are_stored_in_the_order_of_their_turns() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    let [first, second, third] = [(); 3].map(|()| data.recorder().take_turn());
    third.record([&step("out", Role::Sink, &[&[101]], 102, &[])]);
    first.record([&read([5], 100, &["middle"])]);
    second.record([&step("middle", Role::Processor, &[&[100]], 101, &["out"])]);
    data.close();
    assert_eq!(
        outline(&trace(&folder, 5)),
        [(None, "in", None), (Some(0), "middle", None), (Some(1), "out", Some(End::Written))]
    );
}

#[test]
fn an_offset_is_found_among_holes() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    data.recorder().take_turn().record([&read([5, 6, 9], 100, &["out"])]);
    data.recorder().take_turn().record([&step("out", Role::Sink, &[&[102]], 103, &[])]);
    data.close();
    assert_eq!(
        outline(&trace(&folder, 9)),
        [(None, "in", None), (Some(0), "out", Some(End::Written))]
    );
    assert_eq!(trace(&folder, 6)[1].end, Some(End::Unfinished));
    assert_eq!(trace(&folder, 7), []);
}

#[test]
fn a_record_that_is_read_back_before_its_store_has_ended_keeps_one_line() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    data.recorder().take_turn().record([&read([0], 1, &["out (queue)"])]);
    data.recorder().take_turn().record([&step("out", Role::Source, &[&[1]], 2, &["out"])]);
    data.recorder().take_turn().record([&step("out (queue)", Role::Sink, &[&[1]], 3, &[])]);
    data.recorder().take_turn().record([&step("out", Role::Sink, &[&[2]], 4, &[])]);
    data.close();
    assert_eq!(
        outline(&trace(&folder, 0)),
        [(None, "in", None), (Some(0), "out (queue)", None), (Some(1), "out", Some(End::Written))]
    );
}

/// Each run writes a chunk of its own, so the search has to cross many.
#[test]
fn every_flowfile_leads_back_to_its_own_offset() {
    let folder = tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    // Each flowfile's offset, by its id. The id 0 is never given.
    let mut offsets = vec![0];
    for run in 0..8 {
        let data = open(&folder);
        for _ in 0..4 {
            let first = offsets.len() as u64;
            if run == 0 || random.bool() {
                data.recorder().take_turn().record([&read([first, first + 1], first, &["node"])]);
                offsets.extend([first, first + 1]);
            } else {
                let parent = random.u64(1..first);
                data.recorder().take_turn().record([&step(
                    "node",
                    Role::Processor,
                    &[&[parent], &[parent]],
                    first,
                    &["node"],
                )]);
                offsets.extend([offsets[parent as usize]; 2]);
            }
        }
        data.close();
    }
    let access = CommandAccess::open(folder.path()).unwrap().unwrap();
    let provenance = access.provenance().unwrap().unwrap();
    let trace = |id| provenance.trace(&Wanted::FlowFile(FlowFileId(id))).unwrap().events;
    for (id, offset) in (0..).zip(&offsets).skip(1) {
        let events = trace(id);
        assert_eq!(events[0].uri, Some(format!("orders/3@{offset}")));
        let own = events.iter().position(|event| event.flowfile == Some(FlowFileId(id))).unwrap();
        assert!((1..=own).all(|index| events[index].after == Some(index - 1)), "{events:?}");
    }
    assert_eq!(trace(offsets.len() as u64), []);
}

#[test]
fn the_oldest_goes_at_the_limit_on_size() {
    let folder = tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let provenance = Some(Retention { size: 512 << 10, ..Retention::default() });
    let options =
        Options { limits: Limits { provenance, ..Limits::default() }, ..Options::default() };
    for offset in 0..12 {
        let data = DataDir::open(&folder, options.clone()).unwrap();
        let mut step = read([offset], offset, &[]);
        step.removed = (0..12_000).map(|_| FlowFileId(random.u64(100..1 << 60))).collect();
        data.recorder().take_turn().record([&step]);
    }
    assert_eq!((trace(&folder, 0).len(), trace(&folder, 11).len()), (0, 1));
    assert!(folder.path().join("provenance.db").metadata().unwrap().len() < 1 << 20);
}

#[test]
fn the_oldest_goes_at_the_limit_on_age() {
    let folder = tempdir().unwrap();
    for (offset, days) in [(0, 8), (1, 6)] {
        let mut step = read([offset], offset, &[]);
        step.at =
            Time::default() + step.at.since(Time::default() + Duration::from_hours(24 * days));
        open(&folder).recorder().take_turn().record([&step]);
    }
    assert_eq!((trace(&folder, 0).len(), trace(&folder, 1).len()), (0, 1));
}
