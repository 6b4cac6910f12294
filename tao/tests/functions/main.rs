//! The functions, run on a store in memory.

extern crate alloc;

#[expect(unused_attributes, reason = "the extension's `no_std` holds only where it is a crate")]
#[path = "../../functions/tao/lib.rs"]
pub mod tao;

mod artifact;
mod behaviour;
mod edge_list;
mod graphs;
mod model;

use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_api::prelude::*;
use splinter_api::testing::TestDb;

/// An association as `(id2, time, data)`.
type Row = (u64, u64, Vec<u8>);

/// Runs a call that must succeed.
fn run<T>(store: &TestDb, call: impl AsyncFnOnce(&Db) -> Result<T>) -> T {
    store.call(call).expect("the call succeeds")
}

/// Runs a call, and passes its result through the encoding, as a caller would receive it.
fn receive<T: Serialize, R: DeserializeOwned>(
    store: &TestDb,
    call: impl AsyncFnOnce(&Db) -> Result<T>,
) -> R {
    const REPLIES: Table = Table::new("replies");
    run(store, async |db| {
        db.put_as(REPLIES, "last", &call(db).await?)?;
        Ok(db.get_as(REPLIES, "last").await?.expect("the reply was just written"))
    })
}

fn rows(store: &TestDb, query: impl AsyncFnOnce(&Db) -> Result<tao::Page>) -> Vec<Row> {
    let assocs: Vec<splinter_tao::Assoc> = receive(store, query);
    assocs.into_iter().map(|assoc| (assoc.id2, assoc.time, assoc.data)).collect()
}

/// The ids on the longest first page of a list.
fn ids(store: &TestDb, id1: u64, atype: u32) -> Vec<u64> {
    let rows = rows(store, async |db| tao::assoc_range(db, id1, atype, 0, u64::MAX).await);
    rows.into_iter().map(|(id2, ..)| id2).collect()
}

fn add_all(store: &TestDb, atype: u32, assocs: impl IntoIterator<Item = tao::NewAssoc>) -> u64 {
    let assocs: Vec<_> = assocs.into_iter().collect();
    let add =
        |batch: &[_]| run(store, async |db| tao::assoc_add_many(db, atype, batch.to_vec()).await);
    assocs.chunks(tao::BATCH_LEN_MAX).map(add).sum()
}
