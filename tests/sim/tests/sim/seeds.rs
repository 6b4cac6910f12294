//! Fixed seeds against the product as it is.

use splinter_sim::{Count, Fault, Plan, Tally, simulate};

const QUICK_SEEDS: u64 = 200;

#[track_caller]
fn pass(plan: Plan) -> Tally {
    let (seed, run) = (plan.seed, simulate(plan));
    run.verdict.unwrap_or_else(|violation| panic!("seed {seed} failed: {violation}"));
    run.tally
}

#[test]
fn the_quick_seeds_pass_and_exercise_everything() {
    let tally = Tally::default();
    (0..QUICK_SEEDS).for_each(|seed| tally.absorb(&pass(Plan::of(seed))));
    for &count in Count::ALL {
        assert!(tally.get(count) > 0, "no run had any {count:?}:\n{tally}");
    }
    assert!(tally.get(Count::UnknownOutcomes) * 20 < tally.get(Count::Operations), "{tally}");
}

#[test]
fn the_audit_waits_for_writes_that_timed_out_and_are_still_being_resent() {
    let plans = (8810..).map(Plan::of).filter(|plan| plan.has_channel && plan.has_deadlines());
    let unknown: u64 = plans.take(10).map(|plan| pass(plan).get(Count::UnknownOutcomes)).sum();
    assert!(unknown > 0);
}

#[test]
fn crashes_and_broken_connections_alone_leave_no_outcome_unknown() {
    let plans = (1000..).map(Plan::of).filter(|plan| !plan.has_deadlines());
    for mut plan in plans.take(30) {
        let faults = vec![Fault::Kill, Fault::PowerLoss, Fault::Reset, Fault::LateBytes];
        (plan.faults, plan.sync_window_ms) = (faults, 0);
        assert_eq!(pass(plan).get(Count::UnknownOutcomes), 0);
    }
}

#[test]
fn clients_leave_a_dead_datagram_path_and_come_back_with_no_outcome_unknown() {
    let tally = Tally::default();
    let plans = (2000..).map(Plan::of).filter(|plan| plan.has_channel && !plan.has_deadlines());
    for mut plan in plans.take(8) {
        plan.faults = vec![Fault::DeadPath];
        tally.absorb(&pass(plan));
    }
    assert!(tally.get(Count::Fallbacks) > 0 && tally.get(Count::Comebacks) > 0, "{tally}");
    assert_eq!(tally.get(Count::UnknownOutcomes), 0);
}

#[test]
fn a_seed_replays_its_history_exactly() {
    let digest = |seed| simulate(Plan::of(seed)).digest();
    let first: Vec<_> = (0..25).map(digest).collect();
    // Another thread has other addresses, other hash keys, and no garbage from earlier runs.
    let again = std::thread::spawn(move || (0..25).rev().map(digest).collect::<Vec<_>>());
    assert_eq!(first, again.join().unwrap().into_iter().rev().collect::<Vec<_>>());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
