//! What a query must write, as DuckDB works it out from the same events.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::Query;
use crate::duckdb::duckdb;
use crate::kafka::contender::Contender;
use crate::kafka::job::name;
use crate::kafka::topics::Sink;
use crate::rig::{Rig, repository};

/// For the hash of each value, how often it may come out.
pub struct Expected(HashMap<u64, Times>);

#[derive(Clone, Copy, Default)]
struct Times {
    least: u32,
    most: u32,
}

impl Expected {
    pub fn of(rig: &Rig, query: Query, contender: Contender) -> Result<Self> {
        // Kafka Streams needs a longer grace than Headrace's 4 seconds: 30 seconds, and 60 in each of q5's two windows.
        // Each contender is given 30 seconds or more besides, to wait for a partition's next record.
        let closing_ms = match (contender, query) {
            (Contender::Streams, Query::Q5) => 150_000,
            (Contender::Streams, _) => 90_000,
            _ => 40_000,
        };
        let views = fs::read_to_string(repository().join("bench/nexmark/expected.sql"))?;
        let sql = format!(
            "SET VARIABLE closing_ms = {closing_ms}; {views}
             COPY (SELECT due::INT || line FROM {}) TO 'expected' (HEADER false, QUOTE '')",
            name(query)
        );
        duckdb(rig, &sql)?;
        let mut all = HashMap::<u64, Times>::default();
        for line in BufReader::new(File::open(rig.path("expected"))?).split(b'\n') {
            let line = line?;
            let (due, value) = line.split_first().context("DuckDB wrote an empty line")?;
            let times = all.entry(hash(value)).or_default();
            times.least += u32::from(*due == b'1');
            times.most += 1;
        }
        let has_due = all.values().any(|times| times.least > 0);
        ensure!(has_due, "no window of {} closes at this scale", name(query));
        Ok(Self(all))
    }

    pub fn check(&self, sink: &Sink) -> Result<()> {
        let (mut found, mut wrong) = (HashMap::<u64, u32>::default(), None);
        sink.read_all(|message| {
            let (value, hash) = (message.value(), hash(message.value()));
            let count = found.entry(hash).or_default();
            *count += 1;
            if self.0.get(&hash).is_none_or(|times| *count > times.most) {
                wrong.get_or_insert_with(|| String::from_utf8_lossy(value).into_owned());
            }
        })?;
        ensure!(wrong.is_none(), "this is wrong or repeated: {}", wrong.unwrap_or_default());
        let count = |hash| found.get(hash).copied().unwrap_or_default();
        let missing = self.0.iter().filter(|(hash, times)| count(hash) < times.least).count();
        ensure!(missing == 0, "{missing} of {} results are missing", self.0.len());
        Ok(())
    }
}

fn hash(value: &[u8]) -> u64 {
    FixedState::default().hash_one(value)
}
