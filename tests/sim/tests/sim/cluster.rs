//! Fixed seeds of three servers that move a tenant.

use std::collections::BTreeSet;

use splinter_sim::cluster::{simulate, simulate_groups};

const QUICK_SEEDS: u64 = 120;

#[test]
fn the_quick_seeds_pass_and_strike_each_party_in_each_phase() {
    let mut seen = BTreeSet::new();
    for seed in 0..QUICK_SEEDS {
        let run = simulate(seed);
        run.verdict.unwrap_or_else(|violation| panic!("seed {seed} failed: {violation}"));
        seen.extend(run.counts.into_iter().filter(|(_, times)| *times > 0).map(|(what, _)| what));
    }
    for phase in ["prepared", "sealed", "pulling", "pulled"] {
        for fault in ["Stop(Kill)", "Stop(PowerLoss)", "Pause", "CutOff"] {
            for party in ["source", "target"] {
                let what = format!("{phase}: {fault} of the {party}");
                assert!(seen.contains(&what), "no run had {what}");
            }
        }
        assert!(seen.contains(&format!("{phase}: EtcdDown")), "{phase}");
    }
    assert!(
        seen.contains("calls that ran on a client") && seen.contains("calls that were pushed back")
    );
}

#[test]
fn the_quick_seeds_of_groups_pass_and_strike_primaries_and_standbys() {
    let mut seen = BTreeSet::new();
    for seed in 0..QUICK_SEEDS / 2 {
        let run = simulate_groups(seed);
        run.verdict.unwrap_or_else(|violation| panic!("seed {seed} failed: {violation}"));
        seen.extend(run.counts.into_iter().filter(|(_, times)| *times > 0).map(|(what, _)| what));
    }
    for fault in ["Stop(PowerLoss)", "Wipe", "Pause", "Isolate", "OneWay", "EtcdDown"] {
        for whom in ["the primary", "another"] {
            assert!(seen.contains(&format!("{fault} of {whom}")), "no run had {fault} of {whom}");
        }
    }
    assert!(seen.contains("moves") && seen.contains("calls that were pushed back"));
}

#[test]
fn a_standby_whose_log_fills_before_its_snapshot_begins_catches_up() {
    assert_eq!(simulate_groups(1728).verdict, Ok(()));
}

#[test]
fn a_seed_replays_its_history_exactly() {
    let record = |seed| [simulate(seed), simulate_groups(seed)].map(|run| (run.history, run.trace));
    let again = std::thread::spawn(move || [2, 1, 0].map(record));
    assert!([0, 1, 2].map(record).into_iter().eq(again.join().unwrap().into_iter().rev()));
}
