//! The flow that the model runs.
//!
//! ```text
//! sources -> split -> (directly, or by way of `detour`) -> small -> large -> sink
//! ```

use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    ErrorKind, EventTime, FAILURE, Graph, Input, Keying, NodeSpec, Order, Role, SUCCESS, Transport,
    add_parts, feeders,
};

use crate::input::GRACE;

pub const OTHER: &str = "other";
/// No lane is ever idle, since the results would then depend on the time that the run takes.
const NEVER: Duration = Duration::from_secs(1 << 30);

pub fn graph(rng: &mut Rng, sources: &[String], transport: Transport) -> Graph {
    let source =
        |name: &String| NodeSpec { drops_failure: true, ..NodeSpec::new(name, Role::Source) };
    let mut nodes: Vec<_> = sources.iter().map(source).collect();
    let from_sources: Vec<_> = sources.iter().map(|name| (name.as_str(), SUCCESS)).collect();
    let to_sink = [
        ("small", SUCCESS),
        ("small", OTHER),
        ("small", FAILURE),
        ("large", SUCCESS),
        ("large", OTHER),
    ];
    for (name, role, inputs) in [
        ("split", Role::Processor, &from_sources[..]),
        ("detour", Role::Processor, &[("split", OTHER)]),
        ("small", Role::Processor, &[("split", SUCCESS), ("detour", SUCCESS)]),
        ("large", Role::Processor, &[("small", SUCCESS)]),
        ("sink", Role::Sink, &to_sink),
    ] {
        let mut node = NodeSpec::new(name, role);
        node.inputs =
            inputs.iter().map(|(node, relationship)| Input::new(node, relationship)).collect();
        node.relationships.extend((role == Role::Processor).then(|| OTHER.into()));
        node.stateful = matches!(name, "small" | "large");
        node.drops_failure = true;
        let settings = &mut node.settings;
        settings.hold = vec![ErrorKind::Transient];
        settings.penalty = vec![Duration::from_millis(rng.u64(1..600))];
        settings.order = if rng.bool() { Order::Any } else { Order::Key };
        settings.concurrency = rng.usize(1..3);
        settings.queue.records = *rng.choice(&[1, 3, 10_000]).unwrap();
        nodes.push(node);
    }

    // After a local crossing there is one lane, in which the second window needs no crossing.
    let second = if transport == Transport::Local { Transport::SameLane } else { transport };
    for (name, transport) in [("small", transport), ("large", second)] {
        let grace = Duration::from_millis(GRACE as u64);
        let keying = Keying {
            has_values: true,
            transport,
            event_time: Some(EventTime {
                grace,
                passed_grace: Duration::ZERO,
                idle: NEVER,
                takes_ticks: true,
                lag: Duration::ZERO,
            }),
            inputs: nodes.iter().find(|node| *node.name == *name).unwrap().inputs.clone(),
            feeders: feeders(&nodes, name),
            fingerprint: "".into(),
        };
        add_parts(&mut nodes, name, keying);
    }
    Graph::new(nodes).unwrap()
}
