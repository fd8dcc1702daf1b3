//! The plugin in `guests/probe`, which does what each record tells it.

use std::process::Command;
use std::sync::LazyLock;

use headrace_tests::{Project, repository};

const MARKER: &[u8] = b"probe-version:one     ";

static BUILT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let target = repository().join("target/guests");
    let build = Command::new("cargo")
        .args(["build", "--locked", "--release", "--target", "wasm32-wasip2", "--target-dir"])
        .arg(&target)
        .current_dir(repository().join("tests/guests/probe"))
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&build.stderr);
    assert!(build.status.success(), "cannot build the probe: run scripts/setup.d/probe\n{log}");
    std::fs::read(target.join("wasm32-wasip2/release/probe.wasm")).unwrap()
});

/// The plugin, with this version in its stamps. `broken` panics on each stamp, `picky` refuses
/// all properties, and `sleepy` never finishes starting.
pub fn version(name: &str) -> Vec<u8> {
    let mut bytes = BUILT.clone();
    let at = bytes.windows(MARKER.len()).position(|window| window == MARKER).unwrap();
    bytes[at..][..MARKER.len()].copy_from_slice(format!("probe-version:{name:8}").as_bytes());
    bytes
}

/// Orders come from standard input, answers go to `out` and failed records to `dead`. `keys` are
/// the processor's, as in a YAML flow mapping. No trigger times out unless they say so.
pub fn flow(keys: &str) -> String {
    format!(
        "sources:
  orders: {{file: {{path: '-'}}}}
processors:
  probe: {{from: orders, plugin: plugin/probe.wasm, {keys}}}
sinks:
  out: {{from: probe, file: {{path: out}}}}
  dead: {{file: {{path: dead, format: envelope}}}}
failures: dead
defaults: {{limits: {{time: 120s}}}}
"
    )
}

pub fn project(keys: &str) -> Project {
    let project = Project::with_flow(&flow(keys));
    project.write("plugin/probe.wasm", version("one"));
    project
}
