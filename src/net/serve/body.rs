//! A request's body that has to keep arriving.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Sleep, sleep};

pub(super) const BODY_GRACE: Duration = Duration::from_secs(30);
/// Each of these earns a second more, so that a large file may take a slow link and a trickle gains nothing.
pub(super) const BYTES_PER_SECOND: u32 = 32 << 10;

pub(super) struct TimedBody {
    body: Incoming,
    /// Set when the handler first asks for the body: until then the client is the one who waits.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl TimedBody {
    pub(super) fn new(body: Incoming) -> Self {
        Self { body, deadline: None }
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, deadline } = self.get_mut();
        let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(BODY_GRACE)));
        let Poll::Ready(frame) = Pin::new(body).poll_frame(context) else {
            ready!(deadline.as_mut().poll(context));
            return Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, "the body came too slowly").into())));
        };
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            let later = deadline.deadline() + Duration::from_secs(data.len() as u64) / BYTES_PER_SECOND;
            deadline.as_mut().reset(later);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
