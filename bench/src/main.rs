//! The benchmarks. `scripts/bench` builds everything and runs them; docs/performance.md explains them.

mod console;
mod diff;
mod duckdb;
mod filters;
mod jq;
mod kafka;
mod measure;
mod parquet;
mod postgres;
mod rig;
mod scaffold;
mod service;
mod stages;
mod store;
mod swap;
mod versus;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand, ValueEnum};

use crate::measure::heading;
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
    /// Compares this build with another `headrace` binary: on a set of flows, or else in the named
    /// benchmarks, of filters, swap, console, scaffold and partitions
    #[arg(long, value_name = "BINARY")]
    versus: Option<PathBuf>,
    /// The `bench` folder of the other binary's checkout, so that it runs its own benchmark plugins
    #[arg(long, value_name = "FOLDER", requires = "versus")]
    versus_plugins: Option<PathBuf>,
    /// The languages of the scaffold benchmark
    #[arg(long, value_delimiter = ',', default_value = "rust,python,js,ts,go,c")]
    languages: Vec<String>,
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
    Parquet,
    Filters,
    Swap,
    Console,
    Diff,
    Store,
    Postgres,
    Scaffold,
    // Last, since their broker runs until the end.
    Kafka,
    Nexmark,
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
    cli.kafka.start_cluster();
    if let Some(other) = &cli.versus {
        return compare(&cli, other);
    }
    for part in if cli.parts.is_empty() { Part::value_variants() } else { &cli.parts } {
        let rig = Rig::new(cli.rounds, cli.scale)?;
        match part {
            Part::Stages => stages::growth(&rig),
            Part::Languages => stages::languages(&rig),
            Part::Concurrency => stages::concurrency(&rig),
            Part::Jq => jq::run(&rig),
            Part::Parquet => parquet::run(&rig),
            Part::Filters => filters::run(&rig),
            Part::Swap => swap::run(&rig),
            Part::Console => console::run(&rig),
            Part::Diff => diff::run(&rig),
            Part::Store => store::run(&rig),
            Part::Postgres => postgres::run(&rig),
            Part::Kafka => kafka::compare(&rig, &cli.kafka),
            Part::Nexmark => kafka::nexmark::run(&rig, &cli.kafka),
            Part::Partitions => kafka::partitions(&rig, &cli.kafka),
            Part::Restart => kafka::restart::run(&rig),
            Part::Scaffold => scaffold::run(&rig, &cli.languages),
        }?;
        println!();
    }
    Ok(())
}

fn compare(cli: &Cli, other: &Path) -> Result<()> {
    let rig = Rig::new(cli.rounds, cli.scale)?;
    let rigs = [&rig, &rig.with_build(other, cli.versus_plugins.as_deref())?];
    heading(&format!("This build against {}", other.display()), &["", "CPU, times", "time, times"]);
    if cli.parts.is_empty() {
        return versus::run(&rigs, &cli.kafka);
    }
    cli.parts.iter().try_for_each(|part| match part {
        Part::Filters => filters::versus(&rigs),
        Part::Swap => swap::versus(&rigs),
        Part::Console => console::versus(&rigs),
        Part::Scaffold => scaffold::versus(&rigs, &cli.languages),
        Part::Partitions => kafka::partitions_versus(&rigs, &cli.kafka),
        _ => bail!("`--versus` takes filters, swap, console, scaffold and partitions, or no name"),
    })
}
