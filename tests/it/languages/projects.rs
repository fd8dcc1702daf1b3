//! `headrace new`, `build` and `dev`, in empty folders outside the checkout.

use headrace_tests::{Project, Running, wait_until};

use super::{build, lend_tools, patiently};

/// A new project, in a folder called `greet`.
fn scaffold(language: &str) -> Project {
    let project = Project::new();
    project.headrace(&["new", "greet", "--lang", language]).succeeds();
    project
}

for_languages!(a_new_project_builds_tests_and_runs: c, go, js, python, rust, ts);
fn a_new_project_builds_tests_and_runs(language: &str) {
    let project = scaffold(language);
    build(&project.path("greet")).succeeds();
    patiently(project.root(), &["test", "greet/processor.test.yaml"]).succeeds();
    let run = project.headrace(&["run", "greet/flow.yaml"]).succeeds();
    assert_eq!(run.stdout, "Welcome, Ada!\nWelcome, Grace!\nWelcome, Émilie!\n");
}

#[test]
fn new_overwrites_nothing_and_takes_only_safe_names() {
    let project = Project::new();
    project.write("taken/flow.yaml", "mine");
    project.headrace(&["new", "taken", "--lang", "go"]).exits(2).says("is not empty");
    assert_eq!(project.read("taken/flow.yaml"), "mine");
    project.headrace(&["new", "a\"b", "--lang", "go"]).exits(2).says("letters, digits");
    project
        .headrace(&["new", "greet", "--lang", "cobol"])
        .exits(2)
        .says("rust, python, js, ts, go, c");
}

#[test]
fn build_says_what_a_project_is() {
    Project::new().headrace(&["build"]).exits(2).says("processor.py").says("headrace new");
}

#[test]
fn a_missing_toolchain_comes_with_the_command_that_installs_it() {
    let commands = [
        ("rust", "rustup"),
        ("python", "install python3"),
        ("c", "install python3"),
        ("js", "install node"),
        ("go", "install go"),
    ];
    for (language, command) in commands {
        let project = scaffold(language);
        let mut build = project.command(&["build", "greet"]);
        Running::start(build.env("PATH", project.root()))
            .finish()
            .exits(1)
            .says("not on PATH")
            .says(command);
    }
}

#[test]
fn a_python_package_with_native_code_is_named() {
    let project = scaffold("python");
    project.write("greet/requirements.txt", "Jinja2==3.1.6\nMarkupSafe==3.0.2\n");
    let built = build(&project.path("greet")).exits(1).says("native code");
    assert!(built.stderr.to_lowercase().contains("webassembly: markupsafe 3.0.2\n"), "{built}");
}

#[test]
fn an_npm_package_with_native_code_is_named() {
    let project = scaffold("js");
    lend_tools("js", &project.path("greet"));
    project.write(
        "greet/package.json",
        r#"{"dependencies": {"headrace": "file:sdk", "bufferutil": "4.0.9"}}"#,
    );
    project.append("greet/processor.js", "import 'bufferutil';\n");
    build(&project.path("greet")).exits(1).says("the package bufferutil has native code");
}

#[test]
fn dev_rebuilds_on_each_save_and_outlives_mistakes() {
    let project = scaffold("go");
    let source = project.read("greet/processor.go");
    let mut dev = project.spawn(&["dev", "greet", "--with", "greeting=Hi"]);
    let shown = |dev: &Running, text: &str| wait_until(text, || dev.stdout().contains(text));
    shown(&dev, "Hi, Émilie!");

    project.write("greet/processor.go", source.replace("%s, %s!", "%s, %s!\" oops \""));
    dev.wait_for_log("go build failed");
    project.write(
        "greet/processor.go",
        source.replace("name, err :=", "panic(\"always\")\nname, err :="),
    );
    dev.wait_for_log("panic: always");
    project.write("greet/processor.go", source.replace("%s, %s!", "%s, dear %s."));
    shown(&dev, "Hi, dear Ada.");
    project.append("greet/sample.txt", "Hedy\n");
    shown(&dev, "Hi, dear Hedy.");
}
