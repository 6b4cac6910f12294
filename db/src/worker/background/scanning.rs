//! Scanning the tables for a snapshot, or for a standby's copy.

use std::collections::VecDeque;

use crate::durable::Scan;
use crate::worker::thread::RECHECK_NS;

/// The scans that are under way, which take turns.
#[derive(Default)]
pub(in crate::worker) struct Scans(VecDeque<Scan>);

impl Scans {
    pub(in crate::worker) fn begin(&mut self, scan: Scan) {
        self.0.push_back(scan);
    }

    pub(super) fn wake_ns(&self, now_ns: u64) -> Option<u64> {
        (!self.0.is_empty()).then(|| if self.is_ready() { now_ns } else { now_ns + RECHECK_NS })
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.0.iter().any(|scan| !scan.must_wait())
    }

    pub(super) fn step(&mut self) {
        let ready = self.0.iter().position(|scan| !scan.must_wait());
        if let Some(mut scan) = ready.and_then(|place| self.0.remove(place))
            && scan.step()
        {
            self.0.push_back(scan);
        }
    }
}
