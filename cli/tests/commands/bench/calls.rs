//! `bench call`: a user's own functions, alone and from a workload file.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::runs::*;
use crate::harness::{Outcome, Server, assert_has, serve};

const COUNTED: &str = r#"
[[setup]]
function = "bank.open"
args = ["{index}", 1000000]
times = 50
tenant = "money"

[[call]]
function = "bank.transfer"
args = ["{zipf:50}", "{uniform:50}", 1]
tenant = "money"
weight = 3

[[call]]
function = "kv.increment"
args = ["t", "hits", 1]
name = "hit"

[[check]]
function = "bank.total"
args = [0, 50]
expect = 50000000
tenant = "money"

[[check]]
function = "kv.increment"
args = ["t", "hits", 0]
expect = "{answered:hit}"
"#;

fn bench_file(folder: &Path, file: impl AsRef<[u8]>, words: &str) -> std::process::Command {
    fs::write(folder.join("mix.toml"), file).unwrap();
    let mut command = splinter(&format!("bench call --in-flight 8 {BRIEFLY} {words} --workload"));
    command.arg(folder.join("mix.toml"));
    command
}

#[test]
fn drawn_arguments_reach_the_function_and_a_run_with_no_check_is_unverified() {
    let server = Server::start();
    let at = format!("--server {} --tenant default --placement server {BRIEFLY}", server.address);
    let mut command = splinter(&format!("bench call kv.put t k{{uniform:3}} {{bytes:20}} {at}"));
    assert_has(Outcome::of(&mut command).text(), &["These results are unverified; 0 errors"]);
    let run = &Outcome::of(command.arg("--json")).json()["runs"][0];
    assert_eq!((&run["verified"], &run["failure"]), (&json!(false), &Value::Null));
    let mut records: Vec<_> = server.client().scan("t").map(Result::unwrap).collect();
    records.sort();
    assert!(records.iter().map(|(key, _)| key).eq([b"k0", b"k1", b"k2"]));
    assert!(records.iter().all(|(_, value)| value.len() == 20) && records[0].1 != records[1].1);
}

#[test]
fn the_example_in_the_manual_is_verified() {
    let manual = include_str!("../../../../docs/benchmarks.md");
    let file = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(runs(&mut bench_file(folder.path(), file, "--placement auto")).len(), 1);
}

#[test]
fn a_file_gives_a_weighted_mix_in_its_tenants_under_every_placement() {
    let folder = tempfile::tempdir().unwrap();
    let saved_on_windows = format!("\u{feff}{}", COUNTED.replace('\n', "\r\n"));
    let runs =
        runs(&mut bench_file(folder.path(), saved_on_windows, "--clients 2 --connections 2"));
    assert_eq!(column(&runs, "placement"), ["server", "client", "asfp", "auto"]);
    for run in &runs {
        let rows = run["by_function"].as_array().unwrap();
        assert_eq!(column(rows, "function"), ["money/bank.transfer", "hit"]);
        let [hits, all] = [&rows[1], run].map(|row| count(row, "completed") as f64);
        assert!((hits - all / 4.0).abs() < 3.0 * all.sqrt(), "{hits} of {all}");
    }
}

#[test]
fn a_check_fails_on_another_result_on_false_and_on_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let check =
        |function, args| format!("{COUNTED}[[check]]\nfunction = '{function}'\nargs = {args}");
    for (file, fault) in [
        (COUNTED.replace("\"hits\", 1", "\"hits\", 2"), "kv.increment gave"),
        (check("kv.delete", "['t', 'absent']"), "kv.delete gave false; expected true"),
        (check("bank.balance", "[7]"), "bank.balance failed"),
    ] {
        let outcome = Outcome::of(&mut bench_file(folder.path(), file, "--placement server"));
        assert_eq!(outcome.status, Some(1));
        assert_has(&outcome.stderr, &["a check failed", fault]);
    }
}

