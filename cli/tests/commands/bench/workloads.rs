//! Each workload, with its own options.

use std::{fs, thread};

use super::runs::*;

#[test]
fn chase_runs_under_all_four_placements_by_default() {
    let words = format!("bench chase --keys 2000 --reads 2 --compute-ns 20000 {BRIEFLY}");
    let runs = runs(&mut splinter(&words));
    assert_eq!(column(&runs, "placement"), ["server", "client", "asfp", "auto"]);
    assert_eq!((count(&runs[0], "on_client"), count(&runs[1], "on_server")), (0, 0));
    assert_eq!((count(&runs[0], "in_flight"), count(&runs[0]["params"], "reads")), (1024, 2));
    assert!(count(&runs[0]["params"], "rounds") > 0 && runs[0]["offered_rate"].is_null());
    let cores = |side: &str| runs[0]["cores"][side].as_array().unwrap();
    let are_disjoint = cores("server").iter().all(|core| !cores("client").contains(core));
    assert!(are_disjoint || thread::available_parallelism().unwrap().get() == 1);
}

fn functions(run: &serde_json::Value) -> Vec<&serde_json::Value> {
    column(run["by_function"].as_array().unwrap(), "function")
}

#[test]
fn aggregate_sums_lists_of_the_length_asked_for() {
    let words = format!("bench aggregate --keys 700 --records 7 --placement auto {BRIEFLY}");
    let runs = runs(&mut splinter(&words));
    assert_eq!(count(&runs[0]["params"], "lists"), 100);
    assert_eq!(functions(&runs[0]), ["aggregate.sum"]);
}

#[test]
fn the_leaderboard_reports_each_function_that_has_a_share() {
    let all = ["leaderboard.add", "leaderboard.rank", "leaderboard.top"];
    for (options, called) in [
        ("", &all[..]),
        ("--writes 100", &all[..1]),
        ("--writes 0 --tops 100 --rows 500", &all[2..]),
    ] {
        let words = format!("bench leaderboard --keys 300 {options} --placement auto {BRIEFLY}");
        assert_eq!(functions(&runs(&mut splinter(&words))[0]), called);
    }
}

#[test]
fn tao_has_the_splinter_papers_mix() {
    let words = format!("bench tao --mix splinter --keys 100 --placement auto {BRIEFLY}");
    assert_eq!(functions(&runs(&mut splinter(&words))[0]), ["tao.assoc_range", "tao.obj_get"]);
}

#[test]
fn auth_keeps_fewer_checks_in_flight_the_more_they_cost() {
    for (option, cost, in_flight) in [("", 4, 64), ("--cost 6", 6, 16)] {
        let words = format!("bench auth {option} --keys 20 --clients 1 --placement auto {BRIEFLY}");
        let runs = runs(&mut splinter(&words));
        assert_eq!(count(&runs[0]["params"], "cost"), cost);
        assert_eq!(count(&runs[0], "in_flight"), in_flight);
    }
}

#[test]
fn ml_scores_with_the_model_asked_for() {
    for (option, function) in [("", "ml.forest"), ("--model lr", "ml.lr")] {
        let words = format!("bench ml {option} --keys 200 --placement auto {BRIEFLY}");
        assert_eq!(functions(&runs(&mut splinter(&words))[0]), [function]);
    }
}

#[test]
fn ml_trains_on_a_file_and_scores_its_rows_gaps_included() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows: String = (0..60).map(|row| format!("{row};{},5;{}\r\n", row % 7, row / 30)).collect();
    fs::write(&file, format!("age;wear;failed\r\n{rows}3;;0\r\n")).unwrap();
    let words = format!("bench ml --model lr --label failed --features age,wear {BRIEFLY} --data");
    let runs = runs(splinter(&words).arg(file.path()).args(["--placement", "client"]));
    assert_eq!((count(&runs[0]["params"], "keys"), count(&runs[0]["params"], "features")), (61, 2));
}

#[test]
fn the_mix_reports_each_function_of_the_papers_applications() {
    let words = format!("bench mix --keys 200 --placement server,client {BRIEFLY}");
    let runs = runs(&mut splinter(&words));
    assert_eq!(functions(&runs[0]), ["tao.assoc_range", "tao.obj_get", "ml.tree", "ml.forest"]);

    let table = text(&succeed(splinter(&words).args(["--weights", "lr=1,auth=1"])).stdout);
    assert!(table.lines().all(|line| line.len() <= 80) && !table.contains("tao."), "{table}");
    for function in ["ml.lr", "auth.check"] {
        let rows = table.lines().filter(|line| line.starts_with(function));
        let on_server: Vec<_> = rows.map(|row| row.split_whitespace().nth(5).unwrap()).collect();
        assert_eq!(on_server, ["100%", "0%"], "{table}");
    }
}
