//! A worker's part in a move: at the source it reads records out, and at the target it installs them.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_epoch::Guard;
use futures_channel::oneshot;
use splinter_log::entry::{self, Stored};
use splinter_txn::RecordRef;
use splinter_wire::reply::Pulled;
use splinter_wire::request::{Address, PullKeys, PullRange};
use splinter_wire::{ErrorKind, Failure, Items, List, Put, Reader, Version};

use super::operations::Halt;
use super::outlet::Recipient;
use super::{RECHECK_NS, Worker};
use crate::cluster::sealed_tenant;
use crate::durable::{Unlogged, stored};
use crate::tenant::Tenant;

/// A reply to keys ends with the record that takes it past this size.
const REPLY_BYTES: usize = 256 << 10;

/// While the worker has other work, installing rests for this many times as long as it worked.
const REST_FACTOR: u64 = 3;

/// A page that has been pulled in the background.
pub(crate) struct PulledPage {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) table: Arc<[u8]>,
    pub(crate) records: Vec<u8>,
    /// Told the number of records, and the version of the entry that holds them.
    pub(crate) done: oneshot::Sender<Result<(u64, Version), Failure>>,
}

#[derive(Default)]
pub(super) struct PulledPages {
    pub(super) waiting: VecDeque<PulledPage>,
    rest_until_ns: u64,
    /// The log had no room for the first, and is asked again then.
    retry_ns: u64,
}

impl PulledPages {
    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.waiting.front().map(|_| self.retry_ns)
    }
}

impl Worker {
    // All of a sealed tenant is durable, so these replies need not wait at the gate.
    pub(super) fn serve_keys<'a>(
        &mut self,
        to: Recipient<'_>,
        pull: PullKeys<'a, List<'a, Address<'a>>>,
        guard: &Guard,
    ) -> Result<(), Halt> {
        let (tenant, mut found, mut bytes) =
            (sealed_tenant(&self.node, pull.sealed)?, Vec::new(), 0);
        for address in pull.addresses {
            let Address { table, key, .. } = address?;
            let record = tenant.store.export(table, key, guard);
            found.push(record.map(stored));
            bytes += record.map_or(0, RecordRef::size);
            if bytes > REPLY_BYTES {
                break;
            }
        }
        self.send_pulled(to, None, Items(found.iter().copied()));
        Ok(())
    }

    pub(super) fn serve_range(
        &mut self,
        to: Recipient<'_>,
        pull: PullRange<'_>,
        guard: &Guard,
    ) -> Result<(), Halt> {
        let tenant = sealed_tenant(&self.node, pull.sealed)?;
        if pull.order != self.node.key_order() {
            return Err(Failure::new(ErrorKind::Invalid, "the source has restarted").into());
        }
        let (records, next) = tenant.store.export_range(pull.table, (pull.from, pull.last), guard);
        self.send_pulled(to, next, Items(records.iter().copied().map(stored)));
        Ok(())
    }

    fn send_pulled(&mut self, to: Recipient<'_>, next: Option<u64>, list: impl Put) {
        let mut records = Vec::with_capacity(REPLY_BYTES);
        list.put(&mut records);
        self.outlet.tell(to, &Pulled { next, records: &records });
    }

    /// Installs one page if that is due, and tells whether it was.
    #[inline]
    pub(super) fn install_pulled_page(&mut self, is_busy: bool) -> bool {
        let PulledPages { waiting, rest_until_ns, retry_ns } = &mut self.pulled_pages;
        let is_due = self.now_ns >= if is_busy { *rest_until_ns.max(retry_ns) } else { *retry_ns };
        let Some(page) = waiting.pop_front_if(|_| is_due) else { return false };
        self.tick();
        match self.install(&page).transpose() {
            // The move may have been given up.
            Some(outcome) => drop(page.done.send(outcome)),
            None => {
                self.pulled_pages.retry_ns = self.now_ns + RECHECK_NS;
                self.pulled_pages.waiting.push_front(page);
            }
        }
        let time_ns = self.tick();
        self.pulled_pages.rest_until_ns = self.now_ns + REST_FACTOR * time_ns;
        true
    }

    /// The records are installed before they are logged, so no snapshot can miss both. Gives
    /// nothing if the log is making room.
    fn install(
        &mut self,
        PulledPage { tenant, table, records, .. }: &PulledPage,
    ) -> Result<Option<(u64, Version)>, Failure> {
        let records: List<'_, Stored<'_>> = Reader(records).field()?;
        let rows = records.clone().collect::<Result<Vec<_>, _>>()?;
        let received = tenant.store.receive(table, &rows, &crossbeam_epoch::pin());
        received.map_err(|why| Failure::new(ErrorKind::Invalid, why))?;
        self.adopt_sweeping(tenant);
        let entry = entry::Pulled { tenant: tenant.id(), table, records };
        match self.context.log.append(Version(0), &entry) {
            Ok(version) => {
                self.context.log.submit();
                Ok(Some((rows.len() as u64, version)))
            }
            Err(Unlogged::Failed(failure)) => Err(failure),
            Err(Unlogged::NotYet | Unlogged::Fenced) => Ok(None),
        }
    }
}
