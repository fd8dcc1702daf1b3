//! Telling people that a plugin is compiling, in the log and for the status.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::PluginFile;
use crate::sanitize;

/// A quicker compile is not logged at all.
const NOTICEABLE: Duration = Duration::from_secs(1);
/// How often the log says that a compile is still running.
const REMINDER: Duration = Duration::from_secs(10);

/// A compile that is running.
#[derive(Clone, Debug)]
pub struct Compiling {
    /// The plugin's path or name, safe to print.
    pub plugin: String,
    pub digest: String,
    /// The size of its file.
    pub bytes: u64,
    pub began: Instant,
}

#[derive(Default)]
pub(super) struct Progress(Mutex<Vec<Weak<Compiling>>>);

/// Keeps one compile on the list until it is dropped.
pub(super) struct Listing {
    compiling: Arc<Compiling>,
    /// It is set while the log's last word is that the compile is running.
    last_logged: Option<Instant>,
}

impl Progress {
    pub fn begin(&self, file: PluginFile) -> Listing {
        let (plugin, digest) = (sanitize(file.name), file.digest.to_owned());
        let (bytes, began) = (file.bytes.len() as u64, Instant::now());
        let compiling = Arc::new(Compiling { plugin, digest, bytes, began });
        let mut all = self.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&compiling));
        Listing { compiling, last_logged: None }
    }

    /// The oldest is first.
    pub fn list(&self) -> Vec<Compiling> {
        self.0.lock().iter().filter_map(|it| Some(Compiling::clone(&*it.upgrade()?))).collect()
    }
}

impl Listing {
    pub fn elapsed(&self) -> Duration {
        self.compiling.began.elapsed()
    }

    pub fn log_if_due(&mut self) {
        let Compiling { plugin, bytes, .. } = &*self.compiling;
        match self.last_logged {
            None if self.elapsed() >= NOTICEABLE => {
                tracing::info!("compiling the plugin `{plugin}` ({})", ByteSize(*bytes));
            }
            Some(last) if last.elapsed() >= REMINDER => {
                let seconds = self.elapsed().as_secs();
                tracing::info!("still compiling the plugin `{plugin}` after {seconds}s");
            }
            _ => return,
        }
        self.last_logged = Some(Instant::now());
    }

    /// A failure is not logged here, because whoever asked for the plugin reports it.
    pub fn end(&mut self, has_succeeded: bool) {
        if self.last_logged.take().is_some() && has_succeeded {
            let (plugin, seconds) = (&self.compiling.plugin, self.elapsed().as_secs_f64());
            tracing::info!("compiled the plugin `{plugin}` in {seconds:.1}s");
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if self.last_logged.is_some() {
            let plugin = &self.compiling.plugin;
            tracing::info!("stopped compiling the plugin `{plugin}`, which is no longer wanted");
        }
    }
}
