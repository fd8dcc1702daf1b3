//! A test file: what it tests, and its cases.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_plan::yaml::{Document, Node, Problem, Variables};
use headrace_plan::{DataDirChoice, Instances, Loader, PluginSource};
use headrace_plan::{Request, secrets};
use headrace_sandbox::{Plugin, Sandbox};

use super::case::{Case, SHARED_KEYS};
use super::keying::{Keying, lone_setting_keys};
use super::logs;
use super::simulation::Halt;
use super::subject::Subject;

/// How many of the plugin's last lines are shown with a failure.
const LOG_LINES: usize = 20;

pub struct Suite {
    document: Document,
    base: PathBuf,
    target: Target,
    cases: Vec<Case>,
    /// The last case's processors, so that their plugins stay compiled for the next.
    compiled: Vec<Arc<dyn Instances>>,
}

enum Target {
    Plugin(PluginSource, Plugin, Sandbox),
    Flow { loader: Loader, path: PathBuf },
}

pub enum Verdict {
    Passed,
    /// With lines that say why.
    Failed(Vec<String>),
}

impl Suite {
    /// Reads a test file, and compiles its plugin or the one that replaces it.
    pub fn read(
        path: &Path,
        sandbox: &Sandbox,
        replacement: Option<&PluginSource>,
    ) -> anyhow::Result<Self> {
        let (document, root) = Document::read(path)?;
        let base = path.parent().unwrap_or(Path::new("")).to_owned();
        let read = || Ok((cases(&root)?, target(&root, &base, sandbox, replacement)?));
        let (cases, target) = read().map_err(|problem: Problem| document.explain(&problem))?;
        Ok(Self { document, base, target, cases, compiled: Vec::new() })
    }

    pub fn names(&self) -> Vec<String> {
        self.cases.iter().map(|case| case.name.clone()).collect()
    }

    /// Runs the case with this index in [`names`](Self::names). An error is a fault of the test
    /// file, or of the flow.
    pub fn run(&mut self, index: usize) -> anyhow::Result<Verdict> {
        let case = &self.cases[index];
        let explain = |problem: Problem| self.document.explain(&problem);
        let (subject, mut log) = logs::capture(|| self.target.subject(case, &self.base));
        let subject = match (subject.map_err(explain)?, case.expect.refusal()) {
            (Ok(subject), None) => subject,
            (Err(refusal), Some(part)) if refusal.message.contains(part) => {
                return Ok(Verdict::Passed);
            }
            (Err(refusal), None) if matches!(self.target, Target::Flow { .. }) => {
                return Err(refusal.into());
            }
            (Err(refusal), None) => return Ok(failed(vec![explain(refusal).to_string()], &log)),
            (actual, Some(part)) => {
                let actual = actual.err().map_or("accepted".into(), |refusal| refusal.message);
                let title = "refusal (- expected, + actual):".to_owned();
                return Ok(failed(vec![title, format!("- {part}"), format!("+ {actual}")], &log));
            }
        };

        self.compiled = subject.instances.values().cloned().collect();
        let (played, more) = logs::capture(|| case.play(&subject));
        log.extend(more);
        let (simulation, halt) = played.map_err(explain)?;
        let mut report = match &halt {
            // A case may expect records to be stuck, but nothing else that halts it.
            None | Some(Halt::Stuck { .. }) => {
                let differences = case.expect.differences(&subject, &simulation, case.start, &log);
                match differences.map_err(explain)? {
                    differences if differences.is_empty() => return Ok(Verdict::Passed),
                    differences => differences,
                }
            }
            Some(_) => Vec::new(),
        };
        report.extend(halt.map(|halt| halt.to_string()));
        let ticks = simulation.seen.tick_errors.first();
        report.extend(ticks.map(|error| format!("a tick failed: {error}")));
        Ok(failed(report, &log))
    }
}

impl Target {
    /// New instances for a case. The inner error is a refusal, which a case may expect.
    fn subject(&mut self, case: &Case, base: &Path) -> Result<Result<Subject, Problem>, Problem> {
        let (mut with, mut settings) = (case.with.clone(), case.settings.clone());
        let mut variables = Variables { base, overrides: &case.env, files: &mut Vec::new() };
        settings.iter_mut().try_for_each(|node| variables.replace_in(node).map(drop))?;
        let substitutions = variables.replace_in(&mut with)?;
        match self {
            Self::Plugin(source, plugin, sandbox) => {
                let name = &plugin.description().name;
                let request = Request { name, base, with, layers: &settings.each_ref() };
                let mut setup = request.setup()?;
                setup.allow.tables.extend(case.tables.names());
                secrets::add_within(&setup.secrets, name, &request.with, &substitutions);
                let (secrets, settings) =
                    (setup.secrets.clone(), settings[0].overlay(&settings[1]));
                let keying = Keying { sandbox, secrets, settings, least_ahead: case.least_ahead };
                match request.configure(source.clone(), plugin.clone(), setup, None) {
                    Ok(version) => Ok(Subject::plugin(request.spec(&version)?, version, &keying)),
                    Err(refusal) => Ok(Err(refusal)),
                }
            }
            Self::Flow { loader, path } => {
                loader.set_least_ahead(case.least_ahead);
                match loader.outline(path, &case.env) {
                    Ok(plan) => Subject::flow(plan).map(Ok).map_err(Problem::new),
                    Err(refusal) => Ok(Err(Problem::new(refusal))),
                }
            }
        }
    }
}

fn cases(root: &Node) -> Result<Vec<Case>, Problem> {
    root.only(&[&["plugin", "flow", "cases"], SHARED_KEYS])?;
    let written = root.or_null("cases");
    if written.items().is_empty() {
        return Err(written.problem("the file has no `cases`"));
    }
    for layer in [root].into_iter().chain(written.items()) {
        layer.or_null("settings").only(&[&lone_setting_keys()])?;
        let for_plugins = ["plugin", "with", "settings"].map(|key| Some((key, layer.get(key)?)));
        if let Some((key, node)) = root.get("flow").and(for_plugins.into_iter().flatten().next()) {
            return Err(node
                .problem(format!("`{key}` does not go with `flow`"))
                .help("a flow runs as it is written; `env` sets its variables"));
        }
    }
    written.items().iter().map(|case| Case::read(root, case)).collect()
}

fn target(
    root: &Node,
    base: &Path,
    sandbox: &Sandbox,
    replacement: Option<&PluginSource>,
) -> Result<Target, Problem> {
    if let Some(flow) = root.get("flow") {
        let loader = Loader::new(sandbox.clone(), DataDirChoice::Default);
        return Ok(Target::Flow { loader, path: base.join(flow.text()?) });
    }
    let (source, place) = match (replacement, root.get("plugin")) {
        (Some(source), _) => (source.clone(), root),
        (None, Some(plugin)) => (PluginSource::new(plugin.text()?, base), plugin),
        (None, None) => return Err(Problem::new("the file names neither a `plugin` nor a `flow`")),
    };
    let plugin = source.load(sandbox).map_err(|problem| problem.at(&place.span))?;
    Ok(Target::Plugin(source, plugin, sandbox.clone()))
}

fn failed(mut report: Vec<String>, log: &[String]) -> Verdict {
    let last = &log[log.len().saturating_sub(LOG_LINES)..];
    report.extend((!last.is_empty()).then(|| "the plugin's log:".to_owned()));
    report.extend(last.iter().map(|line| format!("  {line}")));
    Verdict::Failed(report)
}
