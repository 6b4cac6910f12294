//! A script: one transaction that has several calls, and plain reads and writes between them.
//!
//! It is a task like any call, whose function changes as it goes on. So it is scheduled, retried and
//! committed in the same way. If one of its calls fails, the whole has no effect.

use std::sync::Arc;

use crossbeam_epoch::Guard;
use splinter_store::{Found, Refusal, Store, Turn};
use splinter_txn::{AccessSet, ChargedWork, Clock};
use splinter_wire::{Failure, Limit, Limits};

use crate::allowance::Share;
use crate::durable::Context;
use crate::session::Binding;
use crate::tenant::Tenant;

/// One attempt's view of a tenant's records.
pub(crate) struct View<'a> {
    pub(crate) accesses: &'a mut AccessSet,
    pub(crate) store: &'a Store,
    pub(crate) turn: Option<Turn<'a>>,
    pub(crate) context: &'a mut Context,
    pub(crate) guard: &'a Guard,
    pub(crate) limits: &'a Limits,
    pub(crate) clock: &'a Clock,
    pub(crate) unix_us: u64,
}

impl<'a> View<'a> {
    /// Reads the store, and leaves the access set as it is. Without `needs_value` it may find a stub.
    #[inline(always)]
    pub(crate) fn look_up(
        &mut self,
        table: &[u8],
        key: &[u8],
        needs_value: bool,
    ) -> Result<Found<'a>, Refusal> {
        self.limits.require(Limit::KeyBytes, key.len())?;
        self.clock.charge(ChargedWork::Lookup, 1);
        let Self { store, turn, context, guard, .. } = self;
        let mut probe = store.probe(table, key, guard);
        if !needs_value {
            return store.read_version(probe, table, key, *turn, context, guard);
        }
        probe.advance(0);
        store.read(&probe, || table, key, *turn, context, guard)
    }
}

/// A function to call, and its encoded arguments.
pub(crate) type NextCall = (Arc<Binding>, Vec<u8>);

/// What a script does around its calls. The port that has received it provides this.
pub(crate) trait Steps: Send {
    /// Begins an attempt, and runs up to the first call. None means that the attempt is to commit.
    fn begin(&mut self, view: View<'_>) -> Result<Option<NextCall>, Refusal>;

    /// Takes the encoded result of the call that it last asked for.
    fn end_call(&mut self, result: &[u8], limits: &Limits) -> Result<(), Failure>;

    /// Runs from there to the next call.
    fn go_on(&mut self, view: View<'_>) -> Result<Option<NextCall>, Refusal>;

    /// What the caller is told if the attempt commits.
    fn answer(&self) -> &[u8];

    /// The memory that it holds.
    fn bytes(&self) -> usize;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    InCall,
    Finished,
    /// The task's call has the failure.
    Failed,
}

pub(crate) struct Script {
    pub(crate) steps: Box<dyn Steps>,
    pub(crate) progress: Progress,
    /// The compute of this attempt's calls that have ended, and their CPU time. As for one call, the
    /// lower counts against the limit.
    pub(crate) compute_ns: u64,
    pub(crate) cpu_ns: u64,
    memory: Option<Share>,
}

impl Script {
    pub(crate) fn new(steps: Box<dyn Steps>) -> Box<Self> {
        Box::new(Self { steps, progress: Progress::InCall, compute_ns: 0, cpu_ns: 0, memory: None })
    }

    /// Counts its memory against its tenant.
    pub(crate) fn account(&mut self, tenant: &Tenant) -> Result<(), Failure> {
        self.memory = None;
        tenant.take_buffer(self.steps.bytes()).map(|share| self.memory = Some(share))
    }

    pub(crate) fn answer(&self) -> Option<&[u8]> {
        (self.progress == Progress::Finished).then(|| self.steps.answer())
    }
}
