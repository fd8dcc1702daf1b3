//! Compares SQLite, fjall and the data directory on what `dedupe` asks of stored state: lookups
//! of 1,000 random keys that are missing, and a synced write of every 20,000.
//!
//!     cargo run --release -p headrace-bench --example state_engines -- --help
//!
//! It counts the process's CPU time, so background compaction is included and disk waits are not.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use headrace_core::{Scope, Write, Writes};
use headrace_store::{DataDir, Options};
use rusqlite::Connection;
use rustix::time::{ClockId, clock_gettime};

const LOOKUP: usize = 1_000;
const WRITE: usize = 20_000;
const CACHE: u64 = 32 << 20;
/// An expiry time, which is all that `dedupe` keeps for a key.
const VALUE: [u8; 8] = [1; 8];

#[derive(Parser)]
struct Cli {
    /// Which engines to measure
    #[arg(value_parser = ["sqlite", "fjall", "headrace"], default_values = ["sqlite", "fjall", "headrace"])]
    engines: Vec<String>,
    /// How many keys a full store has
    #[arg(long, default_value_t = 4_000_000)]
    stored: usize,
    /// How many new keys are timed. It takes 2000000 for an LSM tree to go through a whole round
    /// of flushes and compaction
    #[arg(long, default_value_t = 500_000)]
    measured: usize,
}

type Key = [u8; 16];

trait Engine: Sized {
    const NAME: &str;
    /// How many keys to write at once while filling it. A B-tree fills fastest in one sorted run.
    /// An LSM tree would be left with a single level, which flatters it.
    const FILL: usize;

    fn open(folder: &Path) -> Result<Self>;
    fn count_present(&mut self, keys: &[Key]) -> Result<usize>;
    fn write(&mut self, sorted: &[Key]) -> Result<()>;
}

impl Engine for Connection {
    const NAME: &str = "sqlite";
    const FILL: usize = usize::MAX;

    fn open(folder: &Path) -> Result<Self> {
        let db = Self::open(folder.join("state.db"))?;
        db.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -{};
             CREATE TABLE state (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID",
            CACHE / 1024
        ))?;
        Ok(db)
    }

    fn count_present(&mut self, keys: &[Key]) -> Result<usize> {
        let transaction = self.transaction()?;
        let mut select = transaction.prepare_cached("SELECT value FROM state WHERE key = ?")?;
        keys.iter().map(|key| Ok(usize::from(select.exists([key])?))).sum()
    }

    fn write(&mut self, sorted: &[Key]) -> Result<()> {
        let transaction = self.transaction()?;
        let mut insert = transaction.prepare_cached("REPLACE INTO state VALUES (?, ?)")?;
        sorted.iter().try_for_each(|key| insert.execute((key, VALUE)).map(drop))?;
        drop(insert);
        Ok(transaction.commit()?)
    }
}

impl Engine for (Database, Keyspace) {
    const NAME: &str = "fjall";
    const FILL: usize = 10 * WRITE;

    fn open(folder: &Path) -> Result<Self> {
        let db = Database::builder(folder).cache_size(CACHE).worker_threads(1).open()?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(16 << 20);
        let keyspace = db.keyspace("state", options)?;
        Ok((db, keyspace))
    }

    fn count_present(&mut self, keys: &[Key]) -> Result<usize> {
        keys.iter().map(|key| Ok(usize::from(self.1.get(key)?.is_some()))).sum()
    }

    fn write(&mut self, sorted: &[Key]) -> Result<()> {
        let mut batch = self.0.batch().durability(Some(PersistMode::SyncData));
        sorted.iter().for_each(|key| batch.insert(&self.1, *key, VALUE));
        Ok(batch.commit()?)
    }
}

impl Engine for (DataDir, Scope) {
    const NAME: &str = "headrace";
    const FILL: usize = 10 * WRITE;

    fn open(folder: &Path) -> Result<Self> {
        let scope = Scope { node: "dedupe".into(), lane: "orders/0".into() };
        Ok((DataDir::open(folder, Options::default())?, scope))
    }

    fn count_present(&mut self, keys: &[Key]) -> Result<usize> {
        let keys: Vec<_> = keys.iter().map(Key::as_slice).collect();
        Ok(self.0.state().get(&self.1, &keys, 0)?.iter().flatten().count())
    }

    fn write(&mut self, sorted: &[Key]) -> Result<()> {
        let expires_ms = Some(i64::from_le_bytes(VALUE));
        let write =
            |key: &Key| Write { key: key.to_vec().into(), value: Some("".into()), expires_ms };
        let writes = Writes { scope: self.1.clone(), writes: sorted.iter().map(write).collect() };
        Ok(self.0.state().store(&[writes], 0)?)
    }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Compaction is counted with the writes that caused it.
fn wait_until_idle() {
    loop {
        let before = cpu_time();
        std::thread::sleep(Duration::from_millis(500));
        if cpu_time() - before < Duration::from_millis(2) {
            return;
        }
    }
}

/// CPU microseconds for each new key, with `stored` keys there at the start.
fn measure<E: Engine>(stored: usize, measured: usize) -> Result<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut keys = |count| (0..count).map(|_| random.u128(..).to_be_bytes()).collect::<Vec<_>>();
    let folder = tempfile::tempdir()?;
    let mut engine = E::open(folder.path())?;
    for done in (0..stored).step_by(E::FILL) {
        let mut keys = keys(E::FILL.min(stored - done));
        keys.sort_unstable();
        engine.write(&keys)?;
    }

    wait_until_idle();
    let start = cpu_time();
    for done in (0..measured).step_by(WRITE) {
        let mut keys = keys(WRITE.min(measured - done));
        for lookup in keys.chunks(LOOKUP) {
            ensure!(engine.count_present(lookup)? == 0, "a new key was found");
        }
        keys.sort_unstable();
        engine.write(&keys)?;
    }
    wait_until_idle();
    Ok((cpu_time() - start).as_secs_f64() * 1e6 / measured as f64)
}

fn report<E: Engine>(Cli { engines, stored, measured }: &Cli) -> Result<()> {
    if !engines.iter().any(|name| name == E::NAME) {
        return Ok(());
    }
    let (empty, full) = (measure::<E>(0, *measured)?, measure::<E>(*stored, *measured)?);
    println!(
        "{:<8} {empty:5.1} us a key when empty, {full:5.1} with {stored} stored: {:.0}% of the rate",
        E::NAME,
        100.0 * empty / full
    );
    Ok(())
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    report::<Connection>(&cli)?;
    report::<(Database, Keyspace)>(&cli)?;
    report::<(DataDir, Scope)>(&cli)
}
