//! One transaction for each call, split in halves until a row that is refused stands alone.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use headrace_connector::units::Size;
use headrace_connector::{Delivery, Sink};
use headrace_core::{Record, RecordError};

use super::change::Change;
use super::table::{Table, TableName, TableTemplate};
use super::{Database, Fault};

/// A call that has settled something hands back the rest after this long, so a drain is not kept
/// waiting.
const TIME_SLICE: Duration = Duration::from_secs(2);

/// A transaction takes no further record once its records have this much content. Large content is
/// in files while it is queued, so the queue's bounds do not limit how much a call is given.
const TRANSACTION_SIZE: Size = Size::mib(16);

pub struct SqlSink {
    database: Box<dyn Database>,
    table: TableTemplate,
    key: Vec<String>,
    /// How many calls in a row were given more than a transaction takes. Each such call starts at
    /// the next delivery, so that one lane's large records cannot keep the other lanes waiting.
    full_calls: usize,
}

struct Item {
    delivery: usize,
    row: usize,
    change: Change,
}

/// Looked up anew for each call, so a table can be created or altered while the flow runs.
type Tables = HashMap<TableName, Rc<Table>>;

impl SqlSink {
    pub fn new(database: Box<dyn Database>, table: TableTemplate, key: Vec<String>) -> Self {
        Self { database, table, key, full_calls: 0 }
    }

    fn change(&mut self, record: Record<'_>, tables: &mut Tables) -> Result<Change, Fault> {
        let name = self.table.render(record);
        let name = name.map_err(|error| Fault::Refused(error.message.to_string()))?;
        if let Some(table) = tables.get(&name) {
            return Change::new(table.clone(), record);
        }
        let table = Rc::new(Table::new(name.clone(), self.database.describe(&name)?, &self.key)?);
        tables.insert(name, table.clone());
        Change::new(table, record)
    }

    /// The changes of each delivery, up to a row that later ones must not pass, and as many as
    /// fill a transaction. The rest stay queued.
    fn gather(&mut self, deliveries: &mut [Delivery]) -> Vec<Item> {
        let (mut items, mut tables, started) = (Vec::new(), Tables::new(), Instant::now());
        let (full_calls, mut size) = (std::mem::take(&mut self.full_calls), 0);
        deliveries.rotate_left(full_calls % deliveries.len().max(1));
        for (index, delivery) in deliveries.iter_mut().enumerate() {
            let batch = delivery.batch().clone();
            for (row, record) in batch.iter().enumerate() {
                if size >= TRANSACTION_SIZE.0 {
                    self.full_calls = full_calls + 1;
                    return items;
                }
                size += record.content().size();
                match self.change(record, &mut tables) {
                    Ok(change) => items.push(Item { delivery: index, row, change }),
                    Err(Fault::Refused(why)) => {
                        if delivery.refuse(row, RecordError::invalid(why)) {
                            break;
                        }
                    }
                    Err(Fault::Unavailable(reason)) => {
                        delivery.unavailable(&reason, None);
                        // One lane's missing table does not stop the others, but each try at a
                        // server that is down may take a whole timeout.
                        if started.elapsed() > TIME_SLICE {
                            return items;
                        }
                        break;
                    }
                }
            }
        }
        items
    }
}

impl Sink for SqlSink {
    fn another(&self) -> Option<Box<dyn Sink>> {
        Some(Box::new(Self::new(self.database.another()?, self.table.clone(), self.key.clone())))
    }

    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let items = self.gather(&mut deliveries);
        let mut halted = vec![false; deliveries.len()];
        let (started, mut settled) = (Instant::now(), false);
        // The earliest part is on top.
        let mut parts = vec![items.iter().collect::<Vec<_>>()];
        while let Some(mut part) = parts.pop() {
            part.retain(|item| !halted[item.delivery]);
            if part.is_empty() || (settled && started.elapsed() > TIME_SLICE) {
                continue;
            }
            let changes: Vec<_> = part.iter().map(|item| &item.change).collect();
            match (self.database.apply(&changes), &part[..]) {
                (Ok(()), _) => {
                    part.iter().for_each(|item| deliveries[item.delivery].written([item.row]));
                    settled = true;
                }
                (Err(Fault::Refused(why)), [item]) => {
                    let error = RecordError::invalid(why);
                    halted[item.delivery] = deliveries[item.delivery].refuse(item.row, error);
                    settled = true;
                }
                (Err(Fault::Refused(_)), _) => {
                    parts.push(part.split_off(part.len() / 2));
                    parts.push(part);
                }
                (Err(Fault::Unavailable(reason)), _) => {
                    return deliveries.iter_mut().for_each(|each| each.unavailable(&reason, None));
                }
            }
        }
    }
}
