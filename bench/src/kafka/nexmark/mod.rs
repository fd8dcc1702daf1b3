//! Stateful jobs on Nexmark's events, beside Kafka Streams. `bench/nexmark` has their processors, and the SQL that
//! says what each must write.

mod events;
mod expected;
mod serial;
mod trial;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::events::{Events, Stream};
use self::expected::Expected;
use self::trial::Trial;
use super::contender::Contender;
use super::job::name;
use super::{Options, spread};
use crate::measure::{Spread, heading};
use crate::rig::Rig;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Query {
    /// Write each bid as it is
    Q0,
    /// Select the bids for some auctions
    Q2,
    /// Sum the bids of each bidder and minute
    Sum,
    /// Find the auction with the most bids, in hopping windows
    Q5,
    /// Find the highest bid, in tumbling windows
    Q7,
    /// Join new persons with their auctions
    Q8,
    /// Count the bids in each bidder's sessions
    Q11,
    /// Look each bid up in a table
    Q13,
    /// Write each pair of an auction and a bidder once
    Dedupe,
}

impl Query {
    fn streams(self) -> &'static [Stream] {
        match self {
            Self::Q8 => &[Stream::Persons, Stream::Auctions],
            Self::Q13 => &[Stream::Bids, Stream::Side],
            _ => &[Stream::Bids],
        }
    }
}

pub fn run(rig: &Rig, options: &Options) -> Result<()> {
    // The second turn of Headrace is the control.
    let contenders = [Contender::Headrace, Contender::Streams, Contender::Control];
    let contenders: Vec<_> =
        contenders.into_iter().filter(|it| options.contenders.contains(it)).collect();
    contenders.iter().try_for_each(|contender| contender.build(rig))?;
    let streams = options.queries.iter().flat_map(|query| query.streams());
    let events = Events::load(rig, streams, options.partitions)?;

    let columns = [
        "job",
        "delivery",
        "",
        "CPU s a million",
        "times the first row's",
        "thousand records a second",
        "peak MiB",
    ];
    heading(&format!("Nexmark, in {} partitions", options.partitions), &columns);
    let mut serial_rows = Vec::new();
    for &query in &options.queries {
        let of_headrace = Expected::of(rig, query, Contender::Headrace)?;
        let has_streams = contenders.contains(&Contender::Streams);
        let of_streams =
            has_streams.then(|| Expected::of(rig, query, Contender::Streams)).transpose()?;
        for &mode in &options.modes {
            let trials = rig.take_turns(&contenders, |&contender| {
                let own = of_streams.as_ref().filter(|_| contender == Contender::Streams);
                let expected = own.unwrap_or(&of_headrace);
                trial::run(rig, (contender, query, mode), &events, expected)
                    .with_context(|| format!("{}, {}", name(query), name(contender)))
            })?;
            for (&contender, own) in contenders.iter().zip(&trials) {
                let cpu = |trial: &Trial| trial.cpu;
                let is_control = contender == Contender::Control;
                println!(
                    "| {} | {} | {} | {:.2} | {:.2} | {} | {} |",
                    name(query),
                    name(mode),
                    if is_control { "Headrace again, as a control" } else { contender.title() },
                    spread(own, cpu),
                    Spread::ratios(own, &trials[0], cpu),
                    spread(own, |trial| trial.rate / 1e3),
                    spread(own, |trial| trial.peak_mib),
                );
            }
            let shares = Vec::from_iter(trials.into_iter().flatten().filter_map(|it| it.serial));
            if !shares.is_empty() {
                serial_rows.push((format!("{}, {}", name(query), name(mode)), shares));
            }
        }
    }
    println!();
    serial::table(options.partitions, &serial_rows);
    Ok(())
}
