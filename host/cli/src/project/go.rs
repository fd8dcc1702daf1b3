//! Go: the standard compiler, for WASI 0.1.

use std::path::Path;

use anyhow::Result;

use super::Project;
use super::tools::{self, Tool};

const GO: Tool = Tool {
    program: "go",
    needed: "Go 1.26 or later",
    install: "sudo snap install go --classic    (macOS: brew install go; others: https://go.dev/doc/install)",
};

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    let mut go = GO.command(project)?;
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-o"]).arg(output);
    tools::run("go build", go.env("GOOS", "wasip1").env("GOARCH", "wasm"))?;
    tools::embed_wit(output)
}
