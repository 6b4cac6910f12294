//! A value that is asked for once, however many operations need it at the same time.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use splinter_client::Result;

type Asking<T> = BoxFuture<'static, Result<T>>;

/// An attempt's timeout, and the attempt for as long as someone waits for it.
type Attempt<T> = (Option<Duration>, WeakShared<Asking<T>>);

pub(crate) struct Once<T> {
    value: OnceLock<T>,
    attempt: Mutex<Option<Attempt<T>>>,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), attempt: Mutex::new(None) }
    }
}

impl<T: Clone> Once<T> {
    pub(crate) fn peek(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value. An error is not kept, and goes only to those who waited with the same timeout.
    pub(crate) async fn get(
        &self,
        timeout: Option<Duration>,
        ask: impl FnOnce() -> Asking<T>,
    ) -> Result<&T> {
        if let Some(value) = self.peek() {
            return Ok(value);
        }
        let value = self.join(timeout, ask).await?;
        Ok(self.value.get_or_init(|| value))
    }

    fn join(
        &self,
        timeout: Option<Duration>,
        ask: impl FnOnce() -> Asking<T>,
    ) -> Shared<Asking<T>> {
        let mut attempt = self.attempt.lock().expect("nothing panics with it");
        let running = attempt.as_ref().filter(|it| it.0 == timeout).and_then(|it| it.1.upgrade());
        running.filter(|it| !matches!(it.peek(), Some(Err(_)))).unwrap_or_else(|| {
            let asking = ask().shared();
            *attempt = asking.downgrade().map(|weak| (timeout, weak));
            asking
        })
    }
}
