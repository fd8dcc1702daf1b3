//! Go: the standard compiler, for WASI 0.1.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Project;
use super::tools::{self, Tool};

const GO: Tool = Tool {
    program: "go",
    needed: "Go 1.26 or later",
    install: "sudo snap install go --classic    (macOS: brew install go; others: https://go.dev/doc/install)",
};

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    // In the project, a recent Go switches to the version that go.mod asks for.
    let mut releases = GO.command(project)?;
    let releases = releases.args(["list", "-f", "{{context.ReleaseTags}}", "unsafe"]).output()?;
    let too_old = !String::from_utf8_lossy(&releases.stdout).contains("go1.26");
    ensure!(!(releases.status.success() && too_old), GO.missing());

    let mut go = GO.command(project)?;
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-o"]).arg(output);
    tools::run("go build", go.env("GOOS", "wasip1").env("GOARCH", "wasm"))?;
    tools::embed_wit(output)
}
