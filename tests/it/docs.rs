//! The flows and test files that the docs show are ones that work.

use std::fs;
use std::path::PathBuf;

use headrace_tests::{Project, Running, repository};

struct Example {
    page: PathBuf,
    /// From a first line such as `# flow.yaml`.
    name: String,
    yaml: String,
}

impl Example {
    fn has_key(&self, key: &str) -> bool {
        self.yaml.lines().any(|line| line.starts_with(&format!("{key}:")))
    }

    fn is_whole_flow(&self) -> bool {
        self.has_key("sinks") && (self.has_key("sources") || self.has_key("processors"))
    }

    /// A folder with this example and those that its page names.
    fn project(&self, all: &[Example]) -> Project {
        let project = Project::new();
        for example in all.iter().filter(|other| other.page == self.page).chain([self]) {
            project.write(&example.name, &example.yaml);
        }
        project
    }

    /// What is inside each `${...}` that has no default.
    fn references(&self) -> impl Iterator<Item = &str> {
        let inside = self.yaml.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        inside.filter(|reference| !reference.contains(":-"))
    }
}

fn examples() -> Vec<Example> {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([repository().join("README.md")]);
    let mut examples = Vec::new();
    for page in pages.filter(|page| page.is_file() && page.extension() == Some("md".as_ref())) {
        for block in fs::read_to_string(&page).unwrap().split("```yaml\n").skip(1) {
            let yaml = block.split("```").next().unwrap().to_owned();
            let title = yaml.lines().next().and_then(|line| line.strip_prefix("# "));
            let name = title.filter(|title| title.ends_with(".yaml")).unwrap_or("flow.yaml").into();
            examples.push(Example { page: page.clone(), name, yaml });
        }
    }
    examples
}

#[test]
fn every_flow_in_the_docs_is_valid() {
    let examples = examples();
    let flows: Vec<_> = examples.iter().filter(|example| example.is_whole_flow()).collect();
    assert!(flows.len() >= 3);
    for flow in flows {
        let project = flow.project(&examples);
        let mut check = project.command(&["check", &flow.name, "--data-dir", "data"]);
        for reference in flow.references() {
            match reference.strip_prefix("file:") {
                Some(path) if !path.starts_with('/') => drop(project.write(path, "{}")),
                _ => drop(check.env(reference, "placeholder")),
            }
        }
        let checked = Running::start(&mut check).finish();
        // The reader's own plugin is not here. Keys and connectors are checked before it is read.
        let lacks_plugin = checked.stderr.starts_with("error: cannot read the plugin");
        assert!(checked.code == Some(0) || lacks_plugin, "{}{checked}", flow.page.display());
    }
}

#[test]
fn every_test_file_in_the_testing_page_passes() {
    let examples = examples();
    let first = examples.iter().find(|example| example.page.ends_with("testing.md")).unwrap();
    first.project(&examples).headrace(&["test"]).succeeds();
}
