//! The server's log, and what `stats` says of a slow tenant.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::Value;

use crate::ext::write_crate;
use crate::harness::{Server, assert_has, serve};

const ADMIN: &str = "the-operators-own-secret";

#[test]
fn every_line_is_an_object_and_none_holds_a_token_an_argument_or_a_value() {
    let mut command = serve();
    command.args(["--log-format", "json", "--log-level", "debug", "--resp", "127.0.0.1:0"]);
    command.args(["--set", "slow-call-ms=1"]).env("SPLINTER_ADMIN_TOKEN", ADMIN);
    let server = Server::start_with(&mut command);
    let run = |words: &[&str]| server.run(&[words, &["--token", ADMIN]].concat());
    let token = run(&["tenant", "add", "acme"]).text().trim().to_owned();
    for extension in ["chase", "kv", "auth"] {
        run(&["ext", "install", extension, "--tenant", "acme"]).text();
    }
    run(&["put", "t", "private-key", "private-value"]).text();
    run(&["invoke", "kv.increment", "t", "private-key", "1"]).assert_fails(1, &[]);
    server.run_with_input(&["auth", "add", "ada", "--token", &token], b"private-password").text();
    server.run(&["ping", "--token", "private-guess"]).assert_fails(1, &[]);
    server.run(&["ping", "--token", ADMIN, "--tenant", "private-slip"]).assert_fails(1, &[]);
    let mut redis = TcpStream::connect(server.address_of("resp")).unwrap();
    let call = "FCALL chase.run 0 424242424242 0 20000000 true";
    write!(redis, "AUTH private-guess\nAUTH {token}\n{call}\n{call}\nSET \"private\n").unwrap();
    redis.read_to_end(&mut Vec::new()).unwrap();

    let stats = run(&["stats", "--tenant", "acme"]);
    let parts =
        ["queued", "running", "retrying", "syncing", "no quota", "Redis port", "slow calls"];
    assert_has(stats.text(), &parts);
    let (_, log) = server.stop(libc::SIGTERM);
    for secret in [ADMIN, &token, "private", "424242424242"] {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let slow = events.iter().find(|event| event["message"] == "slow call").unwrap();
    assert_eq!((&slow["level"], &slow["tenant"]), (&"WARN".into(), &"acme".into()));
    assert!(events.iter().any(|event| event["message"] == "closing a connection"));
}

#[test]
fn a_panic_is_logged_at_most_once_a_second_and_without_its_message() {
    let (started, parent) = (Instant::now(), tempfile::tempdir().unwrap());
    let server =
        Server::start_with(serve().args(["--log-format", "json", "--resp", "127.0.0.1:0"]));
    let functions = "pub async fn fail(_: &Db, why: &str) -> Result<u8> { Err(why.into()) }\n\
                     pub async fn crash(_: &Db, why: &str) -> Result<u8> { panic!(\"{why}\") }";
    write_crate(parent.path(), "frail", functions);
    server.run(&["ext", "install", parent.path().join("frail").to_str().unwrap()]).text();
    server.run(&["invoke", "frail.fail", "private"]).assert_fails(1, &["private"]);
    let (mut redis, mut replies) =
        (TcpStream::connect(server.address_of("resp")).unwrap(), String::new());
    redis.write_all(("FCALL frail.crash 0 private\n".repeat(500) + "QUIT\n").as_bytes()).unwrap();
    redis.read_to_string(&mut replies).unwrap();
    assert_eq!(replies.matches("private").count(), 500);

    let (_, log) = server.stop(libc::SIGTERM);
    assert!(!log.contains("private"), "{log}");
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let panics = Vec::from_iter(events.filter(|event| event["message"] == "a call panicked"));
    assert!((1..=1 + started.elapsed().as_secs()).contains(&(panics.len() as u64)), "{log}");
    for panic in panics {
        assert_eq!([&panic["tenant"], &panic["function"]], ["default", "frail.crash"]);
    }
}

#[test]
fn a_change_of_a_setting_is_logged_with_both_values_and_its_maker() {
    let server = Server::start_with(serve().args(["--log-format", "json"]));
    server.run(&["config", "set", "overload-k", "32"]).text();
    server.run(&["config", "set", "overload-k", "none"]).assert_fails(2, &[]);
    server.run(&["config", "unset", "overload-k"]).text();
    let (_, log) = server.stop(libc::SIGTERM);
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let changes = events.filter(|event| event["setting"] == "overload-k");
    let changes = changes.map(|event| ["message", "old", "new", "by"].map(|it| event[it].clone()));
    let by = "the operator at 127.0.0.1";
    assert_eq!(
        changes.collect::<Vec<_>>(),
        [["config set", "2", "32", by], ["config unset", "32", "2", by]]
    );
}

#[test]
fn a_log_that_nobody_reads_holds_nobody_up() {
    let server = Server::start_with(serve().args(["--log-level", "debug"]));
    // Each is a line, and together they are more than the pipe and the queue hold.
    for _ in 0..6000 {
        let mut stranger = TcpStream::connect(&server.address).unwrap();
        stranger.write_all(b"no frame begins like this").unwrap();
        stranger.read_to_end(&mut Vec::new()).unwrap();
    }
    server.run(&["tenant", "add", "acme"]).text();
    assert_has(&server.stop(libc::SIGTERM).1, &["lines were dropped"]);
}
