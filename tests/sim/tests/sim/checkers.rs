//! The checkers on small histories, each with one anomaly or just short of it.

use splinter_client::ErrorKind;
use splinter_sim::Rule;
use splinter_sim::history::{Moment, ORDERED_KEYS, Operation, Outcome, Request, mark_revocable};
use splinter_sim::models::{State, Verb, check_lists, check_ranges, check_register};

fn operation([began, ended]: [usize; 2], request: Request, outcome: Outcome) -> Operation {
    let at = |order| Moment { order, time_ns: order as u64, stops: 0 };
    Operation {
        client: 0,
        request,
        outcome,
        began: at(began),
        ended: at(ended),
        is_revocable: false,
    }
}

fn saw(words: &[u32]) -> Outcome {
    Outcome::Answered(words.into())
}

fn failed(kind: ErrorKind) -> Outcome {
    Outcome::Failed(kind, String::new())
}

/// `steps` are pairs of a key and an element, which is 0 for a read.
fn call(span: [usize; 2], steps: &[u32], outcome: Outcome) -> Operation {
    operation(span, Request::Call("append", steps.into()), outcome)
}

fn get(span: [usize; 2], words: &[u32]) -> Operation {
    operation(span, Request::Get(0), saw(words))
}

fn put(span: [usize; 2], word: u32) -> Operation {
    operation(span, Request::Put(0, word), saw(&[]))
}

fn broken(history: &[Operation], lists: [&[u32]; 2]) -> Option<Rule> {
    let state = (0..).zip(lists.map(<[u32]>::to_vec)).collect();
    check_lists(history, &state).err().map(|violation| violation.rule)
}

#[test]
fn write_skew_is_a_cycle() {
    let first = call([1, 3], &[0, 0, 1, 7], saw(&[0, 0]));
    let second = |seen| call([2, 4], &[1, 0, 0, 8], saw(seen));
    assert_eq!(broken(&[first.clone(), second(&[1, 7, 0])], [&[8], &[7]]), None);
    assert_eq!(broken(&[first, second(&[0, 0])], [&[8], &[7]]), Some(Rule::Serializable));
}

#[test]
fn a_read_may_miss_an_append_only_if_they_overlap() {
    let history = |write, read| [call(write, &[0, 7], saw(&[0])), get(read, &[])];
    assert_eq!(broken(&history([1, 3], [2, 4]), [&[7], &[]]), None);
    assert_eq!(broken(&history([1, 2], [3, 4]), [&[7], &[]]), Some(Rule::Serializable));
}

#[test]
fn an_append_is_there_as_often_as_its_outcome_allows() {
    let with = |outcome, lists| broken(&[call([1, 2], &[0, 7, 1, 8], outcome)], lists);
    assert_eq!(with(saw(&[0, 0]), [&[], &[]]), Some(Rule::Durable));
    assert_eq!(with(saw(&[0, 0]), [&[7, 7], &[8, 8]]), Some(Rule::Once));
    assert_eq!(with(failed(ErrorKind::Timeout), [&[7], &[8]]), Some(Rule::Atomic));
    assert_eq!(with(failed(ErrorKind::OutcomeUnknown), [&[7], &[]]), Some(Rule::Atomic));
    assert_eq!(with(failed(ErrorKind::OutcomeUnknown), [&[7], &[8]]), None);
    assert_eq!(with(failed(ErrorKind::OutcomeUnknown), [&[], &[]]), None);
}

#[test]
fn an_unknown_append_may_land_late_but_not_early_and_not_for_a_while() {
    let unknown = |span| call(span, &[0, 7], failed(ErrorKind::OutcomeUnknown));
    assert_eq!(broken(&[unknown([1, 2]), get([3, 4], &[])], [&[7], &[]]), None);
    let early = [get([1, 2], &[7]), unknown([3, 4])];
    assert_eq!(broken(&early, [&[7], &[]]), Some(Rule::Serializable));
    let undone = [unknown([1, 2]), get([3, 4], &[7])];
    assert_eq!(broken(&undone, [&[], &[]]), Some(Rule::Serializable));
}

