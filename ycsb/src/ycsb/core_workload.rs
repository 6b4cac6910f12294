//! YCSB's core workloads: reads, scans, updates, inserts and read-modify-writes of records.

use std::sync::atomic::{AtomicU64, Ordering};

use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use splinter_client::{Completion, Polled, Selection};

use super::audit::{Audit, Observations, mismatch, number_of};
use super::chooser::Chooser;
use super::extension::{Bytes, NAME};
use super::history::{History, Stamp, Ticket};
use super::inserts::Inserts;
use super::keys::KeyNames;
use super::record::{Buffer, Fields};
use super::scans::{Scan, Scans};
use super::spec::{Access, CoreSpec, Proportions, Spec};
use super::table::{self, Table};
use crate::error::expect;
use crate::{Benchmark, Error, Process, Random, Result, Target, USUAL_IN_FLIGHT, Workload};

/// Of large records or scans, a closed loop keeps only so much in flight unless it is told otherwise.
const IN_FLIGHT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Read,
    Update,
    Insert,
    ReadModifyWrite,
    Scan,
}

const KINDS: [Kind; 5] =
    [Kind::Read, Kind::Update, Kind::Insert, Kind::ReadModifyWrite, Kind::Scan];

/// A mix of operations on records of several fields.
#[derive(Debug)]
pub struct CoreWorkload {
    spec: Spec,
    core: CoreSpec,
    table: Table,
    fields: Fields,
    kinds: WeightedIndex<f64>,
    /// What each kind is reported as. With functions, it is the function's name.
    names: [&'static str; 5],
    process: Process,
    inserts: Inserts,
    /// `None` if there are no scans, and until the workload is set up or attached.
    scans: Option<Scans>,
    /// How many trackers this process has made, and how many of them have been handed in.
    writers: AtomicU64,
    finished_writers: u64,
    audit: Audit,
}

/// One operation.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    kind: Kind,
    index: u64,
    /// The field to read and the one to write. `None` stands for all.
    read_field: Option<u32>,
    written_field: Option<u32>,
    ticket: Ticket,
    /// Unused by the other kinds.
    scan: Scan,
    /// Whether a plain read-modify-write has come to its put.
    is_putting: bool,
}

/// One client's state.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tracker {
    witness: Observations,
    #[serde(skip)]
    chooser: Chooser,
}

impl CoreWorkload {
    pub(super) fn new(spec: Spec, core: CoreSpec) -> Self {
        let Proportions { read, update, insert, read_modify_write, scan } = spec.proportions;
        let kinds = WeightedIndex::new([read, update, insert, read_modify_write, scan]);
        let read = if core.read_all_fields { "ycsb.read" } else { "ycsb.read_field" };
        let record_len_max = core.fields.record_len_max();
        let (name, needs_order) = (spec.table.clone(), core.scan_lengths.is_some());
        Self {
            table: Table { name, keys: core.key_names, record_len_max, needs_order },
            fields: Fields::new(core.fields),
            kinds: kinds.expect("the proportions add up to 1"),
            names: match core.access {
                Access::Functions => {
                    [read, "ycsb.update", "ycsb.insert", "ycsb.read_modify_write", "ycsb.scan"]
                }
                Access::Plain => ["read", "update", "insert", "read_modify_write", "scan"],
            },
            process: Process::ONLY,
            inserts: Inserts::new(spec.records),
            scans: None,
            writers: 0.into(),
            finished_writers: 0,
            audit: Audit::default(),
            spec,
            core,
        }
    }

    /// Forgets all but the loaded records.
    fn reset(&mut self, process: Process) {
        let scans = |lengths| Scans::new(lengths, self.table.keys, self.spec.records);
        let scans = self.core.scan_lengths.map(scans);
        *self = Self { process, scans, ..Self::new(self.spec.clone(), self.core) };
    }

    #[inline]
    fn scans(&self) -> &Scans {
        self.scans.as_ref().expect("a workload that scans has been set up or attached")
    }

    #[inline]
    fn number(&self, operation: &Operation) -> u64 {
        number_of(operation.index, self.spec.records, self.process)
    }

    /// Whether the answer to an operation's current request is one record, or a field of it.
    #[inline]
    fn is_reading(operation: &Operation) -> bool {
        matches!(operation.kind, Kind::Read | Kind::ReadModifyWrite) && !operation.is_putting
    }

    #[inline]
    fn check_read(
        &self,
        witness: &Observations,
        operation: &Operation,
        end: &Completion,
    ) -> Result<()> {
        let found = match self.core.access {
            Access::Functions => end.result::<Option<&[u8]>>(),
            Access::Plain => end.value(),
        };
        let number = self.number(operation);
        let judge = |field, stamp| {
            if stamp == operation.ticket.stamp {
                return Err("the write of the very call that read it");
            }
            witness.history.judge(witness.cell(operation.index, field), stamp)
        };
        match found.map_err(|error| self.failure(operation, error))? {
            Some(bytes) => {
                self.fields.check(self.table.keys.id(number), operation.read_field, bytes, judge)
            }
            None => Err("is missing".into()),
        }
        .map_err(|fault| mismatch(&self.table, number, &fault))
    }

