//! Ranges of ordered tables in functions, which are serializable wherever the call runs.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_api::query::Query;
use splinter_client::{Client, ErrorKind, Placement};
use splinter_suite::{ClientId, PROBE, Rig, SORTED, Said, Tag, Way, expect_error, in_three_ways};
use splinter_txn::{AccessSet, Clock, KeyHasher};
use splinter_wire::request::{Address, Stamp, TableKind};
use splinter_wire::{Limit, Limits, Version};

in_three_ways!(
    random_steps_agree_with_a_map,
    of_two_calls_that_count_a_range_and_insert_into_it_the_later_runs_again,
    a_change_within_what_was_read_is_a_conflict_and_no_other_is,
    a_key_that_expires_in_a_range_before_the_commit_is_a_conflict,
    a_key_that_enters_a_range_and_leaves_it_does_not_let_a_token_be_missed,
    a_call_that_takes_the_first_job_does_not_conflict_with_later_ones,
    awkward_keys_and_bounds_sort_as_rust_does,
    a_reversed_page_is_full_and_shows_the_calls_own_writes,
    a_long_range_comes_in_pages_and_one_past_the_limit_is_told_of_limit,
    a_call_that_keeps_taking_the_first_row_stays_within_the_limit,
    a_call_that_keeps_losing_reserves_its_range_and_no_more,
    a_table_with_unordered_records_is_refused_until_it_is_empty,
    a_range_and_many_keys_can_be_awaited_together,
    a_first_write_that_does_not_fit_leaves_no_table,
);

