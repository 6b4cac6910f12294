//! What is timed, repeated, checked and pointed out.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};
use splinter_client::blocking::Client;

use super::runs::*;
use crate::harness::Server;

const WAIT_MAX: Duration = Duration::from_secs(60);

#[test]
fn repeats_interleave_and_the_options_reach_the_server_and_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("results.json");
    let mut command = splinter(&format!(
        "bench bank --keys 500 --placement server,split:30 --repeats 2 --seed 9 --workers 2 \
         --overload-k 3.5 --transport tcp {BRIEFLY}"
    ));
    let runs = runs(command.arg("--out").arg(&out));
    assert_eq!(column(&runs, "placement"), ["server", "split:30", "split:30", "server"]);
    assert_eq!(column(&runs, "repeat"), [0, 0, 1, 1]);
    assert_eq!((count(&runs[0], "workers"), count(&runs[0], "seed")), (2, 9));
    assert_eq!(runs[0]["overload_k"], 3.5);
    let saved: Value = serde_json::from_slice(&fs::read(out).unwrap()).unwrap();
    assert_eq!(saved["runs"], Value::from(runs));
}

#[test]
fn a_result_has_the_servers_settings_and_build_so_that_a_plot_keeps_it_apart() {
    let folder = tempfile::tempdir().unwrap();
    for pushback in ["on", "off"] {
        let words = format!("bench bank --keys 50 --placement auto --repeats 2 {BRIEFLY}");
        let options = ["--set", &format!("pushback={pushback}"), "--out", pushback];
        let run = &runs(splinter(&words).args(options).current_dir(&folder))[0];
        assert_eq!(run["server_settings"]["pushback"], pushback);
        assert!(run["build"].is_string() && run["server_build"] == run["build"], "{run}");
    }
    succeed(splinter("plot on off --out figures").current_dir(&folder));
    let figure = fs::read(folder.path().join("figures/bank-throughput.json")).unwrap();
    let figure: Value = serde_json::from_slice(&figure).unwrap();
    let bars = figure["figure"]["panels"][0]["series"][0]["points"].as_array().unwrap();
    assert_eq!(column(bars, "category"), ["pushback on", "pushback off"]);
}

#[test]
fn a_result_says_that_k_changed_during_its_run() {
    let server = Server::start();
    let address = server.address.clone();
    let out = tempfile::NamedTempFile::new().unwrap();
    let words = "bench bank --keys 50 --placement server --rate 200 --seconds 2 --warm-up 0";
    let mut command = splinter(&format!("{words} --server {address} --out"));
    let table = thread::scope(|scope| {
        let bench = scope.spawn(|| succeed(command.arg(out.path())));
        for k in ["32", "2"].into_iter().cycle().take_while(|_| !bench.is_finished()) {
            succeed(&mut splinter(&format!("config set overload-k {k} --server {address}")));
        }
        text(&bench.join().unwrap().stdout)
    });
    assert!(table.contains("During run 1, the server's overload-k changed"), "{table}");
    let run = &serde_json::from_slice::<Value>(&fs::read(out).unwrap()).unwrap()["runs"][0];
    assert!(run["overload_k"].is_null() && run["changed_settings"]["overload-k"][1].is_number());
    assert_eq!((&run["server_host"], &run["tls"]), (&json!("127.0.0.1"), &json!(false)));
}

#[test]
fn an_open_loop_sends_no_more_than_it_offers() {
    let words = "bench tao --keys 100 --suggest 10 --rate 1000 --seconds 1 --warm-up 0";
    let runs = runs(splinter(words).args(["--placement", "auto"]));
    assert_eq!(runs[0]["offered_rate"], 1000.0);
    assert!(count(&runs[0], "completed") < 1150);
    let functions = column(runs[0]["by_function"].as_array().unwrap(), "function");
    assert!(functions.contains(&&json!("tao.suggest_friends")));
}

#[test]
fn a_failed_check_gives_status_1_and_says_what_differed() {
    let server = Server::start();
    let address = server.address.clone();
    let words = format!("bench bank --keys 10 --seconds 1 --tenant default --server {address}");
    let mut command = splinter(&words);
    command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut bench = command.spawn().unwrap();
    let client = Client::connect(&address).unwrap();
    while bench.try_wait().unwrap().is_none() {
        // Until the accounts are open this is refused; from then on the books are wrong.
        let _ = client.invoke::<()>("bank.transfer", (0, 1, 1));
        thread::sleep(Duration::from_millis(10));
    }
    let output = bench.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("account 0 holds"), "{}", text(&output.stderr));
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["runs"].as_array().unwrap().last().unwrap()["verified"], false);
}

