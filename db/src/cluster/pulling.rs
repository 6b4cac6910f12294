//! Pulling an arriving tenant's records: at once those that calls wait for, and the rest by pages.
//!
//! It needs only the source, so it goes on while etcd is down.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use futures_channel::oneshot;
use parking_lot::Mutex;
use splinter_log::entry::Stored;
use splinter_wire::request::{Address, PullKeys, PullRange};
use splinter_wire::{ErrorKind, Failure, Items, List, Malformed, Reader, Reply, Version};

use super::context::{AgentContext, stopping};
use super::messages::{Inventory, Note, Request, SourceTenant};
use super::peers::{Destination, Urgency};
use super::waiting::{all, find, race, until};
use crate::catalog::Amendment;
use crate::catalog::{Change, TenantHead};
use crate::durable::unknown_outcome;
use crate::mail::{Mail, PulledPage};
use crate::ownership::MovePeer;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::tenant::Tenant;
use splinter_store::TableKey;

/// The most keys in one urgent pull. Of the longest, they fit in any server's frames.
const KEYS_MAX: usize = 128;

/// How many pages are under way at once. Each pull waits until its last one is durable, which
/// bounds what a client's write can have to share a sync with.
const PARALLEL_PULLS: u64 = 16;

/// A table with fewer records is pulled by one pull.
const SPLIT_RECORDS_MIN: u64 = 64;

/// Hashes of one table that have yet to be pulled.
struct Range {
    table: Arc<[u8]>,
    from: u64,
    last: u64,
}

/// What is left to pull. It starts afresh when either server has restarted.
#[derive(Default)]
struct Backlog {
    order: u64,
    ranges: Vec<Range>,
    /// The version of the last page in the log.
    logged: Version,
    pulled_pages: usize,
}

struct Pull<'a> {
    context: &'a AgentContext,
    tenant: Arc<Tenant>,
    source_tenant: SourceTenant,
    source: MovePeer,
    backlog: Mutex<Backlog>,
}

impl AgentContext {
    /// Ends when the tenant is all here, or has been removed.
    pub(super) async fn pull(&self, name: &str) {
        let Some((tenant, LocalOwnership { uid, view, stage: MoveStage::Arriving { from, .. } })) =
            self.local(name)
        else {
            return;
        };
        let source_tenant = SourceTenant { tenant: name.into(), uid, view: view - 1 };
        let pull =
            Pull { context: self, tenant, source_tenant, source: from, backlog: Mutex::default() };
        race(until(|| pull.tenant.is_removed()), race(pull.on_demand(), pull.in_background()))
            .await;
        self.note(name, |note| *note = Note::default());
    }
}

