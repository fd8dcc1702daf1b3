//! A Python plugin imports modules and opens files at any time, as Python does outside.
//!
//! A build is slow, so one plugin, `tests/guests/lazy-python`, is built once and asked many things.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use headrace_tests::{Finished, Project, Running, repository};
use serde_json::{Map, Value, json};

use super::python_requirements::wheel;
use super::{build, copy_sources, lend_tools, patiently, workshop};

const SECRET: &str = "a secret that no plugin may carry";
const PRIVATE_FILES: [&str; 14] = [
    ".env",
    "credentials.json",
    "customers.csv",
    "deploy.py",
    "flow.yaml",
    "env/lib/site.py",
    "handlers/.env",
    "handlers/signing.key",
    "locales/secrets.json",
    "spool/in.txt",
    "tables/export.csv",
    "templates/old.bak",
    "templates/data/headrace.db",
    "templates/tools/pyvenv.cfg",
];

struct Built {
    plugin: String,
    output: Finished,
    /// What each function of checks.py returns on this machine's CPython.
    expected: Map<String, Value>,
}

static BUILT: LazyLock<Built> = LazyLock::new(|| {
    let (project, outside) = (Project::new(), Project::new());
    copy_sources(&repository().join("tests/guests/lazy-python"), project.root());
    lend_tools("python", project.root());
    let code = "import random\ngenerator = random.Random()\n";
    project.append("requirements.txt", wheel(&project, "dice-1", "py3-none-any", "", code));
    for name in PRIVATE_FILES {
        project.write(name, format!("# {SECRET}"));
    }
    project.write("locales/login.json", format!("-----BEGIN PRIVATE KEY-----\n{SECRET}"));
    outside.write("host.json", SECRET);
    symlink(outside.path("host.json"), project.path("locales/outside.json")).unwrap();
    symlink("../.env", project.path("locales/inside.json")).unwrap();

    let output = build(project.root()).succeeds();
    let plugin = workshop().join("lazy-python.wasm");
    fs::copy(project.path("processor.wasm"), &plugin).unwrap();
    let plugin = plugin.display().to_string();
    // Fills the compile cache.
    patiently(project.root(), &["try", &plugin]).succeeds();

    let mut python = Command::new("python3");
    python.arg("checks.py").current_dir(project.root());
    python.env("PYTHONPATH", ".build/packages/lib/site-packages").env("PYTHONTZPATH", "");
    let printed = Running::start(&mut python).finish().succeeds().stdout;
    // The project is deleted here, so the plugin has nothing but what it carries.
    Built { plugin, output, expected: serde_json::from_str(&printed).unwrap() }
});

fn ask(project: &Project, options: &[&str], functions: &[&str]) -> Finished {
    let mut command = project.command(&[&["try", &BUILT.plugin], options].concat());
    let mut running = Running::start(command.env("REGION", "north"));
    running.send(functions.join("\n"));
    running.finish()
}

fn answer(options: &[&str], function: &str) -> Value {
    serde_json::from_str(&ask(&Project::new(), options, &[function]).succeeds().stdout).unwrap()
}

#[test]
fn late_imports_and_data_give_what_cpython_gives() {
    let names: Vec<_> = BUILT.expected.keys().map(String::as_str).collect();
    let run = ask(&Project::new(), &["--set=limits={time: 1m}"], &names).succeeds();
    let answers = run.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    let answers: Map<_, _> = BUILT.expected.keys().cloned().zip(answers).collect();
    assert_eq!(answers, BUILT.expected);
    assert_eq!(answers["time_zones"][0][1], "2024-07-01T12:00:00+02:00");
}

#[test]
fn only_what_the_code_needs_is_carried() {
    assert_eq!(
        answer(&[], "carried"),
        json!([
            "checks.py",
            "handlers/__init__.py",
            "handlers/order.py",
            "handlers/order.txt",
            "handlers/refund.py",
            "helper.py",
            "locales/de.json",
            "locales/no.json",
            "lookup/a.txt",
            "lookup/public.key",
            "processor.py",
            "rates.json",
            "tables/zip.csv",
            "templates/hello.txt",
            "templates/mail/bye.txt",
            "words.txt",
        ])
    );
    // Carried files are compressed, but the interpreter's saved memory is not.
    let plugin = fs::read(&BUILT.plugin).unwrap();
    assert!(!String::from_utf8_lossy(&plugin).contains(SECRET));
}

#[test]
fn the_build_says_what_it_carries_and_what_will_not_work() {
    (BUILT.output.clone())
        .says("Carrying checks.py, handlers/__init__.py")
        .says("Leaving out credentials.json: its name suggests a secret")
        .says("Leaving out templates/data: it is a data directory")
        .says("will trap if it runs: No module named 'no_such_package'");
    ask(&Project::new(), &[], &["secret"]).exits(1).says("FileNotFoundError").says("`include`");
}

#[test]
fn carried_files_are_read_only_and_lead_to_none_of_the_hosts() {
    let (read_only, missing) = ("Read-only file system", "No such file or directory");
    assert_eq!(answer(&[], "changes"), json!([read_only, read_only, read_only, missing, missing]));
}

#[test]
fn allowed_folders_work_beside_carried_ones() {
    let project = Project::new();
    project.write("spool/in.txt", "rates: ");
    let allow =
        |name: &str| format!("--set=allow={{dirs: {{{name}: {{path: spool, write: true}}}}}}");
    let run = ask(&project, &[&allow("spool")], &["allowed"]).succeeds();
    assert_eq!(run.stdout, "[\"in.txt\",\"out.txt\"]\n");
    assert_eq!(project.read("spool/out.txt"), "rates: {\"EUR\": 1.08}\n");
    ask(&project, &[&allow("python")], &[]).exits(2).says("files of its own at /python");
}

#[test]
fn the_top_level_sees_the_environment_clock_and_random_numbers_of_its_instance() {
    BUILT.output.clone().says("because processor.py:11 reads the environment");
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let [one, other] = [(); 2].map(|()| answer(&["--set=allow={env: [REGION]}"], "started"));
    assert_eq!(one["region"], "north");
    assert!(one["time"].as_f64().unwrap() >= now, "{one}");
    assert!(one["id"] != other["id"] && one["roll"] != other["roll"], "{one} {other}");
}
