//! Load, run and verify as separate commands, with several processes on one server.

use std::process::{Command, Output};
use std::{fs, thread};

use serde_json::Value;
use splinter_client::blocking::Client;
use tempfile::TempDir;

use super::runs::*;
use crate::harness::Server;

/// A server with a workload loaded, and a folder for results.
struct Loaded {
    server: Server,
    address: String,
    workload: &'static str,
    folder: TempDir,
}

impl Loaded {
    fn new(workload: &'static str) -> Self {
        let server = Server::start();
        let address = server.address.clone();
        let loaded = Self { server, address, workload, folder: tempfile::tempdir().unwrap() };
        succeed(&mut loaded.phase("load"));
        loaded
    }

    fn bench(&self, words: &str) -> Command {
        let mut command =
            splinter(&format!("bench {words} --server {} --tenant default", self.address));
        command.current_dir(&self.folder);
        command
    }

    fn phase(&self, words: &str) -> Command {
        self.bench(&format!("{} --phase {words}", self.workload))
    }

    /// Runs a process for each of `options` at once. Each saves to `{name}{number}`.
    fn run_together(&self, name: &str, options: &[&str]) -> Vec<Output> {
        let count = options.len();
        thread::scope(|scope| {
            let start = |(options, number)| {
                let words =
                    format!("run --process {number}/{count} --out {name}{number} {options}");
                scope.spawn(move || self.phase(&format!("{words} {BRIEFLY}")).output().unwrap())
            };
            let processes: Vec<_> = options.iter().zip(1..).map(start).collect();
            processes.into_iter().map(|process| process.join().unwrap()).collect()
        })
    }

    fn run_well(&self, name: &str, options: &[&str]) {
        for output in self.run_together(name, options) {
            assert!(output.status.success(), "{}", text(&output.stderr));
        }
    }

    fn saved(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.folder.path().join(name)).unwrap()).unwrap()
    }
}

fn refused(output: &Output, complaint: &str) {
    let errors = text(&output.stderr);
    assert!(!output.status.success() && errors.contains(complaint), "{errors}");
}

#[test]
fn two_processes_share_a_mix_whose_applications_each_have_a_tenant() {
    let mix = Loaded::new("mix --keys 60 --own-tenants --weights tao=20,tree=5,auth=1");
    mix.run_well("a", &["--placement auto --in-flight 4"; 2]);
    assert_eq!(runs(&mut mix.phase("verify --results a1 a2"))[0]["processes"], 2);
    let installed = |tenant| {
        let list = mix.server.run(&["ext", "list", "--json", "--tenant", tenant]).json();
        Value::from_iter(list["extensions"].as_array().unwrap().iter().map(|it| it["name"].clone()))
    };
    let found = ["default", "default-tao", "default-ml", "default-auth"].map(installed);
    assert_eq!(Value::from_iter(found), serde_json::json!([[], ["tao"], ["ml"], ["auth"]]));
}

#[test]
fn two_processes_share_a_bank_and_their_results_add_up() {
    let bank = Loaded::new("bank --keys 200");
    bank.run_well("a", &["--placement server,client --in-flight 16"; 2]);
    let parts = ["a1", "a2"].map(|name| bank.saved(name)["runs"].clone());
    assert_eq!(parts[0][0]["verified"], false);

    let verified = document(&mut bank.phase("verify --results a1 a2"));
    let runs = verified["runs"].as_array().unwrap();
    assert_eq!(column(runs, "placement"), ["server", "client"]);
    assert_eq!(verified["merged_from"].as_array().unwrap().len(), 2);
    for (at, run) in runs.iter().enumerate() {
        for name in ["completed", "ended_in_window", "aborts", "in_flight", "processes"] {
            assert_eq!(count(run, name), parts.iter().map(|it| count(&it[at], name)).sum::<u64>());
        }
        let [whole, one, other] =
            [run, &parts[0][at], &parts[1][at]].map(|run| run["p50_us"].as_f64().unwrap());
        assert!((one.min(other)..=one.max(other)).contains(&whole));
    }

    let merged = succeed(splinter("bench merge a2 a1 --json").current_dir(&bank.folder));
    let merged: Value = serde_json::from_slice(&merged.stdout).unwrap();
    assert_eq!(merged["runs"][1]["histogram"], runs[1]["histogram"]);
    assert_eq!(merged["runs"][1]["verified"], false);

    let client = Client::connect(&bank.address).unwrap();
    client.put("accounts", 7_u64, "-1").unwrap();
    refused(&bank.phase("verify --results a1 a2").output().unwrap(), "account 7 holds -1");
}

