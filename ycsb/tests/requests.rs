//! An operation of several requests is timed and counted as one.

use std::time::Duration;

use splinter_client::{Client, Completion, Placement, Polled};
use splinter_server::{Config, Server};
use splinter_workloads::{Plan, Policy, Random, Result, Target, Workload, run};

const THINKING: Duration = Duration::from_millis(5);

/// Reads a counter, thinks, and writes it back one higher.
#[derive(Default)]
struct Increments {
    checked: u64,
}

impl Workload for Increments {
    /// Whether it has come to its put.
    type Operation = bool;
    type Ledger = u64;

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

    fn new_ledger(&self) -> u64 {
        0
    }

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

    fn check_answer(&self, ledger: &mut u64, _: &bool, end: &Completion) -> Result<()> {
        *ledger += 1;
        Ok(end.status()?)
    }

    fn check_state(&mut self, _: &Target, ledgers: Vec<u64>) -> Result<()> {
        self.checked = ledgers.into_iter().sum();
        Ok(())
    }
}

#[test]
fn a_get_and_a_put_make_one_operation_even_in_the_drain() {
    let server = Server::start(Config::new().listen("127.0.0.1:0")).unwrap();
    let (target, mut workload) =
        (Target::new(Client::builder(), server.address()), Increments::default());
    workload.set_up(&target).unwrap();
    let plan = Plan::new(Policy::Placed(Placement::Server), Duration::from_millis(300));
    let plan = Plan { in_flight: 1, connections: 2, ..plan };
    let total = run(&mut workload, &target, &plan).unwrap().total;
    let stored = target.blocking().unwrap().get("counter", "").unwrap().unwrap();
    assert_eq!(stored, total.completed().to_be_bytes());
    assert_eq!(workload.checked, total.completed());
    assert!(total.latency_us(0.0).unwrap() >= THINKING.as_micros() as f64 * 0.99);
}
