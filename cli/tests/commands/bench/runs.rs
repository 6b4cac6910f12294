//! Runs a benchmark, and checks what it prints.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

use crate::harness::{self, Running};

/// Without a warm-up the first calls are measured, however slow the machine is.
pub(crate) const BRIEFLY: &str = "--seconds 0.3 --warm-up 0";

pub(crate) fn splinter(words: &str) -> Command {
    let mut command = harness::splinter();
    command.args(words.split_whitespace());
    command
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub(crate) fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    output
}

/// The runs that a command prints, each checked against what the interface promises.
pub(crate) fn runs(command: &mut Command) -> Vec<Value> {
    document(command)["runs"].as_array().unwrap().clone()
}

/// All that it prints, with its runs checked in the same way.
pub(crate) fn document(command: &mut Command) -> Value {
    document_with(command, "memory")
}

/// The same for a server that keeps its data in this way.
pub(crate) fn document_with(command: &mut Command, durability: &str) -> Value {
    let document: Value = serde_json::from_slice(&succeed(command.arg("--json")).stdout).unwrap();
    assert_eq!(document["schema"], 1);
    assert!(document["machine"]["cores"].as_u64().unwrap() > 0);
    let mut words = command.get_args().skip_while(|word| *word != "--transport");
    let transports = words.nth(1).map_or("tcp", |list| list.to_str().unwrap());
    for run in document["runs"].as_array().unwrap() {
        assert!(transports.split(',').any(|transport| run["transport"] == transport));
        check_run(run, durability);
    }
    document
}

pub(crate) fn count(row: &Value, name: &str) -> u64 {
    row[name].as_u64().unwrap_or_else(|| panic!("{name} is no count in {row}"))
}

fn check_run(run: &Value, durability: &str) {
    assert_eq!((&run["verified"], &run["simulated"]), (&json!(true), &json!(false)));
    assert_eq!(run["durability"], durability);
    assert!(count(run, "completed") > 0 && run["params"].is_object());
    for name in ["server_cpu_ns_per_op", "client_cpu_ns_per_op"] {
        let is_alone = run["params"]["neighbours"][0].is_null();
        assert_eq!(run[name].is_f64(), is_alone && run["ops_per_s"] != 0.0, "{name}");
    }
    let rows = run["by_function"].as_array().unwrap();
    for row in rows.iter().chain([run]) {
        assert_eq!(count(row, "on_server") + count(row, "on_client"), count(row, "completed"));
        assert!(count(row, "pushed_back") <= count(row, "on_client"));
        assert_eq!(count(row, "errors"), 0);
        let latencies = ["p50_us", "p99_us", "p999_us"].map(|name| row[name].as_f64());
        assert!(latencies.is_sorted() && latencies[0].is_some() == (count(row, "completed") > 0));
        assert!(row["histogram"]["base64"].as_str().unwrap().starts_with("HIST"));
    }
    for name in ["completed", "on_server", "on_client", "pushed_back", "aborts"] {
        assert_eq!(rows.iter().map(|row| count(row, name)).sum::<u64>(), count(run, name));
    }
}

pub(crate) fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a Value> {
    rows.iter().map(|row| &row[name]).collect()
}

/// Starts a benchmark, and returns once it has a server and a tenant.
pub(crate) fn start_bench(words: &str) -> Running {
    let mut command = splinter(&format!("bench chase --keys 100 --rate 500 {words}"));
    // A shell has its background jobs ignore SIGINT, and their children inherit that.
    let heed_interrupts = || {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(heed_interrupts) };
    let mut bench = Running(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(bench.0.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("setting chase up")));
    bench
}

/// A field of a process's status, unless the process has gone.
pub(crate) fn status_of(process: &Path, name: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().into()))
}

pub(crate) fn child_of(parent: &Running) -> PathBuf {
    let mut processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    processes.find(|it| status_of(it, "PPid:") == Some(parent.0.id().to_string())).unwrap()
}

pub(crate) fn tenants(address: &str) -> String {
    text(&succeed(&mut splinter(&format!("tenant list --json --server {address}"))).stdout)
}
