//! Kafka to Kafka, on a real broker.

mod contender;
mod job;
mod latency;
pub mod loops;
mod native;
pub mod nexmark;
pub mod restart;
mod scripts;
mod topics;
mod trial;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::contender::{Contender, Entry};
use self::job::{Job, Mode, name};
use self::topics::Backlog;
use self::trial::Trial;
use crate::measure::{Spread, heading};
use crate::rig::Rig;
use crate::versus::{self, Cost};

/// For the broker. It has the optimizing compiler, which the tests' goes without.
pub const JAVA_OPTIONS: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC";
const RECORDS: u64 = 5_000_000;

/// An entry, with its trial of each round.
type Row<'a> = (Entry, &'a [Trial]);

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "copy,reshape,orders")]
    jobs: Vec<Job>,
    #[arg(long, value_delimiter = ',', default_value = "at-least-once,exactly-once")]
    modes: Vec<Mode>,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "headrace,streams,limit,control,plain,python,cpython,js,node"
    )]
    contenders: Vec<Contender>,
    /// For how many seconds of each turn latency is measured; 0 leaves it out
    #[arg(long, default_value_t = 3)]
    latency: u64,
    /// The jobs of the nexmark benchmark
    #[arg(long, value_delimiter = ',', default_value = "q0,q2,sum,q5,q7,q8,q11,q13,dedupe")]
    queries: Vec<nexmark::Query>,
    /// The partitions of each topic in the nexmark benchmark
    #[arg(long, default_value_t = 4)]
    partitions: i32,
    /// How many brokers share the partitions
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    brokers: u8,
}

impl Options {
    /// A single broker is left to start when it is first needed.
    pub fn start_cluster(&self) {
        if self.brokers > 1 {
            headrace_tests::kafka::share_cluster(self.brokers.into());
        }
    }
}

pub fn compare(rig: &Rig, options: &Options) -> Result<()> {
    let all = Vec::from_iter(options.jobs.iter().flat_map(|&job| entries(options, job)));
    let has_entry = |contender: &&Contender| all.iter().any(|entry| entry.contender == **contender);
    options.contenders.iter().filter(has_entry).try_for_each(|contender| contender.build(rig))?;
    let backlog = Backlog::fill(rig.scaled(RECORDS), 4)?;
    for &job in &options.jobs {
        let entries = entries(options, job);
        let trials = rig.take_turns(&entries, |&entry| {
            let steady = if entry.contender.only_job().is_none() { options.latency } else { 0 };
            turn(rig, entry, &backlog, Duration::from_secs(steady))
        })?;
        let rows: Vec<Row> = entries.into_iter().zip(trials.iter().map(Vec::as_slice)).collect();
        for &mode in &options.modes {
            let rows: Vec<_> = rows.iter().copied().filter(|(it, _)| it.mode == mode).collect();
            table(&format!("{}, {}: {} records", name(job), name(mode), backlog.records), &rows);
        }
        modes_table(job, &rows);
    }
    Ok(())
}

/// Who takes turns on a job. The modes take turns too, since they are compared with each other.
fn entries(options: &Options, job: Job) -> Vec<Entry> {
    let in_each_mode =
        |&contender| options.modes.iter().map(move |&mode| Entry { contender, job, mode });
    let can_run = |it: &Entry| {
        it.contender.only_job().is_none_or(|only| (job, it.mode) == (only, Mode::AtLeastOnce))
    };
    options.contenders.iter().flat_map(in_each_mode).filter(can_run).collect()
}

/// Copying, as the partitions grow in number. The limit shows how much of that is the client's.
pub fn partitions(rig: &Rig, options: &Options) -> Result<()> {
    let fill = |partitions| Backlog::fill(rig.scaled(RECORDS), partitions);
    let backlogs = [fill(1)?, fill(4)?, fill(200)?];
    for &mode in &options.modes {
        let turns: Vec<_> = [Contender::Headrace, Contender::Limit]
            .into_iter()
            .filter(|contender| options.contenders.contains(contender))
            .map(|contender| Entry { contender, job: Job::Copy, mode })
            .flat_map(|entry| backlogs.iter().map(move |backlog| (entry, backlog)))
            .collect();
        let trials =
            rig.take_turns(&turns, |&(entry, backlog)| turn(rig, entry, backlog, Duration::ZERO))?;

        let columns = ["", "partitions", "CPU s a million, warm", "times that of 4", "peak MiB"];
        heading(&format!("copy, {}, by partitions", name(mode)), &columns);
        for (turns, trials) in turns.chunks(backlogs.len()).zip(trials.chunks(backlogs.len())) {
            let of_four = &trials[1];
            for ((entry, backlog), trials) in turns.iter().zip(trials) {
                println!(
                    "| {} | {} | {:.2} | {:.2} | {} |",
                    entry.contender.title(),
                    backlog.topic.partitions,
                    spread(trials, |trial| trial.warm_cpu),
                    Spread::ratios(trials, of_four, |trial| trial.warm_cpu),
                    spread(trials, |trial| trial.peak_mib),
                );
            }
        }
        println!();
    }
    Ok(())
}

