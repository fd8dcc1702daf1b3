//! Starting each contender on a job.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use headrace_tests::kafka::kafka;

use super::job::{Job, Mode, name};
use super::loops::{self, PRODUCER};
use super::scripts;
use super::topics::Topic;
use crate::rig::{RESHAPE, REWRITE, Rig, plugin_of, repository};
use crate::service::{Service, Stop};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    Headrace,
    /// Kafka Streams
    Streams,
    /// The fastest native rdkafka loop
    Limit,
    /// The limit again, for copying at least once; in nexmark, Headrace again
    Control,
    /// An rdkafka loop that polls one and sends one; only for copying at least once
    Plain,
    /// Headrace with a Python plugin. This and the next three only reshape, at least once
    Python,
    /// The same function on CPython, with confluent-kafka
    Cpython,
    /// Headrace with a JavaScript plugin
    Js,
    /// The same function on Node.js, with Confluent's client
    Node,
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::Headrace => "Headrace",
            Self::Streams => "Kafka Streams",
            Self::Limit => "the limit",
            Self::Control => "the limit again, as a control",
            Self::Plain => "a plain rdkafka loop",
            Self::Python => "Headrace, in Python",
            Self::Cpython => "CPython",
            Self::Js => "Headrace, in JavaScript",
            Self::Node => "Node.js",
        }
    }

    /// The one job that it does, at least once, unless it does every job in every mode.
    pub fn only_job(self) -> Option<Job> {
        match self {
            Self::Headrace | Self::Streams | Self::Limit => None,
            Self::Control | Self::Plain => Some(Job::Copy),
            Self::Python | Self::Cpython | Self::Js | Self::Node => Some(Job::Reshape),
        }
    }

    /// Builds or installs what it needs.
    pub fn build(self, rig: &Rig) -> Result<()> {
        match self {
            Self::Streams => build_streams(),
            Self::Python => rig.build_plugin(scripts::PYTHON),
            Self::Js => rig.build_plugin(scripts::JS),
            Self::Node => scripts::install_node_client(),
            Self::Headrace | Self::Limit | Self::Control | Self::Plain | Self::Cpython => Ok(()),
        }
    }
}

/// One contender, on one job, in one mode.
#[derive(Clone, Copy)]
pub struct Entry {
    pub contender: Contender,
    pub job: Job,
    pub mode: Mode,
}

/// The input is keyed by id, so neither contender moves records between partitions.
const BY_LANE: &str = "partition-by: lane, ";

