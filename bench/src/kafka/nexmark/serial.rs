//! The work of a running host that more cores cannot share.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::measure::{Spread, heading};
use crate::rig::Rig;
use crate::service::Service;

/// The name of the pool's threads, of which there are as many as there is work for.
const POOL: &str = "processors";
/// Starts the names of librdkafka's threads. Each client has one for each broker, so more brokers share their work.
const KAFKA_CLIENT: &str = "rdk:";

/// Shares of the host's CPU time, from 0 to 1.
pub struct SerialShares {
    /// The busiest of Headrace's own threads outside the pool.
    thread: (String, f64),
    /// The busiest of librdkafka's threads.
    kafka_client: f64,
    /// What was used under the flow's lock.
    lock: f64,
}

impl SerialShares {
    pub fn of(rig: &Rig, host: &Service) -> Result<Self> {
        #[derive(Deserialize)]
        struct Status {
            lock_seconds: f64,
        }

        let asked =
            rig.headrace(&["status", "flow.yaml", "--data-dir", "data", "--json"]).output()?;
        ensure!(asked.status.success(), "{}", String::from_utf8_lossy(&asked.stderr));
        let Status { lock_seconds } = serde_json::from_slice(&asked.stdout)?;
        let total = host.cpu_seconds()?;
        let threads = host.threads()?.into_iter().filter(|(name, _)| name != POOL);
        let (of_client, own): (Vec<_>, _) = threads.partition(|it| it.0.starts_with(KAFKA_CLIENT));
        let busiest = |threads: Vec<(String, f64)>| {
            threads
                .into_iter()
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .context("the host has no threads")
        };
        let ((name, seconds), kafka_client) = (busiest(own)?, busiest(of_client)?.1 / total);
        Ok(Self { thread: (name, seconds / total), kafka_client, lock: lock_seconds / total })
    }
}

/// A row for each job, with the shares of its rounds.
pub fn table(partitions: i32, rows: &[(impl fmt::Display, Vec<SerialShares>)]) {
    let columns = [
        "job",
        "the lock's % of the CPU",
        "busiest own thread",
        "its %",
        "% of librdkafka's busiest",
        "cores that can be used",
    ];
    heading(&format!("What is serial in Headrace, in {partitions} partitions"), &columns);
    for (job, rounds) in rows {
        let spread =
            |figure: fn(&SerialShares) -> f64| rounds.iter().map(figure).collect::<Spread>();
        let mut names = Vec::from_iter(rounds.iter().map(|it| it.thread.0.as_str()));
        names.sort_unstable();
        names.dedup();
        println!(
            "| {job} | {:.1} | {} | {:.1} | {:.1} | {:.1} |",
            spread(|it| 100.0 * it.lock),
            names.join(", "),
            spread(|it| 100.0 * it.thread.1),
            spread(|it| 100.0 * it.kafka_client),
            spread(|it| 1.0 / it.lock.max(it.thread.1).max(it.kafka_client)),
        );
    }
}
