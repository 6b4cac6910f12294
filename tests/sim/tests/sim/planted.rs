//! Bugs that are planted from outside the product must be caught, by each workload that can.

use splinter_sim::workloads::Kind;
use splinter_sim::{Fault, Plan, Planted, Rule, simulate};

const SEEDS_MAX: u64 = 150;

/// Finds a seed that breaks `rule` with the bug, and checks that it passes without.
#[track_caller]
fn expect_caught(planted: Planted, faults: &[Fault], workload: Kind, rule: Rule) {
    // Requests are forged on their way over TCP.
    let may_have_channel = planted == Planted::ReplyBeforeSync;
    let verdict = |seed, planted| {
        let mut plan = Plan::of(seed);
        (plan.workload, plan.planted) = (workload, planted);
        (plan.faults, plan.sync_window_ms) = (faults.to_vec(), 0);
        plan.has_channel &= may_have_channel;
        simulate(plan).verdict
    };
    let is_caught = |seed: &u64| verdict(*seed, Some(planted)).is_err_and(|it| it.rule == rule);
    let seed = (0..SEEDS_MAX).find(is_caught);
    let seed = seed.unwrap_or_else(|| panic!("{workload:?} did not find {rule:?} broken"));
    assert_eq!(verdict(seed, None), Ok(()));
}

#[test]
fn skipped_validation_is_caught() {
    expect_caught(Planted::ValidationSkipped, &[], Kind::Bank, Rule::Serializable);
    expect_caught(Planted::ValidationSkipped, &[], Kind::Ring, Rule::Serializable);
    expect_caught(Planted::ValidationSkipped, &[], Kind::Append, Rule::Durable);
}

#[test]
fn an_untracked_absent_read_is_caught() {
    for workload in [Kind::Bank, Kind::Ring, Kind::Append] {
        expect_caught(Planted::AbsentReadUntracked, &[], workload, Rule::Serializable);
    }
}

#[test]
fn a_reply_before_the_sync_is_caught() {
    let faults = &[Fault::PowerLoss];
    expect_caught(Planted::ReplyBeforeSync, faults, Kind::Bank, Rule::Durable);
    expect_caught(Planted::ReplyBeforeSync, faults, Kind::Append, Rule::Durable);
    expect_caught(Planted::ReplyBeforeSync, faults, Kind::Registers, Rule::Serializable);
}

#[test]
fn a_resend_that_is_not_recognised_is_caught() {
    let faults = &[Fault::Reset];
    expect_caught(Planted::DeduplicationOff, faults, Kind::Bank, Rule::Once);
    expect_caught(Planted::DeduplicationOff, faults, Kind::Append, Rule::Once);
    expect_caught(Planted::DeduplicationOff, faults, Kind::Registers, Rule::Serializable);
}