#[test]
fn a_register_never_goes_back_to_an_older_value() {
    let passes = |history: &[Operation], last| check_register(history, 0, last).is_ok();
    assert!(passes(&[put([1, 6], 7), get([2, 3], &[0]), get([4, 5], &[7])], Some(7)));
    assert!(!passes(&[put([1, 6], 7), get([2, 3], &[7]), get([4, 5], &[0])], Some(7)));
    assert!(passes(&[put([1, 3], 7), put([2, 4], 8)], Some(7)));
    assert!(!passes(&[put([1, 2], 7), put([3, 4], 8)], Some(7)));
    assert!(!passes(&[operation([1, 2], Request::Delete(0), saw(&[]))], Some(0)));
    assert!(!passes(&[put([1, 2], 7)], None));
}

const KEY: u32 = ORDERED_KEYS.start;
const GROUP: [u32; 5] = [KEY, KEY + 6, 0, 0, 9];

/// A call of one step, with its receipt.
fn edit(span: [usize; 2], verb: Verb, key: u32, receipt: u32, outcome: Outcome) -> Operation {
    let words = [&verb.step(key, GROUP)[..], &[receipt]].concat();
    operation(span, Request::Call("edit", words), outcome)
}

fn broken_ranges(
    history: &[Operation],
    first: &[(u32, u32)],
    last: &[(u32, &[u32])],
) -> Option<Rule> {
    let state = State::from_iter(last.iter().map(|(key, words)| (*key, words.to_vec())));
    check_ranges(history, first, &state).err().map(|violation| violation.rule)
}

#[test]
fn two_calls_cannot_both_take_the_last_place_in_a_group() {
    let with = |second_count, second_row: &[u32]| {
        let history = [
            edit([1, 3], Verb::Join, KEY + 2, 7, saw(&[2])),
            edit([2, 4], Verb::Join, KEY + 3, 8, failed(ErrorKind::OutcomeUnknown)),
        ];
        let rows = [(KEY, &[0][..]), (KEY + 1, &[0]), (KEY + 2, &[7]), (KEY + 3, second_row)];
        let receipts = [(7, &[1, 2][..]), (8, &[1, second_count])];
        broken_ranges(&history, &[(KEY, 0), (KEY + 1, 0)], &[&rows[..], &receipts].concat())
    };
    assert_eq!(with(3, &[]), None);
    assert_eq!(with(2, &[8]), Some(Rule::Serializable));
}

#[test]
fn a_range_may_miss_an_insert_only_if_they_overlap() {
    let with = |write, read| {
        let range = operation(read, Request::Range(GROUP), saw(&[]));
        let history = [operation(write, Request::Put(KEY, 7), saw(&[])), range];
        broken_ranges(&history, &[], &[(KEY, &[7])])
    };
    assert_eq!(with([1, 3], [2, 4]), None);
    assert_eq!(with([1, 2], [3, 4]), Some(Rule::Serializable));
}

#[test]
fn a_lease_expires_once_and_for_all() {
    let with = |[early, late]: [&[u32]; 2], last: &[u32]| {
        let range = |span, rows| operation(span, Request::Range(GROUP), saw(rows));
        let lease = edit([1, 2], Verb::Lease, KEY, 7, saw(&[]));
        let history = [lease, range([3, 4], early), range([5, 6], late)];
        broken_ranges(&history, &[], &[(7, &[1]), (KEY, last)])
    };
    assert_eq!(with([&[KEY, 7], &[]], &[]), None);
    assert_eq!(with([&[], &[KEY, 7]], &[]), Some(Rule::Serializable));
    assert_eq!(with([&[KEY, 7], &[KEY, 7]], &[7]), Some(Rule::Serializable));
}

#[test]
fn a_crash_may_undo_only_the_last_window_of_answers_and_a_clean_stop_none() {
    let revocable = |is_crash| {
        let mut history = [put([1, 2], 7), put([3, 4], 8), put([12, 13], 9)];
        mark_revocable(&mut history, 10, &[is_crash], |_| true);
        history.map(|operation| operation.is_revocable)
    };
    assert_eq!(revocable(true), [false, true, true]);
    assert_eq!(revocable(false), [false; 3]);
}
