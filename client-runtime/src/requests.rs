//! Plain operations as requests, checked against the server's limits before they are sent.

use std::time::Duration;

use splinter_api::abi;
use splinter_api::query::Query;
use splinter_wire::control::Command;
use splinter_wire::request::{
    Address, Change, Control, DropTable, Get, MultiGet, OrderTable, Ping, Range, Scan, Write,
};
use splinter_wire::{Items, Limit, Limits, Message, Put};

/// More than the bytes that a message spends on one key beside its table, key and value.
const ENTRY_BYTES: usize = 32;

/// What a request can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// Records, and only once however often it is sent.
    Once,
    /// The server's catalog or a table, each time that it is sent.
    Unrepeatable,
}

/// A request that the server answers in one step.
pub(crate) trait Plain: Message {
    fn effect(&self) -> Effect {
        Effect::None
    }

    /// Refuses what the server would refuse, before a frame too long for it ends the connection.
    fn check(&self, _: &Limits) -> Result<(), Limit> {
        Ok(())
    }
}

impl Plain for Ping {}

impl Plain for Scan<'_> {
    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        limits.check(Limit::TransactionBytes, self.table.len())
    }
}

impl Plain for Range<'_> {
    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        limits
            .check(Limit::KeyBytes, Query::decode(self.query).map_or(0, |query| query.key_len()))?;
        limits.check(Limit::TransactionBytes, self.table.len())
    }
}

impl Plain for OrderTable<'_> {
    fn effect(&self) -> Effect {
        Effect::Once
    }

    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        limits.check(Limit::TransactionBytes, self.table.len())
    }
}

impl Plain for DropTable<'_> {
    fn effect(&self) -> Effect {
        Effect::Unrepeatable
    }

    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        limits.check(Limit::TransactionBytes, self.table.len())
    }
}

impl Plain for Get<'_> {
    #[inline]
    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        limits.check(Limit::KeyBytes, self.key.len())?;
        limits.check(Limit::TransactionBytes, self.table.len())
    }
}

impl<'a, I: Iterator<Item = &'a [u8]> + Clone> Plain for MultiGet<'_, Items<I>> {
    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        let total = self.keys.0.clone().try_fold(self.table.len(), |total, key| {
            limits.check(Limit::KeyBytes, key.len()).map(|()| total + ENTRY_BYTES + key.len())
        })?;
        limits.check(Limit::TransactionBytes, total)
    }
}

impl<'a, I: Iterator<Item = Change<'a>> + Clone> Plain for Write<Items<I>> {
    fn effect(&self) -> Effect {
        Effect::Once
    }

    #[inline]
    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        let total =
            self.changes.0.clone().try_fold(0, |total, Change { address, value, .. }| {
                let value_len = value.map_or(0, <[u8]>::len);
                limits.check(Limit::KeyBytes, address.key.len())?;
                limits.check(Limit::ValueBytes, value_len)?;
                Ok(total + ENTRY_BYTES + address.table.len() + address.key.len() + value_len)
            })?;
        limits.check(Limit::TransactionBytes, total)
    }
}

/// A command, as a request.
pub(crate) struct ControlRequest<'a> {
    json: Vec<u8>,
    attachment: &'a [u8],
    writes: bool,
}

impl<'a> ControlRequest<'a> {
    pub(crate) fn new(command: &Command, attachment: &'a [u8]) -> Self {
        let json = command.to_json();
        Self { json, attachment, writes: command.writes() }
    }
}

impl Put for ControlRequest<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        Control { command: &self.json, attachment: self.attachment }.put(out);
    }
}

impl Message for ControlRequest<'_> {
    const KIND: u8 = Control::KIND;
}

impl Plain for ControlRequest<'_> {
    fn effect(&self) -> Effect {
        if self.writes { Effect::Unrepeatable } else { Effect::None }
    }

    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        let len = ENTRY_BYTES + self.json.len() + self.attachment.len();
        if len < limits.frame_bytes() / 2 { Ok(()) } else { Err(Limit::SourceBytes) }
    }
}

/// A put of one key or, without a value, a delete.
#[inline]
pub(crate) fn write_one<'a>(
    table: &'a str,
    key: &'a [u8],
    value: Option<&'a [u8]>,
    ttl: Option<Duration>,
) -> impl Plain + 'a {
    let address = Address::new(table.as_bytes(), key);
    Write {
        changes: Items(std::iter::once(Change { address, value, time_ms: ttl.map(abi::ttl_ms) })),
    }
}
