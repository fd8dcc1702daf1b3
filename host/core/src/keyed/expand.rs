//! Putting the parts of a node with `partition-by` or `event-time` into a flow's list of nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::settings::BATCH_BYTES;
use crate::{
    ErrorKind, FAILURE, Input, Keying, NodeSpec, Order, Part, PartKind, QueueSettings, Role,
    SUCCESS, Settings, Transport,
};

/// How often a lane tells of a mark that has moved, if no records carry it.
const INPUT_TICK: Duration = Duration::from_millis(200);
/// A crossing's lane needs a tick only to take up its stored mark, if no pack comes first.
const UNPACK_TICK: Duration = Duration::from_secs(1);

/// A node at which lanes begin, and how its records get to some other node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Feeder {
    /// A source, a processor that is a source, or the crossing of an earlier node.
    pub origin: Arc<str>,
    /// The last node with `event-time` on each way that has one. Their marks are passed on.
    pub timed: BTreeSet<Arc<str>>,
    /// Whether some way has no such node.
    pub is_direct: bool,
    /// A node with a durable queue on some way, the end included.
    pub durable: Option<Arc<str>>,
    /// Such a node that lies behind one of `timed`, and that node. A durable queue carries no marks.
    pub loses_marks: Option<(Arc<str>, Arc<str>)>,
}

/// The feeders of a node, in the order of their names. Earlier nodes must have their parts already.
pub fn feeders(nodes: &[NodeSpec], name: &str) -> Vec<Feeder> {
    let find = |name: &str| nodes.iter().find(|node| *node.name == *name);
    let mut found = BTreeMap::<_, Feeder>::new();
    let mut seen = BTreeSet::new();
    let none = None::<&Arc<str>>;
    let mut open = Vec::from_iter(find(name).map(|node| (node, none, none, none)));
    while let Some((node, timed, durable, behind_timed)) = open.pop() {
        if node.inputs.is_empty() {
            let feeder = found.entry(&node.name).or_default();
            feeder.origin = node.name.clone();
            feeder.is_direct |= timed.is_none();
            feeder.timed.extend(timed.cloned());
            feeder.durable = durable.cloned().or(feeder.durable.take());
            let loses_marks = behind_timed.cloned().zip(timed.cloned());
            feeder.loses_marks = loses_marks.or(feeder.loses_marks.take());
            continue;
        }
        let durable = durable.or(node.settings.queue.durable.then(|| node.owner()));
        let behind_timed = if timed.is_some() { behind_timed } else { durable };
        for earlier in node.inputs.iter().filter_map(|input| find(&input.node)) {
            let timed = timed.or(earlier.event_time().map(|_| &earlier.name));
            if seen.insert((&earlier.name, timed, durable, behind_timed)) {
                open.push((earlier, timed, durable, behind_timed));
            }
        }
    }
    found.into_values().collect()
}

/// Gives the node of this name its `keying` and its parts. What fails in the first part goes where
/// the node's own failures go.
pub fn add_parts(nodes: &mut Vec<NodeSpec>, name: &str, keying: Keying) {
    let keying = Arc::new(keying);
    let owner = nodes.iter_mut().find(|node| *node.name == *name).expect("the node exists");
    let part = |kind: PartKind, role| NodeSpec {
        keying: Some(keying.clone()),
        part_of: Some(Part { owner: name.into(), kind }),
        stateful: role == Role::Processor,
        ..NodeSpec::new(&kind.name(name), role)
    };
    let ticks = |every| keying.event_time.map(|_| every);

    let Settings { penalty, attempts, hold, queue, concurrency, .. } = owner.settings.clone();
    let usual = Settings::growing_to(concurrency);
    let every = ticks(INPUT_TICK);
    let mut parts = vec![NodeSpec {
        inputs: std::mem::take(&mut owner.inputs),
        settings: Settings { penalty, attempts, hold, queue, every, ..usual.clone() },
        drops_failure: owner.drops_failure,
        sensitive: owner.is_sensitive().then_some(true),
        ..part(PartKind::Input, Role::Processor)
    }];
    if keying.transport != Transport::SameLane {
        // Only packs are read here, and any bytes are taken as a record.
        let crossing = NodeSpec { drops_failure: true, ..part(PartKind::Crossing, Role::Source) };
        let (hold, every) = (ErrorKind::ALL.into(), ticks(UNPACK_TICK));
        // Packs are large, so it is their bytes that fill the queue. Two sessions' worth for each instance is enough.
        let queue = QueueSettings { bytes: 2 * concurrency * BATCH_BYTES, ..usual.queue.clone() };
        let unpack = NodeSpec {
            inputs: vec![Input::new(&crossing.name, SUCCESS)],
            settings: Settings { hold, every, queue, ..usual },
            ..part(PartKind::Unpack, Role::Processor)
        };
        parts[0].relationships.clear();
        parts.extend([crossing, unpack]);
    }

    owner.inputs = vec![Input::new(&parts[parts.len() - 1].name, SUCCESS)];
    owner.settings.queue = QueueSettings { durable: false, ..owner.settings.queue.clone() };
    if keying.event_time.is_some() {
        owner.settings.order = Order::Key;
    }
    owner.keying = Some(keying);
    let failures = Input::new(name, FAILURE);
    for reader in nodes.iter_mut().filter(|node| node.inputs.contains(&failures)) {
        reader.inputs.push(Input::new(&parts[0].name, FAILURE));
    }
    nodes.append(&mut parts);
}
