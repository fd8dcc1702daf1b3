//! A diff on a file, with no flow running.
//!
//! The running version works through the file as it would under `headrace try`. The candidate gets a
//! copy of each of its sessions, and keeps a state of its own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{FAILURE, Flow, Mirror, NodeSpec, OnReport, Session, attribute};
use headrace_plan::yaml::{Entry, Node, Problem};
use headrace_plan::{DataDirChoice, Loader, Variant, set_arguments};
use headrace_sandbox::Sandbox;
use parking_lot::Mutex;

use super::comparer::{Comparer, Copied, StateOf};
use super::{DiffOptions, DiffReport, Export, is_sensitive, processor};
use crate::keying::Keying;
use crate::subject::Subject;
use crate::tables::GivenTables;
use crate::trial::{Trial, check_input_suffices, input_format};

pub struct FileDiff {
    trial: Trial,
    node: Arc<str>,
    mirror: Arc<FileMirror>,
    export: Export,
}

struct FileMirror {
    comparer: Mutex<Comparer>,
    tables: Vec<Arc<str>>,
    is_sensitive: bool,
}

impl FileDiff {
    /// `bytes` are those of the candidate's plugin, if the options name one. `tables` are `NAME=FILE`
    /// arguments. `input` and `format` are a file source's.
    pub fn new(
        sandbox: &Sandbox,
        (flow, name): (&Path, &str),
        (options, bytes): (&DiffOptions, &[u8]),
        tables: &[String],
        (input, format): (&str, Option<&str>),
    ) -> anyhow::Result<Self> {
        let is_there = input == "-" || input.contains(['*', '?', '[']) || Path::new(input).exists();
        anyhow::ensure!(is_there, "there is no file at {input}");
        let mut loader = Loader::new(sandbox.clone(), DataDirChoice::Default);
        loader.forbid_effects();
        let plan = loader.outline(flow, &BTreeMap::new())?;
        let (written, own) = processor(&plan, name)?;
        anyhow::ensure!(
            !written.inputs.is_empty(),
            "`{name}` has no `from`, so it can be given no file"
        );

        let (set, base) = (&set_arguments(&options.set)?, &*plan.base);
        let granted = Node::map(set.get("allow").map(|it| Entry::detached("allow", it.clone())));
        let running = Variant { label: "running", plugin: None, with: &[], set: &granted, base };
        let (mut node, running) = running.of(written, own)?;
        (node.settings.attempts, node.settings.hold, node.fills_tables) = (1, Vec::new(), false);
        (node.settings.rate, node.settings.queue.expire) = (None, None);

        let tables = GivenTables::of_arguments(tables)?;
        if let Some(table) =
            node.tables.iter().find(|it| !tables.names().any(|name| *name == ***it))
        {
            let problem = Problem::new(format!("`{name}` reads the table `{table}`"));
            return Err(problem.help(format!("give its rows with --table {table}=FILE")).into());
        }

        // One file stands for all of the node's inputs.
        let is_kept = |it: &&Entry| it.key != "from" || it.node.items().len() == 1;
        let settings = Node::map(own.written().entries()?.iter().filter(is_kept).cloned());
        let (secrets, least_ahead) = (loader.secrets().clone(), Duration::ZERO);
        let keying = Keying { sandbox, secrets, settings, least_ahead };
        let format = input_format(input, format)?;
        check_input_suffices(&keying, &running, format).map_err(|problem| {
            problem.help("compare it on the running flow, or give lines of `headrace tap --json` to a node with one input")
        })?;
        let subject = Subject::plugin(node, running.clone(), &keying)?;
        let node = &subject.graph.nodes()[subject.graph.index_of(name).expect("it was just added")];

        let (plugin, with) = (options.compile(sandbox, bytes)?, &options.with[..]);
        let candidate = Variant { label: "candidate", plugin, with, set, base }.of(node, own)?;
        let export = Export::new(&candidate.1, options)?;
        let mirror = FileMirror {
            tables: candidate.0.tables.clone(),
            is_sensitive: is_sensitive(&plan, &candidate.0),
            comparer: Mutex::new(Comparer::new(
                (NodeSpec::clone(node), running),
                candidate,
                StateOf::Candidate,
                options,
            )),
        };
        let trial = Trial::of(subject, tables, (input, format))?;
        Ok(Self { trial, node: name.into(), mirror: Arc::new(mirror), export })
    }

    pub fn run(mut self) -> (DiffReport, Export) {
        let tally = self.mirror.comparer.lock().tally.clone();
        let (mut unreadable, mut first_cause) = (0, None);
        let mirror = Some((self.node.clone(), self.mirror as Arc<dyn Mirror>));
        let is_over = || tally.lock().is_over();
        let ran = self.trial.run_mirrored(mirror, is_over, |relationship, batch| {
            for record in batch.iter().filter(|_| relationship == FAILURE) {
                if record.attribute(attribute::ERROR_PROCESSOR).as_deref() != Some(&*self.node) {
                    unreadable += 1;
                    let line = record.origin().map(|origin| origin.to_string());
                    let cause = record.attribute(attribute::ERROR_MESSAGE).unwrap_or_default();
                    first_cause
                        .get_or_insert_with(|| format!("{}: {cause}", line.unwrap_or_default()));
                }
            }
            Ok(())
        });
        let mut tally = tally.lock();
        if let Err(error) = ran {
            tally.abort(&format!("the running version did not get through the input: {error:#}"));
        }
        if let Some(cause) = first_cause {
            tally.report.skipped += unreadable;
            tally.note(format!("Input that cannot be read was skipped, first at {cause}."));
        }
        self.export.cases = std::mem::take(&mut tally.cases);
        (tally.report(), self.export)
    }
}

impl Mirror for FileMirror {
    fn begin(self: Arc<Self>, flow: &Flow, session: &mut Session) -> OnReport {
        let end = flow.copy_session(session, &self.tables, self.is_sensitive).map(Copied::begin);
        Box::new(move |report| {
            let (copied, mut comparer) = (end.map(|end| end(report)), self.comparer.lock());
            let is_over = comparer.tally.lock().is_over();
            copied.iter().filter(|_| !is_over).for_each(|copied| comparer.compare(copied));
        })
    }
}
