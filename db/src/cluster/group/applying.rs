//! Logging a primary's blocks, and applying them as recovery does.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_channel::oneshot;
use splinter_log::Entry;
use splinter_log::entry::{self, Catalog};
use splinter_store::{NotYet, Refusal, Unlogged};
use splinter_wire::{ErrorKind, Failure, Version};

use super::LAG_NS;
use crate::catalog::{Amendment, Attachment, Change};
use crate::cluster::context::{AgentContext, stopping, unreachable};
use crate::control::Job;
use crate::durable::{Log, Position, load};
use crate::mail::Mail;
use crate::tenant::Tenant;

pub(super) struct Applier<'a> {
    context: &'a AgentContext,
    log: Log,
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    let message = format!("its log is unreadable here, and may be a later release's: {cause}");
    Failure::new(ErrorKind::Unsupported, message)
}

/// A block's entries, in runs that end at each change to the catalog.
enum Run<'a> {
    Records(Vec<(Version, Entry<'a>)>),
    Catalog(Vec<Change>, &'a [u8]),
}

fn runs(entries: &[u8]) -> Result<Vec<Run<'_>>, Failure> {
    let mut runs = Vec::new();
    for (version, fields) in entry::split(entries).map_err(unreadable)? {
        match (Entry::decode(fields).map_err(unreadable)?, runs.last_mut()) {
            (Entry::Catalog(Catalog { changes, attachment }), _) => {
                runs.push(Run::Catalog(Change::parse(changes).map_err(unreadable)?, attachment));
            }
            (entry, Some(Run::Records(run))) => run.push((version, entry)),
            (entry, _) => runs.push(Run::Records(vec![(version, entry)])),
        }
    }
    Ok(runs)
}

impl Drop for Applier<'_> {
    fn drop(&mut self) {
        self.log.release_room();
    }
}

impl<'a> Applier<'a> {
    pub(super) fn new(context: &'a AgentContext) -> Self {
        Self {
            context,
            log: Log::new(context.node.journal.clone(), context.node.threads.len(), false),
        }
    }

    pub(super) async fn take(&mut self, end: Position, entries: &[u8]) -> Result<(), Failure> {
        let (journal, runs) = (self.context.journal(), runs(entries)?);
        if end.epoch == 0 {
            journal.note_received(end, &[]);
        }
        let appended = self.context.within(LAG_NS, self.append(Version(end.version), entries));
        appended.await.ok_or_else(|| unreachable("this server's disk does not keep up"))??;
        let outcome = self.apply(runs).await;
        // After part of a block, only a new copy can be trusted.
        let epoch = if outcome.is_ok() { end.epoch } else { 0 };
        journal.note_received(Position { epoch, ..end }, entries);
        journal.catalog_steps.fetch_add(1, SeqCst);
        outcome
    }

    /// If it succeeds it leaves `catalog_steps` odd, so that a snapshot waits until the block has been
    /// applied. It is even while there is no room, which only a snapshot may be able to make.
    async fn append(&mut self, version: Version, entries: &[u8]) -> Result<(), Failure> {
        // What the primary has taken is applied even if nothing can leave memory.
        while let Err(Refusal::NotYet(NotYet::Until(room))) =
            self.context.node.spill.admit(entries.len() as i64)
        {
            room.await;
        }
        let steps = &self.context.journal().catalog_steps;
        loop {
            steps.fetch_add(1, SeqCst);
            let Err(unlogged) = self.log.append_received(version, entries) else {
                self.log.submit();
                return Ok(());
            };
            steps.fetch_add(1, SeqCst);
            match unlogged {
                Unlogged::Failed(failure) => return Err(failure),
                Unlogged::NotYet(room) => room.await,
                Unlogged::Fenced => unreachable!("only a server's own entries are"),
            }
        }
    }

    async fn apply(&self, runs: Vec<Run<'_>>) -> Result<(), Failure> {
        for run in runs {
            match run {
                Run::Records(entries) => self.apply_records(entries).map_err(unreadable)?,
                Run::Catalog(changes, attachment) => {
                    self.apply_catalog(changes, attachment).await?
                }
            }
        }
        Ok(())
    }

    fn apply_records(&self, entries: Vec<(Version, Entry<'_>)>) -> Result<(), String> {
        let (node, guard) = (&self.context.node, crossbeam_epoch::pin());
        let (mut last, mut retired) = (None::<Arc<Tenant>>, Vec::new());
        let applied = entries.into_iter().try_for_each(|(version, entry)| {
            let Some(id) = entry.tenant() else { return Ok(()) };
            if last.as_ref().is_none_or(|last| last.id() != id) {
                last = node.registry.read().tenant_by_id(id.0).cloned();
            }
            // As in recovery, a tenant that is missing has been removed.
            let Some(tenant) = &last else { return Ok(()) };
            match entry {
                // These take long for a large table, so a worker finishes them.
                Entry::Ordered(ordered) => tenant.store.follow_order(ordered.table, version),
                Entry::Dropped(dropped) => tenant.store.follow_drop(dropped.table, version),
                entry => {
                    _ = load((&tenant.store, &tenant.ledgers), (version, entry), &mut retired)?
                }
            }
            if tenant.store.claim_sweeping() {
                node.workers()[0].mailbox.send(Mail::Sweep(Arc::downgrade(tenant)));
            }
            Ok(())
        });
        // A snapshot's scan may be reading them.
        guard.defer(move || drop(retired));
        guard.flush();
        applied
    }

    async fn apply_catalog(&self, changes: Vec<Change>, attached: &[u8]) -> Result<(), Failure> {
        let threads = self.context.node.threads.len();
        let attachment = changes.iter().find_map(|change| match change {
            Change::Extension { name, revision, .. } => {
                Some(Attachment::loaded(name, revision.number, attached.into(), threads))
            }
            Change::Sessions { .. } => Some(Attachment::Sessions(attached.into())),
            _ => None,
        });
        let attachment = attachment.unwrap_or(Attachment::None);
        let (done, outcome) = oneshot::channel();
        self.context.queue(Job::Received(Amendment { attachment, ..changes.into() }, done)).await;
        outcome.await.map_err(stopping)
    }
}
