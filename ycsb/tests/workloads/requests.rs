//! An operation of several requests is timed and counted as one.

use std::time::Duration;

use splinter_client::{Completion, Placement, Polled};
use splinter_workloads::{Benchmark, Plan, Policy, Random, Result, Target, Workload, run};

use crate::server::ready;

const THINKING: Duration = Duration::from_millis(5);

/// Reads a counter, thinks, and writes it back one higher.
#[derive(Default)]
struct Increments {
    checked: u64,
}

impl Workload for Increments {
    /// Whether it has come to its put.
    type Operation = bool;
    type Tracker = u64;

    fn next(&self, _: &mut u64, _: &mut Random) -> bool {
        false
    }

    fn submit(&self, _: &bool, tag: u64, client: &mut Polled) {
        client.get(tag, "counter", "");
    }

    fn follow_up(&self, _: &mut u64, puts: &mut bool, end: &Completion, to: &mut Polled) -> bool {
        if std::mem::replace(puts, true) {
            return false;
        }
        std::thread::sleep(THINKING);
        let old = u64::from_be_bytes(end.value().unwrap().unwrap().try_into().unwrap());
        to.put(end.tag, "counter", "", (old + 1).to_be_bytes());
        true
    }

    fn check_answer(&self, tracker: &mut u64, _: &bool, end: &Completion) -> Result<()> {
        *tracker += 1;
        Ok(end.status()?)
    }
}

impl Benchmark for Increments {
    fn name(&self) -> &'static str {
        "increments"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!({})
    }

    fn functions(&self) -> &[&'static str] {
        &["increment"]
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        Ok(target.blocking()?.put("counter", "", 0_u64.to_be_bytes())?)
    }

    fn new_tracker(&self) -> u64 {
        0
    }

    fn check_state(&mut self, _: &Target, trackers: Vec<u64>) -> Result<()> {
        self.checked = trackers.into_iter().sum();
        Ok(())
    }
}

#[test]
fn a_get_and_a_put_make_one_operation_even_in_the_drain() {
    let (mut workload, target, _server) = ready(Increments::default());
    let plan = Plan::new(Policy::Placed(Placement::Server), Duration::from_millis(300));
    let plan = Plan { in_flight: 1, connections: 2, ..plan };
    let total = run(&mut workload, &target, &plan).unwrap().total;
    let stored = target.blocking().unwrap().get("counter", "").unwrap().unwrap();
    assert_eq!(stored, total.completed().to_be_bytes());
    assert_eq!(workload.checked, total.completed());
    assert!(total.latency_us(0.0).unwrap() >= THINKING.as_micros() as f64 * 0.99);
}
