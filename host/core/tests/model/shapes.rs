//! The flows that the model runs.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    ErrorKind, FAILURE, Graph, Grouping, Input, NodeSpec, Order, Role, SUCCESS, Sealing,
};

use crate::bugs::Bug;

/// No run lasts this long, unless a partial batch is left waiting for records that cannot come.
pub const FOR_EVER: Duration = Duration::from_secs(1000 * 3600);
pub const OTHER: &str = "other";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Pass,
    Split(usize),
    Merge,
}

#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub work: Work,
    /// The chance of each kind of misbehaviour.
    pub trouble: f64,
    /// Some records always trap.
    pub poison: bool,
}

#[derive(Debug)]
pub struct Shape {
    pub nodes: Vec<NodeSpec>,
    pub habits: BTreeMap<String, Habits>,
    pub in_flight: usize,
    pub lanes: usize,
    pub records: u64,
    pub keys: u8,
    /// How many revokes, crashes and rewinds there may be.
    pub faults: usize,
    /// It is `None` if cuts are stored locally, and not committed in transactions.
    pub sealing: Option<Sealing>,
    pub max_ranges: usize,
    /// The most bytes that may wait for a transaction.
    pub uncommitted: usize,
    pub bug: Option<Bug>,
    /// The most bytes that a lane may ever have in flight.
    pub ceiling: Option<usize>,
}

impl Shape {
    fn new(rng: &mut Rng) -> Self {
        Self {
            nodes: vec![NodeSpec::new("source", Role::Source)],
            habits: BTreeMap::new(),
            in_flight: *rng.choice(&[1, 2000, 20_000, 1 << 30]).unwrap(),
            lanes: rng.usize(1..=3),
            records: rng.u64(1..60),
            keys: rng.u8(1..6),
            faults: *rng.choice(&[0, 0, 1, 4]).unwrap(),
            sealing: *rng
                .choice(&[None, Some(Sealing::AtAnyCut), Some(Sealing::WhenDrained)])
                .unwrap(),
            max_ranges: *rng.choice(&[0, 1, 3, 1000]).unwrap(),
            uncommitted: *rng.choice(&[500, 5000, 1 << 20]).unwrap(),
            bug: None,
            ceiling: None,
        }
    }

    fn add(&mut self, rng: &mut Rng, role: Role, work: Work, from: Input) -> &mut NodeSpec {
        let name = format!("n{}", self.nodes.len());
        let mut node = NodeSpec::new(&name, role);
        node.inputs = vec![from];
        if role == Role::Processor {
            node.relationships.push(OTHER.into());
        }
        let settings = &mut node.settings;
        settings.penalty = vec![Duration::from_millis(rng.u64(1..2000))];
        settings.attempts = rng.u32(1..4);
        settings.concurrency = rng.usize(1..3);
        settings.queue.records = *rng.choice(&[1, 2, 7, 10_000]).unwrap();
        settings.queue.bytes = *rng.choice(&[1, 1000, 1 << 20, 1 << 20]).unwrap();
        let trouble = *rng.choice(&[0.0, 0.02, 0.1]).unwrap();
        self.habits.insert(name, Habits { work, trouble, poison: false });
        self.nodes.push(node);
        self.nodes.last_mut().unwrap()
    }

    fn append(&mut self, rng: &mut Rng, role: Role, work: Work) -> &mut NodeSpec {
        let from = Input::new(&self.nodes.last().unwrap().name, SUCCESS);
        self.add(rng, role, work, from)
    }

    /// Gives every `failure` that has no reader to a sink that holds what it cannot write.
    fn close(mut self, rng: &mut Rng) -> Self {
        let read: Vec<_> = self.nodes.iter().flat_map(|node| node.inputs.clone()).collect();
        let failures = self.nodes.iter().map(|node| Input::new(&node.name, FAILURE));
        let unread: Vec<_> = failures.filter(|failure| !read.contains(failure)).collect();
        let dead = self.add(rng, Role::Sink, Work::Pass, unread[0].clone());
        dead.inputs = unread;
        dead.settings.hold = ErrorKind::ALL.into();
        self
    }
}

pub fn random(rng: &mut Rng) -> Shape {
    loop {
        let mut shape = Shape::new(rng);
        for _ in 0..rng.usize(1..6) {
            add_random(&mut shape, rng);
        }
        let loops = rng.usize(0..3);
        for _ in 0..loops {
            let from = rng.usize(1..shape.nodes.len());
            let can_route = shape.nodes[from].role == Role::Processor && rng.bool();
            let input =
                Input::new(&shape.nodes[from].name, if can_route { OTHER } else { FAILURE });
            shape.nodes[rng.usize(1..=from)].inputs.push(input);
        }
        for node in &shape.nodes[1..] {
            let habits = shape.habits.get_mut(&*node.name).unwrap();
            habits.poison = loops == 0 && node.settings.hold.is_empty() && rng.u8(..4) == 0;
            // On a loop, each failure can come round as many records.
            if loops > 0 {
                habits.trouble = habits.trouble.min(0.02);
            }
        }
        let shape = shape.close(rng);
        if Graph::new(shape.nodes.clone()).is_ok() {
            return shape;
        }
    }
}

