//! `splinter bench` and `splinter demo`, as a user runs them. No test depends on a speed.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::{Value, json};
use splinter_client::blocking::Client;

/// Without a warm-up the first calls are measured, however slow the machine is.
const BRIEFLY: &str = "--seconds 0.3 --warm-up 0";

fn splinter(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_splinter"));
    command.args(words.split_whitespace());
    command.env_remove("SPLINTER_TOKEN").env_remove("SPLINTER_TENANT");
    command.env_remove("SPLINTER_ADMIN_TOKEN");
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    output
}

/// The runs that a command prints, each checked against what the interface promises.
fn runs(command: &mut Command) -> Vec<Value> {
    let document: Value = serde_json::from_slice(&succeed(command.arg("--json")).stdout).unwrap();
    assert_eq!(document["schema"], 1);
    assert!(document["machine"]["cores"].as_u64().unwrap() > 0);
    let runs = document["runs"].as_array().unwrap();
    runs.iter().for_each(check_run);
    runs.clone()
}

fn count(row: &Value, name: &str) -> u64 {
    row[name].as_u64().unwrap_or_else(|| panic!("{name} is no count in {row}"))
}

fn check_run(run: &Value) {
    assert_eq!((&run["verified"], &run["simulated"]), (&json!(true), &json!(false)));
    assert_eq!((&run["transport"], &run["durability"]), (&json!("tcp"), &json!("memory")));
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

fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a Value> {
    rows.iter().map(|row| &row[name]).collect()
}

/// A process that ends with the test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Running {
    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the process is a child that has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as libc::pid_t, signal) }, 0);
    }
}

fn serve() -> (Running, String) {
    let mut command = splinter("serve --in-memory --listen 127.0.0.1:0 --json --workers 1");
    let mut server = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let ready: Value = serde_json::from_str(&line).unwrap();
    (server, ready["address"].as_str().unwrap().into())
}

/// Starts a benchmark, and returns once it has a server and a tenant.
fn start_bench(words: &str) -> Running {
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
fn status_of(process: &Path, name: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().into()))
}

fn child_of(parent: &Running) -> PathBuf {
    let mut processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    processes.find(|it| status_of(it, "PPid:") == Some(parent.0.id().to_string())).unwrap()
}

fn tenants(address: &str) -> String {
    text(&succeed(&mut splinter(&format!("tenant list --json --server {address}"))).stdout)
}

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

#[test]
fn repeats_interleave_and_the_options_reach_the_server_and_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("results.json");
    let mut command = splinter(&format!(
        "bench bank --keys 500 --placement server,split:30 --repeats 2 --seed 9 --workers 2 \
         --overload-k 3.5 --transport tcp {BRIEFLY}"
    ));
    let runs = runs(command.arg("--out").arg(&out));
    assert_eq!(column(&runs, "placement"), ["server", "split:30", "server", "split:30"]);
    assert_eq!(column(&runs, "repeat"), [0, 0, 1, 1]);
    assert_eq!((count(&runs[0], "workers"), count(&runs[0], "seed")), (2, 9));
    assert_eq!(runs[0]["overload_k"], 3.5);
    let saved: Value = serde_json::from_slice(&fs::read(out).unwrap()).unwrap();
    assert_eq!(saved["runs"], Value::from(runs));
}

#[test]
fn counts_of_tenants_interleave_on_the_same_amount_of_data() {
    let words = format!("bench chase --keys 1000 --tenants 2,30 --tenant-skew 0.5 {BRIEFLY}");
    let runs = runs(splinter(&words).args(["--placement", "server", "--repeats", "2"]));
    let params: Vec<_> = column(&runs, "params").into_iter().cloned().collect();
    assert_eq!(column(&params, "tenants"), [2, 30, 2, 30]);
    assert_eq!(column(&params, "libraries"), [2, 30, 2, 30]);
    assert_eq!(column(&params, "keys"), [1000; 4]);
    assert_eq!(params[0]["tenant_skew"], 0.5);

    let table = text(&succeed(splinter(&words).args(["--placement", "server"])).stdout);
    assert!(table.contains("against 2") && table.contains("1.000x"), "{table}");
}

