//! The compiler and the linker, which all plugins share.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Config, Engine, WasmBacktraceDetails};

use crate::Plugin;
use crate::bindings::{Processor as Exports, ProcessorPre};
use crate::budget::GuestBudget;
use crate::carried::CarriedFiles;
use crate::compile::{
    Cancellation, CompileLimits, Compiler, Compiling, PluginFile, TransientFailure,
};
use crate::guest::Guest;
use crate::plugin::Compiled;
use crate::secrets::GuestSecrets;
use crate::ticker::Ticker;

const INTERFACE: &str = "headrace:processor/plugin@0.1";
pub const MAX_PLUGIN_BYTES: usize = 256 * 1024 * 1024;
/// Enough for Python to reach its own recursion limit. Host calls get as much again.
const GUEST_STACK: usize = 2 * 1024 * 1024;
const MAX_ERROR: usize = 2000;

#[derive(Clone)]
pub struct Sandbox(Arc<SandboxInner>, Option<Cancellation>);

struct SandboxInner {
    compiler: Compiler,
    linker: Linker<Guest>,
    ticker: Ticker,
    budget: GuestBudget,
    /// Drives guests' timers, files and requests. Guests themselves run on their callers' threads.
    io: Io,
    /// By digest, so that nodes and reloads share what is compiled while any of them uses it.
    compiled: Mutex<HashMap<String, Weak<Compiled>>>,
}

impl Sandbox {
    /// Compiles in child processes, within `limits`. They are this program, whose `main` must begin
    /// with [`serve_as_compiler`](crate::serve_as_compiler).
    ///
    /// Compiled code is kept in `cache_dir`, and trusted when it is found there.
    pub fn with_child_compiler(
        cache_dir: Option<&Path>,
        limits: CompileLimits,
    ) -> anyhow::Result<Self> {
        Self::open(cache_dir, Some(limits))
    }

    /// Compiles in this process, where a compile has no limits and cannot be cancelled. It is for
    /// programs that load only their own plugins, such as tests.
    pub fn new(cache_dir: Option<&Path>) -> anyhow::Result<Self> {
        Self::open(cache_dir, None)
    }

    fn open(cache_dir: Option<&Path>, limits: Option<CompileLimits>) -> anyhow::Result<Self> {
        let engine = engine()?;
        let compiler = Compiler::new(engine.clone(), cache_dir, limits);

        // All of WASI is linked, since interpreters import all of it. What is not allowed is
        // refused when it is called.
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        Exports::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;

        crate::host::session::link_bulk_calls(&mut linker)?;
        crate::http::link_error_codes(&mut linker)?;
        crate::host::filesystem::link(&mut linker)?;

        let ticker = Ticker::start(engine)?;
        let (budget, io, compiled) = (GuestBudget::new(), Io::start()?, Mutex::default());
        Ok(Self(Arc::new(SandboxInner { compiler, linker, ticker, budget, io, compiled }), None))
    }

    /// The same sandbox, with loads that `cancellation` can interrupt while they compile.
    pub fn cancellable(&self, cancellation: Cancellation) -> Self {
        Self(self.0.clone(), Some(cancellation))
    }

    /// The compiles that are running, the oldest first.
    pub fn compiling(&self) -> Vec<Compiling> {
        self.0.compiler.in_progress()
    }

    /// The digest that a plugin loaded from these bytes will have. Check a pin against this
    /// before loading, which runs the plugin's code.
    pub fn digest(bytes: &[u8]) -> String {
        format!("sha256:{:x}", Sha256::digest(bytes))
    }

    /// Compiles a component, or a core module with embedded WIT, and has it describe itself.
    pub fn load(&self, bytes: &[u8]) -> anyhow::Result<Plugin> {
        self.load_named("(unnamed)", bytes)
    }

    /// Like [`load`](Self::load), with what to call the plugin while it compiles.
    pub fn load_named(&self, name: &str, bytes: &[u8]) -> anyhow::Result<Plugin> {
        ensure!(
            bytes.len() <= MAX_PLUGIN_BYTES,
            "the file is larger than {} MiB",
            MAX_PLUGIN_BYTES >> 20
        );
        let digest = Self::digest(bytes);
        if let Some(compiled) = self.0.compiled.lock().get(&digest).and_then(Weak::upgrade) {
            return Ok(Plugin(compiled));
        }
        // These errors quote names from the file.
        let (linked, files) = (self.link(PluginFile { name, digest: &digest, bytes }))
            .and_then(|linked| {
                Ok((
                    linked,
                    CarriedFiles::read(bytes).context("the files in the plugin are not valid")?,
                ))
            })
            .map_err(|error| {
                let cause = GuestSecrets::default().clean(&format!("{error:#}"), MAX_ERROR);
                if error.is::<TransientFailure>() {
                    TransientFailure(cause).into()
                } else {
                    anyhow!(cause)
                }
            })?;
        // The plugin outlives this load, and must not keep its cancellation alive.
        let sandbox = Self(self.0.clone(), None);
        let compiled = Arc::new(Compiled::describe(sandbox, linked, files.into(), digest.clone())?);
        let mut all = self.0.compiled.lock();
        all.retain(|_, compiled| compiled.strong_count() > 0);
        all.insert(digest, Arc::downgrade(&compiled));
        Ok(Plugin(compiled))
    }

    fn link(&self, file: PluginFile) -> anyhow::Result<ProcessorPre<Guest>> {
        let engine = self.0.linker.engine();
        let component = self.0.compiler.component(file, self.1.as_ref())?;
        let kind = component.component_type();
        let exports: Vec<_> = kind.exports(engine).map(|(name, _)| name).collect();
        ensure!(
            exports.iter().any(|name| name.starts_with(&format!("{INTERFACE}."))),
            "the component was built for another interface: it exports {}, not {INTERFACE}",
            if exports.is_empty() { "nothing".into() } else { exports.join(", ") }
        );
        let linked = (self.0.linker.instantiate_pre(&component))
            .map_err(anyhow::Error::from)
            .context("the plugin needs something that this version of Headrace does not provide")?;
        ProcessorPre::new(linked)
            .map_err(anyhow::Error::from)
            .context("the component was built for another interface")
    }

    /// The budget for the memory of all its instances.
    pub fn budget(&self) -> &GuestBudget {
        &self.0.budget
    }

    /// Hold the result while a guest runs on this thread.
    pub(crate) fn enter(&self) -> impl Sized {
        (self.0.ticker.ticking(), self.0.io.0.as_ref().map(Runtime::enter))
    }
}

/// The host and its compiler's process each make one, and code from one runs only in the like of it.
pub(crate) fn engine() -> anyhow::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(GUEST_STACK)
        .async_stack_size(2 * GUEST_STACK)
        .wasm_backtrace_details(WasmBacktraceDetails::Enable);
    Ok(Engine::new(&config)?)
}

/// A runtime that can be dropped anywhere, and waits for nothing that a guest left behind.
struct Io(Option<Runtime>);

impl Io {
    fn start() -> std::io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Ok(Self(Some(builder.worker_threads(2).thread_name("guest-io").enable_all().build()?)))
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
