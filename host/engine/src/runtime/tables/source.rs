//! The thread of a source that feeds tables, which makes one pass after another.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Intake, PassEnd, Phase, Source, TablePass, TableSource};
use headrace_core::{Finished, HostFault, LaneId, LaneSetup, Position};
use headrace_plan::TableSet;
use headrace_store::TableBuild;

use super::RunningSet;
use crate::runtime::Shared;
use crate::runtime::state::State;

/// The rest after a pass that ended in an error.
const RETRY: Duration = Duration::from_secs(5);

pub(in crate::runtime) struct TableFeed {
    pub shared: Arc<Shared>,
    pub name: Arc<str>,
    pub set: Arc<TableSet>,
    pub source: Box<dyn TableSource>,
}

struct Pass<'a> {
    feed: &'a TableFeed,
    intake: &'a Arc<dyn Intake>,
    number: u64,
    build: Arc<TableBuild>,
    lanes: RefCell<Vec<LaneId>>,
}

impl Source for TableFeed {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        while !is_stopping(&*intake) {
            match self.next_pass(&intake) {
                Some(pass) => pass.run(),
                None => intake.wait(None),
            }
        }
        Ok(())
    }
}

impl TableFeed {
    fn next_pass<'a>(&'a self, intake: &'a Arc<dyn Intake>) -> Option<Pass<'a>> {
        let state = self.shared.lock();
        let running = state.tables.sets.get(&self.set.definition)?;
        let (number, build) = (running.pass?, running.build.clone());
        Some(Pass { feed: self, intake, number, build, lanes: RefCell::default() })
    }
}

impl Pass<'_> {
    fn run(self) {
        let TableFeed { shared, name, set, source } = self.feed;
        let end = source.read(&self);
        let lanes = self.lanes.take();
        self.intake.withdraw(&lanes);
        if let Some(running) = shared.lock().tables.sets.get_mut(&set.definition) {
            running.lanes.retain(|lane| !lanes.contains(lane));
        }
        match end {
            Ok(PassEnd::Interrupted) => {}
            Ok(PassEnd::Outdated(cause)) => {
                let mut state = shared.lock();
                if self.running(&state).is_some() {
                    state.rebuild(&shared.data, set.definition);
                    drop(state);
                    let cause = shared.secrets.mask(Some(name), &cause);
                    for table in &set.tables {
                        tracing::info!(node = %table, "rebuilding the table: {cause}");
                    }
                }
            }
            Err(error) => {
                self.intake.waiting_for(Some(&format!("{error:#}")));
                let until = Instant::now() + RETRY;
                while !self.is_over() && Instant::now() < until {
                    self.intake.wait(Some(until.saturating_duration_since(Instant::now())));
                }
            }
        }
    }

    /// The set, if this is still its pass.
    fn running<'a>(&self, state: &'a State) -> Option<&'a RunningSet> {
        let running = state.tables.sets.get(&self.feed.set.definition);
        running.filter(|running| running.pass == Some(self.number))
    }

    fn place_note(&self) -> String {
        format!("place/{}", self.feed.name)
    }
}

impl TablePass for Pass<'_> {
    fn intake(&self) -> &Arc<dyn Intake> {
        self.intake
    }

    fn open(&self, name: &str, start: Position) -> LaneId {
        let setup = LaneSetup { finished: Finished::before(start), ..LaneSetup::default() };
        let lane = self.intake.open(name, setup);
        let mut state = self.feed.shared.lock();
        match state.tables.sets.get_mut(&self.feed.set.definition) {
            Some(running) if running.pass == Some(self.number) => _ = running.lanes.insert(lane),
            _ => state.withdraw(lane),
        }
        self.lanes.borrow_mut().push(lane);
        lane
    }

    fn place(&self) -> Option<Vec<u8>> {
        self.build.note(&self.place_note())
    }

    fn save_place(&self, place: &[u8]) -> Result<(), HostFault> {
        let state = self.feed.shared.lock();
        // The next pass reads again what this one has not saved, and may be for another build.
        let Some(running) = self.running(&state) else { return Ok(()) };
        let mut notes = state.failure_notes(running);
        drop(state);
        notes.push((self.place_note(), place.to_vec()));
        self.build.set_notes(notes)
    }

    fn loaded(&self) {
        let TableFeed { shared, name, set, .. } = self.feed;
        let mut state = shared.lock();
        if self.running(&state).is_none() {
            return;
        }
        let is_whole = state.note_loaded(set.definition, name);
        drop(state);
        for table in set.tables.iter().filter(|_| is_whole) {
            let rows = self.build.rows(table);
            let unit = if rows == 1 { "row" } else { "rows" };
            tracing::info!(node = %table, "the table has loaded, with {rows} {unit}");
        }
        self.intake.exhausted();
    }

    fn is_over(&self) -> bool {
        is_stopping(&**self.intake) || self.running(&self.feed.shared.lock()).is_none()
    }
}

fn is_stopping(intake: &dyn Intake) -> bool {
    matches!(intake.phase(), Phase::Stopping { .. })
}
