//! From a plugin's file to native code.
//!
//! A small, valid file can cost the compiler gigabytes and minutes, and a compile can be neither
//! bounded nor interrupted from inside its process. So a host compiles in a child process, and only
//! loads the result. That result is called an *artifact*, and is also what the cache keeps.

mod artifact;
mod cache;
mod cancellation;
mod child;
mod job;
mod limits;
mod progress;

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use parking_lot::Mutex;
use tracing::{Dispatch, dispatcher};
use wasmtime::Engine;
use wasmtime::component::Component;

use self::artifact::Artifact;
use self::cache::Cache;
pub use self::cancellation::Cancellation;
pub use self::child::serve_as_compiler;
use self::job::Job;
pub use self::limits::CompileLimits;
use self::limits::Failure;
pub use self::progress::Compiling;
use self::progress::Progress;

/// How long a compile runs on after it was cancelled, at most.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const REMEMBERED_REFUSALS: usize = 64;

/// The error of a compile that may succeed another time, as when the machine was short of memory.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransientFailure(pub(crate) String);

/// A plugin's file.
#[derive(Clone, Copy)]
pub(crate) struct PluginFile<'a> {
    /// What the log and the status call it.
    pub name: &'a str,
    pub digest: &'a str,
    pub bytes: &'a [u8],
}

pub(crate) struct Compiler {
    engine: Engine,
    cache: Option<Cache>,
    /// The limits of a child process, or `None` to compile in this process.
    limits: Option<CompileLimits>,
    progress: Progress,
    /// The host's log. While `headrace test` loads a plugin, the thread's own log is that of a case.
    log: Dispatch,
    /// The latest files that a child refused, as their digests and the causes. Without this, a bad
    /// file that is left in place would hold up every later reload until it reached its limit again.
    refusals: Mutex<VecDeque<(String, String)>>,
}

impl Compiler {
    pub fn new(engine: Engine, cache_dir: Option<&Path>, limits: Option<CompileLimits>) -> Self {
        let cache = cache_dir.map(|folder| Cache::new(folder, &engine));
        let (progress, log) = (Progress::default(), dispatcher::get_default(Dispatch::clone));
        Self { engine, cache, limits, progress, log, refusals: Mutex::default() }
    }

    pub fn in_progress(&self) -> Vec<Compiling> {
        self.progress.list()
    }

    /// Takes the file's code from the cache, or else compiles it.
    pub fn component(
        &self,
        file: PluginFile,
        cancellation: Option<&Cancellation>,
    ) -> anyhow::Result<Component> {
        let _log = dispatcher::set_default(&self.log);
        // An entry that does not load is damaged, and is replaced below.
        let cached = self.cache.as_ref().and_then(|cache| cache.get(file.digest));
        if let Some(component) = cached.and_then(|artifact| artifact.load(&self.engine).ok()) {
            return Ok(component);
        }
        let artifact = match self.limits {
            Some(limits) => self.compile_in_child(file, limits, cancellation)?,
            None => Artifact::compile(&self.engine, file.bytes)?,
        };
        let component = artifact.load(&self.engine).context("cannot load the compiled code")?;
        if let Some(cache) = &self.cache {
            cache.put(file.digest, &artifact);
        }
        Ok(component)
    }

    fn compile_in_child(
        &self,
        file: PluginFile,
        limits: CompileLimits,
        cancellation: Option<&Cancellation>,
    ) -> anyhow::Result<Artifact> {
        if let Some((_, cause)) = self.refusals.lock().iter().find(|it| it.0 == file.digest) {
            bail!("{cause}");
        }
        let cancelled = || anyhow!("compiling it was cancelled");
        if cancellation.is_some_and(Cancellation::check) {
            return Err(cancelled());
        }
        let mut job = match cancellation.and_then(|it| it.resume(file.digest)) {
            Some(job) => job,
            None => Job::start(file, limits, &self.progress)
                .map_err(|error| TransientFailure(format!("cannot start the compiler: {error}")))?,
        };
        let outcome = loop {
            if let Some(outcome) = job.wait(CHECK_INTERVAL) {
                break outcome;
            }
            if let Some(cancellation) = cancellation.filter(|it| it.check()) {
                cancellation.keep(job);
                return Err(cancelled());
            }
        };
        outcome.map_err(|failure| match failure {
            Failure::Circumstances(cause) => TransientFailure(cause).into(),
            Failure::File(cause) => {
                let mut refusals = self.refusals.lock();
                refusals.push_front((file.digest.to_owned(), cause.clone()));
                refusals.truncate(REMEMBERED_REFUSALS);
                anyhow!(cause)
            }
        })
    }
}
