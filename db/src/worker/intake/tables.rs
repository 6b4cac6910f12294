//! Requests about a table as a whole, and ranges of it.

use splinter_api::query::Query;
use splinter_store::{PAGE_BYTES, RangeRead, Selected, check_table_name};
use splinter_txn::ChargedWork;
use splinter_wire::reply::{Done, Rows};
use splinter_wire::request::{DropTable, OrderTable, Range};
use splinter_wire::{Hints, Limit, Malformed};

use super::operations::Operation;
use super::unanswered::Unanswered;

impl<'a> Operation<'a> {
    /// Decodes a query from a client, and checks it against the limits.
    pub(super) fn check_query<'q>(
        &self,
        table: &[u8],
        query: &'q [u8],
    ) -> Result<Query<'q>, Unanswered> {
        check_table_name(table)?;
        let query = Query::decode(query).ok_or(Malformed)?;
        self.io.thread.check(Limit::KeyBytes, query.key_len())?;
        Ok(query)
    }

    #[inline(always)]
    pub(super) fn select(
        &mut self,
        table: &[u8],
        query: &[u8],
        bytes_max: usize,
    ) -> Result<Selected<'a>, Unanswered> {
        let (query, store) = (self.check_query(table, query)?, self.store());
        self.io.thread.clock.charge(ChargedWork::Lookup, 1);
        Ok(store.range(
            table,
            RangeRead { bytes_max, ..query.into() },
            self.turn,
            &mut self.io.thread.store,
            self.guard,
        )?)
    }

    #[inline(never)]
    pub(super) fn range(
        &mut self,
        Range { table, query, is_paged }: Range<'_>,
    ) -> Result<(), Unanswered> {
        let most = self.io.thread.limits[Limit::TransactionBytes] as usize;
        let selected =
            self.select(table, query, if is_paged { PAGE_BYTES.min(most / 2) } else { most })?;
        if selected.is_cut && !is_paged {
            return Err(Unanswered::Refused(self.io.thread.limits.long_range(), selected.version));
        }
        self.io.send(self.to, selected.version, &Rows { page: &selected }, Hints::NONE);
        Ok(())
    }

    #[cold]
    pub(super) fn order_table(
        &mut self,
        OrderTable { table }: OrderTable<'_>,
    ) -> Result<(), Unanswered> {
        let version = self.store().order_table(table, &mut self.io.thread.store, self.guard)?;
        self.io.send(self.to, version, &Done { removed: 0 }, Hints::NONE);
        Ok(())
    }

    #[cold]
    pub(super) fn drop_table(
        &mut self,
        DropTable { table, force }: DropTable<'_>,
    ) -> Result<(), Unanswered> {
        check_table_name(table)?;
        let (store, thread) = (self.store(), &mut self.io.thread);
        let highest = || thread.node.version_above_all(store.floor());
        let dropped = store.drop_table(table, force, highest, &mut thread.store, self.guard)?;
        self.io.send(self.to, dropped.version, &Done { removed: dropped.removed }, Hints::NONE);
        Ok(())
    }
}