    fn check_scan(
        &self,
        witness: &Observations,
        operation: &Operation,
        end: &Completion,
    ) -> Result<()> {
        let rows = match self.core.access {
            Access::Functions => end.result::<Vec<(&[u8], &[u8])>>(),
            Access::Plain => end.rows().map(Iterator::collect),
        };
        let rows = rows.map_err(|error| self.failure(operation, error))?;
        let (scan, start) = (operation.scan, self.table.keys.of(self.number(operation)));
        let wrong = |fault: String| {
            let (len, start) = (scan.len, start.escape_ascii());
            Error::Mismatch(format!("a scan of {len} from {start} {fault}"))
        };
        let indices = self.scans().check(scan, &start, rows.iter().map(|row| row.0));
        for (index, (key, bytes)) in indices.map_err(wrong)?.into_iter().zip(rows) {
            // Of a record that another process has inserted, only the bytes can be checked.
            let id = match index {
                Some(it) => {
                    Some(self.table.keys.id(number_of(it, self.spec.records, self.process)))
                }
                None => KeyNames::id_in(key).filter(|_| self.process != Process::ONLY),
            };
            let judge = |field, stamp| {
                index.map_or(Ok(()), |it| witness.history.judge(witness.cell(it, field), stamp))
            };
            id.ok_or_else(|| "nobody inserted".into())
                .and_then(|id| self.fields.check(id, operation.read_field, bytes, judge))
                .map_err(|fault| wrong(format!("has {}, which {fault}", key.escape_ascii())))?;
        }
        Ok(())
    }

    /// Enters what became of an operation's write.
    #[inline]
    fn enter_write(&self, witness: &mut Observations, operation: &Operation, end: &Completion) {
        let Operation { kind, index, ticket, .. } = *operation;
        let is_unsent = self.core.access == Access::Plain && Self::is_reading(operation);
        match (kind, end.status()) {
            (Kind::Read | Kind::Scan, _) => {}
            _ if is_unsent => {}
            (Kind::Insert, Ok(())) => {
                if let Some(scans) = &self.scans {
                    scans.acknowledge(&self.table.keys.of(self.number(operation)));
                }
                self.inserts.acknowledge(index);
            }
            (Kind::Insert, Err(_)) => witness.failed_inserts.push(index),
            (_, Ok(())) => {
                let cell = witness.cell(index, operation.written_field.unwrap_or(0));
                witness.history.wrote(ticket, cell);
            }
            (_, Err(error)) if error.may_have_taken_effect() => {
                witness.history.may_have_written(ticket);
            }
            (_, Err(_)) => {}
        }
    }

    #[cold]
    fn failure(&self, operation: &Operation, error: splinter_client::Error) -> Error {
        let key = self.table.keys.text_of(self.number(operation));
        Error::of_call(format_args!("{} of {key}", self.names[operation.kind as usize]), error)
    }
}

impl Workload for CoreWorkload {
    type Operation = Operation;
    type Tracker = Tracker;

    #[inline]
    fn next(&self, Tracker { witness, chooser }: &mut Tracker, random: &mut Random) -> Operation {
        let kind = KINDS[random.sample(&self.kinds)];
        let index = if kind == Kind::Insert {
            let index = self.inserts.begin();
            witness.inserts_end = index + 1;
            if let Some(scans) = &self.scans {
                let number = number_of(index, self.spec.records, self.process);
                scans.begin_insert(self.table.keys.of(number), index);
            }
            index
        } else {
            chooser.choose(self.inserts.present(), random)
        };
        let mut field = |all: bool| (!all).then(|| random.random_range(0..self.core.fields.count));
        let read_field = field(self.core.read_all_fields);
        let written_field = field(self.core.write_all_fields || kind == Kind::Insert);
        let ticket = witness.history.begin();
        let scan = if kind == Kind::Scan { self.scans().begin(random) } else { Scan::default() };
        Operation { kind, index, read_field, written_field, ticket, scan, is_putting: false }
    }

    #[inline]
    fn submit(&self, operation: &Operation, tag: u64, client: &mut Polled) {
        let Operation { kind, read_field, written_field, ticket, scan, .. } = *operation;
        let (table, number) = (&*self.table.name, self.number(operation));
        let (key, is_plain) = (self.table.keys.of(number), self.core.access == Access::Plain);
        if is_plain && Self::is_reading(operation) {
            return client.get(tag, table, &key[..]);
        }
        if is_plain && kind == Kind::Scan {
            return client.range(tag, table, &Selection::ALL.from(&key[..]).limit(scan.len));
        }
        let (id, mut new) = (self.table.keys.id(number), Buffer::new());
        match kind {
            Kind::Read | Kind::Scan => {}
            Kind::Insert => self.fields.write(id, None, Stamp::FIRST, &mut new),
            _ => self.fields.write(id, written_field, ticket.stamp, &mut new),
        }
        if is_plain {
            return client.put(tag, table, &key[..], &new);
        }
        let (function, key, new) = (self.names[kind as usize], Bytes(&key), Bytes(&new));
        match (kind, read_field) {
            (Kind::Read, None) => client.invoke(tag, function, (table, key)),
            (Kind::Read, Some(field)) => client.invoke(tag, function, (table, key, field)),
            (Kind::Scan, _) => client.invoke(tag, function, (table, key, scan.len, read_field)),
            (Kind::Update, _) => client.invoke(tag, function, (table, key, written_field, new)),
            (Kind::Insert, _) => client.invoke(tag, function, (table, key, new)),
            (Kind::ReadModifyWrite, _) => {
                client.invoke(tag, function, (table, key, read_field, written_field, new));
            }
        }
    }

