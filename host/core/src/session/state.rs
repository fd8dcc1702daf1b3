//! State, as one session sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{Abort, Decision, ITEM_COST, Session, Status, require};
use crate::state::{Table, scan_range};
use crate::{Column, HostFault, Mark, Write, WriteList};

const MAX_KEY: usize = 4 * 1024;
const MAX_VALUE: usize = 1024 * 1024;
const MAX_PAGE_ENTRIES: usize = 1000;
const MAX_PAGE_BYTES: usize = 4 * 1024 * 1024;
/// Keys are looked up this many at a time, so that large values are refused before they pile up.
const GET_STRIDE: usize = 256;

#[derive(Default)]
pub(super) struct Staged {
    /// Each write and the input that it was made for.
    pub all: Vec<(u32, Write)>,
    /// Where the writes to each key are in `all`, for its first `indexed` entries, less those of
    /// failed inputs. No list is empty. It is brought up to date by reads, so a session that reads
    /// first and then writes never pays for it.
    index: BTreeMap<Bytes, Vec<usize>>,
    indexed: usize,
    /// How many inputs had failed by then.
    failures: usize,
    has_room: bool,
}

impl Staged {
    fn catch_up(&mut self, status: &[Status], failures: usize) {
        let stands = |at: usize| status[self.all[at].0 as usize].decision != Some(Decision::Failed);
        if std::mem::replace(&mut self.failures, failures) < failures {
            self.index.retain(|_, places| {
                places.retain(|&at| stands(at));
                !places.is_empty()
            });
        }
        for at in (self.indexed..self.all.len()).filter(|&at| stands(at)) {
            self.index.entry(self.all[at].1.key.clone()).or_default().push(at);
        }
        self.indexed = self.all.len();
    }

    fn latest(&self, places: &[usize]) -> &Write {
        &self.all[places[places.len() - 1]].1
    }

    /// Keeps the writes of these inputs only.
    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        let before = self.all.len();
        self.all.retain(|(input, _)| keep(*input));
        // They share an allocation with those that went, which the budget no longer counts.
        if self.all.len() < before {
            for (_, Write { key, value, .. }) in &mut self.all {
                [key]
                    .into_iter()
                    .chain(value)
                    .for_each(|bytes| *bytes = Bytes::copy_from_slice(bytes));
            }
        }
    }
}

/// The writes of a session that has closed.
#[derive(Default)]
pub(crate) struct SessionWrites {
    pub list: WriteList,
    /// For each write, the input that it was made for.
    pub inputs: Vec<u32>,
    /// The same numbers in order. They are sorted here, so that the flow need not do it under its lock.
    pub sorted_inputs: Vec<u32>,
}

impl From<Staged> for SessionWrites {
    fn from(Staged { all, .. }: Staged) -> Self {
        let inputs: Vec<_> = all.iter().map(|(input, _)| *input).collect();
        let mut sorted_inputs = inputs.clone();
        sorted_inputs.sort_unstable();
        Self { list: all.into_iter().map(|(_, write)| write).collect(), inputs, sorted_inputs }
    }
}

impl Session {
    pub fn state_get(&mut self, keys: &Column) -> Result<Column, Abort> {
        let table = self.table("get")?;
        keys.allow_marks(&[]).map_err(|cause| Abort::malformed("state.get: keys", cause))?;
        self.check_room(keys.bytes() + keys.len() * ITEM_COST)?;
        self.writes.catch_up(&self.status, self.errors.len());

        let now_ms = self.offer.now.as_millis();
        let keys: Vec<&[u8]> = keys.iter().flatten().collect();
        let mut values = Column::with_capacity(keys.len(), 0);
        for keys in keys.chunks(GET_STRIDE) {
            for (key, committed) in keys.iter().zip(table.get(keys, now_ms)?) {
                let places = self.writes.index.get(*key);
                let own = places.map(|places| self.writes.latest(places));
                let value = own.map_or(committed.as_ref(), |write| write.value_at(now_ms));
                values.push(value.map(|value| &value[..]));
                self.check_room(values.bytes())?;
            }
        }
        Ok(values)
    }