impl Entry {
    /// The group is named as the output topic.
    pub fn start(self, rig: &Rig, from: &Topic, to: &Topic) -> Result<Service> {
        match self.contender {
            Contender::Headrace | Contender::Python | Contender::Js => {
                let flow = self.flow(&from.name, &to.name, "");
                // `versus` can be given a build from before this key, which works by lane without it.
                let schema = rig.headrace(&["schema"]).output()?.stdout;
                let has_key = String::from_utf8_lossy(&schema).contains("partition-by");
                rig.prepare(&if has_key { flow } else { flow.replace(BY_LANE, "") })?;
                Service::start(&mut rig.run_command(), Stop::Signal)
            }
            Contender::Streams => {
                let mut command = streams_command(rig, &name(self.job), self.mode)?;
                let mut service = Service::start(&mut command, Stop::CloseInput)?;
                service.tell(&format!("{} {}", from.name, to.name))?;
                Ok(service)
            }
            Contender::Cpython => scripts::start(scripts::cpython(), from, to),
            Contender::Node => scripts::start(scripts::node(), from, to),
            Contender::Limit | Contender::Control | Contender::Plain => {
                if self.job == Job::Orders {
                    let compacted = [("cleanup.policy", "compact")];
                    kafka().create_topic(&loops::changelog(&to.name), from.partitions, &compacted);
                }
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["loop", &kafka().address, &name(self.job), &name(self.mode)]);
                command.args([&from.name, &to.name]);
                command.args((self.contender == Contender::Plain).then_some("--plain"));
                Service::start(&mut command, Stop::CloseInput)
            }
        }
    }

    /// Ends one run and starts another. Kafka Streams keeps its JVM, which is warm by now.
    pub fn restart(self, rig: &Rig, mut old: Service, from: &Topic, to: &Topic) -> Result<Service> {
        if self.contender == Contender::Streams {
            old.tell(&format!("{} {}", from.name, to.name))?;
            return Ok(old);
        }
        old.stop()?;
        self.start(rig, from, to)
    }

    /// `consumer` is the source's `config`, without its braces.
    pub fn flow(self, from: &str, to: &str, consumer: &str) -> String {
        let (brokers, delivery) = (&kafka().address, name(self.mode));
        let sinks = sinks("last", to);
        let reshape = match self.contender {
            Contender::Python => plugin_of(scripts::PYTHON),
            Contender::Js => plugin_of(scripts::JS),
            _ => RESHAPE.into(),
        };
        let processors = match self.job {
            Job::Copy => format!("last: {{from: in, plugin: '{REWRITE}'}}"),
            Job::Reshape => format!("last: {{from: in, plugin: '{}'}}", reshape.display()),
            Job::Orders => format!(
                "decode: {{from: in, plugin: '{RESHAPE}'}}
  last: {{from: decode, plugin: dedupe, {BY_LANE}with: {{key: .id, window: 1h}}, drop: [duplicate]}}"
            ),
        };
        format!(
            "delivery: {delivery}
defaults: {{hold: all}}
sources:
  in: {{kafka: {{brokers: '{brokers}', topics: [{from}], group: {to}, config: {{{consumer}}}}}}}
processors:
  {processors}
{sinks}"
        )
    }
}

/// The `sinks` of a flow, which write what comes from one node to a topic.
pub fn sinks(from: &str, topic: &str) -> String {
    let brokers = &kafka().address;
    let config = PRODUCER.map(|(name, value)| format!("{name}: '{value}'")).join(", ");
    format!(
        "sinks:
  out: {{from: {from}, kafka: {{brokers: '{brokers}', topic: {topic}, config: {{{config}}}}}}}
"
    )
}

pub fn streams_command(rig: &Rig, job: &str, mode: Mode) -> Result<Command> {
    let built = streams_project().join("target");
    let guarantee = match mode {
        Mode::AtLeastOnce => "at_least_once",
        Mode::ExactlyOnce => "exactly_once_v2",
    };
    let mut command = Command::new("java");
    // The collector that costs least CPU, and a heap that it seldom has to collect.
    command.args(["-XX:+UseParallelGC", "-Xms512m", "-Xmx512m"]);
    // Compiler threads that stay can be left out of the warm figure.
    command.arg("-XX:-UseDynamicNumberOfCompilerThreads");
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]);
    command.arg(std::env::join_paths([built.join("classes"), built.join("dependency/*")])?);
    command.args(["Main", job]).args([
        format!("bootstrap.servers={}", kafka().address),
        format!("processing.guarantee={guarantee}"),
        // As the others have it. The default of 100 ms stalls back-to-back transactions.
        "producer.retry.backoff.ms=5".into(),
        format!("state.dir={}", rig.empty_data()?.display()),
    ]);
    command.args(PRODUCER.map(|(name, value)| format!("producer.{name}={value}")));
    Ok(command)
}

fn build_streams() -> Result<()> {
    eprintln!("building the jobs for Kafka Streams");
    let mut maven = Command::new("mvn");
    maven.args(["--quiet", "--batch-mode", "compile", "dependency:copy-dependencies"]);
    let output = maven.current_dir(streams_project()).output().context("cannot start Maven")?;
    ensure!(output.status.success(), "Maven failed:\n{}", String::from_utf8_lossy(&output.stdout));
    Ok(())
}

fn streams_project() -> PathBuf {
    repository().join("bench/streams")
}
