//! Races in the one order that matters: a rival acts between a call's reads and its commit.
//!
//! Each test checks that the call lost an attempt, so that it cannot pass by missing the race.

use splinter_client::Placement;
use splinter_suite::{ClientId, PAUSE, Rig, Tag, Way, in_three_ways};

in_three_ways!(
    of_two_calls_that_read_an_absent_key_the_later_sees_the_insert,
    a_key_deleted_and_written_again_with_the_same_bytes_is_a_conflict,
    an_absent_key_that_came_and_went_is_a_conflict,
    an_absent_key_that_came_and_went_with_its_table_is_a_conflict,
    a_write_to_another_key_is_no_conflict,
    a_token_that_moves_between_two_reads_is_seen_once,
    write_skew_makes_the_later_call_run_again,
    a_failure_on_stale_reads_is_retried_and_never_reported,
    a_call_that_loses_four_times_is_escalated_and_wins,
);

/// A rig, a caller and its rival.
fn rig() -> (Rig, ClientId, ClientId) {
    let mut rig = Rig::new(&[]);
    let (caller, rival) = (rig.connect(), rig.connect());
    (rig, caller, rival)
}

/// Finishes two calls of which exactly one may return true, and tells whether that is the first.
fn is_first_the_winner(rig: &mut Rig, way: Way, calls: [(ClientId, Tag); 2]) -> bool {
    let [first, second] = calls.map(|(_, tag)| rig.finish(tag));
    assert!(calls.iter().all(|(client, _)| way.began(&rig.said(*client))));
    let first_won = first.result().unwrap();
    let (winner, loser) = if first_won { (first, second) } else { (second, first) };
    assert_eq!((winner.result(), winner.report.aborts), (Ok(true), 0));
    assert_eq!((loser.result(), loser.report.aborts), (Ok(false), 1));
    assert_eq!(winner.report.place, way.place());
    first_won
}

fn of_two_calls_that_read_an_absent_key_the_later_sees_the_insert(way: Way) {
    let (mut rig, one, two) = rig();
    let calls = [(one, 1), (two, 2)];
    let calls = calls.map(|(by, owner)| (by, rig.call(by, way, "probe.claim", ("seat", owner))));
    let owner = if is_first_the_winner(&mut rig, way, calls) { 1 } else { 2 };
    assert_eq!(rig.load(one, "seat"), Some(owner));
}

fn write_skew_makes_the_later_call_run_again(way: Way) {
    let (mut rig, one, two) = rig();
    rig.store(one, "a", Some(1));
    rig.store(one, "b", Some(1));
    let calls = [(one, "a"), (two, "b")];
    let calls = calls.map(|(by, key)| (by, rig.call(by, way, "probe.zero_if_both", key)));
    let expected = if is_first_the_winner(&mut rig, way, calls) { [0, 1] } else { [1, 0] };
    assert_eq!(["a", "b"].map(|key| rig.load(one, key)), expected.map(Some));
}

/// The attempts that a call which reads `key` loses when `during` is stored in its pause.
fn aborts(way: Way, before: &[(&str, i64)], during: &[(&str, Option<i64>)]) -> u64 {
    let (mut rig, caller, rival) = rig();
    before.iter().for_each(|&(key, number)| rig.store(rival, key, Some(number)));
    let call = rig.begin(caller, way, "probe.copy", ("key", PAUSE));
    during.iter().for_each(|&(key, number)| rig.store(rival, key, number));
    let call = rig.finish(call);
    assert_eq!(call.result(), Ok(rig.load(rival, "key")));
    call.report.aborts
}

fn a_key_deleted_and_written_again_with_the_same_bytes_is_a_conflict(way: Way) {
    assert_eq!(aborts(way, &[("key", 5)], &[("key", None), ("key", Some(5))]), 1);
}

fn an_absent_key_that_came_and_went_is_a_conflict(way: Way) {
    assert_eq!(aborts(way, &[("other", 5)], &[("key", Some(5)), ("key", None)]), 1);
}

fn an_absent_key_that_came_and_went_with_its_table_is_a_conflict(way: Way) {
    assert_eq!(aborts(way, &[], &[("key", Some(5)), ("key", None)]), 1);
}

fn a_write_to_another_key_is_no_conflict(way: Way) {
    assert_eq!(aborts(way, &[("key", 5)], &[("other", Some(5)), ("other", None)]), 0);
}

fn a_token_that_moves_between_two_reads_is_seen_once(way: Way) {
    let (mut rig, reader, mover) = rig();
    rig.store(mover, "a", Some(1));
    // Unchecked, the first read would see two tokens and the second none.
    for expected in [(None, Some(1)), (Some(1), None)] {
        rig.settle();
        let read = rig.begin(reader, way, "probe.pair", ());
        let moved = rig.invoke(mover, Placement::Server, "probe.move_token", 0);
        rig.finish(moved).status().unwrap();
        let read = rig.finish(read);
        assert_eq!((read.result(), read.report.aborts), (Ok(expected), 1));
    }
}

fn a_failure_on_stale_reads_is_retried_and_never_reported(way: Way) {
    let (mut rig, auditor, payer) = rig();
    rig.store(payer, "a", Some(100));
    rig.store(payer, "b", Some(0));
    for (panics, left) in [(false, 70), (true, 40)] {
        rig.settle();
        let audit = rig.begin(auditor, way, "probe.audit", panics);
        let transfer = rig.invoke(payer, Placement::Server, "probe.transfer", (30, 0));
        rig.finish(transfer).status().unwrap();
        let audit = rig.finish(audit);
        assert_eq!((audit.result(), audit.report.aborts), (Ok(left), 1));
    }
    rig.store(payer, "b", Some(0));
    let audit = rig.call(auditor, way, "probe.audit", false);
    assert_eq!(rig.finish(audit).status().unwrap_err().message(), "40 + 0 is not 100");
}

fn a_call_that_loses_four_times_is_escalated_and_wins(way: Way) {
    let (mut rig, slow, fast) = rig();
    let call = rig.begin(slow, way, "probe.copy", ("hot", PAUSE));
    let mut written = 0;
    while !rig.has_ended(call) {
        written += 1;
        assert!(written < 10_000, "the slow call starves");
        rig.store(fast, "hot", Some(written));
    }
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.aborts), (Ok(rig.load(fast, "copy")), 4));
    assert_eq!(rig.load(fast, "hot"), Some(written));
    assert_eq!(rig.stats_of("probe.copy").escalated, 1);
}
