//! `limits.time`: how long a call has taken, without the time that the host kept it waiting.
//!
//! A call is charged its thread's CPU time, and the time for which the guest chose to wait, as for a
//! timer, a file or a server. So it is charged nothing while it is ready and has no core, while the
//! process is throttled or stopped, or while it waits for memory or for the data directory.
//!
//! Reading the CPU clock is a system call. The first reading is taken at the first epoch or the first
//! wait, so a quick call takes none, and up to one epoch of a longer call goes uncounted.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Semaphore;

use crate::http::Deadline;
use crate::ticker::TICK;
use crate::trap::TimedOut;

/// A wait is made in steps of this part of the limit, and no step counts for more than was planned.
/// That bounds what a waiting guest is charged when the whole process stands still.
const STEPS: u32 = 20;

/// Times one instance's calls, each of which stays on one thread. As a waker, it ends a wait.
pub(crate) struct CallTimer {
    call: Mutex<Call>,
    /// When what the guest waits for became ready, until the guest goes on. It has a lock of its
    /// own, because ending the call's requests can call the waker.
    woken_at: Mutex<Option<Instant>>,
    woken: Condvar,
}

struct Call {
    limit: Duration,
    /// The thread's CPU clock at the first reading.
    cpu_from: Option<Duration>,
    waited: Duration,
    /// What had been charged at the last reading, and when that was.
    spent: Duration,
    read_at: Instant,
    /// The most that the guest has been told, which never goes back.
    told: Duration,
    /// It is closed when the call's HTTP requests must end. The first request makes it.
    requests_open: Option<Arc<Semaphore>>,
}

impl CallTimer {
    pub fn new() -> Arc<Self> {
        let call = Mutex::new(Call::new(Duration::ZERO));
        Arc::new(Self { call, woken_at: Mutex::new(None), woken: Condvar::new() })
    }

    /// Runs `call` on this thread, within `limit`. It is given up if `go_on` fails after a wait.
    pub fn run<T>(
        self: &Arc<Self>,
        limit: Duration,
        call: impl Future<Output = wasmtime::Result<T>>,
        go_on: impl Fn() -> wasmtime::Result<()>,
    ) -> wasmtime::Result<T> {
        *self.call.lock() = Call::new(limit);
        let (waker, mut call) = (Waker::from(self.clone()), pin!(call));
        let outcome = loop {
            if let Poll::Ready(outcome) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                break outcome;
            }
            if let Err(error) = go_on().and_then(|()| Ok(self.wait()?)) {
                break Err(error);
            }
        };
        self.call.lock().end_requests();
        outcome
    }

    /// Call it on the guest's thread at each epoch.
    pub fn check(&self) -> Result<(), TimedOut> {
        self.call.lock().check()
    }

    /// What the call has been charged, to within an epoch. It makes no system call.
    pub fn elapsed(&self) -> Duration {
        let mut call = self.call.lock();
        call.told = call.told.max(call.spent + call.read_at.elapsed().min(TICK));
        call.told
    }

    /// When a request that begins now must end.
    pub fn request_deadline(&self) -> Deadline {
        let mut call = self.call.lock();
        let earliest = call.read_at + call.time_for_requests().saturating_sub(call.spent);
        let open = call.requests_open.get_or_insert_with(|| Arc::new(Semaphore::new(0)));
        Deadline::new(earliest.into(), open.clone())
    }

    /// Sleeps until the waker is called.
    fn wait(&self) -> Result<(), TimedOut> {
        let mut call = self.call.lock();
        loop {
            call.check()?;
            let mut woken_at = self.woken_at.lock();
            if woken_at.take().is_some() {
                return Ok(());
            }
            let for_requests = call.time_for_requests();
            let next = if call.spent < for_requests { for_requests } else { call.limit };
            let step = (next - call.spent).min(TICK.max(call.limit / STEPS));
            let began = Instant::now();
            self.woken.wait_for(&mut woken_at, step);
            let waited = woken_at.unwrap_or_else(Instant::now).duration_since(began);
            call.waited += waited.min(step);
        }
    }
}

impl Wake for CallTimer {
    fn wake(self: Arc<Self>) {
        self.woken_at.lock().get_or_insert_with(Instant::now);
        self.woken.notify_one();
    }
}

impl Call {
    fn new(limit: Duration) -> Self {
        Self {
            limit,
            cpu_from: None,
            waited: Duration::ZERO,
            spent: Duration::ZERO,
            read_at: Instant::now(),
            told: Duration::ZERO,
            requests_open: None,
        }
    }

    /// Requests end a little before the call must, so the guest can still say what went wrong.
    fn time_for_requests(&self) -> Duration {
        self.limit - self.limit / 10
    }

    fn check(&mut self) -> Result<(), TimedOut> {
        let cpu = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        self.spent = self.waited + cpu.saturating_sub(*self.cpu_from.get_or_insert(cpu));
        self.read_at = Instant::now();
        if self.spent >= self.time_for_requests() {
            self.end_requests();
        }
        if self.spent < self.limit { Ok(()) } else { Err(TimedOut(self.limit)) }
    }

    fn end_requests(&mut self) {
        if let Some(open) = self.requests_open.take() {
            open.close();
        }
    }
}
