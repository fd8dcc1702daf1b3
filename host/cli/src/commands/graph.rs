use std::collections::BTreeMap;
use std::path::PathBuf;

use headrace_core::{FAILURE, Role, SUCCESS};
use headrace_plan::{DataDirChoice, FAILURE_STORE, Loader, Plan, open_sandbox};

use crate::exit::{OrBadInput, Outcome, Status};
use crate::output;

/// Print a flow as a Mermaid diagram
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace graph flow.yaml > flow.mmd")]
pub struct Args {
    /// The flow file
    flow: PathBuf,
}

impl Args {
    pub fn run(self) -> Outcome {
        let loader = Loader::new(open_sandbox()?, DataDirChoice::Default);
        let plan = loader.outline(&self.flow, &BTreeMap::new()).or_bad_input()?;
        output::print(mermaid(&plan))?;
        Ok(Status::Done)
    }
}

/// Nodes go by number, since a name such as `end` is a keyword in Mermaid.
fn mermaid(plan: &Plan) -> String {
    let nodes = plan.as_written.nodes();
    let keying =
        |node: usize| plan.graph.nodes()[plan.graph.index_of(&nodes[node].name)?].own_keying();
    let mut lines = vec!["flowchart LR".to_owned()];
    for (index, node) in nodes.iter().enumerate() {
        let name = escape(&node.name);
        lines.push(match plan.versions.get(&node.name) {
            Some(version) => {
                let plugin = escape(&version.plugin().description().name);
                let is_timed = keying(index).is_some_and(|it| it.event_time.is_some());
                let timing = if is_timed { "<br>event-time" } else { "" };
                format!(r#"n{index}["{name}<br><i>{plugin}</i>{timing}"]"#)
            }
            None if *node.name == *FAILURE_STORE => format!(r#"n{index}[("failure store")]"#),
            None if plan.table(&node.name).is_some() => {
                format!(r#"n{index}[["{name}<br><i>table</i>"]]"#)
            }
            None if node.role == Role::Source => format!(r#"n{index}(["{name}"])"#),
            None => format!(r#"n{index}[("{name}")]"#),
        });
    }
    for edge in plan.as_written.edges() {
        let relationship = nodes[edge.from].relationships.get(edge.relationship);
        let crosses = keying(edge.to).is_some_and(|it| it.has_values);
        let arrow = match relationship.map(|name| &**name) {
            Some(SUCCESS) if crosses => "==>|partition-by|".to_owned(),
            name if crosses => {
                format!(r#"==>|"{}<br>partition-by"|"#, escape(name.unwrap_or(FAILURE)))
            }
            Some(SUCCESS) => "-->".to_owned(),
            Some(name) => format!(r#"-->|"{}"|"#, escape(name)),
            None => format!("-.->|{FAILURE}|"),
        };
        lines.push(format!("n{} {arrow} n{}", edge.from, edge.to));
    }
    for (reader, node) in nodes.iter().enumerate() {
        let tables = node.tables.iter().filter_map(|table| plan.as_written.index_of(table));
        lines.extend(tables.map(|table| format!("n{table} -.-o|rows| n{reader}")));
    }
    lines.join("\n    ")
}

/// Plugins choose these names, so none of their punctuation may reach Mermaid as markup.
fn escape(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '-' | '_' | ' ' => c.to_string(),
        _ if c.is_alphanumeric() => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    });
    escaped.collect()
}
