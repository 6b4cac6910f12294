//! Holds a run to its transport, since a client whose channel fails goes on over TCP without a word.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use splinter_client::{Completion, Polled};

use crate::{Error, Random, Result, Target, Workload};

/// A workload as its generators see it, which looks at the transport whenever a request ends.
pub(super) struct Watched<'a, W> {
    workload: &'a W,
    transport: &'static str,
    strays: AtomicU64,
}

impl<'a, W> Watched<'a, W> {
    pub(super) fn new(workload: &'a W, transport: &'static str) -> Self {
        Self { workload, transport, strays: AtomicU64::new(0) }
    }

    /// Passes if every request ended while its client was on the transport.
    pub(super) fn check(&self) -> Result<()> {
        match (self.strays.load(Relaxed), self.transport) {
            (0, _) => Ok(()),
            (strays, transport) => Err(Error::Unfit(format!(
                "a client lost its {transport} channel and went on over TCP (requests that ended \
                 there: {strays}), so the figures would not be those of {transport}"
            ))),
        }
    }
}

impl<W: Workload> Workload for Watched<'_, W> {
    type Operation = W::Operation;
    type Ledger = W::Ledger;

    fn name(&self) -> &'static str {
        self.workload.name()
    }

    fn params(&self) -> serde_json::Value {
        self.workload.params()
    }

    fn functions(&self) -> &[&'static str] {
        self.workload.functions()
    }

    fn set_up(&mut self, _: &Target) -> Result<()> {
        unreachable!("a generator only makes calls")
    }

    fn new_ledger(&self) -> Self::Ledger {
        self.workload.new_ledger()
    }

    fn open_sessions(&self, ledger: &mut Self::Ledger, client: &mut Polled) -> Result<()> {
        self.workload.open_sessions(ledger, client)
    }

    fn shift(&self, ledger: &mut Self::Ledger) -> bool {
        self.workload.shift(ledger)
    }

    #[inline]
    fn next(&self, ledger: &mut Self::Ledger, random: &mut Random) -> Self::Operation {
        self.workload.next(ledger, random)
    }

    #[inline]
    fn function_of(&self, operation: &Self::Operation) -> usize {
        self.workload.function_of(operation)
    }

    #[inline]
    fn submit(&self, operation: &Self::Operation, tag: u64, client: &mut Polled) {
        self.workload.submit(operation, tag, client);
    }

    #[inline]
    fn follow_up(
        &self,
        ledger: &mut Self::Ledger,
        operation: &mut Self::Operation,
        completion: &Completion,
        client: &mut Polled,
    ) -> bool {
        if client.transport() == "tcp" && self.transport != "tcp" {
            self.strays.fetch_add(1, Relaxed);
        }
        self.workload.follow_up(ledger, operation, completion, client)
    }

    #[inline]
    fn check_answer(
        &self,
        ledger: &mut Self::Ledger,
        operation: &Self::Operation,
        completion: &Completion,
    ) -> Result<()> {
        self.workload.check_answer(ledger, operation, completion)
    }

    fn check_state(&mut self, _: &Target, _: Vec<Self::Ledger>) -> Result<()> {
        unreachable!("a generator only makes calls")
    }
}
