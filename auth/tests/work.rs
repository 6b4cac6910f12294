//! The work of a check, counted in records and in yields, of which each round has two.
//!
//! This crate takes the name of the API, so the extension's unchanged source gets a metered `Db`.

extern crate alloc;
extern crate self as splinter_api;
extern crate splinter_api as api;

#[expect(unused_attributes, reason = "the extension's `no_std` holds only where it is a crate")]
#[path = "../functions/auth/lib.rs"]
pub mod auth;

mod prelude {
    pub(crate) use api::prelude::*;

    pub(crate) use crate::Db;
}

use std::cell::RefCell;
use std::collections::BTreeSet;

use api::testing::TestDb;
use api::{Error, ReadBuf, Result, Table};
use serde::Serialize;

const SALT: &[u8] = b"0123456789abcdef";

#[derive(Debug, Default, PartialEq)]
struct Work {
    reads: Vec<String>,
    writes: BTreeSet<String>,
    yields: u32,
}

/// Stands in for the API's `Db`, and passes each request to a store in memory.
#[derive(Default)]
pub struct Db {
    store: TestDb,
    work: RefCell<Work>,
}

impl Db {
    async fn get(&self, table: Table<'_>, key: &str) -> Result<Option<ReadBuf>> {
        self.work.borrow_mut().reads.push(format!("{} {key}", table.name()));
        self.store.call(async |db| db.get(table, key).await)
    }

    async fn multiget(
        &self,
        table: Table<'_>,
        keys: impl Iterator<Item = &str>,
    ) -> Result<Vec<Option<ReadBuf>>> {
        keys.map(|key| pollster::block_on(self.get(table, key))).collect()
    }

    fn write(
        &self,
        table: Table<'_>,
        key: &str,
        how: impl FnOnce(&api::Db) -> Result<()>,
    ) -> Result<()> {
        self.work.borrow_mut().writes.insert(format!("{} {key}", table.name()));
        self.store.call(async |db| how(db))
    }

    fn put(&self, table: Table<'_>, key: &str, value: String) -> Result<()> {
        self.write(table, key, |db| db.put(table, key, value))
    }

    fn put_as(&self, table: Table<'_>, key: &str, value: &impl Serialize) -> Result<()> {
        self.write(table, key, |db| db.put_as(table, key, value))
    }

    fn delete(&self, table: Table<'_>, key: &str) -> Result<()> {
        self.write(table, key, |db| db.delete(table, key))
    }

    async fn yield_now(&self) {
        self.work.borrow_mut().yields += 1;
    }

    #[track_caller]
    fn measure(&self, answer: bool, call: impl Future<Output = Result<bool>>) -> Work {
        assert_eq!(pollster::block_on(call).unwrap(), answer);
        self.work.take()
    }
}

fn add(db: &Db, user: &str, cost: u32) -> Work {
    db.measure(true, auth::add(db, user, b"right", SALT, Some(cost)))
}

fn permit(db: &Db) -> Option<String> {
    db.put(Table::new("auth.permits"), "permit", String::new()).unwrap();
    Some("permit".into())
}

fn rounds_for_nobody(db: &Db) -> u32 {
    db.measure(false, auth::check(db, "nobody", b"right")).yields / 2
}

#[test]
fn every_refusal_does_the_work_of_the_costliest_hash() {
    let db = &Db::default();
    add(db, "cheap", 4);
    add(db, "costly", 6);
    for user in ["cheap", "costly", "nobody", "", "no:body"] {
        for password in [&b"wrong"[..], b"", b"right\0right", &[b'x'; 73]] {
            let checked = db.measure(false, auth::check(db, user, password));
            assert_eq!((checked.reads.len(), checked.yields), (2, 2 << 6), "{user}");
            let changed = db.measure(false, auth::change(db, user, password, b"new", SALT, None));
            assert_eq!(changed, checked);
        }
    }
}

#[test]
fn the_right_password_costs_only_its_own_hash() {
    let db = &Db::default();
    add(db, "cheap", 4);
    add(db, "costly", 6);
    assert_eq!(db.measure(true, auth::check(db, "cheap", b"right")).yields, 2 << 4);
}

#[test]
fn the_work_of_a_refusal_follows_the_hashes_that_are_stored() {
    let db = &Db::default();
    assert_eq!(rounds_for_nobody(db), 16);
    add(db, "ada", 6);
    add(db, "bob", 6);
    db.measure(true, auth::remove(db, "ada", permit(db)));
    assert_eq!(rounds_for_nobody(db), 64);
    db.measure(true, auth::change(db, "bob", b"right", b"new", SALT, Some(5)));
    assert_eq!(rounds_for_nobody(db), 32);
    let hashes = [("bob".into(), bcrypt::hash("x", 7).unwrap())].into();
    pollster::block_on(auth::import(db, hashes, None, permit(db))).unwrap();
    db.work.take();
    assert_eq!(rounds_for_nobody(db), 128);
    db.measure(true, auth::reset(db, "bob", b"new", SALT, Some(4), permit(db)));
    assert_eq!(rounds_for_nobody(db), 16);
}

#[test]
fn adding_a_user_writes_nothing_that_the_check_of_another_reads() {
    let db = &Db::default();
    add(db, "ada", 5);
    let reads = db.measure(true, auth::check(db, "ada", b"right")).reads;
    let writes = add(db, "bob", 5).writes;
    assert!(reads.iter().all(|read| !writes.contains(read)), "{reads:?}, {writes:?}");
}
