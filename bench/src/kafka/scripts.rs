//! The reshape job in Python and JavaScript. Each language has one function, which runs both in a plugin and in a
//! loop on the language's own runtime. `bench/guests` has the plugins, and `bench/loops` the loops.

use std::process::Command;

use anyhow::Result;
use headrace_tests::cache;
use headrace_tests::kafka::kafka;

use super::loops;
use super::topics::Topic;
use crate::measure::measure;
use crate::rig::repository;
use crate::service::{Service, Stop};

/// The plugins' projects.
pub const PYTHON: &str = "bench/guests/reshape-python";
pub const JS: &str = "bench/guests/reshape-js";
const LOOPS: &str = "bench/loops";

pub fn install_node_client() -> Result<()> {
    eprintln!("installing the Kafka client for Node.js");
    measure(&mut Command::new(repository().join(LOOPS).join("install"))).map(drop)
}

/// The tests of Confluent's formats have a Python environment with its client.
pub fn cpython() -> Command {
    let mut command = Command::new(cache().join("formats/bin/python"));
    command.arg(repository().join(LOOPS).join("loop.py"));
    command.env("PYTHONPATH", repository().join(PYTHON));
    command
}

pub fn node() -> Command {
    let mut command = Command::new("node");
    command.arg(repository().join(LOOPS).join("loop.js"));
    command
}

/// Starts one of the loops, with the properties that the native loops have.
pub fn start(mut command: Command, from: &Topic, to: &Topic) -> Result<Service> {
    let brokers = &kafka().address;
    for config in [loops::consumer(brokers, &to.name), loops::producer(brokers)] {
        command.arg(serde_json::to_string(&config.config_map())?);
    }
    Service::start(command.args([&from.name, &to.name]), Stop::CloseInput)
}
