//! The test file that `--export` writes.
//!
//! Its properties and settings are taken from the flow file as that is written, so each `${...}` stays
//! a reference and no secret gets into the file.

use std::path::{Path, PathBuf};

use headrace_plan::yaml::{Document, Entry, Node, Problem, Value, quoted};
use headrace_plan::{PluginSource, Version, with_arguments};
use serde::{Deserialize, Serialize};

use super::DiffOptions;

/// The settings that bear on what a plugin makes of a record.
const SETTINGS: [&str; 4] = ["batch", "limits", "order", "partition-by"];

/// What only the side that ran the candidate knows of the test file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Export {
    properties: Vec<ExportedProperty>,
    pub cases: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ExportedProperty {
    name: String,
    is_secret: bool,
    /// The value that `--with` gave it, as YAML. That of a secret is its reference.
    given: Option<String>,
}

impl Export {
    /// With no cases yet.
    pub(super) fn new(candidate: &Version, options: &DiffOptions) -> Result<Self, Problem> {
        let description = candidate.plugin().description();
        let with = with_arguments(description, &options.with)?;
        let properties = description.properties.iter().map(|property| {
            let given = with.get(&property.name).map(|node| match property.secret {
                true => reference(&property.name),
                false => yaml(node, &|text| text.replace("${", "$${")),
            });
            ExportedProperty { name: property.name.clone(), is_secret: property.secret, given }
        });
        Ok(Self { properties: properties.collect(), cases: Vec::new() })
    }
}

/// The text of a test file at `path`, for the candidate of this node in the flow file `flow`.
pub fn test_file(
    path: &Path,
    (flow, name): (&Path, &str),
    options: &DiffOptions,
    export: &Export,
) -> anyhow::Result<String> {
    let (_, root) = Document::read(flow)?;
    let node = root.or_null("defaults").overlay(&root.or_null("processors").or_null(name));
    let (folder, flow_folder) = (folder_of(path)?, folder_of(flow)?);
    let way = relative(&flow_folder, &folder);
    let rebase = |text: &str| {
        let mut parts = text.split("${file:");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |all, rest| format!("{all}${{file:{}", way.join(rest).display()))
    };

    let source = match &options.plugin {
        Some(plugin) => PluginSource::new(plugin, &std::env::current_dir()?),
        None => PluginSource::new(node.or_null("plugin").text()?, &flow_folder),
    };
    let plugin = match source {
        PluginSource::File(file) => {
            let file =
                relative(&folder_of(&file)?, &folder).join(file.file_name().unwrap_or_default());
            Path::new(".").join(file).display().to_string()
        }
        other => other.to_string(),
    };
    let mut lines = vec![
        format!(
            "# Each case expects what the running version of `{name}` did, and the candidate did not."
        ),
        format!("plugin: {}", quoted(&plugin)),
    ];

    let with = node.or_null("with");
    let properties = export.properties.iter().filter_map(|property| {
        let written = with.get(&property.name).map(|value| match value.text() {
            Ok(text) if text.starts_with("${") && !text.contains(":-") => yaml(value, &rebase),
            _ if property.is_secret => reference(&property.name),
            _ => yaml(value, &rebase),
        });
        Some((property.name.as_str(), property.given.clone().or(written)?))
    });
    add_mapping(&mut lines, "with", properties.collect());

    let mut settings = vec![("attempts", "1".to_owned())];
    settings.extend(SETTINGS.iter().filter_map(|&key| Some((key, yaml(node.get(key)?, &rebase)))));
    settings.extend(allow(&node.or_null("allow"), &way)?.map(|allow| ("allow", allow)));
    add_mapping(&mut lines, "settings", settings);
    Ok(format!("{}\ncases:\n{}", lines.join("\n"), export.cases.join("\n")))
}

/// The node's variables, and its folders for reading. `way` leads from the test file to the flow file.
fn allow(written: &Node, way: &Path) -> Result<Option<String>, Problem> {
    let folder = |entry: &Entry| {
        let path = way.join(entry.node.near("path").text()?).display().to_string();
        Ok(Entry::detached(&entry.key, Node::detached(Value::Quoted(path))))
    };
    let folders = written
        .or_null("dirs")
        .entries()?
        .iter()
        .map(folder)
        .collect::<Result<Vec<_>, Problem>>()?;
    let mut entries =
        Vec::from_iter(written.get("env").map(|env| Entry::detached("env", env.clone())));
    entries.extend((!folders.is_empty()).then(|| Entry::detached("dirs", Node::map(folders))));
    Ok((!entries.is_empty()).then(|| yaml(&Node::map(entries), &str::to_owned)))
}

fn add_mapping(lines: &mut Vec<String>, key: &str, entries: Vec<(&str, String)>) {
    lines.extend((!entries.is_empty()).then(|| format!("{key}:")));
    lines.extend(entries.iter().map(|(name, value)| format!("  {}: {value}", plain(name))));
}

/// What stands for a secret property whose value is not to be written down.
fn reference(property: &str) -> String {
    let name = property.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("\"${{{name}}}\"")
}

/// The node on one line. Each text goes through `change` first.
fn yaml(node: &Node, change: &dyn Fn(&str) -> String) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match &node.value {
        Value::Null(spelling) => spelling.clone(),
        Value::Plain(text) => plain(&change(text)),
        Value::Quoted(text) => quoted(&change(text)),
        Value::List(items) => {
            format!("[{}]", join(items.iter().map(|it| yaml(it, change)).collect()))
        }
        Value::Map(entries) => {
            let entry = |it: &Entry| format!("{}: {}", plain(&it.key), yaml(&it.node, change));
            format!("{{{}}}", join(entries.iter().map(entry).collect()))
        }
    }
}

/// The text without quotes if it needs none, so that a number stays one.
fn plain(text: &str) -> String {
    let is_plain = text.contains(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c));
    if is_plain { text.to_owned() } else { quoted(text) }
}

fn folder_of(file: &Path) -> std::io::Result<PathBuf> {
    std::path::absolute(file)?.parent().unwrap_or(Path::new("/")).canonicalize()
}

/// The way from one canonical folder to another.
fn relative(to: &Path, from: &Path) -> PathBuf {
    let shared = to.iter().zip(from).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}
