//! The ways in which files are really replaced.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::SystemTime;

use headrace_tests::{Project, Signal, wait_for, wait_until};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

use super::{Live, PLUGIN};
use crate::probe;

/// Points a link somewhere else in one step, as `ln -sfn` and `mv -T` do together.
fn relink(project: &Project, link: &str, target: &str) {
    symlink(target, project.path("link")).unwrap();
    project.rename("link", link);
}

#[test]
fn a_plugin_is_noticed_however_it_is_replaced() {
    let ways: [fn(&Project, Vec<u8>); 7] = [
        // cp
        |project, bytes| _ = project.write(PLUGIN, bytes),
        // A deploy script, or rsync
        |project, bytes| _ = project.write("next", bytes).rename("next", PLUGIN),
        // An editor that keeps a backup
        |project, bytes| _ = project.rename(PLUGIN, "plugin/probe.wasm~").write(PLUGIN, bytes),
        // Cargo
        |project, bytes| {
            fs::remove_file(project.write("deps/probe.wasm", bytes).path(PLUGIN)).unwrap();
            fs::hard_link(project.path("deps/probe.wasm"), project.path(PLUGIN)).unwrap();
        },
        // A build that keeps the length and the time, as Nix does
        |project, bytes| {
            let time = project.path(PLUGIN).metadata().unwrap().modified().unwrap();
            let file = fs::File::open(project.write(PLUGIN, bytes).path(PLUGIN));
            file.unwrap().set_modified(time).unwrap();
        },
        // A clean build
        |project, bytes| {
            fs::remove_dir_all(project.path("plugin")).unwrap();
            project.write(PLUGIN, bytes);
        },
        // And the new folder is watched too.
        |project, bytes| _ = project.write(PLUGIN, bytes),
    ];
    let mut live = Live::with("");
    for ((count, way), version) in (2..).zip(ways).zip(["two", "one"].into_iter().cycle()) {
        live.change("now runs", |live| way(&live.project, probe::version(version)));
        assert_eq!(live.stamp(), format!("{count} {version}"));
    }
    live.finish();
}

#[test]
fn a_swapped_link_to_a_release_is_noticed() {
    let project = Project::with_flow(&probe::flow(""));
    for version in ["one", "two"] {
        project.write(&format!("releases/{version}/probe.wasm"), probe::version(version));
    }
    relink(&project, "plugin", "releases/one");
    let mut live = Live::start(project, &[]);
    live.change("now runs", |live| relink(&live.project, "plugin", "releases/two"));
    assert_eq!(live.stamp(), "2 two");
    live.finish();
}

/// Each file is a link through `..data`, which the kubelet points at a new folder.
#[test]
fn each_update_of_a_kubernetes_volume_is_noticed() {
    let publish = |project: &Project, folder: &str, version: &str, label: &str| {
        project.write(
            &format!("{folder}/flow.yaml"),
            probe::flow(&format!("with: {{label: '{label}'}}")),
        );
        project.write(&format!("{folder}/{PLUGIN}"), probe::version(version));
        let old = fs::read_link(project.path("..data"));
        relink(project, "..data", folder);
        old.into_iter().for_each(|old| fs::remove_dir_all(project.root().join(old)).unwrap());
    };
    let project = Project::new();
    publish(&project, "..1", "one", "");
    relink(&project, "flow.yaml", "..data/flow.yaml");
    relink(&project, "plugin", "..data/plugin");

    let mut live = Live::start(project, &[]);
    live.change("now runs", |live| publish(&live.project, "..2", "two", ""));
    assert_eq!(live.stamp(), "2 two");
    live.change("new settings", |live| publish(&live.project, "..3", "two", "!"));
    assert_eq!(live.stamp(), "3 two!");
    live.finish();
}

#[test]
fn a_file_that_a_value_is_read_from_is_watched() {
    let project = probe::project("with: {label: '${file:label}'}");
    project.write("label", "");
    let mut live = Live::start(project, &[]);
    live.change("new settings", |live| _ = live.project.write("label", "!"));
    assert_eq!(live.stamp(), "2 one!");
    live.finish();
}

/// The flow waits for its label, which comes through a pipe, after it has read the flow file.
#[test]
fn a_change_while_the_flow_is_first_loaded_is_noticed() {
    let project = probe::project("with: {label: '${file:label}'}");
    mkfifoat(CWD, project.path("label"), Mode::RUSR | Mode::WUSR).unwrap();
    let mut run = project.start();
    let open = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let label =
        wait_for("a reader", || rustix::fs::open(project.path("label"), open, Mode::empty()).ok());
    let loading = SystemTime::now();
    wait_until("an edit that the file system's coarse clock puts later", || {
        let edited = project.flow(&probe::flow("with: {label: '!'}")).path("flow.yaml");
        edited.metadata().unwrap().modified().unwrap() > loading
    });
    drop(label);
    run.wait_for_log("new settings").send("stamp it\n");
    run.finish().succeeds();
    assert_eq!(project.lines("out"), ["it 1 one!"]);
}

#[test]
fn with_no_watch_only_sighup_reloads() {
    let mut unwatched = Live::start(probe::project(""), &["--no-watch"]);
    unwatched.put(probe::version("two"));
    // In place of a fixed wait: a flow that does watch has time to notice two changes.
    let mut watched = Live::with("");
    watched.deploy("two");
    watched.deploy("one");
    assert_eq!(unwatched.stamp(), "2 one");

    unwatched.change("now runs", |live| _ = live.run.signal(Signal::HUP));
    assert_eq!(unwatched.stamp(), "3 two");
    unwatched.finish();
}