    /// A plain read-modify-write goes on to its put if its get was right.
    #[inline]
    fn follow_up(
        &self,
        tracker: &mut Tracker,
        operation: &mut Operation,
        completion: &Completion,
        client: &mut Polled,
    ) -> bool {
        let goes_on = self.core.access == Access::Plain
            && operation.kind == Kind::ReadModifyWrite
            && !operation.is_putting
            && self.check_read(&tracker.witness, operation, completion).is_ok();
        if goes_on {
            operation.is_putting = true;
            self.submit(operation, completion.tag, client);
        }
        goes_on
    }

    #[inline]
    fn check_answer(
        &self,
        tracker: &mut Tracker,
        operation: &Operation,
        end: &Completion,
    ) -> Result<()> {
        let witness = &mut tracker.witness;
        let verdict = if Self::is_reading(operation) {
            self.check_read(witness, operation, end)
        } else if operation.kind == Kind::Scan {
            self.check_scan(witness, operation, end)
        } else {
            end.status().map_err(|error| self.failure(operation, error))
        };
        self.enter_write(witness, operation, end);
        witness.history.end(operation.ticket);
        verdict
    }
}

impl Benchmark for CoreWorkload {
    fn name(&self) -> &'static str {
        NAME
    }

    fn params(&self) -> Value {
        #[derive(Serialize)]
        struct Params<'a> {
            class: &'a str,
            #[serde(flatten)]
            spec: &'a Spec,
            #[serde(flatten)]
            core: CoreSpec,
        }
        json!(Params { class: "core", spec: &self.spec, core: self.core })
    }

    fn data_params(&self) -> &[&'static str] {
        &["class", "table", "keys", "key_names", "fields", "access"]
    }

    fn functions(&self) -> &[&'static str] {
        &self.names
    }

    fn usual_in_flight(&self, _clients: usize) -> usize {
        let records = self.core.scan_lengths.map_or(1, |lengths| lengths.len_max);
        (IN_FLIGHT_BYTES / (records * self.table.record_len_max)).clamp(1, USUAL_IN_FLIGHT)
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        self.reset(Process::ONLY);
        if self.core.access == Access::Functions {
            table::install(target)?;
        }
        self.table.load(target, self.spec.records, |number| {
            let mut record = Buffer::new();
            self.fields.write(self.table.keys.id(number), None, Stamp::FIRST, &mut record);
            record
        })
    }

    fn attach(&mut self, _loaded: &Value, process: Process, target: &Target) -> Result<()> {
        if self.table.needs_order && !self.table.is_ordered(target)? {
            return Err(Error::Unfit(format!(
                "scans need an ordered table; load it with a workload that scans, or run `splinter \
                 table order {}`",
                self.table.name
            )));
        }
        self.reset(process);
        Ok(())
    }

    fn new_tracker(&self) -> Tracker {
        let (process, Proportions { update, read_modify_write, .. }) =
            (self.process, self.spec.proportions);
        let writer = 1 + process.unique(self.writers.fetch_add(1, Ordering::Relaxed));
        let first_peer = 1 + Process { index: 0, ..process }.unique(self.finished_writers);
        let cells_per_record = if self.core.write_all_fields { 1 } else { self.core.fields.count };
        let written = if update + read_modify_write > 0.0 { self.spec.records } else { 0 };
        let history =
            History::new(writer, first_peer, written as usize * cells_per_record as usize);
        let failed_inserts = Vec::new();
        Tracker {
            witness: Observations {
                process,
                history,
                cells_per_record,
                inserts_end: 0,
                failed_inserts,
            },
            chooser: Chooser::new(self.spec.distribution, self.spec.records),
        }
    }

    #[inline]
    fn function_of(&self, operation: &Operation) -> usize {
        operation.kind as usize
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        self.finished_writers = *self.writers.get_mut();
        let witnesses: Vec<_> = trackers.into_iter().map(|tracker| tracker.witness).collect();
        let data = (&self.table, &self.fields, self.spec.records);
        let records = self.audit.check(target, data, &witnesses)?;
        if self.table.needs_order {
            let count = target.blocking()?.range(&self.table.name).count();
            expect("counting the keys of the ordered table", count, records)?;
        }
        Ok(())
    }
}
