//! Filling tables, and giving their rows to the flow once they are whole.
//!
//! Each [`TableSet`] has one *build* that its sources fill. Readers are given a build only when all
//! those sources have loaded it. If a source finds that the build is outdated, the set begins an empty
//! one, and readers keep the old rows until the new ones take their place in one step.
//!
//! Sources read in *passes*. Ending a set's pass withdraws its lanes, so a record reaches only the build
//! that it was read for.

mod sink;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{HostFault, LaneId, Rows};
use headrace_plan::{Plan, Table, TableSet};
use headrace_store::{DataDir, TableBuild};

pub(super) use self::sink::TableSink;
pub(super) use self::source::TableFeed;
use super::state::State;

/// What an operator is told of a table.
#[derive(Clone, Copy, Debug)]
pub struct TableStatus {
    /// The rows that readers see or, before the table has loaded, that it has so far.
    pub rows: u64,
    /// Whether its readers can have records.
    pub is_loaded: bool,
    /// While it is being loaded or rebuilt, the rows so far.
    pub loading: Option<u64>,
    /// The records that have failed on their way to these rows, in this run or an earlier one.
    pub failed: u64,
}

#[derive(Default)]
pub(super) struct Tables {
    /// By definition.
    sets: BTreeMap<u64, RunningSet>,
    /// The last number that was given to a build or a pass.
    serial: u64,
}

struct RunningSet {
    set: Arc<TableSet>,
    build: Arc<TableBuild>,
    /// The build that readers see, which is `build` itself unless that is being loaded.
    served: Option<Arc<TableBuild>>,
    /// The present pass, or `None` while an edit that replaces the set waits to be applied.
    pass: Option<u64>,
    lanes: BTreeSet<LaneId>,
    /// The sources that have yet to load `build`.
    loading: BTreeSet<Arc<str>>,
    /// For each table, what to add to its nodes' counts of failures to get those of `build`.
    failure_offsets: BTreeMap<Arc<str>, i64>,
}

/// One table of a build.
struct BuiltRows {
    build: Arc<TableBuild>,
    table: Arc<str>,
}

impl Rows for BuiltRows {
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, HostFault> {
        self.build.get(&self.table, keys)
    }
}

impl State {
    /// Takes up the stored rows of the plan's tables, at the start of a run.
    pub(super) fn resume_tables(&mut self, data: &DataDir) -> Result<(), HostFault> {
        let sets = sets_of(&self.plan);
        let mut stored = data.resume_table_builds(sets.keys().copied())?;
        for (definition, set) in sets {
            let build = stored.remove(&definition);
            self.begin_build(data, set, build);
        }
        Ok(())
    }

    /// Stops filling the tables that this edit changes. Their records need not finish, since they will be
    /// read again, and the edit may be what lets them.
    pub(super) fn suspend_tables_changed_by(&mut self, edited: &Plan) {
        let staying = sets_of(edited);
        let leaving =
            self.tables.sets.keys().filter(|definition| !staying.contains_key(definition));
        leaving.copied().collect::<Vec<_>>().into_iter().for_each(|it| self.end_pass(it));
    }

    /// Puts the tables in step with the plan, after an edit was applied or refused. The readers of a table
    /// that has changed wait until it has loaded again.
    pub(super) fn follow_plan_for_tables(&mut self, data: &DataDir) {
        let sets = sets_of(&self.plan);
        let gone = self.tables.sets.extract_if(.., |definition, _| !sets.contains_key(definition));
        for (_, RunningSet { set, build, served, .. }) in gone {
            set.tables.iter().for_each(|table| self.flow.set_rows(table, None));
            served.iter().chain([&build]).for_each(|build| build.discard());
        }
        for (definition, set) in sets {
            match self.tables.sets.get(&definition) {
                None => self.begin_build(data, set, None),
                Some(running) if running.pass.is_none() => self.begin_pass(definition),
                Some(_) => {}
            }
        }
    }

    /// `None` if the node is no table.
    pub(super) fn table_status(&self, node: &str) -> Option<TableStatus> {
        let table = self.plan.table(node)?;
        let running = self.tables.sets.get(&table.set.definition)?;
        let (built, is_loading) = (running.build.rows(node), !running.loading.is_empty());
        let older = running.served.as_ref().filter(|_| is_loading);
        Some(TableStatus {
            rows: older.map_or(built, |served| served.rows(node)),
            is_loaded: running.served.is_some(),
            loading: is_loading.then_some(built),
            failed: match older {
                Some(served) => served.number(&failures_note(node)),
                None => self.failures_of_build(running, table),
            },
        })
    }

