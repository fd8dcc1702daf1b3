//! What the benchmarks share: a folder, the records, and the binary.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::measure::{Usage, measure};

/// The bytes of a record, unless a benchmark says otherwise.
pub const RECORD: usize = 233;
/// How a flow names the plugin that reads each record and writes it anew.
pub const REWRITE: &str = "./rewrite/rewrite.wasm";
/// How a flow names the plugin that parses, filters and reshapes an order.
pub const RESHAPE: &str = "./reshape/reshape.wasm";

pub struct Rig {
    folder: Rc<TempDir>,
    pub binary: PathBuf,
    /// The folder that has this build's [`REWRITE`] and [`RESHAPE`].
    pub plugins: PathBuf,
    rounds: usize,
    scale: f64,
}

impl Rig {
    pub fn new(rounds: usize, scale: f64) -> Result<Self> {
        let binary = std::env::current_exe()?.with_file_name("headrace");
        ensure!(binary.exists(), "build {} first", binary.display());
        let plugins = repository().join("bench");
        Ok(Self { folder: Rc::new(TempDir::new()?), binary, plugins, rounds, scale })
    }

    /// The same folder and settings, for another build of Headrace, which may have plugins of its own.
    pub fn with_build(&self, binary: &Path, plugins: Option<&Path>) -> Result<Self> {
        ensure!(binary.exists(), "there is no {}", binary.display());
        let (binary, plugins) = (std::path::absolute(binary)?, plugins.unwrap_or(&self.plugins));
        Ok(Self { folder: self.folder.clone(), binary, plugins: plugins.to_owned(), ..*self })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn scaled(&self, records: u64) -> u64 {
        ((records as f64 * self.scale) as u64).max(1)
    }

    pub fn write_records(
        &self,
        name: &str,
        numbers: impl Iterator<Item = u64>,
        size: usize,
    ) -> Result<()> {
        let mut file = BufWriter::new(File::create(self.path(name))?);
        for number in numbers {
            writeln!(file, "{}", Order::new(number).json(size))?;
        }
        // Or the disk would still be busy with it during the first run.
        Ok(file.into_inner()?.sync_all()?)
    }

    pub fn headrace(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(self.folder.path());
        command
    }

    /// Writes the flow beside this build's plugins, compiles those, and empties its data directory.
    pub fn prepare(&self, flow: &str) -> Result<()> {
        for plugin in [REWRITE, RESHAPE] {
            let (from, to) = (self.plugins.join(plugin), self.path(plugin));
            fs::create_dir_all(to.parent().expect("a plugin is in a folder"))?;
            fs::copy(&from, to).with_context(|| format!("cannot copy {}", from.display()))?;
        }
        fs::write(self.path("flow.yaml"), flow)?;
        measure(&mut self.headrace(&["check", "flow.yaml", "--data-dir", "data"]))?;
        self.empty_data().map(drop)
    }

    /// Builds a project in the repository, which makes the file that [`plugin_of`] names.
    pub fn build_plugin(&self, project: &str) -> Result<()> {
        eprintln!("building {project}");
        measure(self.headrace(&["build"]).arg(repository().join(project))).map(drop)
    }

    /// Removes what the last contender has stored, and gives the place.
    pub fn empty_data(&self) -> Result<PathBuf> {
        let data = self.path("data");
        if data.exists() {
            fs::remove_dir_all(&data)?;
        }
        Ok(data)
    }

    /// `headrace run` on the flow that was last prepared.
    pub fn run_command(&self) -> Command {
        self.headrace(&["run", "flow.yaml", "--data-dir", "data"])
    }

    /// Runs a flow from scratch, and checks how many records came to its standard output.
    pub fn run(&self, flow: &str, lines: u64) -> Result<Usage> {
        self.prepare(flow)?;
        let usage = measure(&mut self.run_command())?;
        ensure!(usage.lines == lines, "{} records came out, not {lines}", usage.lines);
        Ok(usage)
    }

    /// Runs each contender once in each round, so that a slow minute is shared among them.
    pub fn take_turns<C, T>(
        &self,
        contenders: &[C],
        run: impl Fn(&C) -> Result<T>,
    ) -> Result<Vec<Vec<T>>> {
        let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.rounds {
            for (contender, results) in contenders.iter().zip(&mut results) {
                results.push(run(contender)?);
            }
        }
        Ok(results)
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the repository")
}

pub fn plugin_of(project: &str) -> PathBuf {
    repository().join(project).join("processor.wasm")
}

/// The fields of a record that the benchmarks look at.
#[derive(Clone, Copy)]
pub struct Order {
    number: u64,
    pub id: u64,
    pub user: u64,
    pub amount: u64,
}

impl Order {
    /// Each number gives a different, scattered id.
    pub fn new(number: u64) -> Self {
        let id = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { number, id, user: id % 100_000, amount: id % 99_991 }
    }

    /// `size` bytes, or about 100 at least.
    pub fn json(self, size: usize) -> String {
        let Self { number, id, user, amount } = self;
        let mut record = format!(
            r#"{{"id":"{id:016x}","user":{{"id":{user},"tier":"gold"}},"amount":{amount},"#
        );
        if size >= RECORD {
            let at = 1_700_000_000_000 + number;
            record += &format!(
                r#""currency":"EUR","at":{at},"items":[{{"sku":"A-{user}","count":2}},{{"sku":"B-7","count":1}}],"#
            );
        }
        record += r#""note":""#;
        let padding = size.saturating_sub(record.len() + 2);
        record.extend(format!("{id:x} leave at the door ").chars().cycle().take(padding));
        record + r#""}"#
    }
}

/// A flow from a file, through `stages` copies of a processor, to standard output.
pub fn chain(input: &str, processor: &str, stages: usize) -> String {
    let stage = |stage: usize| format!("  s{}: {{from: s{stage}, {processor}}}\n", stage + 1);
    let stages_text: String = (0..stages).map(stage).collect();
    format!(
        "sources: {{s0: {{file: {{path: '{input}'}}}}}}\nprocessors:\n{stages_text}\
         sinks: {{out: {{from: s{stages}, file: {{path: '-'}}}}}}\n"
    )
}
