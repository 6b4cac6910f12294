//! Exports that are being read, a block with each command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_epoch::pin;
use rand::Rng;
use splinter_log::export::Encoder;
use splinter_store::{Image, ImageRecord, Whole, stored};
use splinter_wire::control::Answer;
use splinter_wire::{ErrorKind, Failure, Rights, Version};

use super::job::Caller;
use super::step::Step;
use crate::catalog::Attachment;
use crate::durable::unknown_outcome;
use crate::node::Node;
use crate::registry::Identity;
use crate::session::Peer;

/// A block ends with the record or extension that takes it past this size, so it fits in a frame.
const BLOCK_BYTES: usize = 512 << 10;

/// It also ends with this many values from the disk, since other commands wait for them.
const DISK_READS_MAX: usize = 512;

/// An open export slows its tenant's commits and holds memory, so there are few and they do not
/// last. Tenants cannot take the operator's places.
const TENANT_EXPORTS_MAX: usize = 2;
const EXPORTS_MAX: usize = 4;
const OPERATOR_EXPORTS_MAX: usize = 8;
const IDLE_NS: u64 = 60_000_000_000;
const RECHECK_NS: u64 = 1_000_000_000;

/// How much of what has been overwritten may wait for one export's reader.
const DISPLACED_BYTES_MAX: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Exports {
    open: BTreeMap<u64, Export>,
    /// First answers, each with the version that must be durable before anything is shown.
    held: Vec<(Version, Caller, Answer, Vec<u8>)>,
}

struct Export {
    identity: Identity,
    peer: Arc<Peer>,
    /// When it is given up.
    until_ns: u64,
    image: Arc<Image>,
    /// Records that expire by then are left out.
    instant_ms: u64,
    expected_records: u64,
    encoder: Encoder,
    /// What has yet to be encoded, from the end of each list.
    extensions: Vec<Attachment>,
    ordered: Vec<Box<[u8]>>,
    records: Vec<ImageRecord>,
    /// The values of the present block that were on the disk.
    disk_reads: usize,
    has_ended: bool,
}

impl Exports {
    /// Fixes the instant, and answers with the file's header once all before that is durable.
    pub(super) fn begin(&mut self, node: &Node, caller: Caller) {
        if let Err(failure) = self.check_new(node, &caller.identity) {
            return caller.answer(Err(failure), &[]);
        }
        let (id, salt) = {
            let mut random = node.random.lock();
            (random.next_u64() >> 11, random.next_u64())
        };
        let (encoder, header) = Encoder::begin(salt);
        let export = Export::begin(node, &caller, encoder);
        let shown = node.journal.as_ref().map_or(Version(0), |journal| journal.highest());
        node.journal.as_ref().inspect(|journal| journal.hurry());
        self.held.push((shown, caller, export.answer(id), header));
        self.open.insert(id, export);
    }

    fn check_new(
        &mut self,
        node: &Node,
        Identity { tenant, rights, .. }: &Identity,
    ) -> Result<(), Failure> {
        self.expire(node.clock.now_ns());
        let own = self.open.values().filter(|it| it.identity.tenant.id() == tenant.id()).count();
        let is_full = match rights.allow(Rights::OPERATE) {
            true => self.open.len() >= OPERATOR_EXPORTS_MAX,
            false => self.open.len() >= EXPORTS_MAX || own >= TENANT_EXPORTS_MAX,
        };
        let message = if tenant.store.is_arriving() {
            format!("the tenant {:?} is still moving here; try again afterwards", tenant.name)
        } else if is_full {
            "too many exports are being taken; try again when one has ended".into()
        } else {
            return Ok(());
        };
        Err(Failure::new(ErrorKind::Overloaded, message))
    }

    /// Answers with the block at `offset`, or with nothing after the last.
    pub(super) fn read(
        &mut self,
        node: &Node,
        identity: &Identity,
        id: u64,
        offset: u64,
    ) -> Result<Step, Failure> {
        let is_asked_for = |export: &&mut Export| {
            export.identity.tenant.id() == identity.tenant.id() && export.encoder.offset() == offset
        };
        let Some(export) = self.open.get_mut(&id).filter(is_asked_for) else {
            let message = "the export was given up, because its connection was lost or idle for a \
                           minute, or its tenant moved; begin another";
            return Err(Failure::new(ErrorKind::NotFound, message));
        };
        export.until_ns = node.clock.now_ns() + IDLE_NS;
        let (block, answer) = (export.next_block(), export.answer(id));
        if !block.as_ref().is_ok_and(|block| !block.is_empty()) {
            self.open.remove(&id);
        }
        let failed = |failure: Failure| {
            Failure::new(failure.kind, format!("the export failed: {failure}; begin another"))
        };
        Ok(Step::Answer(answer, block.map_err(failed)?))
    }