#[test]
fn the_server_maps_a_separate_library_for_each_tenant() {
    let bench = start_bench("--tenants 20 --seconds 60");
    let maps = child_of(&bench).join("maps");
    let libraries = || {
        let maps = fs::read_to_string(&maps).unwrap();
        let lines = maps.lines().filter(|line| line.contains("memfd:splinter"));
        lines.map(|line| line.split_whitespace().nth(4)).collect::<BTreeSet<_>>().len()
    };
    let deadline = Instant::now() + Duration::from_secs(30);
    while libraries() < 20 {
        assert!(Instant::now() < deadline, "only {} are mapped", libraries());
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_tenant_is_measured_alone_and_beside_each_neighbour() {
    let runs = runs(&mut splinter(&format!("bench neighbours --keys 50 --in-flight 32 {BRIEFLY}")));
    let params: Vec<_> = column(&runs, "params").into_iter().cloned().collect();
    assert_eq!(column(&params, "case"), ["alone", "yielding", "spinning", "flooding", "all"]);
    assert_eq!(column(&runs, "workload"), ["neighbours"; 5]);
    let is_counted = Path::new("/proc/thread-self/schedstat").exists();
    assert!(runs.iter().all(|run| run["client_wait_ns_per_op"].is_f64() == is_counted));
    let neighbours = |case: usize| params[case]["neighbours"].as_array().unwrap();
    assert_eq!([0, 1, 2, 3, 4].map(|case| neighbours(case).len()), [0, 1, 1, 1, 3]);
    let all = neighbours(4);
    assert_eq!(column(all, "neighbour"), ["yielding", "spinning", "flooding"]);
    assert_eq!(column(all, "in_flight"), [16, 16, 32]);
    let were_answered: Vec<_> = all.iter().map(|it| count(it, "answered") > 0).collect();
    assert_eq!(were_answered, [false, false, true]);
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
fn the_environment_changes_nothing_about_a_server_of_its_own() {
    let (_server, address) = serve();
    let mut command = splinter(&format!("bench chase --keys 10 --placement auto {BRIEFLY}"));
    command.env("SPLINTER_SERVER", address).env("SPLINTER_OVERLOAD_K", "7");
    for name in ["SPLINTER_ADMIN_TOKEN", "SPLINTER_TOKEN", "SPLINTER_TENANT"] {
        command.env(name, format!("the-value-of-{name}"));
    }
    let runs = runs(&mut command);
    assert!(runs[0]["overload_k"] == 2.0 && runs[0]["cores"]["server"].is_array());
}

#[test]
fn bad_options_are_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.txt"), "1 2\n3 x\n").unwrap();
    for (words, complaint) in [
        ("bench sort", "sort"),
        ("bench chase --placement auto,both", "split:PERCENT"),
        ("bench chase --placement split:101", "from 0 to 100"),
        ("bench chase --seconds 0", "--seconds"),
        ("bench chase --rate NaN", "--rate"),
        ("bench chase --in-flight 0", "--in-flight"),
        ("bench chase --overload-k 0", "above 0"),
        ("bench chase --transport pigeon", "tcp"),
        ("bench chase --out missing/results.json", "cannot write to"),
        ("bench chase --server 127.0.0.1:0 --workers 1", "--workers cannot"),
        ("demo --server 127.0.0.1:0 --overload-k 1", "--overload-k cannot"),
        ("bench chase --tenants 0", "--tenants"),
        ("bench chase --tenants 8,8", "8 twice"),
        ("bench chase --tenants 2,11 --keys 10", "among 11 tenants"),
        ("bench chase --tenant-skew 1", "--tenants"),
        ("bench chase --tenants 2 --server 127.0.0.1:0", "a server of its own"),
        ("bench bank --tenants 2", "--tenants"),
        ("bench neighbours --server 127.0.0.1:0", "a server of its own"),
        ("bench neighbours --clients 2", "--clients"),
        ("bench bank --keys 1", "--keys"),
        ("bench bank --reads 2", "--reads"),
        ("bench tao --suggest 101", "from 0 to 100"),
        ("bench tao --graph bad.txt --keys 10", "--keys"),
        ("demo --graph missing.txt", "missing.txt"),
        ("demo --graph bad.txt", "line 2"),
    ] {
        let output = splinter(words).current_dir(&folder).output().unwrap();
        let errors = text(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{words}: {errors}");
        assert!(errors.contains(complaint) && !errors.contains("started"), "{words}: {errors}");
    }
}

#[test]
fn the_server_goes_however_the_benchmark_ends() {
    for signal in [None, Some(libc::SIGINT), Some(libc::SIGKILL)] {
        let seconds = if signal.is_some() { 60 } else { 2 };
        let mut bench = start_bench(&format!("--placement auto --seconds {seconds}"));
        let server = child_of(&bench);
        signal.inspect(|&signal| bench.signal(signal));
        assert_eq!(bench.0.wait().unwrap().success(), signal.is_none());
        let deadline = Instant::now() + Duration::from_secs(10);
        while status_of(&server, "State:").is_some_and(|state| !state.starts_with('Z')) {
            assert!(Instant::now() < deadline, "the server outlived {signal:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn on_another_server_the_scratch_tenant_is_removed_even_after_ctrl_c() {
    let (_server, address) = serve();
    let before = tenants(&address);
    let words = format!("bench bank --keys 100 --placement auto --server {address} {BRIEFLY}");
    assert!(runs(&mut splinter(&words))[0]["cores"]["server"].is_null());
    assert_eq!(tenants(&address), before);

    let mut bench = start_bench(&format!("--seconds 60 --server {address}"));
    assert!(tenants(&address).contains("bench-"));
    bench.signal(libc::SIGINT);
    assert!(!bench.0.wait().unwrap().success());
    assert_eq!(tenants(&address), before);
}

#[test]
fn a_failed_check_gives_status_1_and_says_what_differed() {
    let (_server, address) = serve();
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
