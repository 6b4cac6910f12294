//! The latch of an index, against those of buckets, reservations and changes of a table's kind.

use std::sync::Arc;

use splinter_txn::{NEVER, Record, RecordRef};
use splinter_wire::Version;

use super::search::outcomes;
use super::{ELSEWHERE, TABLE, Transaction, keys_apart, race, read, store_with, write};
use crate::{Intent, NotYet, Refusal, Store};

fn order(store: &Store) {
    let Transaction { context, guard, .. } = &mut Transaction::begin(store);
    while store.order_table(TABLE, context, guard).is_err() {}
}

pub(super) fn ordered_with(records: &[(u8, u8)]) -> Arc<Store> {
    let store = store_with(records);
    order(&store);
    store
}

fn keys(store: &Store) -> Vec<u8> {
    Transaction::begin(store).keys().unwrap()
}

/// Inserts a key if the table has none, and tells whether that committed.
fn claim(store: &Store, key: u8) -> bool {
    let mut transaction = Transaction::begin(store);
    let is_free = transaction.keys().unwrap().is_empty();
    transaction.set(key, Some(0));
    is_free && transaction.commit().is_ok()
}

fn cross_claims(store: &Arc<Store>) -> (bool, bool) {
    let (a, b) = keys_apart();
    race(store, move |store| claim(store, a), |store| claim(store, b))
}

#[test]
fn of_two_inserts_into_a_range_that_each_found_empty_one_passes() {
    assert_eq!(outcomes(2, || cross_claims(&ordered_with(&[]))), [(false, true), (true, false)]);
}

#[test]
fn so_it_is_when_their_table_is_yet_to_be_made() {
    assert_eq!(outcomes(2, || cross_claims(&store_with(&[]))), [(false, true), (true, false)]);
}

#[test]
fn an_insert_is_not_hidden_from_one_whose_write_it_has_not_seen() {
    let ends = outcomes(2, || {
        let insert_unless_flagged = |store: &Store| {
            let mut transaction = Transaction::begin(store);
            let is_clear = transaction.get(ELSEWHERE) == Some(0);
            transaction.set(0, Some(0));
            is_clear && transaction.commit().is_ok()
        };
        let flag_if_empty = |store: &Store| {
            let mut transaction = Transaction::begin(store);
            let is_empty = transaction.keys().unwrap().is_empty();
            transaction.set(ELSEWHERE, Some(1));
            is_empty && transaction.commit().is_ok()
        };
        race(&ordered_with(&[(ELSEWHERE, 0)]), insert_unless_flagged, flag_if_empty)
    });
    assert_eq!(ends, [(false, true), (true, false)]);
}

#[test]
fn a_range_and_a_key_that_are_read_together_show_all_of_a_commit_or_none() {
    let seen = outcomes(2, || {
        let write_both = |store: &Store| {
            let mut transaction = Transaction::begin(store);
            transaction.set(0, None);
            transaction.set(ELSEWHERE, Some(1));
            transaction.commit().unwrap();
        };
        let read_both = |store: &Store| {
            let mut transaction = Transaction::begin(store);
            let values = (transaction.keys().unwrap().len(), transaction.get(ELSEWHERE).unwrap());
            transaction.commit().ok().map(|()| values)
        };
        race(&ordered_with(&[(0, 0), (ELSEWHERE, 0)]), write_both, read_both).1
    });
    assert_eq!(seen, [None, Some((0, 1)), Some((1, 0))]);
}

#[test]
fn a_writer_sees_a_reserved_range_or_is_seen_in_it() {
    let ends = outcomes(2, || {
        let count_with_turn = |store: &Store| {
            let ticket = store.ticket(0, Intent::Write);
            let mut transaction = Transaction::begin(store);
            transaction.turn = Some(ticket.turn().unwrap());
            let count = transaction.keys().unwrap().len();
            (count, keys(store).len() == count)
        };
        let ((count, has_held), written) =
            race(&ordered_with(&[]), count_with_turn, |store| write(store, 0, Some(0)));
        assert!(has_held && matches!(written, Ok(()) | Err(Refusal::NotYet(NotYet::Turn))));
        (count, written.is_ok())
    });
    assert_eq!(ends, [(0, false), (0, true), (1, true)]);
}

#[test]
fn an_index_that_is_built_beside_a_writer_has_its_writes() {
    let ends = outcomes(2, || {
        let (a, b) = keys_apart();
        let move_key = move |store: &Store| {
            let mut transaction = Transaction::begin(store);
            transaction.set(a, None);
            transaction.set(b, Some(0));
            transaction.commit().unwrap();
        };
        let store = store_with(&[(a, 0)]);
        race(&store, move_key, order);
        keys(&store)
    });
    assert_eq!(ends, [[keys_apart().1]]);
}

#[test]
fn no_plain_commit_passes_an_index_that_has_just_been_added() {
    let ends = outcomes(2, || {
        let move_and_delete = |store: &Store| {
            let Transaction { context, guard, .. } = &mut Transaction::begin(store);
            let copy = |old: RecordRef<'_>| Some(Record::new(old.key(), old.value(), NEVER));
            store.relocate(&mut store.walk(guard), copy, context, guard);
            write(store, 0, None).unwrap();
        };
        let store = store_with(&[(0, 0)]);
        race(&store, move_and_delete, order);
        keys(&store)
    });
    assert_eq!(ends, [[0_u8; 0]]);
}

#[test]
fn a_write_beside_a_drop_goes_with_the_table_or_into_the_next() {
    let ends = outcomes(2, || {
        let (a, b) = keys_apart();
        let drop_table = |store: &Store| {
            let Transaction { context, guard, .. } = &mut Transaction::begin(store);
            store.drop_table(TABLE, true, || Version(100), context, guard).unwrap();
        };
        let copy = move |store: &Store| {
            let mut transaction = Transaction::begin(store);
            let value = transaction.get(a);
            transaction.set(b, Some(value.unwrap_or(0)));
            transaction.commit().is_ok()
        };
        let store = ordered_with(&[(a, 7)]);
        (race(&store, copy, drop_table).0, read(&store, b))
    });
    assert_eq!(ends, [(false, None), (true, None), (true, Some(0))]);
}
