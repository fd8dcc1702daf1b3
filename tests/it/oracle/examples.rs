//! The examples of windows and joins, run as their READMEs say.

use std::fs;
use std::process::Command;

use headrace_tests::{Project, Running, in_repository, repository};

use super::rows::{Expected, Repeats, Row};

/// A project with the files at the top of an example's folder.
fn example(name: &str) -> Project {
    let project = Project::new();
    for file in in_repository(&format!("examples/{name}/*")).iter().filter(|path| path.is_file()) {
        fs::copy(file, project.root().join(file.file_name().unwrap())).unwrap();
    }
    project
}

#[test]
fn the_nexmark_queries_give_what_duckdb_does() {
    let project = example("nexmark");
    let mut generate = Command::new("cargo");
    generate.args(["run", "--locked", "--manifest-path"]);
    generate.arg(repository().join("examples/nexmark/generate/Cargo.toml"));
    generate.arg("--target-dir").arg(repository().join("target/guests"));
    Running::start(generate.current_dir(project.root())).finish().succeeds();

    let (expected, mut rows) = (Expected::by_duckdb(&project, "nexmark.sql"), Vec::new());
    for query in ["q3", "q5", "q7", "q8", "q11", "q13"] {
        assert!(expected.count(query) >= 10, "{query} has too few results to show anything");
        let run = project.headrace(&["run", &format!("{query}.yaml"), "--fresh"]).succeeds();
        rows.extend(run.stdout.lines().map(|line| Row::new(query, None, None, line)));
    }
    expected.assert_matches(&rows, Repeats::Forbidden);
}

#[test]
fn the_shop_writes_the_files_that_its_readme_shows() {
    let project = example("shop");
    project.headrace(&["run", "flow.yaml", "--fresh"]).succeeds();

    // Each block of JSON follows the name of its file.
    let (readme, mut shown) = (project.read("README.md"), Vec::new());
    let pieces = Vec::from_iter(readme.split("```json\n"));
    for pair in pieces.windows(2) {
        let (_, after) = pair[0].rsplit_once("`out/").unwrap();
        let name = after.split('`').next().unwrap();
        let mut wanted = Vec::from_iter(pair[1].lines().take_while(|line| *line != "```"));
        let mut written = project.lines(&format!("out/{name}"));
        wanted.sort();
        written.sort();
        assert_eq!(written, wanted, "{name}");
        shown.push(name);
    }
    shown.sort();
    assert_eq!(project.list("out"), shown);
}
