//! `splinter plot`, on what `bench` saves and on files written by others.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Outcome, assert_has, splinter};

const MINIMAL: &str = r#"{"schema": 1, "machine": {}, "later": 1, "runs": [{
  "workload": "chase", "placement": "auto", "params": {}, "simulated": false, "verified": true,
  "completed": 0, "on_server": 0, "on_client": 0, "pushed_back": 0, "aborts": 0, "errors": 0,
  "ops_per_s": 0.0, "p50_us": 0.0, "p99_us": 0.0, "p999_us": 0.0, "later": [],
  "server_cpu_ns_per_op": 0.0, "client_cpu_ns_per_op": 0.0, "by_function": []}]}"#;

fn run_in(folder: &Path, words: &str) -> Outcome {
    Outcome::of(splinter().current_dir(folder).args(words.split(' ')))
}

#[test]
fn the_figures_of_a_benchmark_hold_its_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| -> Value {
        serde_json::from_slice(&fs::read(folder.path().join(name)).unwrap()).unwrap()
    };
    let bench = "bench kv --keys 100 --placement server --seconds 0.2 --repeats 2 --out kv.json";
    run_in(folder.path(), bench).text();

    let outcome = run_in(folder.path(), "plot kv.json --out figures --json");
    let printed = outcome.json();
    // A warning would mean that `bench` writes a field which `plot` cannot place.
    assert_eq!(outcome.stderr, "");
    let figures = printed["figures"].as_array().unwrap();
    let ids: Vec<_> = figures.iter().map(|figure| figure["id"].as_str().unwrap()).collect();
    assert_has(&ids.join(" "), &["kv-throughput", "kv-latency", "kv-tail", "kv-functions"]);
    let (saved, drawn) = (read("kv.json"), read(figures[0]["json"].as_str().unwrap()));
    let rates = json!([saved["runs"][0]["ops_per_s"], saved["runs"][1]["ops_per_s"]]);
    assert_eq!(drawn["figure"]["panels"][0]["series"][0]["points"][0]["y"], rates);
    assert_eq!(drawn["machine"], saved["machine"]);
    let page = fs::read_to_string(folder.path().join(printed["report"].as_str().unwrap())).unwrap();
    assert_eq!(page.matches("<figure>\n<svg").count(), figures.len());
}

#[test]
fn minimal_results_are_drawn_and_a_figure_is_drawn_again_in_place() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("least.json"), MINIMAL).unwrap();
    let outcome = run_in(folder.path(), "plot least.json --out out");
    assert_has(outcome.text(), &["out/chase-throughput.svg", "3 figures", "out/report.html"]);

    let picture = folder.path().join("out/chase-latency.svg");
    let first = fs::read(&picture).unwrap();
    fs::remove_file(&picture).unwrap();
    assert_has(
        run_in(folder.path(), "plot out/chase-latency.json --out out").text(),
        &["1 figure "],
    );
    assert_eq!(fs::read(picture).unwrap(), first);
}

#[test]
fn a_bad_file_or_folder_ends_with_status_2_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let run = |words| run_in(folder.path(), words);
    fs::write(folder.path().join("chase-cpu.json"), MINIMAL).unwrap();
    fs::write(folder.path().join("new.json"), MINIMAL.replacen('1', "2", 1)).unwrap();

    run("plot absent.json --out out").assert_fails(2, &["absent.json", "No such file"]);
    run("plot chase-cpu.json new.json --out out").assert_fails(2, &["new.json", "schema is 2"]);
    run("plot chase-cpu.json --out new.json").assert_fails(2, &["cannot write to new.json"]);
    run("plot chase-cpu.json --out .").assert_fails(2, &["chase-cpu.json is not a file that"]);
    run("plot new.json --out out --json").json_error(2);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    assert_eq!(fs::read_to_string(folder.path().join("chase-cpu.json")).unwrap(), MINIMAL);
}

#[test]
fn one_panel_of_a_trace_becomes_a_pdf_for_a_column() {
    let folder = tempfile::tempdir().unwrap();
    let run =
        |words: &str| run_in(folder.path(), &format!("plot least.json calls --out out {words}"));
    let call = |placement| json!({"schema": 1, "placement": placement, "verdict": "kept", "n": 2, "c_ns": 260});
    fs::write(folder.path().join("least.json"), MINIMAL).unwrap();
    fs::write(folder.path().join("calls"), format!("{}\n{}\n", call("asfp"), call("auto")))
        .unwrap();

    run("--width wide").assert_fails(2, &["--width", "`column`"]);
    run("--width column --font-size 20").assert_fails(2, &["needs a width of 5.56 in"]);
    run("--format eps").assert_fails(2, &["svg, pdf and png"]);
    run("--only map").assert_fails(2, &["no figure `map`", "chase-cpu, trace"]);
    run("--only trace --panels 3").assert_fails(2, &["trace has 1 `asfp`, 2 `auto`"]);
    assert!(!folder.path().join("out").exists());

    let printed = run("--only trace --panels auto --width column --format pdf,png --json").json();
    assert_eq!(printed["figures"].as_array().unwrap().len(), 1);
    let read = |format: &str| {
        let path = folder.path().join(printed["figures"][0][format].as_str().unwrap());
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    };
    assert_has(&read("pdf"), &["%PDF-", "0 0 239.76"]);
    assert!(read("png").contains("PNG\r\n"));
    assert!(read("svg").contains("\nauto\n") && !read("svg").contains("asfp"));
}
