//! Real bugs must be caught, by each model that can. `run-scripts/planted-bugs/run.sh` runs these
//! on a copy of the source with the bugs planted. Each bug acts only on a thread that has its name.

use std::thread;

use splinter_sim::models::Kind;
use splinter_sim::{Fault, Plan, Rule, Violation, cluster, simulate};

const SEEDS_MAX: u64 = 1000;

/// Finds a seed that breaks one of `rules` with the bug, and checks that it passes without.
#[track_caller]
fn expect_caught(bug: &str, rules: &[Rule], verdict: impl Fn(u64) -> Result<(), Violation> + Sync) {
    let is_caught = |seed: &u64| verdict(*seed).is_err_and(|it| rules.contains(&it.rule));
    let seed = thread::scope(|scope| {
        let with_bug = thread::Builder::new().name(bug.into());
        with_bug.spawn_scoped(scope, || (0..SEEDS_MAX).find(is_caught)).unwrap().join().unwrap()
    });
    let seed = seed.unwrap_or_else(|| panic!("no seed broke {rules:?} with the bug {bug}"));
    println!("{bug} was caught after {seed} other seeds");
    assert_eq!(verdict(seed), Ok(()));
}

#[track_caller]
fn expect_caught_by(model: Kind, bug: &str, faults: &[Fault], rule: Rule) {
    expect_caught(bug, &[rule], |seed| {
        let mut plan = Plan::of(seed);
        (plan.model, plan.faults, plan.sync_window_ms) = (model, faults.to_vec(), 0);
        simulate(plan).verdict
    });
}

#[test]
#[ignore = "needs the planted bugs"]
fn skipped_validation_is_caught() {
    expect_caught_by(Kind::Bank, "validation-skipped", &[], Rule::Serializable);
    expect_caught_by(Kind::Ring, "validation-skipped", &[], Rule::Serializable);
    expect_caught_by(Kind::Append, "validation-skipped", &[], Rule::Durable);
}

#[test]
#[ignore = "needs the planted bugs"]
fn an_untracked_absent_read_is_caught() {
    for model in [Kind::Bank, Kind::Ring, Kind::Append] {
        expect_caught_by(model, "absent-read-untracked", &[], Rule::Serializable);
    }
}

#[test]
#[ignore = "needs the planted bugs"]
fn a_phantom_is_caught() {
    for bug in ["range-not-validated", "insert-hidden-from-validator"] {
        expect_caught_by(Kind::Ranges, bug, &[], Rule::Serializable);
    }
}

#[test]
#[ignore = "needs the planted bugs"]
fn a_reply_before_the_sync_is_caught() {
    let (bug, faults) = ("reply-before-sync", &[Fault::PowerLoss]);
    expect_caught_by(Kind::Bank, bug, faults, Rule::Durable);
    expect_caught_by(Kind::Append, bug, faults, Rule::Durable);
    expect_caught_by(Kind::Ranges, bug, faults, Rule::Durable);
    expect_caught_by(Kind::Registers, bug, faults, Rule::Serializable);
}

#[test]
#[ignore = "needs the planted bugs"]
fn a_resend_that_is_not_recognised_is_caught() {
    let (bug, faults) = ("deduplication-off", &[Fault::Reset]);
    expect_caught_by(Kind::Bank, bug, faults, Rule::Once);
    expect_caught_by(Kind::Append, bug, faults, Rule::Once);
    expect_caught_by(Kind::Registers, bug, faults, Rule::Serializable);
}

#[test]
#[ignore = "needs the planted bugs"]
fn a_lost_wake_up_is_caught() {
    for bug in ["wait-misses-earlier-write", "wake-up-not-passed-on"] {
        expect_caught(bug, &[Rule::Woken, Rule::Live], |seed| {
            let mut plan = Plan::of(seed);
            plan.model = Kind::Jobs;
            simulate(plan).verdict
        });
    }
}

#[test]
#[ignore = "needs the planted bugs"]
fn a_move_that_revives_a_key_or_hides_one_is_caught() {
    // A panic or a hang would not show that the checks of the history work.
    let rules = [Rule::Durable, Rule::Once, Rule::Atomic, Rule::Serializable];
    for bug in ["move-forgets-deletes", "move-takes-unpulled-for-absent"] {
        expect_caught(bug, &rules, |seed| cluster::simulate(seed).verdict);
    }
}

#[test]
#[ignore = "needs the planted bugs"]
fn a_stale_cold_value_is_caught() {
    expect_caught("stale-cold-value", &[Rule::Serializable, Rule::Durable], |seed| {
        let mut plan = Plan::of(8 * seed + 7);
        (plan.model, plan.faults, plan.sync_window_ms) = (Kind::Registers, vec![Fault::Stall], 0);
        simulate(plan).verdict
    });
}

/// Each of these bugs falls into one trap of replication. Some are rare, so the search begins at a seed
/// that has caught the bug before, which only saves time.
macro_rules! caught_in_groups {
    ($($test:ident from $first:literal: $($rule:ident)|+,)+) => {$(
        #[test]
        #[ignore = "needs the planted bugs"]
        fn $test() {
            let (bug, rules) = (stringify!($test).replace('_', "-"), [$(Rule::$rule),+]);
            expect_caught(&bug, &rules, |seed| cluster::simulate_groups($first + seed).verdict);
        }
    )+};
}

caught_in_groups! {
    group_reads_without_lease from 8: Serializable | OneOwner,
    group_writes_on_when_deposed from 18: Durable | Serializable | Once | OneOwner,
    group_promotes_learner from 92: Durable | Serializable | Once | OneOwner,
    group_trusts_old_disk from 4: Durable | Serializable | Once,
    group_waits_only_for_old_set from 43: Durable,
    group_joins_different_tails from 80: Durable | Serializable | Once,
    group_serves_inherited_tail from 25: Durable,
    group_keeps_own_time from 2: Timely,
    group_window_skips_standbys from 21: Durable | Serializable | Once,
    group_lists_learner_early from 1: Durable,
    group_needs_etcd_to_serve from 0: Live,
}
