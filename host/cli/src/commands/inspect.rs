use std::path::Path;
use std::time::Duration;

use headrace_core::FAILURE;
use headrace_plan::{PluginSource, open_sandbox, properties, with_arguments};
use headrace_sandbox::{Configured, Demands, Plugin, Property, Setup, sanitize};

use crate::exit::{OrBadInput, Outcome, Status};
use crate::output;

/// The imports that reach outside the sandbox, and what becomes of each.
const CAPABILITIES: [(&str, &str); 4] = [
    ("wasi:filesystem/", "dirs     the folders in allow.dirs"),
    ("wasi:cli/environment", "env      the variables in allow.env"),
    ("wasi:http/outgoing-handler", "http     the servers in allow.http"),
    ("wasi:sockets/", "sockets  always denied"),
];

/// Show a plugin's description, properties, relationships, digest and capabilities
///
/// The plugin runs in the sandbox, and is allowed nothing. An import shows what it could ask for,
/// not what it needs: Python and JavaScript plugins import everything.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  headrace inspect dedupe --with key=.id
  headrace inspect ./enrich.wasm")]
pub struct Args {
    /// A bundled plugin's name, the path of a .wasm file, or an oci:// reference
    plugin: String,
    /// A property. Relationships can depend on these
    #[arg(long, value_name = "KEY=VALUE")]
    with: Vec<String>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let source = PluginSource::new(&self.plugin, Path::new(""));
        let plugin = source.load(&open_sandbox()?).or_bad_input()?;
        let description = plugin.description();
        output::print(format!("{} {}", description.name, description.version).trim_end())?;
        output::print(plugin.digest())?;
        if !description.description.is_empty() {
            section("Description", description.description.lines())?;
        }
        section("Properties", description.properties.iter().flat_map(property))?;
        let imported = |prefix| plugin.imports().iter().any(|name| name.starts_with(prefix));
        let capabilities = CAPABILITIES.iter().filter(|(prefix, _)| imported(prefix));
        section("Capabilities that it imports", capabilities.map(|(_, line)| line))?;

        match self.configure(&plugin) {
            Ok(configured) => show_node(&configured)?,
            // Asking what a plugin needs is no mistake.
            Err(error) if self.with.is_empty() => {
                let cause = format!("{error:#}");
                let advice = "unknown until it accepts its properties: give them with --with";
                section("Relationships", [advice].into_iter().chain(cause.lines().next()))?;
            }
            Err(error) => return Err(error).or_bad_input(),
        }
        Ok(Status::Done)
    }

    fn configure(&self, plugin: &Plugin) -> anyhow::Result<Configured> {
        let description = plugin.description();
        let properties = properties(description, &with_arguments(description, &self.with)?)?;
        plugin.configure(Setup {
            node: description.name.as_str().into(),
            properties,
            ..Setup::default()
        })
    }
}

fn property(property: &Property) -> impl Iterator<Item = String> {
    let Property { name, kind, description, required, default, secret, choices } = property;
    let default = default.as_ref().filter(|_| !secret);
    let facts = [
        Some(kind.to_string()),
        required.then(|| "required".into()),
        secret.then(|| "secret".into()),
        (!choices.is_empty()).then(|| format!("one of {}", choices.join(" | "))),
        default.map(|default| format!("default {}", sanitize(&default.to_string()))),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let description = (!description.is_empty()).then(|| format!("    {description}"));
    [format!("{name} ({})", facts.join(", "))].into_iter().chain(description)
}

fn show_node(configured: &Configured) -> std::io::Result<()> {
    let Configured { relationships, stateful, batch, every, demands, .. } = configured;
    section("Relationships", relationships.iter().map(|name| &**name).chain([FAILURE]))?;
    let batch = batch.as_ref().map(|batch| {
        let keys = [
            batch.records.map(|records| format!("records: {records}")),
            batch.bytes.map(|bytes| format!("bytes: {bytes}B")),
            Some(format!("wait: {}", humantime::format_duration(batch.wait))),
            batch.by.as_ref().map(|by| format!("by: {by}")),
        ];
        format!("batch: {{{}}}", keys.into_iter().flatten().collect::<Vec<_>>().join(", "))
    });
    let every = every.map(|every| format!("every: {}", humantime::format_duration(every)));
    let state = if *stateful { "keeps state" } else { "keeps no state" };
    let own = [Some(state.to_owned()), batch, every].into_iter().flatten();
    section("Node", own.chain(describe_demands(demands)))
}

fn describe_demands(demands: &Demands) -> impl Iterator<Item = String> {
    let Demands { partitioned, event_time, mark_lag, inputs, tables } = demands;
    let lag = humantime::format_duration(Duration::from_millis(*mark_lag));
    let lines = [
        partitioned.then(|| "needs `partition-by` if several lanes can reach it".to_owned()),
        event_time.then(|| "works in event time, which `event-time` sets".to_owned()),
        (*mark_lag > 0).then(|| format!("passes on its mark less {lag}")),
        inputs
            .map(|count| format!("needs `from` to have exactly {}", output::count(count, "node"))),
    ];
    let tables = tables.iter().map(|table| format!("reads the table {}", sanitize(table)));
    lines.into_iter().flatten().chain(tables)
}

/// Indents every line, so that a plugin's text cannot pass for a heading or a digest.
fn section(title: &str, lines: impl IntoIterator<Item: AsRef<str>>) -> std::io::Result<()> {
    let indent = |line: &str| format!("\n  {line}").trim_end_matches(' ').to_owned();
    let body: String = lines.into_iter().map(|line| indent(line.as_ref())).collect();
    output::print(format_args!("\n{title}:{}", if body.is_empty() { " none" } else { &body }))
}
