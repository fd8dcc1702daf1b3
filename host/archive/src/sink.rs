//! The sink's own thread, which checks records and spools them. It never waits for the destination.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use headrace_connector::units::Size;
use headrace_connector::{Context, Delivery, Sink, Stager};
use headrace_datafiles::Checker;

use crate::folders::Folders;
use crate::layout::{Layout, Unencoded};
use crate::spool::Run;
use crate::stager::ArchiveStager;
use crate::store::Store;

/// The most that is gathered in memory for one delivery, whose records may be large ones on disk.
const GATHERED: usize = 16 << 20;

pub struct ArchiveSink {
    stager: ArchiveStager,
    layout: Arc<Layout>,
    checker: Option<Checker>,
    folders: Folders,
    scratch: PathBuf,
}

impl ArchiveSink {
    pub fn new(
        store: Arc<dyn Store>,
        layout: Arc<Layout>,
        folders: Folders,
        size: Size,
        context: &Context,
    ) -> Self {
        let (node, spools) = (context.node.clone(), Arc::default());
        let stager = ArchiveStager { node, store, spools, size: size.0 };
        Self {
            stager,
            checker: layout.checker(),
            layout,
            folders,
            scratch: context.scratch.clone(),
        }
    }

    fn spool(&mut self, delivery: &mut Delivery) {
        let (batch, place) = (delivery.batch().clone(), delivery.session().roll_place());
        let (mut runs, mut run_of) = (Vec::<Run>::new(), HashMap::<String, usize>::default());
        let (mut rows, mut bytes, mut index) = (Vec::with_capacity(batch.len()), 0, 0);
        for (row, record) in batch.iter().enumerate() {
            let pushed = self.folders.of(record).map_err(Unencoded::Refused).and_then(|folder| {
                if runs.get(index).is_none_or(|run| !is_same(&run.folder, folder)) {
                    index = run_of.get(folder).copied().unwrap_or(runs.len());
                }
                if index == runs.len() {
                    run_of.insert(folder.to_owned(), index);
                    runs.push(Run::new(folder));
                }
                let encode = |out: &mut _| self.layout.encode(record, self.checker.as_mut(), out);
                runs[index].push(place.next + rows.len() as u64, encode)
            });
            let must_stop = match pushed {
                Ok(length) => {
                    rows.push(row);
                    bytes += length;
                    bytes >= GATHERED
                }
                Err(Unencoded::Refused(error)) => delivery.refuse(row, error),
                Err(Unencoded::Unreadable(error)) => {
                    delivery.unavailable(&format!("cannot read a record's content: {error}"), None);
                    true
                }
            };
            if must_stop {
                break;
            }
        }

        let spool = self.stager.spools.of(delivery.session().lane());
        match spool.lock().append(place, runs, &self.layout, (&self.scratch, self.stager.size)) {
            Ok(is_full) => {
                delivery.written(rows);
                if is_full {
                    delivery.ask_for_roll();
                }
            }
            Err(error) => {
                let reason = format!("cannot keep open files in the data directory: {error}");
                delivery.unavailable(&reason, None);
            }
        }
    }
}

/// With no `folders`, both are empty, and glibc's `memcmp` is very slow on an empty string's dangling pointer.
fn is_same(one: &str, other: &str) -> bool {
    if one.is_empty() { other.is_empty() } else { one == other }
}

impl Sink for ArchiveSink {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        deliveries.into_iter().for_each(|mut delivery| self.spool(&mut delivery));
    }

    fn stager(&mut self, previous: Option<&dyn Stager>) -> Option<Arc<dyn Stager>> {
        let previous = previous.and_then(|it| (it as &dyn Any).downcast_ref::<ArchiveStager>());
        if let Some(previous) = previous {
            self.stager.spools = previous.spools.clone();
        }
        Some(Arc::new(self.stager.clone()))
    }
}
