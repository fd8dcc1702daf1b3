//! When a tag moves, and where a reference can be written.

use headrace_tests::Signal;

use super::*;

#[test]
fn a_tag_moves_on_sighup_and_not_on_an_edit_and_is_then_on_probation() {
    let (registry, host) = (Registry::started(), Host::new());
    let prod = registry.reference("team/probe:prod");
    let one = host.push("one", &prod);
    let mut run = host.flow(&prod, "").start();
    assert_eq!(host.stamp(&mut run), "one");
    let plugin = digest(probe::version("one"));
    run.wait_for_log(&format!("resolved {prod} to {one} plugin={plugin}"));

    // `check` moves the tag in the cache that it shares with the running flow.
    let two = host.push("two", &prod);
    host.headrace(&["check", "flow.yaml"]).succeeds().says(&two);
    host.flow(&prod, "attempts: 5");
    run.wait_for_log("new settings");
    assert_eq!(host.stamp(&mut run), "one");

    run.signal(Signal::HUP).wait_for_log(&two).wait_for_log("now runs");
    assert!(probe_status(&host)["probation_until"].is_string());
    host.headrace(&["rollback", "flow.yaml", "probe"]).succeeds();
    run.signal(Signal::HUP).wait_for_log("no node has changed");
    assert_eq!(host.stamp(&mut run), "one");

    let restored = host.headrace(&["push", &one, &prod]).succeeds();
    assert_eq!(restored.stdout.trim_end(), one);
    run.signal(Signal::HUP).wait_for_log("the version that it runs again");

    host.push("broken", &prod);
    run.signal(Signal::HUP).wait_for_log_times("now runs", 2);
    run.send("stamp it\n".repeat(300)).wait_for_log_times("rolled back to its previous version", 2);
    run.finish().succeeds();
    let stamps = Vec::from_iter((1..=303).map(|count| format!("it {count} one")));
    assert_eq!((host.project.lines("out"), host.project.read("dead")), (stamps, String::new()));
}

#[test]
fn a_sighup_that_fails_leaves_the_running_version_and_a_later_edit_does_not_try_again() {
    let (mut registry, host) = (Registry::started(), Host::new());
    let prod = registry.reference("probe:prod");
    let one = host.push("one", &prod);
    let mut run = host.flow(&prod, "").start();
    assert_eq!(host.stamp(&mut run), "one");

    registry.stop();
    run.signal(Signal::HUP).wait_for_log(&format!("so it stays {one}"));
    run.wait_for_log("no node has changed");
    registry.start(&[]);
    curl(&registry, &format!("probe/manifests/{}", manifest_digest(&one)), &["-X", "DELETE"]);
    run.signal(Signal::HUP).wait_for_log("the old one goes on");
    assert!(run.stderr().contains("the registry has no tag `prod` of `probe`"));

    host.push("two", &prod);
    host.flow(&prod, "attempts: 5");
    run.wait_for_log("new settings");
    assert_eq!(host.stamp(&mut run), "one");
    run.signal(Signal::HUP).wait_for_log("now runs");
    assert_eq!(host.stamp(&mut run), "two");
}

#[test]
fn an_edit_to_another_reference_deploys_it_and_sha256_pins_the_file() {
    let (registry, host) = (Registry::started(), Host::new());
    let (first, second) = (registry.reference("probe:1"), registry.reference("probe:2"));
    let (one, two) = (host.push("one", &first), host.push("two", &second));
    let mut run = host.flow(&one, "").start();
    assert_eq!(host.stamp(&mut run), "one");
    host.flow(&format!("{first}@{}", manifest_digest(&two)), "");
    run.wait_for_log("now runs");
    host.headrace(&["rollback", "flow.yaml", "probe"]).succeeds();
    assert_eq!(host.stamp(&mut run), "one");
    run.finish().succeeds();

    let (file, check) = (digest(probe::version("one")), ["check", "flow.yaml"]);
    host.flow(&first, &format!("sha256: '{file}'")).headrace(&check).succeeds();
    host.flow(&second, &format!("sha256: '{file}'")).headrace(&check).exits(2).says("`sha256`");
    let by_file = registry.reference(&format!("probe@{file}"));
    host.flow(&by_file, "").headrace(&check).exits(2).says("not of its manifest");
}

#[test]
fn every_command_that_names_a_plugin_takes_a_reference() {
    let (registry, host) = (Registry::started(), Host::new());
    let (one, two) = (registry.reference("probe:1"), registry.reference("probe:2"));
    host.push("one", &one);
    host.push("two", &two);
    host.flow(&one, "").project.write("sample", "stamp it\n");

    let inspected = host.headrace(&["inspect", &two]).succeeds();
    assert!(inspected.stdout.contains(&digest(probe::version("two"))), "{inspected}");
    let mut tried = Running::start(&mut host.command(&["try", &two]));
    tried.send("stamp it\n");
    assert_eq!(tried.finish().succeeds().stdout, "it 1 two\n");

    let diff = ["diff", "flow.yaml", "probe", &two];
    let on_file = [&diff[..], &["--input", "sample", "--export", "found.test.yaml"]].concat();
    assert!(host.headrace(&on_file).exits(1).stdout.contains("it 1 two"));
    assert!(host.project.read("found.test.yaml").contains(&two));
    host.headrace(&["test"]).exits(1);
    host.headrace(&["test", "--plugin", &one]).succeeds();

    let mut run = host.start();
    assert_eq!(host.stamp(&mut run), "one");
    let mut live = Running::start(host.command(&diff).args(["--limit", "1"]));
    live.wait_for_log("comparing the records");
    assert_eq!(host.stamp(&mut run), "one");
    assert!(live.finish().exits(1).stdout.contains("it 2 two"));
}