pub(crate) type Step = (&'static str, i64, i64, bool, usize, usize);
pub(crate) type Found = Vec<Vec<(i64, i64)>>;

const ALL: usize = usize::MAX;
const PAUSE_NS: u64 = 2_000_000;
pub(crate) const PAUSE: Step = step("pause", 0, 0);
pub(crate) const COUNT: Step = step("count", i64::MIN, i64::MAX);
pub(crate) const ROWS: Step = step("rows", i64::MIN, i64::MAX);

pub(crate) const fn step(verb: &'static str, first: i64, second: i64) -> Step {
    (verb, first, second, false, 0, ALL)
}

/// Installs the extension, and connects a caller and its rival.
pub(crate) fn prepare(mut rig: Rig) -> (Rig, ClientId, ClientId) {
    rig.install(SORTED);
    let [caller, rival] =
        [(); 2].map(|()| rig.connect_with(Client::builder().embed(PROBE).embed(SORTED)));
    (rig, caller, rival)
}

/// Takes steps on the server.
#[track_caller]
pub(crate) fn apply(rig: &mut Rig, client: ClientId, steps: &[Step]) -> Found {
    let call = rig.invoke(client, Placement::Server, "sorted.script", (steps,));
    rig.finish(call).result().unwrap()
}

pub(crate) fn puts(keys: impl IntoIterator<Item = i64>) -> Vec<Step> {
    keys.into_iter().map(|key| step("put", key, 0)).collect()
}

fn rig_with(keys: impl IntoIterator<Item = i64>) -> (Rig, ClientId, ClientId) {
    let (mut rig, caller, rival) = prepare(Rig::new(&[]));
    apply(&mut rig, rival, &puts(keys));
    rig.said(rival);
    (rig, caller, rival)
}

fn expected(model: &mut BTreeMap<i64, i64>, steps: &[Step]) -> Found {
    let mut found = Vec::new();
    for &(verb, first, second, is_reversed, skip, limit) in steps {
        let mut rows = Vec::from_iter(model.range(first..second.max(first)).map(|(k, v)| (*k, *v)));
        if is_reversed {
            rows.reverse();
        }
        let rows = rows.into_iter().skip(skip).take(limit);
        match verb {
            "put" => _ = model.insert(first, second),
            "delete" => _ = model.remove(&first),
            "get" => found.push(Vec::from_iter(model.get(&first).map(|&value| (first, value)))),
            "count" => found.push(vec![(rows.count() as i64, 0)]),
            "rows" => found.push(rows.collect()),
            _ => {}
        }
    }
    found
}

fn random_steps_agree_with_a_map(way: Way) {
    let ((mut rig, ..), mut model) = (rig_with([]), BTreeMap::new());
    let random = &mut SmallRng::seed_from_u64(way as u64);
    for round in 0..60 {
        let puts_weight = if round % 30 < 15 { 8 } else { 1 };
        let mut draw = || {
            let verbs =
                ["get", "count", "count", "rows", "rows", "rows", "delete", "delete", "delete"];
            let verb =
                verbs.get(random.random_range(0..verbs.len() + puts_weight)).unwrap_or(&"put");
            let [skip, limit] =
                [[0, 0, 2, 25], [ALL, 0, 1, 7]].map(|it| it[random.random_range(0..4)]);
            let first = random.random_range(-150..100);
            (*verb, first, first + random.random_range(-10..250), random.random(), skip, limit)
        };
        let mut steps = Vec::from_iter((0..60).map(|_| draw()));
        steps.insert(round, PAUSE);
        steps.insert(0, step("count", 0, 10));
        // A session that kept making such calls would be advised to start them itself.
        let client = rig.connect_with(Client::builder().embed(PROBE).embed(SORTED));
        let found = rig.run(client, way, "sorted.script", (&steps,)).result();
        assert_eq!(found, Ok(expected(&mut model, &steps)), "{steps:?}");
    }
    assert!(model.len() > 62, "the tree had only one leaf");
}

fn of_two_calls_that_count_a_range_and_insert_into_it_the_later_runs_again(way: Way) {
    let (mut rig, one, two) = rig_with([1, 2]);
    let calls = [(one, 10), (two, 20)].map(|(by, key)| rig.call(by, way, "sorted.join", key));
    let mut ends =
        calls.map(|tag| rig.finish(tag)).map(|it| (it.result().unwrap(), it.report.aborts));
    assert!([one, two].iter().all(|client| way.began(&rig.said(*client))));
    ends.sort_unstable();
    assert_eq!(ends, [(false, 1), (true, 0)]);
    assert_eq!(apply(&mut rig, one, &[COUNT]), [[(3, 0)]]);
}

/// The attempts that a call which takes `read` loses, if `during` is done in its pause.
fn aborts(way: Way, read: Step, during: &[Step]) -> u64 {
    let (mut rig, caller, rival) = rig_with([10, 20, 30, 40, 50]);
    let call = rig.begin(caller, way, "sorted.script", ([read, PAUSE, step("put", 99, 0)],));
    apply(&mut rig, rival, during);
    let now = apply(&mut rig, rival, &[read]);
    assert!(!rig.has_ended(call));
    let call = rig.finish(call);
    assert_eq!(call.result(), Ok(now));
    call.report.aborts
}

fn a_change_within_what_was_read_is_a_conflict_and_no_other_is(way: Way) {
    let (put, delete) = (|key| step("put", key, 1), |key| step("delete", key, 0));
    let (rows, count) = (step("rows", 15, 45), step("count", 15, 45));
    let (page, last) = (("rows", 15, 60, false, 1, 1), ("rows", 0, 45, true, 0, 1));
    for (read, during, lost) in [
        (rows, &[put(15)][..], 1),
        (rows, &[put(30)], 1),
        (rows, &[delete(40)], 1),
        (rows, &[delete(40), put(41)], 1),
        (rows, &[put(14), put(45), delete(10), put(50)], 0),
        (step("rows", 21, 29), &[put(25)], 1),
        (count, &[put(44)], 1),
        (count, &[delete(20)], 1),
        (count, &[put(30), delete(50)], 0),
        (page, &[put(16)], 1),
        (page, &[put(25)], 1),
        (page, &[put(30)], 1),
        (page, &[put(20), put(31), delete(40)], 0),
        (last, &[put(44)], 1),
        (last, &[put(39), put(45)], 0),
    ] {
        assert_eq!(aborts(way, read, during), lost, "{read:?} beside {during:?}");
    }
}

fn a_key_that_expires_in_a_range_before_the_commit_is_a_conflict(way: Way) {
    for (read, expected) in [(step("count", 0, 9), (1, 0)), (step("rows", 0, 9), (5, 0))] {
        let (mut rig, caller, rival) = rig_with([5]);
        apply(&mut rig, rival, &[step("lease", 1, 1000)]);
        let call = rig.begin(caller, way, "sorted.script", ([read, PAUSE, step("get", 5, 0)],));
        rig.time.advance(1_001_000_000);
        let call = rig.finish(call);
        assert_eq!(
            (call.result::<Found>().unwrap()[0].clone(), call.report.aborts),
            (vec![expected], 1)
        );
    }
}

fn a_key_that_enters_a_range_and_leaves_it_does_not_let_a_token_be_missed(way: Way) {
    for verb in ["count", "rows"] {
        let (mut rig, caller, rival) = rig_with([15]);
        let move_token = |rig: &mut Rig, from, to| {
            apply(rig, rival, &[step("delete", from, 0), step("put", to, 0)])
        };
        // Each half is empty when it is read, and the first is empty again at the commit.
        let steps = [step(verb, 0, 10), PAUSE, step("count", 10, 20), PAUSE, PAUSE, PAUSE, PAUSE];
        let (call, clock) =
            (rig.begin(caller, way, "sorted.script", (steps,)), Clock::showing(rig.time.clone()));
        move_token(&mut rig, 15, 5);
        let in_later_pause_ns = clock.now_ns() + 3 * PAUSE_NS;
        rig.step_until(|_| clock.now_ns() > in_later_pause_ns);
        move_token(&mut rig, 5, 15);
        let call = rig.finish(call);
        assert_eq!(call.report.aborts, 1);
        let found: Found = call.result().unwrap();
        let first = if verb == "count" { found[0][0].0 } else { found[0].len() as i64 };
        assert_eq!(first + found[1][0].0, 1);
    }
}

fn a_call_that_takes_the_first_job_does_not_conflict_with_later_ones(way: Way) {
    let (mut rig, worker, producer) = rig_with([1]);
    for (added, taken, aborts) in [(2, 1, 0), (0, 0, 1)] {
        rig.settle();
        let call = rig.begin(worker, way, "sorted.take", 1);
        apply(&mut rig, producer, &puts([added]));
        let call = rig.finish(call);
        assert_eq!((call.result(), call.report.aborts), (Ok(taken), aborts));
    }
}

fn awkward_keys_and_bounds_sort_as_rust_does(way: Way) {
    let (mut rig, client, _) = rig_with([]);
    // They are the first call's own writes, and the second finds them stored.
    for _ in 0..2 {
        let call = rig.run(client, way, "sorted.edges", ());
        assert_eq!(call.result(), Ok(vec!["123-0+", "1", "0-32", "", "", "pq", "s", "qr", ""]));
    }
}

fn a_reversed_page_is_full_and_shows_the_calls_own_writes(way: Way) {
    let (mut rig, client, _) = rig_with(1..=9);
    let writes =
        [step("delete", 9, 0), step("delete", 8, 0), step("put", 7, 1), step("put", 10, 2)];
    let page = ("rows", 0, 99, true, 0, 4);
    let steps = [&[page][..], &writes, &[page, PAUSE, page]].concat();
    let found: Found = rig.run(client, way, "sorted.script", (steps,)).result().unwrap();
    assert_eq!(found[1..], [[(10, 2), (7, 1), (6, 0), (5, 0)]; 2]);
}

#[test]
fn a_pushback_carries_its_ranges_and_each_is_one_record() {
    let (mut rig, client, _) = rig_with(0..100);
    rig.said(client);
    rig.run(client, Way::PushedBack, "sorted.script", ([ROWS, COUNT, PAUSE],)).status().unwrap();
    let said = rig.said(client);
    assert!(
        matches!(said[..], [Said::Invoke, Said::Pushback { reads: 2 }, Said::Commit { .. }, _]),
        "{said:?}"
    );
}

fn a_long_range_comes_in_pages_and_one_past_the_limit_is_told_of_limit(way: Way) {
    let (mut rig, client, _) = prepare(Rig::new(&[("max-transaction-bytes", "1MiB")]));
    apply(&mut rig, client, &puts(0..5000));
    for is_reversed in [false, true] {
        assert_eq!(
            rig.run(client, way, "sorted.measure", is_reversed).result(),
            Ok((5000, 40_000))
        );
    }
    apply(&mut rig, client, &puts(5000..10_000));
    let call = rig.call(client, way, "sorted.measure", false);
    expect_error(
        rig.finish(call).status(),
        ErrorKind::Limit,
        "(max-transaction-bytes); read a range in parts, with `limit`",
    );
}

fn a_call_that_keeps_taking_the_first_row_stays_within_the_limit(way: Way) {
    let (mut rig, client, _) = prepare(Rig::new(&[("max-transaction-bytes", "1MiB")]));
    apply(&mut rig, client, &puts(0..1000));
    let call = rig.call(client, way, "sorted.take", 600);
    assert_eq!(rig.finish(call).result(), Ok(599));
    assert_eq!(apply(&mut rig, client, &[COUNT]), [[(400, 0)]]);
}

/// Inserts 1, 2 and so on until a put has to wait for the call. Returns that key and its put.
pub(crate) fn overtake_until_reserved(rig: &mut Rig, rival: ClientId, call: Tag) -> (i64, Tag) {
    let insert = |key: i64| {
        assert!(!rig.has_ended(call), "it won without reserving");
        let put = rig.put(rival, (key,), [0; 8]);
        (0..12).for_each(|_| rig.step());
        (!rig.has_ended(put)).then_some((key, put))
    };
    (1..).find_map(insert).expect("the keys do not end")
}

fn a_call_that_keeps_losing_reserves_its_range_and_no_more(way: Way) {
    let (mut rig, caller, rival) = rig_with([0]);
    let call = rig.begin(
        caller,
        way,
        "sorted.script",
        ([step("count", 0, 1 << 20), PAUSE, step("put", -9, 0)],),
    );
    let (inserted, held) = overtake_until_reserved(&mut rig, rival, call);
    let outside = rig.put(rival, (-1,), [0; 8]);
    rig.finish(outside).status().unwrap();
    assert!(!rig.has_ended(call) && !rig.has_ended(held));
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.aborts), (Ok(vec![vec![(inserted, 0)]]), 4));
    rig.finish(held).status().unwrap();
}

