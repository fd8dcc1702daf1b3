//! Python: componentize-py, which snapshots an interpreter that has imported the processor.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Project, python_leak, tools};

/// The interpreter inside the pinned componentize-py.
const GUEST_VERSION: &str = "3.14";

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    let environment = project.scratch("packages");
    install_requirements(project, &environment)?;

    let mut python = tools::python_with_toolchain(project)?;
    python.args(["-c", "import componentize_py; componentize_py.script()", "--quiet"]);
    python.args(["--wit-path", "sdk/wit", "--world", "guest", "componentize", "headrace._entry"]);
    python.args(["--python-path", ".", "--python-path", "sdk", "--output"]).arg(output);
    // Without an environment of its own, it would search the packages of this machine.
    tools::run("componentize-py", python.env("VIRTUAL_ENV", environment))?;

    let pins = tools::read(&project.sdk().join("toolchain.txt"))?;
    if pins.split_whitespace().any(|pin| pin == python_leak::LEAKING) {
        let mended = python_leak::mend(&fs::read(output)?)
            .context("cannot mend the memory leak in componentize-py's runtime")?;
        fs::write(output, mended)?;
    }
    Ok(())
}

fn install_requirements(project: &Project, environment: &Path) -> Result<()> {
    let requirements = project.root.join("requirements.txt");
    let wanted = if requirements.exists() { tools::read(&requirements)? } else { String::new() };
    tools::install_once(environment, &wanted, || {
        let packages = environment.join("lib/site-packages");
        fs::create_dir_all(&packages)?;
        if wanted.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
            return Ok(());
        }
        eprintln!("Installing requirements.txt into .build/packages");

        // Many packages have a pure wheel beside their faster native ones, so ask for those first.
        let mut pure = tools::pip_install(project, &requirements, &packages)?;
        pure.args(["--only-binary=:all:", "--platform=any", "--python-version", GUEST_VERSION]);
        if pure.output()?.status.success() {
            return Ok(());
        }
        tools::run("pip", &mut tools::pip_install(project, &requirements, &packages)?)?;
        let native = native_packages(&packages)?;
        ensure!(
            native.is_empty(),
            "requirements.txt brings in native code, which cannot run in WebAssembly: {}\n\
             Use a pure Python package instead.",
            native.join(", ")
        );
        Ok(())
    })
}

/// The installed packages whose list of files has a shared library.
fn native_packages(packages: &Path) -> Result<Vec<String>> {
    let mut native = Vec::new();
    for entry in packages.read_dir()? {
        let entry = entry?;
        if let Some(package) = entry.file_name().to_string_lossy().strip_suffix(".dist-info") {
            let files = tools::read(&entry.path().join("RECORD"))?;
            if [".so,", ".pyd,", ".dylib,"].iter().any(|ending| files.contains(ending)) {
                native.push(package.replacen('-', " ", 1));
            }
        }
    }
    native.sort();
    Ok(native)
}
