//! The benchmarks. `scripts/bench` builds everything and runs them; docs/performance.md explains them.

mod console;
mod filters;
mod jq;
mod kafka;
mod measure;
mod rig;
mod scaffold;
mod service;
mod stages;
mod store;
mod swap;
mod versus;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand, ValueEnum};

use crate::rig::Rig;

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    /// Which benchmarks to run [default: all]
    parts: Vec<Part>,
    /// How many times each contender runs
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
    /// Multiplies the number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Instead of the benchmarks, compares this build with another `headrace` binary
    #[arg(long, value_name = "BINARY", conflicts_with = "parts")]
    versus: Option<PathBuf>,
    #[command(flatten)]
    kafka: kafka::Options,
    #[command(subcommand)]
    contender: Option<Contender>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Stages,
    Languages,
    Concurrency,
    Jq,
    Filters,
    Swap,
    Console,
    Store,
    Scaffold,
    // Last, since their broker runs until the end.
    Kafka,
    Partitions,
    Restart,
}

/// Contenders are processes, so that they are all measured in the same way.
#[derive(Subcommand)]
enum Contender {
    #[command(hide = true)]
    Loop(kafka::loops::Loop),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(Contender::Loop(contender)) = cli.contender {
        return contender.run();
    }
    // SAFETY: there is no other thread yet.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var("KAFKA_JAVA_OPTIONS", kafka::JAVA_OPTIONS);
    }
    if let Some(other) = &cli.versus {
        return versus::run(&Rig::new(cli.rounds, cli.scale)?, other, &cli.kafka);
    }
    for part in if cli.parts.is_empty() { Part::value_variants() } else { &cli.parts } {
        let rig = Rig::new(cli.rounds, cli.scale)?;
        match part {
            Part::Stages => stages::growth(&rig),
            Part::Languages => stages::languages(&rig),
            Part::Concurrency => stages::concurrency(&rig),
            Part::Jq => jq::run(&rig),
            Part::Filters => filters::run(&rig),
            Part::Swap => swap::run(&rig),
            Part::Console => console::run(&rig),
            Part::Store => store::run(&rig),
            Part::Kafka => kafka::compare(&rig, &cli.kafka),
            Part::Partitions => kafka::partitions(&rig, &cli.kafka),
            Part::Restart => kafka::restart::run(&rig),
            Part::Scaffold => scaffold::run(&rig),
        }?;
        println!();
    }
    Ok(())
}
