//! The sink that stores a table's records as its rows.

use std::sync::Arc;

use bytes::Bytes;
use headrace_connector::{Delivery, Sink};
use headrace_core::{Entry, HostFault};
use headrace_plan::{RowKeys, Table};
use headrace_store::TableBuild;

use crate::runtime::Shared;

/// Rows are stored once this much has been gathered. A batch of large records may have far more, since
/// their content is on disk.
const STORE_BYTES: usize = 16 << 20;

pub(in crate::runtime) struct TableSink {
    shared: Arc<Shared>,
    table: Arc<Table>,
    keys: RowKeys,
}

impl Sink for TableSink {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        if let Err(fault) = self.write_all(&mut deliveries) {
            let reason = format!("cannot store its rows: {fault}");
            deliveries.iter_mut().for_each(|delivery| delivery.unavailable(&reason, None));
        }
    }
}

impl TableSink {
    pub fn new(shared: Arc<Shared>, table: Arc<Table>) -> Self {
        Self { keys: table.row_keys(), shared, table }
    }

    fn write_all(&mut self, deliveries: &mut [Delivery]) -> Result<(), HostFault> {
        let state = self.shared.lock();
        let Some(running) = state.tables.sets.get(&self.table.set.definition) else {
            return Ok(());
        };
        let build = running.build.clone();
        let (own, others): (Vec<_>, Vec<_>) =
            deliveries.iter_mut().partition(|it| running.lanes.contains(&it.session().lane()));
        // The other lanes have been withdrawn, unless their records come from the data directory.
        let lanes = if others.is_empty() { Vec::new() } else { state.flow.lane_statuses() };
        drop(state);
        self.store(&build, own)?;
        let is_replay = |delivery: &&mut Delivery| {
            let own = lanes.iter().find(|lane| lane.id == delivery.session().lane());
            own.is_some_and(|lane| !matches!(lane.entry, Entry::Source(_)))
        };
        self.take_replays(others.into_iter().filter(is_replay).collect())
    }

    fn store(&mut self, build: &TableBuild, mut all: Vec<&mut Delivery>) -> Result<(), HostFault> {
        let (mut changes, mut bytes) = (Vec::<(Bytes, Option<Bytes>)>::new(), 0);
        let apply = |changes: &mut Vec<(Bytes, Option<Bytes>)>| {
            let each = changes.iter_mut().map(|(key, content)| (&key[..], content.take()));
            build.apply(&self.table.name, each).map(|()| changes.clear())
        };
        for delivery in &mut all {
            let batch = delivery.batch().clone();
            for (row, key) in
                self.keys.of(&batch, delivery.session().now())?.into_iter().enumerate()
            {
                match key {
                    Ok(key) => {
                        let content = batch.get(row).content().load()?;
                        bytes += content.as_ref().map_or(0, |content| content.len());
                        changes.push((key, content.map(|content| content.into_owned().into())));
                    }
                    // A table gives each record one attempt, so no later record must wait for this one.
                    Err(error) => _ = delivery.refuse(row, error),
                }
                if bytes >= STORE_BYTES {
                    apply(&mut changes)?;
                    bytes = 0;
                }
            }
        }
        apply(&mut changes)?;
        all.into_iter().for_each(|delivery| delivery.written(0..delivery.batch().len()));
        Ok(())
    }

    /// A replayed record may be older than its key's row, and nothing in it tells. So it is not stored: the
    /// table is rebuilt, which reads the record again in its place.
    fn take_replays(&self, replays: Vec<&mut Delivery>) -> Result<(), HostFault> {
        if replays.is_empty() {
            return Ok(());
        }
        let build = self.shared.lock().rebuild(&self.shared.data, self.table.set.definition);
        let Some(build) = build else {
            replays
                .into_iter()
                .for_each(|it| it.unavailable("an edit is replacing the table", None));
            return Ok(());
        };
        // The next run goes on with the build if this one ends first.
        build.set_notes(Vec::new())?;
        tracing::info!(node = %self.table.name, "rebuilding the table: failures were replayed");
        replays.into_iter().for_each(|delivery| delivery.written(0..delivery.batch().len()));
        Ok(())
    }
}
