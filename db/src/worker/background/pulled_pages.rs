//! Installing the pages of records that have been pulled for a tenant which is moving here.

use std::collections::VecDeque;

use splinter_log::entry::{self, Stored};
use splinter_store::{Refusal, Unlogged};
use splinter_wire::{ErrorKind, Failure, List, Reader, Version};

use crate::mail::PulledPage;
use crate::worker::thread::{RECHECK_NS, ThreadState};

#[derive(Default)]
pub(in crate::worker) struct PulledPages {
    waiting: VecDeque<PulledPage>,
    /// The log had no room for the first, and is asked again then.
    retry_ns: u64,
}

impl PulledPages {
    pub(in crate::worker) fn add(&mut self, page: PulledPage) {
        self.waiting.push_back(page);
    }

    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.waiting.front().map(|_| self.retry_ns)
    }

    #[inline]
    pub(super) fn is_ready(&self, now_ns: u64) -> bool {
        self.wake_ns().is_some_and(|wake_ns| wake_ns <= now_ns)
    }

    pub(super) fn install_one(&mut self, thread: &mut ThreadState) {
        let Some(page) = self.waiting.pop_front() else { return };
        match install(&page, thread).transpose() {
            // The move may have been given up.
            Some(outcome) => drop(page.done.send(outcome)),
            None => {
                self.retry_ns = thread.now_ns + RECHECK_NS;
                self.waiting.push_front(page);
            }
        }
    }
}

/// The records are installed before they are logged, so no snapshot can miss both. Gives
/// nothing if the log or the spiller is making room.
fn install(
    PulledPage { tenant, table, records, .. }: &PulledPage,
    thread: &mut ThreadState,
) -> Result<Option<(u64, Version)>, Failure> {
    if let Err(Refusal::NotYet(_)) = thread.node.spill.admit(records.len() as i64) {
        return Ok(None);
    }
    let records: List<'_, Stored<'_>> = Reader(records).field()?;
    let rows = records.clone().collect::<Result<Vec<_>, _>>()?;
    let guard = &crossbeam_epoch::pin();
    tenant.store.check_replaced((table, &rows), thread.store.now_ms, guard)?;
    let received = tenant.store.receive(table, &rows, guard);
    received.map_err(|why| Failure::new(ErrorKind::Invalid, why))?;
    thread.start_sweeping(tenant);
    let entry = entry::Pulled { tenant: tenant.id(), table, records };
    match thread.store.log.append(Version(0), &entry) {
        Ok(version) => {
            thread.store.log.submit();
            Ok(Some((rows.len() as u64, version)))
        }
        Err(Unlogged::Failed(failure)) => Err(failure),
        Err(Unlogged::Fenced) => Err(tenant.store.moved()),
        Err(Unlogged::NotYet(_)) => Ok(None),
    }
}
