//! A checked table, and the rule by which records become its rows.

use std::sync::Arc;

use bytes::Bytes;
use headrace_connector::units::Size;
use headrace_core::{
    Batch, Content, Ending, HostFault, MemoryState, NodeSpec, Processor, Record, RecordError, Role,
    Session, Shortage, Time,
};

use crate::{Instances, Version};

/// A row is read into memory whole, and a session must have room for it within `limits.output`.
const LARGEST_ROW: Size = Size::mib(16);
/// Each output of the plugin that runs a `key` filter has a time of this length before the key.
const TIME_BYTES: usize = 8;

/// Tables that share a source, and all their sources. They are loaded and rebuilt together.
#[derive(Debug, PartialEq, Eq)]
pub struct TableSet {
    /// A digest of all that is written about the tables and the nodes before them, and of those nodes'
    /// plugins. Rows that were built under another digest are of no use.
    pub definition: u64,
    pub sources: Vec<Arc<str>>,
    pub tables: Vec<Arc<str>>,
}

pub struct Table {
    pub name: Arc<str>,
    pub set: Arc<TableSet>,
    /// The nodes in which a record that fails is lost to this table. The table is one of them.
    pub failure_points: Vec<Arc<str>>,
    /// Whether its readers treat its rows as sensitive.
    pub(crate) is_sensitive: bool,
    /// What runs its `key` filter, if it has one.
    pub(crate) key: Option<Arc<Version>>,
}

/// Finds the row that each record of one table sets or deletes.
pub struct RowKeys {
    filter: Option<Box<dyn Processor>>,
    spec: NodeSpec,
    is_sensitive: bool,
}

/// The key of the row that a record sets or deletes, or why the record fails.
pub type RowKey = Result<Bytes, RecordError>;

impl Table {
    /// An instance for one thread.
    pub fn row_keys(&self) -> RowKeys {
        RowKeys {
            filter: self.key.as_ref().map(|version| version.processor()),
            spec: NodeSpec::new(&self.name, Role::Processor),
            is_sensitive: self.is_sensitive,
        }
    }
}

impl RowKeys {
    /// One answer for each record.
    pub fn of(&mut self, batch: &Batch, now: Time) -> Result<Vec<RowKey>, HostFault> {
        let mut keys: Vec<_> = batch.iter().map(|record| self.without_filter(record)).collect();
        let mut rest: Vec<_> = (0..keys.len()).filter(|&row| keys[row].is_none()).collect();
        // A trap may be the fault of any record in the session, so it is narrowed down by halves.
        let mut most = usize::MAX;
        while let Some(filter) = self.filter.as_deref_mut().filter(|_| !rest.is_empty()) {
            let rows = &rest[..most.min(rest.len())];
            let (inputs, state) = (batch.select(rows.iter().copied()), MemoryState::default());
            let report =
                Session::detached(self.spec.clone(), inputs, Arc::new(state), now).run(filter);
            for (input, output) in report.settled().zip(report.outputs(0).iter()) {
                let content = output.content().load()?.unwrap_or_default();
                keys[rows[input]] = Some(Ok(Bytes::copy_from_slice(&content[TIME_BYTES..])));
            }
            for (input, error) in report.failed() {
                keys[rows[input]] = Some(Err(error.clone()));
            }
            match (report.ending(), rows) {
                (Ending::Fault(fault), _) | (Ending::Shortage(Shortage::NoRoom(fault)), [_]) => {
                    return Err(fault.clone());
                }
                (Ending::Shortage(Shortage::NoRoom(_)), _) => most = rows.len() / 2,
                (Ending::Shortage(Shortage::Displaced), _) => {}
                (Ending::Error(error) | Ending::Trap(error), &[row]) => {
                    keys[row] = Some(Err(error.clone()));
                }
                (Ending::Error(_) | Ending::Trap(_), _) => most = rows.len() / 2,
                (Ending::Returned, _) => most = most.saturating_mul(2),
            }
            rest.retain(|&row| keys[row].is_none());
        }
        Ok(keys.into_iter().flatten().collect())
    }

    /// The answer for a record, unless that takes the filter.
    fn without_filter(&self, record: Record<'_>) -> Option<RowKey> {
        let (size, is_tombstone) =
            (Size(record.content().size()), record.content() == Content::Null);
        let cause = match record.key() {
            _ if size > LARGEST_ROW => {
                format!("the record has {size}, and a table's row can have {LARGEST_ROW} at most")
            }
            _ if record.is_sensitive() && !self.is_sensitive && !is_tombstone => {
                "the record is sensitive, and the table's readers would show it: give the table \
                 `sensitive: true`"
                    .to_owned()
            }
            _ if self.filter.is_some() && !is_tombstone => return None,
            Some(key) => return Some(Ok(Bytes::copy_from_slice(key))),
            None if is_tombstone => "the tombstone has no key, so it names no row".to_owned(),
            None => "the record has no key: give the table a `key`, such as `key: .id`".to_owned(),
        };
        Some(Err(RecordError::invalid(cause)))
    }
}
