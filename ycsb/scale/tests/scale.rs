//! The many-core simulator, against figures worked out by hand from its costs.

use serde_json::json;
use splinter_client::Place;
use splinter_scale::{CALIBRATION, Costs, Outcome, Point, run};
use splinter_workloads::{Run, Tally};

/// Round figures, with system calls that cost next to nothing.
const COSTS: Costs = Costs {
    request_ns: 1000,
    invocation_ns: 500,
    lookup_ns: 700,
    validation_ns: 200,
    client_call_ns: 600,
    client_invocation_ns: 400,
    client_request_ns: 800,
    poll_ns: 1,
    receive_ns: 0,
    send_ns: 0,
    delay_ns: 3000,
    compute_percent: 100,
};

const WITH_SYSTEM_CALLS: Costs = Costs { poll_ns: 500, receive_ns: 1000, send_ns: 3500, ..COSTS };

fn small(placement: &str, reads: u32, compute_ns: u64) -> Point {
    let policy = placement.parse().unwrap();
    Point { workers: 2, clients: 4, in_flight: 128, reads, compute_ns, policy, ..Point::PAPER }
}

fn simulate(point: Point) -> Outcome {
    run(&point, &COSTS).unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is far from {expected}");
}

#[test]
fn a_seed_gives_the_same_outcome_on_any_thread() {
    let outcome = |seed| simulate(Point { seed, ..small("auto", 2, 50_000) });
    let (first, again) = (outcome(1), std::thread::spawn(move || outcome(1)).join().unwrap());
    assert_eq!(first, again);
    assert_ne!(first, outcome(2));
    assert_eq!(serde_json::to_value(first).unwrap()["simulated"], true);
}

#[test]
fn the_rate_is_what_the_busier_side_can_pay_for() {
    let unyielding = Point { yielding: false, ..small("server", 1, 30_000) };
    let cases = [
        (small("server", 3, 0), 2.0, 1000 + 500 + 3 * 700),
        (small("server", 1, 100_000), 2.0, 1000 + 500 + 700 + 100_000),
        (unyielding, 2.0, 1000 + 500 + 700 + 30_000),
        (small("client", 3, 0), 2.0, 4 * 1000 + 3 * (700 + 200)),
        (small("split:50", 3, 0), 2.0, (3600 + 6700) / 2),
        (small("client", 3, 100_000), 4.0, 600 + 400 + 4 * 800 + 100_000),
    ];
    for (point, cores, call_ns) in cases {
        let outcome = simulate(Point { length: 4, ..point });
        // A client idles while all its calls wait for their records at once.
        let busy = outcome.server_busy.max(outcome.client_busy);
        assert!(busy > 0.9, "{outcome:?}");
        assert_near(outcome.ops_per_s, busy * cores * 1e9 / f64::from(call_ns), 0.04);
    }
}

#[test]
fn a_lone_call_takes_the_sum_of_its_costs_and_two_delays() {
    let point = Point { workers: 1, clients: 1, in_flight: 1, ..small("server", 2, 2000) };
    let outcome = run(&point, &WITH_SYSTEM_CALLS).unwrap();
    let (carrier_ns, work_ns) = (500 + 1000 + 3500, 600 + 1000 + 500 + 2 * 700 + 2000);
    let sum_ns = f64::from(2 * (carrier_ns + 3000) + work_ns);
    // The request may arrive while the worker is in a poll that finds nothing.
    assert!((sum_ns..sum_ns + 500.0).contains(&(outcome.p50_us * 1e3)), "{outcome:?}");
    assert_near(outcome.ops_per_s * outcome.p50_us, 1e6, 0.01);
}

#[test]
fn the_server_measures_d_and_i_from_what_it_is_charged_and_batching_lowers_d() {
    let measured = |in_flight| {
        let point = Point { workers: 1, clients: 1, in_flight, ..small("server", 2, 0) };
        let outcome = run(&point, &WITH_SYSTEM_CALLS).unwrap();
        [outcome.request_ns, outcome.invocation_ns].map(|cost_ns| cost_ns.unwrap() as f64)
    };
    let ([alone_ns, invocation_ns], [batched_ns, _]) = (measured(1), measured(1024));
    assert_near(invocation_ns, 500.0, 0.01);
    assert_near(alone_ns, 1000.0 + 500.0 + 1000.0 + 3500.0, 0.01);
    assert!((1000.0..1200.0).contains(&batched_ns), "{batched_ns}");
}

#[test]
fn the_papers_costs_give_the_papers_rates() {
    for (placement, reads, rate) in
        [("server", 0, 13.5e6), ("server", 2, 3.2e6), ("client", 2, 2.5e6)]
    {
        let point = Point { reads, policy: placement.parse().unwrap(), ..Point::PAPER };
        assert_near(run(&point, &Costs::PAPER).unwrap().ops_per_s, rate, 0.03);
    }
}

