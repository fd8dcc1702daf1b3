//! The benchmarks. `scripts/bench` builds everything and runs them; docs/performance.md explains them.

mod console;
mod jq;
mod kafka;
mod loops;
mod measure;
mod rig;
mod stages;
mod store;
mod swap;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::rig::Rig;

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    /// Which benchmarks to run [default: all]
    parts: Vec<Part>,
    /// How many times each contender runs
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Multiplies the number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[command(subcommand)]
    contender: Option<Contender>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Stages,
    Languages,
    Jq,
    Kafka,
    Swap,
    Console,
    Store,
}

/// Contenders are processes, so that they are all measured in the same way.
#[derive(Subcommand)]
enum Contender {
    #[command(hide = true)]
    Loop(loops::Loop),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(Contender::Loop(contender)) = cli.contender {
        return contender.run();
    }
    for part in if cli.parts.is_empty() { Part::value_variants() } else { &cli.parts } {
        let rig = Rig::new(cli.rounds, cli.scale)?;
        match part {
            Part::Stages => stages::growth(&rig),
            Part::Languages => stages::languages(&rig),
            Part::Jq => jq::run(&rig),
            Part::Kafka => kafka::run(&rig),
            Part::Swap => swap::run(&rig),
            Part::Console => console::run(&rig),
            Part::Store => store::run(&rig),
        }?;
        println!();
    }
    Ok(())
}
