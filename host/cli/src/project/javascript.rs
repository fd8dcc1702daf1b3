//! JavaScript and TypeScript: npm, then the SDK's own script, which bundles and calls ComponentizeJS.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::tools::{self, Tool};
use super::{Language, Project};

const NODE: Tool = Tool {
    program: "node",
    needed: "Node.js 20 or later, with npm",
    install: "sudo snap install node --classic    (macOS: brew install node; others: https://nodejs.org/en/download)",
};
const NPM: Tool = Tool { program: "npm", ..NODE };

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    NODE.require(
        project,
        &["--eval", "process.exit(Number(parseInt(process.versions.node) < 20))"],
    )?;
    let (pins, folder) = (project.sdk().join("toolchain"), project.scratch("tools"));
    tools::install_once(&folder, &tools::read(&pins.join("package-lock.json"))?, || {
        eprintln!("Installing ComponentizeJS into .build/tools");
        for file in ["package.json", "package-lock.json"] {
            fs::copy(pins.join(file), folder.join(file))?;
        }
        tools::run("npm", npm(project, "ci")?.current_dir(&folder))
    })?;
    tools::run("npm", &mut npm(project, "install")?)?;

    if project.language == Language::Ts {
        let tsc = folder.join("node_modules/typescript/bin/tsc");
        tools::run("the type check", NODE.command(project)?.arg(tsc).arg("--noEmit"))?;
    }
    // Node looks for a script's imports beside the script.
    let script = folder.join("build.js");
    fs::copy(pins.join("build.js"), &script)?;
    tools::run(
        "the build",
        NODE.command(project)?.arg(script).arg(project.language.marker()).arg(output),
    )
}

/// Install scripts mostly compile native code, which a guest cannot use.
fn npm(project: &Project, action: &str) -> Result<Command> {
    let mut npm = NPM.command(project)?;
    npm.args([
        action,
        "--ignore-scripts",
        "--prefer-offline",
        "--no-audit",
        "--no-fund",
        "--loglevel=error",
    ]);
    Ok(npm)
}
