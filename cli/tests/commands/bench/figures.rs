//! `splinter figures`: what it writes, and how it goes on from a folder's saved runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;
use splinter_client::blocking::Client;

use super::runs::*;
use crate::harness::{Running, Server};

/// Its four runs are the fewest of any figure.
const SMALL: &str = "asfp-11";

fn figures(words: &str, out: &Path) -> Command {
    let mut command = splinter(&format!("figures --clients 1 {words} --out"));
    command.arg(out);
    command
}

fn saved_runs(out: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(out.join("runs")).into_iter().flatten().map(|it| it.unwrap().path());
    let runs = paths.filter(|path| path.to_string_lossy().ends_with("-0.json"));
    runs.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn wait_until(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(5));
    }
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{}", text(&output.stderr));
    text(&output.stderr)
}

#[test]
fn a_killed_command_leaves_no_server_and_the_next_goes_on_from_its_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (out, words) = (folder.path(), format!("--quick --only {SMALL}"));
    let first = Running(figures(&words, out).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| !saved_runs(out).is_empty());
    first.signal(libc::SIGSTOP);
    assert!(refusal(&mut figures(&words, out)).contains("another command"));
    let server = child_of(&first);
    drop(first);
    wait_until(|| status_of(&server, "State:").is_none_or(|state| state.starts_with('Z')));

    let before = saved_runs(out);
    let output = succeed(figures(&words, out).arg("--json"));
    assert!(text(&output.stderr).contains(&format!("and {} saved already", before.len())));
    let after = saved_runs(out);
    assert!(after.len() == 4 && before.iter().all(|(path, bytes)| after[path] == *bytes));

    let written: Value = serde_json::from_slice(&output.stdout).unwrap();
    let read =
        |kind: &str| fs::read_to_string(written["figures"][0][kind].as_str().unwrap()).unwrap();
    assert!(read("svg").contains("Password checks") && out.join("report.html").exists());
    let figure: Value = serde_json::from_str(&read("json")).unwrap();
    let series = &figure["figure"]["panels"][0]["series"];
    for bytes in after.values() {
        let run = &serde_json::from_slice::<Value>(bytes).unwrap()["run"];
        let bar = |place: usize| {
            let mut points = series[place]["points"].as_array().unwrap().iter();
            points.find(|it| it["category"] == run["placement"]).unwrap()["y"][0].as_f64().unwrap()
        };
        assert!(run["verified"] == true && figure["simulated"] == false);
        assert!((bar(0) + bar(1) - run["ops_per_s"].as_f64().unwrap()).abs() < 1e-6);
    }

    fs::write(after.keys().next().unwrap(), "{\"schema\":1,").unwrap();
    let notes = text(&succeed(&mut figures(&words, out)).stderr);
    assert!(notes.contains("1 run to make, and 3 saved"), "{notes}");

    let errors = refusal(&mut figures(&format!("--only {SMALL}"), out));
    assert!(errors.contains(r#"`effort` is "quick", not "full""#), "{errors}");
    let path = out.join("runs/setting.json");
    let older = fs::read_to_string(&path).unwrap().replace(env!("CARGO_PKG_VERSION"), "0.0.0");
    fs::write(path, older).unwrap();
    assert!(refusal(&mut figures(&words, out)).contains("0.0.0"));
    assert_eq!(saved_runs(out).len(), 4);
}

#[test]
fn a_failed_check_on_a_given_server_ends_the_command_with_no_figure() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Server::start());
    let address = &server.address;
    let words = format!("--quick --only asfp-9 --tenant default --server {address}");
    let mut command = figures(&words, folder.path()).stderr(Stdio::piped()).spawn().unwrap();
    let client = Client::connect(address).unwrap();
    while command.try_wait().unwrap().is_none() {
        // Before set-up has claimed the table, a record there would be refused as someone else's.
        if client.get("chase", 1_u64).unwrap().is_some() {
            client.put("chase", 0_u64, [0; 100]).unwrap();
        }
        thread::sleep(Duration::from_millis(10));
    }
    let output = command.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("a check failed"), "{}", text(&output.stderr));
    assert!(!folder.path().join("asfp-9.svg").exists());
}

#[test]
fn the_docs_list_the_figures_that_the_command_has() {
    let folder = tempfile::tempdir().unwrap();
    let errors = refusal(&mut figures("--only unknown", folder.path()));
    let (_, names) = errors.split_once("possible values:").unwrap();
    let names: Vec<_> = names.split_once(']').unwrap().0.split(',').map(str::trim).collect();
    let docs = include_str!("../../../../docs/figures.md");
    let (_, table) = docs.split_once("| name | shows |").unwrap();
    let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
    assert_eq!(rows.map(|row| row.split('`').nth(1).unwrap()).collect::<Vec<_>>(), names);
}

#[test]
fn bad_options_and_folders_are_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path();
    assert!(refusal(&mut figures("--only asfp-1,asfp-2", out)).contains("asfp-2"));
    let errors = refusal(&mut figures("--only asfp-13 --server 127.0.0.1:0", out));
    assert!(errors.contains("a server of its own"), "{errors}");
    assert!(refusal(&mut figures("--workers 1 --server 127.0.0.1:0", out)).contains("--workers"));
    assert_eq!(fs::read_dir(out).unwrap().count(), 0);

    fs::create_dir(out.join("runs")).unwrap();
    fs::write(out.join("runs/mine.txt"), "mine").unwrap();
    assert!(refusal(&mut figures("--quick", out)).contains("holds other files"));
    assert!(refusal(&mut figures("--quick", &out.join("runs/mine.txt"))).contains("cannot write"));
    assert_eq!(fs::read_dir(out.join("runs")).unwrap().count(), 1);
}
