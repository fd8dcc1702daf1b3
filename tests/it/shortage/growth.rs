//! A node with no `concurrency` gets more instances when it is the bottleneck.

use super::*;

/// It is slow, and says when an instance gets its first records.
const WORK: &str = "(if (i32.eqz (global.get $held)) (then (call $say)))
    (call $hold (i32.const 1)) (call $sleep (i64.const 50))";

/// Runs a file from each of `lanes` sources through the node, and returns how many instances it had. Each file must keep its order.
fn instances(lanes: usize, keys: &str) -> usize {
    let names = Vec::from_iter((0..lanes).map(|lane| format!("in{lane}"))).join(", ");
    let source = |lane| format!("  in{lane}: {{file: {{path: {lane}.txt}}}}\n");
    let keys = format!("from: [{names}], batch: {{records: 1}}, {keys}");
    let flow = flow("", &[("work", &keys)], "work")
        .replace("  input: {file: {path: '-'}}\n", &String::from_iter((0..lanes).map(source)));
    let project = Project::with_flow(&flow);
    project.write("work.wasm", plugin::doing(WORK));
    let lines = |lane| Vec::from_iter((0..30).map(|number| format!("{lane}:{number}")));
    (0..lanes).for_each(|lane| _ = project.write(&format!("{lane}.txt"), lines(lane).join("\n")));
    let log = project.run().succeeds().stderr;
    for lane in 0..lanes {
        let mut own = project.lines("out");
        own.retain(|line| line.starts_with(&format!("{lane}:")));
        assert_eq!(own, lines(lane));
    }
    log.matches("the guest has begun").count()
}

#[test]
fn a_bottleneck_grows_to_the_lesser_of_its_lanes_and_the_cores() {
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(instances(2, ""), cores.min(2));
    assert_eq!(instances(1, "order: any"), 1);
}

#[test]
fn a_node_with_side_effects_or_a_concurrency_does_not_grow() {
    assert_eq!(instances(2, "concurrency: 1"), 1);
    assert_eq!(instances(2, "allow: {dirs: {here: {path: ., write: true}}}"), 1);
}