fn a_table_with_unordered_records_is_refused_until_it_is_empty(way: Way) {
    let (mut rig, client, _) = prepare(Rig::new(&[]));
    rig.store(client, "key", Some(1));
    for first in [COUNT, step("get", 1, 0), step("put", 1, 0), step("delete", 1, 0)] {
        let call = rig.call(client, way, "sorted.script", ([first, PAUSE],));
        expect_error(rig.finish(call).status(), ErrorKind::Invalid, "`splinter table order`");
    }
    rig.store(client, "key", None);
    rig.run(client, way, "sorted.script", ([COUNT, PAUSE, step("put", 1, 0)],)).status().unwrap();
    let put = rig.put(client, (2,), [0; 8]);
    rig.finish(put).status().unwrap();
    assert_eq!(apply(&mut rig, client, &[COUNT]), [[(2, 0)]]);
}

fn a_range_and_many_keys_can_be_awaited_together(way: Way) {
    let (mut rig, client, _) = rig_with(0..300);
    assert_eq!(rig.run(client, way, "sorted.together", 400).result(), Ok((300, 300)));
}

fn a_first_write_that_does_not_fit_leaves_no_table(way: Way) {
    let (mut rig, client, _) = prepare(Rig::new(&[]));
    let used = rig.stats().tenant.used_bytes;
    rig.set_quota(used + 2000);
    let call =
        rig.call(client, way, "sorted.script", ([&[COUNT, PAUSE][..], &puts(0..100)].concat(),));
    expect_error(rig.finish(call).status(), ErrorKind::Quota, "quota");
    assert_eq!((rig.stats().tables, rig.stats().tenant.used_bytes), (Vec::new(), used));
}

#[test]
fn no_row_expires_between_the_reads_of_a_call_that_has_reserved_them() {
    let (mut rig, caller, rival) = rig_with([]);
    apply(&mut rig, rival, &[step("lease", 0, 1000)]);
    let steps = [step("count", 0, 1 << 20), PAUSE, step("count", 0, 1 << 21), step("get", 0, 0)];
    let call = rig.begin(caller, Way::Server, "sorted.script", (steps,));
    let inserted = overtake_until_reserved(&mut rig, rival, call).0;
    rig.time.advance(2_000_000_000);
    assert_eq!(rig.finish(call).result(), Ok([[(inserted, 0)], [(inserted, 0)], [(0, 0)]]));
}

#[test]
fn a_commit_pays_for_the_rows_that_it_claims_to_have_read() {
    let mut accesses = AccessSet::new(KeyHasher::new([1, 2]));
    let query = Query { skip: 1 << 20, ..Query::ALL }.encode();
    let address = Address { kind: TableKind::Range, table: b"t", key: &query };
    accesses.observe_stamp(Stamp { address, version: Version(1), present: true });
    assert!(Limits::default().check(Limit::TransactionBytes, accesses.bytes()).is_err());
}
