//! `bench move` and its figure, which start an etcd.

use serde_json::Value;

use super::runs::*;

#[test]
#[ignore = "needs etcd"]
fn a_move_is_measured_idle_and_under_load_with_no_failed_call() {
    let folder = tempfile::tempdir().unwrap();
    let output = succeed(
        splinter("bench move --keys 20000 --seconds 2 --writes 50 --json --data-dir")
            .arg(folder.path()),
    );
    let run = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["runs"][0];
    assert!(run["verified"] == true && run["errors"] == 0 && run["workload"] == "move");
    let time_ms = |name: &str| run["params"]["move"][name].as_f64().unwrap();
    assert!(
        time_ms("idle_ms") > 0.0
            && time_ms("gap_ms") > 0.0
            && time_ms("began_ms") < time_ms("ended_ms")
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs etcd"]
fn the_figure_marks_the_move_on_throughput_and_latency() {
    let folder = tempfile::tempdir().unwrap();
    succeed(splinter("figures --quick --only move --out").arg(folder.path()));
    let figure: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("move.json")).unwrap()).unwrap();
    let panels = figure["figure"]["panels"].as_array().unwrap();
    assert!(panels.len() == 4 && panels.iter().all(|panel| panel["marks"][1]["label"] == "done"));
}

#[test]
fn without_etcd_the_user_is_told_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    for words in ["bench move --data-dir", "figures --only move --out"] {
        let output = splinter(words).arg(folder.path()).env("PATH", "").output().unwrap();
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains("`etcd` on the PATH")
        );
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_promotion_and_a_kill_are_measured_and_drawn_with_no_failed_call() {
    let output = succeed(&mut splinter("bench failover --keys 5000 --seconds 0.2 --json"));
    let run = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["runs"][0];
    assert!(run["verified"] == true && run["errors"] == 0 && run["workload"] == "failover");
    // A standby waits its lease out.
    assert!(run["params"]["failover"]["gaps_ms"][1].as_f64() > Some(500.0));

    let folder = tempfile::tempdir().unwrap();
    succeed(splinter("figures --quick --only failover --out").arg(folder.path()));
    let figure = std::fs::read(folder.path().join("failover.json")).unwrap();
    let figure: Value = serde_json::from_slice(&figure).unwrap();
    assert_eq!(figure["figure"]["panels"][0]["marks"][1]["label"], "kill");
}