    /// Sends the answers that the log now covers, and gives up the exports that nobody reads.
    /// Returns when to be called again.
    pub(super) fn tend(&mut self, node: &Node, now_ns: u64) -> Option<u64> {
        if !self.held.is_empty() {
            node.control_awaits_sync.store(true, SeqCst);
            let durability = node.journal.as_ref().map(|journal| journal.durability());
            let is_durable = |shown| durability.is_none_or(|it| it.durable >= shown);
            let has_failed = durability.is_some_and(|it| it.has_failed);
            let due = self.held.extract_if(.., |it| has_failed || is_durable(it.0));
            for (shown, caller, answer, header) in due {
                caller.answer(
                    is_durable(shown).then_some(answer).ok_or_else(unknown_outcome),
                    &header,
                );
            }
        }
        self.expire(now_ns);
        (!self.open.is_empty()).then_some(now_ns + RECHECK_NS)
    }

    fn expire(&mut self, now_ns: u64) {
        self.open.retain(|_, export| {
            now_ns < export.until_ns
                && export.identity.is_valid()
                && !export.peer.is_closed.load(Relaxed)
        });
    }
}

impl Export {
    /// Only this thread changes extensions, so they are as of the image's instant too.
    fn begin(node: &Node, caller: &Caller, encoder: Encoder) -> Self {
        let (tenant, guard) = (&caller.identity.tenant, &pin());
        let instant_ms = node.unix_us() / 1000;
        let image = tenant.store.begin_image(
            || node.version_above_all(tenant.store.floor()),
            DISPLACED_BYTES_MAX,
            guard,
        );
        let installed = tenant.all_revisions().into_values().rev();
        let installed = installed.filter_map(|it| Some(it.into_steps().last()?.1));
        let ordered = image.tables().iter().rev().filter(|table| table.is_ordered);
        Self {
            identity: caller.identity.clone(),
            peer: caller.peer.clone(),
            until_ns: node.clock.now_ns() + IDLE_NS,
            instant_ms,
            expected_records: tenant.store.tables(guard).map(|it| it.1.len(guard) as u64).sum(),
            encoder,
            extensions: installed.collect(),
            ordered: ordered.map(|table| table.name.clone()).collect(),
            records: Vec::new(),
            disk_reads: 0,
            has_ended: false,
            image,
        }
    }

    fn answer(&self, id: u64) -> Answer {
        Answer::Export {
            id,
            records: self.encoder.records(),
            expected_records: self.expected_records,
        }
    }

    fn next_block(&mut self) -> Result<Vec<u8>, Failure> {
        /// A block ends after this many steps, however few records they have found.
        const STEPS_MAX: usize = 256;

        if self.has_ended {
            return Ok(Vec::new());
        }
        self.disk_reads = 0;
        for _ in 0..STEPS_MAX {
            if self.has_ended
                || self.disk_reads >= DISK_READS_MAX
                || self.encoder.pending_bytes() >= BLOCK_BYTES
            {
                break;
            }
            self.step()?;
        }
        self.encoder.take_block().map_err(|error| Failure::new(ErrorKind::Limit, error))
    }

    /// Encodes one entry, or else reads more of the image.
    fn step(&mut self) -> Result<(), Failure> {
        if let Some(artifact) = self.extensions.pop() {
            self.encoder.put_extension(artifact.bytes());
        } else if let Some(table) = self.ordered.pop() {
            self.encoder.put_ordered(&table);
        } else if let Some(&(table, _)) = self.records.last() {
            self.encode_records(table)?;
        } else if let Some(records) = self.identity.tenant.store.read_image(&self.image, &pin())? {
            self.records = records;
            self.records.retain(|(_, record)| record.get().expiry_ms() > self.instant_ms);
            self.records.sort_by_key(|(table, _)| *table);
        } else {
            self.encoder.put_end();
            self.has_ended = true;
        }
        Ok(())
    }

    /// Encodes as many of the last records as are of this table, and as the block has room for.
    fn encode_records(&mut self, table: usize) -> Result<(), Failure> {
        let (mut records, mut bytes) = (Vec::new(), self.encoder.pending_bytes());
        while let Some((_, record)) = self
            .records
            .pop_if(|it| it.0 == table && bytes < BLOCK_BYTES && self.disk_reads < DISK_READS_MAX)
        {
            bytes += record.get().plain_size();
            self.disk_reads += usize::from(record.get().is_stub());
            records.push(self.identity.tenant.store.begin_reading(record));
        }
        let row = |record| Whole::record(record).map(|it| stored(it).row);
        let rows = records.iter().map(row).collect::<Result<Vec<_>, _>>()?;
        self.encoder.put_records(&self.image.tables()[table].name, &rows);
        Ok(())
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.identity.tenant.store.end_image(&self.image, &pin());
    }
}
