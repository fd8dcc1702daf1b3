//! Loading a flow at the start of a run, while its files may still be edited.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use headrace_plan::{LoadError, Loader, Plan};
use headrace_sandbox::Cancellation;

use crate::Watcher;

/// Loads a flow, and begins again whenever one of its files changes while a plugin compiles.
///
/// It also returns when the last attempt began, since the plan lacks any later change.
pub fn load_latest(
    loader: &Loader,
    flow: &Path,
) -> anyhow::Result<(Result<Plan, LoadError>, SystemTime)> {
    let is_edited = Arc::new(AtomicBool::new(false));
    let (set, read) = (is_edited.clone(), is_edited.clone());
    let watcher = Watcher::new(move || set.store(true, Ordering::Relaxed))?;
    let cancellation = Cancellation::new(move || read.load(Ordering::Relaxed));
    let loader = loader.cancellable(cancellation.clone(), move |files| watcher.watch_too(files));
    loop {
        is_edited.store(false, Ordering::Relaxed);
        let began = SystemTime::now();
        let plan = loader.load(flow, None);
        if !cancellation.reset() {
            return Ok((plan, began));
        }
    }
}
