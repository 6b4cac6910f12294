//! Giving a snapshot's scan its share of a worker.

use super::{RECHECK_NS, Worker};
use crate::durable::Scan;

/// While the worker has other work, the scan rests for this many times as long as it worked.
const REST_FACTOR: u64 = 3;

pub(super) struct Scanner {
    scan: Box<Scan>,
    rest_until_ns: u64,
}

impl Scanner {
    pub(super) fn new(scan: Box<Scan>) -> Self {
        Self { scan, rest_until_ns: 0 }
    }

    pub(super) fn wake_ns(&self, now_ns: u64) -> u64 {
        if self.scan.must_wait() { now_ns + RECHECK_NS } else { now_ns }
    }
}

impl Worker {
    /// Does one slice of the scan if it is due, and tells whether it was.
    #[inline]
    pub(super) fn scan_slice(&mut self, is_busy: bool) -> bool {
        let now_ns = self.now_ns;
        let is_due =
            |it: &mut Scanner| !it.scan.must_wait() && (!is_busy || it.rest_until_ns <= now_ns);
        let Some(mut scanner) = self.scanner.take_if(is_due) else { return false };
        self.tick();
        let has_more = scanner.scan.step();
        let time_ns = self.tick();
        scanner.rest_until_ns = self.now_ns + REST_FACTOR * time_ns;
        self.scanner = has_more.then_some(scanner);
        true
    }
}
