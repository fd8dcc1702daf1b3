//! Giving up on a compile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::job::Job;

/// Makes the loads of a [cancellable](crate::Sandbox::cancellable) sandbox fail, where they would
/// wait for a compile that is no longer wanted.
///
/// The interrupted compile runs on until the next load shows whether it is needed after all. So an
/// edit of something else does not make a long compile begin again. It is killed when another file
/// is compiled, at a [`reset`](Self::reset) that follows an uninterrupted attempt, and on drop.
#[derive(Clone)]
pub struct Cancellation(Arc<Inner>);

struct Inner {
    is_unwanted: Box<dyn Fn() -> bool + Send + Sync>,
    has_interrupted: AtomicBool,
    interrupted: Mutex<Option<Job>>,
}

impl Cancellation {
    /// `is_unwanted` is asked many times a second during a compile, on the thread that waits for it.
    pub fn new(is_unwanted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(Inner {
            is_unwanted: Box::new(is_unwanted),
            has_interrupted: AtomicBool::new(false),
            interrupted: Mutex::new(None),
        }))
    }

    /// Ends one attempt to load some plugins, and returns whether it was interrupted. If it was,
    /// its errors say nothing about the plugins.
    pub fn reset(&self) -> bool {
        let was_interrupted = self.0.has_interrupted.swap(false, Ordering::Relaxed);
        if !was_interrupted {
            *self.0.interrupted.lock() = None;
        }
        was_interrupted
    }

    /// Whether to give up. Once that is so, it stays so until the next reset.
    pub(super) fn check(&self) -> bool {
        let is_unwanted = (self.0.is_unwanted)();
        self.0.has_interrupted.fetch_or(is_unwanted, Ordering::Relaxed) || is_unwanted
    }

    pub(super) fn keep(&self, job: Job) {
        *self.0.interrupted.lock() = Some(job);
    }

    /// Returns the interrupted compile if it is of this file, and kills it otherwise.
    pub(super) fn resume(&self, digest: &str) -> Option<Job> {
        self.0.interrupted.lock().take().filter(|job| job.digest == digest)
    }
}
