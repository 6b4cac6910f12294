//! What a snapshot, or a copy for a standby, has before its records: the catalog and the sessions.

use std::sync::Arc;

use splinter_log::entry::{self, Commit, Row, Write};
use splinter_wire::{Items, Version};

use crate::catalog::{Attachment, Change, Changes};
use crate::node::Node;
use crate::revisions::Revisions;
use crate::tenant::Tenant;

const BLOCK_BYTES: usize = 1 << 20;

/// Appends those entries to `block`, which `flush` must empty whenever it is given it. Returns the
/// tenants, whose records are to follow.
pub(crate) fn describe<E>(
    node: &Node,
    block: &mut Vec<u8>,
    mut flush: impl FnMut(&mut Vec<u8>) -> Result<(), E>,
) -> Result<Vec<Arc<Tenant>>, E> {
    let mut flush_if_full =
        |block: &mut Vec<u8>| if block.len() < BLOCK_BYTES { Ok(()) } else { flush(block) };
    entry::put(Version(0), &catalog_of_server(node).entry(), block);
    let tenants: Vec<_> = node.registry.read().tenants().cloned().collect();
    for tenant in &tenants {
        // First, or the tenant might be written as arriving with none of its deleted keys.
        let deleted = tenant.store.arrival.deleted();
        for changes in catalog_of_tenant(node, tenant) {
            entry::put(Version(0), &changes.entry(), block);
            flush_if_full(block)?;
        }
        for place in deleted {
            let (table, key) = place.parts();
            let delete = Write { table, row: Row { key, value: None, expiry_ms: None } };
            let writes = Items(std::iter::once(delete));
            entry::put(Version(0), &Commit { tenant: tenant.id(), receipt: None, writes }, block);
            flush_if_full(block)?;
        }
        for ledger in tenant.ledgers.all() {
            ledger.describe(block);
            flush_if_full(block)?;
        }
    }
    Ok(tenants)
}

/// The changes that make the stored settings, and the server's place in a cluster.
fn catalog_of_server(node: &Node) -> Changes {
    let change = |(key, value): (&str, f64)| Change::Setting {
        key: key.into(),
        value: Some(value.to_string()),
    };
    let mut changes: Vec<_> = node.settings.lock().stored().map(change).collect();
    changes.extend(node.cluster.as_ref().and_then(|it| it.membership()).map(Change::Membership));
    Changes::new(&changes, Attachment::None)
}

/// The changes that make a tenant, its tokens, the kinds of its tables and its extensions.
fn catalog_of_tenant(node: &Node, tenant: &Tenant) -> impl Iterator<Item = Changes> + use<> {
    let mut own = vec![Change::Tenant(tenant.head())];
    own.extend(node.registry.read().tokens(tenant).cloned().map(Change::Token));
    let id = tenant.id().0;
    let ids = node.registry.read().revoked.of(id);
    own.extend((!ids.is_empty()).then_some(Change::Revoked { tenant: id, ids }));
    own.extend(Change::ordering(tenant.id(), tenant.store.ordered_tables()));
    let install = move |(name, revisions): (String, Revisions)| {
        revisions.into_steps().map(move |(revision, artifact)| {
            Changes::new(
                &[Change::Extension { tenant: id, name: name.clone(), revision }],
                artifact,
            )
        })
    };
    std::iter::once(Changes::new(&own, Attachment::None))
        .chain(tenant.all_revisions().into_iter().flat_map(install))
}
