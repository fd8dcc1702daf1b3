//! What a flow file becomes. Its messages are tested through the binary.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use headrace_core::{ErrorKind, FAILURE, Grouping, Input, NodeSpec, Order};
use headrace_sandbox::{Plugin, Sandbox};
use tempfile::TempDir;

use super::{DataDirChoice, LoadError, Loader};
use crate::{Behaviour, FAILURE_STORE, Plan, PluginSource};

/// Holding the plugin keeps it compiled from one test to the next.
static SHARED: LazyLock<(Sandbox, Plugin)> = LazyLock::new(|| {
    let sandbox = Sandbox::new(None).unwrap();
    let fault = PluginSource::Bundled("fault".into()).load(&sandbox).unwrap();
    (sandbox, fault)
});

/// A flow's files, and the one loader that reads them each time, as a run has.
struct Folder(TempDir, Loader);

impl Folder {
    /// With two copies of the `fault` plugin.
    fn new() -> Self {
        let loader = Loader::new(SHARED.0.clone(), DataDirChoice::Default);
        let folder = Self(TempDir::new().unwrap(), loader);
        let fault = PluginSource::Bundled("fault".into()).read().unwrap();
        folder.write("a.wasm", &fault).write("b.wasm", &fault);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// `in`, `a`, `b` and `out` in a row, with more keys at the top and in the processors.
    fn load(&self, [top, a, b]: [&str; 3], previous: Option<&Plan>) -> Result<Plan, LoadError> {
        let flow = format!(
            "{top}\n\
            sources: {{in: {{file: {{path: '-'}}}}}}\n\
            processors:\n  \
              a: {{from: in, plugin: a.wasm, {a}}}\n  \
              b: {{from: a, plugin: b.wasm, {b}}}\n\
            sinks: {{out: {{from: b, file: {{path: '-'}}}}}}"
        );
        self.write("flow.yaml", flow);
        self.1.load(&self.path("flow.yaml"), previous)
    }
}

fn plan(keys: [&str; 3]) -> Plan {
    Folder::new().load(keys, None).unwrap()
}

fn node<'a>(plan: &'a Plan, name: &str) -> &'a NodeSpec {
    &plan.graph.nodes()[plan.graph.index_of(name).unwrap()]
}

fn failures_read_by<'a>(plan: &'a Plan, reader: &str) -> Vec<&'a str> {
    let is_failure = |input: &&Input| *input.relationship == *FAILURE;
    node(plan, reader).inputs.iter().filter(is_failure).map(|input| &*input.node).collect()
}

fn is_reused(before: &Plan, after: &Plan, name: &str) -> bool {
    matches!(
        (&before.behaviours[name], &after.behaviours[name]),
        (Behaviour::Processor(before), Behaviour::Processor(after)) if Arc::ptr_eq(before, after)
    )
}

#[test]
fn every_setting_reaches_the_graph() {
    let settings = "penalty: [1s, 2 min], attempts: 7, hold: [trap, expired], yield: 2s, \
        backoff: 3s, order: any, concurrency: 4, rate: 2.5, every: 1.5h, sensitive: true, probation: 2m, \
        batch: {records: 5, bytes: 1KB, wait: 6s, by: table}, \
        queue: {records: 8, bytes: 2 KiB, durable: true, expire: 1d}, \
        limits: {memory: 64MiB, time: 9s, output: 1MB, stream: 2MB, state: 3MB}";
    let top = "in-flight: 1MiB\nfailure-store: {size: 5MB}\nprovenance: false";
    let plan = plan([top, settings, ""]);
    let (settings, secs) = (&node(&plan, "a").settings, Duration::from_secs);
    assert_eq!((&settings.penalty[..], settings.attempts), (&[secs(1), secs(120)][..], 7));
    assert_eq!(settings.hold, [ErrorKind::Trap, ErrorKind::Expired]);
    assert_eq!((settings.yield_for, settings.backoff), (secs(2), secs(3)));
    assert_eq!((settings.order, settings.concurrency), (Order::Any, 4));
    assert_eq!(settings.probation, Some(secs(120)));
    assert_eq!((settings.rate, settings.every), (Some(2.5), Some(secs(5400))));
    let by = Some("table".into());
    let batch = Grouping { records: Some(5), bytes: Some(1000), wait: secs(6), by };
    assert_eq!(settings.batch, Some(batch));
    let (queue, limits) = (&settings.queue, settings.limits);
    assert_eq!((queue.records, queue.bytes, queue.durable), (8, 2048, true));
    assert_eq!(queue.expire, Some(secs(86_400)));
    assert_eq!((limits.memory, limits.time, limits.output), (64 << 20, secs(9), 1_000_000));
    assert_eq!((limits.stream, limits.state), (2_000_000, 3_000_000));
    assert_eq!((plan.in_flight, node(&plan, "a").sensitive), (1 << 20, Some(true)));
    assert_eq!((plan.storage.failure_store, plan.storage.provenance), (5_000_000, None));
}

