//! `failures export`.

use std::io::{self, Write};

use anyhow::anyhow;
use headrace_connector::envelope;
use headrace_core::attribute::{ERROR_FROM, ERROR_KIND, ERROR_MESSAGE};
use headrace_core::{Batch, Input};
use headrace_plan::yaml::{Document, Entry, Node, Value, from_json, quoted};
use headrace_store::Failure;

use super::id::Id;
use super::selection::{Selected, Selection};
use super::view::{attribute, origin};
use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::stored::{headline, stream};

/// The settings that decide what a plugin sees and may do.
const SETTINGS: [&str; 5] = ["allow", "batch", "every", "limits", "order"];
/// The node's own keys that give its records a partition value and a time.
const KEYING: [&str; 2] = ["partition-by", "event-time"];
/// A test file is read whole, and is limited in size.
const MAX_CASE: u64 = 4 << 20;

const AFTER_HELP: &str = "\
Example:
  headrace failures export flow.yaml > failed.jsonl
  headrace failures export flow.yaml 7 --format test > bug.test.yaml";

/// Print failed records as envelopes, as cases for `headrace test`, or bare
///
/// They stay where they are.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Export {
    #[command(flatten)]
    selection: Selection,
    #[arg(long, value_enum, default_value = "envelope")]
    format: Format,
    /// The same as --format envelope
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One JSON object a line, with the `error.*` attributes, which a file source can read
    Envelope,
    /// A test file for the node's plugin, to be saved beside the flow file
    Test,
    /// The content alone: exactly that of one record, or a line for each of several
    Content,
}

impl Export {
    pub fn run(self) -> Outcome {
        let places = self.selection.open()?;
        let Some(selected) = self.selection.select(&places)? else { return Ok(Status::Done) };
        let (head, inputs) = match self.format {
            Format::Test => self.test_head(&selected)?,
            Format::Envelope | Format::Content => Default::default(),
        };
        stream(|out| {
            out.write_all(head.as_bytes())?;
            selected.for_each(None, |id, failure| {
                match self.format {
                    Format::Test => return write_case(id, failure, &inputs, out),
                    Format::Envelope => envelope::write(failure.record(), out)?,
                    Format::Content => {
                        io::copy(&mut failure.record().content().reader(0), out)?;
                        if selected.records == 1 {
                            return Ok(());
                        }
                    }
                }
                Ok(writeln!(out)?)
            })
        })
    }

    /// The node's plugin and properties, as the flow file has them. `${...}` is left as it is, so
    /// no secret from the environment gets into the test. If the test has several inputs, this also
    /// returns their names.
    fn test_head(&self, selected: &Selected) -> Result<(String, Vec<String>), Error> {
        let names = Vec::from_iter(selected.nodes.iter().map(String::as_str));
        let [name] = names[..] else {
            let names = names.join("`, `");
            let cause = anyhow!("a test file is for one plugin: pick one of `{names}` with --node");
            return Err(Error::bad_input(cause));
        };
        let path = &self.selection.location.flow;
        let (_, flow) = Document::read(path).or_bad_input()?;
        let Some(node) = flow.get("processors").and_then(|all| all.get(name)) else {
            let cause = anyhow!(
                "`{name}` is not a processor of {}, so it has no plugin to test",
                path.display()
            );
            return Err(Error::bad_input(cause));
        };

        let mut head = format!(
            "# Records that failed in `{name}`. Paths are relative to the flow file: keep this beside it.\n\
             # Each case passes when its record gives one output to `success`. Replace the {{}} with what\n\
             # that output should be.\n\
             plugin: {}\n",
            inline(&node.or_null("plugin"))
        );
        if let Some(with) = node.get("with") {
            head += &format!("with: {}\n", inline(with));
        }
        let defaults = flow.or_null("defaults");
        let setting = |key| match (defaults.get(key), node.get(key)) {
            // As in the flow, a node's `allow` replaces the default whole.
            (Some(below), Some(own)) if key != "allow" && own.entries().is_ok() => {
                Some(below.overlay(own))
            }
            (below, own) => own.or(below).cloned(),
        };
        let mut settings: Vec<_> =
            SETTINGS.iter().filter_map(|&key| Some(Entry::detached(key, setting(key)?))).collect();
        let keying = KEYING.map(|key| Some(Entry::detached(key, node.get(key)?.clone())));
        let (from, mut inputs) = (node.or_null("from"), Vec::new());
        if keying.iter().any(Option::is_some) && from.items().len() > 1 {
            let entries = from.items().iter().filter_map(|entry| entry.text().ok());
            inputs.extend(entries.map(|entry| Input::shorten(entry).to_owned()));
            settings.push(Entry::detached("from", from));
        }
        settings.extend(keying.into_iter().flatten());
        if !settings.is_empty() {
            head += &format!("settings: {}\n", inline(&Node::map(settings)));
        }
        Ok((head + "cases:\n", inputs))
    }
}

fn write_case(
    id: Id,
    failure: &Failure,
    inputs: &[String],
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let size = failure.record().content().size();
    anyhow::ensure!(
        size <= MAX_CASE,
        "failure {id} has {size} bytes, too many for a test file: export it with --format content, \
         and give that to `headrace try --input whole`"
    );
    let mut record = Vec::new();
    envelope::write(Batch::from_iter([failure.original()]).get(0), &mut record)?;
    // A record has no `error.from` if the node treats all its inputs alike, so any of them will do.
    let came_from = attribute(failure, ERROR_FROM);
    let own = inputs.iter().find(|name| *name == Input::shorten(&came_from));
    if let Some(source) = own.or(inputs.first()) {
        record.splice(1..1, format!("\"source\":{},", quoted(source)).into_bytes());
    }
    let from = origin(failure).map(|origin| format!(" from {origin}")).unwrap_or_default();
    let (kind, message) = (attribute(failure, ERROR_KIND), attribute(failure, ERROR_MESSAGE));
    writeln!(out, "  # {kind}: {}", headline(&message))?;
    writeln!(out, "  - name: {}", quoted(&format!("failure {id}{from}")))?;
    writeln!(out, "    input:\n      - {}", from_json(str::from_utf8(&record)?))?;
    Ok(writeln!(out, "    expect:\n      output:\n        success: [{{}}]")?)
}

/// YAML on one line, with each scalar meaning what it did.
fn inline(node: &Node) -> String {
    match &node.value {
        Value::Null(_) => "null".into(),
        Value::Plain(text) if !text.contains("${") => text.clone(),
        Value::Plain(text) | Value::Quoted(text) => quoted(text),
        Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Map(entries) => {
            let entry = |entry: &Entry| format!("{}: {}", quoted(&entry.key), inline(&entry.node));
            format!("{{{}}}", Vec::from_iter(entries.iter().map(entry)).join(", "))
        }
    }
}
