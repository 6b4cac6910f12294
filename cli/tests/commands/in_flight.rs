//! What becomes of a command whose server stops in the middle of its call.

use std::process::Child;

use libc::{SIGKILL, SIGTERM};

use crate::harness::{Outcome, Server, assert_has, splinter, wait_until};
use crate::site::{REGISTERS, REGISTERS_SOURCE, Site};

/// Starts a command that adds 5 to `n` after a second's compute, and returns once that has begun.
fn begin_long_call(server: &Server, flags: &[&str]) -> Child {
    server.run(&["ext", "install", REGISTERS_SOURCE]).text();
    let busy_ns = || -> u64 {
        let stats = server.run(&["stats", "--json"]).json();
        let workers = stats["server"]["workers"].as_array().unwrap();
        workers.iter().map(|worker| worker["busy_ns"].as_u64().unwrap()).sum()
    };
    let before_ns = busy_ns();
    let words = ["invoke", "registers.add", r#"["n"]"#, "1000000", "5", "--placement=server"];
    let mut caller = server.command(&words).args(flags).spawn().unwrap();
    wait_until("the call runs", || busy_ns() > before_ns + 100_000_000);
    assert_eq!(caller.try_wait().unwrap(), None, "the call is over already");
    caller
}

#[test]
fn sigterm_answers_a_call_in_flight_and_keeps_its_write() {
    let site = Site::new();
    let server = site.start(&[]);
    let caller = begin_long_call(&server, &[]);
    let (status, log) = server.stop(SIGTERM);
    assert_eq!(status, Some(0), "{log}");
    assert_has(&log, &["stopping", "stopped"]);
    assert_eq!(Outcome::wait_for(caller).text(), "[0]\n");
    assert_eq!(site.start(&[]).run(&["get", REGISTERS, "n"]).text(), format!("{:064}", 5));
}

#[test]
fn a_command_outlasts_a_crash_and_its_call_takes_effect_once() {
    let site = Site::new();
    let server = site.start(&[]);
    let caller = begin_long_call(&server, &[]);
    // This is durable only once the caller's session is.
    server.run(&["put", "t", "k", "v"]).text();
    server.stop(SIGKILL);
    let server = site.start(&[]);
    assert_eq!(Outcome::wait_for(caller).text(), "[0]\n");
    assert_eq!(server.run(&["get", REGISTERS, "n"]).text(), format!("{:064}", 5));
}

/// How a command ends whose server comes back with no memory of its session.
fn lose_session(flags: &[&str]) -> Outcome {
    let address = Site::new().address;
    let words = ["serve", "--in-memory", "--json", "--workers", "1", "--listen", &address];
    let server = Server::start_with(splinter().args(words));
    let caller = begin_long_call(&server, flags);
    server.stop(SIGKILL);
    let _server = Server::start_with(splinter().args(words));
    Outcome::wait_for(caller)
}

#[test]
fn an_unknown_outcome_is_status_4() {
    lose_session(&[]).assert_fails(4, &["may or may not have taken effect"]);
}

#[test]
fn an_unknown_outcome_has_its_own_kind_in_json() {
    let error = lose_session(&["--json"]).json_error(4);
    assert_eq!(error["kind"], "outcome_unknown");
    assert_eq!(error["may_have_taken_effect"], true);
}
