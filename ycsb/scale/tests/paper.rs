//! The policies at the ASFP paper's size, 8 + 32 cores with k = 2, against the paper's results.

use splinter_scale::{Costs, Outcome, Point, run};

/// What `scale table` fitted to real runs on the machine that docs/simulation.md names.
const FITTED: Costs = Costs {
    request_ns: 145,
    invocation_ns: 77,
    lookup_ns: 123,
    validation_ns: 74,
    client_call_ns: 209,
    client_invocation_ns: 0,
    client_request_ns: 470,
    poll_ns: 1038,
    receive_ns: 2076,
    send_ns: 7267,
    delay_ns: 0,
    compute_percent: 102,
};

const COMPUTES_NS: [u64; 8] = [0, 250, 500, 1_000, 2_000, 4_000, 8_000, 16_000];

fn point(placement: &str, reads: u32, compute_ns: u64) -> Point {
    Point { reads, compute_ns, policy: placement.parse().unwrap(), ..Point::PAPER }
}

fn simulate(point: Point) -> Outcome {
    run(&point, &Costs::PAPER).unwrap()
}

/// The shapes of call at which a placement has less than `least` of the rate of its best rival.
///
/// Short runs find that rival. The two are then compared in longer ones, in which `auto` has got over
/// its start and probes the server.
fn shortfalls(
    placement: &str,
    rivals: &[String],
    least: f64,
    costs: Costs,
    shapes: impl IntoIterator<Item = (u32, u64)>,
) -> Vec<String> {
    let shortfall = |(reads, compute_ns)| {
        let rate = |name: &str, length| {
            run(&Point { length, ..point(name, reads, compute_ns) }, &costs).unwrap().ops_per_s
        };
        let best = rivals.iter().max_by_key(|rival| rate(rival, 1) as u64).unwrap();
        let share = rate(placement, 4) / rate(best, 4);
        println!("{placement} has {share:.3} of {best} with {reads} gets and {compute_ns} ns");
        (share < least).then(|| format!("{share:.3} with {reads} gets and {compute_ns} ns"))
    };
    shapes.into_iter().filter_map(shortfall).collect()
}

fn every_shape() -> impl Iterator<Item = (u32, u64)> {
    (2..=4).flat_map(|reads| COMPUTES_NS.map(|compute_ns| (reads, compute_ns)))
}

fn sides() -> Vec<String> {
    vec!["server".into(), "client".into()]
}

fn splits() -> Vec<String> {
    (0..=100).step_by(10).map(|percent| format!("split:{percent}")).collect()
}

#[test]
fn both_policies_keep_up_with_clients_on_calls_of_a_few_microseconds() {
    for (placement, least) in [("asfp", 0.85), ("auto", 0.95)] {
        assert_eq!(shortfalls(placement, &sides(), least, Costs::PAPER, [(2, 2_000)]), [""; 0]);
    }
}

#[test]
fn auto_keeps_calls_that_only_read_since_their_lookups_are_not_compute() {
    let outcomes = [(2, 0), (2, 500), (3, 500)]
        .map(|(reads, compute_ns)| simulate(point("auto", reads, compute_ns)));
    assert_eq!(outcomes.map(|outcome| outcome.on_client), [0; 3]);
}

#[test]
fn asfp_pushes_back_at_the_first_offer_to_yield_past_the_threshold() {
    let Costs { request_ns, invocation_ns, .. } = Costs::PAPER;
    for reads in [2, 3, 4] {
        let threshold_ns = (u64::from(reads - 1) * request_ns).saturating_sub(invocation_ns);
        let yield_ns = 100;
        let first_offer_ns = threshold_ns.max(1).next_multiple_of(yield_ns);
        let outcome = |compute_ns| simulate(Point { yield_ns, ..point("asfp", reads, compute_ns) });
        // The first call ends where the second makes that offer.
        let (kept, moved) = (outcome(first_offer_ns), outcome(first_offer_ns + yield_ns));
        assert_eq!(kept.on_client, 0, "{reads} gets");
        assert!(moved.pushed_back > moved.on_server, "{reads} gets: {moved:?}");
    }
}

#[test]
fn without_its_read_set_a_pushback_loses_about_a_third() {
    let rate = |ships_reads| simulate(Point { ships_reads, ..point("asfp", 2, 1_000) }).ops_per_s;
    let loss = 1.0 - rate(false) / rate(true);
    assert!((0.25..0.42).contains(&loss), "{loss}");
}

#[test]
#[ignore = "takes a minute"]
fn asfp_is_within_15_percent_of_the_better_side() {
    assert_eq!(shortfalls("asfp", &sides(), 0.85, Costs::PAPER, every_shape()), [""; 0]);
}

#[test]
#[ignore = "takes three minutes"]
fn auto_is_within_5_percent_of_the_best_split_with_the_papers_costs() {
    assert_eq!(shortfalls("auto", &splits(), 0.95, Costs::PAPER, every_shape()), [""; 0]);
}

#[test]
#[ignore = "takes three minutes"]
fn auto_is_within_5_percent_of_the_best_split_with_splinters_costs() {
    assert_eq!(shortfalls("auto", &splits(), 0.95, FITTED, every_shape()), [""; 0]);
}
