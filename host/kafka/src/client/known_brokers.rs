//! Noticing that a consumer knows no broker any more.
//!
//! While a cluster's last broker shuts down, it may answer that the cluster has no brokers. librdkafka then forgets
//! every broker. It usually starts again from `brokers`, but a race can keep it from doing so, and then it reports
//! nothing and never connects again. Only its statistics show this. A producer needs no such check, because one that gets
//! nowhere is replaced.

use std::collections::HashMap;

use rdkafka::ClientConfig;
use serde::Deserialize;

const INTERVAL_MS: &str = "5000";

#[derive(Deserialize)]
struct Statistics<'a> {
    #[serde(borrow)]
    brokers: HashMap<String, Broker<'a>>,
}

#[derive(Deserialize)]
struct Broker<'a> {
    source: &'a str,
    state: &'a str,
}

/// Has the client report its statistics, as `Notice::Statistics`.
pub fn watch(config: &mut ClientConfig) {
    config.set("statistics.interval.ms", INTERVAL_MS);
}

/// Whether the client is connected to none of the cluster's brokers, and has none of `brokers` to try. A broker that it
/// has learned of counts only while it is connected, since one that is forgotten may stay in the list for a while.
pub fn needs_bootstrap(statistics: &str) -> bool {
    let is_of_use = |broker: &Broker<'_>| {
        broker.source == "configured" || (broker.source, broker.state) == ("learned", "UP")
    };
    serde_json::from_str::<Statistics<'_>>(statistics)
        .is_ok_and(|statistics| !statistics.brokers.values().any(is_of_use))
}
