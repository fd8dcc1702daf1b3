//! docs/tutorial.md, followed from top to bottom.
//!
//! A `console` block has commands, each after `$ ` and followed by its output, in which `...` stands
//! for any text. A command succeeds unless it ends in `# exits with N`. Any other block is a file,
//! whose name is the last thing in backticks before the block.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use glob::Pattern;
use headrace_tests::{Project, binary, cache, repository};

use super::lend_tools;

#[test]
fn the_commands_print_what_the_page_shows() {
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let project = Project::new();
    let mut folder = project.root().to_owned();
    let mut commands = 0;
    let pieces = page.split("```");
    for (prose, block) in pieces.clone().step_by(2).zip(pieces.skip(1).step_by(2)) {
        let (language, text) = block.split_once('\n').unwrap();
        if language != "console" {
            let name = prose.rsplit('`').nth(1).expect("a file's name before its block");
            fs::write(folder.join(name), text).unwrap();
            continue;
        }
        for step in text.strip_prefix("$ ").expect("a command").split("\n$ ") {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            if let Some(name) = command.strip_prefix("cd ") {
                folder.push(name);
                lend_tools("python", &folder);
            } else {
                check(&folder, command, shown);
                commands += 1;
            }
        }
    }
    assert!(commands >= 10);
}

/// Runs a command with no deadline, since it may build or compile the plugin.
fn check(folder: &Path, command: &str, shown: &str) {
    let path = format!("{}:{}", binary().parent().unwrap().display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("exec 2>&1\n{command}")).current_dir(folder);
    let output = shell.env("PATH", path).env("HEADRACE_CACHE", cache()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);

    let status: i32 = command.split_once("# exits with ").map_or(0, |(_, it)| it.parse().unwrap());
    assert_eq!(output.status.code(), Some(status), "$ {command}\n{printed}");
    // A line of dots may stand for no line at all: only a slow compile is logged.
    let wildcards = Pattern::escape(shown.trim_end()).replace("...\n", "*").replace("...", "*");
    let pattern = Pattern::new(&wildcards).unwrap();
    assert!(
        pattern.matches(printed.trim_end()),
        "$ {command}\n{printed}\n--- but the page shows\n{shown}"
    );
}
