//! Finding, installing and running the programs that a build needs.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Project;
use super::running_step::run_to_end;

/// A program that the author installs.
pub(super) struct Tool {
    pub program: &'static str,
    pub needed: &'static str,
    pub install: &'static str,
}

const PYTHON: Tool = Tool {
    program: "python3",
    needed: "Python 3.10 or later, with pip",
    install: "sudo apt-get install python3 python3-pip    (macOS: brew install python)",
};

impl Tool {
    /// A command that runs in the project's folder.
    pub fn command(&self, project: &Project) -> Result<Command> {
        let program = which::which(self.program).ok().with_context(|| self.missing())?;
        let mut command = Command::new(program);
        command.current_dir(&project.root).stdin(Stdio::null());
        Ok(command)
    }

    /// Fails, saying what to install, unless the program succeeds with these arguments.
    pub fn require(&self, project: &Project, args: &[&str]) -> Result<()> {
        ensure!(self.command(project)?.args(args).output()?.status.success(), self.missing());
        Ok(())
    }

    pub fn missing(&self) -> String {
        format!(
            "this build needs {}, which is not on PATH. Install it with:\n\n  {}",
            self.needed, self.install
        )
    }
}

/// Runs a build step. What it prints goes to standard error, which is for everything but records.
pub(super) fn run(step: &str, command: &mut Command) -> Result<()> {
    let ended = run_to_end(command.stdout(io::stderr()));
    let status = ended.with_context(|| format!("cannot start {step}"))?.status;
    ensure!(status.success(), "{step} failed ({status})");
    Ok(())
}

/// Empties `folder` and fills it by `install`, unless it was last filled from the same `wanted`.
pub(super) fn install_once(
    folder: &Path,
    wanted: &str,
    install: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = folder.join(".installed");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("cannot empty {}", folder.display()))?;
    }
    fs::create_dir_all(folder)?;
    install()?;
    Ok(fs::write(stamp, wanted)?)
}

pub(super) fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Python, with settings for a pip that installs into the project and never into the system.
fn python(project: &Project) -> Result<Command> {
    let mut python = PYTHON.command(project)?;
    python
        .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        .env("PIP_ROOT_USER_ACTION", "ignore")
        .env("PIP_USER", "0");
    Ok(python)
}

/// `pip install` into a folder. The caller adds the arguments that say what to install.
pub(super) fn pip_install(project: &Project, folder: &Path) -> Result<Command> {
    PYTHON.require(project, &["-c", "import pip, sys; assert sys.version_info >= (3, 10)"])?;
    let mut pip = python(project)?;
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]);
    pip.arg("--target").arg(folder);
    Ok(pip)
}

/// Python, able to import the packages that the file `pins` lists. They are kept in `.build/{name}`.
pub(super) fn python_with(project: &Project, pins: &Path, name: &str) -> Result<Command> {
    let (wanted, folder) = (read(pins)?, project.scratch(name));
    install_once(&folder, &wanted, || {
        let mut pip = pip_install(project, &folder)?;
        eprintln!("Installing {} into .build/{name}", wanted.trim());
        run("pip", pip.arg("--requirement").arg(pins))
    })?;
    let mut python = python(project)?;
    python.env("PYTHONPATH", folder);
    Ok(python)
}

/// Python, able to import the compiler that the SDK pins in its `toolchain.txt`.
pub(super) fn python_with_toolchain(project: &Project) -> Result<Command> {
    python_with(project, &project.sdk().join("toolchain.txt"), "tools")
}

/// Adds the interface's description to a core module, which the host needs to link it.
pub(super) fn embed_wit(module: &Path) -> Result<()> {
    Ok(fs::write(module, headrace_sandbox::embed_wit(&fs::read(module)?)?)?)
}