fn add_random(shape: &mut Shape, rng: &mut Rng) {
    let input = |shape: &Shape, rng: &mut Rng| {
        let node = &shape.nodes[rng.usize(shape.nodes.len().saturating_sub(3)..shape.nodes.len())];
        Input::new(&node.name, rng.choice(&node.relationships).unwrap())
    };
    let (first, second) = (input(shape, rng), input(shape, rng));
    let (role, work) = match rng.u8(..6) {
        0 => (Role::Sink, Work::Pass),
        1 => (Role::Processor, Work::Split(3)),
        2 => (Role::Processor, Work::Merge),
        _ => (Role::Processor, Work::Pass),
    };
    let node = shape.add(rng, role, work, first);
    let mut one_in = |odds: u8| rng.u8(..odds) == 0;
    node.inputs.extend(one_in(4).then_some(second));
    node.stateful = role == Role::Processor && one_in(3);
    let settings = &mut node.settings;
    settings.order = if one_in(5) { Order::Any } else { Order::Key };
    settings.hold = if one_in(5) { ErrorKind::ALL.into() } else { Vec::new() };
    settings.rate = one_in(8).then_some(50.0);
    settings.queue.expire = one_in(8).then_some(Duration::from_secs(3));
    settings.every = (role == Role::Processor && one_in(6)).then_some(Duration::from_secs(20));
    if work == Work::Merge || one_in(8) {
        settings.batch = Some(Grouping {
            records: one_in(2).then_some(5),
            bytes: one_in(3).then_some(30),
            wait: if one_in(2) { FOR_EVER } else { Duration::from_millis(300) },
            by: one_in(2).then(|| "colour".into()),
        });
    }
}

pub fn batch_larger_than_its_queue(rng: &mut Rng) -> Shape {
    let mut shape = Shape::new(rng);
    shape.append(rng, Role::Processor, Work::Pass);
    for _ in 0..2 {
        let by = rng.bool().then(|| "colour".into());
        let queue = rng.usize(1..10);
        let settings = &mut shape.append(rng, Role::Processor, Work::Merge).settings;
        settings.batch = Some(Grouping { records: Some(25), bytes: None, wait: FOR_EVER, by });
        settings.queue.records = queue;
    }
    shape.append(rng, Role::Sink, Work::Pass);
    shape.close(rng)
}

pub fn wide_split_before_a_held_key(rng: &mut Rng) -> Shape {
    let mut shape = Shape { keys: 1, in_flight: 3000, records: 30, ..Shape::new(rng) };
    shape.append(rng, Role::Processor, Work::Split(40)).settings.concurrency = 1;
    let held = shape.append(rng, Role::Processor, Work::Pass);
    held.settings.hold = ErrorKind::ALL.into();
    held.settings.queue.records = 2;
    shape.habits.get_mut("n2").unwrap().trouble = 0.01;
    shape.append(rng, Role::Sink, Work::Pass);
    // Twice the share, and one session's children in each queue. All of them would be 80 KB.
    shape.ceiling = Some(45_000);
    shape.close(rng)
}

pub fn stateful_chain(rng: &mut Rng) -> Shape {
    let mut shape = Shape { faults: rng.usize(..5), ..Shape::new(rng) };
    for work in [Work::Pass, Work::Split(2), Work::Merge, Work::Pass] {
        let loops = rng.u8(..6) == 0;
        let node = shape.append(rng, Role::Processor, work);
        node.stateful = true;
        node.inputs.extend(loops.then(|| Input::new(&node.name, OTHER)));
    }
    shape.append(rng, Role::Sink, Work::Pass);
    shape.close(rng)
}

/// Records overtake each other on two paths to a node that counts and ticks, and a second node counts
/// them in yet another order.
pub fn counts_behind_a_fan_out(rng: &mut Rng) -> Shape {
    let mut shape = Shape { faults: rng.usize(..8), keys: 20, ..Shape::new(rng) };
    for work in [Work::Split(2), *rng.choice(&[Work::Pass, Work::Merge]).unwrap()] {
        shape.add(rng, Role::Processor, work, Input::new("source", SUCCESS));
    }
    let counter = shape.append(rng, Role::Processor, Work::Pass);
    counter.inputs.push(Input::new("n1", SUCCESS));
    (counter.stateful, counter.settings.every) = (true, Some(Duration::from_millis(500)));
    shape.append(rng, Role::Processor, Work::Pass);
    shape.append(rng, Role::Processor, Work::Pass).stateful = true;
    shape.append(rng, Role::Sink, Work::Pass);
    shape.close(rng)
}
