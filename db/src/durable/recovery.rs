//! Rebuilding a server from its data directory. Only segments are changed before all of it has been read.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::Rng;
use rand::rngs::StdRng;
use splinter_log::entry::{self, Promise, Stubs, TenantId};
use splinter_log::mark::{self, Mark, MarkFile};
use splinter_log::{
    BLOCK_HEADER_BYTES, Contents, Disk, Entry, Error, Kind, Name, Reserve, TornTail, Writer,
};
use splinter_txn::{Clock, KeyHasher, Record};
use splinter_wire::{DEFAULT_TENANT, HistoryId, Malformed, Version};

use super::journal::{Files, TAIL_BYTES_MAX, unless_out_of_space};
use super::shipping::Cuts;
use super::tail::{Position, Tail};
use super::{Journal, RecoveryEvictor};
use crate::catalog::{Attachment, Change, Changes, Revoked, StoredToken, TenantHead};
use crate::ledger::Ledgers;
use crate::membership::{Membership, Reign};
use crate::ownership::LocalOwnership;
use crate::revisions::Revisions;
use crate::settings::{Key, Settings};
use splinter_store::{Quota, Spill, Store, Stores};

/// What the files say of one tenant.
pub(crate) struct RecoveredTenant {
    pub(crate) head: TenantHead,
    pub(crate) store: Store,
    pub(crate) ledgers: Ledgers,
    pub(crate) extensions: BTreeMap<String, Revisions>,
}

/// What a server starts with.
pub(crate) struct Recovered {
    pub(crate) hasher: KeyHasher,
    pub(crate) memory: Arc<Quota>,
    pub(crate) spill: Arc<Spill>,
    pub(crate) tenants: BTreeMap<TenantId, RecoveredTenant>,
    pub(crate) tokens: BTreeMap<String, StoredToken>,
    pub(crate) revoked: Revoked,
    pub(crate) membership: Option<Membership>,
    pub(crate) reign: Reign,
    /// The end of the log, if that is a group's.
    tail: Tail,
    settings: BTreeMap<String, String>,
    pub(crate) is_loose: bool,
    records: u64,
}

/// A data directory that has been read, and not yet changed.
pub(crate) struct Reading {
    contents: Contents,
    time_ns: u64,
}

/// Reads a data directory into `recovered`.
pub(crate) fn recover(
    disk: &dyn Disk,
    (recovered, evictor): (&mut Recovered, &mut RecoveryEvictor),
    (clock, settings): (&Clock, &Settings),
) -> Result<Reading, Error> {
    let began_ns = clock.now_ns();
    recovered.follow_limits(settings);
    let contents = splinter_log::replay_with_fields(disk, |version, entry, fields| {
        let (before, is_own) =
            (recovered.reign, matches!(entry, Entry::Promise(_) | Entry::End(_)));
        let was_settings = matches!(entry, Entry::Catalog(_)).then(|| recovered.settings.clone());
        evictor.is_past_snapshot |= matches!(entry, Entry::End(_));
        recovered.apply(version, entry)?;
        if was_settings.is_some_and(|it| it != recovered.settings) {
            recovered.follow_limits(settings);
        }
        evictor.make_room(recovered, || clock.now_ns());
        if recovered.reign.is_shared && !is_own {
            recovered.extend_tail(before, version, fields);
        }
        Ok(())
    })?;
    Ok(Reading { contents, time_ns: clock.now_ns().saturating_sub(began_ns) })
}

fn malformed(_: Malformed) -> String {
    "an entry is malformed".into()
}