impl Pull<'_> {
    fn way(&self, urgency: Urgency) -> Result<Destination, Failure> {
        self.context.way_to(&self.source.name, Some(&self.source.address), urgency)
    }

    /// One request is under way at a time, and the keys that are wanted meanwhile make the next.
    async fn on_demand(&self) {
        let (store, mut failures) = (&self.tenant.store, 0);
        loop {
            let wanted =
                poll_fn(|context| match store.arrival.take_wanted(KEYS_MAX, context.waker()) {
                    places if places.is_empty() => Poll::Pending,
                    places => Poll::Ready(places),
                });
            let places = wanted.await;
            match self.pull_keys(&places).await {
                Ok(()) => failures = 0,
                Err(failure) if failure.kind == ErrorKind::Storage => {
                    store.arrival.note_unreadable(&places[0], failure)
                }
                Err(_) => self.context.back_off(&mut failures).await,
            }
            store.arrival.forget_wanted(&places);
        }
    }

    async fn pull_keys(&self, places: &[TableKey]) -> Result<(), Failure> {
        let addresses: Vec<_> = places
            .iter()
            .map(TableKey::parts)
            .map(|(table, key)| Address::new(table, key))
            .collect();
        let request = PullKeys {
            sealed: self.source_tenant.sealed(),
            addresses: Items(addresses.iter().copied()),
        };
        let said = self.context.send(&self.way(Urgency::Urgent)?, &request).await?;
        let Reply::Pulled(pulled) = said.reply()? else { return Err(Malformed.into()) };
        let records: List<'_, Option<Stored<'_>>> = Reader(pulled.records).field()?;
        let (store, guard) = (&self.tenant.store, &crossbeam_epoch::pin());
        // These are not logged: after a crash they are pulled again.
        for (place, record) in places.iter().zip(records) {
            match record? {
                Some(record) => {
                    store.receive(place.parts().0, &[record], guard).map_err(|_| Malformed)?
                }
                None => store.arrival.note_lacking(place),
            }
        }
        Ok(())
    }

    async fn in_background(&self) {
        let mut failures = 0;
        while let Err(mut failure) = self.pull_rest().await {
            if failure.kind == ErrorKind::NotFound {
                failure.message =
                    format!("{failure}; if its data is lost, run `splinter tenant remove --force`")
                        .into();
            }
            self.context.note_trouble(&self.source_tenant.tenant, &failure);
            self.context.back_off(&mut failures).await;
        }
        tracing::info!(
            tenant = self.source_tenant.tenant,
            "all of it has come from {:?}",
            self.source.name
        );
    }

    async fn pull_rest(&self) -> Result<(), Failure> {
        let inspect = Request::Inspect {
            source_tenant: self.source_tenant.clone(),
            target: self.context.name().into(),
        };
        let (inventory, _) =
            self.context.ask::<Inventory>(&self.way(Urgency::Bulk)?, &inspect).await?;
        if inventory.seal.is_none() {
            return Err(Failure::new(ErrorKind::Invalid, "the source has not sealed the tenant"));
        }
        self.plan(&inventory);
        all((0..PARALLEL_PULLS).map(|_| self.pull()).collect())
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        let (tenant, after) = (self.tenant.clone(), self.backlog.lock().logged);
        let ownership = Some(LocalOwnership {
            uid: self.source_tenant.uid,
            view: self.source_tenant.view + 1,
            stage: MoveStage::Held,
        });
        self.context
            .change(&self.source_tenant.tenant, move |_| {
                // To log its head would bring a removed tenant back.
                let changes = (!tenant.is_removed())
                    .then(|| Change::Tenant(TenantHead { ownership, ..tenant.head() }));
                Ok(Amendment { after, ..Vec::from_iter(changes).into() })
            })
            .await
    }

    fn plan(&self, Inventory { order, tables, .. }: &Inventory) {
        let mut backlog = self.backlog.lock();
        self.context.note(&self.source_tenant.tenant, |note| note.trouble = None);
        if std::mem::replace(&mut backlog.order, *order) == *order {
            return;
        }
        backlog.ranges.clear();
        for (name, records) in tables {
            let (table, parts) = (
                Arc::<[u8]>::from(&name[..]),
                if *records < SPLIT_RECORDS_MIN { 1 } else { PARALLEL_PULLS },
            );
            let span = u64::MAX / parts;
            let firsts = (0..parts).map(|part| part * span + part);
            backlog.ranges.extend(firsts.map(|from| Range {
                table: table.clone(),
                from,
                last: from + span,
            }));
        }
        let records = Some(tables.iter().map(|(_, records)| records).sum());
        self.context.note(&self.source_tenant.tenant, |note| {
            (note.pulled_records, note.records) = (0, records)
        });
    }

    async fn pull(&self) -> Result<(), Failure> {
        let (take, mut logged) = (|| self.backlog.lock().ranges.pop(), Version(0));
        while let Some(range) = take() {
            let page = self.pull_page(&range, &mut logged).await;
            let next = page.clone().unwrap_or(Some(range.from));
            if let Some(from) = next {
                // One that has failed lets the others go first.
                let ranges = &mut self.backlog.lock().ranges;
                ranges.insert(if page.is_ok() { ranges.len() } else { 0 }, Range { from, ..range });
            }
            page?;
        }
        Ok(())
    }

    /// Gives the hash at which the next page begins. `logged` is the version of the pull's last.
    async fn pull_page(&self, range: &Range, logged: &mut Version) -> Result<Option<u64>, Failure> {
        let (Range { table, from, last }, order) = (range, self.backlog.lock().order);
        let request = PullRange {
            sealed: self.source_tenant.sealed(),
            order,
            table,
            from: *from,
            last: *last,
        };
        let said = self.context.send(&self.way(Urgency::Bulk)?, &request).await?;
        let Reply::Pulled(pulled) = said.reply()? else { return Err(Malformed.into()) };
        self.until_durable(*logged).await?;
        let (done, outcome) = oneshot::channel();
        self.deliver(PulledPage {
            tenant: self.tenant.clone(),
            table: table.clone(),
            records: pulled.records.into(),
            done,
        });
        let (records, version) = outcome.await.map_err(stopping)??;
        self.context.note(&self.source_tenant.tenant, |note| note.pulled_records += records);
        let mut backlog = self.backlog.lock();
        (*logged, backlog.logged) = (version, backlog.logged.max(version));
        Ok(pulled.next)
    }

    fn deliver(&self, page: PulledPage) {
        let (workers, mut backlog) = (self.context.node.workers(), self.backlog.lock());
        backlog.pulled_pages += 1;
        workers[backlog.pulled_pages % workers.len()].mailbox.send(Mail::PulledPage(page));
    }

    async fn until_durable(&self, version: Version) -> Result<(), Failure> {
        let Some(journal) = &self.context.node.journal else { return Ok(()) };
        if journal.is_loose() && journal.durability().durable < version {
            journal.hurry();
        }
        find(|| {
            self.context.cluster().awaits_sync.store(true, SeqCst);
            let durability = journal.durability();
            (durability.durable >= version)
                .then_some(Ok(()))
                .or_else(|| durability.has_failed.then(|| Err(unknown_outcome())))
        })
        .await
    }
}
