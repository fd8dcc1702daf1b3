//! The jobs, their input, and what must come out of each.

use std::hash::BuildHasher;

use anyhow::Result;
use clap::ValueEnum;
use foldhash::quality::FixedState;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord};

use super::loops::{plain, reshaping::LEAST_AMOUNT};
use crate::rig::{Order, RECORD};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Job {
    /// Write each record as it is
    Copy,
    /// Parse JSON, drop a tenth of the orders, and write three fields
    Reshape,
    /// Reshape, then drop the orders whose id was seen within an hour
    Orders,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    AtLeastOnce,
    ExactlyOnce,
}

/// What the command line calls a value.
pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

/// One record in so many repeats an earlier order.
const REPEAT_EVERY: u64 = 20;
/// One record in so many has a header: enough to show that headers are kept.
const HEADER_EVERY: u64 = 100;

/// A record of the input.
pub struct Input {
    /// Its order's id, so that equal orders share a partition.
    key: String,
    value: String,
    header: Option<&'static str>,
    timestamp: i64,
    order: Order,
    is_repeat: bool,
}

impl Input {
    pub fn new(number: u64, timestamp: i64) -> Self {
        let is_repeat = number % REPEAT_EVERY == REPEAT_EVERY - 1;
        // From halfway back, so that most must be looked up in stored state. That number is even,
        // and so is no repeat itself.
        let order = Order::new(if is_repeat { number / 4 * 2 } else { number });
        let header = number.is_multiple_of(HEADER_EVERY).then_some("sampled");
        let (key, value) = (format!("{:016x}", order.id), order.json(RECORD));
        Self { key, value, header, timestamp, order, is_repeat }
    }

    pub fn send(&self, producer: &BaseProducer, topic: &str) -> Result<()> {
        let mut record = BaseRecord::to(topic).timestamp(self.timestamp);
        (record.key, record.payload) = (Some(self.key.as_bytes()), Some(self.value.as_bytes()));
        record.headers =
            self.header.map(|key| OwnedHeaders::new().insert(Header { key, value: Some(key) }));
        plain::send(producer, record)
    }

    /// Adds what the job must make of it. This shares no code with any contender.
    pub fn expect(&self, job: Job, digest: &mut Digest) {
        let (id, Order { user, amount, .. }) = (&self.key, self.order);
        let value = match job {
            Job::Copy => &self.value,
            _ if amount < LEAST_AMOUNT => return,
            Job::Orders if self.is_repeat => return,
            _ => &format!(r#"{{"id":"{id}","user":{user},"amount":{amount}}}"#),
        };
        let headers = self.header.map(|text| (text.as_bytes(), text.as_bytes()));
        digest.add(id.as_bytes(), value.as_bytes(), self.timestamp, headers);
    }
}

/// Stands for some records, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub records: u64,
    sum: u64,
}

impl Digest {
    pub fn add<'a>(
        &mut self,
        key: &[u8],
        value: &[u8],
        timestamp: i64,
        headers: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        let hasher = FixedState::default();
        let hash = hasher.hash_one((key, value, timestamp));
        let hash = headers.into_iter().fold(hash, |hash, header| hasher.hash_one((hash, header)));
        self.records += 1;
        self.sum = self.sum.wrapping_add(hash);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn digest(inputs: impl Iterator<Item = (u64, i64)>) -> Digest {
        let mut digest = Digest::default();
        inputs.for_each(|(number, at)| Input::new(number, at).expect(Job::Copy, &mut digest));
        digest
    }

    #[test]
    fn a_record_is_a_repeat_exactly_when_its_key_came_before() {
        let mut seen = HashSet::new();
        for input in (0..10_000).map(|number| Input::new(number, 1)) {
            assert_eq!(input.value.len(), RECORD);
            assert_eq!(input.is_repeat, !seen.insert(input.key));
        }
        assert_eq!(seen.len(), 9_500);
    }

    #[test]
    fn a_digest_ignores_order_and_nothing_else() {
        let of = |inputs: [(u64, i64); 2]| digest(inputs.into_iter());
        assert_eq!(of([(1, 1), (2, 1)]), of([(2, 1), (1, 1)]));
        assert_ne!(of([(1, 1), (2, 1)]), of([(1, 1), (1, 1)]));
        assert_ne!(of([(1, 1), (2, 1)]), of([(1, 1), (2, 2)]));

        let mut bare = Digest::default();
        Input { header: None, ..Input::new(0, 1) }.expect(Job::Copy, &mut bare);
        assert_ne!(bare, digest([(0, 1)].into_iter()));
    }
}
