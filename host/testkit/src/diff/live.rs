//! A diff beside a running flow.
//!
//! The flow's threads only copy sessions, within a budget, and count the others as skipped. The
//! candidate has a thread of its own, so the flow never waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use headrace_core::{Flow, Mirror, OnReport, Session};
use headrace_plan::yaml::{Node, Problem};
use headrace_plan::{Plan, Variant, Version, set_arguments};
use headrace_sandbox::Sandbox;
use parking_lot::Mutex;

use super::backlog::Backlog;
use super::comparer::{Comparer, Copied, StateOf};
use super::tally::Tally;
use super::{DiffOptions, DiffReport, Export, is_sensitive, processor};

/// What a session counts for besides its records.
const SESSION_WEIGHT: usize = 16 << 10;

/// The diff goes on until its limit, or until this is dropped.
pub struct LiveDiff {
    tally: Arc<Mutex<Tally>>,
    export: Export,
    /// The tables that the candidate may read.
    tables: Vec<Arc<str>>,
    is_sensitive: bool,
    copies: Sender<(Copied, Waiting)>,
    backlog: Arc<Mutex<Backlog>>,
    skipped: AtomicU64,
}

/// One copy's share of the backlog, which is given back on drop.
struct Waiting(Arc<Mutex<Backlog>>, usize);

impl Waiting {
    fn add(&mut self, weight: usize) {
        self.0.lock().add(weight, Instant::now());
        self.1 += weight;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.lock().remove(self.1, Instant::now());
    }
}

impl LiveDiff {
    /// Compiles and configures the candidate, whose plugin has these `bytes` if the options name one.
    /// `is_running` says whether the flow still runs a version.
    pub fn start(
        sandbox: &Sandbox,
        plan: &Plan,
        name: &str,
        (options, bytes): (&DiffOptions, &[u8]),
        is_running: impl Fn(&Arc<Version>) -> bool + Send + 'static,
    ) -> Result<Self, Problem> {
        let own = processor(plan, name)?.1.clone();
        let node = &plan.graph.nodes()[plan.graph.index_of(name).expect("it has each processor")];
        let (plugin, base) = (options.compile(sandbox, bytes)?, &*plan.base);
        let (with, set) = (&options.with[..], &set_arguments(&options.set)?);
        let candidate = Variant { label: "candidate", plugin, with, set, base }.of(node, &own)?;
        if let Some(unknown) = candidate.0.tables.iter().find(|it| plan.table(it).is_none()) {
            return Err(Problem::new(format!("the flow has no table `{unknown}`")));
        }
        // The flow's own version may have effects, so test cases are written with one that has none.
        let running = match options.exports {
            true => {
                Variant { label: "running", plugin: None, with: &[], set: &Node::map([]), base }
                    .of(node, &own)?
            }
            false => ((**node).clone(), own.clone()),
        };

        let (export, tables) = (Export::new(&candidate.1, options)?, candidate.0.tables.clone());
        let is_sensitive = is_sensitive(plan, &candidate.0);
        let mut comparer = Comparer::new(running, candidate, StateOf::Running, options);
        let (tally, (copies, received)) = (comparer.tally.clone(), channel::<(Copied, Waiting)>());
        let compare = move || {
            for (copied, _waiting) in received {
                if !is_running(&own)
                    || copied.copy.node.plugin.as_deref() != Some(own.plugin().digest())
                {
                    comparer.tally.lock().abort("the node has another version now");
                }
                if comparer.tally.lock().is_over() {
                    return;
                }
                comparer.compare(&copied);
            }
        };
        headrace_threads::spawn("diff", compare).map_err(Problem::new)?;
        let backlog = Arc::new(Mutex::new(Backlog::new(node.stateful, Instant::now())));
        Ok(Self {
            tally,
            export,
            tables,
            is_sensitive,
            copies,
            backlog,
            skipped: AtomicU64::new(0),
        })
    }

    /// Whether its report is final.
    pub fn is_over(&self) -> bool {
        let tally = self.tally.lock();
        tally.is_over() && !tally.is_writing_case
    }

    /// Whether every copy so far has been compared.
    pub fn is_idle(&self) -> bool {
        self.backlog.lock().is_empty()
    }

    /// Ends it as its limit would.
    pub fn end(&self) {
        self.tally.lock().end();
    }

    /// `why` completes "The diff ended early, because".
    pub fn stop(&self, why: &str) {
        self.tally.lock().stop(why);
    }

    pub fn report(&self) -> DiffReport {
        let mut report = self.tally.lock().report();
        report.skipped += self.skipped.load(Ordering::Relaxed);
        if report.compared == 0 && !self.is_idle() {
            report.notes.push("The candidate has not finished its first batch.".to_owned());
        }
        report
    }

    /// With the cases that have been written since the last call.
    pub fn take_export(&self) -> Export {
        let mut export = self.export.clone();
        export.cases = std::mem::take(&mut self.tally.lock().cases);
        export
    }
}

impl Drop for LiveDiff {
    fn drop(&mut self) {
        self.end();
    }
}

impl Mirror for LiveDiff {
    fn begin(self: Arc<Self>, flow: &Flow, session: &mut Session) -> OnReport {
        let has_room = self.backlog.lock().has_room(Instant::now());
        let copy = has_room.then(|| flow.copy_session(session, &self.tables, self.is_sensitive));
        let Some(copy) = copy.flatten() else {
            let ticks = session.batch().iter().filter(|record| record.is_tick()).count();
            return Box::new(move |report| {
                let records = report.taken().count().saturating_sub(ticks);
                self.skipped.fetch_add(records as u64, Ordering::Relaxed);
            });
        };
        let mut waiting = Waiting(self.backlog.clone(), 0);
        waiting.add(SESSION_WEIGHT + copy.batch.weight());
        let end = Copied::begin(copy);
        Box::new(move |report| {
            let copied = end(report);
            let outputs = copied.results.outputs.iter().map(|(_, batch, _)| batch.weight()).sum();
            waiting.add(outputs);
            // This fails only when the diff is over.
            _ = self.copies.send((copied, waiting));
        })
    }
}
