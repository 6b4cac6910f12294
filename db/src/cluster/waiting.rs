//! Ways for the agent's tasks to wait. It polls every task in every step, so these need no wakers.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// Waits until `look` finds something.
pub(super) fn find<T>(mut look: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| look().map_or(Poll::Pending, Poll::Ready))
}

pub(super) fn until(mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    find(move || holds().then_some(()))
}

/// The outcome of whichever ends first. The other is dropped.
pub(super) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| match first.as_mut().poll(context) {
        Poll::Pending => second.as_mut().poll(context),
        ready => ready,
    })
    .await
}

/// Runs some futures side by side, and gives their outcomes in order.
pub(super) async fn all<T>(futures: Vec<impl Future<Output = T>>) -> Vec<T> {
    let mut runs: Vec<_> = futures.into_iter().map(|future| (Box::pin(future), None)).collect();
    poll_fn(|context| {
        for (future, outcome) in runs.iter_mut().filter(|(_, outcome)| outcome.is_none()) {
            if let Poll::Ready(value) = future.as_mut().poll(context) {
                *outcome = Some(value);
            }
        }
        if runs.iter().all(|(_, outcome)| outcome.is_some()) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    runs.into_iter().filter_map(|(_, outcome)| outcome).collect()
}