#[test]
fn no_run_draws_the_arguments_of_an_earlier_one() {
    let words =
        format!("bench call bank.open {{uniform:{}}} 1 {BRIEFLY} --in-flight 4 --json", u64::MAX);
    let results = Outcome::of(&mut splinter(&words)).json();
    assert_eq!(column(results["runs"].as_array().unwrap(), "errors"), [0; 4]);
}

#[test]
fn a_tenant_that_no_benchmark_added_is_left_alone() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    server.run(&["tenant", "add", "default-money"]).text();
    let at = format!("--server {} --tenant default", server.address);
    Outcome::of(&mut bench_file(folder.path(), COUNTED, &at)).assert_fails(1, &["default-money"]);
    let list = server.run(&["ext", "list", "--json", "--tenant", "default-money"]).json();
    assert_eq!(list["extensions"], json!([]));
}

#[test]
fn calls_that_all_fail_are_no_result() {
    let outcome = Outcome::of(&mut splinter(&format!("bench call bank.balance 7 {BRIEFLY}")));
    assert_eq!(outcome.status, Some(1));
    assert_has(&outcome.stderr, &["some calls failed", "account 7", "no call was answered"]);
}

#[test]
fn a_call_that_cannot_be_made_is_refused_before_any_run() {
    for (words, fault) in [
        ("shop.add", "give its folder with --ext"),
        ("kv", "is not EXTENSION.FUNCTION"),
        ("kv.fetch", "it has get, put"),
        ("kv.get t", "argument `key` is missing"),
        ("kv.get t {unifrom:9}", "{unifrom:9} stands for nothing"),
        ("chase.run 0 {uniform:5000000000} 0 true", "from 0 to 4294967295"),
        ("chase.run 0 {n} 0 true --sweep n=0,many", "found `many`"),
        ("kv.get t k --sweep n=1,2", "no argument of a measured call has {n}"),
        ("kv.get t {n} --sweep n=1,1", "twice"),
        ("kv.get t {code} --sweep code=1,2", "is taken"),
        ("kv.get t k --ext absent", "is no folder, file or bundled extension"),
        ("kv.get t k --keys 9", "has no use for --keys"),
        ("--workload absent.toml", "absent.toml"),
    ] {
        let outcome = Outcome::of(&mut splinter(&format!("bench call {words}")));
        outcome.assert_fails(2, &[fault]);
        assert!(!outcome.stderr.contains("run 1 of"), "{}", outcome.stderr);
    }
}

#[test]
fn an_installed_extension_is_never_replaced() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    server.run(&["ext", "install", "kv"]).text();
    let before = server.run(&["ext", "list", "--json"]).json();
    let source =
        "#![no_std]\nuse splinter_api::prelude::*;\npub async fn get(_db: &Db) -> u8 { 1 }\n";
    fs::write(folder.path().join("kv.rs"), source).unwrap();
    let words =
        format!("bench call kv.get --ext kv.rs --server {} --tenant default", server.address);
    Outcome::of(splinter(&words).current_dir(&folder)).assert_fails(1, &["another version of kv"]);
    assert_eq!(server.run(&["ext", "list", "--json"]).json(), before);
}

#[test]
fn further_tenants_on_a_guarded_server_go_with_the_scratch_tenant() {
    const ADMIN: &str = "the-operators-own-secret";
    let server = Server::start_with(serve().env("SPLINTER_ADMIN_TOKEN", ADMIN));
    let (folder, token) = (tempfile::tempdir().unwrap(), format!("--token={ADMIN}"));
    server.run(&["tenant", "add", "money", &token]).text();
    let before = server.run(&["tenant", "list", "--json", &token]).json();
    let at = format!("--server {} {token} --placement auto", server.address);
    runs(&mut bench_file(folder.path(), COUNTED, &at));
    assert_eq!(server.run(&["tenant", "list", "--json", &token]).json(), before);
}