#[test]
fn heavy_calls_move_and_cheap_ones_stay() {
    for placement in ["asfp", "auto"] {
        assert_eq!(simulate(small(placement, 4, 0)).on_client, 0, "{placement}");
        let heavy = simulate(small(placement, 2, 100_000));
        assert!(heavy.on_client > heavy.on_server && heavy.pushed_back > 0, "{heavy:?}");
        // The two workers alone could not do 20,000 a second, nor all six cores 60,000.
        assert!((30e3..60e3).contains(&heavy.ops_per_s), "{heavy:?}");
    }
    assert_eq!(simulate(Point { overload_k: 0.5, ..small("asfp", 2, 100_000) }).on_client, 0);
}

#[test]
fn asfp_moves_heavy_calls_though_they_are_in_class_s_for_longer_than_a_slice() {
    let point = Point { workers: 1, ..small("asfp", 12, 400_000) };
    let outcome = run(&point, &Costs { request_ns: 4_000, ..COSTS }).unwrap();
    assert!(outcome.pushed_back > outcome.on_server, "{outcome:?}");
}

#[test]
fn a_client_fetches_for_new_calls_while_it_computes_for_others() {
    // If its new calls all began together, it would idle for a tenth of the time.
    let point = Point { compute_ns: 32_000, policy: "client".parse().unwrap(), ..Point::PAPER };
    let outcome = run(&point, &Costs::PAPER).unwrap();
    assert!(outcome.client_busy > 0.97, "{outcome:?}");
}

#[test]
fn two_callers_of_long_calls_use_both_sides() {
    let rate = |placement| {
        let point =
            Point { workers: 1, clients: 1, in_flight: 2, ..small(placement, 2, 1_000_000) };
        run(&point, &Costs { delay_ns: 20_000, ..WITH_SYSTEM_CALLS }).unwrap().ops_per_s
    };
    let (auto, even) = (rate("auto"), rate("split:50"));
    assert!(auto > 0.93 * even, "{auto} against {even}");
}

#[test]
fn a_pushback_without_its_reads_costs_the_server_more() {
    let rate = |ships_reads| {
        simulate(Point { ships_reads, clients: 16, in_flight: 256, ..small("asfp", 8, 50_000) })
            .ops_per_s
    };
    assert!(rate(false) < 0.8 * rate(true));
}

/// What `splinter bench` would save on a machine with these costs.
fn as_run(point: &Point, costs: &Costs) -> Run {
    let outcome = run(&Point { length: 8, ..*point }, costs).unwrap();
    let mut tally = Tally::new(std::time::Duration::from_secs(1));
    tally.record(Place::Server, (outcome.p50_us * 1e3) as u64);
    let mut saved = json!(tally);
    let fields = json!({
        "workload": "chase", "placement": point.policy.to_string(), "transport": "tcp",
        "params": {"reads": point.reads, "compute_ns": point.compute_ns, "yield": true},
        "simulated": true, "verified": true, "ended_in_window": outcome.ops_per_s as u64,
        "server_busy": outcome.server_busy, "client_busy": outcome.client_busy,
        "workers": 1, "processes": 1, "clients": 1, "connections": 1, "in_flight": point.in_flight,
        "seed": 1, "repeat": 0, "seconds": 1, "warm_up_seconds": 0, "by_function": [],
    });
    saved.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(saved).unwrap()
}

#[test]
fn the_fit_finds_the_costs_that_made_its_runs_and_names_a_run_that_is_missing() {
    let costs = Costs { compute_percent: 110, ..WITH_SYSTEM_CALLS };
    let runs = CALIBRATION.map(|point| as_run(&point, &costs));
    let [fitted, costs] = [Costs::fit(&runs).unwrap(), costs].map(|it| json!(it));
    for (name, cost) in costs.as_object().unwrap() {
        let error = fitted[name].as_f64().unwrap() / cost.as_f64().unwrap() - 1.0;
        assert!(error.abs() < 0.1, "{name} is {cost}, and the fit gave {fitted}");
    }
    let error = Costs::fit(&runs[..5]).unwrap_err().to_string();
    assert!(error.contains("--compute-ns 50000 --in-flight 64"), "{error}");
}

#[test]
fn what_cannot_be_simulated_is_refused_by_name() {
    let base = small("auto", 2, 0);
    let cases = [
        (Point { workers: 0, ..base }, COSTS, "workers"),
        (Point { in_flight: 3, ..base }, COSTS, "calls in flight must be from 4"),
        (Point { yielding: false, compute_ns: 3_000_000, ..base }, COSTS, "compute"),
        (Point { overload_k: f64::NAN, ..base }, COSTS, "overload-k"),
        (base, Costs { poll_ns: 0, ..COSTS }, "poll_ns"),
        (base, Costs { delay_ns: u64::MAX, ..COSTS }, "delay_ns"),
    ];
    for (point, costs, cause) in cases {
        let error = run(&point, &costs).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
