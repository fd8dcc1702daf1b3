//! The plugins and flows in `compatibility/` are released, and must go on working unchanged.
//!
//! A release that adds an import or a key adds a folder there, which uses what is new.

use std::collections::BTreeSet;
use std::fs;

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::sshd::{PASSWORD, Sshd, USER};
use headrace_tests::{Project, Running, in_repository, repository};
use serde_json::Value;
use wasmparser::{Parser, Payload};
use wit_parser::{Resolve, WorldItem};

const PLUGINS: [&str; 2] = ["rust.wasm", "c.wasm"];

fn release(version: &str) -> Project {
    let project = Project::new();
    for file in in_repository(&format!("tests/compatibility/{version}/*.*")) {
        project.write(file.file_name().unwrap().to_str().unwrap(), fs::read(&file).unwrap());
    }
    project
}

/// The functions that the world imports, as `headrace:processor/state#get`.
fn offered() -> BTreeSet<String> {
    let mut wit = Resolve::new();
    let (package, _) = wit.push_dir(repository().join("wit")).unwrap();
    let world = &wit.worlds[wit.packages[package].worlds["processor"]];
    let mut offered = BTreeSet::new();
    for import in world.imports.values() {
        let WorldItem::Interface { id, .. } = import else { panic!("not an interface") };
        let (name, functions) = (wit.id_of(*id).unwrap(), wit.interfaces[*id].functions.keys());
        offered.extend(functions.map(|function| qualified(&name, function)));
    }
    offered
}

/// What the core modules in a plugin import. A linker keeps only the functions that are called.
fn called(plugin: &[u8]) -> Vec<String> {
    let mut called = Vec::new();
    for payload in Parser::new(0).parse_all(plugin) {
        if let Payload::ImportSection(section) = payload.unwrap() {
            let imports = section.into_imports().map(Result::unwrap);
            called.extend(imports.map(|import| qualified(import.module, import.name)));
        }
    }
    called
}

fn qualified(interface: &str, function: &str) -> String {
    format!("{}#{function}", interface.split('@').next().unwrap())
}

#[test]
fn each_language_has_a_released_plugin_for_every_import() {
    for name in PLUGINS {
        let mut missing = offered();
        assert!(missing.contains("headrace:processor/state#get"));
        for plugin in in_repository(&format!("tests/compatibility/*/{name}")) {
            for function in called(&fs::read(plugin).unwrap()) {
                missing.remove(&function);
            }
        }
        assert!(missing.is_empty(), "no {name} calls {missing:#?}");
    }
}

#[test]
fn the_plugins_of_0_1_pass_their_cases() {
    for name in PLUGINS {
        release("0.1").headrace(&["test", "plugins.test.yaml", "--plugin", name]).succeeds();
    }
}

#[test]
fn the_plugins_of_0_2_pass_their_cases() {
    release("0.2").headrace(&["test", "plugins.test.yaml"]).succeeds();
}

/// Adds the paths of the schema's keys that `values` leave out. `*` stands for a name.
fn find_unused(schema: &Value, values: &[&Value], path: &str, unused: &mut Vec<String>) {
    assert!(schema.get("$ref").is_none(), "{path}: references are not followed");
    for choice in ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array()) {
        choice.iter().for_each(|schema| find_unused(schema, values, path, unused));
    }
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        let values: Vec<_> = values.iter().filter_map(|value| value.get(key)).collect();
        if values.is_empty() {
            unused.push(format!("{path}/{key}"));
        }
        find_unused(schema, &values, &format!("{path}/{key}"), unused);
    }
    if let Some(schema) = schema.get("additionalProperties") {
        let named = values.iter().filter_map(|value| value.as_object()).flat_map(|it| it.values());
        find_unused(schema, &named.collect::<Vec<_>>(), &format!("{path}/*"), unused);
    }
}

#[test]
fn a_released_flow_uses_every_key_of_the_schema() {
    let schema = Project::new().headrace(&["schema"]).succeeds().stdout;
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let unused = |flows: &[Value]| {
        let mut unused = Vec::new();
        find_unused(&schema, &flows.iter().collect::<Vec<_>>(), "", &mut unused);
        unused
    };
    assert!(unused(&[]).contains(&"/processors/*/allow/dirs/*/write".into()));

    let read = |path| serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    let flows: Vec<_> =
        in_repository("tests/compatibility/*/flow.yaml").into_iter().map(read).collect();
    assert_eq!(unused(&flows), [""; 0]);
}

#[test]
fn the_flow_of_0_1_passes_the_check_and_runs() {
    let (kafka, mut sshd) = (kafka(), Sshd::new());
    let (input, output) = (kafka.topic("released-in", 1), kafka.topic("released-out", 1));
    kafka.produce(&input, [Message::keyed("key", "from kafka")]);
    sshd.start("");
    sshd.keygen(&["-p", "-N", "sesame", "-a", "1", "-f", "id"]);
    let (port, host_key) = (sshd.port(), sshd.files().read("host.pub"));

    let project = release("0.1");
    project.write("in/parts.csv", b"Parts\nskipped;header\n1;K\xe4se\n");
    project.write("id", sshd.files().read("id")).write("host.pub", &host_key);
    project.write("known_hosts", format!("[127.0.0.1]:{port} {host_key}")).write("token", "none");
    let variables = [
        ("BROKERS", kafka.address.clone()),
        ("INPUT", input),
        ("OUTPUT", output.clone()),
        ("GROUP", unique("released")),
        ("SSH_PORT", port.to_string()),
        ("SSH_USER", USER.into()),
        ("SSH_PASSWORD", PASSWORD.into()),
    ];
    let start = |command| {
        let mut command = project.command(&[command, "flow.yaml", "--data-dir", "data"]);
        Running::start(command.envs(variables.clone()))
    };
    start("check").finish().succeeds();

    let mut run = start("run");
    run.wait_until("both records to finish", || {
        project.exists("done/parts.csv") && project.exists("out/0")
    });
    run.stop().succeeds();

    let row = r#"{"id":"1","name":"Käse"}"#;
    let database = rusqlite::Connection::open(project.path("parts.db")).unwrap();
    let name = database.query_row("SELECT name FROM parts WHERE id = 1", [], |row| row.get(0));
    assert_eq!(name, Ok("Käse".to_owned()));
    for folder in ["by-key", "by-password"] {
        assert_eq!(sshd.files().read(&format!("{folder}/parts.csv")), row);
    }
    assert!(project.read("out/0").starts_with("from kafka|key|"));
    assert_eq!(kafka.values(&output), [project.read("out/0")]);
    assert_eq!(project.read("failed.jsonl"), "");
}
