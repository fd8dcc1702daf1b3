//! A body that cannot go on for ever, in bytes or in time.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use wasmtime_wasi_http::{Error, WasiBody};

use super::Deadline;

pub(super) struct Bounds {
    pub bytes: u64,
    pub too_large: fn(Option<u64>) -> Error,
    pub deadline: Deadline,
    /// The longest wait for one frame.
    pub gap: Option<Duration>,
}

impl Bounds {
    pub fn apply(self, body: WasiBody) -> WasiBody {
        Bounded { body, bounds: self, seen: 0, waiting: None }.boxed_unsync()
    }
}

struct Bounded {
    body: WasiBody,
    bounds: Bounds,
    seen: u64,
    waiting: Option<BoxFuture<'static, ()>>,
}

impl Body for Bounded {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Bounds { bytes, too_large, gap, .. } = self.bounds;
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let Self { waiting, bounds, .. } = &mut *self;
            let timer = waiting.get_or_insert_with(|| bounds.deadline.clone().passed(gap).boxed());
            // A future that has ended must not be polled again, and the body may be.
            let expired = timer.as_mut().poll(context).map(|()| *waiting = None);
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
