//! Scanning the tables for a snapshot.

use crate::durable::Scan;
use crate::worker::thread::RECHECK_NS;

#[derive(Default)]
pub(in crate::worker) struct SnapshotScan(Option<Box<Scan>>);

impl SnapshotScan {
    pub(in crate::worker) fn begin(&mut self, scan: Box<Scan>) {
        self.0 = Some(scan);
    }

    pub(super) fn wake_ns(&self, now_ns: u64) -> Option<u64> {
        self.0.as_ref().map(|scan| if scan.must_wait() { now_ns + RECHECK_NS } else { now_ns })
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.0.as_ref().is_some_and(|scan| !scan.must_wait())
    }

    pub(super) fn step(&mut self) {
        self.0.take_if(|scan| !scan.step());
    }
}
