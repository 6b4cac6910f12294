//! Commits against each other, and against reservations.

use super::search::outcomes;
use super::{ELSEWHERE, TABLE, Transaction, increment, keys_apart, race, read, store_with, write};
use crate::{Intent, NotYet, Refusal, Store};

/// Sets one key to 1 more than another has, and returns that if it committed.
fn follow(store: &Store, from: u8, to: u8) -> Option<u8> {
    let mut transaction = Transaction::begin(store);
    let value = transaction.get(from).unwrap_or(0) + 1;
    transaction.set(to, Some(value));
    transaction.commit().ok().map(|()| value)
}

fn cross(records: &[(u8, u8)]) -> (Option<u8>, Option<u8>) {
    let (a, b) = keys_apart();
    race(&store_with(records), move |store| follow(store, a, b), |store| follow(store, b, a))
}

/// One of them loses, or sees the other's write.
const SERIAL: [(Option<u8>, Option<u8>); 4] =
    [(None, Some(1)), (Some(1), None), (Some(1), Some(2)), (Some(2), Some(1))];

#[test]
fn two_commits_that_each_read_what_the_other_writes_do_not_both_pass() {
    assert_eq!(outcomes(2, || cross(&[(keys_apart().0, 0), (keys_apart().1, 0)])), SERIAL);
}

#[test]
fn nor_do_they_when_the_keys_and_their_table_are_yet_to_be_made() {
    assert_eq!(outcomes(2, || cross(&[])), SERIAL);
}

#[test]
fn nor_do_they_when_one_makes_the_table_that_the_other_found_missing() {
    let ends = outcomes(2, || {
        let store = store_with(&[(0, 0)]);
        race(&store, |store| follow(store, 0, ELSEWHERE), |store| follow(store, ELSEWHERE, 0))
    });
    assert_eq!(ends, SERIAL);
}

#[test]
fn no_increment_is_lost() {
    let ends = outcomes(2, || {
        let store = store_with(&[(0, 0)]);
        (race(&store, |store| increment(store, 0), |store| increment(store, 0)), read(&store, 0))
    });
    let expected = [((false, true), Some(1)), ((true, false), Some(1)), ((true, true), Some(2))];
    assert_eq!(ends, expected);
}

#[test]
fn a_reader_that_commits_saw_all_of_a_commit_or_none() {
    let seen = outcomes(2, || {
        let (a, b) = keys_apart();
        let write_both = move |store: &Store| {
            let mut transaction = Transaction::begin(store);
            transaction.set(a, Some(1));
            transaction.set(b, Some(1));
            transaction.commit().unwrap();
        };
        let read_both = |store: &Store| {
            let mut transaction = Transaction::begin(store);
            let values = [a, b].map(|key| transaction.get(key).unwrap());
            transaction.commit().ok().map(|()| values)
        };
        race(&store_with(&[(a, 0), (b, 0)]), write_both, read_both).1
    });
    assert_eq!(seen, [None, Some([0, 0]), Some([1, 1])]);
}

#[test]
fn a_key_that_came_and_went_is_noticed() {
    let ends = outcomes(2, || {
        let (passing, lasting) = keys_apart();
        let store = store_with(&[(lasting, 0)]);
        let mut early = Transaction::begin(&store);
        assert_eq!((early.get(passing), early.get(lasting)), (None, Some(0)));
        write(&store, passing, Some(1)).unwrap();
        let delete = move |store: &Store| write(store, passing, None).unwrap();
        race(&store, delete, |_| early.commit() == Err(Refusal::Conflict)).1
    });
    assert_eq!(ends, [true]);
}

#[test]
fn a_page_that_lacks_a_deleted_key_has_the_version_of_the_delete() {
    let seen = outcomes(2, || {
        let scan = |store: &Store| {
            let Transaction { context, guard, .. } = &mut Transaction::begin(store);
            let page = store.scan(TABLE, 0, None, context, guard).unwrap();
            (page.records.len(), page.version.0)
        };
        race(&store_with(&[(0, 0)]), |store| write(store, 0, None).unwrap(), scan).1
    });
    assert_eq!(seen, [(0, 2), (1, 1), (1, 2)]);
}

/// Races an increment with a turn, whose read is never checked, against a write of 10.
fn reserve_against_a_writer(records: &[(u8, u8)]) -> (bool, Option<u8>) {
    let with_turn = |store: &Store| {
        let ticket = store.ticket(0, Intent::Write);
        let mut transaction = Transaction::begin(store);
        transaction.turn = Some(ticket.turn().unwrap());
        let value = transaction.get(0).unwrap_or(0);
        transaction.set(0, Some(value + 1));
        transaction.commit().unwrap();
    };
    let store = store_with(records);
    let ((), written) = race(&store, with_turn, |store| write(store, 0, Some(10)));
    assert!(matches!(written, Ok(()) | Err(Refusal::NotYet(NotYet::Turn))));
    (written.is_ok(), read(&store, 0))
}

/// The writer is held off, or comes wholly after or before.
const RESERVED: [(bool, Option<u8>); 3] = [(false, Some(1)), (true, Some(10)), (true, Some(11))];

#[test]
fn a_writer_sees_a_reservation_or_is_seen_by_it() {
    assert_eq!(outcomes(2, || reserve_against_a_writer(&[(0, 0)])), RESERVED);
}

#[test]
fn a_reservation_holds_in_a_table_that_is_yet_to_be_made() {
    assert_eq!(outcomes(2, || reserve_against_a_writer(&[])), RESERVED);
}
