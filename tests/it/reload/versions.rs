//! Versions that are no good, and fixes for them.

use headrace_tests::{Signal, wait_until};
use sha2::{Digest, Sha256};

use super::{Live, PLUGIN};
use crate::probe;

const REFUSED: &str = "is refused";
const HOLDING: &str = "hold: all, penalty: 1h, backoff: 1h";

#[test]
fn a_bad_version_is_reported_once_with_its_cause_and_the_old_one_goes_on() {
    let good = probe::version("two");
    let mut corrupt = good.clone();
    corrupt[2000..20_000].fill(0xff);
    let other = r#"(component (instance $it) (export "acme:other/run@1.0.0" (instance $it)))"#;
    let bad = [
        (good[..good.len() / 2].to_vec(), "cut short or corrupt"),
        (Vec::new(), "the file is empty"),
        (corrupt, "cut short or corrupt"),
        (wat::parse_str(other).unwrap(), "built for another interface"),
        (probe::version("picky"), "refused its properties: I do not like"),
    ];

    let mut live = Live::with("");
    for (count, (bytes, cause)) in (1..).zip(&bad) {
        live.change(cause, |live| live.put(bytes));
        // It looks at the bad file again, for an edit that has nothing to do with it.
        let edited = probe::flow("").replace("path: dead,", &format!("path: dead{count},"));
        live.edit("new settings", &edited);
        live.run.signal(Signal::HUP);
        assert_eq!(live.stamp(), format!("{} one", count + 1));
    }
    live.deploy("two");
    assert_eq!((live.stamp(), live.logged(REFUSED)), ("7 two".into(), bad.len()));
    live.finish();
}

#[test]
fn the_old_version_works_while_a_new_one_hangs_at_start_up() {
    let mut live = Live::with("limits: {time: 5s}");
    live.put(probe::version("sleepy"));
    let mut count = 1;
    wait_until("the hang to be reported", || {
        count += 1;
        assert_eq!(live.stamp(), format!("{count} one"));
        live.logged("died while being configured: timeout") > 0
    });
    live.deploy("two");
    assert_eq!((live.stamp(), live.logged(REFUSED)), (format!("{} two", count + 1), 1));
    live.finish();
}

#[test]
fn a_plugin_that_goes_missing_is_reported_and_the_old_one_goes_on() {
    let mut live = Live::with("");
    live.change("cannot read the plugin", |live| _ = live.project.rename(PLUGIN, "gone"));
    assert_eq!(live.stamp(), "2 one");
    live.deploy("two");
    assert_eq!(live.stamp(), "3 two");
    live.finish();
}

#[test]
fn held_records_flow_as_soon_as_a_fix_arrives_or_the_old_file_is_put_back() {
    for fix in ["two", "one"] {
        let mut live = Live::with(HOLDING);
        live.deploy("broken");
        live.change("waits out a penalty", |live| _ = live.run.send("stamp a\n"));
        live.deploy(fix);
        assert_eq!(live.wait_for_lines("out", 2)[1], format!("a 2 {fix}"));
        live.finish();
    }
}

#[test]
fn a_fix_ends_the_backoff_of_a_plugin_that_is_taken_to_be_broken() {
    let mut live = Live::with(&format!("{HOLDING}, probation: off"));
    live.deploy("broken");
    live.change("taken to be broken", |live| _ = live.run.send("stamp a\n".repeat(300)));
    live.deploy("two");
    assert_eq!(live.wait_for_lines("out", 301)[300], "a 301 two");
    live.finish();
}

#[test]
fn new_properties_release_held_records() {
    let flow = |action: &str| {
        probe::flow(&format!("{HOLDING}, with: {{action: {action}}}")).replace(PLUGIN, "fault")
    };
    let project = probe::project("");
    let mut run = project.flow(&flow("trap")).start();
    run.send("held\n").wait_for_log("waits out a penalty");
    project.flow(&flow("pass"));
    run.finish().succeeds();
    assert_eq!(project.lines("out"), ["held"]);
}

#[test]
fn the_log_and_the_status_give_a_plugins_own_version_beside_its_digest() {
    let mut live = Live::with("");
    let runs = |version| {
        format!("sha256:{:x} (version {version})", Sha256::digest(probe::version(version)))
    };
    let shown = |live: &Live, command: &[&str]| live.project.headrace(command).succeeds().stdout;
    assert!(shown(&live, &["status", "flow.yaml"]).contains(&runs("one")));
    live.deploy("two");
    assert_eq!(live.logged(&format!("reloaded: now runs {}", runs("two"))), 1);
    assert!(shown(&live, &["status", "flow.yaml"]).contains(&runs("two")));
    assert!(shown(&live, &["status", "flow.yaml", "--json"]).contains(r#""version":"two""#));
    assert!(shown(&live, &["rollback", "flow.yaml", "probe"]).contains(&runs("one")));
    live.finish();
}
