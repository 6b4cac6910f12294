//! The server and the tenant that a benchmark uses, and what it leaves behind.

use std::thread;
use std::time::{Duration, Instant};

use super::runs::*;
use crate::harness::Server;

#[test]
fn the_environment_changes_nothing_about_a_server_of_its_own() {
    let server = Server::start();
    let address = server.address.clone();
    let mut command = splinter(&format!("bench chase --keys 10 --placement auto {BRIEFLY}"));
    command.env("SPLINTER_SERVER", address).env("SPLINTER_OVERLOAD_K", "7");
    for name in ["SPLINTER_ADMIN_TOKEN", "SPLINTER_TOKEN", "SPLINTER_TENANT"] {
        command.env(name, format!("the-value-of-{name}"));
    }
    let runs = runs(&mut command);
    assert!(runs[0]["overload_k"] == 2.0 && runs[0]["cores"]["server"].is_array());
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
    let server = Server::start();
    let address = server.address.clone();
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