    /// Has the set's sources fill this stored build, or an empty one.
    fn begin_build(&mut self, data: &DataDir, set: Arc<TableSet>, stored: Option<TableBuild>) {
        let definition = set.definition;
        self.end_pass(definition);
        self.tables.serial += 1;
        let build = stored.unwrap_or_else(|| data.new_table_build(definition, self.tables.serial));
        let offset = |table: &Table| {
            let before = build.number(&failures_note(&table.name));
            (table.name.clone(), before as i64 - self.failures_of_nodes(table) as i64)
        };
        let tables = set.tables.iter().filter_map(|name| self.plan.table(name));
        let failure_offsets = tables.map(offset).collect();
        let served = self.tables.sets.remove(&definition).and_then(|old| {
            if !old.loading.is_empty() {
                old.build.discard();
            }
            old.served
        });
        let (loading, lanes) = (set.sources.iter().cloned().collect(), BTreeSet::new());
        let build = Arc::new(build);
        let running =
            RunningSet { set, build, served, pass: None, lanes, loading, failure_offsets };
        self.tables.sets.insert(definition, running);
        self.begin_pass(definition);
    }

    /// Begins an empty build, unless an edit is about to replace the set. Returns the build.
    fn rebuild(&mut self, data: &DataDir, definition: u64) -> Option<Arc<TableBuild>> {
        let running = self.tables.sets.get(&definition).filter(|running| running.pass.is_some())?;
        self.begin_build(data, running.set.clone(), None);
        Some(self.tables.sets[&definition].build.clone())
    }

    fn begin_pass(&mut self, definition: u64) {
        self.tables.serial += 1;
        self.set_pass(definition, Some(self.tables.serial));
    }

    fn end_pass(&mut self, definition: u64) {
        self.set_pass(definition, None);
    }

    fn set_pass(&mut self, definition: u64, pass: Option<u64>) {
        let Some(running) = self.tables.sets.get_mut(&definition) else { return };
        running.pass = pass;
        for feed in self.sources.feeds.values_mut() {
            feed.woken |= running.set.sources.contains(&feed.name);
        }
        std::mem::take(&mut running.lanes).into_iter().for_each(|lane| self.withdraw(lane));
    }

    /// Notes that a source has loaded the set's build. Returns true if that makes the build whole.
    fn note_loaded(&mut self, definition: u64, source: &str) -> bool {
        let Some(running) = self.tables.sets.get_mut(&definition) else { return false };
        if !running.loading.remove(source) || !running.loading.is_empty() {
            return false;
        }
        running.served.replace(running.build.clone()).iter().for_each(|old| old.discard());
        for table in &running.set.tables {
            let rows = BuiltRows { build: running.build.clone(), table: table.clone() };
            self.flow.set_rows(table, Some(Arc::new(rows)));
        }
        true
    }

    /// The notes that keep the counts of failures with the set's build.
    fn failure_notes(&self, running: &RunningSet) -> Vec<(String, Vec<u8>)> {
        let note = |table: &Table| {
            let failures = self.failures_of_build(running, table);
            (failures_note(&table.name), failures.to_le_bytes().into())
        };
        running.set.tables.iter().filter_map(|name| self.plan.table(name)).map(note).collect()
    }

    fn failures_of_build(&self, running: &RunningSet, table: &Table) -> u64 {
        let offset = running.failure_offsets.get(&table.name).copied().unwrap_or(0);
        self.failures_of_nodes(table).saturating_add_signed(offset)
    }

    fn failures_of_nodes(&self, table: &Table) -> u64 {
        table.failure_points.iter().map(|node| self.flow.failures_in(node)).sum()
    }
}

fn sets_of(plan: &Plan) -> BTreeMap<u64, Arc<TableSet>> {
    let tables = plan.behaviours.keys().filter_map(|name| plan.table(name));
    tables.map(|table| (table.set.definition, table.set.clone())).collect()
}

fn failures_note(table: &str) -> String {
    format!("failures/{table}")
}
