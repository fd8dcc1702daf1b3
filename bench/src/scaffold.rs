//! How long it takes to get from an empty folder to a running processor.

use std::fs;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use crate::measure::{Spread, Usage, heading, measure};
use crate::rig::Rig;
use crate::versus::{self, Cost};

pub fn run(rig: &Rig, languages: &[String]) -> Result<()> {
    heading(
        "From an empty folder to a running processor, in seconds",
        &["language", "`new`", "`build`", "`test`", "`run`", "together"],
    );
    for language in languages {
        // Fills the toolchain's own caches, such as its downloads.
        four_commands(rig, language)?;
        let rounds = rig.take_turns(&[language], |it| four_commands(rig, it))?.concat();
        let each = |step: usize| rounds.iter().map(|round| round[step].seconds).collect::<Spread>();
        let [new, build, test, run] = [0, 1, 2, 3].map(|step| each(step).median());
        let together: Spread =
            rounds.iter().map(|round| round.iter().map(|it| it.seconds).sum()).collect();
        println!("| {language} | {new:.1} | {build:.1} | {test:.1} | {run:.1} | {together:.1} |");
    }
    Ok(())
}

pub fn versus(rigs: &[&Rig; 2], languages: &[String]) -> Result<()> {
    for language in languages {
        rigs.iter().try_for_each(|rig| four_commands(rig, language).map(drop))?;
        let costs = rigs[0].take_turns(rigs, |rig| {
            let steps = four_commands(rig, language)?;
            let sum = |figure: fn(&Usage) -> f64| steps.iter().map(figure).sum();
            Ok(Cost { cpu: sum(|it| it.cpu_seconds), time: sum(|it| it.seconds) })
        })?;
        versus::row(&format!("a new project: {language}"), &costs);
    }
    Ok(())
}

/// Each project has a new name, which is in its source, so no cache has seen its plugin.
fn four_commands(rig: &Rig, language: &str) -> Result<[Usage; 4]> {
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
    Ok([new, build, test, run])
}
