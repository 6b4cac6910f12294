//! Readers and writers whose bucket or record moves, or whose table goes.

use splinter_txn::{NEVER, Record, RecordRef};

use super::search::outcomes;
use super::{TABLE, Transaction, hasher, increment, race, read, store_with, write};
use crate::model::epoch::pin;
use crate::{Refusal, Store};

/// Has the first segment double and then split, which doubles the directory too.
fn grow(store: &Store) {
    let (guard, hashes) = (&pin(), Vec::from_iter((0..17).map(|part| u64::MAX / 17 * part)));
    let table = store.table(TABLE, guard).unwrap();
    table.make_room(&hashes, &hasher(), guard);
    assert_eq!(table.segments(guard).count(), 2);
}

#[test]
fn a_reader_finds_its_key_while_the_bucket_moves() {
    let seen = outcomes(2, || race(&store_with(&[(0, 7)]), grow, |store| read(store, 0)).1);
    assert_eq!(seen, [Some(7)]);
}

#[test]
fn a_commit_is_neither_lost_nor_refused_while_its_bucket_moves() {
    let ends = outcomes(1, || {
        let store = store_with(&[(0, 7)]);
        (race(&store, grow, |store| increment(store, 0)).1, read(&store, 0))
    });
    assert_eq!(ends, [(true, Some(8))]);
}

#[test]
fn a_read_from_a_bucket_that_has_moved_does_not_hide_a_later_write() {
    let ends = outcomes(1, || {
        let store = store_with(&[(0, 0)]);
        let grow_and_write = |store: &Store| {
            grow(store);
            write(store, 0, Some(10)).unwrap();
        };
        (race(&store, grow_and_write, |store| increment(store, 0)).1, read(&store, 0))
    });
    assert_eq!(ends, [(false, Some(10)), (true, Some(10)), (true, Some(11))]);
}

#[test]
fn a_commit_is_neither_lost_nor_refused_while_two_segments_merge() {
    let ends = outcomes(1, || {
        let store = store_with(&[(0, 7)]);
        grow(&store);
        let merge = |store: &Store| {
            let guard = &pin();
            store.table(TABLE, guard).unwrap().shrink(0, &hasher(), guard)
        };
        (race(&store, merge, |store| increment(store, 0)), read(&store, 0))
    });
    assert_eq!(ends, [((true, true), Some(8))]);
}

fn drop_table(store: &Store) -> bool {
    let guard = &pin();
    store
        .table(TABLE, guard)
        .is_some_and(|it| store.tables.remove_if_empty(it, &store.quota, guard))
}

#[test]
fn a_put_is_not_lost_with_a_table_that_is_being_dropped() {
    let ends = outcomes(2, || {
        let store = store_with(&[(0, 0)]);
        write(&store, 0, None).unwrap();
        (race(&store, drop_table, |store| write(store, 1, Some(5)).unwrap()).0, read(&store, 1))
    });
    assert_eq!(ends, [(false, Some(5)), (true, Some(5))]);
}

#[test]
fn a_table_that_is_emptied_during_a_sweep_is_removed_by_that_sweep_or_the_next() {
    fn sweep(store: &Store) {
        let Transaction { context, guard, .. } = &mut Transaction::begin(store);
        store.sweep_until(&|| false, context, guard).unwrap();
    }
    let ends = outcomes(2, || {
        let store = store_with(&[(0, 0)]);
        race(&store, sweep, |store| write(store, 0, None).unwrap());
        let is_left = || store.table(TABLE, &pin()).is_some();
        let is_left_for_the_next = is_left();
        sweep(&store);
        (is_left_for_the_next, is_left())
    });
    assert_eq!(ends, [(false, false), (true, false)]);
}

#[test]
fn a_key_that_came_and_went_with_its_table_is_noticed() {
    let ends = outcomes(2, || {
        let store = store_with(&[]);
        let mut early = Transaction::begin(&store);
        assert_eq!((early.get(0), early.get(1)), (None, None));
        write(&store, 0, Some(1)).unwrap();
        write(&store, 0, None).unwrap();
        race(&store, drop_table, |_| early.commit() == Err(Refusal::Conflict))
    });
    assert_eq!(ends, [(true, true)]);
}

#[test]
fn a_commit_is_neither_lost_nor_refused_while_its_record_moves() {
    fn relocate(store: &Store) {
        let copy = |record: RecordRef<'_>| {
            let copy = Record::new(record.key(), record.value(), NEVER);
            copy.get().stamp(record.version());
            Some(copy)
        };
        let Transaction { context, guard, .. } = &mut Transaction::begin(store);
        assert!(store.relocate(&mut store.walk(guard), copy, context, guard));
    }
    let ends = outcomes(2, || {
        let store = store_with(&[(0, 7)]);
        (race(&store, relocate, |store| increment(store, 0)).1, read(&store, 0))
    });
    assert_eq!(ends, [(true, Some(8))]);
}
