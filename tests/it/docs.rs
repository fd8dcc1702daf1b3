//! The flows and test files that the docs show are ones that work, and their links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use headrace_tests::{Project, Running, in_repository};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Stands for the reader's own plugin.
const STAND_IN: &[u8] = include_bytes!("../../bench/rewrite/rewrite.wasm");

fn pages() -> Vec<PathBuf> {
    ["*.md", "docs/*.md", "examples/*/*.md"].into_iter().flat_map(in_repository).collect()
}

struct Example {
    page: PathBuf,
    /// From a first line such as `# flow.yaml`.
    name: String,
    yaml: String,
    keys: Value,
}

impl Example {
    fn all() -> Vec<Self> {
        let mut examples = Vec::new();
        for page in pages() {
            for block in fs::read_to_string(&page).unwrap().split("```yaml\n").skip(1) {
                let yaml = block.split("```").next().unwrap().to_owned();
                let title = yaml.lines().next().and_then(|line| line.strip_prefix("# "));
                let name = title.filter(|title| title.ends_with(".yaml")).unwrap_or("flow.yaml");
                let keys = serde_saphyr::from_str(&yaml)
                    .unwrap_or_else(|error| panic!("{}: {error}", page.display()));
                examples.push(Self { page: page.clone(), name: name.into(), yaml, keys });
            }
        }
        examples
    }

    fn has(&self, key: &str) -> bool {
        self.keys.get(key).is_some()
    }

    /// A whole flow around a part of one, which is a processor's keys or some top-level keys.
    fn completed(&self) -> Value {
        let mut flow = self.keys.clone();
        if self.has("plugin") {
            if !self.has("from") {
                flow["from"] = "input".into();
            }
            flow = json!({"processors": {"part": flow}});
        }
        let processor = flow["processors"].as_object().and_then(|nodes| nodes.iter().next());
        let (from, last) = match processor {
            Some((name, node)) => (node["from"].clone(), name.clone()),
            None => ("input".into(), "input".to_owned()),
        };
        let source = |name: &Value, path| {
            (name.as_str().unwrap().to_owned(), json!({"file": {"path": path}}))
        };
        flow["sources"] = match from.as_array() {
            Some(names) => names.iter().map(|name| source(name, "*.jsonl")).collect(),
            None => Value::from_iter([source(&from, "-")]),
        };
        flow["sinks"] = json!({"output": {"from": last, "file": {"path": "-"}}});
        flow
    }

    /// Writes it as a whole flow, with the plugins and folders that it names.
    fn write_flow(&self, project: &Project) {
        let (mut text, flow) = if self.has("sinks") {
            (self.yaml.clone(), self.keys.clone())
        } else {
            (format!("{:#}", self.completed()), self.completed())
        };
        for node in values(&flow["processors"]) {
            if let Some(path) = node["plugin"].as_str().filter(|name| name.ends_with(".wasm")) {
                project.write(path, STAND_IN);
            }
            if let Some(pulled) = node["plugin"].as_str().filter(|it| it.starts_with("oci://")) {
                project.write("pulled.wasm", STAND_IN);
                text = text.replace(pulled, "./pulled.wasm");
            }
            if let Some(pin) = node["sha256"].as_str() {
                text = text.replace(pin, &format!("{:x}", Sha256::digest(STAND_IN)));
            }
            for folder in values(&node["allow"]["dirs"]) {
                let path = folder.get("path").unwrap_or(folder).as_str().unwrap();
                fs::create_dir_all(project.path(path)).unwrap();
            }
        }
        project.write(&self.name, text);
    }

    /// What is inside each `${...}` that has no default.
    fn references(&self) -> impl Iterator<Item = &str> {
        let inside = self.yaml.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        inside.filter(|reference| !reference.contains(":-"))
    }
}

fn values(mapping: &Value) -> impl Iterator<Item = &Value> {
    mapping.as_object().into_iter().flat_map(|entries| entries.values())
}

#[test]
fn every_flow_and_every_part_of_one_passes_the_check() {
    let mut flows = Example::all();
    // That page is generated, and `plugins::reference` checks its examples.
    flows.retain(|example| !example.has("cases") && !example.page.ends_with("plugins.md"));
    assert!(flows.len() >= 10);
    for flow in flows {
        let project = Project::new();
        flow.write_flow(&project);
        let mut check = project.command(&["check", &flow.name, "--data-dir", "data"]);
        for reference in flow.references() {
            match reference.strip_prefix("file:") {
                Some(path) if !path.starts_with('/') => drop(project.write(path, "{}")),
                _ => drop(check.env(reference, "placeholder")),
            }
        }
        let checked = Running::start(&mut check).finish();
        assert_eq!(checked.code, Some(0), "{}\n{}{checked}", flow.page.display(), flow.yaml);
    }
}

#[test]
fn every_test_file_passes() {
    let examples = Example::all();
    let tests: Vec<_> = examples.iter().filter(|example| example.has("cases")).collect();
    assert!(tests.len() >= 3);
    for test in tests {
        let project = Project::new();
        for example in examples.iter().filter(|other| other.page == test.page).chain([test]) {
            project.write(&example.name, &example.yaml);
        }
        project.headrace(&["test", &test.name]).succeeds();
    }
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages() {
        let outside_code: String = prose(&page).split('`').step_by(2).collect();
        let targets = outside_code.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in targets.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            links += 1;
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(&anchor.into()))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(links >= 50);
    assert!(broken.is_empty(), "{broken:#?}");
}
