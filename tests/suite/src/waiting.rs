//! Waiting for a condition, in real time.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take in real time. Only a test that is about to fail waits this long.
pub const WAIT_MAX: Duration = Duration::from_secs(60);

/// Waits in real time for something that the server does of its own accord.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < WAIT_MAX, "the condition still does not hold");
        thread::sleep(Duration::from_millis(1));
    }
}
