//! Threads whose panics are reported.
//!
//! A thread that dies in silence leaves the others waiting for it, and the flow hangs while it looks
//! healthy. So the host starts each of its threads here, and the running flow is told of any panic.

use std::io;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock};
use std::thread::{Builder, JoinHandle, available_parallelism};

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

/// How many threads can run at once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| available_parallelism().map_or(1, NonZero::get));
    *CORES
}

/// Calls `work` for every item, on up to so many new threads and at most one for each core. This thread waits for them,
/// and gets their panics. It does the work itself if only one thread is wanted, or if the system refuses all.
pub fn share_out<T>(
    items: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) + Sync,
) {
    let (items, threads) = (Mutex::new(items), threads.min(cores()));
    let work_on_the_rest = || std::iter::from_fn(|| items.lock().next()).for_each(&work);
    if threads > 1 {
        std::thread::scope(|scope| {
            (0..threads).for_each(|_| _ = Builder::new().spawn_scoped(scope, work_on_the_rest));
        });
    }
    work_on_the_rest();
}
