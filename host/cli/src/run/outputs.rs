//! What became of a node's records. The closing table, the status and the metrics all count from here.

use std::collections::BTreeMap;

use headrace_core::{FAILURE, NodeStatus, SUCCESS};
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Outputs {
    /// Every relationship is here: `failure` too, and any that the node used before a reload.
    pub sent: BTreeMap<String, Sent>,
    /// Settled with no output.
    pub removed: u64,
    /// The records that ended here on purpose: the removed ones, and those of a relationship that
    /// nothing reads. Failures are not among them, since they count as failed.
    pub dropped: u64,
    /// The ticks that ended in an error or a trap. They count as failed, though they reach no `failure`.
    #[serde(default)]
    pub failed_ticks: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sent {
    pub records: u64,
    pub bytes: u64,
    /// Those of the records that nothing read.
    pub dropped: u64,
}

impl Outputs {
    pub fn of(NodeStatus { spec, stats, .. }: &NodeStatus) -> Self {
        let names = spec.relationships.iter().chain(stats.sent.keys()).map(|name| &**name);
        let sent = names.chain([FAILURE]).map(|name| {
            let headrace_core::Sent { records, bytes, dropped } =
                stats.sent.get(name).copied().unwrap_or_default();
            (name.to_owned(), Sent { records, bytes, dropped })
        });
        Self {
            sent: sent.collect(),
            removed: stats.removed,
            dropped: stats.dropped(),
            failed_ticks: stats.failed_ticks,
        }
    }

    /// The records that went on or were written, that were dropped, and that failed.
    pub fn totals(&self) -> [u64; 3] {
        let out = self.own().map(|(_, sent)| sent.records - sent.dropped).sum();
        [out, self.dropped, self.failures().records + self.failed_ticks]
    }

    /// The rows that a table has under the node's own, each with a label and with cells for the
    /// columns of [`totals`](Self::totals). There are none if they would only repeat the totals.
    pub fn rows(&self) -> Vec<(String, [String; 3])> {
        let is_plain = self.own().all(|(name, _)| name == SUCCESS);
        if is_plain && self.dropped + self.failures().dropped + self.failed_ticks == 0 {
            return Vec::new();
        }
        let row = |label: &str, cells: [Option<u64>; 3]| {
            let cell = |count: Option<u64>| count.map(|count| HumanCount(count).to_string());
            (format!("  {label}"), cells.map(|count| cell(count).unwrap_or_default()))
        };
        let any = |count: u64| (count > 0).then_some(count);
        let own = self.own().map(|(name, &Sent { records, dropped, .. })| {
            let out = (records > dropped || dropped == 0).then_some(records - dropped);
            row(name, [out, any(dropped), None])
        });
        let removed = any(self.removed).map(|count| row("(no output)", [None, Some(count), None]));
        let lost = any(self.failures().dropped);
        let lost = lost.map(|count| row("failure (dropped)", [None, None, Some(count)]));
        let ticks = any(self.failed_ticks).map(|count| row("(ticks)", [None, None, Some(count)]));
        own.chain(removed).chain(lost).chain(ticks).collect()
    }

    /// All relationships but `failure`, with `success` first.
    fn own(&self) -> impl Iterator<Item = (&String, &Sent)> {
        let others = self.sent.iter().filter(|(name, _)| ![SUCCESS, FAILURE].contains(&&***name));
        self.sent.get_key_value(SUCCESS).into_iter().chain(others)
    }

    fn failures(&self) -> Sent {
        self.sent.get(FAILURE).copied().unwrap_or_default()
    }
}
