//! `splinter demo`.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::json;

use super::runs::*;

#[test]
fn the_demo_generates_a_graph_and_fits_80_columns() {
    let table = text(&succeed(&mut splinter(&format!("demo {BRIEFLY}"))).stdout);
    assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    for placement in ["server", "client", "asfp", "auto"] {
        assert!(table.lines().any(|line| line.starts_with(placement) && line.contains("cheap")));
    }
    assert_eq!(table.lines().filter(|line| line.contains(" heavy ")).count(), 4, "{table}");
    assert!(table.contains("4000 nodes") && table.contains("Every answer"), "{table}");
}

#[test]
fn the_demo_takes_a_file_as_undirected() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "1 2\n3 2\n4 2\n4 3\n2 1\n5 5\n").unwrap();
    let runs = runs(splinter(&format!("demo {BRIEFLY} --graph")).arg(file.path()));
    let largest = json!([{"id": 2, "degree": 3}, {"id": 3, "degree": 2}, {"id": 4, "degree": 2}]);
    assert_eq!(runs[0]["params"]["largest_degrees"], largest);
    assert_eq!(count(&runs[0], "in_flight"), 256);
    assert_eq!(
        column(runs[0]["by_function"].as_array().unwrap(), "function"),
        ["tao.assoc_range", "tao.obj_get", "tao.assoc_count", "tao.suggest_friends"]
    );
}

#[test]
#[ignore = "needs SPLINTER_TEST_DATA"]
fn on_the_facebook_graph_cheap_calls_stay_and_heavy_ones_are_pushed_back() {
    let data = PathBuf::from(env::var_os("SPLINTER_TEST_DATA").expect("SPLINTER_TEST_DATA is set"));
    let runs = runs(splinter("demo --graph").arg(data.join("graphs/facebook_combined.txt")));
    let params = &runs[0]["params"];
    assert_eq!((count(params, "nodes"), count(params, "edges")), (4_039, 88_234));
    assert_eq!(params["largest_degrees"][0], json!({"id": 107, "degree": 1_045}));
    assert_eq!(params["largest_degrees"][1], json!({"id": 1684, "degree": 792}));
    let auto = runs.iter().find(|run| run["placement"] == "auto").unwrap();
    for row in auto["by_function"].as_array().unwrap() {
        let function = &row["function"];
        if function == "tao.suggest_friends" {
            assert!(count(row, "pushed_back") > 0);
        } else {
            assert!(count(row, "on_server") * 100 >= count(row, "completed") * 99, "{function}");
        }
    }
}
