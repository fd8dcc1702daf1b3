//! The console in headless Chromium. The tests themselves are in host/cli/console/test.

use std::process::Command;

use headrace_tests::{binary, cache, repository};

#[test]
fn the_console_works_in_chromium() {
    let tested = Command::new("node")
        .args(["--test", "test/console.test.js"])
        .current_dir(repository().join("host/cli/console"))
        .envs([("HEADRACE", binary()), ("HEADRACE_CACHE", cache())])
        .output()
        .expect("Node.js, and what scripts/setup.d/console installs");
    let [stdout, stderr] =
        [&tested.stdout, &tested.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(tested.status.success(), "{stdout}{stderr}");
}
