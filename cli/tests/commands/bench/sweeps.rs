//! Lists of settings, what a sweep of k recommends, and the comparison of two results.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::runs::*;
use crate::harness::{Outcome, assert_has};

const CHASE: &str = "bench chase --keys 100 --seconds 0.05 --warm-up 0";

#[test]
fn every_combination_runs_in_each_round_on_data_that_is_loaded_once() {
    let lists = "--reads 1,3 --compute-ns 0,2000 --in-flight 2,4 --placement server,auto";
    let mut command = splinter(&format!("{CHASE} {lists} --repeats 2"));
    let document = document(&mut command);
    let of = |run: &Value| {
        json!([
            run["params"]["reads"],
            run["params"]["compute_ns"],
            run["in_flight"],
            run["placement"]
        ])
        .to_string()
    };
    let settings: Vec<_> = document["runs"].as_array().unwrap().iter().map(of).collect();
    let (first, second) = settings.split_at(16);
    assert!(first.iter().eq(second.iter().rev()));
    assert_eq!(std::collections::BTreeSet::from_iter(first).len(), 16);
    let repeats = document["repeats"].as_array().unwrap();
    assert!(repeats.iter().zip(0..).all(|(it, at)| it["runs"] == json!([at, 31 - at])));
    assert_eq!(text(&succeed(&mut command).stderr).matches("setting chase up").count(), 1);
}

#[test]
fn rates_are_offered_as_listed_or_up_to_the_capacity() {
    let listed = runs(&mut splinter(&format!("{CHASE} --placement server --rate 2000,3000")));
    assert_eq!(column(&listed, "offered_rate"), [2000.0, 3000.0]);

    let folder = tempfile::tempdir().unwrap();
    let words = format!(
        "bench chase --keys 100 {BRIEFLY} --in-flight 8 --placement auto --rate auto --out r"
    );
    let shown = Outcome::of(splinter(&words).current_dir(&folder));
    assert_has(shown.text(), &["The capacity of auto is", "a doubling"]);
    let saved: Value = serde_json::from_slice(&fs::read(folder.path().join("r")).unwrap()).unwrap();
    let (closed, open) = saved["runs"].as_array().unwrap().split_first().unwrap();
    assert!(closed["offered_rate"].is_null() && open.len() == 6);
    for (run, share) in open.iter().zip([0.1, 0.3, 0.5, 0.7, 0.85, 0.95]) {
        let found = run["offered_rate"].as_f64().unwrap() / closed["ops_per_s"].as_f64().unwrap();
        assert!((found / share - 1.0).abs() < 0.01 && run["in_flight"] == 8, "{found}");
    }

    let mut other = saved.clone();
    let rates = other["runs"].as_array_mut().unwrap().iter_mut().skip(1).zip(1..);
    rates.for_each(|(run, rate)| run["offered_rate"] = rate.into());
    fs::write(folder.path().join("other"), other.to_string()).unwrap();
    let compared =
        Outcome::of(splinter("bench compare r other --json").current_dir(&folder)).json();
    assert_eq!(
        (&compared["is_complete"], compared["rows"].as_array().unwrap().len()),
        (&json!(true), 21)
    );
}

#[test]
fn a_sweep_of_k_sets_each_on_the_server_and_ends_in_advice() {
    let mut command = splinter(&format!("{CHASE} --overload-k 0.5,8 --in-flight 4"));
    let shown = Outcome::of(&mut command);
    assert_has(shown.text(), &["For throughput under asfp, ", "For p99 under auto, "]);
    let document = document(&mut command);
    let runs = document["runs"].as_array().unwrap();
    assert_eq!(
        (runs.len(), column(&runs[..4], "overload_k")),
        (20, [0.5, 8.0, 0.5, 8.0].map(Value::from).iter().collect())
    );
    assert_eq!(document["recommendations"].as_array().unwrap().len(), 4);
}

#[test]
fn lists_that_cannot_be_swept_are_refused() {
    for (words, fault) in [
        ("bench chase --rate auto,100", "either auto or numbers"),
        ("bench chase --overload-k 2,2", "twice"),
        ("bench chase --reads 1,2 --tenants 2", "--tenants takes one number"),
        ("bench chase --in-flight 1,2 --repeats 1000", "more than 5000 runs"),
        (
            "bench chase --reads 1,2 --phase load --server 127.0.0.1:0 --tenant t",
            "--phase takes no",
        ),
        ("bench neighbours --rate 1,2", "one number"),
        ("bench chase --rate auto --overload-k 1,2", "another load"),
        ("bench chase --trace t --repeats 200", "more than 500 runs"),
        ("demo --rate auto", "one number"),
        ("bench kv --trace t", "nothing to trace"),
        ("bench chase --trace t --out ./t", "the same file"),
        ("bench compare a b --repeats 2", "has no use for --repeats"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        Outcome::of(splinter(words).current_dir(&folder)).assert_fails(2, &[fault]);
    }
}

/// Saves real results with their rates replaced, so that no verdict depends on the machine.
fn save_with_rates(path: &Path, results: &Value, change: impl Fn(&mut Value), rates: [u64; 3]) {
    let run = |(repeat, rate): (usize, u64)| {
        let mut run = results["runs"][0].clone();
        (run["repeat"], run["ended_in_window"]) = (repeat.into(), (rate / 20).into());
        change(&mut run);
        run
    };
    let mut results = results.clone();
    results["runs"] = rates.into_iter().enumerate().map(run).collect();
    fs::write(path, results.to_string()).unwrap();
}

#[test]
fn compare_tells_a_difference_from_noise_and_names_the_settings() {
    let folder = tempfile::tempdir().unwrap();
    let results =
        document(splinter(&format!("{CHASE} --placement auto --label")).arg("old \x1b[31m"));
    let save = |name, change: fn(&mut Value), rates| {
        save_with_rates(&folder.path().join(name), &results, change, rates)
    };
    save("a", |_| {}, [10_000, 10_400, 9_800]);
    save("b", |run| run["label"] = "new".into(), [10_200, 10_600, 9_900]);
    save("c", |run| run["server_settings"]["pushback"] = "off".into(), [5_000, 5_200, 4_900]);
    save("d", |_| {}, [2_000, 12_000, 5_000]);
    save("e", |run| run["failure"] = "it was wrong".into(), [1_000; 3]);
    let compare =
        |words| Outcome::of(splinter(&format!("bench compare {words}")).current_dir(&folder));

    let same = compare("a b");
    assert_has(
        same.text(),
        &[
            "after:  new",
            "The settings are the same",
            "There is no difference that this noise can show",
        ],
    );
    assert!(!same.text().contains('\x1b'));
    assert_has(compare("a c").text(), &["pushback on; then pushback off", "0.50x", "worse"]);
    let found = compare("c a --json").json();
    assert_eq!(
        (&found["is_different"], column(found["rows"].as_array().unwrap(), "verdict")),
        (&json!(true), vec![&json!("better"), &json!("same"), &json!("same")])
    );
    assert_eq!(compare("a d --json").json()["is_different"], false);
    save("g", |_| {}, [0; 3]);
    assert_eq!(compare("a g --json").json()["rows"][0]["verdict"], "worse");
    compare("a e").assert_fails(2, &["e: a run failed its check"]);
    fs::write(folder.path().join("f"), "{}").unwrap();
    compare("f a").assert_fails(2, &["f: this is not what bench saves"]);
}