#[test]
fn the_spread_of_the_repeats_is_in_the_json_and_the_table() {
    let words = format!("bench bank --keys 500 --placement server,auto --repeats 3 {BRIEFLY}");
    let document = document(&mut splinter(&words));
    let repeats = document["repeats"].as_array().unwrap();
    assert_eq!(column(repeats, "placement"), ["server", "auto"]);
    assert_eq!(repeats[1]["runs"], json!([1, 2, 5]));
    for figure in ["ops_per_s", "p50_us", "p99_us"] {
        let mut figures = [1, 2, 5].map(|at| document["runs"][at][figure].as_f64().unwrap());
        figures.sort_by(f64::total_cmp);
        assert_eq!(
            ["min", "median", "max"].map(|name| &repeats[1][figure][name]),
            figures.map(Value::from).each_ref()
        );
    }
    let table = text(&succeed(&mut splinter(&words)).stdout);
    assert!(table.contains("deviation") && table.lines().all(|line| line.len() <= 80), "{table}");
}

#[test]
fn a_stall_of_the_server_shows_in_the_percentiles_of_an_open_loop() {
    let server = Server::start();
    let address = server.address.clone();
    // Only two calls are sent during the stall, so timing from the send would hide it from p99.
    let mut command = splinter(&format!(
        "bench bank --keys 10 --rate 300 --in-flight 2 --seconds 5 --warm-up 0 --placement server \
         --tenant default --server {address}"
    ));
    let runs = thread::scope(|scope| {
        let bench = scope.spawn(|| runs(&mut command));
        let (client, deadline) = (Client::connect(&address).unwrap(), Instant::now() + WAIT_MAX);
        while client.get("accounts", 0_u64).unwrap().is_none_or(|balance| balance == b"1000") {
            assert!(Instant::now() < deadline, "no transfer was made");
            thread::sleep(Duration::from_millis(1));
        }
        server.process.pause();
        thread::sleep(Duration::from_secs(1));
        server.process.resume();
        bench.join().unwrap()
    });
    // A fifth of the calls fall due in the stall, so one in a hundred waits for 0.95 s or more.
    assert!(runs[0]["p99_us"].as_f64().unwrap() > 800_000.0, "{}", runs[0]["p99_us"]);
}

#[test]
fn a_client_that_does_all_the_work_is_named_as_the_bottleneck() {
    let words = "bench auth --keys 20 --placement client --seconds 0.5 --warm-up 1";
    let out = tempfile::NamedTempFile::new().unwrap();
    let table = text(&succeed(splinter(words).arg("--out").arg(out.path())).stdout);
    assert!(table.contains("The client was the bottleneck under client."), "{table}");
    let saved: Value = serde_json::from_slice(&fs::read(out).unwrap()).unwrap();
    assert_eq!(saved["runs"][0]["bottleneck"], "client");
}

#[test]
fn an_open_loop_that_spins_and_keeps_up_has_no_bottleneck() {
    // Nearly every gap is shorter than the spin, and in this window few calls are needed to keep up.
    let words = "bench chase --keys 10 --rate 3000 --seconds 0.01 --warm-up 0.3 --placement server";
    let output = succeed(splinter(words).arg("--json"));
    let run = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["runs"][0];
    assert!(run["bottleneck"].is_null() || count(run, "ended_in_window") < 8, "{run}");
}

#[test]
fn a_long_run_shows_its_progress() {
    let mut bench = start_bench("--placement server --seconds 60 --warm-up 0");
    let mut lines = BufReader::new(bench.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("running: server")).unwrap();
    assert!(line.contains("of 60 s") && line.ends_with("calls/s"), "{line}");
}

#[test]
fn a_thread_with_several_connections_keeps_the_bank_exact() {
    let words = format!("bench bank --keys 500 --connections 5 --in-flight 12 {BRIEFLY}");
    let runs = runs(splinter(&words).args(["--transport", "tcp,udp", "--placement", "client"]));
    assert_eq!(column(&runs, "connections"), [5, 5]);
    assert!(runs.iter().all(|run| count(run, "on_client") > 12));
}