/// Prints a row for each job and mode, which compares this build with another.
pub fn versus(rigs: &[&Rig; 2], options: &Options) -> Result<()> {
    let backlog = Backlog::fill(rigs[0].scaled(RECORDS), 4)?;
    for &job in &options.jobs {
        for &mode in &options.modes {
            let costs = costs(rigs, job, mode, &backlog)?;
            versus::row(&format!("Kafka: {}, {}", name(job), name(mode)), &costs);
        }
    }
    Ok(())
}

/// Like [`versus`], for copying with fewer and with more partitions than that has.
pub fn partitions_versus(rigs: &[&Rig; 2], options: &Options) -> Result<()> {
    for partitions in [1, 200] {
        let backlog = Backlog::fill(rigs[0].scaled(RECORDS), partitions)?;
        for &mode in &options.modes {
            let title = format!("Kafka: copy, {}, partitions: {partitions}", name(mode));
            versus::row(&title, &costs(rigs, Job::Copy, mode, &backlog)?);
        }
    }
    Ok(())
}

fn costs(rigs: &[&Rig; 2], job: Job, mode: Mode, backlog: &Backlog) -> Result<Vec<Vec<Cost>>> {
    let entry = Entry { contender: Contender::Headrace, job, mode };
    rigs[0].take_turns(rigs, |rig| {
        let Trial { warm_cpu, rate, .. } = turn(rig, entry, backlog, Duration::ZERO)?;
        Ok(Cost { cpu: warm_cpu, time: 1.0 / rate })
    })
}

fn turn(rig: &Rig, entry: Entry, backlog: &Backlog, steady: Duration) -> Result<Trial> {
    let (Entry { contender, job, mode }, partitions) = (entry, backlog.topic.partitions);
    let what =
        format!("{}, {}, {partitions} partitions, {}", name(job), name(mode), name(contender));
    let began = Instant::now();
    let trial = trial::run(rig, entry, backlog, steady).context(what.clone())?;
    let seconds = began.elapsed().as_secs();
    let Trial { warm_cpu, fifths, .. } = trial;
    eprintln!("{what}: {warm_cpu:.2} CPU s a million, by fifths {fifths:.1?}; it took {seconds} s");
    Ok(trial)
}

fn table(title: &str, rows: &[Row]) {
    let columns = [
        "",
        "thousand records a second, warm",
        "CPU s a million, warm",
        "times the first row's",
        "CPU s a million, from the start",
        "peak MiB",
        "first record, s",
        "p50, ms",
        "p99, ms",
    ];
    heading(title, &columns);
    for &(entry, own) in rows {
        let latencies: Option<Vec<_>> = own.iter().map(|trial| trial.latency).collect();
        let latency = latencies.map_or("|".into(), |all| {
            format!("{} | {}", spread(&all, |it| it.p50), spread(&all, |it| it.p99))
        });
        println!(
            "| {} | {} | {:.2} | {:.2} | {:.2} | {} | {:.2} | {latency} |",
            entry.contender.title(),
            spread(own, |trial| trial.rate / 1e3),
            spread(own, |trial| trial.warm_cpu),
            Spread::ratios(own, rows[0].1, |trial| trial.warm_cpu),
            spread(own, |trial| trial.whole_cpu),
            spread(own, |trial| trial.peak_mib),
            spread(own, |trial| trial.first_seconds),
        );
    }
    println!();
}

/// What exactly-once delivery leaves of the rate of each contender that ran in both modes.
fn modes_table(job: Job, rows: &[Row]) {
    let shares: Vec<_> = (rows.chunk_by(|a, b| a.0.contender == b.0.contender))
        .filter_map(|own| {
            let of = |mode| own.iter().find(|(entry, _)| entry.mode == mode);
            let ((entry, exact), (_, loose)) = (of(Mode::ExactlyOnce)?, of(Mode::AtLeastOnce)?);
            Some((entry.contender, Spread::ratios(exact, loose, |trial| trial.rate)))
        })
        .collect();
    if shares.is_empty() {
        return;
    }
    heading(&format!("{}, exactly once", name(job)), &["", "times its rate at least once"]);
    for (contender, share) in shares {
        println!("| {} | {share:.2} |", contender.title());
    }
    println!();
}

fn spread<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Spread {
    runs.iter().map(figure).collect()
}
