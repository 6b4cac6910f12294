//! Following the result of a read-only function.
//!
//! Each result is a request of its own, for any result but the last one. So nothing queues up for a
//! slow reader, and a subscription outlives a connection as any request does.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use serde::de::DeserializeOwned;
use splinter_wire::request::Digest;

use crate::core::Purpose;
use crate::outcome::Output;
use crate::{Client, Result};

type Asking = Pin<Box<dyn Future<Output = Result<Output>> + Send>>;

/// A stream of a function's results, from [`Client::subscribe`].
///
/// A reader that is slow gets the latest result, and not those in between. The timeout applies to the
/// first result alone. The stream carries on through restarts and moves, and ends after an error.
#[must_use = "nothing is asked until it is polled"]
pub struct Subscription<R> {
    /// The client, the function and its arguments.
    call: Arc<(Client, Box<str>, Result<Vec<u8>>)>,
    seen: Option<Digest>,
    asking: Option<Asking>,
    has_ended: bool,
    result: PhantomData<fn() -> R>,
}

impl<R: DeserializeOwned> Subscription<R> {
    pub(crate) fn new(client: Client, function: Box<str>, arguments: Result<Vec<u8>>) -> Self {
        let call = Arc::new((client, function, arguments));
        Self { call, seen: None, asking: None, has_ended: false, result: PhantomData }
    }

    /// The next result. Dropping this future loses none.
    pub async fn next(&mut self) -> Option<Result<R>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl<R: DeserializeOwned> Stream for Subscription<R> {
    type Item = Result<R>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<R>>> {
        let Self { call, seen, asking, has_ended: has_ended @ false, .. } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let ask = || -> Asking {
            let (call, purpose) = (call.clone(), Purpose::Subscription(*seen));
            Box::pin(async move {
                let (client, function, arguments) = &*call;
                let arguments = arguments.as_ref().map_err(Clone::clone)?;
                client.invoke_for(purpose, (function, arguments)).end().await.0
            })
        };
        let output = ready!(asking.get_or_insert_with(ask).as_mut().poll(context));
        (*asking, *seen) = (None, output.as_ref().ok().and_then(Output::digest));
        let result = output.and_then(|output| output.decode());
        *has_ended = result.is_err();
        Poll::Ready(Some(result))
    }
}

impl<R> std::fmt::Debug for Subscription<R> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Subscription").field(&self.call.1).finish()
    }
}
