//! Rust: cargo, for the wasm32-wasip2 target.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Project;
use super::running_step::run_to_end;
use super::tools::Tool;

const TARGET: &str = "wasm32-wasip2";

const CARGO: Tool = Tool {
    program: "cargo",
    needed: "Rust",
    install: "curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- --target wasm32-wasip2",
};
const RUSTC: Tool = Tool { program: "rustc", ..CARGO };

/// The line of cargo's output that says what a crate was compiled to.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    let libraries =
        RUSTC.command(project)?.args(["--print", "target-libdir", "--target", TARGET]).output()?;
    ensure!(
        Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir(),
        "this build needs Rust's {TARGET} target. Install it with:\n\n  rustup target add {TARGET}"
    );

    let mut cargo = CARGO.command(project)?;
    cargo.args([
        "build",
        "--release",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    let built = run_to_end(cargo.stdout(Stdio::piped())).context("cannot start cargo")?;
    ensure!(built.status.success(), "cargo failed ({})", built.status);

    let component = String::from_utf8_lossy(&built.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path.parent() == Some(&project.root))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context(
            "cargo made no .wasm file: Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]",
        )?;
    fs::copy(component, output)?;
    Ok(())
}
