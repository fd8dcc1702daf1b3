//! The guest SDKs, and the commands that make and build projects. Every plugin is built from source.

/// One test for each of these languages, named after it.
macro_rules! for_languages {
    ($check:ident: $($language:ident),+) => {
        mod $check {
            $(#[test]
            fn $language() {
                super::$check(stringify!($language));
            })+
        }
    };
}

mod conformance;
mod docs;
mod event_time;
mod examples;
mod projects;
mod python_files;
mod python_requirements;
mod runtimes;
mod tutorial;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use headrace_tests::{Finished, Project, repository};

const LANGUAGES: [&str; 5] = ["c", "go", "js", "python", "rust"];

/// Where builds keep what they installed and compiled, from one run of the tests to the next.
fn workshop() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("languages")
}

fn build(folder: &Path) -> Finished {
    patiently(folder, &["build"])
}

/// Runs the binary with no deadline, for a command that downloads a toolchain or compiles a large plugin.
fn patiently(folder: &Path, args: &[&str]) -> Finished {
    let mut command = Project::new().command(args);
    command.current_dir(folder).env("CARGO_TARGET_DIR", workshop().join("target"));
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Finished { code: output.status.code(), stdout, stderr }
}

/// Copies a folder of the repository, without what a build by hand has left in it.
fn copy_sources(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if !entry.path().is_dir() {
            fs::copy(entry.path(), to.join(&name)).unwrap();
        } else if !name.starts_with('.') && !["sdk", "target", "node_modules"].contains(&&*name) {
            copy_sources(&entry.path(), &to.join(&name));
        }
    }
    if to.join("Cargo.toml").exists() {
        // The versions that a new project gets, so that the dependencies are compiled once.
        fs::copy(repository().join("guest-sdk/templates/rust/Cargo.lock"), to.join("Cargo.lock"))
            .unwrap();
    }
}

/// The conformance plugin in this language, built once for all the tests.
fn conformance_plugin(language: &str) -> String {
    static BUILT: LazyLock<BTreeMap<&str, OnceLock<Finished>>> =
        LazyLock::new(|| LANGUAGES.map(|language| (language, OnceLock::new())).into());
    let folder = workshop().join(language);
    let plugin = folder.join("processor.wasm").display().to_string();
    let built = BUILT[language].get_or_init(|| {
        fs::remove_dir_all(folder.join("sdk")).ok();
        copy_sources(&repository().join("tests/conformance").join(language), &folder);
        let built = build(&folder);
        // Fills the compile cache, or the tests that wait here would each compile the plugin.
        patiently(&folder, &["try", &plugin, "--with=action=copy"]);
        built
    });
    built.clone().succeeds();
    plugin
}

/// Lends a project the toolchain that the conformance plugin installed, which saves installing it again.
fn lend_tools(language: &str, folder: &Path) {
    conformance_plugin(language);
    let tools = workshop().join(language).join(".build/tools");
    if tools.exists() {
        fs::create_dir_all(folder.join(".build")).unwrap();
        symlink(tools, folder.join(".build/tools")).unwrap();
    }
}
