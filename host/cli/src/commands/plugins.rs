use headrace_plan::{PluginSource, bundled_plugins, open_sandbox};
use headrace_sandbox::{Description, Property};
use serde_json::Value;

use crate::exit::{Outcome, Status};
use crate::output;

/// List the bundled plugins
///
/// `headrace inspect NAME` shows one of them in full.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  headrace plugins
  headrace plugins --markdown > docs/plugins.md")]
pub struct Args {
    /// Print the whole reference, with each plugin's properties and an example
    #[arg(long)]
    markdown: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let sandbox = open_sandbox()?;
        let names = bundled_plugins();
        let width = names.iter().map(|name| name.len()).max().unwrap_or_default();
        // All are loaded first, so that the log of their compiling does not break up the list.
        let mut descriptions = Vec::new();
        for name in &names {
            let plugin = PluginSource::new(name, "".as_ref()).load(&sandbox)?;
            descriptions.push(plugin.description().clone());
        }
        if self.markdown {
            output::print(reference(&descriptions))?;
        } else {
            for (name, description) in names.iter().zip(&descriptions) {
                output::print(format_args!("{name:width$}  {}", summary(description)))?;
            }
        }
        Ok(Status::Done)
    }
}

fn summary(plugin: &Description) -> &str {
    plugin.description.lines().next().unwrap_or_default()
}

fn reference(plugins: &[Description]) -> String {
    let mut lines = vec![
        "# Bundled plugins\n".to_owned(),
        "<!-- Written by `headrace plugins --markdown` from the plugins' own descriptions. -->\n".to_owned(),
        "A processor names one with `plugin`, and gives its properties under `with`. Each runs in the same".to_owned(),
        "sandbox as [your own](rust.md). Try one on a file with `headrace try`.\n".to_owned(),
        "| plugin | what it does |\n|---|---|".to_owned(),
    ];
    lines.extend(
        plugins.iter().map(|plugin| format!("| [{0}](#{0}) | {1} |", plugin.name, summary(plugin))),
    );
    for plugin in plugins {
        lines.push(format!("\n## {}\n\n{}\n", plugin.name, plugin.description));
        lines.push("| property | type | default | meaning |\n|---|---|---|---|".to_owned());
        lines.extend(plugin.properties.iter().map(row));
    }
    lines.join("\n")
}

fn row(property: &Property) -> String {
    let Property { name, kind, description, required, default, secret, choices } = property;
    let kind = match choices.as_slice() {
        [] if *secret => format!("{kind}, secret"),
        [] => kind.to_string(),
        choices => format!("`{}`", choices.join("`, `")),
    };
    let default = match default {
        Some(Value::String(text)) => format!("`{text}`"),
        Some(other) => format!("`{other}`"),
        None if *required => "required".to_owned(),
        None => String::new(),
    };
    format!("| `{name}` | {kind} | {default} | {} |", description.replace('|', "\\|"))
}
