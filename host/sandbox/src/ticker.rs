//! Advances wasmtime's epoch, so that a busy guest looks at its deadline now and then.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

pub(crate) const TICK: Duration = Duration::from_millis(10);

/// Its thread sleeps without waking while no guest runs.
pub(crate) struct Ticker {
    /// How many guests run, plus one while the ticker exists.
    users: Arc<AtomicUsize>,
    thread: Thread,
}

pub(crate) struct Ticking<'a>(&'a Ticker);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let users = Arc::new(AtomicUsize::new(1));
        let seen = users.clone();
        let tick = move || {
            loop {
                match seen.load(Ordering::Acquire) {
                    0 => break,
                    1 => thread::park(),
                    _ => {}
                }
                // Also after a wake for a guest that has returned since: waking costs the caller
                // a system call, which this spares all other triggers of the next tick.
                thread::sleep(TICK);
                engine.increment_epoch();
            }
        };
        let thread = headrace_threads::spawn("epoch", tick)?.thread().clone();
        Ok(Self { users, thread })
    }

    /// Ticks until the result is dropped.
    pub fn ticking(&self) -> Ticking<'_> {
        self.users.fetch_add(1, Ordering::Release);
        self.thread.unpark();
        Ticking(self)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, Ordering::Release);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.users.fetch_sub(1, Ordering::Release);
        self.thread.unpark();
    }
}
