//! Python: componentize-py, which saves an interpreter's memory as the plugin.
//!
//! Python imports modules and opens their data at any time, so the plugin also carries the files of
//! the standard library, the packages and the project. The scripts in `guest-sdk/python-build` run
//! inside the interpreter, and report which of the project's files the code needs.

mod files;
mod leak;
mod private;
mod requirements;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Project, embedded, tools};

/// What `headrace_build` leaves in `report.json`. Paths are relative to the project.
#[derive(Deserialize)]
struct Report {
    /// The project's modules that the processor can import.
    modules: Vec<PathBuf>,
    /// Files and folders that are carried unless they look private.
    wanted: Vec<PathBuf>,
    /// Files that pyproject.toml includes by their full path, which are carried whatever they look like.
    forced: Vec<PathBuf>,
    excluded: Vec<PathBuf>,
    warnings: Vec<String>,
    /// Why each instance must import the processor for itself, if it must.
    import_at_start: Option<String>,
}

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    let scripts = project.scratch("python");
    if scripts.exists() {
        fs::remove_dir_all(&scripts)
            .with_context(|| format!("cannot empty {}", scripts.display()))?;
    }
    embedded::write_python_build(&scripts)?;
    let environment = project.scratch("packages");
    let packages = requirements::install(project, &scripts, &environment)?;

    let mut componentize = tools::python_with_toolchain(project)?;
    componentize.args(["-c", "import componentize_py; componentize_py.script()", "--quiet"]);
    componentize.args(["--wit-path", "sdk/wit", "--world", "guest"]);
    componentize.args(["componentize", "headrace_build.app", "--output"]).arg(output);
    // The guest sees these three as /0, /1 and /2, and the environment's packages as /3.
    componentize
        .args(["--python-path", ".", "--python-path", "sdk", "--python-path"])
        .arg(&scripts);
    // Without an environment of its own, it would search the packages of this machine.
    componentize.env("VIRTUAL_ENV", environment);
    tools::run("componentize-py", &mut componentize)?;

    let report: Report = serde_json::from_str(&tools::read(&scripts.join("report.json"))?)?;
    for warning in &report.warnings {
        eprintln!("warning: {warning}");
    }
    if let Some(cause) = &report.import_at_start {
        eprintln!("Each instance will import processor.py when it starts, because {cause}");
        tools::run("componentize-py", &mut componentize)?;
    }

    let mut plugin = fs::read(output)?;
    let pins = tools::read(&project.sdk().join("toolchain.txt"))?;
    if pins.split_whitespace().any(|pin| pin == leak::LEAKING) {
        plugin = leak::mend(&plugin)
            .context("cannot mend the memory leak in componentize-py's runtime")?;
    }
    let mut files = files::Files::default();
    files.add_folder(Path::new(""), &scripts.join("runtime"))?;
    files.add_project(Path::new("0"), &project.root, &report)?;
    files.add_folder(Path::new("1/headrace"), &project.sdk().join("headrace"))?;
    files.add_folder(Path::new("3"), &packages)?;
    files.carry_in(&mut plugin)?;
    Ok(fs::write(output, plugin)?)
}
