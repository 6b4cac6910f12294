//! What the functions cost, counted in records and bytes.
//!
//! This crate takes the name of the API, so the extension's unchanged source gets a metered `Db`.

extern crate alloc;
extern crate self as splinter_api;
extern crate splinter_api as api;

mod metered;
#[expect(unused_attributes, reason = "the extension's `no_std` holds only where it is a crate")]
#[path = "../../functions/tao/lib.rs"]
pub mod tao;

mod prelude {
    pub(crate) use api::prelude::*;

    pub(crate) use crate::metered::Db;
}

use std::ops::Range;

use metered::{Cost, Db};
use tao::NewAssoc;

/// A head with a full front.
const RECORD_BYTES_MAX: usize = 2_600;

/// Gives `id1` associations to `id2s`, each with its id as its time.
fn fill(db: &Db, id1: u64, id2s: Range<u64>) {
    for start in id2s.clone().step_by(1_000) {
        let batch = (start..id2s.end.min(start + 1_000)).map(|id2| NewAssoc::new(id1, id2, id2));
        db.measure(tao::assoc_add_many(db, 0, batch.collect()));
    }
}

fn add(db: &Db, id1: u64, id2: u64, time: u64) -> Cost {
    db.measure(tao::assoc_add(db, id1, 0, id2, Some(time), None))
}

fn records(cost: &Cost) -> usize {
    cost.reads + cost.writes
}

#[test]
fn a_list_of_a_million_costs_about_what_a_list_of_ten_does() {
    const MILLION: u64 = 1_000_000;
    let (db, short, long) = (&Db::default(), 1, 2);
    fill(db, short, 0..10);
    fill(db, long, 0..MILLION);

    // The pairing, the link and the head are read; the link and the head are written.
    let ten = add(db, short, 10, 10);
    assert_eq!((ten.reads, ten.writes), (3, 2));

    let newest: Vec<Cost> = (MILLION..MILLION + 5_000).map(|id2| add(db, long, id2, id2)).collect();
    let as_cheap = newest.iter().filter(|cost| records(cost) == records(&ten)).count();
    assert!(as_cheap * 100 >= newest.len() * 96, "{as_cheap}");
    assert!(newest.iter().map(records).sum::<usize>() * 10 <= newest.len() * records(&ten) * 11);
    assert!(newest.iter().map(|cost| cost.bytes).sum::<usize>() <= newest.len() * 5_000);

    // Elsewhere, an add or a delete takes one path of four chunks, and an overwrite two.
    let within = |cost: Cost, records_max: usize| {
        assert!(records(&cost) <= records_max, "{cost:?}");
        assert!(cost.bytes <= records_max * RECORD_BYTES_MAX, "{cost:?}");
    };
    newest.into_iter().for_each(|cost| within(cost, 16));
    for time in (0..MILLION).step_by(9_973) {
        within(add(db, long, 2 * MILLION + time, time), 16);
        within(db.measure(tao::assoc_delete(db, long, 0, time)), 16);
        within(add(db, long, time + 1, MILLION - time), 24);
        within(db.measure(tao::assoc_range(db, long, 0, time, 50)), 8);
        within(db.measure(tao::assoc_time_range(db, long, 0, time, time / 2, 50)), 16);
    }

    assert_eq!(db.measure(tao::assoc_count(db, long, 0)).reads, 1);
    assert_eq!(db.measure(tao::assoc_range(db, long, 0, 0, 50)).reads, 1);
    assert_eq!(db.measure(tao::assoc_get(db, long, 0, vec![5, 500_000], None, None)).rounds, 1);
    assert!(db.measure(tao::assoc_range(db, long, 0, 500_000, 6_000)).rounds <= 5);
    for table in ["tao.lists", "tao.chunks"] {
        assert!(db.record_sizes(table).iter().all(|&size| size <= RECORD_BYTES_MAX));
    }
}

#[test]
fn deletes_give_back_every_record_and_keep_the_first_page_in_the_head() {
    let db = &Db::default();
    fill(db, 1, 0..20_000);
    let (kept, thinned): (Vec<u64>, Vec<u64>) = (0..20_000).rev().partition(|id2| id2 % 100 == 0);
    let delete = |id2| {
        db.measure(tao::assoc_delete(db, 1, 0, id2));
        assert_eq!(db.measure(tao::assoc_range(db, 1, 0, 0, 50)).reads, 1);
    };
    thinned.into_iter().for_each(delete);
    // Of the 200 that remain, 50 or more are in the head, and a leaf holds 27 or more.
    assert!(db.record_sizes("tao.chunks").len() <= 150 / 27 + 1);
    kept.into_iter().for_each(delete);
    for table in ["tao.lists", "tao.chunks", "tao.links"] {
        assert_eq!(db.record_sizes(table), [], "{table}");
    }
}

#[test]
fn a_batch_writes_each_record_once() {
    let db = &Db::default();
    let batch = (0..1_000).map(|id2| NewAssoc::new(id2 % 2, id2, id2)).collect();
    let cost = db.measure(tao::assoc_add_many(db, 0, batch));
    assert_eq!(cost.writes, 1_000 + 2 + db.record_sizes("tao.chunks").len());
}

#[test]
fn suggestions_read_a_level_at_a_time_and_keep_yielding() {
    let db = &Db::default();
    fill(db, 0, 1..101);
    for friend in 1..101 {
        fill(db, friend, friend * 400..friend * 400 + 500);
    }
    let cost = db.measure(tao::suggest_friends(db, 0, 0, 6_000));
    // The asker's head, then the friends' heads, roots and leaves.
    assert_eq!(cost.rounds, 4);
    assert_eq!(cost.reads, 101 + db.record_sizes("tao.chunks").len());
    assert!(cost.yields >= 100 * 500 / 64, "{cost:?}");
}
