//! Calls of uneven cost, a shift in the workload, its timeline, and a client with work of its own.

use super::runs::*;

#[test]
fn heavy_calls_of_the_same_function_have_their_own_row() {
    let words = "bench chase --keys 100 --heavy 25:20000 --placement split:50 --in-flight 400";
    let run = &runs(&mut splinter(&format!("{words} {BRIEFLY}")))[0];
    let rows = run["by_function"].as_array().unwrap();
    assert_eq!(column(rows, "function"), ["chase.run", "chase.run:heavy"]);
    let share = count(&rows[1], "completed") as f64 / count(run, "completed") as f64;
    assert!((0.15..0.35).contains(&share), "{share}");
    assert!(count(&run["params"], "heavy_rounds") > 0 && run["params"]["rounds"] == 0);
    assert!(run["shift_ms"].is_null() && run["timeline"].is_null());
    assert!(run["application_busy"].is_null());
}

#[test]
fn a_timeline_spans_a_shift_and_holds_every_call_that_ended_in_the_window() {
    let run = &runs(&mut splinter(
        "bench chase --keys 100 --shift-compute-ns 5000 --timeline-ms 300 --placement split:50 \
         --clients 2 --in-flight 8 --seconds 1 --warm-up 0",
    ))[0];
    let rows = run["by_function"].as_array().unwrap();
    assert_eq!(column(rows, "function"), ["chase.run", "chase.run:shifted"]);
    assert_eq!(run["shift_ms"], 500.0);
    let timeline = run["timeline"].as_array().unwrap();
    assert_eq!(column(timeline, "start_ms"), [0.0, 300.0, 600.0, 900.0]);
    let sum = |name| timeline.iter().map(|interval| count(interval, name)).sum::<u64>();
    assert_eq!(sum("ended"), count(run, "ended_in_window"));
    assert!(sum("on_server").abs_diff(sum("on_client")) <= 10);
}

#[test]
fn the_application_gets_its_share_wherever_calls_run() {
    let words = "bench chase --keys 100 --compute-ns 20000 --client-busy 70 --in-flight 8";
    for run in runs(&mut splinter(&format!("{words} --placement server,client {BRIEFLY}"))) {
        // A thread that loses its core at the very end has no time left to make up for it.
        let share = run["application_busy"].as_f64().unwrap();
        assert!((0.5..0.9).contains(&share), "{share}");
        assert!(run["client_busy"].is_null());
    }
}
