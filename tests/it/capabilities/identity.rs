//! Knowing what a plugin is before trusting it: `inspect` and `sha256`.

use headrace_tests::Project;
use sha2::{Digest, Sha256};

use crate::probe;

fn hash(version: &str) -> String {
    format!("{:x}", Sha256::digest(probe::version(version)))
}

#[test]
fn inspect_shows_what_a_plugin_is_and_what_it_could_ask_for() {
    let project = probe::project("");
    let inspect = project.headrace(&["inspect", "plugin/probe.wasm", "--with", "route=large"]);
    let expected = format!(
        r#"probe one
sha256:{}

Description:
  Does as it is told.\u{{1b}}[2J

Properties:
  token (string, secret)
  label (string)
      Ends each stamp.
  route (string)
      A second relationship.
  start (string, one of work | refuse | panic, default "work")

Capabilities that it imports:
  dirs     the folders in allow.dirs
  env      the variables in allow.env
  http     the servers in allow.http
  sockets  always denied

Relationships:
  success
  large
  failure

Node:
  keeps state
"#,
        hash("one")
    );
    assert_eq!(inspect.succeeds().stdout, expected);
}

#[test]
fn inspect_needs_no_properties_but_refuses_wrong_ones() {
    let project = Project::new();
    let bare = project.headrace(&["inspect", "dedupe"]).succeeds().stdout;
    assert!(bare.contains("key (string, required)") && bare.contains("give them with --with"));
    let full = project.headrace(&["inspect", "dedupe", "--with", "key=.id"]).succeeds().stdout;
    assert!(full.contains("\n  duplicate\n"), "{full}");

    project.headrace(&["inspect", "dedupe", "--with", "kye=.id"]).exits(2).says("`key`");
    project.write("notes.wasm", "notes");
    project.headrace(&["inspect", "notes.wasm"]).exits(2).says("not WebAssembly");
}

#[test]
fn a_pinned_plugin_runs_only_with_its_hash_even_after_a_reload() {
    let pinned = |version| probe::flow(&format!("sha256: '{}'", hash(version)));
    let project = probe::project("");
    project.flow(&pinned("two")).run().exits(2).says("does not match").says(&hash("one"));

    let mut run = project.flow(&pinned("one")).start();
    run.send("stamp a\n").wait_until("the first stamp", || project.lines("out").len() == 1);
    project.write("next", probe::version("two")).rename("next", "plugin/probe.wasm");
    run.wait_for_log("does not match its `sha256`").send("stamp b\n");
    run.wait_until("the second stamp", || project.lines("out").len() == 2);
    project.flow(&pinned("two"));
    run.wait_for_log("now runs").send("stamp c\n");
    run.finish().succeeds();
    assert_eq!(project.lines("out"), ["a 1 one", "b 2 one", "c 3 two"]);
}
