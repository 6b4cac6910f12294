//! Readers and writers whose bucket moves.

use super::{TABLE, hasher, increment, race, read, store_with, write};
use crate::model::epoch::pin;
use crate::model::outcomes;
use crate::store::Store;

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
