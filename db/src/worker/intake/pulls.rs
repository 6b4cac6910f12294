//! Reading records out for the server to which their tenant is moving.
//!
//! All of a sealed tenant is durable, so these replies need not wait at the gate.

use crossbeam_epoch::Guard;
use splinter_store::stored;
use splinter_txn::RecordRef;
use splinter_wire::reply::Pulled;
use splinter_wire::request::{Address, PullKeys, PullRange};
use splinter_wire::{ErrorKind, Failure, Items, List, Put};

use super::unanswered::Unanswered;
use crate::cluster::sealed_tenant;
use crate::session::Recipient;
use crate::worker::io::Io;

/// A reply to keys ends with the record that takes it past this size.
const REPLY_BYTES: usize = 256 << 10;

pub(super) fn serve_keys<'a>(
    io: &mut Io,
    to: Recipient<'_>,
    pull: PullKeys<'a, List<'a, Address<'a>>>,
    guard: &Guard,
) -> Result<(), Unanswered> {
    let (tenant, mut found, mut bytes) =
        (sealed_tenant(&io.thread.node, pull.sealed)?, Vec::new(), 0);
    for address in pull.addresses {
        let Address { table, key, .. } = address?;
        let record = tenant.store.export(table, key, guard);
        found.push(record);
        bytes += record.map_or(0, RecordRef::plain_size);
        if bytes > REPLY_BYTES {
            break;
        }
    }
    let failure =
        tenant.store.read_sound_values(found.iter_mut().flatten(), &mut io.thread.store)?;
    // The reply ends before a value that cannot be read, so a failure is always that of the first key.
    found.truncate(found.iter().take_while(|it| it.is_none_or(|it| !it.is_stub())).count());
    if let Some(failure) = failure.filter(|_| found.is_empty()) {
        return Err(failure.into());
    }
    send_pulled(io, to, None, Items(found.iter().map(|record| record.map(stored))));
    Ok(())
}

pub(super) fn serve_range(
    io: &mut Io,
    to: Recipient<'_>,
    pull: PullRange<'_>,
    guard: &Guard,
) -> Result<(), Unanswered> {
    let tenant = sealed_tenant(&io.thread.node, pull.sealed)?;
    if pull.order != io.thread.node.key_order() {
        return Err(Failure::new(ErrorKind::Invalid, "the source has restarted").into());
    }
    let (mut records, next) = tenant.store.export_range(pull.table, pull.from, pull.last, guard);
    tenant.store.read_sound_values(&mut records, &mut io.thread.store)?;
    send_pulled(io, to, next, Items(records.iter().copied().map(stored)));
    Ok(())
}

fn send_pulled(io: &mut Io, to: Recipient<'_>, next: Option<u64>, list: impl Put) {
    let mut records = Vec::with_capacity(REPLY_BYTES);
    list.put(&mut records);
    io.tell(to, &Pulled { next, records: &records });
}
