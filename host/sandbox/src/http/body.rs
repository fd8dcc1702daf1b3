//! A body that cannot go on for ever, in bytes or in time.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};
use wasmtime_wasi_http::{Error, WasiBody};

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub bytes: u64,
    pub too_large: fn(Option<u64>) -> Error,
    pub deadline: Instant,
    /// The longest wait for one frame.
    pub gap: Option<Duration>,
}

impl Bounds {
    pub fn apply(self, body: WasiBody) -> WasiBody {
        Bounded { body, bounds: self, seen: 0, waiting: None }.boxed_unsync()
    }
}

/// The earlier of `deadline` and `timeout` from now.
pub(super) fn within(deadline: Instant, timeout: Option<Duration>) -> Instant {
    let own = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    own.map_or(deadline, |own| own.min(deadline))
}

struct Bounded {
    body: WasiBody,
    bounds: Bounds,
    seen: u64,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl Body for Bounded {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Bounds { bytes, too_large, deadline, gap } = self.bounds;
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let timer = || Box::pin(sleep_until(within(deadline, gap)));
            let expired = self.waiting.get_or_insert_with(timer).as_mut().poll(context);
            return expired.map(|()| Some(Err(Error::ConnectionReadTimeout)));
        };
        self.waiting = None;
        if let Some(Ok(frame)) = &frame {
            self.seen += frame.data_ref().map_or(0, Bytes::len) as u64;
        }
        Poll::Ready(if self.seen > bytes { Some(Err(too_large(Some(bytes)))) } else { frame })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
