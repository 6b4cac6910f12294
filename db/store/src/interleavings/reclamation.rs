//! A record's count, and its retirement by epoch.

use splinter_txn::{NEVER, Record};

use super::search::{outcomes, spawn};
use super::{TABLE, Transaction, race, store_with, write};
use crate::Store;
use crate::model::epoch::pin;

fn replace(store: &Store) {
    write(store, 0, Some(2)).unwrap();
}

#[test]
fn the_last_of_three_holders_frees_a_record_after_all_have_read_it() {
    let seen = outcomes(3, || {
        let record = Record::new(b"k", &[7], NEVER);
        let holders = [(); 2].map(|()| record.get().hold());
        let threads = holders.map(|held| spawn(move || held.get().value()[0]));
        drop(record);
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(seen, [[7, 7]]);
}

#[test]
fn a_held_record_outlives_its_epoch_and_its_place_in_the_table() {
    let seen = outcomes(2, || {
        let read_later = |store: &Store| {
            let mut transaction = Transaction::begin(store);
            transaction.get(0);
            transaction.pause();
            transaction.accesses.entries()[0].observed().record().unwrap().value()[0]
        };
        race(&store_with(&[(0, 1)]), replace, read_later).1
    });
    assert_eq!(seen, [1, 2]);
}

#[test]
fn a_walk_reaches_no_record_that_has_been_freed() {
    let seen = outcomes(2, || {
        let walk = |store: &Store| {
            let guard = &pin();
            let (records, _) = store.table(TABLE, guard).unwrap().segment_records(0, guard);
            Vec::from_iter(records.iter().map(|record| record.value()[0]))
        };
        race(&store_with(&[(0, 1)]), replace, walk).1
    });
    assert_eq!(seen, [[1], [2]]);
}