    pub fn state_put(
        &mut self,
        inputs: &[u32],
        keys: Column,
        values: Column,
        ttl_ms: &[u64],
    ) -> Result<(), Abort> {
        let table = self.table("put")?;
        let count = inputs.len();
        require!(
            keys.len() == count && values.len() == count && [0, count].contains(&ttl_ms.len()),
            "state.put: its lists differ in length"
        );
        keys.allow_marks(&[]).map_err(|cause| Abort::malformed("state.put: keys", cause))?;
        values
            .allow_marks(&[Mark::Null])
            .map_err(|cause| Abort::malformed("state.put: values", cause))?;
        self.spend(keys.bytes() + values.bytes() + count * ITEM_COST)?;
        if !self.writes.has_room && values.iter().any(|value| value.is_some()) {
            let limit = self.offer.node.settings.limits.state;
            if table.exceeds(limit, self.offer.now.as_millis()) {
                return Err(HostFault(format!(
                    "its state has reached limits.state ({limit} bytes)"
                ))
                .into());
            }
            self.writes.has_room = true;
        }

        let now_ms = self.offer.now.as_millis();
        for (row, (key, value)) in shared(keys).zip(shared(values)).enumerate() {
            self.name_input("state.put", inputs[row])?;
            let key = key.unwrap_or_default();
            require!(key.len() <= MAX_KEY, "state.put: a key is longer than {MAX_KEY} bytes");
            require!(
                value.as_ref().is_none_or(|value| value.len() <= MAX_VALUE),
                "state.put: a value is longer than {MAX_VALUE} bytes"
            );
            let ttl = ttl_ms.get(row).copied().filter(|&ttl| ttl > 0);
            let expires_ms = ttl.map(|ttl| now_ms.saturating_add_unsigned(ttl));
            self.writes.all.push((inputs[row], Write { key, value, expires_ms }));
        }
        Ok(())
    }

    /// Returns keys and values. They are empty only at the end of the scan.
    pub fn state_scan(
        &mut self,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: u32,
    ) -> Result<(Column, Column), Abort> {
        let table = self.table("scan")?;
        self.writes.catch_up(&self.status, self.errors.len());
        let now_ms = self.offer.now.as_millis();
        let limit = (limit as usize).min(MAX_PAGE_ENTRIES);
        let (mut keys, mut values) = (Column::default(), Column::default());
        let mut after = after.map(Bytes::copy_from_slice);
        while keys.is_empty() && limit > 0 {
            let mut page = table.scan(prefix, after.as_deref(), limit, now_ms)?;
            let own = scan_range(&self.writes.index, prefix, after.as_deref());
            let own = own.map(|(_, places)| self.writes.latest(places));
            Table::overlay(&mut page, own, limit, now_ms);
            let Some((last, _)) = page.last_key_value() else { break };
            after = Some(last.clone());
            for (key, value) in page.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
            {
                if values.bytes() < MAX_PAGE_BYTES {
                    keys.push(Some(key));
                    values.push(Some(value));
                }
            }
        }
        Ok((keys, values))
    }

    fn table(&self, call: &str) -> Result<Arc<Table>, Abort> {
        self.offer.table.clone().ok_or_else(|| {
            Abort::Contract(format!(
                "state.{call}: configure did not say that the plugin is stateful"
            ))
        })
    }
}

/// The rows of a column, all sharing its one allocation.
fn shared(column: Column) -> impl Iterator<Item = Option<Bytes>> {
    let spans: Vec<_> =
        (0..column.len()).map(|row| column.get(row).map(|_| column.span(row))).collect();
    let data = Bytes::from(column.into_parts().0);
    spans.into_iter().map(move |span| span.map(|span| data.slice(span)))
}
