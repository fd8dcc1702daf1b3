//! When a request must end.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

/// It passes when the call that made the request has nearly used up `limits.time`.
#[derive(Clone)]
pub(crate) struct Deadline {
    /// When that is, unless the host keeps the guest waiting.
    earliest: Instant,
    /// It has no permits, and is closed when the call's time is nearly up or the call has ended.
    open: Arc<Semaphore>,
}

impl Deadline {
    pub fn new(earliest: Instant, open: Arc<Semaphore>) -> Self {
        Self { earliest, open }
    }

    /// Ends at the deadline, or after the guest's own `timeout` if that is sooner.
    pub(super) async fn passed(self, timeout: Option<Duration>) {
        let of_call = async {
            sleep_until(self.earliest).await;
            _ = self.open.acquire().await;
        };
        tokio::select! {
            () = of_call => {}
            () = sleep(timeout.unwrap_or(Duration::MAX)) => {}
        }
    }

    /// The result of `work`, unless the deadline or the `timeout` comes first.
    pub(super) async fn bound<T>(
        &self,
        timeout: Option<Duration>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.clone().passed(timeout) => None,
        }
    }
}
