//! Copies of sessions, for trying another version of a node on what the running one was given.
//!
//! A session that is made from a copy belongs to no flow, so nothing of it can commit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::{DeliveryTerms, Fate, Histories, Offer, Report, Session};
use crate::state::{PastState, Table};
use crate::{
    Batch, Blobs, Ending, Flow, HostFault, LaneId, LaneName, MemoryState, NodeSpec, Parents,
    RecordError, Rows, Scope, SessionId, StateStore, Time, Write, WriteList, Writes,
};

/// Is shown each session of one node by whatever drives the flow.
pub trait Mirror: Send + Sync {
    /// Called before the session runs, and under the flow's lock, so it must be quick. What it returns
    /// is called on the same thread, without the lock, before the flow gets the report.
    fn begin(self: Arc<Self>, flow: &Flow, session: &mut Session) -> OnReport;
}

pub type OnReport = Box<dyn FnOnce(&Report)>;

/// The tables that a session may read, by name.
pub type NamedRows = Vec<(Arc<str>, Arc<dyn Rows>)>;

/// All that a session was given.
pub struct SessionCopy {
    /// The version of the node that the real session ran on.
    pub node: Arc<NodeSpec>,
    pub lane_name: LaneName,
    pub now: Time,
    pub batch: Batch,
    pub tables: NamedRows,
    /// The real session had less time than `limits.time`, so its timeout is no record's failure.
    pub had_cutoff: bool,
    id: SessionId,
    lane: LaneId,
    history: Histories,
    blobs: Arc<dyn Blobs>,
    node_mark: Option<i64>,
    state: Option<Arc<PastState>>,
}

/// State that belongs to no flow, and whose writes are kept in memory.
pub struct ScratchState {
    table: Arc<Table>,
    /// Whether the table's store may be written.
    owns_store: bool,
}

impl ScratchState {
    /// State that begins as `store`, which is only read. It keeps every write, so it is for a few sessions.
    pub fn over(store: Arc<dyn StateStore>) -> Self {
        let table = Arc::new(Table::new(Scope { node: "".into(), lane: "".into() }, store));
        Self { table, owns_store: false }
    }

    /// State that begins empty. It keeps only each key's latest write.
    pub fn empty() -> Self {
        Self { owns_store: true, ..Self::over(Arc::new(MemoryState::default())) }
    }

    pub fn write(&self, writes: &WriteList) {
        if self.owns_store {
            let writes = Writes { scope: self.table.scope.clone(), writes: writes.clone() };
            self.table.store.store(&[writes], 0).expect("state in memory takes every write");
        } else {
            self.table.commit(writes);
        }
    }
}

impl Session {
    /// Call it before the session runs. `tables` are those that the copy may read.
    pub(crate) fn copy(&mut self, mut tables: NamedRows) -> SessionCopy {
        let offer = &mut self.offer;
        for (name, rows) in &mut tables {
            *rows = Arc::new(RememberedRows::new(rows.clone()));
            if let Some((_, own)) = offer.rows.iter_mut().find(|(own, _)| own == name) {
                *own = rows.clone();
            }
        }
        let past = |table| Arc::new(PastState::new(table, offer.now.as_millis()));
        SessionCopy {
            node: offer.node.clone(),
            lane_name: offer.lane_name.clone(),
            now: offer.now,
            batch: Batch::clone(&offer.batch),
            tables,
            had_cutoff: offer.cutoff.is_some(),
            id: offer.id,
            lane: offer.lane,
            history: Histories { ids: offer.history.ids.clone(), runs: offer.history.runs.clone() },
            blobs: offer.blobs.clone(),
            node_mark: offer.node_mark,
            state: offer.table.clone().map(past),
        }
    }
}

impl SessionCopy {
    /// The node's state in this lane, as it was when the real session began.
    pub fn state(&self) -> Arc<dyn StateStore> {
        match &self.state {
            Some(past) => past.clone(),
            None => Arc::new(MemoryState::default()),
        }
    }

