//! `splinter bench ycsb`, as a user runs it. No test depends on a speed.

use std::path::Path;
use std::process::Output;
use std::{env, fs};

use serde_json::{Value, json};

use super::runs::splinter;

const MIXED: &str = "# Half of the operations write.\r\nrecordcount = 50\r\noperationcount=10\r\n\
    readproportion=0.5\r\nupdateproportion=0.25\r\nreadmodifywriteproportion=0.25\r\n\
    requestdistribution=zipfian\r\n";
const SCANS: &str = "recordcount=200\nreadproportion=0\nupdateproportion=0\nscanproportion=0.7\n\
    insertproportion=0.3\nmaxscanlength=20\nrequestdistribution=zipfian";
const ECONOMY: &str = "workload=site.ycsb.workloads.ClosedEconomyWorkload\nrecordcount=8\n\
    totalCash=80000\nreadProportion=0.5\nreadModifyWriteProportion=0.5";

/// Without a warm-up the first calls are measured, however slow the machine is.
fn bench(file: &Path, options: &str) -> Output {
    let mut command = splinter("bench ycsb --json --seconds 0.2 --warm-up 0 --workload");
    command.arg(file).args(options.split_whitespace()).output().unwrap()
}

fn bench_text(contents: &str, options: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    bench(file.path(), options)
}

fn log(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

fn verified_runs(output: &Output) -> Vec<Value> {
    assert!(output.status.success(), "{}", log(output));
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    let runs = document["runs"].as_array().unwrap();
    for run in runs {
        assert_eq!([&run["verified"], &run["errors"]], [&json!(true), &json!(0)]);
        assert!(run["workload"] == "ycsb" && run["completed"].as_u64() > Some(0));
    }
    runs.clone()
}

fn functions(run: &Value) -> Vec<&str> {
    let rows = run["by_function"].as_array().unwrap();
    rows.iter().map(|row| row["function"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_refused(output: &Output, reason: &str) {
    let log = log(output);
    assert!(output.status.code() == Some(2) && log.contains(reason), "{log}");
    assert!(!log.contains("started a server"), "{log}");
}

#[test]
fn a_file_runs_through_functions_with_its_overrides_and_names_what_it_ignores() {
    let options =
        "-p fieldcount=2 -p recordcount=9 --keys 70 -p colour=red --placement client,auto";
    let output = bench_text(MIXED, options);
    let runs = verified_runs(&output);
    assert_eq!(runs.len(), 2);
    assert_eq!(functions(&runs[0]), ["ycsb.read", "ycsb.update", "ycsb.read_modify_write"]);
    let params = &runs[0]["params"];
    assert_eq!([&params["keys"], &params["fields"]["count"]], [70, 2]);
    let log = log(&output);
    assert!(log.contains("ignored operationcount=10 (line 3): a run lasts --seconds"), "{log}");
    assert!(log.contains("ignored colour=red (from -p): there is no such property"), "{log}");
}

#[test]
fn plain_operations_make_one_run_and_say_how_they_differ() {
    let output = bench_text(MIXED, "--plain");
    let runs = verified_runs(&output);
    assert_eq!((runs.len(), &runs[0]["params"]["access"]), (1, &json!("plain")));
    assert_eq!(functions(&runs[0]), ["read", "update", "read_modify_write"]);
    assert!(log(&output).contains("a write puts all fields, not one"));
}

#[test]
fn scans_among_inserts_are_verified_under_every_placement_and_without_functions() {
    let runs = verified_runs(&bench_text(SCANS, "--in-flight 64"));
    assert_eq!((runs.len(), &runs[0]["params"]["scan_lengths"]["len_max"]), (4, &json!(20)));
    assert!(runs.iter().all(|run| functions(run) == ["ycsb.insert", "ycsb.scan"]));
    assert_eq!(functions(&verified_runs(&bench_text(SCANS, "--plain"))[0]), ["insert", "scan"]);
}

#[test]
fn a_contended_closed_economy_is_verified_under_every_placement() {
    let runs = verified_runs(&bench_text(ECONOMY, "--in-flight 64"));
    assert_eq!((runs.len(), &runs[0]["params"]["total_cash"]), (4, &json!(80_000)));
    assert!(runs.iter().all(|run| functions(run) == ["ycsb.read", "ycsb.transfer"]));
}

#[test]
fn what_cannot_run_is_refused_with_its_reason_before_a_server_starts() {
    for (contents, options, reason) in [
        (SCANS, "-p fieldlength=1000000", "set maxscanlength to at most 1,"),
        ("\n\nrecordcount=many", "", "recordcount=many (line 3): expected a whole number"),
        ("", "", "no line sets recordcount"),
        ("PK\x03\x04\x14\0", "", "unpack it"),
        (MIXED, "-p fieldcount=0", "fieldcount=0 (from -p): expected a whole number from 1"),
        (MIXED, "-p fieldcount", "expected KEY=VALUE"),
        (MIXED, "--plain --placement auto", "no functions to place"),
        (ECONOMY, "--plain", "would make and lose money"),
    ] {
        assert_refused(&bench_text(contents, options), reason);
    }
    let folder = tempfile::tempdir().unwrap();
    assert_refused(&bench(&folder.path().join("absent"), ""), "absent: No such file");
}

#[test]
#[ignore = "needs the folder of real inputs in SPLINTER_TEST_DATA"]
fn every_official_file_runs_verified() {
    let folder = env::var_os("SPLINTER_TEST_DATA").expect("the variable is set");
    let file = |name| Path::new(&folder).join("ycsb").join(name);
    for (name, distribution, read_share, operations) in [
        ("workloada", "zipfian", 0.5, &["read", "update"][..]),
        ("workloadb", "zipfian", 0.95, &["read", "update"]),
        ("workloadc", "zipfian", 1.0, &["read"]),
        ("workloadd", "latest", 0.95, &["read", "insert"]),
        ("workloade", "zipfian", 0.0, &["insert", "scan"]),
        ("workloadf", "zipfian", 0.5, &["read", "read_modify_write"]),
    ] {
        for (options, count) in [("", 4), ("--plain", 1)] {
            let output = bench(&file(name), options);
            let runs = verified_runs(&output);
            let (params, called) = (&runs[0]["params"], functions(&runs[0]));
            let called: Vec<_> = called.iter().map(|it| it.trim_start_matches("ycsb.")).collect();
            assert_eq!((runs.len(), &called[..]), (count, operations), "{name}");
            assert_eq!(params["distribution"]["name"], distribution);
            assert!(params["keys"] == 1000 && params["proportions"]["read"] == read_share);
            assert!(!log(&output).contains("no such property"), "{}", log(&output));
        }
    }
    for options in ["", "--keys 10 --in-flight 64"] {
        let output = bench(&file("closed_economy_workload"), options);
        let runs = verified_runs(&output);
        assert_eq!((runs.len(), &runs[0]["params"]["total_cash"]), (4, &json!(10_000_000)));
        assert!(!log(&output).contains("no such property"), "{}", log(&output));
    }
}
