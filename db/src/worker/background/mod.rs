//! A worker's share of the work that no request waits for.

mod pulled_pages;
mod scanning;
mod sweeping;

use self::pulled_pages::PulledPages;
use self::scanning::Scans;
use self::sweeping::SweptTenants;
use super::thread::ThreadState;

/// While the worker has other work, a job rests for this many times as long as it has worked.
const REST_FACTOR: u64 = 3;

#[derive(Default)]
pub(super) struct Background {
    /// These are charged to their tenants, like requests.
    pub(super) sweeps: SweptTenants,
    pub(super) scans: Scans,
    pub(super) pulled_pages: PulledPages,
    scans_rest: Rest,
    pulled_pages_rest: Rest,
}

impl Background {
    /// When there will be something to do.
    pub(super) fn wake_ns(&self, now_ns: u64) -> Option<u64> {
        let times =
            [self.sweeps.wake_ns(), self.scans.wake_ns(now_ns), self.pulled_pages.wake_ns()];
        times.into_iter().flatten().min()
    }

    /// Gives a scan and a move a slice each, if that is due. Tells whether either had one.
    #[inline]
    pub(super) fn use_spare_time(&mut self, thread: &mut ThreadState, is_busy: bool) -> bool {
        let Self { scans, pulled_pages, scans_rest, pulled_pages_rest, .. } = self;
        let has_scanned = scans.is_ready() && scans_rest.work(thread, is_busy, |_| scans.step());
        let has_installed = pulled_pages.is_ready(thread.now_ns)
            && pulled_pages_rest.work(thread, is_busy, |thread| pulled_pages.install_one(thread));
        has_scanned || has_installed
    }
}

/// Keeps one job to a quarter of a busy worker's time.
#[derive(Default)]
struct Rest {
    until_ns: u64,
}

impl Rest {
    /// Does a slice of the job unless it is resting, and tells whether it did.
    fn work(
        &mut self,
        thread: &mut ThreadState,
        is_busy: bool,
        slice: impl FnOnce(&mut ThreadState),
    ) -> bool {
        if is_busy && thread.now_ns < self.until_ns {
            return false;
        }
        thread.tick();
        slice(thread);
        let time_ns = thread.tick();
        self.until_ns = thread.now_ns + REST_FACTOR * time_ns;
        true
    }
}
