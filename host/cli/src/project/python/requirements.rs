//! Installs `requirements.txt` for the guest, and refuses native code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::project::running_step::run_to_end;
use crate::project::{Project, tools};

/// Installs into `environment`, and returns the folder in it that has the packages.
pub(super) fn install(project: &Project, scripts: &Path, environment: &Path) -> Result<PathBuf> {
    let (file, packages) =
        (project.root.join("requirements.txt"), environment.join("lib/site-packages"));
    let text = if file.exists() { tools::read(&file)? } else { String::new() };
    let lines: Vec<_> = (text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()))
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    if lines.iter().any(|line| names_local_files(line)) && environment.exists() {
        fs::remove_dir_all(environment)?;
    }

    // The installer is part of what was asked for, since another one may choose other releases.
    let installer = scripts.join("install_requirements.py");
    let wanted = lines.join("\n") + "\n" + &tools::read(&installer)?;
    tools::install_once(environment, &wanted, || {
        fs::create_dir_all(&packages)?;
        if !lines.is_empty() {
            let mut python = tools::python_with(project, &scripts.join("pip.txt"), "pip")?;
            eprintln!("Installing requirements.txt into .build/packages");
            python.arg(&installer).arg(&file).arg(&packages).stdout(Stdio::piped());
            let installed = run_to_end(&mut python).context("cannot start pip")?;
            ensure!(installed.status.success(), "pip failed ({})", installed.status);
            refuse_native(&String::from_utf8_lossy(&installed.stdout))?;
        }
        // Elsewhere `zoneinfo` reads the system's time zones. Without them it looks for this package.
        if !packages.join("tzdata").exists() {
            tools::run("pip", tools::pip_install(project, &packages)?.arg("tzdata"))?;
        }
        Ok(())
    })?;
    Ok(packages)
}

/// Whether a line brings in another list or a local package, which can change while the line does not.
fn names_local_files(line: &str) -> bool {
    ["-r", "-c", "--requirement", "--constraint", ".", "/"].iter().any(|it| line.starts_with(it))
        || line.contains("file:")
}

/// `native` has a line for each package with native code.
fn refuse_native(native: &str) -> Result<()> {
    ensure!(
        native.is_empty(),
        "requirements.txt brings in native code, which cannot run in WebAssembly: {}\n\
         Use a pure Python package instead. If an older release is pure Python and does what you \
         need, ask for it in requirements.txt, as `pydantic<2` does.",
        native.lines().collect::<Vec<_>>().join("; ")
    );
    Ok(())
}