/// Applies an entry about a tenant's records or sessions, and returns how many records it has. Those that
/// it replaces go to `retired`.
pub(crate) fn load(
    (store, ledgers): (&Store, &Ledgers),
    (version, entry): (Version, Entry<'_>),
    retired: &mut Vec<Record>,
) -> Result<u64, String> {
    let mut count = 0;
    match entry {
        Entry::Commit(commit) => {
            for write in commit.writes {
                let write = write.map_err(malformed)?;
                store.load(write.table, std::iter::once((version, write.row)), retired)?;
                count += 1;
            }
            commit.receipt.inspect(|receipt| ledgers.load_answer(receipt));
        }
        Entry::Records(records) => {
            let rows = records.records.map(|it| it.map(|it| (Version(it.version), it.row)));
            let rows = rows.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
            count = rows.len() as u64;
            store.load(records.table, rows.iter().copied(), retired)?;
        }
        Entry::Pulled(pulled) => {
            let records = pulled.records.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
            count = records.len() as u64;
            store.receive(pulled.table, &records, &crossbeam_epoch::pin())?;
        }
        Entry::Ordered(ordered) => store.load_order(ordered.table),
        Entry::Dropped(dropped) => store.load_drop(dropped.table, version),
        Entry::Opened(opened) => ledgers.load_session(opened.session),
        Entry::Kept(kept) => ledgers.load_answer(&kept.receipt),
        Entry::Acknowledged(ack) => {
            let except = ack.except.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
            ledgers.load_ack(ack.session.key, ack.below, &except);
        }
        Entry::Closed(closed) => ledgers.load_close(closed.session.key),
        Entry::Stubs(_) => return Err("an entry is out of place".into()),
        Entry::Catalog(_) | Entry::Promise(_) | Entry::End(_) | Entry::Restored(_) => {}
    }
    Ok(count)
}

impl Stores for Recovered {
    fn each(&self, visit: &mut dyn FnMut(&Store)) {
        self.tenants.values().for_each(|tenant| visit(&tenant.store));
    }

    fn with(&self, tenant: TenantId, visit: &mut dyn FnMut(&Store)) {
        self.tenants.get(&tenant).inspect(|tenant| visit(&tenant.store));
    }
}

impl Recovered {
    /// Its values can be kept on this disk.
    pub(crate) fn nothing(hasher: KeyHasher, disk: Arc<dyn Disk>) -> Self {
        let (tenants, tokens, settings) = Default::default();
        let memory = Arc::<Quota>::default();
        Self {
            hasher,
            spill: Arc::new(Spill::new(disk, memory.clone())),
            memory,
            tenants,
            tokens,
            revoked: Revoked::default(),
            membership: None,
            reign: Reign::default(),
            tail: Tail::new(TAIL_BYTES_MAX),
            settings,
            is_loose: false,
            records: 0,
        }
    }

    /// Entries about a tenant or a session that is not there are skipped: it was removed, and a
    /// commit that raced with the removal, or a snapshot that followed it, shows that early.
    pub(super) fn apply(&mut self, version: Version, entry: Entry<'_>) -> Result<(), String> {
        match entry {
            Entry::Restored(_) => {
                (self.membership, self.reign) = Default::default();
                self.settings.remove(Key::MinCopies.name());
                for tenant in self.tenants.values_mut() {
                    tenant.head.ownership = None;
                    tenant.store.end_arrival();
                }
            }
            Entry::Catalog(catalog) => {
                let changes = Change::parse(catalog.changes)?;
                changes.into_iter().try_for_each(|it| self.change(it, catalog.attachment))?;
            }
            Entry::Promise(promise) => self.is_loose = promise.is_loose,
            Entry::Stubs(Stubs { tenant, table, stubs }) => {
                let stubs = stubs.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
                let tenant = self.tenants.get(&tenant).ok_or("stubs are of an unknown tenant")?;
                tenant.store.load_stubs(table, &stubs, &self.spill.segments)?;
                self.records += stubs.len() as u64;
            }
            entry => {
                if let Some(it) = entry.tenant().and_then(|tenant| self.tenants.get(&tenant)) {
                    self.records +=
                        load((&it.store, &it.ledgers), (version, entry), &mut Vec::new())?;
                }
            }
        }
        Ok(())
    }

    /// Keeps an entry for standbys, if it is known to follow the last one in the group's log. Those of
    /// a snapshot and of a copy do not, and a snapshot may be of a later epoch than its log's beginning.
    fn extend_tail(&mut self, before: Reign, Version(version): Version, fields: &[u8]) {
        let (end, last) = (Position { epoch: self.reign.epoch, version }, self.tail.end());
        let has_start = before.is_shared && last.epoch > 0 && last.version > 0;
        let is_start = !self.tail.has_blocks() && last.version == version;
        if has_start && !is_start && end >= last {
            self.tail.push_recovered(end, fields);
        } else {
            self.tail.restart(end);
        }
    }

    fn change(&mut self, change: Change, attachment: &[u8]) -> Result<(), String> {
        match change {
            Change::Tenant(head) if head.id >> 60 > 0 => {
                return Err("a tenant's id is out of range".into());
            }
            Change::Tenant(head) => self.set_tenant(head),
            Change::RemoveTenant { tenant } => {
                self.tenants.remove(&TenantId(tenant));
                self.tokens.retain(|_, token| token.tenant != tenant);
                self.revoked.forget(tenant);
            }
            Change::Token(token) => drop(self.tokens.insert(token.id.clone(), token)),
            Change::RevokeToken { id } => {
                if let Some(token) = self.tokens.remove(&id) {
                    self.revoked.add(token.tenant, [id]);
                }
            }
            Change::Revoked { tenant, ids } => self.revoked.add(tenant, ids),
            Change::Extension { revision, .. } if revision.number >> 60 > 0 => {
                return Err("an extension's revision is out of range".into());
            }
            Change::Extension { tenant, name, revision } => {
                if let Some(tenant) = self.tenants.get_mut(&TenantId(tenant)) {
                    let artifact = Attachment::Artifact(attachment.into());
                    tenant.extensions.entry(name).or_default().add(&revision, artifact);
                }
            }
            Change::RemoveExtension { tenant, name } => {
                if let Some(tenant) = self.tenants.get_mut(&TenantId(tenant)) {
                    tenant.extensions.remove(&name);
                }
            }
            Change::Sessions { tenant } => {
                if let Some(found) = self.tenants.get(&TenantId(tenant)) {
                    found.ledgers.load_all(TenantId(tenant), attachment).map_err(malformed)?;
                }
            }
            Change::Ordered { tenant, tables } => {
                let found = self.tenants.get(&TenantId(tenant));
                found.inspect(|it| tables.iter().for_each(|table| it.store.load_order(table)));
            }
            Change::Membership(membership) => self.membership = Some(membership),
            Change::Reign(reign) => {
                // The snapshot showed it early, so what came before was taken for this epoch's.
                if reign.epoch <= std::mem::replace(&mut self.reign, reign).epoch {
                    self.tail.restart(Position::default());
                }
            }
            Change::Reset => {
                (self.tenants, self.tokens, self.revoked, self.settings) = Default::default();
                self.reign = Reign::COPYING;
            }
            Change::Setting { key, value: Some(value) } => drop(self.settings.insert(key, value)),
            Change::Setting { key, value: None } => drop(self.settings.remove(&key)),
        }
        Ok(())
    }

    fn set_tenant(&mut self, head: TenantHead) {
        let id = TenantId(head.id);
        let tenant = self.tenants.entry(id).or_insert_with(|| RecoveredTenant {
            head: head.clone(),
            store: Store::new(id, self.hasher.clone(), self.memory.clone()),
            ledgers: Ledgers::default(),
            extensions: BTreeMap::new(),
        });
        LocalOwnership::prepare(head.ownership.as_ref(), &tenant.store);
        // A session's answers are complete only within the history in which they were given.
        if std::mem::replace(&mut tenant.head, head).history != tenant.head.history {
            tenant.ledgers = Ledgers::default();
        }
    }

    /// Adds what `config set` has stored to the settings that the server was given.
    pub(crate) fn restore_settings(&self, settings: &mut Settings) {
        settings.make_lasting();
        for (key, value) in &self.settings {
            if let Err(error) = Key::named(key).and_then(|key| settings.restore(key, value)) {
                tracing::warn!("ignoring a stored setting: {error}");
            }
        }
    }

    pub(super) fn set_limits(&self, settings: &Settings) {
        let [memory_bytes, disk_bytes] =
            [Key::MemoryBytes, Key::SpillBytes].map(|it| settings.get(it) as u64);
        self.spill.set_limits(memory_bytes, disk_bytes);
    }

    /// Does that for the settings that the server was given, and those that have been read so far.
    fn follow_limits(&self, given: &Settings) {
        let mut settings = given.clone();
        for key in [Key::MemoryBytes, Key::SpillBytes] {
            self.settings.get(key.name()).map(|value| settings.restore(key, value));
        }
        self.set_limits(&settings);
    }

    /// Adds the default tenant if it is missing, and gives every tenant a new history if clients
    /// may have seen more of the old one than is left. Returns those changes.
    pub(crate) fn prepare_tenants(
        &mut self,
        is_in_cluster: bool,
        random: &mut StdRng,
    ) -> Vec<Change> {
        // In a group another server may have all that clients have seen.
        let is_short = self.is_loose && !self.reign.is_shared;
        let renewed = self.tenants.values().filter(|it| is_short && it.head.may_have_been_seen());
        let mut heads: Vec<_> = renewed
            .map(|tenant| TenantHead { history: random.next_u64(), ..tenant.head.clone() })
            .collect();
        if !is_in_cluster && self.tenants.values().all(|it| it.head.name != DEFAULT_TENANT) {
            let id = self.tenants.last_key_value().map_or(1, |(id, _)| id.0 + 1);
            heads.push(TenantHead::new(TenantId(id), DEFAULT_TENANT, HistoryId(random.next_u64())));
        }
        heads.iter().cloned().for_each(|head| self.set_tenant(head));
        heads.into_iter().map(Change::Tenant).collect()
    }
}

impl Reading {
    /// Cuts a torn tail, removes leftovers, and logs how this run begins.
    pub(crate) fn resume(
        self,
        shared: &Arc<dyn Disk>,
        (recovered, changes): (&mut Recovered, Vec<Change>),
        (settings, threads): (&Settings, usize),
        (salt, is_kept): (u64, bool),
    ) -> Result<(Journal, Writer), Error> {
        let Contents { files: mut extents, torn_tail, leftovers, mut version, catalog, .. } =
            self.contents;
        let (disk, reserve) = (&**shared, Reserve::open(shared.clone()));
        let failed = || Error::at(disk.path(""));
        // A process that was killed may have left names that are not yet durable.
        disk.sync().map_err(failed())?;
        leftovers.iter().try_for_each(|name| disk.remove(name)).map_err(failed())?;
        recovered.spill.segments.remove_strays().map_err(failed())?;
        let mut log = match extents.pop() {
            Some(last) => Writer::reopen(disk, last.name, last.len)?,
            None => MarkFile::create(disk, Mark::NEW)
                .and_then(|_| Writer::create(disk, Name::log(1), salt, 0))
                .and_then(|mut log| log.publish(disk).map(|()| log))
                .map_err(failed())?,
        };
        if let Some(TornTail { path, offset, len }) = torn_tail {
            tracing::warn!("cut a torn tail of {len} bytes off {path:?} at offset {offset}");
        }
        // An ordinary restart writes nothing, so that a server on a full disk can still be read.
        let is_loose = settings.get(Key::SyncWindowMs) > 0.0;
        if !changes.is_empty() || is_loose != recovered.is_loose {
            let mut block = vec![0; BLOCK_HEADER_BYTES];
            // A promise alone takes no version, since a group's log has only its primary's.
            if !changes.is_empty() {
                version.0 += 1;
                entry::put(version, &Changes::new(&changes, Attachment::None).entry(), &mut block);
            }
            entry::put(version, &Promise { is_loose }, &mut block);
            reserve
                .spend(0, || log.append(&mut block))
                .and_then(|()| log.sync())
                .map_err(failed())?;
        }
        // This vouches for the last block, and the log does without it if there is no room.
        if log.reserve(BLOCK_HEADER_BYTES as u64).is_ok() {
            unless_out_of_space(log.append(&mut [0; BLOCK_HEADER_BYTES])).map_err(failed())?;
        }
        extents.push(log.extent());
        let mut files =
            Files { extents, segments: recovered.spill.segments.extents(), ..Files::default() };
        files.live_bytes_at_snapshot = files.bytes(Kind::Snapshot);
        (files.counts.recovered_records, files.counts.recovery_ns) =
            (recovered.records, self.time_ns);
        if recovered.records > 0 {
            let (records, seconds) = (recovered.records, self.time_ns as f64 / 1e9);
            tracing::info!("recovered {records} records and changes in {seconds:.3} s");
        }
        let (mut tail, Reign { epoch, is_shared }) =
            (std::mem::take(&mut recovered.tail), recovered.reign);
        let end = Position { epoch: if is_shared { epoch } else { 0 }, version: version.0 };
        if tail.end() != end {
            tail.restart(end);
        }
        let (disk_parts, start) = ((shared.clone(), reserve), (version, catalog));
        let journal = Journal::new((settings, threads), disk_parts, start, files, (tail, is_kept));
        if is_shared {
            journal.set_following(true);
            journal.set_cuts(Cuts::Received);
            journal.set_replicated(Version(0));
        }
        // What was recovered is about to be seen. The marker tries again if there is no room.
        unless_out_of_space(journal.mark(false)).map_err(Error::at(disk.path(mark::NAME)))?;
        Ok((journal, log))
    }
}
