//! The tenant that an import writes to.

use anyhow::Result;
use pollster::block_on;
use splinter_client::Client;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::counted;
use splinter_console::{Common, output};
use splinter_log::entry::Row;
use splinter_wire::control::{Answer, Command, Stats};
use splinter_wire::request::{Address, Change};
use splinter_wire::{ErrorKind, Failure, Limit};

/// The most records in one transaction, so that the server's other work never waits long.
const BATCH_RECORDS_MAX: usize = 1024;

/// What a write counts against the limit on a transaction, beside its bytes.
const CHANGE_BYTES: usize = 64;

/// The context of an error that came after an import had begun to write.
#[derive(Debug, thiserror::Error)]
#[error(
    "the import stopped after {}, and what it wrote stays; to finish it, run it again with --force",
    counted(*.0, "record")
)]
pub struct Incomplete(u64);

/// Opens a session in a tenant, which the operator adds if it is missing. A new tenant gets no
/// token, so no application can see it half filled.
pub fn connect_or_add(common: &Common, name: &str) -> Result<Client> {
    let is_missing = |error: &splinter_client::Error| error.kind() == ErrorKind::NotFound;
    match common.connect_to_tenant(name) {
        Err(error) if error.downcast_ref().is_some_and(is_missing) => {}
        connected => return connected,
    }
    let server = common.connect_to_server()?;
    let Answer::Token { token, .. } = ask(&server, Command::AddTenant { name: name.into() })?
    else {
        return Err(unexpected());
    };
    ask(&server, Command::RevokeToken { id: token.id })?;
    output::note(format_args!(
        "added the tenant {name}; `splinter token add --tenant {name}` gives it a token"
    ));
    common.connect_to_tenant(name)
}

pub(crate) struct Target<'a> {
    pub(crate) client: &'a Client,
    /// The tenant before the import.
    pub(crate) before: Stats,
    pub(crate) written_records: u64,
    pub(crate) has_changed: bool,
}

impl<'a> Target<'a> {
    /// Passes if the session may write.
    pub(crate) fn open(client: &'a Client) -> Result<Self> {
        block_on(client.write_until(&[]))?;
        let Answer::Stats(before) = ask(client, Command::Stats)? else { return Err(unexpected()) };
        Ok(Self { client, before, written_records: 0, has_changed: false })
    }

    /// Writes records in transactions that fit the server's limits. `on_too_large` is told of each
    /// record that does not fit even by itself.
    pub(crate) fn write(
        &mut self,
        table: &[u8],
        rows: &[Row<'_>],
        on_too_large: &mut impl FnMut(&[u8], splinter_client::Error) -> Result<()>,
    ) -> Result<()> {
        let changes = rows.iter().map(|row| Change {
            address: Address::new(table, row.key),
            value: row.value,
            time_ms: row.expiry_ms,
        });
        let changes: Vec<_> = changes.collect();
        let mut batches: Vec<_> = changes.chunks(BATCH_RECORDS_MAX).collect();
        while let Some(batch) = batches.pop() {
            match (block_on(self.client.write_until(batch)), batch) {
                (Ok(()), _) => {
                    self.written_records += batch.len() as u64;
                    self.has_changed = true;
                }
                (Err(error), _) if error.kind() != ErrorKind::Limit => return Err(error.into()),
                (Err(error), [change]) if self.is_too_large(change) => {
                    on_too_large(change.address.key, error)?
                }
                (Err(error), [_]) => return Err(error.into()),
                (Err(_), _) => batches.extend(batch.chunks(batch.len().div_ceil(2))),
            }
        }
        Ok(())
    }

    /// Whether a record is past a limit by its own size, and not for instance by needing a table.
    fn is_too_large(&self, Change { address, value, .. }: &Change<'_>) -> bool {
        let (key, value) = (address.key.len(), value.map_or(0, <[u8]>::len));
        let whole = CHANGE_BYTES + address.table.len() + key + value;
        let sizes =
            [(Limit::KeyBytes, key), (Limit::ValueBytes, value), (Limit::TransactionBytes, whole)];
        let limits = self.client.limits();
        sizes.into_iter().any(|(limit, size)| limits.check(limit, size).is_err())
    }

    /// Adds to an error what has been written, if anything has.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if self.has_changed { error.context(Incomplete(self.written_records)) } else { error }
    }
}

/// The refusal to write to something that `has` data.
pub(crate) fn needs_force(has: String) -> anyhow::Error {
    let message = format!(
        "{has}; with --force the import replaces those of the same name or key, and keeps the others"
    );
    Failure::new(ErrorKind::NeedsForce, message).into()
}
