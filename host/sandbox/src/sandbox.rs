//! The compiler and the linker, which all plugins share.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine, WasmBacktraceDetails};

use crate::Plugin;
use crate::bindings::{Processor as Exports, ProcessorPre};
use crate::budget::GuestBudget;
use crate::carried::CarriedFiles;
use crate::encode::as_component;
use crate::guest::Guest;
use crate::plugin::Compiled;
use crate::secrets::GuestSecrets;
use crate::ticker::Ticker;

const INTERFACE: &str = "headrace:processor/plugin@0.1";
const MAX_FILE: usize = 256 * 1024 * 1024;
/// Enough for Python to reach its own recursion limit. Host calls get as much again.
const GUEST_STACK: usize = 2 * 1024 * 1024;
const MAX_ERROR: usize = 2000;

#[derive(Clone)]
pub struct Sandbox(Arc<SandboxInner>);

struct SandboxInner {
    linker: Linker<Guest>,
    ticker: Ticker,
    budget: GuestBudget,
    /// Drives guests' timers, files and requests. Guests themselves run on their callers' threads.
    io: Io,
    /// By digest, so that nodes and reloads share what is compiled while any of them uses it.
    compiled: Mutex<HashMap<String, Weak<Compiled>>>,
}

impl Sandbox {
    /// Compiled code is kept in `cache_dir`, and trusted when it is found there.
    pub fn new(cache_dir: Option<&Path>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(GUEST_STACK)
            .async_stack_size(2 * GUEST_STACK)
            .wasm_backtrace_details(WasmBacktraceDetails::Enable)
            .cache(cache_dir.and_then(open_cache));
        let engine = Engine::new(&config)?;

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
        Ok(Self(Arc::new(SandboxInner {
            linker,
            ticker,
            budget: GuestBudget::new(),
            io: Io::start()?,
            compiled: Mutex::default(),
        })))
    }

    /// The digest that a plugin loaded from these bytes will have. Check a pin against this
    /// before loading, which runs the plugin's code.
    pub fn digest(bytes: &[u8]) -> String {
        format!("sha256:{:x}", Sha256::digest(bytes))
    }

    /// Compiles a component, or a core module with embedded WIT, and has it describe itself.
    pub fn load(&self, bytes: &[u8]) -> anyhow::Result<Plugin> {
        ensure!(bytes.len() <= MAX_FILE, "the file is larger than {} MiB", MAX_FILE >> 20);
        let digest = Self::digest(bytes);
        if let Some(compiled) = self.0.compiled.lock().get(&digest).and_then(Weak::upgrade) {
            return Ok(Plugin(compiled));
        }
        // These errors quote names from the file.
        let (linked, files) = (self.link(bytes))
            .and_then(|linked| {
                Ok((
                    linked,
                    CarriedFiles::read(bytes).context("the files in the plugin are not valid")?,
                ))
            })
            .map_err(|error| {
                anyhow!(GuestSecrets::default().clean(&format!("{error:#}"), MAX_ERROR))
            })?;
        let compiled =
            Arc::new(Compiled::describe(self.clone(), linked, files.into(), digest.clone())?);
        let mut all = self.0.compiled.lock();
        all.retain(|_, compiled| compiled.strong_count() > 0);
        all.insert(digest, Arc::downgrade(&compiled));
        Ok(Plugin(compiled))
    }

    fn link(&self, bytes: &[u8]) -> anyhow::Result<ProcessorPre<Guest>> {
        let engine = self.0.linker.engine();
        let component = Component::from_binary(engine, &as_component(bytes)?)
            .map_err(anyhow::Error::from)
            .context("the file is cut short or corrupt")?;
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

fn open_cache(dir: &Path) -> Option<Cache> {
    let open = || {
        let mut config = CacheConfig::new();
        config.with_directory(std::path::absolute(dir)?);
        // By default the host that makes an entry's 256th use compresses it again, at a cost of
        // 150 MiB, which can be more than its container has to spare.
        config.with_optimized_compression_usage_counter_threshold(u64::MAX);
        Cache::new(config)
    };
    let warn = |error: &wasmtime::Error| {
        let (dir, cause) = (dir.display(), error.root_cause());
        tracing::warn!("plugins are compiled at every start: cannot use the cache {dir}: {cause}");
    };
    open().inspect_err(warn).ok()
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