#[test]
fn processes_that_create_things_do_not_collide_together_or_in_turn() {
    let graph = Loaded::new("tao --keys 50 --writes 60");
    graph.run_well("a", &["--placement auto --in-flight 16"; 2]);
    graph.run_well("b", &["--placement server --in-flight 16"]);
    let runs = runs(&mut graph.phase("verify --results a1 a2 b1"));
    assert_eq!(column(&runs, "processes"), [2, 1]);
}

#[test]
fn processes_share_a_leaderboard_together_and_in_turn() {
    let board = Loaded::new("leaderboard --keys 250");
    board.run_well("a", &["--placement auto --in-flight 16"; 2]);
    board.run_well("b", &["--placement client --in-flight 16 --writes 50"]);
    assert_eq!(column(&runs(&mut board.phase("verify --results a1 a2 b1")), "processes"), [2, 1]);
    let client = Client::connect(&board.address).unwrap();
    client.invoke::<u64>("leaderboard.add", ("player7", 1)).unwrap();
    refused(&board.phase("verify --results a1 a2 b1").output().unwrap(), "player7 has the score");
}

#[test]
fn verify_labels_the_rows_of_runs_at_different_rates() {
    let bank = Loaded::new("bank --keys 200");
    bank.run_well("a", &["--placement server --rate 100 --repeats 2"]);
    bank.run_well("b", &["--placement server --rate 300"]);
    let table = text(&succeed(&mut bank.phase("verify --results a1 b1")).stdout);
    let rows = |rate| table.matches(&format!("server, offered rate {rate} ops/s")).count();
    // Each also has a row in the table of spreads.
    assert_eq!((rows(100), rows(300)), (3, 2), "{table}");
}

#[test]
fn processes_with_one_seed_draw_different_calls_and_the_same_work() {
    let bank = Loaded::new("bank --keys 5000");
    bank.run_well("a", &["--placement server --rate 100 --clients 1"; 2]);
    let touched = |name| {
        let changes = bank.saved(name)["books"]["ledgers"][0]["changes"].clone();
        (0..5000).filter(|&account| changes[account] != 0).collect::<Vec<_>>()
    };
    let (one, other) = (touched("a1"), touched("a2"));
    let shared = one.iter().filter(|account| other.contains(account)).count();
    assert!(shared * 2 < one.len().min(other.len()), "{one:?} {other:?}");

    let chase = Loaded::new("chase --keys 100 --compute-ns 5000");
    chase.run_well("a", &["--placement server"; 2]);
    let rounds = ["a1", "a2"].map(|name| count(&chase.saved(name)["runs"][0]["params"], "rounds"));
    assert!(rounds[0] > 0 && rounds[0] == rounds[1]);
}

#[test]
fn every_application_runs_in_phases() {
    let mix = Loaded::new("mix --keys 100 --weights tao=1,forest=1,auth=0.1");
    mix.run_well("a", &["--placement auto"; 2]);
    let runs = runs(&mut mix.phase("verify --results a1 a2"));
    assert_eq!(runs[0]["by_function"].as_array().unwrap().len(), 4);
    refused(&mix.phase("run --out x --seed 2").output().unwrap(), "mix was loaded with");
}

#[test]
fn verify_takes_exactly_the_results_since_the_load() {
    let bank = Loaded::new("bank --keys 200");
    bank.run_well("a", &["--placement server"; 2]);
    bank.run_well("b", &["--placement server"]);
    for (words, complaint) in [
        ("a1 b1", "process 2/2 are missing"),
        ("a1 a1 a2 b1", "process 1/2 were given twice"),
        ("a1 a2", "process 1/1 in run phase 2 are missing"),
        ("a1 a2 b1 --out a2", "would overwrite a2"),
    ] {
        refused(&bank.phase(&format!("verify --results {words}")).output().unwrap(), complaint);
    }
    succeed(&mut bank.phase("load"));
    refused(&bank.phase("verify --results a1 a2 b1").output().unwrap(), "another load");
}

#[test]
fn a_run_that_does_not_fit_the_load_or_the_other_processes_is_refused() {
    let bank = Loaded::new("bank --keys 200");
    for (words, complaint) in [
        ("bank --keys 300", "loaded with keys 200, not 300"),
        ("chase", "chase is not loaded"),
        ("bank --keys 200 --process 1/2 --wait 0", "process 2/2 was not ready"),
    ] {
        refused(&bank.bench(&format!("{words} --phase run --out x")).output().unwrap(), complaint);
    }
    let outputs = bank.run_together("a", &["--placement server", "--placement client"]);
    refused(&outputs[0], r#"process 2/2 has placement "client", not "server""#);
    refused(&outputs[1], r#"process 1/2 has placement "server", not "client""#);
}
