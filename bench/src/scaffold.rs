//! How long it takes to get from an empty folder to a running processor.

use std::fs;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use crate::measure::{Spread, heading, measure};
use crate::rig::Rig;

pub fn run(rig: &Rig) -> Result<()> {
    heading(
        "From an empty folder to a running processor, in seconds",
        &["language", "`new`", "`build`", "`test`", "`run`", "together"],
    );
    for language in ["rust", "python", "js", "ts", "go", "c"] {
        // Fills the toolchain's own caches, such as its downloads.
        four_commands(rig, language)?;
        let rounds = rig.take_turns(&[language], |it| four_commands(rig, it))?.concat();
        let each = |step: usize| rounds.iter().map(|round| round[step]).collect::<Spread>();
        let [new, build, test, run] = [0, 1, 2, 3].map(|step| each(step).median());
        let together: Spread = rounds.iter().map(|round| round.iter().sum()).collect();
        println!("| {language} | {new:.1} | {build:.1} | {test:.1} | {run:.1} | {together:.1} |");
    }
    Ok(())
}

/// Each project has a new name, which is in its source, so no cache has seen its plugin.
fn four_commands(rig: &Rig, language: &str) -> Result<[f64; 4]> {
    let name = format!("greet-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    let folder = rig.path(&name);
    let inside = |args: &[&str]| {
        measure(rig.headrace(args).current_dir(&folder).env_remove("CARGO_TARGET_DIR"))
    };
    let new = measure(&mut rig.headrace(&["new", &name, "--lang", language]))?;
    let (build, test, run) =
        (inside(&["build"])?, inside(&["test"])?, inside(&["run", "flow.yaml"])?);
    ensure!(run.lines == 3, "{} greetings came out, not 3", run.lines);
    fs::remove_dir_all(folder)?;
    Ok([new, build, test, run].map(|usage| usage.seconds))
}