#[test]
fn a_node_overrides_defaults_value_by_value() {
    let defaults = "defaults: {attempts: 9, hold: all, queue: {records: 5, bytes: 1KB}}";
    let plan = plan([defaults, "hold: none, queue: {records: 6}", ""]);
    let [a, out] = ["a", "out"].map(|name| &node(&plan, name).settings);
    assert_eq!((a.attempts, a.hold.len(), a.queue.records, a.queue.bytes), (9, 0, 6, 1000));
    assert_eq!((out.attempts, out.hold.len(), out.queue.records), (9, ErrorKind::ALL.len(), 5));
}

#[test]
fn anchors_and_merge_keys_work() {
    let plan = plan(["defaults: {queue: &small {records: 5}}", "batch: {<<: *small, by: x}", ""]);
    assert_eq!(node(&plan, "a").settings.batch.as_ref().unwrap().records, Some(5));
}

#[test]
fn references_stand_for_numbers_durations_and_list_items() {
    let folder = Folder::new();
    folder.write("attempts.txt", "12\r\n");
    let keys = "attempts: '${file:attempts.txt}', penalty: ['${HEADRACE_UNSET:-4s}']";
    let plan = folder.load(["", keys, ""], None).unwrap();
    let settings = &node(&plan, "a").settings;
    assert_eq!((settings.attempts, settings.penalty[0]), (12, Duration::from_secs(4)));
    let files = ["flow.yaml", "attempts.txt", "a.wasm", "b.wasm"].map(|name| folder.path(name));
    assert_eq!(plan.files, files);
}

#[test]
fn the_failure_store_gets_what_is_not_read_dropped_or_held() {
    let plan = plan(["", "drop: failure", "hold: all"]);
    assert_eq!(failures_read_by(&plan, FAILURE_STORE), ["in", "out"]);
    assert!(node(&plan, "a").drops_failure);
    assert!(matches!(plan.behaviours[FAILURE_STORE], Behaviour::FailureStore));
}

#[test]
fn the_failures_sink_replaces_the_store_and_holds_all() {
    let plan = plan(["failures: out", "", ""]);
    assert_eq!(failures_read_by(&plan, "out"), ["in", "a", "b"]);
    assert_eq!(node(&plan, "out").settings.hold, ErrorKind::ALL);
    assert_eq!(plan.graph.index_of(FAILURE_STORE), None);
}

#[test]
fn a_reload_replaces_only_processors_whose_plugin_would_notice() {
    let folder = Folder::new();
    let first = folder.load(["", "", ""], None).unwrap();
    for change in ["with: {match: x}", "limits: {time: 1s}", "allow: {env: [HOME]}"] {
        let second = folder.load(["", change, "attempts: 9"], Some(&first)).unwrap();
        assert!(!is_reused(&first, &second, "a") && is_reused(&first, &second, "b"), "{change}");
        assert_eq!((node(&second, "b").settings.attempts, second.kept.len()), (9, 0));
    }
}

#[test]
fn one_bad_plugin_does_not_block_the_update_of_another() {
    let folder = Folder::new();
    let first = folder.load(["", "", ""], None).unwrap();
    folder.write("a.wasm", "half written");
    let second = folder.load(["", "limits: {time: 1s}", "with: {match: x}"], Some(&first)).unwrap();
    assert!(is_reused(&first, &second, "a") && !is_reused(&first, &second, "b"));
    assert_eq!(node(&second, "a"), node(&first, "a"));
    let [(name, cause)] = &second.kept[..] else { panic!("{:?}", second.kept) };
    assert!(&**name == "a" && cause.contains("not WebAssembly"), "{cause}");
}

#[test]
fn a_failed_load_names_the_file_that_would_mend_it() {
    let folder = Folder::new();
    fs::remove_file(folder.path("b.wasm")).unwrap();
    let error = folder.load(["", "", ""], None).err().unwrap();
    assert!(error.files.contains(&folder.path("b.wasm")));
}
