//! `--trace`: a sample of the calls, with the decisions that placed them.

use std::fs;

use serde_json::Value;

use super::runs::*;
use crate::harness::Server;

/// Each run with its traced calls.
fn traced(words: &str) -> Vec<(Value, Vec<Value>)> {
    let folder = tempfile::tempdir().unwrap();
    let output = succeed(splinter(&format!("bench {words} --json --trace t")).current_dir(&folder));
    let results: Value = serde_json::from_slice(&output.stdout).unwrap();
    let lines = fs::read_to_string(folder.path().join("t")).unwrap();
    let calls: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let with_calls = |(index, run): (usize, &Value)| {
        (run.clone(), calls.iter().filter(|call| call["run"] == index).cloned().collect())
    };
    results["runs"].as_array().unwrap().iter().enumerate().map(with_calls).collect()
}

#[test]
fn a_trace_has_the_runs_shares_and_asfp_moves_only_calls_past_their_threshold() {
    let load = "chase --keys 100 --reads 3 --heavy 50:100000 --in-flight 128 --clients 2";
    let placements = "--placement split:30,asfp,auto --overload-k 64 --seconds 1 --warm-up 0.1";
    for (run, calls) in traced(&format!("{load} {placements}")) {
        let all = count(&run, "completed");
        assert_eq!(calls.len() as u64, all.min(2000));
        let pushed_back = count(&run, "pushed_back");
        let counts = [
            ("kept", count(&run, "on_server")),
            ("pushed_back", pushed_back),
            ("started_on_client", count(&run, "on_client") - pushed_back),
        ];
        for (verdict, counted) in counts {
            let sampled = calls.iter().filter(|call| call["verdict"] == verdict).count();
            let gap = sampled as f64 / calls.len() as f64 - counted as f64 / all as f64;
            // That is five standard deviations of a sample of 2,000.
            assert!(gap.abs() <= if all <= 2000 { 0.0 } else { 0.056 }, "{verdict}: {gap}");
        }
        for call in &calls {
            let [c, n, d, latency] = ["c_ns", "n", "d_ns", "latency_ns"].map(|it| count(call, it));
            let threshold = (n * d).saturating_sub(d + call["i_ns"].as_u64().unwrap_or(0));
            assert!(count(call, "threshold_ns") == threshold && n <= 3 && c < latency, "{call}");
            assert_ne!(call["reason"], "the server gave no reason");
            if run["placement"] == "asfp" && call["verdict"] != "kept" {
                assert!(c >= threshold && count(call, "server_queue_ns") > 0, "{call}");
                assert!(call["client_queue_ns"].is_u64() && call["client_c_ns"].is_u64(), "{call}");
            }
        }
        assert!(run["placement"] != "asfp" || pushed_back > 0);
    }
}

#[test]
fn a_tenants_token_is_enough_and_its_trace_has_only_its_own_calls() {
    let server = Server::start();
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    server.run(&["ext", "install", "kv", "--tenant", "acme"]).text();
    let _other = start_bench(&format!("--server {} --seconds 60", server.address));
    let at = format!("--server {} --tenant acme --token {token}", server.address);
    let (_, calls) = traced(&format!("call kv.get t k --placement auto {BRIEFLY} {at}")).remove(0);
    assert!(!calls.is_empty());
    for call in calls {
        // A call whose worker lost its core may have been pushed back before its read.
        let n_min = u64::from(call["verdict"] != "pushed_back");
        assert!(call["function"] == "kv.get" && (n_min..=1).contains(&count(&call, "n")), "{call}");
        // Only the operator is told k for a call that the server has not seen.
        let k = (call["verdict"] != "started_on_client").then_some(2.0);
        assert_eq!(call["k"].as_f64(), k, "{call}");
    }
}
