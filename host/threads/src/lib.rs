//! Threads whose panics are reported.
//!
//! A thread that dies in silence leaves the others waiting for it, and the flow hangs while it looks
//! healthy. So the host starts each of its threads here, and the running flow is told of any panic.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use parking_lot::Mutex;

/// As much as a main thread has. Guests run on stacks of their own, but their host calls do not.
pub const STACK: usize = 8 * 1024 * 1024;

type Supervisor = Arc<dyn Fn(&str) + Send + Sync>;

static SUPERVISOR: Mutex<Option<Supervisor>> = Mutex::new(None);

/// From now on, `supervisor` is given the name of each thread that panics, in the place of any
/// earlier one. It is called on that thread, once the panic has released the thread's locks.
pub fn supervise(supervisor: impl Fn(&str) + Send + Sync + 'static) {
    *SUPERVISOR.lock() = Some(Arc::new(supervisor));
}

/// Starts a thread. Whoever joins it still gets its panic, after the supervisor has been told.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let own_name = name.to_owned();
    let supervised = move || {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let supervisor = SUPERVISOR.lock().clone();
            supervisor.iter().for_each(|supervisor| supervisor(&own_name));
            resume_unwind(panic)
        })
    };
    #[expect(clippy::disallowed_methods, reason = "this is the one place that starts threads")]
    Builder::new().name(name.to_owned()).stack_size(STACK).spawn(supervised)
}