    /// Whether that state can no longer be read, because the flow is too far ahead.
    pub fn has_lost_state(&self) -> bool {
        self.state.as_ref().is_some_and(|past| past.is_lost())
    }

    /// A session of `node` with these rows of the batch, which are in order.
    pub fn session(
        &self,
        node: &Arc<NodeSpec>,
        rows: &[usize],
        state: &ScratchState,
        tables: &NamedRows,
    ) -> Session {
        Session::new(Offer {
            id: self.id,
            node: node.clone(),
            lane: self.lane,
            lane_name: self.lane_name.clone(),
            now: self.now,
            batch: self.batch.select(rows.iter().copied()).into(),
            history: self.history.select(rows),
            needs_fresh: false,
            table: node.stateful.then(|| state.table.clone()),
            rows: tables.clone(),
            blobs: self.blobs.clone(),
            marks_forks: false,
            terms: DeliveryTerms::default(),
            node_mark: self.node_mark,
            input_terms: None,
            cutoff: None,
            trial: None,
        })
    }
}

/// Gives the same answer for a key each time, although the table goes on changing.
pub struct RememberedRows {
    rows: Arc<dyn Rows>,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    by_key: BTreeMap<Bytes, Option<Bytes>>,
    weight: usize,
}

impl RememberedRows {
    /// Beyond so many bytes no more is remembered, since a guest may look up keys without end.
    const MAX_WEIGHT: usize = 16 << 20;

    pub fn new(rows: Arc<dyn Rows>) -> Self {
        Self { rows, answers: Mutex::default() }
    }

    /// The rows that have been found so far.
    pub fn found(&self) -> Vec<(Bytes, Bytes)> {
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        answers.by_key.iter().filter_map(|(key, row)| Some((key.clone(), row.clone()?))).collect()
    }

    fn get_one(&self, key: &[u8]) -> Result<Option<Bytes>, HostFault> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(row) = answers.by_key.get(key) {
            return Ok(row.clone());
        }
        let row = self.rows.get(&[key])?.remove(0);
        if answers.weight < Self::MAX_WEIGHT {
            answers.weight += 128 + key.len() + row.as_ref().map_or(0, Bytes::len);
            answers.by_key.insert(Bytes::copy_from_slice(key), row.clone());
        }
        Ok(row)
    }
}

impl Rows for RememberedRows {
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, HostFault> {
        keys.iter().map(|key| self.get_one(key)).collect()
    }
}

/// What a session made of its inputs, apart from the report that the flow consumes.
pub struct SessionResults {
    /// The inputs that were settled, in order.
    pub settled: Vec<usize>,
    /// The inputs that are known to have failed in this attempt, each with its error.
    pub failed: Vec<(usize, RecordError)>,
    /// The records for each relationship, by its index, or by `None` for a remainder.
    pub outputs: Vec<(Option<usize>, Batch, Parents)>,
    /// Each write and the input that it was made for.
    pub writes: Vec<(u32, Write)>,
    /// The guest has more to do for the mark tick among its inputs.
    pub wants_tick_again: bool,
}

impl Report {
    pub fn results(&self) -> SessionResults {
        let mut failed: Vec<_> = self.failed().map(|(row, error)| (row, error.clone())).collect();
        // A trap is the doing of a record only if that was alone, and the instance was fresh.
        match (&self.fates[..], &self.ending) {
            ([Fate::Suspect], Ending::Error(error)) => failed.push((0, error.clone())),
            ([Fate::Suspect], Ending::Trap(error)) if self.fresh => failed.push((0, error.clone())),
            _ => {}
        }
        let outputs = self.outputs.iter().map(|it| (Some(it.relationship), it));
        let outputs = outputs.chain(self.remainder.iter().map(|it| (None, it)));
        SessionResults {
            settled: self.settled().collect(),
            failed,
            outputs: outputs.map(|(to, it)| (to, it.batch.clone(), it.parents.clone())).collect(),
            writes: self.writes.inputs.iter().copied().zip(self.writes().iter().cloned()).collect(),
            wants_tick_again: self.wants_tick_again,
        }
    }
}
