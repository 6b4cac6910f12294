//! A future that Python drives, by blocking or from an event loop.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::bell::Bell;
use crate::errors::{Error, Result};
use crate::process::PerProcess;

/// How often a thread that waits runs Python's signal handlers, such as that for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Makes a result's Python value. That can run any Python code, so it is done with no lock held.
type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

struct Running {
    future: BoxFuture<'static, Result<Output>>,
    waker: Waker,
}

/// It begins when it is first polled, and is cancelled if it is dropped before its end.
#[pyclass(frozen, module = "splinter_db._native")]
pub(crate) struct Operation(Mutex<Option<PerProcess<Running>>>);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

thread_local! {
    static UNPARK: Waker = Arc::new(Unpark(thread::current())).into();
}

impl Operation {
    pub(crate) fn new<T>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future = future.map_ok(|value| -> Output { Box::new(|py| value.into_py_any(py)) });
        let running = Running { future: future.boxed(), waker: Waker::noop().clone() };
        Self(Mutex::new(Some(PerProcess::new(running))))
    }

    fn lock(&self) -> MutexGuard<'_, Option<PerProcess<Running>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advance(&self, waker: &Waker) -> Poll<Result<Output>> {
        let mut state = self.lock();
        let running = state.as_mut().ok_or(Error::Closed)?.get().ok_or(Error::Inherited)?;
        let outcome = running.future.poll_unpin(&mut Context::from_waker(waker));
        match outcome {
            Poll::Ready(_) => *state = None,
            Poll::Pending => running.waker.clone_from(waker),
        }
        outcome
    }
}

fn deliver(py: Python<'_>, outcome: Result<Output>) -> PyResult<Py<PyAny>> {
    outcome.map_err(|error| error.into_exception(py))?(py)
}

#[pymethods]
impl Operation {
    /// Its result, or itself if it has not ended. Then `bell` will be given `number`.
    fn poll(this: &Bound<'_, Self>, bell: &Bell, number: u64) -> PyResult<Py<PyAny>> {
        match this.get().advance(&bell.waker(number)) {
            Poll::Ready(outcome) => deliver(this.py(), outcome),
            Poll::Pending => this.into_py_any(this.py()),
        }
    }

    /// Its result, or itself if `longest` has passed. It waits without the GIL.
    #[pyo3(signature = (longest = None))]
    fn wait(
        this: &Bound<'_, Self>,
        longest: Option<crate::values::Seconds>,
    ) -> PyResult<Py<PyAny>> {
        let (py, waker) = (this.py(), UNPARK.with(Waker::clone));
        let end = longest.and_then(|longest| Instant::now().checked_add(longest.0));
        loop {
            if let Poll::Ready(outcome) = this.get().advance(&waker) {
                return deliver(py, outcome);
            }
            // A handler may wait for another operation, and so use up this one's wake-up. That only
            // delays this one by an interval.
            py.check_signals()?;
            let left =
                end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return this.into_py_any(py);
            }
            py.detach(|| thread::park_timeout(left.min(SIGNAL_INTERVAL)));
        }
    }

    /// Gives it up. Whoever waits for it is told that it is closed.
    fn cancel(&self) {
        let mut running = self.lock().take();
        if let Some(running) = running.as_mut().and_then(PerProcess::get) {
            running.waker.wake_by_ref();
        }
    }
}
